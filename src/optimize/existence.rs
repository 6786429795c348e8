//! Uses what a join needs of its right side.
//!
//! One that only asks whether a match exists, under equalities alone, needs only the distinct keys,
//! which most changes leave as they are. A scalar subquery that is tied to a key is a left join.

use crate::error::Result;
use crate::ir::{Expr, MatchKind, Op, Rel, Symbols, equalities};

pub fn run(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
    Ok(root.rewrite(|rel| match &rel.op {
        Op::Match(kind @ (MatchKind::Semi | MatchKind::Anti | MatchKind::Exists(_)), on) => {
            let right = distinct_keys(rel, on, symbols)?;
            Some(rel.input().matched(kind.clone(), &right, on.clone()))
        }
        Op::Match(MatchKind::Single(_), on) => {
            let (left, right) = (rel.input(), &rel.inputs[1]);
            let known = left.columns.iter().copied().collect();
            let is_unique = symbols.is_unique_join(&rel.inputs[1..], on, &known);
            is_unique.then(|| left.matched(MatchKind::Left, right, on.clone()))
        }
        _ => None,
    }))
}

/// The distinct keys of the right input of `rel`, if they are fewer than its rows and decide
/// whether `on` has a match.
pub fn distinct_keys(rel: &Rel, on: &[Expr], symbols: &mut Symbols) -> Option<Rel> {
    let mut right = rel.inputs[1].clone();
    let equal = equalities(on, &rel.input().columns, &right.columns);
    let mut keys = Vec::from_iter(equal.iter().flat_map(|equality| equality.far.columns()));
    // An expression may tell apart values that are one key, such as 0.0 and -0.0.
    let is_safe = |far: &Expr| match far.as_column() {
        Some(col) => !symbols.may_collate(col),
        None => !far.columns().any(|col| symbols.has_spellings(col)),
    };
    if equal.len() < on.len()
        || !equal.iter().all(|equality| is_safe(&equality.far))
        || symbols.is_unique(&right, &keys.iter().copied().collect())
    {
        return None;
    }
    if keys.is_empty() {
        keys.push(symbols.define(&mut right, Expr::constant("true"), "BOOLEAN"));
    }
    Some(right.distinct(&keys))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{equal, scan, shape};

    #[test]
    fn a_key_saves_both_the_distinct_and_the_subquery() {
        let symbols = &mut Symbols::default();
        let ((t, [_, k]), (u, [key, other])) = (scan(symbols, "t"), scan(symbols, "u"));
        for (kind, far, expected) in [
            (MatchKind::Semi, other, "Semi(t, Aggregate(u))"),
            (MatchKind::Semi, key, "Semi(t, u)"),
            (MatchKind::Single(other), other, "Single(t, u)"),
            (MatchKind::Single(other), key, "Left(t, u)"),
        ] {
            let rel = run(&t.matched(kind, &u, vec![equal(k, far)]), symbols).unwrap();
            assert_eq!(shape(symbols, &rel), expected);
        }
    }
}
