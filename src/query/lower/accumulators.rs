//! Writes each algebraic aggregate as a formula over accumulators.

use serde_json::Value;

use super::Lowering;
use super::scope::Scope;
use crate::error::Result;
use crate::query::ast;
use crate::query::ir::{Accumulator, Col, Expr, Operator, Rel};

/// An aggregate call whose operands are columns of the input, or constants.
pub struct Call {
    pub output: Col,
    /// The call itself, to run over a whole group.
    pub whole: Expr,
    name: String,
    arguments: Vec<Expr>,
    filter: Option<Expr>,
    is_distinct: bool,
    is_ordered: bool,
}

/// A stage of accumulators in the making.
pub struct Group {
    input: Rel,
    keys: Vec<Col>,
    accumulators: Vec<(Col, Accumulator)>,
}

impl Group {
    pub fn rows(&self) -> Col {
        self.accumulators[0].0
    }
}

/// The SQL for the sums of one or two DOUBLE variables.
struct Moments {
    n: Col,
    mean_x: String,
    mean_y: String,
    xx: String,
    yy: String,
    xy: String,
}

impl Lowering<'_> {
    pub(super) fn aggregate_call(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        node: &Value,
    ) -> Result<Call> {
        let mut node = node.clone();
        for child in ast::children_mut(&mut node) {
            if let Some(col) = self.operand(rel, scope, child)?.as_column() {
                ast::replace(child, ast::column(col));
            }
        }
        let whole = self.print(&node)?;
        let label = self
            .graph
            .readable(&whole.sql)
            .replace("count_star()", "count(*)");
        let ty = self.type_of(&whole)?;
        Ok(Call {
            output: self.graph.new_column(label, ty),
            whole,
            name: ast::function_name(&node),
            arguments: ast::arguments(&node)
                .into_iter()
                .map(|argument| self.print(argument))
                .collect::<Result<_>>()?,
            filter: Some(&node["filter"])
                .filter(|filter| !filter.is_null())
                .map(|filter| self.print(filter))
                .transpose()?,
            is_distinct: node["distinct"] == true,
            is_ordered: !ast::items(&node["order_bys"], "orders").is_empty(),
        })
    }

    pub(super) fn group(&mut self, input: Rel, keys: Vec<Col>) -> Group {
        let rows = self.graph.new_column("count(*)", "BIGINT");
        Group {
            input,
            keys,
            accumulators: vec![(rows, Accumulator::Rows)],
        }
    }

    pub(super) fn store_group(&mut self, mut group: Group) -> Result<Rel> {
        for key in group.keys.clone() {
            if self.graph.has_spellings(key) {
                self.accumulator(&mut group, Accumulator::Spellings(key))?;
            }
        }
        let Group {
            input,
            keys,
            accumulators,
        } = group;
        Ok(self
            .graph
            .add_stage(input, Operator::Accumulate { keys, accumulators }))
    }

    pub(super) fn accumulator(
        &mut self,
        group: &mut Group,
        accumulator: Accumulator,
    ) -> Result<Col> {
        if let Some((col, _)) = group
            .accumulators
            .iter()
            .find(|(_, known)| *known == accumulator)
        {
            return Ok(*col);
        }
        let ty = self.type_of(&Expr::over(accumulator.sql(), accumulator.reads()))?;
        let col = self
            .graph
            .new_column(self.graph.readable(&accumulator.describe()), ty);
        group.accumulators.push((col, accumulator));
        Ok(col)
    }

    /// The call's result from accumulators added to `group`; none if it needs the whole group.
    pub(super) fn accumulated(&mut self, group: &mut Group, call: &Call) -> Result<Option<Expr>> {
        let name = call.name.as_str();
        let ignores_repeats = matches!(
            name,
            "min" | "max" | "bool_and" | "bool_or" | "bit_and" | "bit_or"
        );
        if call.is_distinct && !ignores_repeats {
            return Ok(None);
        }
        let sql = match (name, &call.arguments[..]) {
            ("count_star" | "count", []) if call.filter.is_none() => Some(group.rows().to_string()),
            ("count_star" | "count", []) => {
                Some(self.count_where(group, call, "true")?.to_string())
            }
            (_, [x]) => self.of_one(group, call, x)?,
            (_, [y, x]) => self.of_two(group, call, y, x)?,
            _ => None,
        };
        Ok(sql.map(|sql| {
            let read = group
                .accumulators
                .iter()
                .map(|(col, _)| *col)
                .filter(|col| sql.contains(&col.to_string()));
            let is_plain = read.clone().any(|col| {
                sql == col.to_string() && self.graph.ty(col) == self.graph.ty(call.output)
            });
            Expr::over(
                if is_plain {
                    sql.clone()
                } else {
                    format!("CAST({sql} AS {})", self.graph.ty(call.output))
                },
                read,
            )
        }))
    }

    fn of_one(&mut self, group: &mut Group, call: &Call, x: &Expr) -> Result<Option<String>> {
        let name = call.name.as_str();
        let argument = self.define(&mut group.input, x.clone())?;
        let (input, result) = (self.graph.column(argument), self.graph.column(call.output));
        let is_exact =
            (input.is_integer() && input.ty != "UHUGEINT") || input.decimal_scale().is_some();
        let as_double = format!("CAST({x} AS DOUBLE)");
        Ok(Some(match name {
            "count" if call.filter.is_some() => self
                .count_where(group, call, &format!("({x}) IS NOT NULL"))?
                .to_string(),
            "count" => self
                .accumulator(group, Accumulator::Count(argument))?
                .to_string(),
            "sum" | "avg" | "mean" if is_exact && (name == "sum" || result.ty == "DOUBLE") => {
                let x = self.counted_value(group, call, &x.sql, "true")?;
                let (n, sum) = (
                    self.accumulator(group, Accumulator::Count(x))?,
                    self.accumulator(group, Accumulator::Sum(x))?,
                );
                // One division of whole numbers, so that the mean of 0.1 and 0.3 equals 0.2.
                let unit = format!("1e{}", input.decimal_scale().unwrap_or(0));
                let mean = format!("round(CAST({sum} AS DOUBLE) * {unit}) / ({n} * {unit})");
                format!(
                    "CASE WHEN {n} > 0 THEN {} END",
                    if name == "sum" { sum.to_string() } else { mean }
                )
            }
            "sum" | "fsum" | "kahan_sum" | "sumkahan" | "avg" | "mean" | "favg"
                if result.ty == "DOUBLE" =>
            {
                let x = self.counted_value(group, call, &as_double, "true")?;
                let (n, sum) = (
                    self.accumulator(group, Accumulator::Count(x))?,
                    self.accumulator(group, Accumulator::ExactSum(x))?,
                );
                let divisor = if name.contains("sum") {
                    String::new()
                } else {
                    format!(" / {n}")
                };
                format!("CASE WHEN {n} > 0 THEN _duckstring_exact_value({sum}){divisor} END")
            }
            "var_pop" | "var_samp" | "variance" | "stddev_pop" | "stddev_samp" | "stddev" => {
                let x = self.counted_value(group, call, &as_double, "true")?;
                let Moments { n, xx, .. } = self.moments(group, x, x)?;
                let variance = match name.ends_with("_pop") {
                    true => format!("CASE WHEN {n} > 1 THEN {xx} / {n} WHEN {n} = 1 THEN 0 END"),
                    false => format!("CASE WHEN {n} > 1 THEN {xx} / ({n} - 1) END"),
                };
                if name.starts_with("std") {
                    format!("sqrt({variance})")
                } else {
                    variance
                }
            }
            "count_if" | "countif" | "bool_and" | "bool_or" => {
                let n = self.count_where(group, call, &format!("({x}) IS NOT NULL"))?;
                let trues = self.count_where(group, call, &format!("CAST({x} AS BOOLEAN)"))?;
                let result = match name {
                    "bool_and" => format!("{trues} = {n}"),
                    "bool_or" => format!("{trues} > 0"),
                    _ => trues.to_string(),
                };
                format!("CASE WHEN {n} > 0 THEN {result} END")
            }
            "bit_xor" | "bit_and" | "bit_or" if input.is_integer() => {
                let of = self.counted_value(group, call, &x.sql, "true")?;
                let bits = if name == "bit_xor" {
                    Accumulator::Xor(of)
                } else {
                    Accumulator::Bits {
                        all: name == "bit_and",
                        of,
                    }
                };
                let (n, bits) = (
                    self.accumulator(group, Accumulator::Count(of))?,
                    self.accumulator(group, bits)?,
                );
                format!("CASE WHEN {n} > 0 THEN {bits} END")
            }
            "product" => {
                let x = self.counted_value(group, call, &as_double, "true")?;
                let n = self.accumulator(group, Accumulator::Count(x))?;
                self.accumulator(group, Accumulator::Divisions(x))?;
                format!(
                    "CASE WHEN {n} > 0 THEN {} END",
                    self.accumulator(group, Accumulator::Product(x))?
                )
            }
            "min" | "max" if self.is_plainly_ordered(argument) => {
                let of = self.counted_value(group, call, &x.sql, "true")?;
                self.accumulator(
                    group,
                    Accumulator::Extreme {
                        greatest: name == "max",
                        of,
                    },
                )?
                .to_string()
            }
            _ => return Ok(None),
        }))
    }

    fn of_two(
        &mut self,
        group: &mut Group,
        call: &Call,
        y: &Expr,
        x: &Expr,
    ) -> Result<Option<String>> {
        let name = call.name.as_str();
        let both = format!("({x}) IS NOT NULL AND ({y}) IS NOT NULL");
        if matches!(
            name,
            "arg_min" | "argmin" | "min_by" | "arg_max" | "argmax" | "max_by"
        ) {
            let (value, by) = (
                self.define(&mut group.input, y.clone())?,
                self.define(&mut group.input, x.clone())?,
            );
            if call.is_ordered || !self.is_plainly_ordered(by) || !self.is_plainly_ordered(value) {
                return Ok(None);
            }
            let (greatest, by) = (
                name.contains("max"),
                self.counted_value(group, call, &x.sql, &both)?,
            );
            self.accumulator(group, Accumulator::Extreme { greatest, of: by })?;
            return Ok(Some(
                self.accumulator(
                    group,
                    Accumulator::AtExtreme {
                        greatest,
                        value,
                        by,
                    },
                )?
                .to_string(),
            ));
        }
        if !(name == "corr" || name.starts_with("covar_") || name.starts_with("regr_")) {
            return Ok(None);
        }
        let x = self.counted_value(group, call, &format!("CAST({x} AS DOUBLE)"), &both)?;
        let y = self.counted_value(group, call, &format!("CAST({y} AS DOUBLE)"), &both)?;
        let Moments {
            n,
            mean_x,
            mean_y,
            xx,
            yy,
            xy,
        } = self.moments(group, x, y)?;
        let (nan, correlation) = (
            "CAST('nan' AS DOUBLE)",
            format!("{xy} / sqrt({xx}) / sqrt({yy})"),
        );
        let result = match name {
            "regr_count" => return Ok(Some(n.to_string())),
            "covar_pop" => format!("{xy} / {n}"),
            "covar_samp" => format!("CASE WHEN {n} > 1 THEN {xy} / ({n} - 1) END"),
            "corr" => format!("CASE WHEN {xx} = 0 OR {yy} = 0 THEN {nan} ELSE {correlation} END"),
            "regr_avgx" => mean_x,
            "regr_avgy" => mean_y,
            "regr_sxx" => xx,
            "regr_syy" => yy,
            "regr_sxy" => xy,
            "regr_slope" => format!("CASE WHEN {xx} = 0 THEN {nan} ELSE {xy} / {xx} END"),
            "regr_intercept" => {
                format!("CASE WHEN {xx} <> 0 THEN {mean_y} - {xy} / {xx} * {mean_x} END")
            }
            "regr_r2" => format!(
                "CASE WHEN {xx} = 0 THEN NULL WHEN {yy} = 0 THEN 1 ELSE pow({correlation}, 2) END"
            ),
            _ => return Ok(None),
        };
        Ok(Some(format!("CASE WHEN {n} > 0 THEN {result} END")))
    }

    fn moments(&mut self, group: &mut Group, x: Col, y: Col) -> Result<Moments> {
        let n = self.accumulator(group, Accumulator::Count(x))?;
        let (sum_x, sum_y) = (
            self.accumulator(group, Accumulator::ExactSum(x))?,
            self.accumulator(group, Accumulator::ExactSum(y))?,
        );
        let mut centred = |a, b, sum_a, sum_b| -> Result<String> {
            let dot = self.accumulator(group, Accumulator::ExactDot(a, b))?;
            Ok(format!(
                "_duckstring_exact_comoment({n}, {dot}, {sum_a}, {sum_b})"
            ))
        };
        let mean = |sum| format!("(_duckstring_exact_value({sum}) / {n})");
        let (xx, yy, xy) = (
            centred(x, x, sum_x, sum_x)?,
            centred(y, y, sum_y, sum_y)?,
            centred(x, y, sum_x, sum_y)?,
        );
        Ok(Moments {
            n,
            mean_x: mean(sum_x),
            mean_y: mean(sum_y),
            xx,
            yy,
            xy,
        })
    }

    /// A column that holds `value` in the rows that pass the call's filter and `test`, else NULL.
    fn counted_value(
        &mut self,
        group: &mut Group,
        call: &Call,
        value: &str,
        test: &str,
    ) -> Result<Col> {
        let sql = match (&call.filter, test) {
            (None, "true") => value.to_string(),
            (None, test) => format!("CASE WHEN {test} THEN {value} END"),
            (Some(filter), test) => format!("CASE WHEN ({filter}) AND {test} THEN {value} END"),
        };
        let read = call
            .whole
            .columns
            .iter()
            .copied()
            .filter(|col| sql.contains(&col.to_string()));
        self.define(&mut group.input, Expr::over(sql.clone(), read))
    }

    fn count_where(&mut self, group: &mut Group, call: &Call, test: &str) -> Result<Col> {
        let counted = self.counted_value(group, call, "true", test)?;
        self.accumulator(group, Accumulator::Count(counted))
    }

    /// Whether `<` orders the column as `min` does, and `CASE` can choose between its values.
    fn is_plainly_ordered(&self, col: Col) -> bool {
        !self.graph.column(col).is_nested()
            && !self.graph.may_collate(col)
            && self.graph.ty(col) != super::NULL_TYPE
    }
}
