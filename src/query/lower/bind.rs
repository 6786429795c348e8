//! Resolves the names in an expression and flags its aggregates and volatile functions.
//! Subqueries are left as they are, to be lowered where their value is needed.

use serde_json::{Value, json};

use super::Lowering;
use super::scope::{Scope, same_name};
use crate::error::Result;
use crate::query::builtins::{self, Function};
use crate::query::ir::{Col, NULL_TYPE};
use crate::query::parse::parse_expression;
use crate::query::{ast, no_rule};
use crate::sql::{ident, join};

/// An entry of the select list.
#[derive(Clone)]
pub struct Item {
    pub name: String,
    pub has_alias: bool,
    pub expr: Value,
}

/// What names mean at one place in a query.
#[derive(Clone)]
pub struct Names<'a> {
    pub scope: &'a Scope,
    pub aliases: &'a [Item],
    /// Set in `HAVING`, where an alias hides any column that is not one of these group keys.
    pub groups: Option<&'a [Value]>,
    lambda_parameters: Vec<String>,
}

impl<'a> Names<'a> {
    pub fn new(scope: &'a Scope, aliases: &'a [Item]) -> Self {
        Self {
            scope,
            aliases,
            groups: None,
            lambda_parameters: vec![],
        }
    }

    fn alias(&self, name: &str) -> Option<&'a Item> {
        self.aliases
            .iter()
            .rfind(|item| item.has_alias && same_name(&item.name, name))
    }

    fn is_lambda_parameter(&self, name: &str) -> bool {
        self.lambda_parameters
            .iter()
            .any(|parameter| same_name(parameter, name))
    }
}

pub fn is_aggregate(node: &Value) -> bool {
    node["aggregate"] == true
}

pub fn has_aggregate(node: &Value) -> bool {
    ast::descendants(node).into_iter().any(is_aggregate)
}

pub fn columns_in(node: &Value) -> Vec<Col> {
    ast::descendants(node)
        .into_iter()
        .filter_map(ast::bound_column)
        .collect()
}

/// Whether `x -> y` in this function's arguments is a lambda; elsewhere it reads JSON.
fn takes_lambda(function: &str) -> bool {
    let verb = function
        .trim_start_matches("list_")
        .trim_start_matches("array_");
    matches!(verb, "transform" | "apply" | "filter" | "reduce" | "invoke")
}

