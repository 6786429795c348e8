//! Inner join: `δ(A₁ ⋈ … ⋈ Aₙ) = Σᵢ A₁' ⋈ … ⋈ δAᵢ ⋈ … ⋈ Aₙ`, new states before `i`, old after.
//!
//! When several inputs change, some terms pair rows that never coexisted. Those cancel in the
//! sum, which is taken before any condition that could fail on them.

use std::cmp::Reverse;

use super::refresh::{Delta, Refresh, with_weight};
use crate::ir::{Col, Comparison, Equality, Expr, Op, Rel, equalities, unique};
use crate::sql::{Join, Query, WEIGHT, all, join, large, list, zset};

/// As `A' − δA`, an updated row is three, and those multiply from input to input. With more inputs
/// than this, one that has a key is read with just its old rows.
const FEW_INPUTS: u64 = 3;
/// Looking rows up in a smaller table costs about as much as another statement.
const MANY_ROWS: u64 = 100_000;

/// A join as one of the inputs that moved, and one of that with the rest.
struct Split {
    moved: Vec<Rel>,
    still: Vec<Rel>,
    /// The conditions of the first join, and of the second.
    among: Vec<Expr>,
    rest: Vec<Expr>,
    /// What the first gives.
    columns: Vec<Col>,
}

impl Split {
    fn of(rel: &Rel, conditions: &[Expr], has_moved: impl Fn(usize) -> bool) -> Self {
        let (mut moved, mut still) = (vec![], vec![]);
        for (at, input) in rel.inputs.iter().cloned().enumerate() {
            match has_moved(at) {
                true => moved.push(input),
                false => still.push(input),
            }
        }
        let all = Vec::from_iter(moved.iter().flat_map(|it| it.columns.clone()));
        let is_among = |it: &Expr| it.is_within(&all) && is_safe_on_any_pair(it, &rel.inputs);
        let (among, rest): (Vec<_>, Vec<_>) = conditions.iter().cloned().partition(is_among);
        let is_read = |col: &Col| {
            rel.columns.contains(col) || rest.iter().any(|it| it.columns().any(|read| read == *col))
        };
        let mut columns = Vec::from_iter(all.iter().copied().filter(is_read));
        if columns.is_empty() {
            columns.extend(all.first());
        }
        Self {
            moved,
            still,
            among,
            rest,
            columns,
        }
    }
}

