//! Writes to a merge Trickle: the table changes, and the log gains the same Z-set.
//!
//! A replay deletes nothing from the log. It appends compensating rows at the same freshness.

use super::Writer;
use crate::error::Result;
use crate::native::RowSet;
use crate::sql::{WEIGHT, large, names};
use crate::store::Mode;
use crate::store::change::{Checks, StoredChange, Summary};
use crate::store::objects::SEQUENCE;
use crate::store::table::{Table, duplicate_key_error, expect_rows};

/// A table of fewer rows is compared and changed in place for little more than it is replaced.
const WORTH_REPLACING: u64 = 100_000;

const UNLOGGED: &str = "it keeps no changelog";

impl Writer<'_> {
    pub(super) fn merge_state(&mut self, select: &str) -> Result<()> {
        if self.trickle.is_unlogged && self.trickle.rows > large(WORTH_REPLACING) {
            return self.overwrite(select);
        }
        let table = self.table()?;
        let stored = self.trickle.table();
        self.session.pin_rowids(&stored, &stored.database)?;
        let (set, checksum) = match table.fingerprints(self.trickle.rows)? {
            Some((set, checksum)) => (Some(set), checksum),
            None => (None, table.measure()?.1),
        };
        self.audit_checksum(checksum)?;
        match set {
            _ if self.key_in_doubt => self.merge_state_as_bag(select),
            Some(set) if !self.trickle.is_unlogged => self.merge_through_log(&table, select, set),
            _ => self
                .merge_change(&self.stored(&table, &table.diff(select, self.spec.key_is_proven))?),
        }
    }

    /// Writes what differs straight to the log, and changes the table from there.
    fn merge_through_log(&mut self, table: &Table, select: &str, set: RowSet) -> Result<()> {
        let (collector, sequence) = (
            table.collector(Checks::of_keys(true))?,
            self.trickle.progress.sequence + 1,
        );
        let log = |rows: &str| self.add_to_log(&format!("({rows})"), sequence);
        let rows = table.diff_in_memory(select, set, &collector, log)?;
        if rows == 0 {
            return Ok(());
        }
        // The bound tells DuckDB which side of a join is the small one.
        let bound = if rows < WORTH_REPLACING {
            format!("LIMIT {rows}")
        } else {
            String::new()
        };
        let logged = format!(
            "(FROM {} WHERE {SEQUENCE} = {sequence} {bound})",
            self.trickle.log()
        );
        let summary = table.summary(&logged, collector.totals(), true)?;
        expect_rows(&self.trickle.log(), rows, summary.added + summary.removed)?;
        let stored = self.trickle.rows;
        // Only the log is sure to have the table's collations.
        if stored > large(WORTH_REPLACING)
            && 2 * summary.removed > stored
            && !self.may_clash(table, &summary)
            && self.trickle.is_plain(self.session)?
        {
            self.write_afresh(table, &logged, &summary)?;
        } else {
            self.change_table(table, &logged, &summary)?;
        }
        self.account(&summary);
        Ok(())
    }

    /// Replaces the rows without a look at what differs.
    fn overwrite(&mut self, select: &str) -> Result<()> {
        let written = self.trickle.refill(self.session, select)?;
        self.key_in_doubt = !self.spec.key_is_proven;
        self.settle_key()?;
        (self.trickle.rows, self.trickle.checksum) = self.table()?.measure()?;
        expect_rows(&self.trickle.table(), self.trickle.rows, written)?;
        self.trickle.progress.changed_f = self.trickle.f;
        self.counts.is_unknown = true;
        self.forget_history();
        Ok(())
    }

    /// Matches whole rows, because the stored ones may share a key.
    fn merge_state_as_bag(&mut self, select: &str) -> Result<()> {
        let bag = self.table()?.without_key();
        let mut change = self.stored(&bag, &bag.diff(select, true))?;
        if change.table.rows > 0 {
            change.summary.updated = self.table()?.summarize(&change.table.name, true)?.updated;
            bag.take_in(&change)?;
            self.log(&change)?;
        }
        self.settle_key()
    }

    pub(super) fn stored(&self, table: &Table, select: &str) -> Result<StoredChange> {
        let name = self.session.scratch_prefix();
        table.store_change(name, select, Checks::of_keys(true))
    }

    pub(super) fn merge_change(&mut self, change: &StoredChange) -> Result<()> {
        if change.table.rows == 0 {
            return Ok(());
        }
        self.change_table(&self.table()?, &change.table.name, &change.summary)?;
        self.log(change)
    }

    /// Whether a key that the change adds may be a stored one.
    fn may_clash(&self, table: &Table, summary: &Summary) -> bool {
        !table.key.is_empty() && !self.spec.key_is_proven && summary.added > summary.updated
    }

    fn change_table(&self, table: &Table, delta: &str, summary: &Summary) -> Result<()> {
        table.refuse_repeated_keys(delta, summary)?;
        let rows = self.trickle.rows;
        if summary.removed == rows && rows > 0 {
            let deleted = self
                .session
                .execute(&format!("DELETE FROM {}", table.name))?;
            table.refuse_unmatched(summary, deleted)?;
        } else {
            table.retract(delta, summary)?;
        }
        if self.may_clash(table, summary)
            && let Some(key) = table.known_key(delta, summary)?
        {
            return Err(duplicate_key_error(&key));
        }
        table.insert(delta, summary)
    }

    /// When most rows go, it costs less to copy those that stay.
    fn write_afresh(&mut self, table: &Table, delta: &str, summary: &Summary) -> Result<()> {
        table.refuse_repeated_keys(delta, summary)?;
        let mut select = table.added_rows(delta, summary);
        if summary.removed != self.trickle.rows {
            select = format!(
                "(SELECT {} FROM {} AS t ANTI JOIN (FROM {delta} WHERE {WEIGHT} < 0) AS d ON {}) \
                 UNION ALL ({select})",
                names(&table.columns),
                table.name,
                table.matching(summary)
            );
        }
        let most = self.trickle.rows + summary.added;
        let rows = self.trickle.refill(self.session, &select)?;
        self.is_sorted = true;
        table.refuse_unmatched(summary, most.saturating_sub(rows))
    }

    fn log(&mut self, change: &StoredChange) -> Result<()> {
        self.account(&change.summary);
        match self.trickle.is_unlogged {
            true => self.forget_history(),
            false => {
                let logged = self.add_to_log(&change.table.name, self.trickle.progress.sequence)?;
                expect_rows(&self.trickle.log(), logged, change.table.rows)?;
            }
        }
        Ok(())
    }

    fn add_to_log(&self, change: &str, sequence: u64) -> Result<u64> {
        let trickle = &self.trickle;
        self.session.execute(&format!(
            "INSERT INTO {} SELECT {}, {WEIGHT}, {}, {sequence} FROM {change}",
            trickle.log(),
            names(&trickle.columns),
            trickle.f.sql(),
        ))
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