impl Lowering<'_> {
    pub(super) fn bound(&mut self, node: &Value, names: &Names) -> Result<Value> {
        let mut node = ast::unaliased(node);
        self.bind(&mut node, names)?;
        Ok(node)
    }

    fn bind(&mut self, node: &mut Value, names: &Names) -> Result<()> {
        let resolved = match ast::class(node) {
            "COLUMN_REF" => self.resolve_name(node, names)?,
            "POSITIONAL_REFERENCE" => {
                let position = node["index"].as_u64().unwrap_or_default().saturating_sub(1);
                let mut written = names
                    .scope
                    .fields
                    .iter()
                    .filter(|field| !field.table.is_empty());
                let field = written
                    .nth(position as usize)
                    .ok_or_else(|| no_rule("a #position is not understood"))?;
                self.reference(field.col)?
            }
            "FUNCTION" => return self.bind_call(node, names),
            "STAR" => return Err(no_rule("this use of * has no delta rule")),
            _ => {
                return ast::children_mut(node)
                    .into_iter()
                    .try_for_each(|child| self.bind(child, names));
            }
        };
        ast::replace(node, resolved);
        Ok(())
    }

    /// An untyped NULL takes its type from where it is used, which a stored column cannot.
    pub(super) fn reference(&self, col: Col) -> Result<Value> {
        match self.graph.ty(col) {
            NULL_TYPE => parse_expression(self.session, "NULL"),
            _ => Ok(ast::column(col)),
        }
    }

    fn resolve_name(&mut self, node: &Value, names: &Names) -> Result<Value> {
        if let Some(col) = ast::bound_column(node) {
            return Ok(ast::column(names.scope.stand_in(col)));
        }
        let parts = ast::strings(node, "column_names");
        let first = parts
            .first()
            .map(|part| part.to_ascii_lowercase())
            .unwrap_or_default();
        if names.is_lambda_parameter(&first) {
            return Ok(node.clone());
        }
        let (own, alias) = (names.scope.own(&parts), names.alias(&first));
        let is_hidden = |col| {
            let is_key =
                |groups: &[Value]| groups.iter().any(|key| ast::bound_column(key) == Some(col));
            parts.len() == 1
                && alias.is_some()
                && names.groups.is_some_and(|groups| !is_key(groups))
        };
        if let Some((col, fields)) = own.filter(|(col, _)| !is_hidden(*col)) {
            return self.extract(self.reference(col)?, fields);
        }
        if let Some(item) = alias {
            return self.extract(item.expr.clone(), &parts[1..]);
        }
        if let Some((col, fields)) = names.scope.enclosing(&parts) {
            return self.extract(self.reference(col)?, fields);
        }
        let mut node = node.clone();
        match (first.as_str(), &parts[..]) {
            ("alias", [_, name]) if let Some(item) = names.alias(name) => {
                return Ok(item.expr.clone());
            }
            (keyword, [_]) if builtins::is_ambient_keyword(keyword) => {
                node["volatile"] = json!(keyword)
            }
            (keyword, [_]) if builtins::CONSTANT_KEYWORDS.contains(&keyword) => {}
            (_, [_]) if names.scope.starred(&parts).next().is_some() => {
                return self.whole_row(&parts, names);
            }
            _ => {
                return Err(no_rule(format!(
                    "the reference to {} has no delta rule",
                    parts.join(".")
                )));
            }
        }
        Ok(node)
    }

    /// A table's name used as a value: a struct of its columns.
    fn whole_row(&mut self, table: &[String], names: &Names) -> Result<Value> {
        let fields = names
            .scope
            .starred(table)
            .map(|field| format!("{0} := {1}.{0}", ident(&field.name), ident(&table[0])));
        let row = parse_expression(
            self.session,
            &format!("struct_pack({})", join(fields, ", ")),
        )?;
        self.bound(&row, names)
    }

    /// `value.field1.field2`.
    pub(super) fn extract(&self, value: Value, fields: &[String]) -> Result<Value> {
        if fields.is_empty() {
            return Ok(value);
        }
        self.wrapped(
            &format!(
                "(hole).{}",
                join(fields.iter().map(|field| ident(field)), ".")
            ),
            &value,
        )
    }

    /// Parses `template` and puts `value` where it has a column.
    pub(super) fn wrapped(&self, template: &str, value: &Value) -> Result<Value> {
        fn fill(node: &mut Value, value: &Value) {
            match ast::class(node) {
                "COLUMN_REF" => ast::replace(node, value.clone()),
                _ => ast::children_mut(node)
                    .into_iter()
                    .for_each(|child| fill(child, value)),
            }
        }
        let mut node = parse_expression(self.session, template)?;
        fill(&mut node, value);
        Ok(node)
    }

    fn bind_call(&mut self, call: &mut Value, names: &Names) -> Result<()> {
        let (name, mut qualifier) = (ast::function_name(call), ast::function_path(call));
        qualifier.pop();
        let is_value = |first: &String| {
            names.is_lambda_parameter(first)
                || names
                    .scope
                    .own(&qualifier)
                    .or(names.scope.enclosing(&qualifier))
                    .is_some()
        };
        if qualifier != ["main"]
            && qualifier.first().is_some_and(is_value)
            && self.lookups.user_macro(call)?.is_none()
        {
            ast::unchain(call, ast::column_named(&qualifier));
        }
        if name == "struct_pack" {
            ast::name_struct_fields(call);
        }
        let function = self.lookups.function(call)?;
        let mut inner = names.clone();
        if function == Function::Aggregate {
            inner.groups = None;
        }
        for argument in ast::children_mut(call) {
            if ast::class(argument) == "LAMBDA" && takes_lambda(&name) {
                let parameters = ast::descendants(&argument["lhs"]).into_iter();
                let mut inner = inner.clone();
                inner
                    .lambda_parameters
                    .extend(parameters.flat_map(|node| ast::strings(node, "column_names")));
                self.bind(&mut argument["expr"], &inner)?;
            } else {
                self.bind(argument, &inner)?;
            }
        }
        match function {
            Function::Scalar => {}
            Function::Volatile => call["volatile"] = json!(format!("{name}()")),
            Function::Aggregate => call["aggregate"] = json!(true),
            // Outside its SQL view, the name of a user's macro may mean another.
            Function::Macro(overloads)
                if !(self.in_view && self.lookups.user_macro(call)?.is_some())
                    && self.is_pure(&overloads)? => {}
            Function::Macro(overloads) => {
                let body = self.inline(call, &overloads, false)?;
                ast::replace(call, body);
                self.bind(call, &inner)?;
            }
        }
        Ok(())
    }
}
