//! What the rules share: changes, the steps that store them, and the dispatch on an operator.

use std::collections::HashMap;

use super::key_filter::KeyFilter;
use super::rows::RowQueries;
use super::work::{Changes, Hints, Notes, Output};
use crate::collection::{Collection, Executor, Step, StoredChange, Summary, Wanted};
use crate::error::{Error, Result};
use crate::ffi::Row;
use crate::ir::{Col, Comparison, Equality, Op, Origin, Rel, RelId, SourceId};
use crate::physical::{Stage, StageId};
use crate::sql::{Column, ColumnStats, Query, Statement, WEIGHT, list};

/// In a larger table DuckDB 2.0, too, reads all that lies between keys that are far apart.
const WORTH_RANGES: u64 = 5_000_000;

/// A change that may have rows: some columns and a weight.
#[derive(Clone, Debug)]
pub(super) struct Delta {
    pub rows: Query,
    pub inserts_only: bool,
    /// Its size, once DuckDB knows it too and little or nothing is left to cancel.
    pub size: Option<u64>,
    pub stats: Vec<(Column, ColumnStats)>,
}

impl Delta {
    pub fn new(rows: Query, inserts_only: bool) -> Self {
        Self {
            rows,
            inserts_only,
            size: None,
            stats: vec![],
        }
    }

    /// None if it is empty.
    pub fn stored(change: StoredChange, inserts_only: bool) -> Option<Self> {
        let StoredChange {
            rows,
            size,
            summary,
            ..
        } = change;
        (size > 0).then_some(Self {
            rows,
            inserts_only,
            size: Some(size),
            stats: summary.column_stats,
        })
    }

    /// With no rows that cancel.
    pub fn net(self, columns: &[Column]) -> Self {
        match self.inserts_only {
            true => self,
            false => Self::new(self.rows.consolidated(columns), false),
        }
    }
}

/// One refresh of one view. Once a step has failed no other is run, and every table is taken to be
/// empty, which ends each rule.
pub(super) struct Refresh<'a> {
    pub rows: RowQueries<'a>,
    pub changes: &'a Changes,
    pub hints: &'a Hints,
    pub executor: &'a dyn Executor,
    pub output: &'a mut dyn Output,
    /// The stage in hand.
    pub at: usize,
    pub failure: Option<Error>,
    pub notes: Notes,
    pub known: Known,
}

/// What the stages so far have left for those after them.
#[derive(Default)]
pub(super) struct Known {
    /// Under the column names of each stage's table.
    pub changes: HashMap<StageId, Delta>,
    /// The stages that may have changed and have no change to show, each with the reason.
    pub unknown: HashMap<StageId, String>,
    /// A tree may occur twice in a plan; its change is stored once.
    shared: HashMap<Query, Option<Delta>>,
    /// The changes to the joins that several stages read.
    joined: HashMap<RelId, Option<Delta>>,
}

