//! Removes rows from a Trickle and from all that it keeps, as though they had never been written.
//!
//! No retraction is logged, since it would hold the row. Whoever read the Trickle before an
//! erasure reads it whole afterwards.

use serde::{Deserialize, Serialize};

use super::objects::hidden;
use super::table::{self, Checksum};
use super::trickle::random;
use super::{Catalog, Freshness, Mode, Trickle, window};
use crate::error::Result;
use crate::session::{Scratch, Session};
use crate::sql::{
    Column, FRESHNESS, TableName, WEIGHT, all, find, ident, list, literal, names, zset,
};

/// The latest erasure that reached a Trickle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    pub f: Freshness,
    /// Tells it from another at the same freshness.
    pub token: u64,
    /// If it was passed on from upstream, the token of the last that began here, or 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_token: Option<u64>,
}

/// The keys to erase: a table, and its columns.
#[derive(Clone)]
pub struct Keys {
    pub table: Scratch,
    pub columns: Vec<Column>,
}

impl Trickle {
    /// Removes the rows and the changes that have one of `keys` in the columns `held_in`, and
    /// returns how many rows the table lost.
    pub fn erase_keys(
        &mut self,
        session: &Session,
        keys: &Keys,
        held_in: &[String],
    ) -> Result<u64> {
        let pairs = held_in.iter().zip(&keys.columns);
        let matching = all(pairs
            .map(|(own, key)| format!("t.{} IS NOT DISTINCT FROM d.{}", ident(own), key.quoted())));
        let (table, keys) = (self.table(), &keys.table.name);
        let doomed = format!("{table} AS t SEMI JOIN {keys} AS d ON {matching}");
        let removed = self.discount(session, &zset::weighted(&self.columns, &doomed, -1))?;
        for table in self.holders_of(session, held_in)? {
            session.execute(&format!(
                "DELETE FROM {table} AS t USING {keys} AS d WHERE {matching}"
            ))?;
        }
        Ok(removed)
    }

    /// Removes the rows that none of the queries in `derivable` gives, and returns their number.
    pub fn erase_all_but(&mut self, session: &Session, derivable: &[String]) -> Result<u64> {
        let (table, columns) = (self.table().to_string(), self.columns.clone());
        let mut doomed = table.clone();
        for rows in derivable {
            let excess = zset::difference(&columns, &doomed, &format!("({rows})"));
            doomed = format!("({})", zset::expand(&columns, &format!("({excess})")));
        }
        let change = format!("({})", zset::weighted(&columns, &doomed, -1));
        let change = session.scratch(&zset::consolidate(&columns, &change))?;
        table::apply(session, &table, &columns, &self.key, &change)?;
        self.discount(session, &format!("FROM {}", change.name))
    }

    /// Takes a Z-set of retractions off the record's totals, and returns their number.
    fn discount(&mut self, session: &Session, retractions: &str) -> Result<u64> {
        let totals = session.query_row(&sql!(
            "SELECT -sum({WEIGHT}), _duckstring_checksum(_duckstring_fingerprint({}), \
             {WEIGHT}) \
             FROM ({retractions})",
            names(&self.columns)
        ))?;
        self.rows = self.rows.saturating_sub(totals.count(0));
        self.checksum.add(Checksum::read(&totals, 1));
        Ok(totals.count(0))
    }

    /// Forgets every change up to its last run.
    pub fn erase_history(&mut self, session: &Session) -> Result<()> {
        if self.mode == Mode::Merge {
            (self.floor_f, self.trimmed) = (self.f, false);
        }
        self.delete_changes(session, "true")
    }

    /// Forgets the changes of a merge Trickle up to its run at `f`.
    pub fn erase_history_until(&mut self, session: &Session, f: Freshness) -> Result<()> {
        if f >= self.f {
            return self.erase_history(session);
        } else if f > self.floor_f {
            (self.floor_f, self.trimmed) = (f, false);
        }
        self.delete_changes(session, &format!("{FRESHNESS} <= {}", f.sql()))
    }

    /// The token of the latest erasure that began in it, or 0.
    pub fn own_erasure(&self) -> u64 {
        (self.erasure).map_or(0, |it| it.own_token.unwrap_or(it.token))
    }

    /// For a record that does not say which erasures have reached it: whether it was cleaned, or
    /// its history begins, after this one.
    pub fn is_past(&self, erasure: Erasure) -> bool {
        self.floor_f > erasure.f || self.erasure.is_some_and(|own| own.f >= erasure.f)
    }

    /// Whether its table and its log still have every key that was written to it and not erased.
    pub fn has_whole_history(&self) -> bool {
        self.edits.is_empty() && self.floor_f == self.created_f && !self.trimmed
    }

