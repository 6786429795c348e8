//! `ROLLUP`, `CUBE` and `GROUPING SETS` of sums and counts become one set of accumulators. A group
//! of any other aggregate may have to be read again, so those become the union of one per set.

use std::collections::BTreeSet;

use super::accumulators::{accumulated, accumulated_as, kept_by};
use crate::error::Result;
use crate::ir::{Accumulator, Col, Expr, GroupForm, Op, Rel, Symbols, formula};

/// `GROUPING` gives a BIGINT.
const MAX_MASKED_KEYS: usize = 62;

/// Splits those that cannot share a stage.
pub fn split(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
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
        if can_share_a_stage(rel, symbols) {
            return Some(rel.over(vec![input]));
        }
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

fn can_share_a_stage(rel: &Rel, symbols: &mut Symbols) -> bool {
    use Accumulator::*;
    let Op::GroupingSets {
        keys, sets, calls, ..
    } = &rel.op
    else {
        return false;
    };
    let is_sum = |it| matches!(it, Rows | Count(_) | Sum(_) | ExactSum(_) | ExactDot(..));
    let distinct = BTreeSet::from_iter(sets.iter().map(BTreeSet::from_iter));
    sets.len() > 1
        && distinct.len() == sets.len()
        && keys.len() <= MAX_MASKED_KEYS
        && rel.outer.is_empty()
        && accumulated(rel.input(), keys, calls, symbols).is_some_and(|it| kept_by(&it).all(is_sum))
}

/// Takes those that [`split`] has left.
pub fn accumulate(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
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
        let mask = symbols.new_column("grouping set", "BIGINT");
        let form = GroupForm::Sets {
            mask,
            sets: sets.clone(),
        };
        let groups = accumulated_as(form, rel.input(), keys, calls, symbols);
        let with_bit = |before: Expr, asked: &Col| {
            let after = keys.iter().rev().take_while(|key| *key != asked).count();
            let after = Expr::integer(after as i64);
            formula!(
                "{before} * 2 + (({mask} >> {after}) & 1)",
                before,
                mask,
                after
            )
        };
        let grouping = |(col, asked): &(Col, Vec<Col>)| {
            let bits = asked.iter().fold(Expr::integer(0), with_bit);
            (*col, bits.cast("BIGINT"))
        };
        let groups = groups.expect("its calls are sums and counts");
        Some(groups.map(groupings.iter().map(grouping).collect()))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{aggregate, scan, shape};

    fn rollup(symbols: &mut Symbols, function: &str) -> Rel {
        let (t, [id, k]) = scan(symbols, "t");
        t.under(Op::GroupingSets {
            keys: vec![k],
            sets: vec![vec![k], vec![]],
            calls: vec![aggregate(symbols, function, id, "HUGEINT")],
            groupings: vec![],
        })
    }

    #[test]
    fn a_rollup_of_sums_is_one_stage_whose_keys_may_repeat() {
        let symbols = &mut Symbols::default();
        let rollup = rollup(symbols, "sum");
        let rel = accumulate(&split(&rollup, symbols).unwrap(), symbols).unwrap();
        assert_eq!(shape(symbols, &rel), "Map(Accumulate(Subquery(t)))");
        assert_eq!(symbols.infer_key(&rel, &rollup.columns), None);
    }

    #[test]
    fn a_rollup_of_extremes_is_a_union_whose_total_has_a_null_key() {
        let symbols = &mut Symbols::default();
        let rollup = rollup(symbols, "max");
        let union = split(&rollup, symbols).unwrap();
        let expected = "Union(Aggregate(Subquery(t)), Map(Aggregate(Subquery(t))))";
        assert_eq!(shape(symbols, &union), expected);
        assert_eq!(union.inputs[1].columns, rollup.columns);
        assert_eq!(union.inputs[1].op.expressions(), [&Expr::null("INTEGER")]);
    }
}
