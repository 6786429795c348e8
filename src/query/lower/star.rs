//! Expands the select list: `*` with its modifiers, `COLUMNS(…)`, and reused aliases.

use serde_json::Value;

use super::Lowering;
use super::bind::{Item, Names};
use super::scope::{Field, Scope, same_name};
use crate::error::Result;
use crate::query::parse::render_expression;
use crate::query::{ast, no_rule};
use crate::sql::{ident, list};

impl Lowering<'_> {
    pub(super) fn select_list(&mut self, node: &Value, scope: &Scope) -> Result<Vec<Item>> {
        let mut items = vec![];
        for written in ast::items(node, "select_list") {
            let alias = ast::text(written, "alias");
            for (name, expr) in self.expand_stars(written, scope)? {
                let has_alias = !alias.is_empty();
                let name = if has_alias {
                    alias.replace("\\0", &name)
                } else {
                    name
                };
                let expr = self.bound(&expr, &Names::new(scope, &items))?;
                items.push(Item {
                    name,
                    has_alias,
                    expr,
                });
            }
        }
        Ok(items)
    }

    /// One named expression for each column that a star in `expr` stands for; else just `expr`.
    pub(super) fn expand_stars(
        &mut self,
        expr: &Value,
        scope: &Scope,
    ) -> Result<Vec<(String, Value)>> {
        let nodes = ast::descendants(expr);
        let Some(star) = nodes.iter().find(|node| ast::class(node) == "STAR") else {
            // An unnamed expression is only ever matched with its like, by `UNION BY NAME`.
            let name = ast::strings(expr, "column_names")
                .pop()
                .unwrap_or_else(|| expr.to_string());
            return Ok(vec![(name, expr.clone())]);
        };
        let is_expandable = ast::class(expr) == "STAR" || star["columns"] == true;
        if !is_expandable
            || nodes
                .iter()
                .any(|node| ast::kind(node) == "OPERATOR_UNPACK")
        {
            return Err(no_rule("this use of * has no delta rule"));
        }
        let mut columns = self.star_columns(star, scope)?;
        for (_, value) in &mut columns {
            let mut copy = expr.clone();
            fill_stars(&mut copy, value);
            *value = copy;
        }
        Ok(columns)
    }

    fn star_columns(&mut self, star: &Value, scope: &Scope) -> Result<Vec<(String, Value)>> {
        let qualifier: Vec<String> = Some(ast::text(star, "relation_name"))
            .filter(|name| !name.is_empty())
            .map(String::from)
            .into_iter()
            .collect();
        let mut fields: Vec<&Field> = scope.starred(&qualifier).collect();
        if fields.is_empty() {
            return Err(no_rule("* of a struct has no delta rule"));
        }
        if !star["expr"].is_null() {
            fields = self.selected_by(star, &fields)?;
        }
        let modifies = |key| !ast::items(star, key).is_empty();
        if (modifies("qualified_exclude_list") || modifies("rename_list"))
            && scope.fields.iter().any(|f| f.needs_qualifier)
        {
            return Err(no_rule(
                "a qualified EXCLUDE or a RENAME over a USING join has no delta rule",
            ));
        }
        let mut columns = vec![];
        for field in fields {
            let is_named = |entry: &Value| match entry.as_str() {
                Some(name) => same_name(name, &field.name),
                None => {
                    let table = ast::text(entry, "table");
                    same_name(ast::text(entry, "column"), &field.name)
                        && (table.is_empty() || field.is_under(&[table.into()]))
                }
            };
            let entry = |key| {
                ast::items(star, key)
                    .iter()
                    .find(|entry| is_named(&entry["key"]))
            };
            if ["exclude_list", "qualified_exclude_list"]
                .iter()
                .any(|key| ast::items(star, key).iter().any(is_named))
            {
                continue;
            }
            let name =
                entry("rename_list").map_or(field.name.as_str(), |entry| ast::text(entry, "value"));
            let value = match entry("replace_list") {
                Some(entry) => entry["value"].clone(),
                None => self.reference(field.col)?,
            };
            columns.push((name.to_string(), value));
        }
        Ok(columns)
    }

    /// Lets DuckDB apply the pattern, lambda or list in `COLUMNS(…)` to the names.
    fn selected_by<'f>(&self, star: &Value, fields: &[&'f Field]) -> Result<Vec<&'f Field>> {
        let unsupported = || no_rule("this COLUMNS expression has no delta rule");
        if fields
            .iter()
            .enumerate()
            .any(|(at, a)| fields[..at].iter().any(|b| same_name(&a.name, &b.name)))
        {
            return Err(unsupported());
        }
        let names = list(
            fields
                .iter()
                .map(|field| format!("0 AS {}", ident(&field.name))),
        );
        let probe = format!(
            "SELECT {} FROM (SELECT {names})",
            render_expression(self.session, star)?
        );
        let selected = self.session.probe(&probe).map_err(|_| unsupported())?;
        let find = |name: &str| {
            fields
                .iter()
                .copied()
                .find(|field| same_name(&field.name, name))
        };
        selected
            .iter()
            .map(|column| find(&column.name).ok_or_else(unsupported))
            .collect()
    }
}

fn fill_stars(node: &mut Value, value: &Value) {
    match ast::class(node) {
        "STAR" => ast::replace(node, value.clone()),
        _ => ast::children_mut(node)
            .into_iter()
            .for_each(|child| fill_stars(child, value)),
    }
}
