//! Cuts an optimised plan into stages, and gives each its delta rule and its state.
//!
//! A *stage* is an operator that keeps state, with the tree of stateless operators below it. That
//! tree ends at sources and at other stages, so each input has a current state and a change.

mod filters;
mod pruning;
mod state;

use std::collections::{HashMap, HashSet};

pub use pruning::Pruning;
pub use state::{Band, Layout, State, Tail};

use crate::ir::{
    self, Col, Columns, Expr, GroupForm, Notation, Obstacle, Op, Outline, RankBound, Rel, RelId,
    SourceId, Symbols,
};
use crate::sql::{Column, TableName};

/// An index into [`Plan::stages`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StageId(pub usize);

impl std::fmt::Display for StageId {
    /// Users count from one.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (self.0 + 1).fmt(f)
    }
}

/// How a stage takes in a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The change is applied to its rows.
    Apply,
    /// The change is merged into its groups' accumulators.
    Groups,
    /// The change is added as partial aggregates.
    PartialAggregate,
    /// Its one row is computed again from those of other stages.
    Reread,
    /// The changed groups are computed again.
    Refold,
    /// The stretches of each partition that the change reaches are computed again.
    Band,
    /// Each partition carries on from its tail.
    Resume,
    /// New rows are ranked beside each partition's first.
    GroupTopK,
    /// New rows are merged with the kept ones.
    Top,
    /// What derives from the removed rows goes, and what derives from the added ones comes.
    Recursion,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub id: StageId,
    /// The operator that keeps state.
    pub rel: Rel,
    pub rule: Rule,
    pub state: State,
    /// Why it is recomputed and diffed in place of its rule.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub symbols: Symbols,
    /// Each reads only stages before it.
    pub stages: Vec<Stage>,
    /// The last step: a tree like a stage's, whose rows go to the view's table.
    pub root: Rel,
    /// The columns of `root` that make the result, and their names and types there.
    pub outputs: Vec<Col>,
    pub columns: Vec<Column>,
    ids: HashMap<RelId, StageId>,
    shared_joins: HashSet<RelId>,
}

fn joins_single_rows(rel: &Rel, symbols: &Symbols) -> bool {
    matches!(rel.op, Op::Join(_)) && rel.inputs.iter().all(|it| symbols.is_stored_row(it))
}

/// Whether a window gives only its first rows, and those alone decide its results.
fn has_only_top_k(rel: &Rel) -> bool {
    matches!(&rel.op, Op::Window { calls, .. }
        if calls.iter().any(|(_, call)| call.last_rank.is_some())
            && calls.iter().all(|(_, call)| call.is_rank() && call.order == calls[0].1.order))
}

/// Whether `root` has one row for each of the window under its maps and filters.
fn shows_whole_top_k(root: &Rel) -> bool {
    let Op::Window { calls, .. } = &root.core().op else {
        return false;
    };
    let passes_all = |bound: RankBound| {
        let mut ranks = calls.iter().filter(|(col, _)| *col == bound.rank);
        bound.is_only_bound
            && ranks.any(|(_, call)| call.last_rank.is_some_and(|n| n <= bound.last))
    };
    let mut expressions = root.tree().into_iter().flat_map(|it| it.op.expressions());
    let mut bounds = root.rank_bounds().into_iter();
    bounds.all(|it| it.is_some_and(passes_all)) && !expressions.any(Expr::expands)
}

/// Whether `root` has one row for each of its core.
fn only_maps(root: &Rel) -> bool {
    match &root.op {
        Op::Map(computed) => {
            !computed.iter().any(|(_, it)| it.expands()) && only_maps(root.input())
        }
        op => op.keeps_state(),
    }
}

/// The joins that are the input of several operators.
fn shared_joins(root: &Rel) -> HashSet<RelId> {
    let (mut seen, mut shared) = (HashSet::new(), HashSet::new());
    for input in root.graph().into_iter().flat_map(|rel| &rel.inputs) {
        if !seen.insert(input.id()) && matches!(input.core().op, Op::Join(_) | Op::Match(..)) {
            shared.insert(input.id());
        }
    }
    shared
}

