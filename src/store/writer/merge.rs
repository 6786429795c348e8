//! Writes to a merge Trickle: the table changes, and the log gains the same Z-set.
//!
//! A replay deletes nothing from the log. It appends compensating rows at the same freshness.

use super::Writer;
use crate::error::Result;
use crate::session::Scratch;
use crate::sql::{WEIGHT, names};
use crate::store::table::{Summary, Table, duplicate_key_error};

impl Writer<'_> {
    pub(super) fn merge_state(&mut self, select: &str) -> Result<()> {
        let table = self.table();
        let (set, checksum) = match table.fingerprints(self.trickle.rows)? {
            Some((set, checksum)) => (Some(set), checksum),
            None => (None, table.measure()?.1),
        };
        self.audit_checksum(checksum)?;
        let delta = match set {
            _ if self.key_in_doubt => return self.merge_state_as_bag(select),
            Some(set) => table.diff_in_memory(select, set)?,
            None => table.diff(select, self.spec.key_is_proven)?,
        };
        match delta.rows {
            0 => Ok(()),
            _ => self.merge_change(&delta, false),
        }
    }

    /// Matches whole rows, because the stored ones may share a key.
    fn merge_state_as_bag(&mut self, select: &str) -> Result<()> {
        let bag = self.table().without_key();
        let delta = bag.diff(select, true)?;
        if delta.rows > 0 {
            let mut summary = bag.summarize(&delta.name, false)?;
            summary.updated = self.table().summarize(&delta.name, true)?.updated;
            bag.retract(&delta.name, &summary)?;
            self.insert_and_log(&bag, &delta, &summary)?;
        }
        self.settle_key()
    }

    pub(super) fn merge_change(&mut self, delta: &Scratch, inserts_only: bool) -> Result<()> {
        let table = self.table();
        let checked = !self.spec.key_is_proven && !table.key.is_empty();
        let summary = table.summarize(&delta.name, checked || !inserts_only)?;
        table.refuse_repeated_keys(&delta.name, &summary)?;
        table.retract(&delta.name, &summary)?;
        if checked
            && summary.added > summary.updated
            && let Some(key) = table.known_key(&delta.name, &summary)?
        {
            return Err(duplicate_key_error(&key));
        }
        self.insert_and_log(&table, delta, &summary)
    }

    fn insert_and_log(&mut self, table: &Table, delta: &Scratch, summary: &Summary) -> Result<()> {
        table.insert(&delta.name, summary)?;
        self.account(summary);
        let trickle = &self.trickle;
        self.session.execute(&format!(
            "INSERT INTO {} SELECT {}, {WEIGHT}, {}, {} FROM {}",
            trickle.log(),
            names(&trickle.columns),
            trickle.f.sql(),
            trickle.progress.sequence,
            delta.name
        ))?;
        Ok(())
    }
}
