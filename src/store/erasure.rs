//! Removes rows from a Trickle and from all that it keeps, as though they had never been written.
//!
//! No retraction is logged, since it would hold the row. Whoever read the Trickle before an
//! erasure reads it whole afterwards.

use serde::{Deserialize, Serialize};

use super::objects::hidden;
use super::table::{self, Checksum};
use super::trickle::random;
use super::{Catalog, Freshness, Mode, Trickle};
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
        for table in [table, self.deletions()].iter().chain(&self.logs()) {
            let columns = session.shape(table)?.map(|shape| shape.columns);
            if columns.is_some_and(|all| held_in.iter().all(|own| find(&all, own).is_some())) {
                session.execute(&format!(
                    "DELETE FROM {table} AS t USING {keys} AS d WHERE {matching}"
                ))?;
            }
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
        let totals = session.query_row(&format!(
            "SELECT -sum({WEIGHT}), _duckstring_checksum(_duckstring_fingerprint({}), {WEIGHT}) \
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

    /// Ends an erasure, after which no reader can go on from where it was.
    pub fn seal_erasure(&mut self, session: &Session) -> Result<()> {
        // These were kept for views alone, and may lack the key.
        if self.mode == Mode::Merge {
            self.delete_changes(session, &format!("{FRESHNESS} < {}", self.floor_f.sql()))?;
        }
        for table in self.file_tables() {
            session.drop_relation(&table)?;
        }
        // A cursor is a value of some row.
        if self.follows.is_some() {
            self.bookmark = serde_json::Value::Null;
        }
        let token = random()? >> 1;
        self.erasure = Some(Erasure { f: self.f, token });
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
    pub fn erase_traces(&self, session: &Session, ids: &[String]) -> Result<()> {
        for mut mirror in self.mirrors(session)? {
            mirror.forget_read_changes(session, self.trickles())?;
        }
        let ids = list(ids.iter().map(|id| literal(id)));
        for table in ["catalog", "runs"].map(|name| hidden(self.database(), name)) {
            let reasoned = format!(
                "FROM {table} WHERE id IN ({ids}) AND json_extract_string(run, 'reason') IS NOT NULL"
            );
            let cleared = session.scratch(&format!(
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