impl Refresh<'_> {
    pub fn join(&mut self, rel: &Rel, conditions: &[Expr]) -> Option<Delta> {
        let reached = Split::of(rel, conditions, |at| self.is_reached(&rel.inputs[at]));
        if let [a, b] = &reached.moved[..]
            && self.match_only_each_other([a, b], &reached.among)
        {
            let mut change = self.join_of_changes([a, b], &reached)?;
            if !reached.still.is_empty() || !reached.rest.is_empty() {
                change = self.shared("join the changes", &self.typed(&reached.columns), change)?;
            }
            return self.join_to_the_rest(rel, reached, change);
        }

        let (inputs, mut changed) = (&rel.inputs[..], vec![]);
        for (at, input) in inputs.iter().enumerate() {
            changed.extend(self.stored_delta(input).map(|delta| (at, delta)));
        }
        let split = Split::of(rel, conditions, |at| changed.iter().any(|it| it.0 == at));
        let Split { moved, among, .. } = &split;
        if moved.len() < 2 || split.still.is_empty() || !self.is_joined_on_keys(moved, among) {
            return self.sum_of_terms(&rel.columns, inputs, conditions, changed);
        }
        // The changed inputs are joined first, so that the others are read once, not once a term.
        let changed = changed.into_iter().map(|(_, delta)| delta).enumerate();
        let change = self.sum_of_terms(&split.columns, moved, among, changed.collect())?;
        self.join_to_the_rest(rel, split, change)
    }

    /// A semi join with at most one match for each left row. If those rows come from a join with
    /// large tables that have not changed, it goes first, so that fewer rows are looked up in them.
    pub fn unique_semi_join(&mut self, rel: &Rel, conditions: &[Expr]) -> Option<Delta> {
        let (left, right) = (rel.input(), &rel.inputs[1]);
        let split = match &left.op {
            Op::Join(inner) if !self.rows.plan.is_shared_join(left) => {
                Split::of(left, inner, |at| self.is_reached(&left.inputs[at]))
            }
            _ => return self.join(rel, conditions),
        };
        let known = [&split.columns[..], &right.columns].concat();
        let is_movable = |it: &Expr| it.is_within(&known) && it.is_infallible();
        let is_lookup = |it: &Rel| !it.is_filtered() && self.size_of(it) >= large(MANY_ROWS);
        if split.moved.is_empty()
            || split.still.is_empty()
            || !split.still.iter().all(is_lookup)
            || !conditions.iter().all(is_movable)
        {
            return self.join(rel, conditions);
        }
        let moved = Rel::giving(Op::Join(split.among), split.moved, split.columns.clone());
        let semi = Rel::giving(rel.op.clone(), vec![moved, right.clone()], split.columns);
        let (change, typed) = (self.join(&semi, conditions)?, self.typed(&semi.columns));
        let change = self.shared("apply the semi join first", &typed, change.net(&typed))?;
        let inputs = [vec![semi], split.still].concat();
        self.sum_of_terms(&rel.columns, &inputs, &split.rest, vec![(0, change)])
    }

    /// For changes that match only each other: `δ(A ⋈ B) = δA⁺ ⋈ δB⁺ − δA⁻ ⋈ δB⁻`.
    fn join_of_changes(&mut self, [a, b]: [&Rel; 2], split: &Split) -> Option<Delta> {
        let (a, b) = (self.delta(a)?, self.delta(b)?);
        let inserts_only = a.inserts_only && b.inserts_only;
        let pairs = Query::product([a.rows.alias("input_0"), b.rows.alias("input_1")]);
        let (of_a, of_b) = (format!("input_0.{WEIGHT}"), format!("input_1.{WEIGHT}"));
        let weight = sql!("{of_a} * abs({of_b}) AS {WEIGHT}");
        let rows = (pairs.filter(all(&split.among)))
            .filter(format!("({of_a} > 0) = ({of_b} > 0)"))
            .select(format!("{}, {weight}", list(&split.columns)));
        Some(Delta::new(rows, inserts_only))
    }

    /// `change` is that to the join of the inputs that moved.
    fn join_to_the_rest(&mut self, rel: &Rel, split: Split, change: Delta) -> Option<Delta> {
        let joined = Rel::giving(Op::Join(split.among), split.moved, split.columns);
        let inputs = [vec![joined], split.still].concat();
        self.sum_of_terms(&rel.columns, &inputs, &split.rest, vec![(0, change)])
    }

    /// Whether the join has at most one row for each row of one of its inputs.
    fn is_joined_on_keys(&self, inputs: &[Rel], conditions: &[Expr]) -> bool {
        let symbols = &self.rows.plan.symbols;
        inputs.iter().enumerate().any(|(at, input)| {
            let others = [&inputs[..at], &inputs[at + 1..]].concat();
            symbols.is_unique_join(
                &others,
                conditions,
                &input.columns.iter().copied().collect(),
            )
        })
    }

    /// `changed` holds the position and the change of each input that has one.
    fn sum_of_terms(
        &mut self,
        outputs: &[Col],
        inputs: &[Rel],
        conditions: &[Expr],
        mut changed: Vec<(usize, Delta)>,
    ) -> Option<Delta> {
        // The first is never read in its old state, which costs more than its new.
        changed.sort_by_key(|(_, delta)| Reverse(delta.size));
        let inserts_only = changed.iter().all(|(_, delta)| delta.inserts_only);
        if changed.len() < 2 {
            changed.first()?;
            let term = self.term(inputs, &changed, outputs, &Vec::from_iter(conditions));
            return Some(Delta::new(term, inserts_only));
        }

        let (early, late): (Vec<&Expr>, Vec<&Expr>) = conditions
            .iter()
            .partition(|c| is_safe_on_any_pair(c, inputs));
        let read = late.iter().flat_map(|condition| condition.columns());
        let columns = unique(outputs.iter().copied().chain(read));
        let term = |at: usize| self.term(inputs, &changed[at..], &columns, &early);
        let terms = Vec::from_iter((0..changed.len()).map(term));
        let typed = self.typed(&columns);
        let sum = Delta::new(Query::sum(&typed, terms), inserts_only);
        let sum = self.shared("join the changes", &typed, sum)?;
        if late.is_empty() {
            return Some(sum);
        }
        let passing = sum.rows.filter(all(late)).select(with_weight(outputs));
        Some(Delta::new(passing, inserts_only))
    }

    /// Joins the first of `changed` to the old states of the rest, and the new states of all others.
    fn term(
        &mut self,
        inputs: &[Rel],
        changed: &[(usize, Delta)],
        columns: &[Col],
        conditions: &[&Expr],
    ) -> Query {
        let (driver, change) = &changed[0];
        let (mut from, mut weights) = (vec![], vec![]);
        for (at, input) in inputs.iter().enumerate() {
            let own = changed
                .iter()
                .find(|(changed, _)| *changed == at)
                .map(|(_, delta)| delta);

            let relation = if at == *driver {
                change.rows.clone()
            } else {
                let far = &inputs[*driver].columns;
                let keys = equalities(conditions.iter().copied(), &input.columns, far);
                let rows = self.partners(input, change, keys);
                let rows = match own {
                    Some(undone) => self.as_before(input, &rows, undone, changed.len()),
                    None => rows,
                };
                let reached = self.within_reach(input, change, far, conditions, columns);
                reached.iter().fold(rows, |rows, test| rows.filter(test))
            };
            from.push(relation.alias(format!("input_{at}")));
            weights.extend(own.map(|_| format!("input_{at}.{WEIGHT}")));
        }
        let columns = format!("{}, {} AS {WEIGHT}", list(columns), join(weights, " * "));
        Query::product(from).filter(all(conditions)).select(columns)
    }

    /// At least the rows of `input` that `keys` pair with those of `change`.
    fn partners(&mut self, input: &Rel, change: &Delta, keys: Vec<Equality>) -> Query {
        // DuckDB passes the keys to a plain scan by itself, but not into a deeper tree.
        let is_deep = !input.core().streamed_inputs().is_empty();
        let is_null_safe = keys.iter().any(|key| key.how == Comparison::NotDistinct);
        let partners = self.key_filter(change, keys);
        if let Some(rows) = self.within_change(input, &partners) {
            return rows;
        }
        match is_deep || is_null_safe || partners.clusters.is_some() {
            true => self.rows.restricted(input, &partners),
            false => self.rows.all(input),
        }
    }

    /// `rows` of `input`, weighted and as before `undone`, for a term with `changed` such inputs.
    fn as_before(&self, input: &Rel, rows: &Query, undone: &Delta, changed: usize) -> Query {
        let (typed, change) = (self.typed(&input.columns), &undone.rows);
        let symbols = &self.rows.plan.symbols;
        let key = (changed as u64 > large(FEW_INPUTS))
            .then(|| symbols.infer_key(input, &input.columns))
            .flatten();
        let (kept, gone) = match key {
            None => (rows.clone(), change.clone()),
            Some(key) => {
                let is_new = zset::same_key(&self.typed(&key), "t", "d");
                (
                    rows.against(Join::Anti, &change.added(), is_new),
                    change.removed(),
                )
            }
        };
        Query::union_all([kept.weighted(&typed, 1), gone.negated(&typed)])
    }
}

/// Whether evaluating it can only fail on a row of one input, as it would in a recompute.
fn is_safe_on_any_pair(condition: &Expr, inputs: &[Rel]) -> bool {
    let is_one_sided = |side: &Expr| inputs.iter().any(|input| side.is_within(&input.columns));
    condition.is_infallible()
        || condition
            .comparison()
            .is_some_and(|(a, _, b)| is_one_sided(a) && is_one_sided(b))
}
