//! Resolves the names in an expression and flags its aggregates and volatile functions.
//! Subqueries are left as they are, to be lowered where their value is needed.

use serde_json::{Value, json};

use super::Lowering;
use super::scope::{Scope, same_name};
use crate::error::{Result, no_rule, or_no_rule};
use crate::frontend::ast;
use crate::frontend::catalog::{Function, Question, ambient_keyword};
use crate::frontend::parse::parse_expression;
use crate::ir::{Col, NULL_TYPE};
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

pub fn has_aggregate(node: &Value) -> bool {
    ast::descendants(node).into_iter().any(ast::is_aggregate)
}

pub fn columns_in(node: &Value) -> Vec<Col> {
    ast::descendants(node)
        .into_iter()
        .filter_map(ast::bound_column)
        .collect()
}

/// Keywords that look like columns and never change.
const CONSTANT_KEYWORDS: [&str; 4] = ["current_role", "current_user", "session_user", "user"];

/// Whether the function looks at how its argument is written or planned, which we change.
pub fn inspects_its_argument(call: &Value) -> bool {
    matches!(ast::function_name(call).as_str(), "alias" | "stats")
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
                let mut written = names.scope.fields.iter().filter(|it| !it.table.is_empty());
                let field = written
                    .nth(position as usize)
                    .ok_or_else(|| no_rule("a #position is not understood"))?;
                self.reference(field.col)?
            }
            "FUNCTION" => return self.bind_call(node, names),
            // Outside its SQL view, the name of a user's type may mean another.
            "CAST" if !self.lookups.views.is_empty() && self.has_foreign_type(node)? => {
                bail_no_rule!("an SQL view casts to a type of its own schema");
            }
            "STAR" => bail_no_rule!("this use of * has no delta rule"),
            _ => {
                return ast::try_each_child(node, |child| self.bind(child, names));
            }
        };
        ast::replace(node, resolved);
        Ok(())
    }

    /// Flags a call or keyword that may answer differently on the next run.
    fn flag_ambient(&mut self, node: &mut Value, function: &Function, name: &str) {
        if *function == Function::Clock {
            self.symbols.clock();
            node["clock"] = json!(name);
        } else {
            node["volatile"] = json!(name);
        }
    }

    fn has_foreign_type(&mut self, cast: &Value) -> Result<bool> {
        for path in ast::objects(cast).into_iter().filter_map(ast::type_path) {
            let inside = self
                .lookups
                .ask(Question::Type(path.clone(), self.lookups.views.clone()))?;
            if inside != self.lookups.ask(Question::Type(path, vec![]))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// An untyped NULL takes its type from where it is used, which a stored column cannot.
    pub(super) fn reference(&self, col: Col) -> Result<Value> {
        match self.symbols.ty(col) {
            NULL_TYPE => parse_expression(self.parser, "NULL"),
            _ => Ok(ast::column(col)),
        }
    }

    /// At each level, innermost first, a name is a column, else a table's whole row, else an alias.
    fn resolve_name(&mut self, node: &Value, names: &Names) -> Result<Value> {
        let parts = ast::strings(node, "column_names");
        let first = parts
            .first()
            .map(|part| part.to_ascii_lowercase())
            .unwrap_or_default();
        // As in DuckDB, `p.x` means the query's own table or column `p` before a lambda's `p`,
        // except that a column gives way when `x` is a parameter too.
        let hides_parameter = |(_, fields): (Col, &[String])| {
            let is_qualified = fields.len() + 1 < parts.len();
            is_qualified || fields.last().is_some_and(|x| !names.is_lambda_parameter(x))
        };
        let is_parameter = names.is_lambda_parameter(&first)
            && !names.scope.own(&parts).is_some_and(hides_parameter);
        if ast::bound_column(node).is_some() || is_parameter {
            return Ok(node.clone());
        }
        let unknown = || {
            no_rule(format!(
                "the reference to {} has no delta rule",
                parts.join(".")
            ))
        };
        let alias = names.alias(&first);
        let mut meanings = vec![];
        for (depth, scope) in names.scope.levels().enumerate() {
            let own = scope.own(&parts);
            // A virtual column hides an alias, and the columns of the queries around this one.
            if own.is_none() && self.names_virtual_column(scope, &parts)? {
                return Err(unknown());
            }
            let is_key =
                |key: &Value| own.is_some_and(|(col, _)| ast::bound_column(key) == Some(col));
            let is_hidden = depth == 0
                && parts.len() == 1
                && alias.is_some()
                && names
                    .groups
                    .is_some_and(|groups| !groups.iter().any(is_key));
            match own {
                _ if is_hidden => {}
                Some((col, fields)) => meanings.push(self.extract(self.reference(col)?, fields)),
                None if parts.len() == 1 && scope.starred(&parts).next().is_some() => {
                    meanings.push(self.whole_row(&parts, scope));
                }
                None => {}
            }
            match alias.filter(|_| depth == 0) {
                Some(item) => meanings.push(self.extract(item.expr.clone(), &parts[1..])),
                None if depth > 0 && scope.aliases.iter().any(|name| same_name(name, &first)) => {
                    meanings.push(Err(unknown()));
                }
                None => {}
            }
            if parts.len() == 1 && !meanings.is_empty() {
                return meanings.remove(0);
            }
        }
        // `a.b` goes on to an outer table `a` when the column `a` has no field `b`.
        if let Some(last) = meanings.pop() {
            for meaning in meanings {
                let meaning = meaning?;
                let expr = self.print(&meaning)?;
                if expr.as_column().is_some() || or_no_rule(self.types_of(&[&expr]))?.is_some() {
                    return Ok(meaning);
                }
            }
            return last;
        }
        let mut node = node.clone();
        match (first.as_str(), &parts[..]) {
            ("alias", [_, name]) => return Ok(names.alias(name).ok_or_else(unknown)?.expr.clone()),
            (keyword, [_]) if CONSTANT_KEYWORDS.contains(&keyword) => {}
            (keyword, [_]) => self.flag_ambient(
                &mut node,
                &ambient_keyword(keyword).ok_or_else(unknown)?,
                keyword,
            ),
            _ => return Err(unknown()),
        }
        Ok(node)
    }

    /// A table's name used as a value: a struct of its columns.
    fn whole_row(&self, table: &[String], scope: &Scope) -> Result<Value> {
        let fields = scope
            .starred(table)
            .map(|field| format!("{} := hole", ident(&field.name)));
        let mut row = parse_expression(self.parser, &sql!("struct_pack({})", join(fields, ", ")))?;
        for (hole, field) in ast::children_mut(&mut row)
            .into_iter()
            .zip(scope.starred(table))
        {
            ast::replace(hole, self.reference(field.col)?);
        }
        Ok(row)
    }

    /// `value.field1.field2`.
    pub(super) fn extract(&self, value: Value, fields: &[String]) -> Result<Value> {
        if fields.is_empty() {
            return Ok(value);
        }
        let path = join(fields.iter().map(|field| ident(field)), ".");
        self.wrapped(&format!("(hole).{path}"), &value)
    }

    /// Parses `template` and puts `value` where it has a column.
    pub(super) fn wrapped(&self, template: &str, value: &Value) -> Result<Value> {
        fn fill(node: &mut Value, value: &Value) {
            match ast::class(node) {
                "COLUMN_REF" => drop(ast::replace(node, value.clone())),
                _ => ast::children_mut(node)
                    .into_iter()
                    .for_each(|child| fill(child, value)),
            }
        }
        let mut node = parse_expression(self.parser, template)?;
        fill(&mut node, value);
        Ok(node)
    }

    fn bind_call(&mut self, call: &mut Value, names: &Names) -> Result<()> {
        let (name, mut qualifier) = (ast::function_name(call), ast::function_path(call));
        qualifier.pop();
        let is_value = |first: &String| {
            names.is_lambda_parameter(first)
                || names.alias(first).is_some()
                || names.scope.knows(&qualifier)
        };
        if qualifier != ["main"]
            && qualifier.first().is_some_and(is_value)
            && self.lookups.user_macro(call)?.is_none()
        {
            ast::unchain(call, ast::column_named(&qualifier));
        }
        if inspects_its_argument(call) {
            bail_no_rule!("{name}() depends on how the query is written");
        }
        ast::name_fields(call);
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
        // DuckDB 1.5 parses it as a CASE.
        if name == "if" && self.lookups.user_macro(call)?.is_none() {
            call["is_if"] = json!(true);
        }
        match function {
            Function::Scalar => {}
            Function::Clock | Function::Volatile => {
                self.flag_ambient(call, &function, &format!("{name}()"))
            }
            Function::Aggregate if names.scope.are_all_outer(&columns_in(call)) => {
                bail_no_rule!("an aggregate of outer columns inside a subquery has no delta rule");
            }
            Function::Aggregate => call["aggregate"] = json!(true),
            // Outside its SQL view, the name of a user's macro may mean another.
            Function::Macro(overloads)
                if (self.lookups.views.is_empty() || self.lookups.user_macro(call)?.is_none())
                    && self.is_pure(&overloads)? => {}
            Function::Macro(overloads) => {
                let body = self.inline(call, &overloads, false, names.scope)?;
                ast::replace(call, body);
                self.bind(call, &inner)?;
            }
        }
        Ok(())
    }
}
