//! Applies each condition as early as it can be, and merges nested inner joins into one.

use crate::error::Result;
use crate::ir::{Expr, MatchKind, Op, Rel, Symbols};

pub fn run(root: &Rel, _: &mut Symbols) -> Result<Rel> {
    Ok(root.rewrite(|rel| match &rel.op {
        Op::Filter(conditions) => Some(filtered(rel.input(), conditions)),
        Op::Join(conditions) => Some(filtered(&flat_join(&rel.inputs), conditions)),
        Op::Match(MatchKind::Full | MatchKind::Asof { .. }, _) => None,
        Op::Match(kind, conditions) => {
            let right = &rel.inputs[1];
            let is_own = |condition: &Expr| condition.is_within(&right.columns);
            let (own, others): (Vec<_>, _) = conditions.iter().cloned().partition(is_own);
            Some(
                rel.input()
                    .matched(kind.clone(), &filtered(right, &own), others),
            )
        }
        _ => None,
    }))
}

fn flat_join(sides: &[Rel]) -> Rel {
    let (mut inputs, mut conditions) = (vec![], vec![]);
    for side in sides {
        match &side.op {
            Op::Join(among) => {
                inputs.extend(side.inputs.iter().cloned());
                conditions.extend(among.iter().cloned());
            }
            _ => inputs.push(side.clone()),
        }
    }
    Rel::new(Op::Join(conditions), inputs)
}

fn filtered(rel: &Rel, conditions: &[Expr]) -> Rel {
    conditions
        .iter()
        .fold(rel.clone(), |rel, condition| sunk(&rel, condition))
}

fn sunk(rel: &Rel, condition: &Expr) -> Rel {
    let open = match &rel.op {
        Op::Join(_) | Op::Map(_) | Op::Expand { .. } => &rel.inputs[..],
        Op::Match(kind, _) if *kind != MatchKind::Full => &rel.inputs[..1],
        _ => &[],
    };
    let fits = |input: &Rel| condition.volatile().is_none() && condition.is_within(&input.columns);
    let (mut op, mut inputs) = (rel.op.clone(), rel.inputs.clone());
    match (open.iter().position(fits), &mut op) {
        (Some(at), _) => inputs[at] = sunk(&inputs[at], condition),
        (None, Op::Filter(conditions) | Op::Join(conditions)) => conditions.push(condition.clone()),
        (None, _) => return rel.filter(vec![condition.clone()]),
    }
    Rel::giving(op, inputs, rel.columns.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{equal, scan, shape};

    #[test]
    fn a_condition_sinks_into_an_inner_join_but_not_below_the_nulls_of_an_outer_one() {
        let symbols = &mut Symbols::default();
        let [(t, [a, b]), (u, [c, d]), (v, _)] = ["t", "u", "v"].map(|name| scan(symbols, name));
        let tests = vec![equal(a, b), equal(c, d)];
        for (rel, expected) in [
            (
                t.join(&u, vec![]).join(&v, vec![]),
                "Join(Filter(t), Filter(u), v)",
            ),
            (
                t.matched(MatchKind::Left, &u, vec![]),
                "Filter(Left(Filter(t), u))",
            ),
            (t.matched(MatchKind::Full, &u, vec![]), "Filter(Full(t, u))"),
        ] {
            let rel = run(&rel.filter(tests.clone()), symbols).unwrap();
            assert_eq!(shape(symbols, &rel), expected);
        }
    }
}
