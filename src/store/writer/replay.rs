//! What a Trickle held before the calls at this freshness.

use super::Writer;
use crate::collection::{Checks, Executor, Freshness};
use crate::error::Result;
use crate::sql::Query;
use crate::store::Mode;
use crate::store::window::History;

impl Writer<'_> {
    /// In a replay of a merge Trickle, the Z-set that the earlier calls at this freshness wrote.
    pub fn replayed_change(&self) -> Option<Query> {
        let trickle = &self.trickle;
        if self.replays_creation() {
            return Some(trickle.state().weighted(&trickle.columns, 1));
        }
        let logged = trickle.log().rows().filter(self.at_this_f());
        self.is_replay().then(|| logged.zset(&trickle.columns))
    }

    /// A merge Trickle's state before any call at this freshness.
    pub fn state_before(&self) -> Query {
        let rows = self.trickle.state();
        if self.replays_creation() {
            return rows.limit(0);
        } else if !self.is_replay() {
            return rows;
        }
        let history = History::direct(&self.trickle);
        history.restored(&history.state(&Freshness(self.trickle.f.0 - 1).sql()))
    }

    /// Runs `work` with the table as it was before any call at this freshness.
    pub fn as_before<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (session, table) = (self.session, self.trickle.collection());
        let (undo, redo) = if self.trickle.mode == Mode::Append {
            let rows = session.scratch(&table.rows.filter(self.at_this_f()))?;
            (
                vec![table.table.delete(self.at_this_f()).into()],
                vec![table.table.insert(&rows).into()],
            )
        } else if let Some(change) = self.replayed_change() {
            let store = |rows: Query| table.store(session, &rows, Checks::default());
            let redo = store(change.consolidated(&table.columns))?;
            let undo = store(redo.rows.negated(&table.columns))?;
            (table.apply(&undo), table.apply(&redo))
        } else {
            return work();
        };
        session.run_all(undo)?;
        let result = work()?;
        session.run_all(redo).map(|()| result)
    }

    fn replays_creation(&self) -> bool {
        self.is_replay() && self.trickle.f == self.trickle.created_f
    }
}
