//! What the rules share: changes, the list of steps, and the dispatch on an operator.

use std::collections::HashMap;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::rows::RowQueries;
use super::select::{renaming, select};
use super::stage::Hints;
use super::step::{Action, Found, Step};
use crate::ir::{Col, Op, Rel, RelId, Tick};
use crate::physical::StageId;
use crate::sql::{Column, ColumnStats, WEIGHT, list, zset};

/// The change to a source, under the source's column names.
#[derive(Clone, Debug)]
pub struct Change {
    /// What may follow `FROM`.
    pub relation: String,
    pub inserts_only: bool,
    /// False if it spans several runs, so that it may hold rows that came and went.
    pub consolidated: bool,
    /// Whether a key may be both added and removed. Only then do many rows cancel on fewer columns.
    pub has_updates: bool,
    /// Set for the clock, which no plan scans.
    pub tick: Option<Tick>,
}

/// A change that may have rows: an operator's columns and a weight.
#[derive(Clone, Debug)]
pub(super) struct Delta {
    /// What may follow `FROM`.
    pub relation: String,
    pub inserts_only: bool,
    /// Its size, once it only reads a table of its own with little or nothing left to cancel.
    pub stored_rows: Option<u64>,
}

/// The change to a stage or to the view, yet to be evaluated, under the names of its table.
pub(super) struct Outcome {
    pub select: String,
    pub inserts_only: bool,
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

/// What is known of a stored change.
#[derive(Debug)]
pub(super) struct StatsByColumn {
    pub rows: u64,
    pub columns: Vec<(Column, ColumnStats)>,
}

/// What the stages so far have left for those after them.
#[derive(Clone, Debug, Default)]
pub struct Carryover {
    /// Under the column names of each stage's table.
    pub(super) changes: HashMap<StageId, Delta>,
    /// By the digest of its query. A tree may occur twice in a plan; its change is stored once.
    shared: HashMap<u128, Temp>,
    /// The changes to the joins that several stages read.
    joined: HashMap<RelId, Option<Delta>>,
    /// By the relation of a stored change, and then by column.
    pub(super) column_stats: HashMap<String, Arc<StatsByColumn>>,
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
    pub hints: &'a Hints,
    pub found: &'a [Found],
    pub carryover: Carryover,
    pub steps: Vec<Step>,
    pub sized_at: Vec<usize>,
}

impl StepBuilder<'_> {
    pub fn add(&mut self, what: &'static str, action: Action) -> Option<&Found> {
        self.steps.push(Step { what, action });
        self.found.get(self.steps.len() - 1)
    }

    pub fn execute(&mut self, what: &'static str, statement: String) {
        self.add(what, Action::Execute(statement));
    }

    /// [`Self::temp`] for a change to a stage's table, with these columns and a weight for the
    /// number of rows that each adds to it.
    pub fn counted(&mut self, what: &'static str, names: &[String], select: String) -> Temp {
        let columns = Vec::from_iter(names.iter().map(|name| Column::new(name, "")));
        self.stored_by(what, &[], |table| Action::Store {
            table,
            select,
            columns: Some(columns),
        })
    }

    pub fn delete(&mut self, what: &'static str, table: &str, change: &str) {
        let (table, change) = (table.into(), change.into());
        self.add(what, Action::Delete { table, change });
    }

    pub fn insert(&mut self, what: &'static str, table: &str, select: String, change: &str) {
        let action = Action::Insert {
            table: table.into(),
            select,
            change: change.into(),
        };
        self.add(what, action);
    }

    /// A table with the rows of `select`, which is taken to have some until it has run.
    pub fn temp(&mut self, what: &'static str, select: String) -> Temp {
        self.stored_by(what, &[], |table| Action::Store {
            table,
            select,
            columns: None,
        })
    }

    /// [`Self::temp`] for a Z-set of `columns`, which also finds their column statistics.
    pub fn change_temp(&mut self, what: &'static str, columns: &[Column], select: String) -> Temp {
        self.stored_by(what, columns, |table| Action::Store {
            table,
            select,
            columns: Some(columns.into()),
        })
    }

