//! What has changed in a Trickle since a reader's position.

use super::trickle::{Mode, Trickle};
use crate::collection::{COLUMNS_CHANGED, Change, Changes, DIVERGED, Freshness, Position};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, FRESHNESS, Query, SEQUENCE, WEIGHT, names};

impl Trickle {
    pub fn position(&self) -> Position {
        self.progress.position(&self.id, self.rows)
    }

    /// For a reader of `columns` alone. In append mode, the change has the freshness too.
    pub fn changes_since(
        &self,
        session: &Session,
        then: &Position,
        columns: &[Column],
    ) -> Result<Changes> {
        let now = self.position();
        let reason = if now == *then {
            return Ok(Changes::None);
        } else if let Some((_, change)) = self.expiries.latest.as_ref().filter(|it| it.0 == *then) {
            return Ok(Changes::Delta(change.clone()));
        } else if then.id != now.id {
            "it was rebuilt"
        } else if let Some(reason) = self.progress.why_unreadable(then) {
            reason
        } else if self.token_at(session, then.sequence)? != then.token {
            DIVERGED
        } else if self.progress.has_reshaped(then, columns) {
            COLUMNS_CHANGED
        } else if (then.added, then.removed) == (now.added, now.removed) {
            return Ok(Changes::None);
        } else if self.is_restamped(session, then)? {
            "the freshness of its rows was changed by hand"
        } else {
            return Ok(Changes::Delta(self.change_since(then, columns)));
        };
        Ok(Changes::Unreadable(reason.into()))
    }

    /// Call it only if its history leads here from `then`.
    pub fn change_since(&self, then: &Position, columns: &[Column]) -> Change {
        let now = self.position();
        let later = self.written_since(then);
        let is_keyed = !self.key.is_empty();
        if self.mode == Mode::Merge {
            return Change::between(then, &now, later.zset(columns), is_keyed);
        }
        let names = names(columns);
        Change {
            rows: later.select(format!(
                "{names}, CAST(1 AS BIGINT) AS {WEIGHT}, {FRESHNESS}"
            )),
            inserts_only: true,
            consolidated: is_keyed,
            has_updates: false,
            touched: now.rows.saturating_sub(then.rows),
            out_of: now.rows,
            identity: None,
        }
    }

    pub(super) fn written_since(&self, then: &Position) -> Query {
        let (table, column, last) = match self.mode {
            Mode::Merge => (self.log(), SEQUENCE, then.sequence.to_string()),
            Mode::Append => (self.table(), FRESHNESS, then.f.sql()),
        };
        table.rows().filter(format!("{column} > {last}"))
    }

    /// Whether an append Trickle's rows after `then` are not as many as were written since.
    fn is_restamped(&self, session: &Session, then: &Position) -> Result<bool> {
        let is_open = self.mode == Mode::Append && !self.is_unedited_since(session, then.sequence);
        Ok(is_open && then.rows + session.count(self.written_since(then))? != self.rows)
    }

    /// Whether its state at `f` is still the one that it had at `then`.
    pub fn was_at(&self, session: &Session, then: &Position, f: Freshness) -> Result<bool> {
        let is_replayed = format!("{FRESHNESS} <= {}", f.sql());
        Ok(match self.changes_since(session, then, &self.columns)? {
            Changes::Delta(_) => !session.has_rows(self.written_since(then).filter(is_replayed))?,
            other => other == Changes::None,
        })
    }
}
