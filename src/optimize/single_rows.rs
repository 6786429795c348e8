//! Puts the one-row inputs of a join, such as uncorrelated scalar subqueries, side by side in a
//! stored row. The join then has a term for that row, and not one for each of them.

use crate::error::Result;
use crate::ir::{Op, Rel, Symbols};

/// Fewer are joined for less than another stage costs.
const WORTH_STORING: usize = 3;

pub fn run(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
    Ok(root.rewrite(|rel| {
        let Op::Join(conditions) = &rel.op else {
            return None;
        };
        let (single, mut others): (Vec<_>, Vec<_>) = rel
            .inputs
            .iter()
            .cloned()
            .partition(|input| symbols.is_stored_row(input) && input.obstacle().is_none());
        if single.len() < WORTH_STORING {
            return None;
        }
        let row = Rel::new(Op::Join(vec![]), single).under(Op::Materialize);
        if others.is_empty() {
            return Some(row.filter(conditions.clone()));
        }
        others.push(row);
        Some(Rel::new(Op::Join(conditions.clone()), others))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{aggregate, scan, shape};

    #[test]
    fn many_totals_are_one_input() {
        let symbols = &mut Symbols::default();
        let mut inputs = vec![scan(symbols, "t").0];
        for _ in 0..3 {
            let (u, [_, k]) = scan(symbols, "u");
            let (keys, calls) = (vec![], vec![aggregate(symbols, "max", k, "INTEGER")]);
            inputs.push(u.under(Op::Aggregate { keys, calls }));
        }
        let rel = run(&Rel::new(Op::Join(vec![]), inputs), symbols).unwrap();
        let totals = "Join(Aggregate(u), Aggregate(u), Aggregate(u))";
        assert_eq!(
            shape(symbols, &rel),
            format!("Join(t, Materialize({totals}))")
        );
    }
}
