//! DuckDB's parse tree, as `json_serialize_sql` gives it, with the differences between
//! DuckDB versions smoothed over.

use serde_json::{Value, json};

use crate::error::Result;
use crate::ir::Col;

/// The text under `key`; empty when there is none.
pub fn text<'a>(node: &'a Value, key: &str) -> &'a str {
    node[key].as_str().unwrap_or_default()
}

/// The array under `key`; empty when there is none.
pub fn items<'a>(node: &'a Value, key: &str) -> &'a [Value] {
    node[key].as_array().map_or(&[], Vec::as_slice)
}

pub fn strings(node: &Value, key: &str) -> Vec<String> {
    let strings = items(node, key).iter().filter_map(Value::as_str);
    strings.map(String::from).collect()
}

pub fn class(node: &Value) -> &str {
    text(node, "class")
}

pub fn kind(node: &Value) -> &str {
    text(node, "type")
}

pub fn function_name(call: &Value) -> String {
    text(call, "function_name").to_ascii_lowercase()
}

fn parts(node: &Value, keys: [&str; 3]) -> Vec<String> {
    let path = strings(&node["qualified_name"], "path");
    let parts = if path.is_empty() {
        keys.map(|key| text(node, key).to_string()).to_vec()
    } else {
        path
    };
    parts.into_iter().filter(|part| !part.is_empty()).collect()
}

/// The name of a function as written, qualifiers first.
pub fn function_path(call: &Value) -> Vec<String> {
    parts(call, ["catalog", "schema", "function_name"])
}

/// The name of a table as written, qualifiers first.
pub fn table_path(table: &Value) -> Vec<String> {
    parts(table, ["catalog_name", "schema_name", "table_name"])
}

/// The arguments of a call, each with its name if it has one.
pub fn named_arguments(call: &Value) -> Vec<(&str, &Value)> {
    if call["arguments"].is_array() {
        let arguments = items(call, "arguments").iter();
        return arguments
            .map(|a| (text(a, "name"), &a["expression"]))
            .collect();
    }
    let trailing = [&call["offset_expr"], &call["default_expr"]];
    let arguments = items(call, "children")
        .iter()
        .chain(trailing.into_iter().filter(|a| !a.is_null()));
    arguments.map(|a| (text(a, "alias"), a)).collect()
}

pub fn arguments(call: &Value) -> Vec<&Value> {
    named_arguments(call)
        .into_iter()
        .map(|(_, argument)| argument)
        .collect()
}

/// Turns `x.f(y)` into `f(x, y)`.
pub fn unchain(call: &mut Value, receiver: Value) {
    call["schema"] = json!("");
    call["catalog"] = json!("");
    let (key, receiver) = if call["qualified_name"].is_object() {
        call["qualified_name"]["path"] = json!([call["function_name"]]);
        ("arguments", json!({"name": "", "expression": receiver}))
    } else {
        ("children", receiver)
    };
    let rest = items(call, key).iter().cloned();
    call[key] = std::iter::once(receiver).chain(rest).collect();
}

/// Whether it is one of the functions that name a field after the column that they are given.
pub fn names_fields(call: &Value) -> bool {
    let names = [
        "struct_pack",
        "struct_insert",
        "struct_update",
        "union_value",
    ];
    names.contains(&function_name(call).as_str())
}

/// Spells out the field names that `struct_pack(a, b)` and its kin take from their columns.
pub fn name_fields(call: &mut Value) {
    if !names_fields(call) {
        return;
    }
    let unnamed = usize::from(matches!(
        &*function_name(call),
        "struct_insert" | "struct_update"
    ));
    for (key, name, pointer) in [
        ("arguments", "name", "/expression"),
        ("children", "alias", ""),
    ] {
        let arguments = call.get_mut(key).and_then(Value::as_array_mut);
        for argument in arguments.into_iter().flatten().skip(unnamed) {
            let implied = argument
                .pointer(pointer)
                .and_then(|value| strings(value, "column_names").pop());
            if let ("", Some(implied)) = (text(argument, name), implied) {
                argument[name] = implied.into();
            }
        }
    }
}

pub fn is_unnest(node: &Value) -> bool {
    class(node) == "FUNCTION" && matches!(function_name(node).as_str(), "unnest" | "unlist")
}

/// Known once the names in a call are resolved.
pub fn is_aggregate(node: &Value) -> bool {
    node["aggregate"] == true
}

