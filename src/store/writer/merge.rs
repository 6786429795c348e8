//! Writes to a merge Trickle: the table changes, and the log gains the same Z-set.
//!
//! A replay deletes nothing from the log. It appends compensating rows at the same freshness.

use super::Writer;
use crate::error::Result;
use crate::host::Scratch;
use crate::sql::{FRESHNESS, WEIGHT, names, zset};
use crate::store::Freshness;
use crate::store::table::{Summary, Table, duplicate_key_error};
use crate::store::window::History;

impl Writer<'_> {
    /// In a replay of a merge Trickle, the Z-set that the earlier calls at this freshness wrote.
    pub fn replayed_change(&self) -> Option<String> {
        let trickle = &self.trickle;
        if self.replays_creation() {
            return Some(zset::weighted(&trickle.columns, &self.table().name, 1));
        }
        let log = format!("{} WHERE {FRESHNESS} = {}", trickle.log(), trickle.f.sql());
        self.is_replay()
            .then(|| zset::select(&trickle.columns, &log))
    }

    /// A merge Trickle's state before any call at this freshness, as a relation.
    pub fn state_before(&self) -> String {
        let table = self.table().name;
        if self.replays_creation() {
            return format!("(FROM {table} LIMIT 0)");
        }
        if !self.is_replay() {
            return table;
        }
        let history = History::direct(&self.trickle);
        let just_before = Freshness(self.trickle.f.0 - 1);
        format!("({})", history.restored(&history.state(&just_before.sql())))
    }

    fn replays_creation(&self) -> bool {
        self.is_replay() && self.trickle.f == self.trickle.created_f
    }

    pub(super) fn merge_state(&mut self, select: &str) -> Result<()> {
        let table = self.table();
        if self.key_in_doubt {
            return self.merge_state_as_bag(select);
        }
        let delta = match table.diff_in_memory(select, self.trickle.rows)? {
            Some(delta) => delta,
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
