//! Expands the select list: `*` with its modifiers, `COLUMNS(…)`, and reused aliases.

use serde_json::Value;

use super::Lowering;
use super::bind::{Item, Names};
use super::scope::{Field, Scope, same_name};
use crate::error::{Result, no_rule, or_no_rule};
use crate::frontend::ast;
use crate::frontend::parse::render_expression;
use crate::sql::{Column, ident, list};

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
                if let (true, [value]) = (ast::is_unnest(&expr), &ast::arguments(&expr)[..])
                    && let Some(fields) = or_no_rule(self.struct_fields(value))?
                {
                    items.extend(fields.into_iter().map(|(name, expr)| Item {
                        name,
                        has_alias: false,
                        expr,
                    }));
                    continue;
                }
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
        if nodes
            .iter()
            .any(|node| ast::kind(node) == "OPERATOR_UNPACK")
        {
            let mut unpacked = expr.clone();
            self.unpack(&mut unpacked, scope)?;
            return self.expand_stars(&unpacked, scope);
        }
        let mut columns = self.star_columns(star, scope)?;
        // Any other expression over a bare star is `* LIKE pattern` or one of its kin.
        if ast::class(expr) != "STAR" && star["columns"] != true {
            let mut pattern = expr.clone();
            fill_stars(&mut pattern, &ast::star());
            return self.selected_by(&pattern, columns);
        }
        for (_, value) in &mut columns {
            let mut copy = expr.clone();
            fill_stars(&mut copy, value);
            *value = copy;
        }
        Ok(columns)
    }

    /// Puts the columns of each `*COLUMNS(…)` among the arguments around it.
    fn unpack(&mut self, node: &mut Value, scope: &Scope) -> Result<()> {
        let unsupported = || no_rule("this use of *COLUMNS has no delta rule");
        if ast::kind(node) == "OPERATOR_UNPACK" {
            return Err(unsupported());
        }
        // These take names from their arguments, and an expanded column has only a number.
        let takes_names = ast::names_fields(node);
        for (key, pointer) in [("children", ""), ("arguments", "/expression")] {
            let Some(arguments) = node.get_mut(key).and_then(Value::as_array_mut) else {
                continue;
            };
            for argument in std::mem::take(arguments) {
                let Some(packed) = argument
                    .pointer(pointer)
                    .filter(|node| ast::kind(node) == "OPERATOR_UNPACK")
                else {
                    arguments.push(argument);
                    continue;
                };
                for (name, value) in self.expand_stars(&packed["children"][0], scope)? {
                    let mut copy = argument.clone();
                    *copy.pointer_mut(pointer).ok_or_else(unsupported)? = value;
                    if takes_names {
                        copy[if pointer.is_empty() { "alias" } else { "name" }] = name.into();
                    }
                    arguments.push(copy);
                }
            }
        }
        ast::try_each_child(node, |child| self.unpack(child, scope))
    }

    /// Each field of a bound struct, as in `value.*`.
    fn struct_fields(&mut self, value: &Value) -> Result<Vec<(String, Value)>> {
        let printed = self.print(value)?;
        let probe = format!(
            "SELECT s.* FROM (SELECT {printed} AS s FROM {})",
            self.stand_in_row(printed.columns())
        );
        let fields = self.catalog.probe(&probe)?;
        let fields = fields.ok_or_else(|| no_rule("this use of * has no delta rule"))?;
        let field = |column: Column| {
            let field = self.extract(value.clone(), std::slice::from_ref(&column.name))?;
            Ok((column.name, field))
        };
        fields.into_iter().map(field).collect()
    }

    fn star_columns(&mut self, star: &Value, scope: &Scope) -> Result<Vec<(String, Value)>> {
        let relation = ast::text(star, "relation_name");
        let qualifier = Vec::from_iter((!relation.is_empty()).then(|| relation.to_string()));
        let mut fields = vec![];
        for field in scope.starred(&qualifier) {
            fields.push((field.clone(), self.reference(field.col)?));
        }
        if fields.is_empty() {
            let (col, _) = scope
                .own(&qualifier)
                .ok_or_else(|| no_rule("this use of * has no delta rule"))?;
            let field = |name| Field {
                table: vec![],
                name,
                col,
                needs_qualifier: false,
            };
            let members = self.struct_fields(&ast::column(col))?.into_iter();
            fields = members.map(|(name, value)| (field(name), value)).collect();
        }
        let entries = |key| ast::items(star, key).iter();
        let renamed = entries("rename_list").map(|entry| &entry["key"]);
        let is_shared = |entry: &Value| {
            scope.fields.iter().any(|field| {
                field.needs_qualifier && same_name(&field.name, ast::text(entry, "column"))
            })
        };
        let mut qualified = renamed.chain(entries("qualified_exclude_list"));
        if qualified.any(is_shared) {
            bail_no_rule!("a qualified EXCLUDE or a RENAME of a USING column has no delta rule");
        }
        let mut columns = vec![];
        for (field, value) in fields {
            let is_named = |entry: &Value| match entry.as_str() {
                Some(name) => same_name(name, &field.name),
                None => {
                    let table = ast::text(entry, "table");
                    same_name(ast::text(entry, "column"), &field.name)
                        && (table.is_empty() || field.is_under(&[table.into()]))
                }
            };
            let entry = |key| entries(key).find(|entry| is_named(&entry["key"]));
            let mut excluded = entries("exclude_list").chain(entries("qualified_exclude_list"));
            if excluded.any(is_named) {
                continue;
            }
            let name =
                entry("rename_list").map_or(field.name.as_str(), |entry| ast::text(entry, "value"));
            let value = entry("replace_list").map_or(value, |entry| entry["value"].clone());
            columns.push((name.to_string(), value));
        }
        match star["expr"].is_null() {
            true => Ok(columns),
            false => self.selected_by(star, columns),
        }
    }

    /// Lets DuckDB apply a pattern, lambda or list to the names of `columns`.
    fn selected_by(
        &self,
        selector: &Value,
        columns: Vec<(String, Value)>,
    ) -> Result<Vec<(String, Value)>> {
        let unsupported = || no_rule("this choice of columns by name has no delta rule");
        let named = |name: &str| {
            let mut matches = columns.iter().filter(|(own, _)| same_name(own, name));
            matches
                .next()
                .filter(|_| matches.next().is_none())
                .cloned()
                .ok_or_else(unsupported)
        };
        let selector = render_expression(self.parser, selector)?;
        let zeros = list(columns.iter().map(|it| format!("0 AS {}", ident(&it.0))));
        let probe = format!("SELECT {selector} FROM (SELECT {zeros})");
        let selected = self.catalog.probe(&probe)?.ok_or_else(unsupported)?;
        selected.iter().map(|column| named(&column.name)).collect()
    }
}

fn fill_stars(node: &mut Value, value: &Value) {
    match ast::class(node) {
        "STAR" => drop(ast::replace(node, value.clone())),
        _ => ast::children_mut(node)
            .into_iter()
            .for_each(|child| fill_stars(child, value)),
    }
}
