//! How far a view has read a Trickle, and what has changed since.
//!
//! Views read by sequence number, not by freshness, so no order of `f` and replays can make
//! them miss or double a change. The token of that write tells whether it belongs to this history.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::change::Summary;
use super::objects::SEQUENCE;
use super::{Freshness, Mode, Trickle};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, FRESHNESS, WEIGHT, names, zset};

/// Two positions are equal when nothing was written between them.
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
    /// Totals over the Trickle's life. An update is in all three.
    pub added: u64,
    pub removed: u64,
    pub updated: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Changes {
    None,
    /// Why not, as a clause: "retention has removed the changes since it was last read".
    Unreadable(String),
    Delta {
        /// A query in parentheses: the reader's columns, the weight and, in append mode, the freshness.
        relation: String,
        /// Whether each distinct row of the table occurs at most once.
        consolidated: bool,
        inserts_only: bool,
        /// False if it is known that no key is both added and removed.
        has_updates: bool,
        /// An update counts once.
        rows_touched: u64,
        rows_before: u64,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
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

pub(super) const COLUMNS_CHANGED: &str = "its columns changed";
const REPLAYED: &str = "a replay replaced rows that were already read";
const DIVERGED: &str = "it was restored or copied, and what was last read is not in its history";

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
}

impl Trickle {
    pub fn position(&self) -> Position {
        let progress = &self.progress;
        Position {
            id: self.id.clone(),
            sequence: progress.sequence,
            token: progress
                .tokens
                .get(&progress.sequence)
                .copied()
                .unwrap_or(0),
            f: progress.changed_f,
            rows: self.rows,
            added: progress.added,
            removed: progress.removed,
            updated: progress.updated,
        }
    }

    /// For a reader of `columns` alone. Runs SQL only for a position that is dozens of writes behind.
    pub fn changes_since(
        &self,
        session: &Session,
        then: &Position,
        columns: &[Column],
    ) -> Result<Changes> {
        let now = self.position();
        let is_newer =
            |column: &Column| self.progress.reshaped.get(&column.name) > Some(&then.sequence);
        Ok(if now == *then {
            Changes::None
        } else if let Some(reason) = self.why_unreadable(then, &now) {
            Changes::Unreadable(reason.into())
        } else if self.token_at(session, then.sequence)? != then.token {
            Changes::Unreadable(DIVERGED.into())
        } else if columns.iter().any(is_newer) {
            Changes::Unreadable(COLUMNS_CHANGED.into())
        } else if (then.added, then.removed) == (now.added, now.removed) {
            Changes::None
        } else if self.is_restamped(session, then)? {
            Changes::Unreadable("the freshness of its rows was changed by hand".into())
        } else {
            self.delta(then, &now, columns)
        })
    }

    /// Whether an append Trickle's rows after `then` are not as many as were written since.
    fn is_restamped(&self, session: &Session, then: &Position) -> Result<bool> {
        if self.mode == Mode::Merge || self.is_unedited_since(session, then.sequence) {
            return Ok(false);
        }
        let later = format!("{} WHERE {FRESHNESS} > {}", self.table(), then.f.sql());
        Ok(then.rows + session.count(later)? != self.rows)
    }

    /// Whether its state at `f` is still the one that it had at `then`.
    pub fn was_at(&self, session: &Session, then: &Position, f: Freshness) -> Result<bool> {
        let later = match self.changes_since(session, then, &self.columns)? {
            Changes::Delta { relation, .. } if self.mode == Mode::Append => relation,
            Changes::Delta { .. } => {
                format!("(FROM {} WHERE {SEQUENCE} > {})", self.log(), then.sequence)
            }
            other => return Ok(other == Changes::None),
        };
        Ok(session.count(format!("{later} WHERE {FRESHNESS} <= {}", f.sql()))? == 0)
    }

    fn delta(&self, then: &Position, now: &Position, columns: &[Column]) -> Changes {
        let keyed = !self.key.is_empty();
        if self.mode == Mode::Append {
            let relation = format!(
                "(SELECT {}, CAST(1 AS BIGINT) AS {WEIGHT}, {FRESHNESS} FROM {} \
                 WHERE {FRESHNESS} > {})",
                names(columns),
                self.table(),
                then.f.sql()
            );
            return Changes::Delta {
                relation,
                consolidated: keyed,
                inserts_only: true,
                has_updates: false,
                rows_touched: now.rows.saturating_sub(then.rows),
                rows_before: then.rows,
            };
        }
        let log = zset::select(columns, &self.log().to_string());
        let inserts_only = now.removed == then.removed;
        let consolidated = now.sequence == then.sequence + 1 || (keyed && inserts_only);
        let touched = |at: &Position| at.added + at.removed - at.updated;
        Changes::Delta {
            relation: format!("({log} WHERE {SEQUENCE} > {})", then.sequence),
            consolidated,
            inserts_only,
            has_updates: !keyed || !consolidated || now.updated != then.updated,
            rows_touched: touched(now).saturating_sub(touched(then)),
            rows_before: then.rows,
        }
    }

    fn why_unreadable(&self, then: &Position, now: &Position) -> Option<&str> {
        let Progress {
            barrier, rewrite, ..
        } = &self.progress;
        if then.id != now.id {
            Some("it was rebuilt")
        } else if then.sequence >= now.sequence {
            Some(DIVERGED)
        } else if then.sequence < barrier.0 {
            Some(&barrier.1)
        } else if rewrite.is_some_and(|(sequence, f)| then.sequence < sequence && then.f >= f) {
            Some(REPLAYED)
        } else {
            None
        }
    }
}
