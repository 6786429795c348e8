//! What a refresh is given: its work, hints about the data, its tables, and the view to write to.

use std::collections::{BTreeMap, BTreeSet};

use crate::collection::{Change, StoredChange};
use crate::error::Result;
use crate::ir::{SourceId, Tick};
use crate::physical::Stage;
use crate::sql::{Query, TableName};

#[derive(Clone, Debug)]
pub enum Work {
    Maintain(Changes),
    /// Compute everything, into the stages' tables.
    Refill,
    /// Compute everything, into new tables.
    Create,
    /// Make these the view's rows, and keep no state.
    AsWritten(Query),
}

#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// One for each source of the plan.
    pub sources: Vec<Option<Change>>,
    pub rewrites: BTreeMap<SourceId, Rewrite>,
    /// The move of the clock.
    pub tick: Option<Tick>,
}

/// A change to a source whose old rows are gone.
#[derive(Clone, Debug, Default)]
pub struct Rewrite {
    /// What happened, for the report.
    pub reason: String,
    /// The share of its rows that lie in changed parts.
    pub share: f64,
    /// Columns that tell its parts apart, each with an SQL list of its values in those that changed.
    pub parts: Vec<(String, String)>,
    /// The rows that those parts have now.
    pub rows: Option<Query>,
}

/// What is known of the data. It changes which steps are taken, and never their result.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// How many rows of the sources have changed.
    pub changed_rows: u64,
    /// About how many rows each source has, and each stage.
    pub source_rows: Vec<u64>,
    pub stage_rows: Vec<u64>,
    /// The stages that cost less to recompute, each with the reason. The last step follows them.
    pub recomputed: BTreeMap<usize, String>,
    /// Whether a rule may give up on a change that turns out to reach most of its stage.
    pub may_recompute: bool,
    /// True for one run in a few.
    pub is_due_for_upkeep: bool,
    /// Those that another view is likely to check for the same change.
    pub checked_keys: CheckedKeys,
}

/// Columns of sources by which a change is checked to hold whole groups of rows.
pub type CheckedKeys = BTreeSet<(SourceId, Vec<String>)>;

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
    /// The stages that are to have no table. What reads one computes it, and so is recomputed.
    pub stateless: BTreeSet<usize>,
    /// The stages that have had none so far.
    pub missing: BTreeSet<usize>,
    /// The view's table, if that holds just the rows of its query.
    pub view: Option<TableName>,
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
    /// Each stage that was recomputed in place of being maintained, and why. The last step follows.
    pub recomputed: BTreeMap<usize, String>,
    /// What was maintained, but at the cost of reading all its input or whole parts of it.
    pub reread: Vec<String>,
    /// Those that it would check even if no other view did.
    pub checked_keys: CheckedKeys,
}
