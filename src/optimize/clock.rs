//! Moves the clock into the filters and maps of single inputs, which is where it has a rule.

use crate::error::Result;
use crate::ir::{Col, Columns, Expr, MatchKind, Op, Rel, Symbols};

/// Readings that are defined by one another could double in length at each step.
const MAX_INLINED_CHARS: usize = 2000;

/// Puts a reading in place of each use of a column that holds it, as in a CTE of parameters.
pub fn inline(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
    if !root.graph().iter().any(|rel| rel.op.reads_clock()) {
        return Ok(root.clone());
    }
    let root = root.rewrite(|rel| {
        let mut op = rel.op.clone();
        if matches!(op, Op::Match(MatchKind::Asof { .. }, _)) {
            return None;
        }
        for expr in op.expressions_mut() {
            *expr = expr.replaced(&mut |expr| reading_in(&rel.inputs, expr.as_column()?).cloned());
        }
        Some(Rel::giving(op, rel.inputs.clone(), rel.columns.clone()))
    });
    // Left to `prune`, such a column would first have its subquery stored.
    let read = root.graph().into_iter().flat_map(|rel| rel.op.reads());
    let read = Columns::from_iter(read.chain(root.columns.iter().copied()));
    Ok(root.rewrite(|rel| {
        let Op::Map(mut computed) = rel.op.clone() else {
            return None;
        };
        for (col, expr) in &mut computed {
            if !read.contains(col) && expr.reads_clock() && !expr.expands() {
                *expr = Expr::null(symbols.ty(*col));
            }
        }
        Some(Rel::giving(
            Op::Map(computed),
            rel.inputs.clone(),
            rel.columns.clone(),
        ))
    }))
}

/// The reading that `col` holds in every row of the one of `inputs` that has it.
fn reading_in(inputs: &[Rel], col: Col) -> Option<&Expr> {
    let rel = inputs.iter().find(|input| input.columns.contains(&col))?;
    match &rel.op {
        Op::Map(computed) => match computed.iter().find(|(defined, _)| *defined == col) {
            Some((_, expr)) => Some(expr)
                .filter(|expr| expr.is_reading() && expr.to_string().len() < MAX_INLINED_CHARS),
            None => reading_in(&rel.inputs, col),
        },
        Op::Filter(_) | Op::Join(_) | Op::Subquery { .. } => reading_in(&rel.inputs, col),
        Op::Match(kind, _) if *kind != MatchKind::Full => reading_in(&rel.inputs[..1], col),
        _ => None,
    }
}

/// Takes the clock out of the conditions of joins.
pub fn unjoin(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
    Ok(root.rewrite(|rel| {
        let (kind, conditions) = match &rel.op {
            _ if !rel.op.reads_clock() => return None,
            Op::Join(conditions) => (None, conditions),
            Op::Match(kind, conditions) => (Some(kind), conditions),
            _ => return None,
        };
        let is_asof = matches!(kind, Some(MatchKind::Asof { .. }));
        let may_filter =
            |at: usize| kind.is_none_or(|it| at == 1 && !is_asof && *it != MatchKind::Full);
        let (mut inputs, mut on) = (rel.inputs.clone(), vec![]);
        for condition in conditions {
            let is_own = |at: &usize| may_filter(*at) && condition.is_within(&inputs[*at].columns);
            match (0..inputs.len()).find(is_own) {
                _ if !condition.reads_clock() || condition.volatile().is_some() => {
                    on.push(condition.clone())
                }
                Some(at) => inputs[at] = inputs[at].filter(vec![condition.clone()]),
                None => on.push(over_columns(condition, &mut inputs, symbols, is_asof)),
            }
        }
        let (above, within): (Vec<_>, Vec<_>) = on.iter().cloned().partition(Expr::reads_clock);
        Some(match kind {
            Some(kind) => Rel::new(Op::Match(kind.clone(), on), inputs),
            // Without it, the change to the join would be one to a cross product.
            None if within.is_empty() => Rel::new(Op::Join(on), inputs),
            None => Rel::new(Op::Join(within), inputs).filter(above),
        })
    }))
}

/// `condition` with a new column for each part that reads the clock and a single input.
fn over_columns(
    condition: &Expr,
    inputs: &mut [Rel],
    symbols: &mut Symbols,
    is_asof: bool,
) -> Expr {
    condition.replaced(&mut |part| {
        let ty = match symbols.type_of(part) {
            Some(ty) => ty.to_string(),
            None if part.is_test() && part.reads_clock() && !is_asof => "BOOLEAN".into(),
            // Only a test's own operands are sure to be evaluated.
            None => return (!part.is_test()).then(|| part.clone()),
        };
        match inputs
            .iter_mut()
            .find(|input| part.is_within(&input.columns))
        {
            Some(input) if !part.sweeps(&|_| true) => {
                Some(symbols.define(input, part.clone(), &ty).into())
            }
            _ => (!part.is_test()).then(|| part.clone()),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Comparison;
    use crate::ir::fixture::{equal, scan, shape};

    #[test]
    fn no_join_is_left_with_a_condition_on_one_side_and_the_clock() {
        let symbols = &mut Symbols::default();
        let ((t, [a, b]), (u, [c, d])) = (scan(symbols, "t"), scan(symbols, "u"));
        let recent = |col: Col| Expr::compare(col.into(), Comparison::Less, Expr::clock("now()"));
        let on = vec![equal(a, c), recent(b), recent(d)];
        for (rel, expected) in [
            (t.join(&u, on.clone()), "Join(Filter(t), Filter(u))"),
            (
                t.matched(MatchKind::Left, &u, on.clone()),
                "Left(Map(t), Filter(u))",
            ),
            (t.matched(MatchKind::Full, &u, on), "Full(Map(t), Map(u))"),
        ] {
            let rel = unjoin(&rel, symbols).unwrap();
            assert_eq!(shape(symbols, &rel), expected);
            assert!(rel.obstacle().is_none());
        }
    }
}
