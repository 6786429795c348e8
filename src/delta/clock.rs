//! A filter or map that reads the clock. With `op` under the old clock and `op'` under the new:
//!
//! `δ op(A) = op'(δA⁺ + S) + op(δA⁻ − S)`, where `S = (A' − δA⁺) | P`
//!
//! `S` is the rows that stayed and that the move may affect. So a row only meets a clock that it
//! would have met in a recompute.

use super::candidates::Candidates;
use super::operators::row_by_row;
use super::refresh::{Delta, Refresh};
use crate::ir::{Expr, Rel, Tick};
use crate::sql::{Query, WEIGHT, all, any};

/// Each range is a scan of its own, which can skip by it. More than this many share one.
const MAX_RANGES: usize = 8;

impl Refresh<'_> {
    /// Whether a reading in the operator's own expressions has moved.
    pub fn is_ticked(&self, rel: &Rel) -> bool {
        let reaches = |tick: &Tick| rel.op.expressions().iter().any(|it| tick.reaches(it));
        self.changes.tick.as_ref().is_some_and(reaches)
    }

    /// Whether the clock has moved in every row of some operator of `tree`.
    pub fn is_swept(&self, tree: &Rel) -> bool {
        let moves = |reading: &Expr| {
            self.changes
                .tick
                .iter()
                .any(|it| it.moved(reading).is_some())
        };
        tree.tree()
            .iter()
            .any(|rel| !rel.op.swept_by(&moves).is_empty())
    }

    pub fn across_tick(&mut self, rel: &Rel) -> Option<Delta> {
        let (tick, input) = (self.changes.tick.as_ref()?, rel.input());
        let change = self.stored_delta(input);
        let stayed = self.stayed(rel, tick, change.as_ref());
        let mut new = Vec::from_iter(change.iter().map(|it| it.rows.added()));
        let removals = change.iter().filter(|change| !change.inserts_only);
        let mut old = Vec::from_iter(removals.map(|it| it.rows.removed()));
        if let Some(stayed) = &stayed {
            new.push(stayed.clone());
            old.push(stayed.negated(&self.typed(&input.columns)));
        }
        new.first()?;

        let mut op = rel.op.clone();
        for expr in op.expressions_mut() {
            *expr = expr.at(&tick.before);
        }
        let earlier = Rel::giving(op, rel.inputs.clone(), rel.columns.clone());
        let terms = (new.iter().map(|rows| (rel, rows)))
            .chain(old.iter().map(|rows| (&earlier, rows)))
            .map(|(rel, rows)| row_by_row(rel, rows, Some(WEIGHT)));
        let change = Delta::new(Query::union_all(terms), old.is_empty());
        match stayed {
            Some(_) => self.store(rel, change, true),
            None => Some(change),
        }
    }

    /// The table that holds `S`, unless that is empty.
    fn stayed(&mut self, rel: &Rel, tick: &Tick, change: Option<&Delta>) -> Option<Query> {
        let input = rel.input();
        let candidates = Candidates::of(&rel.op, tick, &self.rows.plan.symbols);
        if let Some(test) = &candidates.unbounded {
            let test = self.rows.plan.symbols.readable(test);
            let note =
                format!("every row was tested for {test}, which bounds no column by the clock");
            if !self.notes.reread.contains(&note) {
                self.notes.reread.push(note);
            }
        }
        let tests = Vec::from_iter(candidates.cases.iter().map(all));
        let (typed, rows) = (self.typed(&input.columns), self.rows.all(input));
        let within = |test: String| rows.filter(test).weighted(&typed, 1);
        let only = |at: usize| {
            let others = tests[..at]
                .iter()
                .map(|test| format!("({test}) IS NOT TRUE"));
            within(all([tests[at].clone()].into_iter().chain(others)))
        };
        let mut terms = match tests.len() {
            1..=MAX_RANGES => Vec::from_iter((0..tests.len()).map(only)),
            _ => vec![within(any(&tests))],
        };
        let stayed = match change {
            None => Query::union_all(terms),
            Some(change) => {
                terms.push(change.rows.added().filter(any(&tests)).negated(&typed));
                Query::sum(&typed, terms)
            }
        };
        let stayed = self.shared(
            "find the rows that the clock affects",
            &typed,
            Delta::new(stayed, false),
        );
        Some(stayed?.rows)
    }
}
