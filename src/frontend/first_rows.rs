//! Works round DuckDB's `ORDER BY … LIMIT`, which skips row groups by counts that include deleted
//! rows, and so can miss live ones. A filter that it cannot fold keeps it from that.

use serde_json::Value;

use super::parse::{parse_expression, parse_select, render_query};
use super::{Catalog, ast};
use crate::error::{Result, or_no_rule};
use crate::sql::names;

/// `relation`, which is the query `tree` in parentheses, with that filter wherever it is needed.
pub fn guard_first_rows(catalog: &dyn Catalog, tree: &Value, relation: String) -> Result<String> {
    if !ast::objects(tree).into_iter().any(takes_first_rows) {
        return Ok(relation);
    }
    let (parser, mut guarded) = (catalog.parser(), tree.clone());
    guard(
        &mut guarded,
        &parse_expression(parser, qualified!("random() < 2"))?,
    );
    let printed = or_no_rule(render_query(parser, &guarded))?;
    let (Some(sql), Some(columns)) = (printed, catalog.probe(&format!("FROM {relation}"))?) else {
        return Ok(relation);
    };
    // The name of an unnamed subquery is its text.
    let named = format!("(FROM ({sql}) AS _duckstring_guarded({}))", names(&columns));
    let is_same = parse_select(parser, &sql).is_ok_and(|reread| reread == guarded)
        && catalog.probe(&format!("FROM {named}"))? == Some(columns);
    Ok(if is_same { named } else { relation })
}

fn takes_first_rows(node: &Value) -> bool {
    let is_limit = |modifier: &Value| ast::kind(modifier) == "LIMIT_MODIFIER";
    // DuckDB skips so only where the rows come straight from a scan. The filter would slow the rest.
    let is_grouped = !ast::items(node, "group_expressions").is_empty();
    let is_joined =
        ast::kind(&node["from_table"]) == "JOIN" && node["from_table"]["join_type"] == "INNER";
    ast::kind(node) == "SELECT_NODE"
        && !is_grouped
        && !is_joined
        && ast::is_ordered(node)
        && ast::items(node, "modifiers").iter().any(is_limit)
}

fn guard(node: &mut Value, filter: &Value) {
    for member in ast::members_mut(node) {
        guard(member, filter);
    }
    if takes_first_rows(node) {
        let mut terms = ast::terms(&node["where_clause"], "CONJUNCTION_AND");
        terms.push(filter.clone());
        node["where_clause"] = ast::conjunction("CONJUNCTION_AND", terms);
    }
}
