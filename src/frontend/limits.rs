//! Refuses a query that is too large, before DuckDB spends time on binding it.

use std::collections::HashMap;

use serde_json::Value;

use super::ast;
use crate::error::Result;

/// A refresh has a term for each table, over all of them.
const MAX_JOINED_TABLES: usize = 64;
/// An alias is copied to where it is used, so a chain of them can double at each step.
const MAX_COPIED_NODES: usize = 50_000;

pub fn check_size(query: &Value) -> Result<()> {
    for node in ast::objects(query) {
        if table_count(&node["from_table"]) > MAX_JOINED_TABLES {
            bail!(
                "one FROM clause joins more than {MAX_JOINED_TABLES} tables; split it into \
                 several views"
            );
        }
        if copied_nodes(ast::items(node, "select_list")) > MAX_COPIED_NODES {
            bail!(
                "reusing its aliases expands to more than {MAX_COPIED_NODES} terms; compute some \
                 of them in a subquery"
            );
        }
    }
    Ok(())
}

fn table_count(table: &Value) -> usize {
    match ast::kind(table) {
        "JOIN" => table_count(&table["left"]) + table_count(&table["right"]),
        _ => 1,
    }
}

/// An upper bound, since a name that is also a column does not mean the alias.
fn copied_nodes(items: &[Value]) -> usize {
    let (mut sizes, mut total) = (HashMap::<String, usize>::new(), 0usize);
    for item in items {
        let nodes = ast::descendants(item);
        let names = nodes
            .iter()
            .filter_map(|node| match &ast::strings(node, "column_names")[..] {
                [name] => sizes.get(&name.to_ascii_lowercase()).copied(),
                _ => None,
            });
        let copied = names.fold(0, usize::saturating_add);
        total = total.saturating_add(copied);
        sizes.insert(
            ast::text(item, "alias").to_ascii_lowercase(),
            copied.saturating_add(nodes.len()),
        );
    }
    total
}
