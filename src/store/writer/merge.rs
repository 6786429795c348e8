//! Writes to a merge Trickle: the table changes, and the log gains the same Z-set.
//!
//! A replay deletes nothing from the log. It appends compensating rows at the same freshness.

use super::Writer;
use super::fingerprints::Fingerprints;
use super::unlogged::WORTH_REPLACING;
use crate::collection::{Checks, Collection, Executor, Step, StoredChange, expect_rows};
use crate::error::Result;
use crate::sql::{Query, SEQUENCE, Statement, large, names};

impl Writer<'_> {
    pub(super) fn merge_state(&mut self, state: &Query) -> Result<()> {
        if self.overwrites() {
            return self.overwrite(state);
        }
        let (session, table) = (self.session, self.table()?);
        session.execute(Statement::PinRowids(table.table.clone()))?;
        let (set, checksum) = Fingerprints::read(session, &table, !self.key_in_doubt)?;
        if checksum.is_some_and(|found| found != self.trickle.checksum) {
            self.adopt("its rows were changed by hand".into())?;
        }
        match set {
            _ if self.key_in_doubt => self.merge_state_as_bag(state),
            Some(set) => self.merge_through_log(&table, state, set),
            _ => self.merge_change(
                &table,
                &table.store(session, &table.diff(state), Checks::KEYS)?,
            ),
        }
    }

    /// Writes what differs straight to the log, and changes the table from there.
    fn merge_through_log(
        &mut self,
        table: &Collection,
        state: &Query,
        set: Fingerprints,
    ) -> Result<()> {
        let (session, log, stored) = (self.session, self.trickle.log(), self.trickle.rows);
        let collector = (!set.is_complete)
            .then(|| session.collector(table.wanted(Checks::KEYS)))
            .transpose()?;
        let logging = |rows: &Query| {
            let rows = collector.as_ref().map_or(rows.clone(), |it| it.over(rows));
            session.execute(table.logging(&rows).expect("it has a log"))
        };
        let mut size = logging(&set.added(state))?;
        let mut summary = set.summary();
        let sequence = self.trickle.progress.sequence + 1;
        let mut rows = log.rows().filter(format!("{SEQUENCE} = {sequence}"));
        // DuckDB runs a PIVOT as several statements, and the count of the last is lost.
        if size == 0 && summary.added > 0 {
            size = session.count(&rows)?;
        }
        expect_rows(&log, size, summary.added)?;
        if summary.removed > 0 {
            size += logging(&set.removed())?;
        }
        if size == 0 {
            return Ok(());
        }
        // The limit tells DuckDB which side of a join is the small one.
        if size < WORTH_REPLACING {
            rows = rows.limit(size);
        }
        if let Some(collector) = collector {
            summary = table.summary(session, &rows, (collector.totals)(), true)?;
        }
        if !set.has_copies() {
            expect_rows(&log, size, summary.added + summary.removed)?;
        }
        let change = StoredChange {
            rows,
            size,
            summary,
            has_slots: false,
        };
        // Only the log is sure to have the table's collations.
        if stored > large(WORTH_REPLACING)
            && 2 * change.summary.removed > stored
            && !table.may_clash(&change.summary)
            && self.trickle.is_plain(session)?
        {
            self.write_afresh(table, &change, &set.is_removed())?;
        } else {
            let removed = change.summary.removed;
            let retraction = Step::Counted(vec![table.table.delete(set.is_removed())], removed);
            session.run_all(
                table.apply_with(&change, Vec::from_iter((removed > 0).then_some(retraction))),
            )?;
        }
        self.account(&change.summary);
        Ok(())
    }

    /// Matches whole rows, because the stored ones may share a key.
    fn merge_state_as_bag(&mut self, state: &Query) -> Result<()> {
        let table = self.table()?;
        let bag = table.without_key();
        let change = table.store(self.session, &bag.diff(state), Checks::KEYS)?;
        self.merge_change(&bag, &change)?;
        self.settle_key()
    }

    pub(super) fn merge_change(&mut self, table: &Collection, change: &StoredChange) -> Result<()> {
        if change.size > 0 {
            self.session.run_all(table.write(change))?;
            self.account(&change.summary);
        }
        Ok(())
    }

    /// When most rows go, it costs less to copy those that stay.
    fn write_afresh(
        &mut self,
        table: &Collection,
        change: &StoredChange,
        is_removed: &str,
    ) -> Result<()> {
        let (summary, mut rows) = (&change.summary, table.added_rows(change));
        self.session.run_all(table.refuse_repeated_keys(change))?;
        if summary.removed != self.trickle.rows {
            let staying = table.rows.filter(format!("NOT {is_removed}"));
            rows = Query::union_all([staying.select(names(&table.columns)), rows]);
        }
        let expected = self.trickle.rows + summary.added - summary.removed;
        self.is_sorted = true;
        let written = self.trickle.refill(self.session, &rows)?;
        expect_rows(&table.table, written, expected)
    }
}
