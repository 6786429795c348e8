//! Sees through macros. One that is a plain function of its arguments stays a call.

use serde_json::Value;

use super::Lowering;
use super::bind::inspects_its_argument;
use super::scope::{Scope, same_name};
use crate::error::{Result, no_rule};
use crate::frontend::ast;
use crate::frontend::catalog::{Function, Macro, ambient_keyword};
use crate::frontend::parse::{parse_definition, parse_expression};

impl Lowering<'_> {
    pub(super) fn macro_body(&mut self, definition: &Macro) -> Result<Value> {
        self.count_expansion()?;
        self.parse_body(definition)
    }

    fn parse_body(&self, definition: &Macro) -> Result<Value> {
        let body = &definition.body;
        match definition.is_table {
            true => parse_definition(self.parser, body),
            false => Ok(
                parse_definition(self.parser, &format!("SELECT {body}"))?["select_list"][0].take(),
            ),
        }
    }

    /// Whether every overload is a deterministic scalar function of its arguments alone.
    pub(super) fn is_pure(&mut self, overloads: &[Macro]) -> Result<bool> {
        for overload in overloads.iter().filter(|overload| !overload.is_table) {
            let body = self.parse_body(overload)?;
            for node in ast::descendants(&body) {
                let is_pure = match ast::class(node) {
                    "SUBQUERY" | "WINDOW" | "STAR" => false,
                    "COLUMN_REF" => !ast::strings(node, "column_names")
                        .iter()
                        .any(|name| ambient_keyword(name).is_some()),
                    // Its result depends on the name of its argument, which we change.
                    "FUNCTION" if inspects_its_argument(node) => false,
                    "FUNCTION" => match self.lookups.function(node)? {
                        Function::Scalar => !ast::is_unnest(node),
                        Function::Macro(inner) if inner == overloads => true,
                        Function::Macro(inner) => self.is_pure(&inner)?,
                        Function::Clock | Function::Volatile | Function::Aggregate => false,
                    },
                    _ => true,
                };
                if !is_pure {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// The body of the macro that `call` names, with the arguments in place.
    pub(super) fn inline(
        &mut self,
        call: &Value,
        overloads: &[Macro],
        is_table: bool,
        scope: &Scope,
    ) -> Result<Value> {
        let arguments = ast::named_arguments(call);
        let unclear = || {
            no_rule(format!(
                "it is not clear which form of the macro {} is called",
                ast::function_name(call)
            ))
        };
        let fits = |o: &&Macro| {
            let counts = o.parameters.len() - o.defaults.len()..=o.parameters.len();
            o.is_table == is_table && counts.contains(&arguments.len())
        };
        let [definition] = overloads.iter().filter(fits).collect::<Vec<_>>()[..] else {
            return Err(unclear());
        };
        let required = definition.parameters.len() - definition.defaults.len();
        let mut values = vec![];
        for (at, parameter) in definition.parameters.iter().enumerate() {
            let by_name = arguments
                .iter()
                .find(|(name, _)| same_name(name, parameter));
            let by_position = arguments.get(at).filter(|(name, _)| name.is_empty());
            let value = match (by_name.or(by_position), at.checked_sub(required)) {
                (Some((_, argument)), _) => ast::unaliased(argument),
                (None, Some(at)) => parse_expression(self.parser, &definition.defaults[at])?,
                (None, None) => return Err(unclear()),
            };
            values.push(match definition.types.get(at) {
                Some(Some(ty)) => self.wrapped(&format!("CAST(hole AS {ty})"), &value)?,
                _ => value,
            });
        }
        let mut body = self.macro_body(definition)?;
        let tables = tables_in(&body);
        for value in &mut values {
            expose_to_capture(value, scope, &tables);
        }
        self.substitute(&mut body, &definition.parameters, &values, &tables)?;
        Ok(body)
    }

    fn substitute(
        &self,
        node: &mut Value,
        parameters: &[String],
        values: &[Value],
        tables: &[String],
    ) -> Result<()> {
        ast::name_fields(node);
        if let Some((first, fields)) = ast::strings(node, "column_names").split_first()
            && (fields.is_empty() || !tables.iter().any(|table| same_name(table, first)))
            && let Some(at) = parameters
                .iter()
                .position(|parameter| same_name(parameter, first))
        {
            ast::replace(node, self.extract(values[at].clone(), fields)?);
            return Ok(());
        }
        ast::members_mut(node)
            .into_iter()
            .try_for_each(|member| self.substitute(member, parameters, values, tables))
    }
}

/// The names under which a macro's body knows its tables. They hide a parameter in `name.column`.
fn tables_in(body: &Value) -> Vec<String> {
    let name = |node: &Value| match (ast::kind(node), ast::text(node, "alias")) {
        ("BASE_TABLE", "") => ast::table_path(node).pop(),
        ("BASE_TABLE" | "SUBQUERY" | "TABLE_FUNCTION", alias) if ast::class(node).is_empty() => {
            Some(alias.into())
        }
        _ => None,
    };
    ast::objects(body).into_iter().filter_map(name).collect()
}

/// DuckDB passes a column as `table.column`, which a table of that name in the body captures.
fn expose_to_capture(argument: &mut Value, scope: &Scope, tables: &[String]) {
    let mut fields = scope.levels().flat_map(|level| &level.fields);
    if let Some(field) = fields.find(|field| Some(field.col) == ast::bound_column(argument))
        && let Some(table) = field.table.last()
        && tables.iter().any(|name| same_name(name, table))
    {
        ast::replace(
            argument,
            ast::column_named(&[table.clone(), field.name.clone()]),
        );
    }
    for child in ast::children_mut(argument) {
        expose_to_capture(child, scope, tables);
    }
}
