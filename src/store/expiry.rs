//! Removes expired rows from an inlet or a follower, and from all that it keeps.
//!
//! No retraction is logged, since the rows are to leave the history. The views of the same call are
//! handed the change, and every other reader reads the whole table afterwards.

use serde_json::json;

use super::fields::FeedTable;
use super::trickle::random;
use super::{Catalog, Counts, Report, Strategy, Trickle};
use crate::collection::{Change, Checksum, Executor, Freshness, Scratch, Step, Summary};
use crate::error::Result;
use crate::session::{Lap, Session};
use crate::sql::{
    Column, Condition, FRESHNESS, Join, Query, WEIGHT, all, list, named, names, zset,
};

impl Catalog {
    /// A run of the Trickle `id` at `f` that removes the rows in `region`, if there is one. Its `f`
    /// stays, so that its inlet's next one is free to be earlier.
    pub fn expire(
        &mut self,
        session: &Session,
        id: &str,
        region: Option<(String, Condition)>,
        f: Freshness,
        reason: Option<String>,
    ) -> Result<Report> {
        self.settle(session)?;
        let mut trickle = self.record_mut(id).clone();
        let (previous_f, mut counts) = (trickle.latest_f(), Counts::default());
        let f = f.max(previous_f);
        if let Some((basis, region)) = region {
            counts.deleted = trickle.remove_expired(session, &region, f)?;
            if let Some(expiry) = trickle
                .expiry
                .as_mut()
                .filter(|_| trickle.follows.is_some())
            {
                expiry.regions.insert(basis, region);
            }
        }
        let report = Report {
            name: trickle.name.clone(),
            strategy: if counts.changed() {
                Strategy::Incremental
            } else {
                Strategy::Skipped
            },
            reason,
            counts,
            previous_f: Some(previous_f),
            f,
            elapsed: Lap::total(&session.take_laps()),
            steps: vec![],
        };
        self.record(session, trickle, report.clone())?;
        Ok(report)
    }
}

impl Trickle {
    /// Those that its `expire` may name.
    pub fn stored_columns(&self) -> Vec<Column> {
        // A follower could not tell by a freshness which rows of its source have expired.
        let is_stamped = self.mode == super::Mode::Append && self.follows.is_none();
        let stamp = is_stamped.then(|| Column::new(FRESHNESS, "TIMESTAMP WITH TIME ZONE"));
        self.columns.iter().cloned().chain(stamp).collect()
    }

    fn remove_expired(
        &mut self,
        session: &Session,
        region: &Condition,
        f: Freshness,
    ) -> Result<u64> {
        let before = self.position();
        self.baseline = Some(self.baseline());
        let items = format!(
            "{}, CAST(-1 AS BIGINT) AS {WEIGHT}",
            list(self.stored_names())
        );
        let rows = session.scratch(&self.state().filter(region).select(items))?;
        let (removed, checksum) = session.measure(&rows, &self.columns)?;
        session.run(Step::Counted(vec![self.table().delete(region)], removed))?;
        self.forget_expired(session, &rows, region)?;
        self.keep_sequences(session, &rows)?;

        (self.rows, self.checksum) = (self.rows - removed, self.checksum.minus(checksum));
        let summary = Summary {
            removed,
            checksum: Checksum::default().minus(checksum),
            ..Summary::default()
        };
        self.progress.next_token = (random()? >> 1).max(1);
        self.progress.advance(self.progress.changed_f, &summary);
        self.progress
            .bar(self.progress.sequence, "rows have expired from it");
        // It still holds all that it has read of its source, and need not read that again.
        if self.bookmark.get("local") == Some(&json!(before)) {
            self.bookmark["local"] = json!(self.position());
        }
        let change = Change {
            rows: rows.query(),
            inserts_only: false,
            consolidated: !self.key.is_empty(),
            has_updates: false,
            touched: removed,
            out_of: before.rows,
            identity: None,
        };
        let expiries = &mut self.expiries;
        expiries.unvacuumed += removed;
        (expiries.own, expiries.f, expiries.latest) =
            (expiries.own + 1, Some(f), Some((before, change)));
        self.create_readers(session, true)?;
        session.lap("remove the expired rows", Some(removed));
        Ok(removed)
    }

    /// Takes `rows` out of its history and its notes, with the deleted rows that lay in `region`.
    fn forget_expired(&self, session: &Session, rows: &Scratch, region: &Condition) -> Result<()> {
        let (key, [_, owners]) = (self.key_columns(), self.file_tables());
        let (same, keys) = (zset::same_key(&key, "t", "d"), names(&key));
        let notes = [owners, self.feed_table(FeedTable::Markers)];
        for table in self.logs().into_iter().chain(notes.clone()) {
            if !session.exists(&table)? {
                continue;
            } else if key.is_empty() {
                session.execute(table.delete(region))?;
                continue;
            }
            let mut doomed = vec![rows.select(&keys)];
            if !notes.contains(&table) {
                let old = table
                    .rows()
                    .group_by(&keys, &keys)
                    .having(sql!("bool_and(({region}) IS TRUE)"));
                doomed.push(old.against(Join::Anti, &self.state(), &same));
            }
            session.execute(table.delete_matches(&Query::union_all(doomed), &same))?;
        }
        Ok(())
    }

    /// A change feed remembers an expired key as a deleted one. That entry has no freshness, so that
    /// no replay takes it back.
    fn keep_sequences(&self, session: &Session, rows: &Scratch) -> Result<()> {
        let sequence = named(&self.columns, &self.feed.sequence_by);
        if sequence.is_empty() {
            return Ok(());
        }
        let mut identity = self.key_columns();
        identity.extend(Vec::from_iter(
            sequence.iter().filter(|it| !identity.contains(it)).cloned(),
        ));
        let entries = rows.filter(all(sequence.iter().map(|it| it.quoted() + " IS NOT NULL")));
        let entries = entries.select(format!(
            "{}, CAST(NULL AS TIMESTAMPTZ) AS {FRESHNESS}",
            names(&identity)
        ));
        session.execute(
            match self.remembered(session, FeedTable::Deletions, &identity)? {
                Some(table) => table.insert(&entries),
                None => self.feed_table(FeedTable::Deletions).create(&entries),
            },
        )?;
        Ok(())
    }
}
