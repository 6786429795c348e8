//! Turns each lateral join into an ordinary one.
//!
//! If only filters read the left row, they are lifted into the join's condition. Otherwise the
//! right side is joined to its *domain*, the distinct values of the left columns that it reads,
//! and runs for all of them at once: the domain joins every group key and partition.

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{
    AggregateCall, Cardinality, Col, Comparison, Expr, MatchKind, Op, Rel, RelId, Symbols, formula,
    unique,
};

pub fn run(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
    root.try_rewrite(|rel| match &rel.op {
        // One that is inside another waits until that has given it its domain.
        Op::Lateral(kind, on) if rel.outer.is_empty() => untie(rel, kind, on, symbols).map(Some),
        _ => Ok(None),
    })
}

fn untie(rel: &Rel, kind: &Option<MatchKind>, on: &[Expr], symbols: &mut Symbols) -> Result<Rel> {
    let (left, right) = (rel.input().subquery(false), &rel.inputs[1]);
    let kind = match (kind, right.cardinality()) {
        (Some(MatchKind::Single(_)), Cardinality::ExactlyOne) => None,
        (Some(MatchKind::Single(_)), Cardinality::AtMostOne) => Some(MatchKind::Left),
        _ => kind.clone(),
    };
    let (right, ties) = match lifted(right) {
        Some(found) => found,
        None => over_domain(&left, right, symbols)?,
    };
    let (right, on) = (run(&right, symbols)?, [&ties, on].concat());
    Ok(match kind {
        Some(kind) => left.matched(kind, &right, on),
        None => left.join(&right, on),
    })
}

/// `rel` without the conditions that read outer columns, and those conditions.
fn lifted(rel: &Rel) -> Option<(Rel, Vec<Expr>)> {
    if rel.outer.is_empty() {
        return Some((rel.clone(), vec![]));
    }
    let liftable = match rel.op {
        Op::Join(_) | Op::Filter(_) | Op::Map(_) | Op::Expand { .. } => rel.inputs.len(),
        Op::Match(MatchKind::Full, _) => return None,
        Op::Match(..) | Op::Lateral(..) | Op::Subquery { is_reused: false } => 1,
        _ => return None,
    };
    let (mut op, mut inputs, mut ties) = (rel.op.clone(), rel.inputs.clone(), vec![]);
    for input in &mut inputs[..liftable] {
        let more;
        (*input, more) = lifted(input)?;
        ties.extend(more);
    }
    if let Op::Join(conditions) | Op::Filter(conditions) = &mut op {
        let is_tie = |test: &mut Expr| test.columns().any(|col| rel.outer.contains(&col));
        ties.extend(conditions.extract_if(.., is_tie));
    }
    let tied = ties
        .iter()
        .flat_map(Expr::columns)
        .filter(|col| !rel.outer.contains(col));
    let columns = unique(rel.columns.iter().copied().chain(tied));
    let untied = Rel::giving(op, inputs, columns);
    untied.outer.is_empty().then_some((untied, ties))
}

/// `right` for every row of its domain, and the conditions that tie the domain to `left`.
fn over_domain(left: &Rel, right: &Rel, symbols: &mut Symbols) -> Result<(Rel, Vec<Expr>)> {
    let read = Vec::from_iter(right.outer.iter().copied());
    if read.iter().any(|col| symbols.may_collate(*col)) {
        bail_no_rule!("a subquery that depends on collated values has no delta rule");
    }
    let values = symbols.renamed(left, &read);
    let rel = values.distinct(&values.columns);
    let mut domain = Domain {
        stand_ins: read
            .iter()
            .copied()
            .zip(rel.columns.iter().copied())
            .collect(),
        rel,
        symbols,
        joined: HashMap::new(),
    };
    Ok((domain.join(right)?, same_values(&read, &domain.rel.columns)))
}

fn same_values(a: &[Col], b: &[Col]) -> Vec<Expr> {
    let same = |(a, b): (&Col, &Col)| Expr::compare(a.into(), Comparison::NotDistinct, b.into());
    a.iter().zip(b).map(same).collect()
}

struct Domain<'a> {
    rel: Rel,
    /// Its column for each column of the left side.
    stand_ins: HashMap<Col, Col>,
    symbols: &'a mut Symbols,
    joined: HashMap<RelId, Rel>,
}

