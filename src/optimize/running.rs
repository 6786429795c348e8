//! Marks the window calls that can carry on after a partition's last row, and splits those that
//! can once they are made of others: an average is a sum and a count.

use crate::error::Result;
use crate::ir::{Col, Expr, Extent, Op, Rel, Resume, Symbols, WindowCall, formula};

/// Each partition keeps this many rows at most for frames that look back.
const MAX_LOOKBACK: u64 = 1000;

pub fn run(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
    Ok(root.rewrite(|rel| {
        let Op::Window {
            keys,
            calls: written,
        } = &rel.op
        else {
            return None;
        };
        let (mut input, mut calls, mut derived) = (rel.input().clone(), vec![], vec![]);
        for (col, call) in written {
            let mut resume = resume(call, symbols);
            let mut part = |symbols: &mut Symbols, function, x: Expr, how, ty: &str| {
                let part = WindowCall {
                    resume: Some(how),
                    ..WindowCall::new(function, vec![x], &call.order, call.frame.clone())
                };
                let known = calls.iter().find(|(_, known)| *known == part);
                known.map(|(col, _): &(Col, _)| *col).unwrap_or_else(|| {
                    let col = symbols.column_like(&part.head, ty);
                    calls.push((col, part));
                    col
                })
            };
            match (call.function.as_str(), &call.arguments[..], resume) {
                ("avg" | "mean", [Expr::Column(x)], Some(Resume::Fold)) => {
                    let exact = symbols.exact_sum_type(*x);
                    let ty = exact.as_deref().unwrap_or("DOUBLE");
                    let sum = part(symbols, "sum", x.into(), Resume::Fold, ty);
                    let n = part(symbols, "count", x.into(), Resume::Count, "BIGINT");
                    let mean = match exact {
                        Some(_) => exact_mean(symbols, sum, n),
                        None => formula!("{sum} / CAST({n} AS DOUBLE)", sum, n),
                    };
                    derived.push((*col, mean));
                    continue;
                }
                ("_duckstring_tema", [x, time, _], Some(Resume::Fold)) => {
                    let when = formula!("CASE WHEN {x} IS NOT NULL THEN {time} END", x, time);
                    let when = symbols.define(&mut input, when.cast("DOUBLE"), "DOUBLE");
                    let last = part(symbols, "max", when.into(), Resume::Fold, "DOUBLE");
                    resume = Some(Resume::TimedFold(last));
                }
                _ => {}
            }
            calls.push((
                *col,
                WindowCall {
                    resume,
                    ..call.clone()
                },
            ));
        }
        let keys = keys.clone();
        Some(input.under(Op::Window { keys, calls }).map(derived))
    }))
}

/// One division of whole numbers, so that the mean of 0.1 and 0.3 equals 0.2.
pub(super) fn exact_mean(symbols: &Symbols, sum: Col, n: Col) -> Expr {
    let scale = symbols.column(sum).decimal_scale().unwrap_or(0);
    let unit = Expr::constant(format!("1e{scale}"));
    formula!(
        "round(CAST({sum} AS DOUBLE) * {unit}) / ({n} * {unit})",
        sum,
        n,
        unit
    )
}

fn resume(call: &WindowCall, symbols: &Symbols) -> Option<Resume> {
    let (modifiers, function) = (call.modifiers, call.function.as_str());
    let lookback = |rows: i64| {
        let rows = u64::try_from(rows).ok();
        rows.filter(|rows| *rows <= MAX_LOOKBACK)
            .map(Resume::Lookback)
    };
    let argument = call.arguments.first().and_then(Expr::as_column);
    let is_simple = argument.is_some_and(|col| symbols.is_plainly_ordered(col));
    let is_number = argument.is_some_and(|col| symbols.column(col).is_number());
    match (function, call.frame.extent) {
        _ if call.order.is_empty() || modifiers.is_irregular => None,
        ("row_number" | "rank", _) => Some(Resume::Rank),
        ("dense_rank" | "rank_dense", _) => Some(Resume::DenseRank),
        ("lag", _) if !modifiers.ignores_nulls => {
            lookback(call.arguments.get(1).map_or(Some(1), Expr::as_integer)?)
        }
        ("lag" | "lead" | "ntile" | "percent_rank" | "cume_dist" | "fill", _) => None,
        (_, Extent::Preceding(rows)) => lookback(rows),
        (_, Extent::Within | Extent::Other) => None,
        _ if modifiers.skips_rows => None,
        ("count" | "count_star", _) => Some(Resume::Count),
        ("sum" | "avg" | "mean" | "product" | "_duckstring_ema" | "_duckstring_tema", _) => {
            is_number.then_some(Resume::Fold)
        }
        ("min" | "max" | "bool_and" | "bool_or", _) => {
            (is_simple && call.arguments.len() == 1).then_some(Resume::Fold)
        }
        ("first" | "first_value", _) => {
            (is_simple && modifiers.ignores_nulls).then_some(Resume::Fold)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Frame;
    use crate::ir::fixture::{ascending, scan};

    #[test]
    fn an_average_resumes_as_a_sum_and_a_count_but_a_lead_cannot() {
        let symbols = &mut Symbols::default();
        let (t, [id, k]) = scan(symbols, "t");
        let calls = ["avg", "lead"].map(|function| {
            let call = WindowCall::new(function, vec![k.into()], &ascending(id), Frame::default());
            (symbols.new_column(function, "DOUBLE"), call)
        });
        let window = t.under(Op::Window {
            keys: vec![],
            calls: calls.into(),
        });
        let rel = run(&window, symbols).unwrap();
        let Op::Window { calls, .. } = &rel.core().op else {
            panic!()
        };
        let found = Vec::from_iter(calls.iter().map(|(_, c)| (c.function.as_str(), c.resume)));
        assert_eq!(
            found,
            [
                ("sum", Some(Resume::Fold)),
                ("count", Some(Resume::Count)),
                ("lead", None)
            ]
        );
        assert_eq!(rel.columns, window.columns);
    }
}