/// Whether a query has an `ORDER BY` of its own.
pub fn is_ordered(query: &Value) -> bool {
    items(query, "modifiers")
        .iter()
        .any(|modifier| kind(modifier) == "ORDER_MODIFIER")
}

/// The name of the type that `node` spells, qualifiers first, unless the parser itself knows it.
pub fn type_path(node: &Value) -> Option<Vec<String>> {
    match kind(node) {
        "UNBOUND_TYPE_INFO" => Some(parts(node, ["catalog", "schema", "name"])),
        "TYPE" => Some(parts(node, ["catalog", "schema", "type_name"])),
        _ => None,
    }
}

pub fn is_cast_to_date(node: &Value) -> bool {
    let names = [
        text(&node["cast_type"], "id"),
        text(&node["type_expr"], "type_name"),
    ];
    class(node) == "CAST" && names.iter().any(|name| name.eq_ignore_ascii_case("date"))
}

/// The operands of a set operation.
pub fn operands(node: &Value) -> Vec<&Value> {
    match items(node, "children") {
        [] => vec![&node["left"], &node["right"]],
        children => children.iter().collect(),
    }
}

/// The entries of a `WITH` clause.
pub fn ctes(node: &Value) -> &[Value] {
    items(&node["cte_map"], "map")
}

/// Where an entry of a `WITH` clause keeps its query, as a JSON pointer.
fn cte_query_pointer(entry: &Value) -> &'static str {
    if entry["value"]["query_node"].is_object() {
        "/value/query_node"
    } else {
        "/value/query/node"
    }
}

pub fn cte_query(entry: &Value) -> &Value {
    entry
        .pointer(cte_query_pointer(entry))
        .unwrap_or(&Value::Null)
}

/// The value of an integer literal.
pub fn integer(node: &Value) -> Option<i64> {
    if class(node) != "CONSTANT" {
        return None;
    }
    if text(&node["literal"], "kind") == "INTEGER" {
        return text(&node["literal"], "text").parse().ok();
    }
    let is_integer = matches!(text(&node["value"]["type"], "id"), "INTEGER" | "BIGINT");
    node["value"]["value"].as_i64().filter(|_| is_integer)
}

pub fn string(node: &Value) -> Option<&str> {
    let text = node["value"]["value"].as_str();
    text.or(node["literal"]["text"].as_str())
}

pub fn is_null(node: &Value) -> bool {
    class(node) == "CONSTANT"
        && (node["value"]["is_null"] == true || text(&node["literal"], "kind") == "NULL_LITERAL")
}

/// A reference to a column by its name as written.
pub fn column_named(parts: &[String]) -> Value {
    json!({"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": parts})
}

/// A reference that is already resolved to `col`.
pub fn column(col: Col) -> Value {
    let mut node = column_named(&[col.name()]);
    node["bound"] = json!(col.0);
    node
}

/// The column that a node made by [`column`] refers to.
pub fn bound_column(node: &Value) -> Option<Col> {
    node["bound"].as_u64().map(|id| Col(id as usize))
}

pub fn conjunction(kind: &str, mut terms: Vec<Value>) -> Value {
    match terms.len() {
        1 => terms.remove(0),
        _ => json!({"class": "CONJUNCTION", "type": kind, "alias": "", "children": terms}),
    }
}

/// The terms of nested conjunctions of one `kind`.
pub fn terms(node: &Value, of_kind: &str) -> Vec<Value> {
    match node {
        Value::Null => vec![],
        _ if kind(node) == of_kind => items(node, "children")
            .iter()
            .flat_map(|c| terms(c, of_kind))
            .collect(),
        _ => vec![node.clone()],
    }
}

/// Replaces an expression, and returns it. The alias stays, as it may name an argument.
pub fn replace(node: &mut Value, mut with: Value) -> Value {
    with["alias"] = json!(text(node, "alias"));
    std::mem::replace(node, with)
}

pub fn unaliased(node: &Value) -> Value {
    let mut node = node.clone();
    node["alias"] = json!("");
    node
}

/// Whether two expressions are the same but for their own aliases.
pub fn same(a: &Value, b: &Value) -> bool {
    let (Some(a), Some(b)) = (a.as_object(), b.as_object()) else {
        return false;
    };
    a.len() == b.len()
        && a.iter()
            .all(|(key, value)| key == "alias" || b.get(key) == Some(value))
}

