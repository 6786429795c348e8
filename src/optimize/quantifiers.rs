//! `x op ANY (query)` becomes three tests for existence: it is true if some row passes, and else
//! NULL if some row compares as NULL.

use crate::error::Result;
use crate::ir::{Expr, MatchKind, Op, Rel, Symbols, formula};

pub fn run(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
    Ok(root.rewrite(|rel| {
        let Op::Match(
            MatchKind::Any {
                output,
                value,
                how,
                column,
            },
            on,
        ) = &rel.op
        else {
            return None;
        };
        let (mut left, right) = (rel.input().clone(), rel.inputs[1].subquery(true));
        let mut exists = |test: Option<Expr>| {
            let mark = symbols.new_column("found", "BOOLEAN");
            let on = on.iter().cloned().chain(test).collect();
            left = left.matched(MatchKind::Exists(mark), &right, on);
            mark
        };
        let result = formula!(
            "CASE WHEN {passes} THEN true WHEN {has_null} OR ({has_rows} AND {value} IS NULL) \
             THEN NULL ELSE false END",
            passes = exists(Some(Expr::compare(value.clone(), *how, column.into()))),
            has_null = exists(Some(formula!("{column} IS NULL", column))),
            has_rows = exists(None),
            value,
        );
        Some(left.map(vec![(*output, result)]))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Comparison;
    use crate::ir::fixture::scan;

    #[test]
    fn the_three_tests_share_the_subquery() {
        let symbols = &mut Symbols::default();
        let ((t, [_, k]), (u, [_, column])) = (scan(symbols, "t"), scan(symbols, "u"));
        let output = symbols.new_column("in", "BOOLEAN");
        let any = MatchKind::Any {
            output,
            value: k.into(),
            how: Comparison::Equal,
            column,
        };
        let rel = run(&t.matched(any, &u, vec![]), symbols).unwrap();
        let count = |is: fn(&Op) -> bool| rel.graph().iter().filter(|rel| is(&rel.op)).count();
        assert_eq!(
            count(|op| matches!(op, Op::Match(MatchKind::Exists(_), _))),
            3
        );
        assert_eq!(
            count(|op| matches!(op, Op::Subquery { is_reused: true })),
            1
        );
    }
}
