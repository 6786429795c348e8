//! Window functions: one stage for each way the query partitions its rows.

use serde_json::Value;

use super::Lowering;
use super::aggregate::unique;
use super::expressions::rebuild;
use super::modifiers::direction;
use super::scope::Scope;
use super::select::Clauses;
use crate::error::Result;
use crate::query::ir::{Col, Expr, Operator, Ordering, Rel, Resume, WindowCall};
use crate::query::{ast, no_rule};
use crate::sql::{clause, ident, list};

/// Each partition keeps this many rows at most for frames that look back.
const MAX_LOOKBACK: u64 = 1000;

type Calls = Vec<(Col, WindowCall)>;

/// The calls found so far.
#[derive(Default)]
struct Windows {
    partitions: Vec<(Vec<Col>, Calls)>,
    /// Results that are computed from those of other calls.
    derived: Vec<(Col, Expr)>,
}

impl Lowering<'_> {
    /// Adds the clauses' window functions to `rel` and leaves the clauses referring to them.
    pub(super) fn windows(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        clauses: &mut Clauses,
        domain: &[Col],
    ) -> Result<()> {
        let mut windows = Windows::default();
        for expr in clauses.expressions() {
            self.extract_windows(expr, rel, scope, domain, &mut windows)?;
        }
        for (keys, calls) in windows.partitions {
            *rel = self
                .graph
                .add_stage(rel.clone(), Operator::Window { keys, calls });
        }
        rebuild(rel, |rel| rel.map(windows.derived));
        Ok(())
    }

    fn extract_windows(
        &mut self,
        node: &mut Value,
        rel: &mut Rel,
        scope: &Scope,
        domain: &[Col],
        windows: &mut Windows,
    ) -> Result<()> {
        if ast::class(node) != "WINDOW" {
            return ast::children_mut(node)
                .into_iter()
                .try_for_each(|child| self.extract_windows(child, rel, scope, domain, windows));
        }
        // In DuckDB 1.5 the other kinds are not in the catalog, so ruling out a macro is slow.
        let is_named = matches!(ast::kind(node), "WINDOW_AGGREGATE" | "WINDOW_FUNCTION");
        if is_named && self.lookups.user_macro(node)?.is_some() {
            return Err(no_rule(
                "a macro used as a window function has no delta rule",
            ));
        }
        let mut keys = domain.to_vec();
        for key in ast::items(node, "partitions") {
            keys.push(self.column_for(rel, scope, key)?);
        }
        keys.sort();
        let keys = unique(keys);
        let mut call = self.window_call(node, rel, scope)?;
        let is_running = call.resume == Some(Resume::Fold);
        let col = match (call.function.as_str(), &call.arguments[..]) {
            ("avg" | "mean", [x]) if is_running => {
                let part = |function, resume| {
                    WindowCall::new(
                        function,
                        vec![x.clone()],
                        call.order.clone(),
                        call.frame.clone(),
                        Some(resume),
                    )
                };
                let sum = self.add_call(windows, &keys, part("sum", Resume::Fold))?;
                let n = self.add_call(windows, &keys, part("count", Resume::Count))?;
                let unit = format!("1e{}", self.graph.column(sum).decimal_scale().unwrap_or(0));
                let total = if self.graph.column(sum).is_float() {
                    sum.to_string()
                } else {
                    format!("round(CAST({sum} AS DOUBLE) * {unit})")
                };
                let mean = self
                    .graph
                    .new_column(self.graph.readable(&call.head.sql), "DOUBLE");
                windows.derived.push((
                    mean,
                    Expr::over(format!("{total} / ({n} * {unit})"), [sum, n]),
                ));
                mean
            }
            ("_duckstring_tema", [x, time, _]) if is_running => {
                let when_present = Expr::around(
                    format!("CASE WHEN {x} IS NOT NULL THEN {time} END"),
                    &[x, time],
                );
                let time = self.define(rel, when_present)?.into();
                let last = WindowCall::new(
                    "max",
                    vec![time],
                    call.order.clone(),
                    call.frame.clone(),
                    Some(Resume::Fold),
                );
                call.resume = Some(Resume::TimedFold(self.add_call(windows, &keys, last)?));
                self.add_call(windows, &keys, call)?
            }
            _ => self.add_call(windows, &keys, call)?,
        };
        ast::replace(node, ast::column(col));
        Ok(())
    }

    fn add_call(&mut self, windows: &mut Windows, keys: &[Col], call: WindowCall) -> Result<Col> {
        let at = windows
            .partitions
            .iter()
            .position(|(known, _)| known == keys)
            .unwrap_or_else(|| {
                windows.partitions.push((keys.to_vec(), vec![]));
                windows.partitions.len() - 1
            });
        let (calls, sql) = (&mut windows.partitions[at].1, call.sql(&[]));
        if let Some((col, _)) = calls.iter().find(|(_, known)| known.sql(&[]) == sql) {
            return Ok(*col);
        }
        let ty = self.type_of(&Expr::over(sql, call.reads()))?;
        let label = self.graph.readable(&call.head.sql).replacen(
            &ident(&call.function),
            call.function.trim_start_matches("_duckstring_"),
            1,
        );
        let col = self.graph.new_column(label, ty);
        calls.push((col, call));
        Ok(col)
    }

    fn window_call(&mut self, node: &Value, rel: &mut Rel, scope: &Scope) -> Result<WindowCall> {
        let function = ast::function_name(node);
        let mut arguments = vec![];
        for argument in ast::arguments(node) {
            arguments.push(self.operand(rel, scope, argument)?);
        }
        let order = self.orderings(ast::items(node, "orders"), rel, scope)?;
        let inner_order = self.orderings(ast::items(node, "arg_orders"), rel, scope)?;
        let filter = Some(&node["filter_expr"]).filter(|filter| !filter.is_null());
        let filter = filter
            .map(|filter| self.operand(rel, scope, filter))
            .transpose()?;
        let (is_distinct, ignores_nulls) = (node["distinct"] == true, node["ignore_nulls"] == true);

        let sql = format!(
            "{}({}{}{}{}){}",
            ident(&function),
            if is_distinct { "DISTINCT " } else { "" },
            list(&arguments),
            if inner_order.is_empty() {
                String::new()
            } else {
                format!(" {}", clause("ORDER BY", &inner_order))
            },
            if ignores_nulls { " IGNORE NULLS" } else { "" },
            filter
                .as_ref()
                .map(|filter| format!(" FILTER (WHERE {filter})"))
                .unwrap_or_default(),
        );
        let ordered_by = Expr::over("", inner_order.iter().map(|term| term.col));
        let head = Expr::around(
            sql,
            &arguments
                .iter()
                .chain(&filter)
                .chain([&ordered_by])
                .collect::<Vec<_>>(),
        );
        let frame = self.frame(node, rel, scope)?;
        let is_bare = !is_distinct && filter.is_none() && inner_order.is_empty();
        let resume = self
            .resume(node, &arguments, is_bare)
            .filter(|_| !order.is_empty());
        Ok(WindowCall {
            function,
            arguments,
            head,
            order,
            frame,
            resume,
        })
    }

    fn orderings(
        &mut self,
        terms: &[Value],
        rel: &mut Rel,
        scope: &Scope,
    ) -> Result<Vec<Ordering>> {
        let ordering = |term: &Value| {
            Ok(Ordering {
                col: self.column_for(rel, scope, &term["expression"])?,
                direction: direction(term),
            })
        };
        terms.iter().map(ordering).collect()
    }

    fn frame(&mut self, node: &Value, rel: &mut Rel, scope: &Scope) -> Result<Expr> {
        let (start, end) = (ast::text(node, "start"), ast::text(node, "end"));
        let exclusion = match ast::text(node, "exclude_clause") {
            "" | "NO_OTHER" => String::new(),
            other => format!(" EXCLUDE {}", other.replace('_', " ")),
        };
        if (start, end, exclusion.as_str()) == ("UNBOUNDED_PRECEDING", "CURRENT_ROW_RANGE", "") {
            return Ok(Expr::default());
        }
        let unit = ["RANGE", "GROUPS"]
            .into_iter()
            .find(|unit| start.ends_with(unit) || end.ends_with(unit))
            .unwrap_or("ROWS");
        let mut bounds = vec![];
        for (bound, distance) in [(start, &node["start_expr"]), (end, &node["end_expr"])] {
            let side = if bound.contains("PRECEDING") {
                "PRECEDING"
            } else {
                "FOLLOWING"
            };
            bounds.push(match bound.split('_').next() {
                Some("UNBOUNDED") => Expr::constant(format!("UNBOUNDED {side}")),
                Some("CURRENT") => Expr::constant("CURRENT ROW"),
                _ => {
                    let distance = self.operand(rel, scope, distance)?;
                    Expr::around(format!("({distance}) {side}"), &[&distance])
                }
            });
        }
        Ok(Expr::around(
            format!("{unit} BETWEEN {} AND {}{exclusion}", bounds[0], bounds[1]),
            &[&bounds[0], &bounds[1]],
        ))
    }

    /// How the call continues past a partition's last row, if it can.
    fn resume(&self, node: &Value, arguments: &[Expr], is_bare: bool) -> Option<Resume> {
        let function = ast::function_name(node);
        let (start, end) = (ast::text(node, "start"), ast::text(node, "end"));
        let ignores_nulls = node["ignore_nulls"] == true;
        let lookback = |rows: i64| {
            u64::try_from(rows)
                .ok()
                .filter(|rows| *rows <= MAX_LOOKBACK)
                .map(Resume::Lookback)
        };
        if !matches!(ast::text(node, "exclude_clause"), "" | "NO_OTHER")
            || !ast::items(node, "arg_orders").is_empty()
        {
            return None;
        }
        match function.as_str() {
            "row_number" | "rank" => return Some(Resume::Rank),
            "dense_rank" | "rank_dense" => return Some(Resume::DenseRank),
            "lag" if !ignores_nulls => {
                return lookback(
                    ast::arguments(node)
                        .get(1)
                        .map_or(Some(1), |rows| ast::integer(rows))?,
                );
            }
            "lag" | "lead" | "ntile" | "percent_rank" | "cume_dist" | "fill" => return None,
            _ => {}
        }
        if start == "EXPR_PRECEDING_ROWS" && end == "CURRENT_ROW_ROWS" {
            return lookback(ast::integer(&node["start_expr"])?);
        }
        if start != "UNBOUNDED_PRECEDING"
            || !matches!(end, "CURRENT_ROW_ROWS" | "CURRENT_ROW_RANGE")
            || !is_bare
        {
            return None;
        }
        let argument = arguments.first().and_then(Expr::as_column);
        let is_simple = argument
            .is_some_and(|col| !self.graph.column(col).is_nested() && !self.graph.may_collate(col));
        let is_number = argument.is_some_and(|col| self.graph.column(col).is_number());
        match function.as_str() {
            "count" | "count_star" => Some(Resume::Count),
            "sum" | "avg" | "mean" | "product" | "_duckstring_ema" | "_duckstring_tema"
                if is_number =>
            {
                Some(Resume::Fold)
            }
            "min" | "max" | "bool_and" | "bool_or" if is_simple && arguments.len() == 1 => {
                Some(Resume::Fold)
            }
            "first" | "first_value" if is_simple && ignores_nulls => Some(Resume::Fold),
            _ => None,
        }
    }
}