impl Plan {
    /// The columns of the result that show a key, given how each source shows it.
    pub fn shown_in(&self, sources: &[ir::Trace<String>]) -> Option<Vec<String>> {
        let ir::Trace::Shown(key) = self.symbols.trace(&self.root, sources) else {
            return None;
        };
        let name = |copies: &Columns| {
            let at = self.outputs.iter().position(|col| copies.contains(col))?;
            Some(self.columns[at].name.clone())
        };
        key.iter().map(name).collect()
    }

    /// `view_equals_query` is false for a table that may lag, so that no stage can rely on it.
    pub fn cut(plan: ir::Plan, columns: Vec<Column>, view_equals_query: bool) -> Self {
        let graph = plan.root.graph().into_iter();
        let stateful = graph.filter(|rel| rel.op.keeps_state());
        let stage = |(at, rel): (usize, &Rel)| {
            let (mut state, obstacle) = (
                State::of(rel, &plan.symbols, !view_equals_query),
                rel.input().obstacle(),
            );
            let rule = match rel.op {
                Op::Accumulate {
                    form: GroupForm::Partial,
                    ..
                } => Rule::PartialAggregate,
                Op::Accumulate { .. } => Rule::Groups,
                Op::Window { .. } if has_only_top_k(rel) => Rule::GroupTopK,
                Op::Window { .. } if state.band.is_some() => Rule::Band,
                Op::Window { .. } if state.tail.is_some() => Rule::Resume,
                Op::Aggregate { .. } | Op::Window { .. } => Rule::Refold,
                Op::Top { .. } => Rule::Top,
                Op::Recursion { .. } => Rule::Recursion,
                Op::Materialize if joins_single_rows(rel.input(), &plan.symbols) => Rule::Reread,
                Op::Materialize => Rule::Apply,
                ref op => unreachable!("{op:?} keeps no state"),
            };
            let is_last = plan.root.core().id() == rel.id()
                && plan.root.obstacle().is_none()
                && !plan.root.reads_clock();
            if view_equals_query && is_last && obstacle.is_none() {
                match rule {
                    Rule::Refold | Rule::Resume => {
                        state.move_into_view(rel.op.keys(), &plan, &columns)
                    }
                    Rule::Band if only_maps(&plan.root) => {
                        let along = state.band.iter().map(|it| it.along);
                        let needed = Vec::from_iter(along.chain(rel.op.keys().iter().copied()));
                        state.move_into_view(&needed, &plan, &columns)
                    }
                    Rule::GroupTopK if shows_whole_top_k(&plan.root) => {
                        state.move_into_view(&rel.input().columns, &plan, &columns)
                    }
                    Rule::Top | Rule::Recursion if only_maps(&plan.root) => {
                        state.move_into_view(&rel.columns, &plan, &columns)
                    }
                    _ => {}
                }
            }
            Stage {
                id: StageId(at),
                rel: rel.clone(),
                rule,
                state,
                obstacle,
            }
        };
        let stages = Vec::from_iter(stateful.enumerate().map(stage));
        Self {
            ids: stages
                .iter()
                .map(|stage| (stage.rel.id(), stage.id))
                .collect(),
            stages,
            shared_joins: shared_joins(&plan.root),
            symbols: plan.symbols,
            root: plan.root,
            outputs: plan.outputs,
            columns,
        }
    }

    /// The stage of a relation that keeps state.
    pub fn stage_of(&self, rel: &Rel) -> Option<&Stage> {
        self.ids.get(&rel.id()).map(|id| &self.stages[id.0])
    }

    /// The tree below the stage `at`, or that of the last step, which follows the stages.
    pub fn tree_of(&self, at: usize) -> &Rel {
        self.stages.get(at).map_or(&self.root, |it| it.rel.input())
    }

    /// How often its stages and its last step read a source or a stage.
    pub fn reads(&self) -> usize {
        let nodes = (0..=self.stages.len()).flat_map(|at| self.tree_of(at).tree());
        nodes
            .map(|it| self.stage_of(it).map_or(it.op.sources().len(), |_| 1))
            .sum()
    }

