//! How far a reader has read a collection's log, and what has changed since.
//!
//! Readers go by sequence number, not by freshness, so no order of `f` and replays can make them
//! miss or double a change. The token of that write tells whether it belongs to this history.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::freshness::Freshness;
use super::stats::Summary;
use crate::sql::{Column, Query};

pub const COLUMNS_CHANGED: &str = "its columns changed";
pub const DIVERGED: &str =
    "it was restored or copied, and what was last read is not in its history";
const REPLAYED: &str = "a replay replaced rows that were already read";

/// Two positions are equal when nothing was written between them. Its JSON is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub id: String,
    /// Counts the writes that changed something.
    pub sequence: u64,
    /// The token of the last such write, and its freshness.
    #[serde(default)]
    pub token: u64,
    pub f: Freshness,
    pub rows: u64,
    /// Totals over the collection's life. An update is in all three.
    pub added: u64,
    pub removed: u64,
    pub updated: u64,
}

impl Position {
    /// How many rows were changed after `then`. An update counts once.
    pub fn touched_since(&self, then: &Self) -> u64 {
        let touched = |at: &Self| at.added + at.removed - at.updated;
        touched(self).saturating_sub(touched(then))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Changes {
    None,
    /// Why not, as a clause: "retention has removed the changes since it was last read".
    Unreadable(String),
    Delta(Change),
}

/// A Z-set under its collection's column names, with what is known of it unread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub rows: Query,
    pub inserts_only: bool,
    /// False if it spans several writes, so that it may hold rows that came and went.
    pub consolidated: bool,
    /// Whether a key may be both added and removed. Only then do many rows cancel on fewer columns.
    pub has_updates: bool,
    /// How many rows it changes, and the most that the collection had before and after.
    pub touched: u64,
    pub out_of: u64,
    /// The same for each reader of this change to these rows, if there may be several.
    pub identity: Option<u128>,
}

impl Change {
    /// The one in `rows`, from `then` to `now`.
    pub fn between(then: &Position, now: &Position, rows: Query, is_keyed: bool) -> Self {
        let inserts_only = now.removed == then.removed;
        let consolidated = now.sequence == then.sequence + 1 || (is_keyed && inserts_only);
        Self {
            rows,
            inserts_only,
            consolidated,
            has_updates: !is_keyed || !consolidated || now.updated != then.updated,
            touched: now.touched_since(then),
            out_of: now.rows.max(then.rows),
            identity: None,
        }
    }
}

/// What a collection's record keeps of its writes. Its JSON is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub sequence: u64,
    pub changed_f: Freshness,
    added: u64,
    removed: u64,
    updated: u64,
    /// Positions before this sequence number cannot be read from, for this reason.
    barrier: (u64, String),
    /// The last write that replaced appended rows, and the freshness of those rows.
    rewrite: Option<(u64, Freshness)>,
    /// The write that gave a column its name or type, for those that a first run did not.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    reshaped: BTreeMap<String, u64>,
    /// The recent writes' tokens, by sequence number. The catalog stores each as a field.
    #[serde(skip)]
    pub tokens: BTreeMap<u64, u64>,
    /// The token of the run in progress.
    #[serde(skip)]
    pub next_token: u64,
}

impl Progress {
    fn count_write(&mut self) {
        self.sequence += 1;
        self.tokens.insert(self.sequence, self.next_token);
    }

    /// The first sequence number that can be read from.
    pub fn earliest(&self) -> u64 {
        self.barrier.0
    }

    pub fn advance(&mut self, f: Freshness, change: &Summary) {
        self.count_write();
        self.changed_f = f;
        self.added += change.added;
        self.removed += change.removed;
        self.updated += change.updated;
    }

    /// Makes every position so far unreadable.
    pub fn sever(&mut self, reason: &str) {
        self.count_write();
        self.bar(self.sequence, reason);
    }

    /// Makes every position so far unreadable in the columns that are new or have a new type.
    pub fn reshape(&mut self, before: &[Column], after: &[Column]) {
        self.count_write();
        self.reshaped
            .retain(|name, _| after.iter().any(|it| it.name == *name));
        let changed = after.iter().filter(|column| !before.contains(column));
        self.reshaped
            .extend(changed.map(|it| (it.name.clone(), self.sequence)));
    }

    pub fn bar(&mut self, sequence: u64, reason: &str) {
        if sequence > self.barrier.0 {
            self.barrier = (sequence, reason.into());
        }
    }

    /// Notes that the latest write replaced the rows appended at its freshness.
    pub fn note_rewrite(&mut self) {
        let earlier = self.rewrite.replace((self.sequence, self.changed_f));
        if let Some((sequence, _)) = earlier.filter(|(_, f)| *f < self.changed_f) {
            self.bar(sequence, REPLAYED);
        }
    }

    /// Of the collection `id`, which has that many `rows`.
    pub fn position(&self, id: &str, rows: u64) -> Position {
        Position {
            id: id.into(),
            sequence: self.sequence,
            token: self.tokens.get(&self.sequence).copied().unwrap_or(0),
            f: self.changed_f,
            rows,
            added: self.added,
            removed: self.removed,
            updated: self.updated,
        }
    }

    /// Whether a reader at `then` has never seen one of `columns` as it is now.
    pub fn has_reshaped(&self, then: &Position, columns: &[Column]) -> bool {
        columns
            .iter()
            .any(|it| self.reshaped.get(&it.name) > Some(&then.sequence))
    }

    /// Why its log does not lead here from `then`, which is another position.
    pub fn why_unreadable(&self, then: &Position) -> Option<&str> {
        if then.sequence >= self.sequence {
            Some(DIVERGED)
        } else if then.sequence < self.barrier.0 {
            Some(&self.barrier.1)
        } else if (self.rewrite)
            .is_some_and(|(sequence, f)| then.sequence < sequence && then.f >= f)
        {
            Some(REPLAYED)
        } else {
            None
        }
    }
}