    /// The keys of `root` that it holds in the columns `held_in`, and of which `root` has no trace
    /// from before its latest erasure.
    pub fn keys_unknown_to(
        &self,
        session: &Session,
        root: &Trickle,
        held_in: &[String],
    ) -> Result<Keys> {
        let columns = root.key_columns();
        let pairs = held_in.iter().zip(&columns);
        let own = list(pairs.map(|(own, key)| format!("{} AS {}", ident(own), key.quoted())));
        let mut held = vec![];
        for table in self.holders_of(session, held_in)? {
            held.push(format!("SELECT {own} FROM {table}"));
        }
        let came = "_duckstring_came";
        let until = root.erasure.map_or(root.f, |it| it.f).sql();
        let mut known = vec![format!(
            "SELECT {} FROM ({}) WHERE {came} <= {until}",
            names(&columns),
            window::versions(root, [came, "_duckstring_went"])
        )];
        if session.kind_of(&root.deletions())?.is_some() {
            known.push(format!(
                "SELECT {} FROM {}",
                names(&columns),
                root.deletions()
            ));
        }
        let [held, known] = [held, known].map(|parts| parts.join(" UNION ALL "));
        let table = session.scratch(&format!("({held}) EXCEPT ({known})"))?;
        Ok(Keys { table, columns })
    }

    /// Those of its tables that have the columns `held_in`.
    fn holders_of(&self, session: &Session, held_in: &[String]) -> Result<Vec<TableName>> {
        let mut holders = vec![];
        for table in [self.table(), self.deletions()]
            .into_iter()
            .chain(self.logs())
        {
            let columns = session.shape(&table)?.map(|shape| shape.columns);
            if columns.is_some_and(|all| held_in.iter().all(|own| find(&all, own).is_some())) {
                holders.push(table);
            }
        }
        Ok(holders)
    }

    /// Ends an erasure, after which no reader can go on from where it was. `is_own` unless it was
    /// passed on from a Trickle upstream.
    pub fn seal_erasure(&mut self, session: &Session, is_own: bool) -> Result<()> {
        // These were kept for views alone, and may lack the key.
        if self.mode == Mode::Merge {
            self.delete_changes(session, &format!("{FRESHNESS} < {}", self.floor_f.sql()))?;
        }
        for table in self.file_tables() {
            session.drop_relation(&table)?;
        }
        self.forget_erased_corrections(session)?;
        // A cursor is a value of some row. A place in a published directory is not.
        if self.follows.is_some() && self.bookmark["drawn"].is_null() {
            self.bookmark = serde_json::Value::Null;
        }
        self.erasure = Some(Erasure {
            f: self.f,
            token: random()? >> 1,
            own_token: (!is_own).then(|| self.own_erasure()),
        });
        self.progress.sever("rows were erased from it");
        self.create_readers(session, true)
    }

    fn delete_changes(&self, session: &Session, condition: &str) -> Result<()> {
        for log in self.logs() {
            if session.kind_of(&log)?.is_some() {
                session.execute(&format!("DELETE FROM {log} WHERE {condition}"))?;
            }
        }
        Ok(())
    }

    /// The tables that hold its changes, some of which may not exist.
    pub fn logs(&self) -> Vec<TableName> {
        match self.mode {
            Mode::Merge => vec![self.log()],
            Mode::Append => vec![self.droplog(), self.surplus()],
        }
    }

    /// Every version of every row that it still knows of, fit to follow `FROM`.
    pub fn rows_ever_held(&self, session: &Session) -> Result<String> {
        let (columns, table) = (&self.columns, self.table());
        if self.mode == Mode::Append || session.kind_of(&self.log())?.is_none() {
            return Ok(table.to_string());
        }
        let gone = format!("({})", zset::negated(columns, &self.log().to_string()));
        Ok(format!(
            "(SELECT {} FROM {table} UNION ALL ({}))",
            names(columns),
            zset::expand(columns, &gone)
        ))
    }
}

impl Catalog {
    /// Clears what else may quote a row of the Trickles `ids`: the reasons of their earlier runs,
    /// and the changes that mirrors still hold though every view has read them.
    pub fn erase_traces(&mut self, session: &Session, ids: &[String]) -> Result<()> {
        for mut mirror in self.mirrors().to_vec() {
            mirror.forget_read_changes(session, self.trickles())?;
            self.put_mirror(mirror);
        }
        let ids = list(ids.iter().map(|id| literal(id)));
        for table in ["catalog", "runs"].map(|name| hidden(self.database(), name)) {
            let reasoned = sql!(
                "FROM {table} WHERE id IN ({ids}) AND json_extract_string(run, \
                 'reason') IS NOT NULL"
            );
            let cleared = session.scratch(&sql!(
                r#"SELECT * REPLACE (json_merge_patch(run, '{{"reason": null}}') AS run) {reasoned}"#
            ))?;
            if cleared.rows > 0 {
                session.execute(&format!(
                    "DELETE {reasoned}; INSERT INTO {table} FROM {}",
                    cleared.name
                ))?;
            }
        }
        Ok(())
    }
}
