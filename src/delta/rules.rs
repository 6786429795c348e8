//! What the rules share: changes, the list of steps, and the dispatch on an operator.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_128;

use super::restriction::Restriction;
use super::rows::RowQueries;
use super::select::{renaming, select};
use super::step::{Found, Step};
use crate::ir::{Col, Comparison, Equality, Op, Rel, Tick};
use crate::physical::StageId;
use crate::sql::{Column, WEIGHT, list, zset};

/// The change to a source, under the source's column names.
#[derive(Clone, Debug)]
pub struct Change {
    /// What may follow `FROM`.
    pub relation: String,
    pub inserts_only: bool,
    /// False if it spans several runs, so that it may hold rows that came and went.
    pub consolidated: bool,
    /// Set for the clock, which no plan scans.
    pub tick: Option<Tick>,
}

/// A change that may have rows: an operator's columns and a weight.
#[derive(Clone, Debug)]
pub(super) struct Delta {
    /// What may follow `FROM`.
    pub relation: String,
    pub inserts_only: bool,
    /// Its size, once it is in a table of its own with nothing left to cancel.
    pub stored_rows: Option<u64>,
}

#[derive(Clone, Debug)]
pub(super) struct Temp {
    pub name: String,
    pub rows: u64,
}

impl Delta {
    pub fn query(select: String, inserts_only: bool) -> Self {
        Self {
            relation: format!("({select})"),
            inserts_only,
            stored_rows: None,
        }
    }

    pub fn stored(table: Temp, inserts_only: bool) -> Option<Self> {
        (table.rows > 0).then_some(Self {
            relation: table.name,
            inserts_only,
            stored_rows: Some(table.rows),
        })
    }
}

/// What the stages so far have left for those after them.
#[derive(Clone, Debug, Default)]
pub struct Carryover {
    /// Under the column names of each stage's table.
    pub(super) changes: HashMap<StageId, Delta>,
    /// By the digest of its query. A tree may occur twice in a plan; its change is stored once.
    shared: HashMap<u128, Temp>,
    temps: usize,
    /// What was recomputed in place of being maintained, and why.
    pub recomputed: Vec<String>,
    /// What was maintained, but at the cost of reading all its input.
    pub reread: Vec<String>,
}

/// Writes the steps of one stage.
pub(super) struct StepBuilder<'a> {
    pub rows: RowQueries<'a>,
    pub sources: &'a [Option<Change>],
    pub found: &'a [Found],
    pub carryover: Carryover,
    pub steps: Vec<Step>,
    pub sized_at: Vec<usize>,
}

