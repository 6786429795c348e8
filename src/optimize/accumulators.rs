//! Writes an aggregate whose calls are all algebraic as formulas over accumulators.

use super::running::exact_mean;
use super::sizes::{GroupSize, Sizes};
use crate::ir::{
    Accumulator, AggregateCall, CallParts, Col, Expr, GroupForm, Op, Rel, Symbols, formula,
};

/// Exact sums of floats are slow to build and large to keep, so smaller groups are read again.
const WORTH_EXACT_SUMS: u64 = 8;

pub fn run(root: &Rel, symbols: &mut Symbols, sizes: &mut Sizes) -> Rel {
    root.rewrite(|rel| {
        let Op::Aggregate { keys, calls } = &rel.op else {
            return None;
        };
        let groups = accumulated(rel.input(), keys, calls, symbols)?;
        let sums_floats = kept_by(&groups).any(|it| matches!(it, Accumulator::ExactSum(_)));
        let is_small = GroupSize::Under(WORTH_EXACT_SUMS);
        (!sums_floats || !sizes.has_groups(rel.input(), keys, is_small)).then_some(groups)
    })
}

/// The accumulators of what [`accumulated`] returned.
pub fn kept_by(groups: &Rel) -> impl Iterator<Item = Accumulator> {
    let Op::Accumulate { accumulators, .. } = &groups.core().op else {
        unreachable!("groups are formulas over accumulators");
    };
    accumulators.iter().map(|(_, it)| *it)
}

/// The groups of `input` with the results of `calls`; none if one needs its whole group.
pub fn accumulated(
    input: &Rel,
    keys: &[Col],
    calls: &[AggregateCall],
    symbols: &mut Symbols,
) -> Option<Rel> {
    accumulated_as(GroupForm::Whole, input, keys, calls, symbols)
}

pub fn accumulated_as(
    form: GroupForm,
    input: &Rel,
    keys: &[Col],
    calls: &[AggregateCall],
    symbols: &mut Symbols,
) -> Option<Rel> {
    let mut group = Group {
        symbols,
        input: input.clone(),
        accumulators: vec![],
    };
    group.keep(Accumulator::Rows);
    let result = |call: &AggregateCall| Some((call.output, group.result(call)?));
    let results = calls.iter().map(result).collect::<Option<_>>()?;
    for key in keys {
        if group.symbols.has_spellings(*key) {
            group.keep(Accumulator::Spellings(*key));
        }
    }
    let groups = group.input.under(Op::Accumulate {
        keys: keys.into(),
        accumulators: group.accumulators,
        form,
    });
    Some(groups.map(results))
}

struct Group<'a> {
    symbols: &'a mut Symbols,
    input: Rel,
    accumulators: Vec<(Col, Accumulator)>,
}

/// The number of pairs of two DOUBLE variables, their means, and their centred sums of products.
struct Moments {
    n: Col,
    mean_x: Expr,
    mean_y: Expr,
    xx: Expr,
    yy: Expr,
    xy: Expr,
}

fn unless_empty(n: Col, result: impl Into<Expr>) -> Expr {
    formula!(
        "CASE WHEN {n} > 0 THEN {result} END",
        n,
        result = result.into()
    )
}

