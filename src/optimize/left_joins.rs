//! Splits a left join that is summed into an inner join and the left rows that have no match.
//!
//! The rule for a left join reads all matches of each changed key. This way a change to the right
//! side meets only the left side, and a count of each key says when a first match comes or a last goes.

use super::accumulators::accumulated;
use super::existence::distinct_keys;
use super::sizes::{GroupSize, Sizes};
use crate::ir::{Expr, MatchKind, Op, Rel, Symbols};

/// How many rows of the right side a key must have.
const WORTH_COUNTING: u64 = 2;

pub fn run(root: &Rel, symbols: &mut Symbols, sizes: &mut Sizes) -> Rel {
    root.rewrite(|rel| {
        let (input, join) = (rel.inputs.first()?, rel.inputs.first()?.core());
        let Op::Match(MatchKind::Left, on) = &join.op else {
            return None;
        };
        if symbols.collated || input.obstacle().is_some() || input.reads_clock() {
            return None;
        }
        match &rel.op {
            Op::Aggregate { keys, calls } => drop(accumulated(input, keys, calls, symbols)?),
            Op::Accumulate { .. } => {}
            _ => return None,
        }
        let present = distinct_keys(join, on, symbols)?;
        let is_large = GroupSize::AtLeast(WORTH_COUNTING);
        if !sizes.has_groups(present.input(), present.op.keys(), is_large) {
            return None;
        }
        let (left, right) = (join.input(), &join.inputs[1]);
        let nulls = right.columns.iter();
        let nulls = nulls.map(|col| (*col, Expr::null(symbols.ty(*col))));
        let unmatched = left.matched(MatchKind::Anti, &present, on.clone());
        let parts = [left.join(right, on.clone()), unmatched.map(nulls.collect())];
        let parts = parts.map(|part| part.narrowed(&join.columns));
        Some(rel.over(vec![with_core(input, Rel::new(Op::Union, parts.into()))]))
    })
}

/// The maps and filters of `rel` over another `core`.
fn with_core(rel: &Rel, core: Rel) -> Rel {
    match rel.op {
        Op::Map(_) | Op::Filter(_) => rel.over(vec![with_core(rel.input(), core)]),
        _ => core,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{aggregate, equal, scan, shape};

    #[test]
    fn only_a_summed_join_with_several_matches_is_split() {
        let symbols = &mut Symbols::default();
        let ((t, [id, k]), (u, [key, owner])) = (scan(symbols, "t"), scan(symbols, "u"));
        let split = "Aggregate(Union(Join(t, u), Map(Anti(t, Aggregate(u)))))";
        for (function, far, has_groups, expected) in [
            ("max", owner, true, split),
            ("max", owner, false, "Aggregate(Left(t, u))"),
            ("max", key, true, "Aggregate(Left(t, u))"),
            ("mode", owner, true, "Aggregate(Left(t, u))"),
        ] {
            let rows = t.matched(MatchKind::Left, &u, vec![equal(id, far)]);
            let (keys, calls) = (vec![k], vec![aggregate(symbols, function, key, "INTEGER")]);
            let groups = rows.under(Op::Aggregate { keys, calls });
            let rel = run(&groups, symbols, &mut Sizes::new(&[has_groups]));
            assert_eq!(shape(symbols, &rel), expected);
        }
    }
}