    /// The stored column of the stage `at`, or of the view, that holds the column `name` of `source`.
    /// The rows for some of its values come from just those rows of the source that have them.
    pub fn column_showing(&self, at: usize, source: SourceId, name: &str) -> Option<Column> {
        let tree = self.tree_of(at);
        let mut copies = tree.copies_of(source, name);
        copies.retain(|_| tree.obstacle().is_none());
        let Some(stage) = self.stages.get(at) else {
            let at = self.outputs.iter().position(|it| copies.contains(it))?;
            return Some(self.columns[at].clone());
        };
        let (op, layout) = (&stage.rel.op, &stage.state.rows);
        copies.retain(|col| match op {
            Op::Materialize => true,
            _ => op.keys().contains(col) && op.mask().is_none() && stage.state.tail.is_none(),
        });
        let at =
            (layout.holds.iter()).position(|it| it.is_some_and(|col| copies.contains(&col)))?;
        Some(layout.columns[at].clone())
    }

    pub fn is_shared_join(&self, rel: &Rel) -> bool {
        self.shared_joins.contains(&rel.id())
    }

    pub fn source_tables(&self) -> impl Iterator<Item = &TableName> {
        self.symbols
            .sources
            .iter()
            .filter_map(|source| source.table.as_ref())
    }

    /// The columns of `source` that it reads; at least one.
    pub fn columns_read(&self, source: SourceId) -> Vec<Column> {
        let (graph, all) = (self.root.graph(), &self.symbols.sources[source.0].columns);
        let is_read = |column: &&Column| {
            graph.iter().any(|rel| match &rel.op {
                Op::Scan { source: own, names } => {
                    *own == source && names.iter().any(|(_, name)| *name == column.name)
                }
                Op::Opaque { sources, .. } => sources.contains(&source),
                _ => false,
            })
        };
        let read = Vec::from_iter(all.iter().filter(is_read).cloned());
        if read.is_empty() {
            all[..1].into()
        } else {
            read
        }
    }

    /// Why parts of the plan can only be recomputed.
    pub fn obstacles(&self) -> impl Iterator<Item = Obstacle> {
        let of_stages = self
            .stages
            .iter()
            .filter_map(|stage| stage.obstacle.clone());
        of_stages.chain(self.root.obstacle())
    }

    /// Whether any stage needs a table beside the view's own.
    pub fn has_state_tables(&self) -> bool {
        let mut states = self.stages.iter().map(|stage| &stage.state);
        states.any(|it| !it.is_in_view || it.tail.is_some())
    }

    /// Whether the stage `at` can do without a table, and be computed by each that reads it.
    pub fn can_inline(&self, at: usize) -> bool {
        !self.stages[at].state.is_in_view && !self.is_volatile()
    }

    pub fn is_volatile(&self) -> bool {
        self.obstacles().any(|obstacle| obstacle.volatile)
    }

    /// Whether nothing that reads a source has a delta rule, and nothing but the last step follows.
    pub fn is_recomputed_whole(&self) -> bool {
        self.stages.iter().all(|stage| stage.obstacle.is_some())
            && (self.root.core().op.keeps_state() || self.root.obstacle().is_some())
    }

