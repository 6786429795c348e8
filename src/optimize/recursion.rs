//! Refuses a recursion unless each of its rows follows from one row of the iteration before, and
//! from rows that it is joined to. Those are stored if each iteration would have to compute them.

use crate::error::Result;
use crate::ir::{Op, Rel, Symbols};

pub fn run(root: &Rel, _: &mut Symbols) -> Result<Rel> {
    for recursion in root.graph().into_iter().filter_map(Rel::as_recursion) {
        let Some(path) = recursion.path() else {
            bail_no_rule!("a recursive CTE that reads itself twice has no delta rule");
        };
        let is_linear = |it: &&Rel| {
            use Op::*;
            matches!(
                it.op,
                Map(_) | Filter(_) | Expand { .. } | Join(_) | WorkingTable(_)
            )
        };
        if path.iter().any(|it| it.op.reads_clock()) {
            bail_no_rule!("a recursive CTE that iterates by the clock has no delta rule");
        } else if !path.iter().all(is_linear) {
            bail_no_rule!(
                "a recursive CTE has a delta rule only if it reads itself through filters, \
                 projections and inner joins"
            );
        }
    }
    Ok(root.rewrite(|rel| {
        let recurs = |rel: &Rel| {
            rel.tree()
                .iter()
                .any(|it| matches!(it.op, Op::WorkingTable(_)))
        };
        let stored = |input: &Rel| match recurs(input) || input.core().streamed_inputs().is_empty()
        {
            true => input.clone(),
            false => input.under(Op::Materialize),
        };
        (matches!(rel.op, Op::Join(_)) && recurs(rel))
            .then(|| rel.over(rel.inputs.iter().map(stored).collect()))
    }))
}
