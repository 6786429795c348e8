//! What a Trickle held before the calls at this freshness.

use super::Writer;
use crate::error::Result;
use crate::sql::{FRESHNESS, zset};
use crate::store::window::History;
use crate::store::{Freshness, Mode, table};

impl Writer<'_> {
    /// In a replay of a merge Trickle, the Z-set that the earlier calls at this freshness wrote.
    pub fn replayed_change(&self) -> Option<String> {
        let trickle = &self.trickle;
        if self.replays_creation() {
            return Some(zset::weighted(
                &trickle.columns,
                &trickle.table().to_string(),
                1,
            ));
        }
        let log = format!("{} WHERE {FRESHNESS} = {}", trickle.log(), trickle.f.sql());
        self.is_replay()
            .then(|| zset::select(&trickle.columns, &log))
    }

    /// A merge Trickle's state before any call at this freshness, as a relation.
    pub fn state_before(&self) -> String {
        let table = self.trickle.table().to_string();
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

    /// Runs `work` with the table as it was before any call at this freshness.
    pub fn as_before<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (session, trickle) = (self.session, &self.trickle);
        let (name, columns) = (self.trickle.table().to_string(), &trickle.columns);
        if trickle.mode == Mode::Append {
            let this_run = format!("FROM {name} WHERE {FRESHNESS} = {}", trickle.f.sql());
            let rows = session.scratch(&this_run)?;
            session.execute(&format!("DELETE {this_run}"))?;
            let result = work()?;
            session.execute(&format!("INSERT INTO {name} FROM {}", rows.name))?;
            return Ok(result);
        }
        let Some(change) = self.replayed_change() else {
            return work();
        };
        let redo = session.scratch(&zset::consolidate(columns, &format!("({change})")))?;
        let undo = session.scratch(&zset::negated(columns, &redo.name))?;
        table::apply(session, &name, columns, &trickle.key, &undo)?;
        let result = work()?;
        table::apply(session, &name, columns, &trickle.key, &redo)?;
        Ok(result)
    }

    fn replays_creation(&self) -> bool {
        self.is_replay() && self.trickle.f == self.trickle.created_f
    }
}
