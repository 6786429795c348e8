//! Writes to a merge Trickle: the table changes, and the log gains the same Z-set.
//!
//! A replay deletes nothing from the log. It appends compensating rows at the same freshness.

use super::Writer;
use super::fingerprints::Fingerprints;
use crate::collection::{Checks, Collection, Executor, StoredChange, expect_rows};
use crate::error::Result;
use crate::sql::{Join, Query, SEQUENCE, Statement, large, names};
use crate::store::Mode;

/// A table of fewer rows is compared and changed in place for little more than it is replaced.
const WORTH_REPLACING: u64 = 100_000;

const UNLOGGED: &str = "it keeps no changelog";

impl Writer<'_> {
    pub(super) fn merge_state(&mut self, state: &Query) -> Result<()> {
        if self.trickle.is_unlogged && self.trickle.rows > large(WORTH_REPLACING) {
            return self.overwrite(state);
        }
        let (session, table) = (self.session, self.table()?);
        session.execute(Statement::PinRowids(table.table.clone()))?;
        let (set, checksum) = Fingerprints::read(session, &table)?;
        if checksum.is_some_and(|found| found != self.trickle.checksum) {
            self.adopt("its rows were changed by hand".into())?;
        }
        match set {
            _ if self.key_in_doubt => self.merge_state_as_bag(state),
            Some(set) if table.log.is_some() => self.merge_through_log(&table, state, set),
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
        let collector = session.collector(table.wanted(Checks::KEYS))?;
        let logging = |rows: &Query| {
            session.execute(table.logging(&collector.over(rows)).expect("it has a log"))
        };
        let mut size = logging(&set.added(state))?;
        size += set.removed().map_or(Ok(0), |rows| logging(&rows))?;
        drop(set);
        if size == 0 {
            return Ok(());
        }
        let sequence = self.trickle.progress.sequence + 1;
        let mut rows = log.rows().filter(format!("{SEQUENCE} = {sequence}"));
        // The limit tells DuckDB which side of a join is the small one.
        if size < WORTH_REPLACING {
            rows = rows.limit(size);
        }
        let summary = table.summary(session, &rows, (collector.totals)(), true)?;
        expect_rows(&log, size, summary.added + summary.removed)?;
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
            self.write_afresh(table, &change)?;
        } else {
            session.run_all(table.apply(&change))?;
        }
        self.account(&change.summary);
        Ok(())
    }

    /// Replaces the rows without a look at what differs.
    fn overwrite(&mut self, state: &Query) -> Result<()> {
        let written = self.trickle.refill(self.session, state)?;
        self.key_in_doubt = !self.spec.key_is_proven;
        self.settle_key()?;
        self.measure()?;
        expect_rows(&self.trickle.table(), self.trickle.rows, written)?;
        self.trickle.progress.changed_f = self.trickle.f;
        self.counts.is_unknown = true;
        self.forget_history();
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
            if self.trickle.is_unlogged {
                self.forget_history();
            }
        }
        Ok(())
    }

    /// When most rows go, it costs less to copy those that stay.
    fn write_afresh(&mut self, table: &Collection, change: &StoredChange) -> Result<()> {
        let (summary, mut rows) = (&change.summary, table.added_rows(change));
        self.session.run_all(table.refuse_repeated_keys(change))?;
        if summary.removed != self.trickle.rows {
            let (gone, same) = (change.rows.removed(), table.matching(summary));
            let staying = table.rows.against(Join::Anti, &gone, same);
            rows = Query::union_all([staying.select(names(&table.columns)), rows]);
        }
        let expected = self.trickle.rows + summary.added - summary.removed;
        self.is_sorted = true;
        let written = self.trickle.refill(self.session, &rows)?;
        expect_rows(&table.table, written, expected)
    }

    /// Empties the log when the view stops keeping one.
    pub(super) fn take_logging(&mut self) -> Result<()> {
        let was_logged = !std::mem::replace(&mut self.trickle.is_unlogged, !self.spec.is_logged);
        if was_logged && !self.spec.is_logged && !self.is_new() && self.trickle.mode == Mode::Merge
        {
            self.trickle.create_log(self.session, &self.trickle.log())?;
            self.trickle.floor_f = self.trickle.progress.changed_f.max(self.trickle.floor_f);
            self.trickle.trimmed = false;
            let sequence = self.trickle.progress.sequence;
            self.trickle.progress.bar(sequence, UNLOGGED);
        }
        Ok(())
    }

    fn forget_history(&mut self) {
        (self.trickle.floor_f, self.trickle.trimmed) = (self.trickle.f, false);
        self.trickle.progress.sever(UNLOGGED);
    }
}
