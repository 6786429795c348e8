//! Writes the window query that `trickle_accumulate` stands for.

use serde_json::Value;

use super::join_query::refuse_repeated_names;
use crate::error::Result;
use crate::frontend::ast;
use crate::frontend::parse::{parse_expression, render_expression};
use crate::session::{self, Session};
use crate::sql::{Column, Query, clause, find, ident, join, labels, list, user_columns};

const KNOWN: &str = "count(), sum(x), min(x), max(x), product(x), first(x), lag(x), lag(x, n), ema(x, alpha), \
    tema(x, lambda) and convolution(x, [k1, …])";
const MAX_KERNEL: usize = 200;

pub struct Scan {
    /// What follows `FROM`.
    pub source: String,
    pub along: Vec<String>,
    pub by: Vec<String>,
    /// What breaks ties in `along`; empty for all the other columns.
    pub key: Vec<String>,
    /// Each output's name and metric.
    pub metrics: Vec<(String, String)>,
}

impl Scan {
    pub fn query(&self, session: &Session) -> Result<String> {
        let columns = user_columns(session.describe(&Query::relation(&self.source))?);
        let resolve = |argument: &str, names: &[String]| -> Result<Vec<&Column>> {
            let unknown = |name| {
                error!(
                    "the {argument} column {name} is not among the source's ({})",
                    labels(&columns)
                )
            };
            names
                .iter()
                .map(|name| find(&columns, name).ok_or_else(|| unknown(name)))
                .collect()
        };
        let (along, by) = (resolve("along", &self.along)?, resolve("by", &self.by)?);
        let mut ties = resolve("pk", &self.key)?;
        ties.extend(columns.iter().filter(|_| self.key.is_empty()));
        ties.retain(|column| !along.contains(column) && !by.contains(column));
        let term = |column: &&Column| format!("{} ASC NULLS LAST", column.quoted());
        let order = Vec::from_iter(along.iter().chain(&ties).map(term));
        let mut items = vec!["*".to_string()];
        for (name, text) in &self.metrics {
            let value = metric(session, text, along[0])
                .map_err(|error| error.about(format!("metric {name}")))?;
            items.push(format!("{value} AS {}", ident(name)));
        }
        let by = Vec::from_iter(by.into_iter().map(Column::quoted));
        let partition = clause("PARTITION BY", &by);
        let query = format!(
            "SELECT {}\nFROM {}\nWINDOW so_far AS ({partition} {} ROWS UNBOUNDED PRECEDING)",
            list(items),
            self.source,
            clause("ORDER BY", &order)
        );
        refuse_repeated_names(session, &query, "give the metric another name")?;
        Ok(query)
    }
}

fn metric(session: &Session, text: &str, along: &Column) -> Result<String> {
    let call = parse_expression(session, text)?;
    let is_bare = call["filter"].is_null()
        && call["distinct"] != true
        && ast::items(&call["order_bys"], "orders").is_empty();
    let name = (ast::class(&call) == "FUNCTION" && is_bare).then(|| ast::function_name(&call));
    let name = name.unwrap_or_default();
    let nodes = ast::arguments(&call);
    let arguments = nodes.iter().map(|node| render_expression(session, node));
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let parameter =
        |what: &str, is_valid: &dyn Fn(&[f64]) -> bool| match numbers(session, nodes[1])? {
            Some(values) if is_valid(&values) => Ok(values),
            _ => bail!("the second argument of {name} must be {what}"),
        };
    Ok(match (name.as_str(), &arguments[..]) {
        ("count" | "count_star", []) => sql!("count(*) OVER so_far"),
        ("count" | "sum" | "min" | "max" | "product" | "lag", [x]) => {
            format!("system.main.{name}({x}) OVER so_far")
        }
        ("first", [x]) => sql!("first_value({x} IGNORE NULLS) OVER so_far"),
        ("lag", [x, _]) => {
            let rows = parameter(
                "a whole number, 0 or more",
                &|n| matches!(n, [n] if *n >= 0.0 && n.fract() == 0.0 && *n < 1e15),
            )?;
            sql!("lag({x}, {}) OVER so_far", rows[0])
        }
        ("ema", [x, _]) => {
            let alpha = parameter(
                "a number above 0 and at most 1",
                &|a| matches!(a, [a] if *a > 0.0 && *a <= 1.0),
            )?;
            format!(
                "_duckstring_ema(CAST({x} AS DOUBLE), {:e}) OVER so_far",
                alpha[0]
            )
        }
        ("tema", [x, _]) => {
            let lambda = parameter("a number, 0 or more", &|l| matches!(l, [l] if *l >= 0.0))?[0];
            let (time, units_per_second) = distance(along)?;
            format!(
                "_duckstring_tema(CAST({x} AS DOUBLE), CAST({time} AS DOUBLE), {:e}) OVER so_far",
                lambda / units_per_second
            )
        }
        ("convolution", [x, _]) => {
            let kernel = parameter(&format!("a list of 1 to {MAX_KERNEL} numbers"), &|k| {
                (1..=MAX_KERNEL).contains(&k.len())
            })?;
            let term = |(at, weight)| {
                sql!(
                    "{weight:e} * coalesce(lag(CAST({x} AS DOUBLE), {}) OVER so_far, 0)",
                    kernel.len() - 1 - at
                )
            };
            sql!(
                "CASE WHEN count(*) OVER so_far >= {} THEN {} END",
                kernel.len(),
                join(kernel.iter().enumerate().map(term), " + ")
            )
        }
        _ => bail!("{text} is not a metric; the metrics are {KNOWN}"),
    })
}

/// `along` as a number, and how many of its units make one of `lambda`'s. Times go in
/// microseconds, which a DOUBLE holds exactly.
fn distance(along: &Column) -> Result<(String, f64)> {
    if along.is_number() {
        return Ok((along.quoted(), 1.0));
    }
    let is_kind = |kind| along.ty.starts_with(kind);
    if along.is_nested() || !["DATE", "TIME", "INTERVAL"].into_iter().any(is_kind) {
        bail!(
            "tema measures gaps in {}, which must be a number or a time, not {}",
            along.name,
            along.ty
        );
    }
    Ok((sql!("epoch_us({})", along.quoted()), 1e6))
}

/// The value of a constant that is a finite number or a list of them.
fn numbers(session: &Session, node: &Value) -> Result<Option<Vec<f64>>> {
    let sql = render_expression(session, node)?;
    let is_list = matches!(
        ast::function_name(node).as_str(),
        "list_value" | "array_value"
    ) || ast::kind(node) == "ARRAY_CONSTRUCTOR";
    let list = if is_list { sql } else { format!("[{sql}]") };
    let rows = session.probe_query(&format!("SELECT CAST({list} AS DOUBLE[])"));
    let Some(session::Value::List(values)) = rows.ok().and_then(|mut rows| rows.pop()?.0.pop())
    else {
        return Ok(None);
    };
    let finite = |value: &session::Value| value.as_double().filter(|it| it.is_finite());
    Ok(values.iter().map(finite).collect())
}