impl Refresh<'_> {
    /// Takes the steps of `work`, which returns a result and the number of rows to report.
    pub fn step<T>(
        &mut self,
        what: &str,
        work: impl FnOnce(&mut Self) -> Result<(T, Option<u64>)>,
    ) -> Option<T> {
        if self.failure.is_some() {
            return None;
        }
        let done = work(self)
            .and_then(|(found, rows)| self.output.did(self.at, what, rows).map(|()| found));
        done.map_err(|error| self.failure = Some(error)).ok()
    }

    /// Returns the number of rows that the last of `steps` wrote.
    pub fn write<S: Into<Step>>(&mut self, what: &str, steps: impl IntoIterator<Item = S>) -> u64 {
        let mut steps = steps.into_iter().map(Into::into);
        let written = self.step(what, |it| {
            let rows = steps.try_fold(0, |_, step| it.executor.run(step))?;
            Ok((rows, Some(rows)))
        });
        written.unwrap_or(0)
    }

    /// A table with `rows`, and whether it has any.
    pub fn temp(&mut self, what: &str, rows: &Query) -> (Query, bool) {
        let table = self.step(what, |it| {
            let table = it.executor.scratch(rows)?;
            Ok(((table.query(), table.rows > 0), Some(table.rows)))
        });
        table.unwrap_or((rows.clone(), false))
    }

    /// Stores a Z-set, and finds its sums and the statistics of its `columns`.
    pub fn summed(&mut self, what: &str, columns: &[Column], rows: &Query) -> StoredChange {
        let ranges = self.hints.source_rows.iter().any(|it| *it >= WORTH_RANGES);
        self.measured(
            what,
            Wanted {
                ranges,
                ..Wanted::of(columns)
            },
            rows,
        )
    }

    /// The same, with what is `wanted`.
    pub fn measured(&mut self, what: &str, wanted: Wanted, rows: &Query) -> StoredChange {
        let change = self.step(what, |it| {
            StoredChange::of(it.executor, rows, wanted).map(sized)
        });
        change.unwrap_or(StoredChange {
            rows: rows.clone(),
            size: 0,
            summary: Summary::default(),
            has_slots: false,
        })
    }

    /// Stores a Z-set whose tables will not change again in this refresh. None if it is empty.
    pub fn shared(&mut self, what: &str, columns: &[Column], change: Delta) -> Option<Delta> {
        if let Some(known) = self.known.shared.get(&change.rows) {
            return known.clone();
        }
        let stored = Delta::stored(
            self.summed(what, columns, &change.rows),
            change.inserts_only,
        );
        self.known.shared.insert(change.rows, stored.clone());
        stored
    }

    /// The same for plain rows.
    pub fn shared_rows(&mut self, what: &str, rows: Query) -> Query {
        if let Some(Some(known)) = self.known.shared.get(&rows) {
            return known.rows.clone();
        }
        let (table, _) = self.temp(what, &rows);
        self.known
            .shared
            .insert(rows, Some(Delta::new(table.clone(), true)));
        table
    }

    /// The first of `rows`, if they were read.
    pub fn look(&mut self, what: &str, rows: &Query) -> Option<Row> {
        self.step(what, |it| Ok((it.executor.ask(rows)?, None)))?
    }

    /// Aggregates over `from` that are true in the case that takes more work.
    pub fn ask(&mut self, what: &str, tests: &[String], from: &Query) -> Vec<bool> {
        let row = self.look(what, &from.select(list(tests)));
        let answer = |at| row.iter().all(|row| row.is_true(at));
        (0..tests.len()).map(answer).collect()
    }

    pub fn has_rows(&mut self, what: &str, from: &Query) -> bool {
        self.ask(what, &[sql!("count(*) > 0")], from)[0]
    }

    /// DuckDB passes a join's keys down to the scans only under `=`, so that is used wherever
    /// `change` turns out to have no NULL.
    pub fn key_filter(&mut self, change: &Delta, mut keys: Vec<Equality>) -> KeyFilter {
        let (mut clusters, mut unknown, symbols) = (None, vec![], &self.rows.plan.symbols);
        let fars = Vec::from_iter(keys.iter().map(|key| key.far.clone()));
        for key in &mut keys {
            let name = key.far.as_column().map(Col::name);
            let known = change
                .stats
                .iter()
                .find(|(it, _)| Some(&it.name) == name.as_ref());
            let Some((column, stats)) = known else {
                unknown.extend((key.how == Comparison::NotDistinct).then_some(key));
                continue;
            };
            if !stats.has_null {
                key.how = Comparison::Equal;
            }
            let ranges = stats.clusters(column, change.size.unwrap_or(0));
            let sides = key.near.as_column().zip(key.far.as_column());
            let is_alone = fars.iter().filter(|far| **far == key.far).count() == 1;
            if !ranges.is_empty() && is_alone && sides.is_some_and(|(a, b)| symbols.is_alike(a, b))
            {
                clusters.get_or_insert((key.far.clone(), ranges));
            }
        }
        if !unknown.is_empty() {
            let tests = unknown
                .iter()
                .map(|key| sql!("bool_or({} IS NULL)", key.far));
            let has_nulls = self.ask("look for NULL keys", &Vec::from_iter(tests), &change.rows);
            for (key, _) in unknown.into_iter().zip(has_nulls).filter(|(_, has)| !has) {
                key.how = Comparison::Equal;
            }
        }
        KeyFilter {
            rows: Some(change.rows.clone()),
            keys,
            clusters,
        }
    }

    /// The groups that have a row in `change`.
    pub fn groups_in(&mut self, change: &Delta, keys: &[Col]) -> KeyFilter {
        let same = |key: &Col| Equality {
            near: (*key).into(),
            far: (*key).into(),
            how: Comparison::NotDistinct,
        };
        self.key_filter(change, keys.iter().map(same).collect())
    }

    /// About how many rows the largest table has that the tree of `rel` reads.
    pub fn size_of(&self, rel: &Rel) -> u64 {
        let rows = |node: &Rel| match (&node.op, self.rows.plan.stage_of(node)) {
            (_, Some(stage)) => self.hints.rows_of(stage),
            (Op::Scan { source, .. }, _) => {
                self.hints.source_rows.get(source.0).copied().unwrap_or(0)
            }
            _ => 0,
        };
        rel.tree().into_iter().map(rows).max().unwrap_or(0)
    }

    /// The table that holds the rows of `stage`.
    pub fn collection(&self, stage: &Stage) -> Collection {
        let key = Vec::from_iter(stage.state.key.iter().map(|it| it.name.clone()));
        Collection::new(self.rows.table(stage), &stage.state.rows.columns, &key)
    }

    /// Call it before the rowids of a stage's table go from one statement to the next.
    pub fn pin_rowids(&mut self, stage: &Stage) {
        if self.failure.is_none() {
            let pin = Statement::PinRowids(self.rows.table(stage).clone());
            self.failure = self.executor.run(pin.into()).err();
        }
    }

    /// Whether any source or stage that the tree of `rel` reads has changed.
    pub fn is_reached(&self, rel: &Rel) -> bool {
        rel.tree().into_iter().any(|node| self.has_changed(node))
    }

    /// The same for one operator of a tree.
    pub fn has_changed(&self, node: &Rel) -> bool {
        let has_rows = |id: &SourceId| match self.rows.plan.symbols.sources[id.0].origin {
            Origin::Clock => self.changes.tick.is_some(),
            _ => self.changes.sources[id.0].is_some(),
        };
        node.op.sources().iter().any(has_rows)
            || self.why_unknown(node).is_some()
            || self.change_to_stage(node).is_some()
            || self.is_ticked(node)
    }

    /// Why a source or a stage that may have changed has no change to show.
    pub fn why_unknown(&self, node: &Rel) -> Option<&String> {
        let mut sources = node.op.sources().iter();
        match self.rows.plan.stage_of(node) {
            Some(stage) => self.known.unknown.get(&stage.id),
            None => sources.find_map(|it| Some(&self.changes.rewrites.get(it)?.reason)),
        }
    }

    /// Whether `node` is a stage with no table.
    pub fn is_inlined(&self, node: &Rel) -> bool {
        let stage = self.rows.plan.stage_of(node);
        stage.is_some_and(|it| self.rows.tables.stateless.contains(&it.id.0))
    }

    pub fn change_to_stage(&self, rel: &Rel) -> Option<&Delta> {
        self.known.changes.get(&self.rows.plan.stage_of(rel)?.id)
    }

    /// The change to `rel`; none if it is known to be empty.
    pub fn delta(&mut self, rel: &Rel) -> Option<Delta> {
        if !self.rows.plan.is_shared_join(rel) {
            return self.by_rule(rel);
        } else if let Some(known) = self.known.joined.get(&rel.id()) {
            return known.clone();
        }
        let delta = self
            .by_rule(rel)
            .and_then(|delta| self.store(rel, delta, true));
        self.known.joined.insert(rel.id(), delta.clone());
        delta
    }

    fn by_rule(&mut self, rel: &Rel) -> Option<Delta> {
        match &rel.op {
            Op::Unit(_) => None,
            Op::Scan { source, .. } => self.scan(rel, self.changes.sources[source.0].as_ref()?),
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
        self.store(rel, delta, !self.is_scanned_as_is(rel))
    }

    /// Whether `rel` only maps and filters a source whose change has no update, so that little can cancel.
    pub fn is_scanned_as_is(&self, rel: &Rel) -> bool {
        match &rel.core().op {
            Op::Scan { source, .. } if !rel.reads_clock() => self.changes.sources[source.0]
                .as_ref()
                .is_some_and(|it| !it.has_updates),
            _ => false,
        }
    }

    /// The change to `rel`, with `outputs` under the names in `columns`. Its rows may cancel.
    pub fn named_delta(&mut self, rel: &Rel, outputs: &[Col], columns: &[Column]) -> Option<Delta> {
        let delta = self.delta(rel)?;
        let items = format!("{}, {WEIGHT}", Col::renaming(outputs, columns));
        Some(Delta::new(delta.rows.select(items), delta.inserts_only))
    }

    /// Stores a change to `rel`, unless it is stored.
    pub fn store(&mut self, rel: &Rel, delta: Delta, nets: bool) -> Option<Delta> {
        let columns = self.typed(&rel.columns);
        match delta.size {
            Some(_) => Some(delta),
            None if nets => self.shared("store an input's change", &columns, delta.net(&columns)),
            None => self.shared("store an input's change", &columns, delta),
        }
    }

    pub fn typed(&self, columns: &[Col]) -> Vec<Column> {
        self.rows.plan.symbols.typed(columns)
    }
}

/// For [`Refresh::step`].
pub(super) fn sized(change: StoredChange) -> (StoredChange, Option<u64>) {
    let size = change.size;
    (change, Some(size))
}

/// The select list of a change: `columns` and the weight.
pub(super) fn with_weight(columns: &[Col]) -> String {
    format!("{}, {WEIGHT}", list(columns))
}
