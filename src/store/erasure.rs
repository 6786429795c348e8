//! Removes rows from a Trickle and from all that it keeps, as though they had never been written.
//!
//! No retraction is logged, since it would hold the row. Whoever read the Trickle before an
//! erasure reads it whole afterwards.

use super::fields::{Erasure, FeedTable, NegativeZeros};
use super::names::hidden;
use super::trickle::random;
use super::{Catalog, Mode, Trickle, window};
use crate::collection::{Checks, Executor, Freshness, Scratch};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{
    Column, FRESHNESS, Join, Query, TableName, all, find, ident, list, literal, names, query,
};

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
        let doomed = self.state().against(Join::Semi, &keys.table, &matching);
        let (removed, checksum) = session.measure(&doomed, &self.columns)?;
        self.rows = self.rows.saturating_sub(removed);
        self.checksum = self.checksum.minus(checksum);
        for table in self.holders_of(session, held_in)? {
            session.execute(table.delete_matches(&keys.table, &matching))?;
        }
        Ok(removed)
    }

    /// Removes the rows that none of the queries in `derivable` gives, and returns their number.
    pub fn erase_all_but(&mut self, session: &Session, derivable: &[Query]) -> Result<u64> {
        let (table, columns) = (self.collection(), &self.columns);
        let lacking = |doomed: Query, rows| doomed.minus(rows, columns).expanded(columns);
        let doomed = derivable.iter().fold(table.rows.clone(), lacking);
        let doomed = doomed.weighted(columns, -1).consolidated(columns);
        let change = table.store(session, &doomed, Checks::default())?;
        session.run_all(table.apply(&change))?;
        self.rows = self.rows.saturating_sub(change.summary.removed);
        self.checksum.add(change.summary.checksum);
        Ok(change.summary.removed)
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
        self.edits.is_empty()
            && self.expiries.own == 0
            && self.floor_f == self.created_f
            && !self.trimmed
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
        let holders = self.holders_of(session, held_in)?;
        let held = Query::union_all(holders.iter().map(|it| it.rows().select(&own)));
        let came = "_duckstring_came";
        let until = root.erasure.map_or(root.f, |it| it.f).sql();
        let mut known = vec![
            window::versions(root, [came, "_duckstring_went"]).filter(format!("{came} <= {until}")),
        ];
        let deletions = root.feed_table(FeedTable::Deletions);
        if session.exists(&deletions)? {
            known.push(deletions.rows());
        }
        let known = Query::union_all(known.iter().map(|it| it.select(names(&columns))));
        let table = session.scratch(&query!("{held} EXCEPT {known}"))?;
        Ok(Keys { table, columns })
    }

    /// Those of its tables that have the columns `held_in`.
    fn holders_of(&self, session: &Session, held_in: &[String]) -> Result<Vec<TableName>> {
        let mut holders = vec![];
        for table in [vec![self.table()], self.feed_tables(), self.logs()].concat() {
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
        self.relist_frozen(session, &self.frozen_among(&self.state()))?;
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
            if session.exists(&log)? {
                session.execute(log.delete(condition))?;
            }
        }
        Ok(())
    }

    /// The tables that hold its changes, some of which may not exist.
    pub fn logs(&self) -> Vec<TableName> {
        match self.mode {
            Mode::Merge => vec![self.log()],
            Mode::Append => vec![self.droplog(), self.surplus(), self.outlived()],
        }
    }

    /// Every version of every row that it still knows of.
    pub fn rows_ever_held(&self, session: &Session) -> Result<Query> {
        let (columns, rows) = (&self.columns, self.state());
        if self.mode == Mode::Append || !session.exists(&self.log())? {
            return Ok(rows);
        }
        let gone = self.log().rows().negated(columns).expanded(columns);
        Ok(Query::union_all([rows.select(names(columns)), gone]))
    }
}

impl Catalog {
    /// Clears what else may quote a row of the Trickles `ids`: the reasons of their earlier runs,
    /// and the changes that mirrors still hold though every view has read them.
    pub fn erase_traces(&mut self, session: &Session, ids: &[String]) -> Result<()> {
        for mut mirror in self.mirrors().to_vec() {
            let readings = mirror.readings(self.trickles());
            let read = readings
                .iter()
                .flat_map(|it| &it.position)
                .map(|it| it.sequence)
                .min();
            if let Some(trim) = mirror.trim(read.unwrap_or(0))
                && mirror.is_whole(session)?
            {
                let tables = mirror.tables();
                let was_intact = mirror.negative_zeros.are_still_in(session, &tables)?;
                session.execute(trim)?;
                if was_intact {
                    mirror.negative_zeros = NegativeZeros::note(session, &tables)?;
                }
            }
            self.put_mirror(mirror);
        }
        let ids = list(ids.iter().map(|id| literal(id)));
        for table in ["catalog", "runs"].map(|name| hidden(self.database(), name)) {
            let has_reason =
                sql!("id IN ({ids}) AND json_extract_string(run, 'reason') IS NOT NULL");
            let cleared = sql!(r#"* REPLACE (json_merge_patch(run, '{{"reason": null}}') AS run)"#);
            let cleared = session.scratch(&table.rows().filter(&has_reason).select(cleared))?;
            if cleared.rows > 0 {
                session.execute(table.delete(has_reason))?;
                session.execute(table.insert(&cleared))?;
            }
        }
        Ok(())
    }
}
