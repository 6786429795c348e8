//! What a refresh is given: its work, hints about the data, its tables, and the view to write to.

use std::collections::BTreeMap;

use crate::collection::{Change, StoredChange};
use crate::error::Result;
use crate::ir::Tick;
use crate::physical::Stage;
use crate::sql::{Query, TableName};

#[derive(Clone, Debug)]
pub enum Work {
    /// Take in these changes, one for each source of the plan, and this move of the clock.
    Maintain(Vec<Option<Change>>, Option<Tick>),
    /// Compute everything, into the stages' tables.
    Refill,
    /// Compute everything, into new tables.
    Create,
}

/// What is known of the data. It changes which steps are taken, and never their result.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// How many rows of the sources have changed.
    pub changed_rows: u64,
    /// About how many rows each stage has.
    pub stage_rows: Vec<u64>,
    /// The stages that cost less to recompute, each with the reason. The last step follows them.
    pub recomputed: BTreeMap<usize, String>,
    /// True for one run in a few.
    pub is_due_for_upkeep: bool,
}

impl Hints {
    pub(super) fn rows_of(&self, stage: &Stage) -> u64 {
        self.stage_rows.get(stage.id.0).copied().unwrap_or(0)
    }
}

/// Where the rows of one view are.
#[derive(Clone, Debug, Default)]
pub struct Tables {
    pub sources: Vec<Query>,
    /// For each stage, the table that holds its rows, which may be the view's, and its tail's name.
    pub stages: Vec<[TableName; 2]>,
}

/// Where a refresh's result goes.
pub trait Output {
    /// Evaluates a Z-set. Unless `is_net`, its rows may cancel.
    fn store(&mut self, change: &Query, inserts_only: bool, is_net: bool) -> Result<StoredChange>;
    fn apply(&mut self, change: &StoredChange) -> Result<()>;
    /// Makes these rows the view's, and returns their number.
    fn replace(&mut self, rows: &Query) -> Result<u64>;
    /// Told after each step of the stage `at`. The last step follows the stages.
    fn did(&mut self, at: usize, what: &str, rows: Option<u64>) -> Result<()>;
}

/// What a refresh has to report.
#[derive(Default)]
pub struct Notes {
    /// What was recomputed in place of being maintained, and why.
    pub recomputed: Vec<String>,
    /// What was maintained, but at the cost of reading all its input.
    pub reread: Vec<String>,
}
