//! The deletions that a change feed remembers, so that a late event cannot bring a row back.
//!
//! Each is a key, a sequence and the freshness of its run. A later one is added beside an earlier
//! one, which a replay then finds as it was.

use super::Writer;
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query, TableName, find, same_columns, user_columns};
use crate::store::Trickle;
use crate::store::fields::Feed;
use crate::store::reshape::recast;

impl Writer<'_> {
    /// Deletions that were ordered by another sequence are forgotten.
    pub fn set_feed(&mut self, feed: Feed) -> Result<()> {
        if !feed.has_sequence(&self.trickle.feed.sequence_by) {
            self.session.drop_relation(&self.trickle.deletions())?;
        }
        self.trickle.feed = feed;
        Ok(())
    }

    /// The table of remembered deletions, if it has one whose columns are `identity`.
    pub fn deletions(&self, identity: &[Column]) -> Result<Option<TableName>> {
        self.trickle.remembered_deletions(self.session, identity)
    }

    /// Counts rows that were kept out before they reached it.
    pub fn count_dropped(&mut self, rows: u64) {
        self.counts.dropped += rows;
    }

    /// `identity` is the key's columns and the sequence's, and `rows` has them.
    pub fn remember_deletions(&self, identity: &[Column], rows: &Query) -> Result<()> {
        let table = self.trickle.deletions();
        if self.deletions(identity)?.is_none() {
            let empty = self.stamped(&self.trickle.state(), identity).limit(0);
            self.session.execute(table.create(&empty))?;
        }
        let insert = table.insert(&self.stamped(rows, identity));
        self.session.execute(insert).map(drop)
    }

    /// In a replay, forgets what the earlier calls at this freshness remembered.
    pub fn take_back_deletions(&self) -> Result<()> {
        if self.is_replay() && self.deletion_columns()?.is_some() {
            let table = self.trickle.deletions();
            self.session.execute(table.delete(self.at_this_f()))?;
        }
        Ok(())
    }

    /// Gives them the types that the Trickle has now. They go if one of their columns has.
    pub(super) fn reshape_deletions(&self) -> Result<()> {
        let Some(stored) = self.deletion_columns()? else {
            return Ok(());
        };
        let table = self.trickle.deletions();
        let now = |column: &Column| find(&self.trickle.columns, &column.name).cloned();
        match stored.iter().map(now).collect::<Option<Vec<_>>>() {
            None => self.session.drop_relation(&table),
            Some(columns) if same_columns(&columns, &stored) => Ok(()),
            Some(columns) => {
                let select = recast(self.session, &table, &columns, "CAST")?;
                self.trickle.fill_log(self.session, &table, &select)
            }
        }
    }

    pub(super) fn deletion_columns(&self) -> Result<Option<Vec<Column>>> {
        self.trickle.deletion_columns(self.session)
    }
}

impl Trickle {
    /// See [`Writer::deletions`].
    pub fn remembered_deletions(
        &self,
        session: &Session,
        identity: &[Column],
    ) -> Result<Option<TableName>> {
        let is_fit = self.deletion_columns(session)?.is_some_and(|stored| {
            stored.len() == identity.len()
                && identity.iter().all(|c| find(&stored, &c.name).is_some())
        });
        Ok(is_fit.then(|| self.deletions()))
    }

    fn deletion_columns(&self, session: &Session) -> Result<Option<Vec<Column>>> {
        let table = self.deletions();
        if self.feed.sequence_by.is_empty() || !session.exists(&table)? {
            return Ok(None);
        }
        Ok(Some(user_columns(session.columns(&table)?)))
    }
}