    /// The table that `action` fills, given its name.
    pub fn stored_by(
        &mut self,
        what: &'static str,
        columns: &[Column],
        action: impl FnOnce(String) -> Action,
    ) -> Temp {
        self.carryover.temps += 1;
        let name = format!("{}{}", self.rows.tables.temp_prefix, self.carryover.temps);
        let (rows, column_stats) = match self.add(what, action(name.clone())) {
            Some(Found::Rows(rows, column_stats)) => (*rows, column_stats.clone()),
            None => (1, vec![ColumnStats::unknown(); columns.len()]),
            Some(found) => unreachable!("{found:?} is no count of rows"),
        };
        if !columns.is_empty() {
            let columns = columns.iter().cloned().zip(column_stats).collect();
            let column_stats = Arc::new(StatsByColumn { rows, columns });
            self.carryover
                .column_stats
                .insert(name.clone(), column_stats);
        }
        Temp { name, rows }
    }

    /// What `store` makes of a query whose tables will not change again in this refresh.
    pub fn shared(
        &mut self,
        select: String,
        store: impl FnOnce(&mut Self, String) -> Temp,
    ) -> Temp {
        let digest = xxh3_128(select.as_bytes());
        let known = self.carryover.shared.get(&digest).cloned();
        known.unwrap_or_else(|| {
            let temp = store(self, select);
            self.carryover.shared.insert(digest, temp.clone());
            temp
        })
    }

    pub fn shared_change(
        &mut self,
        what: &'static str,
        columns: &[Column],
        select: String,
    ) -> Temp {
        self.shared(select, |rules, select| {
            rules.change_temp(what, columns, select)
        })
    }

    /// Aggregates over `from` that are true in the case that takes more work, as they are taken to
    /// be until they have run.
    pub fn ask(&mut self, what: &'static str, tests: &[String], from: &str) -> Vec<bool> {
        let select = select(&list(tests), from);
        match self.add(what, Action::Ask { select }) {
            Some(Found::Answers(answers)) => answers.clone(),
            None => vec![true; tests.len()],
            Some(found) => unreachable!("{found:?} is no answer"),
        }
    }

    pub fn has_rows(&mut self, what: &'static str, from: &str) -> bool {
        self.ask(what, &[sql!("count(*) > 0")], from)[0]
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
        if !self.rows.plan.is_shared_join(rel) {
            return self.by_rule(rel);
        } else if let Some(known) = self.carryover.joined.get(&rel.id()) {
            return known.clone();
        }
        let delta = self.by_rule(rel);
        let delta = delta.and_then(|delta| self.store(&self.typed(&rel.columns), delta));
        self.carryover.joined.insert(rel.id(), delta.clone());
        delta
    }

    fn by_rule(&mut self, rel: &Rel) -> Option<Delta> {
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
        let (delta, columns) = (self.delta(rel)?, self.typed(&rel.columns));
        let is_scanned_as_is = match &rel.core().op {
            Op::Scan { source, .. } if !rel.reads_clock() => {
                let change = self.sources[source.0].as_ref();
                change.is_some_and(|it| !it.has_updates)
            }
            _ => false,
        };
        self.store_netted_if(!is_scanned_as_is, &columns, delta)
    }

    /// The change to `rel`, with `outputs` under the names in `columns`. Its rows may cancel.
    pub fn named_delta(
        &mut self,
        rel: &Rel,
        outputs: &[Col],
        columns: &[Column],
    ) -> Option<Outcome> {
        let delta = self.delta(rel)?;
        let items = format!("{}, {WEIGHT}", renaming(outputs, columns));
        Some(Outcome {
            select: select(&items, &delta.relation),
            inserts_only: delta.inserts_only,
        })
    }

    pub fn store(&mut self, columns: &[Column], delta: Delta) -> Option<Delta> {
        self.store_netted_if(true, columns, delta)
    }

    fn store_netted_if(&mut self, nets: bool, columns: &[Column], delta: Delta) -> Option<Delta> {
        let select = match nets && !delta.inserts_only {
            _ if delta.stored_rows.is_some() => return Some(delta),
            true => zset::consolidate(columns, &delta.relation),
            false => select("*", &delta.relation),
        };
        let temp = self.shared_change("store an input's change", columns, select);
        Delta::stored(temp, delta.inserts_only)
    }

    pub fn typed(&self, columns: &[Col]) -> Vec<Column> {
        self.rows.plan.symbols.typed(columns)
    }
}

impl Outcome {
    pub fn of(select: String) -> Self {
        Self {
            select,
            inserts_only: false,
        }
    }

    /// With no rows that cancel.
    pub fn net(self, columns: &[Column]) -> Self {
        match self.inserts_only {
            true => self,
            false => Self::of(zset::consolidate(columns, &format!("({})", self.select))),
        }
    }
}

/// The select list of a change: `columns` and the weight.
pub(super) fn with_weight(columns: &[Col]) -> String {
    format!("{}, {WEIGHT}", list(columns))
}
