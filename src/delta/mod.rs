//! The delta rules: from the changes to a plan's inputs to the change of each operator.
//!
//! Tables always hold their new state `A'`; the old one is `A = A' − δA`. Every rule keeps one
//! invariant: a row of positive weight is in the operator's new result, and one of negative
//! weight was in its old. So no expression ever sees a row that a recompute would not have.

mod accumulate;
mod join;
mod keyed;
mod linear;
mod matching;
mod restriction;
mod resume;
mod stage;
mod state;
mod top;

use std::collections::HashMap;

pub use stage::Home;
pub use state::Printer;

use crate::error::Result;
use crate::query::ir::{Col, Op, Rel, StageId};
use crate::session::Scratch;
use crate::sql::{Column, WEIGHT, list, zset};

/// Runs the statements that the rules write.
pub trait Runner {
    fn scratch(&self, select: &str) -> Result<Scratch>;
    fn execute(&self, statement: &str) -> Result<u64>;
    /// The booleans in the one row of `select`; NULL is false.
    fn flags(&self, select: &str, count: usize) -> Result<Vec<bool>>;
    /// Applies a consolidated Z-set to a table. An empty `key` means a bag.
    fn apply(&self, table: &str, columns: &[Column], key: &[Column], delta: &Scratch)
    -> Result<()>;
}

/// A change that may have rows: the operator's columns and a weight.
#[derive(Clone, Debug)]
pub struct Delta {
    /// What may follow `FROM`.
    pub relation: String,
    pub inserts_only: bool,
    /// Set when it is in a table of its own with nothing left to cancel.
    pub table: Option<Scratch>,
}

impl Delta {
    fn query(select: String, inserts_only: bool) -> Self {
        Self {
            relation: format!("({select})"),
            inserts_only,
            table: None,
        }
    }

    pub fn stored(table: Scratch, inserts_only: bool) -> Option<Self> {
        (table.rows > 0).then(|| Self {
            relation: table.name.clone(),
            inserts_only,
            table: Some(table),
        })
    }
}

/// The change to a source, under the source's column names.
#[derive(Clone, Debug)]
pub struct SourceDelta {
    pub relation: String,
    pub inserts_only: bool,
    /// False if it spans several runs, so that it may hold rows that came and went.
    pub consolidated: bool,
}

/// One refresh of one plan.
pub struct Rules<'a> {
    runner: &'a dyn Runner,
    pub printer: Printer<'a>,
    sources: Vec<Option<SourceDelta>>,
    /// Under the column names of each stage's table.
    stages: HashMap<StageId, Delta>,
    /// A subtree may occur twice in a plan; its change is stored once.
    scratches: HashMap<String, Scratch>,
}

impl<'a> Rules<'a> {
    pub fn new(
        runner: &'a dyn Runner,
        printer: Printer<'a>,
        sources: Vec<Option<SourceDelta>>,
    ) -> Self {
        Self {
            runner,
            printer,
            sources,
            stages: HashMap::new(),
            scratches: HashMap::new(),
        }
    }

    /// Whether any source or stage that `rel` reads has changed.
    pub fn is_reached(&self, rel: &Rel) -> bool {
        rel.nodes().into_iter().any(|node| match &node.op {
            Op::Scan { source, .. } => self.sources[source.0].is_some(),
            Op::Opaque { sources, .. } => sources
                .iter()
                .any(|source| self.sources[source.0].is_some()),
            Op::Stored { stage, .. } => self.stages.contains_key(stage),
            _ => false,
        })
    }

    /// The change to `rel`; none if it is known to be empty.
    fn delta(&mut self, rel: &Rel) -> Result<Option<Delta>> {
        match &rel.op {
            Op::Join { inputs, conditions } => self.join(rel, inputs, conditions),
            Op::Match {
                kind,
                left,
                right,
                conditions,
            } => self.matching(rel, *kind, [left, right], conditions),
            _ => self.linear(rel),
        }
    }

    /// The change to `rel` in a table, so that it is known if it is empty and DuckDB plans
    /// joins to it by its true size.
    fn stored_delta(&mut self, rel: &Rel) -> Result<Option<Delta>> {
        match self.delta(rel)? {
            Some(delta) => self.store(&self.typed(&rel.columns), delta),
            None => Ok(None),
        }
    }

    /// The change to `rel`, with `outputs` under the names in `columns`.
    pub fn named_delta(
        &mut self,
        rel: &Rel,
        outputs: &[Col],
        columns: &[Column],
    ) -> Result<Option<Delta>> {
        let Some(delta) = self.delta(rel)? else {
            return Ok(None);
        };
        let select = format!(
            "SELECT {}, {WEIGHT} FROM {}",
            state::renaming(outputs, columns),
            delta.relation
        );
        self.store(columns, Delta::query(select, delta.inserts_only))
    }

    fn store(&mut self, columns: &[Column], delta: Delta) -> Result<Option<Delta>> {
        if delta.table.is_some() {
            return Ok(Some(delta));
        }
        let table = match delta.inserts_only {
            true => self.scratch(format!("SELECT * FROM {}", delta.relation))?,
            false => self.scratch(zset::consolidate(columns, &delta.relation))?,
        };
        Ok(Delta::stored(table, delta.inserts_only))
    }

    fn scratch(&mut self, select: String) -> Result<Scratch> {
        if let Some(table) = self.scratches.get(&select) {
            return Ok(table.clone());
        }
        let table = self.runner.scratch(&select)?;
        self.scratches.insert(select, table.clone());
        Ok(table)
    }

    fn typed(&self, columns: &[Col]) -> Vec<Column> {
        self.printer.graph.typed(columns)
    }
}

/// The select list of a change: `columns` and the weight.
fn with_weight(columns: &[Col]) -> String {
    format!("{}, {WEIGHT}", list(columns))
}

fn union_all<T: std::fmt::Display>(selects: impl IntoIterator<Item = T>) -> String {
    crate::sql::join(
        selects.into_iter().map(|select| format!("({select})")),
        " UNION ALL ",
    )
}
