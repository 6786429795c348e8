//! SQL text to parse trees and back, through DuckDB's own parser.

use serde::Deserialize;
use serde_json::{Value, json};

use super::ast;
use super::nested_joins::{make_printable, may_be_misread};
use crate::error::{Cause, Error, Result, no_rule, or_no_rule};

/// The longest query accepted, in bytes.
const MAX_QUERY_BYTES: usize = 1 << 20;
/// How deep a parse tree may nest. One level of SQL takes two to five of these.
const MAX_TREE_DEPTH: usize = 1500;

/// The modifiers of `*`, which DuckDB keeps in hash tables and lists in any order.
const HASHED_LISTS: [&str; 4] = [
    "exclude_list",
    "qualified_exclude_list",
    "rename_list",
    "replace_list",
];

/// [`select_tree`], bounded in length and fit to be compared and printed back.
pub fn parse_select(parser: &dyn Parser, text: &str) -> Result<Value> {
    if text.len() > MAX_QUERY_BYTES {
        bail!("the query is longer than {MAX_QUERY_BYTES} bytes; split it into several views");
    }
    let mut query = select_tree(parser, text)?;
    normalise(parser, &mut query)?;
    Ok(query)
}

/// Parses a single `SELECT` into its query node.
///
/// A valid query that has no parse tree, such as a `PIVOT` that finds its columns in the data,
/// fails with [`Cause::NoRule`](crate::error::Cause).
pub fn select_tree(parser: &dyn Parser, text: &str) -> Result<Value> {
    let mut tree = serialize(parser, text)?;
    if tree["error"] == true {
        if ast::text(&tree, "error_type") == "parser" {
            let message = ast::text(&tree, "error_message");
            return Err(Error::caused_by(
                Cause::Statement,
                format!("the query is not valid SQL: {message}"),
            ));
        }
        // Only a single query still parses once it is put in parentheses.
        let nested = serialize(
            parser,
            &format!("SELECT * FROM {}", parenthesised(parser, text)?),
        )?;
        if ast::text(&nested, "error_type") == "parser" {
            bail!("expected a single SELECT statement");
        }
        bail_no_rule!("a PIVOT without an IN list takes its columns from the data");
    }
    let count = ast::items(&tree, "statements").len();
    if count != 1 {
        bail!("expected a single SELECT statement, but found {count} statements");
    }
    Ok(tree["statements"][0]["node"].take())
}

/// The text of a query, fit to follow `FROM`.
pub fn parenthesised(parser: &dyn Parser, mut text: &str) -> Result<String> {
    // The parser tells whether a semicolon before a comment ends the query.
    let parsed = |text| Ok(or_no_rule(serialize(parser, text))?.unwrap_or_default());
    for (at, _) in text.match_indices(';') {
        let (query, rest) = (&text[..at], text[at + 1..].trim_start());
        if (rest.starts_with("--") || rest.starts_with("/*"))
            && parsed(rest)?["statements"] == json!([])
        {
            let tree: Result<Value> = parsed(query);
            if tree.map(|tree| tree["error_type"] != "parser" && tree["statements"] != json!([]))? {
                text = query;
                break;
            }
        }
    }
    let text = text.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    Ok(format!("(\n{text}\n)"))
}

/// Parses the text of an SQL view or macro, which DuckDB may have printed wrongly.
pub fn parse_definition(parser: &dyn Parser, text: &str) -> Result<Value> {
    let unreadable = || no_rule("DuckDB cannot read back the text of an SQL view or macro");
    match parse_select(parser, text) {
        Ok(query) if may_be_misread(&query) => Err(unreadable()),
        Err(error) if error.cause == Cause::Statement => Err(unreadable()),
        result => result,
    }
}

/// What the text of an SQL view or macro says, apart from how it is printed. When DuckDB 1.5 saves
/// one, it nests a long union and forgets `MATERIALIZED`.
pub fn meaning(parser: &dyn Parser, text: &str) -> Result<Value> {
    fn without_hints(node: &mut Value) {
        if let Some(fields) = node.as_object_mut() {
            fields.remove("materialized");
        }
        ast::members_mut(node).into_iter().for_each(without_hints);
    }
    let mut tree = or_no_rule(parse_definition(parser, text))?.unwrap_or_else(|| text.into());
    without_hints(&mut tree);
    Ok(tree)
}

/// Parses one scalar expression.
pub fn parse_expression(parser: &dyn Parser, text: &str) -> Result<Value> {
    let query = parse_select(parser, &format!("SELECT {text}"))?;
    match ast::items(&query, "select_list") {
        [only] if ast::is_only(&query, "select_list") => Ok(only.clone()),
        _ => bail!("expected one expression, but found: {text}"),
    }
}

fn render_queries(parser: &dyn Parser, queries: &[Value]) -> Result<Vec<String>> {
    if queries.is_empty() {
        return Ok(vec![]);
    }
    let mut trees = vec![];
    for query in queries {
        let mut tree =
            json!({"error": false, "statements": [{"node": query, "named_param_map": []}]});
        make_printable(&mut tree, &|| parse_expression(parser, "true"))?;
        trees.push(tree.to_string());
    }
    parser
        .deserialize(&trees)?
        .ok_or_else(|| no_rule("DuckDB cannot print this query back"))
}

pub fn render_query(parser: &dyn Parser, query: &Value) -> Result<String> {
    Ok(render_queries(parser, std::slice::from_ref(query))?.remove(0))
}

pub fn render_expressions(parser: &dyn Parser, expressions: &[Value]) -> Result<Vec<String>> {
    let query = |expression| ast::select(vec![ast::unaliased(expression)], None);
    let queries = render_queries(parser, &Vec::from_iter(expressions.iter().map(query)))?;
    Ok(queries
        .iter()
        .map(|query| query.trim_start_matches("SELECT ").into())
        .collect())
}

pub fn render_expression(parser: &dyn Parser, expression: &Value) -> Result<String> {
    Ok(render_expressions(parser, std::slice::from_ref(expression))?.remove(0))
}

fn serialize(parser: &dyn Parser, text: &str) -> Result<Value> {
    let json = &parser.serialize(text)?;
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

/// Drops source positions and arbitrary orders, so that equal expressions have equal trees.
fn normalise(parser: &dyn Parser, node: &mut Value) -> Result<()> {
    if let Some(fields) = node.as_object_mut() {
        fields.retain(|key, _| !key.starts_with("query_location"));
        for key in HASHED_LISTS {
            if let Some(Value::Array(items)) = fields.get_mut(key) {
                items.sort_by_cached_key(|item| item.get("key").unwrap_or(item).to_string());
            }
        }
    }
    // DuckDB 1.5 prints a DOUBLE literal as digits that would parse back as a DECIMAL.
    if ast::class(node) == "CONSTANT" && node["value"]["type"]["id"] == "DOUBLE" {
        let cast = format!("CAST('{}' AS DOUBLE)", node["value"]["value"]);
        ast::replace(node, parse_expression(parser, &cast)?);
        return Ok(());
    }
    ast::members_mut(node)
        .into_iter()
        .try_for_each(|member| normalise(parser, member))
}

/// DuckDB's parser, in both directions.
pub trait Parser {
    /// The JSON of `json_serialize_sql`.
    fn serialize(&self, text: &str) -> Result<String>;
    /// The SQL of each such JSON; `None` if DuckDB cannot print one.
    fn deserialize(&self, trees: &[String]) -> Result<Option<Vec<String>>>;
}