impl StepBuilder<'_> {
    pub fn add(&mut self, step: Step) -> Option<&Found> {
        self.steps.push(step);
        self.found.get(self.steps.len() - 1)
    }

    pub fn execute(&mut self, statement: String) {
        self.add(Step::Execute(statement));
    }

    /// A table with the rows of `select`, which is taken to have some until it has run.
    pub fn temp(&mut self, select: String) -> Temp {
        self.carryover.temps += 1;
        let name = format!("{}{}", self.rows.tables.temp_prefix, self.carryover.temps);
        let rows = match self.add(Step::Store {
            table: name.clone(),
            select,
        }) {
            Some(Found::Rows(rows)) => *rows,
            None => 1,
            Some(found) => unreachable!("{found:?} is no count of rows"),
        };
        Temp { name, rows }
    }

    /// [`Self::temp`], for a query whose tables will not change again in this refresh.
    pub fn shared_temp(&mut self, select: String) -> Temp {
        let digest = xxh3_128(select.as_bytes());
        self.carryover
            .shared
            .get(&digest)
            .cloned()
            .unwrap_or_else(|| {
                let temp = self.temp(select);
                self.carryover.shared.insert(digest, temp.clone());
                temp
            })
    }

    /// Aggregates over `from` that are true in the case that takes more work, as they are taken to
    /// be until they have run.
    pub fn ask(&mut self, tests: &[String], from: &str) -> Vec<bool> {
        match self.add(Step::Ask {
            select: select(&list(tests), from),
        }) {
            Some(Found::Answers(answers)) => answers.clone(),
            None => vec![true; tests.len()],
            Some(found) => unreachable!("{found:?} is no answer"),
        }
    }

    pub fn has_rows(&mut self, from: &str) -> bool {
        self.ask(&["count(*) > 0".into()], from)[0]
    }

    /// Whether any source or stage that the tree of `rel` reads has changed.
    pub fn is_reached(&self, rel: &Rel) -> bool {
        rel.tree().into_iter().any(|node| match &node.op {
            Op::Scan { source, .. } => self.sources[source.0].is_some(),
            Op::Opaque { sources, .. } => sources.iter().any(|id| self.sources[id.0].is_some()),
            _ => self.change_to_stage(node).is_some() || self.is_ticked(node),
        })
    }

    pub fn change_to_stage(&self, rel: &Rel) -> Option<&Delta> {
        self.carryover
            .changes
            .get(&self.rows.plan.stage_of(rel)?.id)
    }

    /// The change to `rel`; none if it is known to be empty.
    pub fn delta(&mut self, rel: &Rel) -> Option<Delta> {
        match &rel.op {
            Op::Unit(_) => None,
            Op::Scan { source, .. } => self.scan(rel, self.sources[source.0].as_ref()?),
            Op::Map(_) | Op::Filter(_) if self.is_ticked(rel) => self.across_tick(rel),
            Op::Map(_) | Op::Expand { .. } | Op::Filter(_) => self.row_by_row(rel),
            Op::Union => self.union(rel),
            Op::Join(conditions) => self.join(rel, conditions),
            Op::Match(kind, conditions) => self.matching(rel, kind, conditions),
            op if op.keeps_state() => self.earlier_stage(rel),
            op => unreachable!("{op:?} has no delta rule"),
        }
    }

    /// The change to `rel` in a table, so that it is known if it is empty and DuckDB plans
    /// joins to it by its true size.
    pub fn stored_delta(&mut self, rel: &Rel) -> Option<Delta> {
        let delta = self.delta(rel)?;
        self.store(&self.typed(&rel.columns), delta)
    }

    /// The stored change to `rel`, with `outputs` under the names in `columns`.
    pub fn named_delta(&mut self, rel: &Rel, outputs: &[Col], columns: &[Column]) -> Option<Delta> {
        let delta = self.delta(rel)?;
        let items = format!("{}, {WEIGHT}", renaming(outputs, columns));
        self.store(
            columns,
            Delta::query(select(&items, &delta.relation), delta.inserts_only),
        )
    }

    pub fn store(&mut self, columns: &[Column], delta: Delta) -> Option<Delta> {
        let select = match delta.inserts_only {
            _ if delta.stored_rows.is_some() => return Some(delta),
            true => select("*", &delta.relation),
            false => zset::consolidate(columns, &delta.relation),
        };
        Delta::stored(self.shared_temp(select), delta.inserts_only)
    }

    pub fn typed(&self, columns: &[Col]) -> Vec<Column> {
        self.rows.plan.symbols.typed(columns)
    }
}

impl StepBuilder<'_> {
    /// DuckDB passes a join's keys down to the scans only under `=`, so that is used wherever
    /// `relation` turns out to have no NULL.
    pub fn restriction(&mut self, relation: &str, mut keys: Vec<Equality>) -> Restriction {
        let null_safe = Vec::from_iter(
            keys.iter_mut()
                .filter(|key| key.how == Comparison::NotDistinct),
        );
        if !null_safe.is_empty() {
            let tests = null_safe
                .iter()
                .map(|key| format!("bool_or({} IS NULL)", key.far));
            let has_nulls = self.ask(&Vec::from_iter(tests), relation);
            for (key, _) in null_safe
                .into_iter()
                .zip(has_nulls)
                .filter(|(_, has_null)| !has_null)
            {
                key.how = Comparison::Equal;
            }
        }
        Restriction {
            relation: relation.into(),
            keys,
        }
    }

    /// The groups that have a row in `relation`.
    pub fn groups_in(&mut self, relation: &str, keys: &[Col]) -> Restriction {
        let same = |key: &Col| Equality {
            near: (*key).into(),
            far: (*key).into(),
            how: Comparison::NotDistinct,
        };
        self.restriction(relation, keys.iter().map(same).collect())
    }
}

/// The select list of a change: `columns` and the weight.
pub(super) fn with_weight(columns: &[Col]) -> String {
    format!("{}, {WEIGHT}", list(columns))
}
