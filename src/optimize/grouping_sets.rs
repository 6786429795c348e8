//! `ROLLUP`, `CUBE` and `GROUPING SETS` become the union of one aggregate per set.

use crate::error::Result;
use crate::ir::{Col, Expr, Op, Rel, Symbols};

pub fn run(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
    Ok(root.rewrite(|rel| {
        let Op::GroupingSets {
            keys,
            sets,
            calls,
            groupings,
        } = &rel.op
        else {
            return None;
        };
        let input = rel.input().subquery(false);
        let branch = |set: &Vec<Col>| {
            let absent = keys.iter().filter(|key| !set.contains(key));
            let nulls = absent.map(|key| (*key, Expr::null(symbols.ty(*key))));
            let masks = groupings.iter().map(|(col, asked)| {
                let bits = asked.iter().map(|key| u64::from(!set.contains(key)));
                let mask = bits.fold(0, |mask, bit| mask << 1 | bit);
                (*col, Expr::constant(mask.to_string()).cast("BIGINT"))
            });
            let (keys, calls) = (set.clone(), calls.clone());
            let groups = input.under(Op::Aggregate { keys, calls });
            groups
                .map(nulls.chain(masks).collect())
                .narrowed(&rel.columns)
        };
        Some(match &sets[..] {
            [only] => branch(only),
            _ => Rel::new(Op::Union, sets.iter().map(branch).collect()),
        })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{aggregate, scan, shape};

    #[test]
    fn a_rollup_is_a_union_whose_total_has_a_null_key() {
        let symbols = &mut Symbols::default();
        let (t, [id, k]) = scan(symbols, "t");
        let rollup = t.under(Op::GroupingSets {
            keys: vec![k],
            sets: vec![vec![k], vec![]],
            calls: vec![aggregate(symbols, "sum", id, "HUGEINT")],
            groupings: vec![],
        });
        let union = run(&rollup, symbols).unwrap();
        let expected = "Union(Aggregate(Subquery(t)), Map(Aggregate(Subquery(t))))";
        assert_eq!(shape(symbols, &union), expected);
        assert_eq!(union.inputs[1].columns, rollup.columns);
        assert_eq!(union.inputs[1].op.expressions(), [&Expr::null("INTEGER")]);
    }
}