impl Group<'_> {
    fn keep(&mut self, accumulator: Accumulator) -> Col {
        use Accumulator::*;
        if let Some((col, _)) = self.accumulators.iter().find(|(_, a)| *a == accumulator) {
            return *col;
        }
        let ty = match accumulator {
            Rows | Count(_) | Divisions(_) => "BIGINT".into(),
            Sum(x) => self
                .symbols
                .exact_sum_type(x)
                .expect("it sums only exact numbers"),
            ExactSum(_) | ExactDot(..) | Weighed { .. } | ExactTotal(_) => "BLOB".into(),
            Xor(of) | Bits { of, .. } | Extreme { of, .. } | AtExtreme { value: of, .. } => {
                self.symbols.ty(of).into()
            }
            Product(_) => "DOUBLE".into(),
            Spellings(_) => "HUGEINT".into(),
        };
        let col = self.symbols.column_like(&accumulator.described(), &ty);
        self.accumulators.push((col, accumulator));
        col
    }

    /// The call's result from accumulators; none if it needs the whole group.
    fn result(&mut self, written: &AggregateCall) -> Option<Expr> {
        let call = written.parts.as_ref()?;
        let ty = self.symbols.ty(written.output).to_string();
        let name = call.function.as_str();
        let ignores_repeats = matches!(
            name,
            "min" | "max" | "bool_and" | "bool_or" | "bit_and" | "bit_or"
        );
        let column =
            |(expr, ty): &(Expr, String)| self.symbols.define(&mut self.input, expr.clone(), ty);
        let arguments = Vec::from_iter(call.arguments.iter().map(column));
        let result = match (name, &arguments[..]) {
            _ if call.is_distinct && !ignores_repeats => return None,
            ("count_star" | "count", []) => self.count_where(call, None).into(),
            (_, [x]) => self.of_one(call, *x, &ty)?,
            (_, [y, x]) => self.of_two(call, *y, *x)?,
            _ => return None,
        };
        let has_type = result
            .as_column()
            .is_some_and(|col| self.symbols.ty(col) == ty);
        Some(if has_type { result } else { result.cast(&ty) })
    }

    fn of_one(&mut self, call: &CallParts, x: Col, result_type: &str) -> Option<Expr> {
        let (name, is_double) = (call.function.as_str(), result_type == "DOUBLE");
        let is_exact = self.symbols.exact_sum_type(x).is_some();
        let present = formula!("{x} IS NOT NULL", x);
        Some(match name {
            "count" if call.filter.is_some() => self.count_where(call, Some(present)).into(),
            "count" => self.keep(Accumulator::Count(x)).into(),
            "sum" | "avg" | "mean" if is_exact && (name == "sum" || is_double) => {
                let x = self.counted(call, x, None);
                let n = self.keep(Accumulator::Count(x));
                let sum = self.keep(Accumulator::Sum(x));
                match name {
                    "sum" => unless_empty(n, sum),
                    _ => unless_empty(n, exact_mean(self.symbols, sum, n)),
                }
            }
            "sum" | "fsum" | "kahan_sum" | "sumkahan" | "avg" | "mean" | "favg" if is_double => {
                let x = self.counted_double(call, x, None);
                let n = self.keep(Accumulator::Count(x));
                let sum = self.keep(Accumulator::ExactSum(x));
                let total = formula!("_duckstring_exact_value({sum})", sum);
                match name {
                    "avg" | "mean" | "favg" => unless_empty(n, formula!("{total} / {n}", total, n)),
                    _ => unless_empty(n, total),
                }
            }
            "var_pop" | "var_samp" | "variance" | "stddev_pop" | "stddev_samp" | "stddev" => {
                let x = self.counted_double(call, x, None);
                let Moments { n, xx, .. } = self.moments(x, x);
                let variance = match name.ends_with("_pop") {
                    true => formula!(
                        "CASE WHEN {n} > 1 THEN {xx} / {n} WHEN {n} = 1 THEN 0 END",
                        n,
                        xx
                    ),
                    false => formula!("CASE WHEN {n} > 1 THEN {xx} / ({n} - 1) END", n, xx),
                };
                match name.starts_with("std") {
                    true => Expr::call("sqrt", vec![variance]),
                    false => variance,
                }
            }
            "count_if" | "countif" | "bool_and" | "bool_or" => {
                let n = self.count_where(call, Some(present));
                let trues = self.count_where(call, Some(Expr::from(x).cast("BOOLEAN")));
                match name {
                    "bool_and" => unless_empty(n, formula!("{trues} = {n}", trues, n)),
                    "bool_or" => unless_empty(n, formula!("{trues} > 0", trues)),
                    _ => unless_empty(n, trues),
                }
            }
            "bit_xor" | "bit_and" | "bit_or" if self.symbols.column(x).is_integer() => {
                let (of, all) = (self.counted(call, x, None), name == "bit_and");
                let n = self.keep(Accumulator::Count(of));
                match name {
                    "bit_xor" => unless_empty(n, self.keep(Accumulator::Xor(of))),
                    _ => unless_empty(n, self.keep(Accumulator::Bits { all, of })),
                }
            }
            "product" => {
                let x = self.counted_double(call, x, None);
                let n = self.keep(Accumulator::Count(x));
                self.keep(Accumulator::Divisions(x));
                unless_empty(n, self.keep(Accumulator::Product(x)))
            }
            "min" | "max" if self.symbols.is_plainly_ordered(x) => {
                let (greatest, of) = (name == "max", self.counted(call, x, None));
                self.keep(Accumulator::Extreme { greatest, of }).into()
            }
            _ => return None,
        })
    }

    fn of_two(&mut self, call: &CallParts, y: Col, x: Col) -> Option<Expr> {
        let name = call.function.as_str();
        let both = Some(formula!("{x} IS NOT NULL AND {y} IS NOT NULL", x, y));
        if matches!(
            name,
            "arg_min" | "argmin" | "min_by" | "arg_max" | "argmax" | "max_by"
        ) {
            if call.is_ordered
                || ![x, y]
                    .iter()
                    .all(|col| self.symbols.is_plainly_ordered(*col))
            {
                return None;
            }
            let (greatest, by) = (name.contains("max"), self.counted(call, x, both));
            self.keep(Accumulator::Extreme { greatest, of: by });
            return Some(
                self.keep(Accumulator::AtExtreme {
                    greatest,
                    value: y,
                    by,
                })
                .into(),
            );
        }
        if !(name == "corr" || name.starts_with("covar_") || name.starts_with("regr_")) {
            return None;
        }
        let [x, y] = [x, y].map(|col| self.counted_double(call, col, both.clone()));
        let Moments {
            n,
            mean_x,
            mean_y,
            xx,
            yy,
            xy,
        } = self.moments(x, y);
        let nan = Expr::constant("'nan'").cast("DOUBLE");
        let r = formula!("{xy} / sqrt({xx}) / sqrt({yy})", xy, xx, yy);
        let result = match name {
            "regr_count" => return Some(n.into()),
            "covar_pop" => formula!("{xy} / {n}", xy, n),
            "covar_samp" => formula!("CASE WHEN {n} > 1 THEN {xy} / ({n} - 1) END", xy, n),
            "corr" => formula!(
                "CASE WHEN {xx} = 0 OR {yy} = 0 THEN {nan} ELSE {r} END",
                xx,
                yy,
                nan,
                r
            ),
            "regr_avgx" => mean_x,
            "regr_avgy" => mean_y,
            "regr_sxx" => xx,
            "regr_syy" => yy,
            "regr_sxy" => xy,
            "regr_slope" => formula!(
                "CASE WHEN {xx} = 0 THEN {nan} ELSE {xy} / {xx} END",
                xx,
                xy,
                nan
            ),
            "regr_intercept" => formula!(
                "CASE WHEN {xx} <> 0 THEN {mean_y} - {xy} / {xx} * {mean_x} END",
                xx,
                xy,
                mean_x,
                mean_y
            ),
            "regr_r2" => formula!(
                "CASE WHEN {xx} = 0 THEN NULL WHEN {yy} = 0 THEN 1 ELSE pow({r}, 2) END",
                xx,
                yy,
                r
            ),
            _ => return None,
        };
        Some(unless_empty(n, result))
    }

    fn moments(&mut self, x: Col, y: Col) -> Moments {
        let n = self.keep(Accumulator::Count(x));
        let [sum_x, sum_y] = [x, y].map(|col| self.keep(Accumulator::ExactSum(col)));
        let mut centred = |a, b, sum_a: Col, sum_b: Col| {
            let dot = self.keep(Accumulator::ExactDot(a, b));
            Expr::call(
                "_duckstring_exact_comoment",
                [n, dot, sum_a, sum_b].map(Expr::from).into(),
            )
        };
        let mean = |sum: Col| formula!("_duckstring_exact_value({sum}) / {n}", sum, n);
        Moments {
            n,
            mean_x: mean(sum_x),
            mean_y: mean(sum_y),
            xx: centred(x, x, sum_x, sum_x),
            yy: centred(y, y, sum_y, sum_y),
            xy: centred(x, y, sum_x, sum_y),
        }
    }

    /// A column that holds `value` in the rows that pass the call's filter and `test`, else NULL.
    fn only_where(&mut self, call: &CallParts, value: Expr, ty: &str, test: Option<Expr>) -> Col {
        let tests = call.filter.clone().into_iter().chain(test);
        let Some(test) = tests.reduce(|a, b| formula!("{a} AND {b}", a, b)) else {
            return self.symbols.define(&mut self.input, value, ty);
        };
        let label = match value.columns().next() {
            Some(col) => format!("counted {}", self.symbols.label(col)),
            None => self.symbols.readable(&test),
        };
        let masked = formula!("CASE WHEN {test} THEN {value} END", test, value);
        let col = self.symbols.define(&mut self.input, masked, ty);
        self.symbols.relabel(col, &label);
        col
    }

    fn counted(&mut self, call: &CallParts, x: Col, test: Option<Expr>) -> Col {
        let ty = self.symbols.ty(x).to_string();
        self.only_where(call, x.into(), &ty, test)
    }

    fn counted_double(&mut self, call: &CallParts, x: Col, test: Option<Expr>) -> Col {
        self.only_where(call, Expr::from(x).cast("DOUBLE"), "DOUBLE", test)
    }

    fn count_where(&mut self, call: &CallParts, test: Option<Expr>) -> Col {
        if call.filter.is_none() && test.is_none() {
            return self.keep(Accumulator::Rows);
        }
        let counted = self.only_where(call, Expr::constant("true"), "BOOLEAN", test);
        self.keep(Accumulator::Count(counted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{aggregate, scan};

    fn accumulators(functions: &[(&str, &str)]) -> Option<Vec<Accumulator>> {
        let symbols = &mut Symbols::default();
        let (t, [id, k]) = scan(symbols, "t");
        let calls = functions
            .iter()
            .map(|(f, ty)| aggregate(symbols, f, id, ty))
            .collect();
        match &run(
            &t.under(Op::Aggregate {
                keys: vec![k],
                calls,
            }),
            symbols,
            &mut Sizes::new(&[]),
        )
        .core()
        .op
        {
            Op::Accumulate { accumulators, .. } => Some(accumulators.iter().map(|a| a.1).collect()),
            _ => None,
        }
    }

    #[test]
    fn a_sum_and_a_mean_share_their_accumulators() {
        let expected = [
            Accumulator::Rows,
            Accumulator::Count(Col(0)),
            Accumulator::Sum(Col(0)),
        ];
        assert_eq!(
            accumulators(&[("sum", "HUGEINT"), ("avg", "DOUBLE")]).unwrap(),
            expected
        );
    }

    #[test]
    fn a_median_needs_the_whole_group() {
        assert_eq!(
            accumulators(&[("sum", "HUGEINT"), ("median", "DOUBLE")]),
            None
        );
    }
}