    fn outputs_named(&self, names: &[String]) -> Vec<Col> {
        let is_named = |column: &Column| {
            names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(&column.name))
        };
        let named = self
            .outputs
            .iter()
            .zip(&self.columns)
            .filter(|(_, column)| is_named(column));
        named.map(|(col, _)| *col).collect()
    }

    /// The names of the result's columns that the query makes unique; empty if it makes none.
    pub fn implied_key(&self) -> Vec<String> {
        self.names_of(self.symbols.infer_key(&self.root, &self.outputs))
    }

    /// The same for an [inner key](Symbols::inner_key).
    pub fn inner_key(&self) -> Vec<String> {
        self.names_of(self.symbols.inner_key(&self.root, &self.outputs))
    }

    fn names_of(&self, key: Option<Vec<Col>>) -> Vec<String> {
        let first = |col: Col| self.outputs.iter().position(|output| *output == col);
        ir::unique(key.unwrap_or_default())
            .into_iter()
            .filter_map(first)
            .map(|at| self.columns[at].name.clone())
            .collect()
    }

    /// Whether the sources' keys make these columns of the result unique.
    pub fn is_unique(&self, names: &[String]) -> bool {
        let known = Columns::from_iter(self.outputs_named(names));
        !names.is_empty() && self.symbols.is_unique(&self.root, &known)
    }

    /// The columns of `source` that decide which values of `key` the result has; none if that
    /// cannot be told.
    pub fn columns_deciding(&self, key: &[String], source: SourceId) -> Option<Vec<Column>> {
        if key.is_empty() || !self.stages.is_empty() || self.root.obstacle().is_some() {
            return None;
        }
        let keys = crate::optimize::pruned(&self.root.narrowed(&self.outputs_named(key)));
        let is_read = |column: &&Column| {
            keys.graph().iter().any(|rel| match &rel.op {
                Op::Scan { source: own, names } => {
                    *own == source && names.iter().any(|(_, name)| *name == column.name)
                }
                _ => false,
            })
        };
        let columns = Vec::from_iter(
            self.symbols.sources[source.0]
                .columns
                .iter()
                .filter(is_read)
                .cloned(),
        );
        (!columns.is_empty()).then_some(columns)
    }

    /// Each stage with its rule, its state and all that it computes, and then the last step.
    pub fn outline(&self, notation: Notation) -> Vec<String> {
        let mut outline = Outline::new(&self.symbols, notation);
        for stage in &self.stages {
            let table = |layout: &Layout| {
                let column = |(col, column): (&Option<Col>, &Column)| {
                    let held = outline.columns(col.as_slice());
                    format!("{held} {}", column.ty.replace('"', ""))
                        .trim()
                        .to_string()
                };
                crate::sql::list(layout.holds.iter().zip(&layout.columns).map(column))
            };
            let place = if stage.state.is_in_view {
                "the view"
            } else {
                "its table"
            };
            let mut heading = format!(
                "{:?}; {place} holds {}",
                stage.rule,
                table(&stage.state.rows)
            );
            if let Some(tail) = &stage.state.tail {
                heading += &format!(
                    "; its tail holds {} rows of {}",
                    tail.rows,
                    table(&tail.layout)
                );
            }
            outline.section(&format!("Stage {}", stage.id), &heading, &stage.rel);
        }
        let outputs = outline.columns(&self.outputs);
        outline.section("Result", &outputs, &self.root);
        outline.lines
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::ir::fixture::{aggregate, scan};

    /// The optimised plan that shows `outputs` of `root`.
    pub fn planned(symbols: &Symbols, root: &Rel, outputs: &[Col]) -> Plan {
        let (root, outputs) = (root.narrowed(outputs), outputs.to_vec());
        let plan = ir::Plan {
            symbols: symbols.clone(),
            root,
            outputs,
        };
        let columns = plan.symbols.typed(&plan.outputs);
        Plan::cut(
            crate::optimize::optimize(plan, &mut crate::optimize::Sizes::new(&[])).unwrap(),
            columns,
            true,
        )
    }

    /// `function(id) GROUP BY k`, with or without `k` in the result.
    fn grouped(function: &str, shows_key: bool, by_id: bool) -> Plan {
        let symbols = &mut Symbols::default();
        let (t, [id, k]) = scan(symbols, "t");
        let (key, of) = if by_id { (id, k) } else { (k, id) };
        let call = aggregate(symbols, function, of, "INTEGER");
        let outputs = [call.output, key];
        let groups = t.under(Op::Aggregate {
            keys: vec![key],
            calls: vec![call],
        });
        planned(symbols, &groups, &outputs[..1 + usize::from(shows_key)])
    }

    #[test]
    fn only_a_refolded_stage_whose_keys_show_lives_in_the_view() {
        let chosen = |plan: Plan| (plan.stages[0].rule, plan.stages[0].state.is_in_view);
        assert_eq!(chosen(grouped("mode", true, false)), (Rule::Refold, true));
        assert_eq!(chosen(grouped("mode", false, false)), (Rule::Refold, false));
        assert_eq!(chosen(grouped("min", true, false)), (Rule::Groups, false));
    }

    #[test]
    fn a_source_or_a_stage_counts_each_time_that_it_is_read() {
        let symbols = &mut Symbols::default();
        let (t, [_, k]) = scan(symbols, "t");
        let twice = |rel: Rel| Rel::new(Op::Union, vec![rel.clone(), rel]);
        let roots = [t.clone(), twice(t.clone()), twice(t.distinct(&[k]))];
        let reads = roots.map(|root| planned(symbols, &root, &[k]).reads());
        assert_eq!(reads, [1, 2, 3]);
    }

    #[test]
    fn state_of_the_same_types_but_another_meaning_has_another_outline() {
        let outline = |by_id| grouped("min", true, by_id).outline(Notation::Exact);
        assert_ne!(outline(false), outline(true));
        assert_eq!(outline(true), outline(true));
    }
}
