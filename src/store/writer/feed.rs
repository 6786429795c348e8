//! What a change feed remembers beside its rows, so that a late event still finds its place.
//!
//! Each entry has some of the Trickle's columns and the freshness of its run. A later one is added
//! beside an earlier one, which a replay then finds as it was.

use super::Writer;
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query, TableName, find, is_reserved, list, same_columns, user_columns};
use crate::store::Trickle;
use crate::store::fields::{Feed, FeedTable};
use crate::store::reshape::recast;

impl Writer<'_> {
    /// What was ordered by another sequence is forgotten.
    pub fn set_feed(&mut self, feed: Feed) -> Result<()> {
        if !feed.has_sequence(&self.trickle.feed.sequence_by) {
            for table in self.trickle.feed_tables() {
                self.session.drop_relation(&table)?;
            }
        } else if feed.unchanged.is_none() && self.trickle.feed.unchanged.is_some() {
            (self.session).drop_relation(&self.trickle.feed_table(FeedTable::Markers))?;
        }
        self.trickle.feed = feed;
        Ok(())
    }

    /// Counts rows that were kept out before they reached it.
    pub fn count_dropped(&mut self, rows: u64) {
        self.counts.dropped += rows;
    }

    /// Adds the `columns` of `rows`, which are the Trickle's or reserved ones.
    pub fn remember(&self, kind: FeedTable, columns: &[Column], rows: &Query) -> Result<()> {
        let (table, own) = (self.trickle.feed_table(kind), user_columns(columns.into()));
        if self.trickle.remembered(self.session, kind, &own)?.is_none() {
            let reserved = columns.iter().filter(|it| is_reserved(&it.name));
            let reserved = reserved.map(|it| it.item(format!("CAST(NULL AS {})", it.ty)));
            let shaped = self
                .trickle
                .state()
                .select(list(own.iter().map(Column::quoted).chain(reserved)));
            self.session
                .execute(table.create(&self.stamped(&shaped, columns).limit(0)))?;
        }
        let insert = table.insert(&self.stamped(rows, columns));
        self.session.execute(insert).map(drop)
    }

    /// In a replay, forgets what the earlier calls at this freshness remembered.
    pub fn take_back_events(&self) -> Result<()> {
        if self.is_replay() {
            for table in self.feed_tables()? {
                self.session.execute(table.delete(self.at_this_f()))?;
            }
        }
        Ok(())
    }

    /// Gives them the types that the Trickle has now. One goes if one of its columns has.
    pub(super) fn reshape_feed_tables(&self) -> Result<()> {
        for table in self.feed_tables()? {
            let stored = user_columns(self.session.columns(&table)?);
            let now = |column: &Column| find(&self.trickle.columns, &column.name).cloned();
            match stored.iter().map(now).collect::<Option<Vec<_>>>() {
                None => self.session.drop_relation(&table)?,
                Some(columns) if same_columns(&columns, &stored) => {}
                Some(columns) => {
                    let select = recast(self.session, &table, &columns, "CAST")?;
                    self.trickle.fill_log(self.session, &table, &select)?
                }
            }
        }
        Ok(())
    }

    /// Those that exist.
    pub(super) fn feed_tables(&self) -> Result<Vec<TableName>> {
        let mut found = vec![];
        for table in self.trickle.feed_tables() {
            if !self.trickle.feed.sequence_by.is_empty() && self.session.exists(&table)? {
                found.push(table);
            }
        }
        Ok(found)
    }
}

impl Trickle {
    /// Its table of that kind, if it has one for just these `columns` of its own.
    pub fn remembered(
        &self,
        session: &Session,
        kind: FeedTable,
        columns: &[Column],
    ) -> Result<Option<TableName>> {
        let table = self.feed_table(kind);
        if self.feed.sequence_by.is_empty() || !session.exists(&table)? {
            return Ok(None);
        }
        let stored = user_columns(session.columns(&table)?);
        let has = |it: &Column| find(&stored, &it.name).is_some();
        Ok((stored.len() == columns.len() && columns.iter().all(has)).then_some(table))
    }
}
