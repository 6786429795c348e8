//! Works round DuckDB 1.5, which works out a cast's least and greatest value as if in UTC when it
//! gives a date or a time a zone. A condition near those values is then decided wrongly, and a
//! small change is far more often near them than a whole table.

use serde_json::Value;

use super::Catalog;
use super::ast;
use crate::error::Result;
use crate::ir::{Col, Columns, Expr, Plan, Rel, Symbols};
use crate::sql::{list, literal};

/// Fences off the dates and times that reach such a cast, so that DuckDB knows no bounds for them.
/// Returns whether a column is cast, so that the query as it is written may be decided wrongly.
pub fn hide_bounds_from_zoned_casts(catalog: &dyn Catalog, plan: &mut Plan) -> Result<bool> {
    let is_utc = |zone: String| ["UTC", "Etc/UTC"].contains(&&*zone);
    if !catalog.version().starts_with("v1.5.") || catalog.setting("TimeZone").is_none_or(is_utc) {
        return Ok(false);
    }
    let symbols = &plan.symbols;
    let is_temporal = |col| symbols.ty(col).contains("DATE") || symbols.ty(col).contains("TIME");
    let graph = plan.root.graph();
    let mut exposed = Vec::from_iter(graph.iter().flat_map(|rel| rel.op.expressions()).cloned());
    exposed.retain(|expr| expr.as_column().is_none() && expr.columns().any(is_temporal));
    if exposed.is_empty() {
        return Ok(false);
    }
    let bound = exposed.iter().map(|expr| bound_plan(symbols, expr));
    let mut bound = catalog
        .evaluate(&format!("SELECT {}", list(bound)))?
        .into_iter();
    let mut casts_column = false;
    exposed.retain(|_| {
        let json = bound.next().flatten().unwrap_or_default();
        let plan: Value = serde_json::from_str(&json).unwrap_or_default();
        let mut casts = ast::objects(&plan);
        casts.retain(|node| gives_zone(node));
        casts_column |= casts.iter().any(|cast| reads_column(cast));
        plan.is_null() || plan["error"] == true || !casts.is_empty()
    });
    plan.root = plan.root.rewrite(|rel| {
        let expressions = rel.op.expressions();
        expressions.iter().find(|it| exposed.contains(it))?;
        let mut op = rel.op.clone();
        for expr in op.expressions_mut() {
            if exposed.contains(expr) {
                let temporal = |part: &Expr| part.as_column().filter(|col| is_temporal(*col));
                *expr = expr.replaced(&mut |part| temporal(part).map(Expr::fenced));
            }
        }
        Some(Rel::giving(op, rel.inputs.clone(), rel.columns.clone()))
    });
    Ok(casts_column)
}

/// SQL for the JSON of `expr` once DuckDB has bound it, which shows its implicit casts.
fn bound_plan(symbols: &Symbols, expr: &Expr) -> String {
    let null = |col: Col| format!("{} AS {col}", Expr::null(symbols.ty(col)));
    let row = list(Columns::from_iter(expr.columns()).into_iter().map(null));
    let select = literal(&format!("SELECT {expr} FROM (SELECT {row})"));
    sql!("CAST(json_serialize_plan({select}) AS VARCHAR)")
}

fn reads_column(node: &Value) -> bool {
    let is_column = |it: &Value| it["type"] == "BOUND_REF" || it["type"] == "BOUND_COLUMN_REF";
    ast::objects(node).into_iter().any(is_column)
}

fn gives_zone(node: &Value) -> bool {
    let to = &node["return_type"]["id"];
    let from = &node["child"]["return_type"]["id"];
    node["expression_class"] == "BOUND_CAST"
        && (to == "TIME WITH TIME ZONE" || to == "TIMESTAMP WITH TIME ZONE" && from == "DATE")
}
