//! A `LIMIT` over all rows keeps the first of them. An `OFFSET`, or a limit per group, numbers
//! the rows in a window.

use crate::error::Result;
use crate::ir::{Comparison, Expr, Frame, Op, Rel, Symbols, WindowCall};

pub fn run(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
    Ok(root.rewrite(|rel| {
        let Op::Limit {
            keys,
            order,
            count,
            offset,
        } = rel.op.clone()
        else {
            return None;
        };
        let mut end = count.map(|count| count.saturating_add(offset).min(i64::MAX as u64));
        let mut rows = rel.input().clone();
        if let Some(count) = end.take_if(|_| keys.is_empty()) {
            rows = rows.under(Op::Top {
                order: order.clone(),
                count,
            });
        }
        if end.is_none() && offset == 0 {
            return Some(rows);
        }
        let place = symbols.new_column("row_number()", "BIGINT");
        let calls = vec![(
            place,
            WindowCall::new("row_number", vec![], &order, Frame::default()),
        )];
        let test = |how, n: u64| {
            let n = Expr::integer(n.try_into().unwrap_or(i64::MAX));
            Expr::compare(place.into(), how, n)
        };
        let after = (offset > 0).then(|| test(Comparison::Greater, offset));
        let until = end.map(|end| test(Comparison::LessOrEqual, end));
        Some(
            rows.under(Op::Window { keys, calls })
                .filter(after.into_iter().chain(until).collect()),
        )
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{ascending, scan, shape};

    #[test]
    fn only_an_offset_or_a_group_needs_a_window() {
        let symbols = &mut Symbols::default();
        let (t, [id, k]) = scan(symbols, "t");
        for (keys, offset, expected) in [
            (vec![], 0, "Top(t)"),
            (vec![], 2, "Filter(Window(Top(t)))"),
            (vec![k], 0, "Filter(Window(t))"),
        ] {
            let limit = t.under(Op::Limit {
                keys,
                order: ascending(id),
                count: Some(3),
                offset,
            });
            let rel = run(&limit, symbols).unwrap();
            assert_eq!(shape(symbols, &rel), expected);
        }
    }
}
