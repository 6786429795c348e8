//! Decides which subqueries are stored, and merges the others into the query around them.
//!
//! One that must be recomputed is stored, so that what reads it gets a change like any other. So is
//! one that is read twice, unless it only maps and filters a table.

use crate::error::Result;
use crate::ir::{Op, Rel, Symbols};

pub fn run(root: &Rel, _: &mut Symbols) -> Result<Rel> {
    let root = root.rewrite(|rel| {
        let Op::Subquery { is_reused } = rel.op else {
            return None;
        };
        let input = rel.input();
        let is_costly = is_reused && !input.core().streamed_inputs().is_empty();
        Some(match is_costly || input.obstacle().is_some() {
            true => input.under(Op::Materialize),
            false => input.clone(),
        })
    });
    Ok(without_needless_copy(&root))
}

/// A result that only maps and filters an opaque query needs no copy of that query's rows.
fn without_needless_copy(root: &Rel) -> Rel {
    match root.op {
        Op::Map(_) | Op::Filter(_) => root.over(vec![without_needless_copy(root.input())]),
        Op::Materialize if matches!(root.input().core().op, Op::Opaque { .. }) => {
            root.input().clone()
        }
        _ => root.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{scan, shape};
    use crate::ir::{Expr, Kind};

    #[test]
    fn what_is_volatile_or_a_reused_join_is_stored() {
        let symbols = &mut Symbols::default();
        let ((t, _), (u, _)) = (scan(symbols, "t"), scan(symbols, "u"));
        let luck = Expr::term(
            Kind::Volatile("luck()".into()),
            vec!["luck()".into()],
            vec![],
        );
        for (rel, is_reused, expected) in [
            (t.clone(), true, "t"),
            (t.join(&u, vec![]), false, "Join(t, u)"),
            (t.join(&u, vec![]), true, "Materialize(Join(t, u))"),
            (t.filter(vec![luck]), false, "Materialize(Filter(t))"),
        ] {
            let rel = run(&rel.subquery(is_reused), symbols).unwrap();
            assert_eq!(shape(symbols, &rel), expected);
        }
    }
}
