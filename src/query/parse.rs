//! SQL text to parse trees and back, through DuckDB's own parser.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{ast, no_rule};
use crate::error::{Result, bail};
use crate::session::Session;
use crate::sql::literal;

/// The longest query accepted, in bytes.
const MAX_QUERY_BYTES: usize = 1 << 20;
/// How deep a parse tree may nest. One level of SQL takes two to five of these.
const MAX_TREE_DEPTH: usize = 1500;

/// [`select_tree`], bounded in length and fit to be compared and printed back.
pub fn parse_select(session: &Session, text: &str) -> Result<Value> {
    if text.len() > MAX_QUERY_BYTES {
        bail!("the query is longer than {MAX_QUERY_BYTES} bytes; split it into several views");
    }
    let mut query = select_tree(session, text)?;
    normalise(session, &mut query)?;
    Ok(query)
}

/// Parses a single `SELECT` into its query node.
///
/// A valid query that has no parse tree, such as a `PIVOT` that finds its columns in the data,
/// fails with [`Cause::NoRule`](crate::error::Cause).
pub fn select_tree(session: &Session, text: &str) -> Result<Value> {
    let mut tree = serialize(session, text)?;
    if tree["error"] == true {
        if ast::text(&tree, "error_type") == "parser" {
            bail!(
                "the query is not valid SQL: {}",
                ast::text(&tree, "error_message")
            );
        }
        // Only a single query still parses once it is put in parentheses.
        let nested = serialize(
            session,
            &format!("SELECT * FROM {}", parenthesised(session, text)),
        )?;
        if ast::text(&nested, "error_type") == "parser" {
            bail!("expected a single SELECT statement");
        }
        return Err(no_rule(
            "a PIVOT without an IN list takes its columns from the data",
        ));
    }
    let count = ast::items(&tree, "statements").len();
    if count != 1 {
        bail!("expected a single SELECT statement, but found {count} statements");
    }
    Ok(tree["statements"][0]["node"].take())
}

/// The text of a query, fit to follow `FROM`.
pub fn parenthesised(session: &Session, text: &str) -> String {
    // The parser tells whether a semicolon before a comment ends the query.
    let is_end = |at: &usize| {
        let (query, rest) = (&text[..*at], text[at + 1..].trim_start());
        (rest.starts_with("--") || rest.starts_with("/*"))
            && serialize(session, rest).is_ok_and(|tree| tree["statements"] == json!([]))
            && serialize(session, query)
                .is_ok_and(|tree| tree["error_type"] != "parser" && tree["statements"] != json!([]))
    };
    let end = text.match_indices(';').map(|(at, _)| at).find(is_end);
    let text =
        text[..end.unwrap_or(text.len())].trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    format!("(\n{text}\n)")
}

/// Parses one scalar expression.
pub fn parse_expression(session: &Session, text: &str) -> Result<Value> {
    let query = parse_select(session, &format!("SELECT {text}"))?;
    match ast::items(&query, "select_list") {
        [only] if ast::is_only(&query, "select_list") => Ok(only.clone()),
        _ => bail!("expected one expression, but found: {text}"),
    }
}

/// Prints a query node.
pub fn render_query(session: &Session, query: &Value) -> Result<String> {
    let tree = json!({"error": false, "statements": [{"node": query, "named_param_map": []}]});
    let sql = format!(
        "SELECT json_deserialize_sql({})",
        literal(&tree.to_string())
    );
    let printed = session
        .probe_query(&sql)
        .ok()
        .and_then(|rows| Some(rows.first()?.text(0)?.to_string()));
    printed.ok_or_else(|| no_rule("DuckDB cannot print this query back"))
}

/// Prints an expression.
pub fn render_expression(session: &Session, expression: &Value) -> Result<String> {
    let query = render_query(
        session,
        &ast::select(vec![ast::unaliased(expression)], None),
    )?;
    Ok(query.trim_start_matches("SELECT ").to_string())
}

fn serialize(session: &Session, text: &str) -> Result<Value> {
    let row = session.query_row(&format!(
        "SELECT CAST(system.main.json_serialize_sql({}) AS VARCHAR)",
        literal(text)
    ))?;
    let json = row.text(0).unwrap_or_default();
    if depth(json) > MAX_TREE_DEPTH {
        bail!("the query nests too deeply; split it into several views");
    }
    let mut reader = serde_json::Deserializer::from_str(json);
    reader.disable_recursion_limit();
    Value::deserialize(&mut reader).map_err(|_| no_rule("it has a number too large for a DOUBLE"))
}

/// The deepest nesting in a JSON text, found without recursion.
fn depth(json: &str) -> usize {
    let (mut open, mut deepest, mut in_string) = (0usize, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => open += 1,
            b'}' | b']' if !in_string => open = open.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}

/// Drops source positions, so that equal expressions have equal trees.
fn normalise(session: &Session, node: &mut Value) -> Result<()> {
    if let Some(fields) = node.as_object_mut() {
        fields.retain(|key, _| !key.starts_with("query_location"));
    }
    // DuckDB 1.5 prints a DOUBLE literal as digits that would parse back as a DECIMAL.
    if ast::class(node) == "CONSTANT" && node["value"]["type"]["id"] == "DOUBLE" {
        let cast = format!("CAST('{}' AS DOUBLE)", node["value"]["value"]);
        ast::replace(node, parse_expression(session, &cast)?);
        return Ok(());
    }
    ast::members_mut(node)
        .into_iter()
        .try_for_each(|member| normalise(session, member))
}