impl Domain<'_> {
    /// `rel` for each row of the domain, with the domain's columns added.
    fn join(&mut self, rel: &Rel) -> Result<Rel> {
        if let Some(known) = self.joined.get(&rel.id()) {
            return Ok(known.clone());
        }
        let joined = match rel.op {
            Op::Unit(col) => self.rel.map(vec![(col, Expr::constant("1"))]),
            _ if rel.outer.is_empty() && !matches!(rel.core().op, Op::Unit(_)) => {
                self.rel.join(rel, vec![])
            }
            _ => self.through(rel)?,
        };
        let joined = joined.narrowed(&[&self.rel.columns[..], &rel.columns].concat());
        self.joined.insert(rel.id(), joined.clone());
        Ok(joined)
    }

    /// Joins the domain below the operator of `rel`.
    fn through(&mut self, rel: &Rel) -> Result<Rel> {
        let (mut op, mut inputs) = (self.standing_in(&rel.op), rel.inputs.clone());
        if matches!(op, Op::Union) {
            let inputs = inputs.iter().map(|input| self.join(input));
            return Ok(Rel::new(op, inputs.collect::<Result<_>>()?));
        }
        if matches!(op, Op::Join(_)) && inputs[0].outer.is_empty() && !inputs[1].outer.is_empty() {
            inputs.reverse();
        }
        inputs[0] = self.join(&inputs[0])?;
        if let Some(right) = inputs.get_mut(1) {
            let is_tied = !right.outer.is_empty();
            *right = right.rewrite(|rel| {
                let op = (!rel.outer.is_empty()).then(|| self.standing_in(&rel.op))?;
                Some(Rel::giving(op, rel.inputs.clone(), rel.columns.clone()))
            });
            op = match op {
                Op::Match(kind, _)
                    if kind == MatchKind::Full
                        || is_tied && matches!(kind, MatchKind::Asof { .. }) =>
                {
                    bail_no_rule!(
                        "this join has no delta rule when it refers to the query around it"
                    );
                }
                Op::Match(kind, on) if is_tied => Op::Lateral(Some(kind), on),
                Op::Join(on) if is_tied => Op::Lateral(None, on),
                op => op,
            };
        }
        match &mut op {
            Op::Aggregate { keys, calls } if keys.is_empty() => {
                return Ok(self.one_group_each(&inputs[0], calls));
            }
            Op::Aggregate { keys, .. } | Op::Window { keys, .. } | Op::Limit { keys, .. } => {
                keys.splice(..0, self.rel.columns.iter().copied());
            }
            Op::Map(_) | Op::Expand { .. } | Op::Filter(_) | Op::Subquery { .. } => {}
            Op::Join(_) | Op::Match(..) | Op::Lateral(..) => {}
            _ => {
                bail_no_rule!("this has no delta rule when it refers to the query around it");
            }
        }
        Ok(Rel::new(op, inputs))
    }

    fn standing_in(&self, op: &Op) -> Op {
        let mut op = op.clone();
        for expr in op.expressions_mut() {
            *expr = expr.renamed(&|col| self.stand_ins.get(&col).copied().unwrap_or(col));
        }
        op
    }

    /// An aggregate without keys has a row even for no input: a correlated `count` of nothing is 0.
    fn one_group_each(&mut self, input: &Rel, calls: &[AggregateCall]) -> Rel {
        let keys = self.rel.columns.clone();
        let mut groups = input.under(Op::Aggregate {
            keys: keys.clone(),
            calls: calls.into(),
        });
        self.symbols
            .define(&mut groups, Expr::constant("true"), "BOOLEAN");
        let groups = self.symbols.renamed(&groups, &groups.columns);
        let (their_keys, values) = groups.columns.split_at(keys.len());
        let found = values[calls.len()];
        let results = calls.iter().zip(values).map(|(call, value)| {
            let or_else = |empty| {
                formula!(
                    "CASE WHEN {found} THEN {value} ELSE {empty} END",
                    found,
                    value,
                    empty
                )
            };
            (
                call.output,
                call.of_nothing.as_ref().map_or(value.into(), or_else),
            )
        });
        let joined = self
            .rel
            .matched(MatchKind::Left, &groups, same_values(&keys, their_keys));
        joined.map(results.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{equal, scan, shape};

    /// `t` laterally joined to what `right` makes of the rows of `u` with its `k`.
    fn untied(right: impl Fn(&mut Symbols, Rel) -> (MatchKind, Rel)) -> String {
        let symbols = &mut Symbols::default();
        let ((t, [_, k]), (u, [_, j])) = (scan(symbols, "t"), scan(symbols, "u"));
        let (kind, right) = right(symbols, u.filter(vec![equal(j, k)]));
        let rel = run(
            &Rel::new(Op::Lateral(Some(kind), vec![]), vec![t, right]),
            symbols,
        )
        .unwrap();
        assert!(rel.graph().iter().all(|rel| rel.outer.is_empty()));
        shape(symbols, &rel)
    }

    #[test]
    fn a_filter_becomes_the_condition() {
        assert_eq!(
            untied(|_, rows| (MatchKind::Semi, rows)),
            "Semi(Subquery(t), Filter(u))"
        );
    }

    #[test]
    fn a_count_has_a_row_for_every_value_of_the_domain() {
        let found = untied(|symbols, rows| {
            let n = symbols.new_column("n", "BIGINT");
            let calls = vec![AggregateCall::count(n, None)];
            (
                MatchKind::Single(n),
                rows.under(Op::Aggregate {
                    keys: vec![],
                    calls,
                }),
            )
        });
        let domain = "Aggregate(Map(Subquery(t)))";
        let groups = format!("Map(Map(Aggregate(Filter(Join({domain}, u)))))");
        assert_eq!(
            found,
            format!("Join(Subquery(t), Map(Left({domain}, {groups})))")
        );
    }
}