/// Keys under which an expression keeps something that is not one of its operands.
fn is_operand_key(key: &str) -> bool {
    !matches!(key, "subquery" | "type_expr" | "cast_type")
}

/// The expressions directly inside an expression. The query of a subquery is not among them.
pub fn children(node: &Value) -> Vec<&Value> {
    fn collect<'a>(value: &'a Value, is_root: bool, found: &mut Vec<&'a Value>) {
        match value {
            Value::Object(fields) if !is_root && fields.contains_key("class") => found.push(value),
            Value::Object(fields) => {
                let operands = fields.iter().filter(|(key, _)| is_operand_key(key));
                operands.for_each(|(_, value)| collect(value, false, found));
            }
            Value::Array(items) => items.iter().for_each(|item| collect(item, false, found)),
            _ => {}
        }
    }
    let mut found = vec![];
    collect(node, true, &mut found);
    found
}

/// [`children`], for rewriting.
pub fn children_mut(node: &mut Value) -> Vec<&mut Value> {
    fn collect<'a>(value: &'a mut Value, is_root: bool, found: &mut Vec<&'a mut Value>) {
        if !is_root && value.get("class").is_some() {
            return found.push(value);
        }
        match value {
            Value::Object(fields) => {
                let operands = fields.iter_mut().filter(|(key, _)| is_operand_key(key));
                operands.for_each(|(_, value)| collect(value, false, found));
            }
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| collect(item, false, found)),
            _ => {}
        }
    }
    let mut found = vec![];
    collect(node, true, &mut found);
    found
}

pub fn try_each_child(node: &mut Value, work: impl FnMut(&mut Value) -> Result<()>) -> Result<()> {
    children_mut(node).into_iter().try_for_each(work)
}

/// An expression and every expression inside it, outside subqueries.
pub fn descendants(node: &Value) -> Vec<&Value> {
    let mut found = vec![node];
    let mut next = 0;
    while let Some(&node) = found.get(next) {
        found.extend(children(node));
        next += 1;
    }
    found
}

pub fn contains_class(node: &Value, wanted: &str) -> bool {
    descendants(node)
        .into_iter()
        .any(|node| class(node) == wanted)
}

/// Every object in a tree, subqueries included.
pub fn objects(node: &Value) -> Vec<&Value> {
    let mut pending = vec![node];
    let mut found = vec![];
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(fields) => {
                found.push(value);
                pending.extend(fields.values());
            }
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
    found
}

/// The values directly inside an object or array, for rewriting.
pub fn members_mut(node: &mut Value) -> Vec<&mut Value> {
    match node {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => vec![],
    }
}

/// `SELECT select_list FROM from`; without a table reference, no `FROM`.
pub fn select(select_list: Vec<Value>, from: Option<Value>) -> Value {
    json!({
        "type": "SELECT_NODE", "modifiers": [], "cte_map": {"map": []},
        "select_list": select_list,
        "from_table": from.unwrap_or(json!({"type": "EMPTY", "alias": "", "sample": null})),
        "where_clause": null, "group_expressions": [], "group_sets": [],
        "aggregate_handling": "STANDARD_HANDLING", "having": null, "sample": null, "qualify": null,
    })
}

/// Whether `query` is a `SELECT` with no clause of note but the one under `key`.
pub fn is_only(query: &Value, key: &str) -> bool {
    let bare = select(vec![], None);
    let is_unused = |(name, unused): (&String, &Value)| match name.as_str() {
        "select_list" => true,
        "from_table" => key == name || kind(&query[name]) == "EMPTY",
        _ => query[name] == *unused,
    };
    bare.as_object().into_iter().flatten().all(is_unused)
}

pub fn star() -> Value {
    json!({
        "class": "STAR", "type": "STAR", "alias": "", "relation_name": "", "exclude_list": [],
        "replace_list": [], "columns": false, "expr": null,
    })
}

/// `SELECT * FROM from`.
pub fn select_all(from: Value) -> Value {
    select(vec![star()], Some(from))
}

/// A query as a table reference.
pub fn derived_table(query: Value) -> Value {
    json!({
        "type": "SUBQUERY", "alias": "", "sample": null, "column_name_alias": [],
        "subquery": {"node": query, "named_param_map": []},
    })
}
