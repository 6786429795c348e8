//! What every kind of source answers.

use crate::collection::{Change, Changes};
use crate::delta::Rewrite;
use crate::error::Result;
use crate::ir::Tick;
use crate::sql::Query;
use crate::store::SourceRecord;

pub trait Source {
    /// Its rows as they stand.
    fn state(&self) -> Query;
    /// Notes in `record` where a view stands that has read all of it.
    fn record(&self, record: &mut SourceRecord) -> Result<()>;
    /// `read` holds where the view left off in whatever had this source's name at its last run.
    fn change_since(&self, read: &[&SourceRecord]) -> Result<Status>;
}

#[derive(Clone)]
pub enum Status {
    Unchanged,
    Changed(Change),
    /// It is the clock, and has moved.
    Ticked(Tick),
    /// It is read in place, and has lost or changed some of its old rows.
    Rewritten(Rewrite),
    /// Nothing says whether it changed, so what reads it directly is recomputed.
    Unknown(String),
    /// It changed, and the whole view is recomputed.
    Replaced(String),
    /// Its history no longer reaches back to the view.
    Severed(String),
    /// It is a Trickle that was changed behind our back.
    Altered(String),
}

impl Status {
    pub(super) fn of(changes: Changes, unreadable: impl FnOnce(String) -> Self) -> Self {
        match changes {
            Changes::None => Self::Unchanged,
            Changes::Unreadable(why) => unreadable(why),
            Changes::Delta(change) => Self::Changed(change),
        }
    }
}
