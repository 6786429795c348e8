//! Joins in a `FROM` clause.

use serde_json::Value;

use super::Lowering;
use super::bind::Names;
use super::conditions::conjuncts;
use super::scope::{Field, Outer, Scope, aliased};
use crate::error::{Result, no_rule};
use crate::frontend::ast;
use crate::ir::{Comparison, Expr, Kind, MatchKind, Op, Rel, formula};
use crate::sql::built_in;

/// Table functions whose rows follow from their arguments alone.
pub const GENERATORS: &[&str] = &[
    "unnest",
    "range",
    "generate_series",
    "json_each",
    "json_tree",
];

impl Lowering<'_> {
    pub(super) fn join(&mut self, join: &Value, outer: &Outer) -> Result<(Rel, Scope)> {
        let (mut left, left_scope) = self.table(&join["left"], outer)?;
        let (how, form) = (ast::text(join, "join_type"), ast::text(join, "ref_type"));
        if !matches!(form, "REGULAR" | "CROSS" | "NATURAL" | "ASOF") {
            bail_no_rule!("a {form} join has no delta rule");
        }
        if is_lateral_call(&join["right"], &left_scope) {
            return self.expand(join, left, left_scope);
        }
        let (mut right, right_scope) = self.table(&join["right"], &left_scope.enclosing())?;
        let mut on = vec![];
        let shared = shared_fields(join, &left_scope, &right_scope)?;
        let left_width = left_scope.fields.len();
        let mut scope = Scope {
            fields: [left_scope.fields, right_scope.fields].concat(),
            sources: [left_scope.sources, right_scope.sources].concat(),
            is_ordered: left_scope.is_ordered || right_scope.is_ordered,
            ..left_scope
        };
        for (at, (a, b)) in shared.iter().enumerate() {
            let operator = if form == "ASOF" && at + 1 == shared.len() {
                Comparison::GreaterOrEqual
            } else {
                Comparison::Equal
            };
            on.push(Expr::compare(
                scope.fields[*a].col.into(),
                operator,
                scope.fields[left_width + b].col.into(),
            ));
        }
        let written = match &join["condition"] {
            Value::Null => vec![],
            condition => conjuncts(&self.bound(condition, &Names::new(&scope, &[]))?),
        };
        if how == "INNER" && form != "ASOF" {
            left = joined(None, left, right, on);
            self.restrict(&mut left, &scope, written)?;
        } else {
            for mut conjunct in written {
                self.attach_to_a_side([&mut right, &mut left], &scope, &mut conjunct)?;
                on.push(self.condition(&conjunct)?);
            }
            left = match_join(left, right, on, how, form == "ASOF")?;
        }
        if matches!(how, "SEMI" | "ANTI") {
            scope.fields.truncate(left_width);
        } else {
            let shared: Vec<_> = shared
                .into_iter()
                .map(|(a, b)| (a, left_width + b))
                .collect();
            self.merge_shared(&mut left, &mut scope, &shared, how)?;
        }
        if !ast::text(join, "alias").is_empty() {
            let outputs = scope
                .starred(&[])
                .map(|field| (field.name.clone(), field.col))
                .collect();
            scope.fields = aliased(join, vec![], outputs);
        }
        Ok((left, scope))
    }

    /// Makes each subquery in an outer join's condition a column of the one side that it reads.
    fn attach_to_a_side(
        &mut self,
        sides: [&mut Rel; 2],
        scope: &Scope,
        node: &mut Value,
    ) -> Result<()> {
        if ast::class(node) != "SUBQUERY" {
            let [a, b] = sides;
            return ast::try_each_child(node, |child| self.attach_to_a_side([a, b], scope, child));
        }
        let [a, b] = sides;
        for (side, other) in [(a.clone(), b.clone()), (b.clone(), a.clone())] {
            let (mut attached, mut column) = (side.clone(), node.clone());
            self.attach_subqueries(&mut attached, scope, &mut column)?;
            if !attached
                .outer
                .difference(&side.outer)
                .any(|col| other.columns.contains(col))
            {
                *node = column;
                *(if side.id() == a.id() { a } else { b }) = attached;
                return Ok(());
            }
        }
        Err(no_rule(
            "this subquery in the condition of an outer join has no delta rule",
        ))
    }

    /// Shows each `USING` column once, in the place of its left side.
    fn merge_shared(
        &mut self,
        rel: &mut Rel,
        scope: &mut Scope,
        shared: &[(usize, usize)],
        how: &str,
    ) -> Result<()> {
        let mut merged = vec![];
        for &(a, b) in shared {
            let (left, right) = (scope.fields[a].col, scope.fields[b].col);
            let col = match how {
                "RIGHT" => right,
                "FULL" | "OUTER" => {
                    self.define(rel, formula!("coalesce({left}, {right})", left, right))?
                }
                _ => left,
            };
            merged.push((
                a,
                Field {
                    table: vec![],
                    name: scope.fields[a].name.clone(),
                    col,
                    needs_qualifier: false,
                },
            ));
            scope.fields[a].needs_qualifier = true;
            scope.fields[b].needs_qualifier = true;
        }
        merged.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
        merged
            .into_iter()
            .for_each(|(at, field)| scope.fields.insert(at, field));
        Ok(())
    }

    /// `FROM t, unnest(t.list)` and the like.
    pub(super) fn expand(
        &mut self,
        join: &Value,
        input: Rel,
        mut scope: Scope,
    ) -> Result<(Rel, Scope)> {
        let (table, how) = (&join["right"], ast::text(join, "join_type"));
        let name = ast::function_name(&table["function"]);
        let is_plain = ast::items(join, "using_columns").is_empty()
            && ast::text(join, "ref_type") != "NATURAL";
        if !is_plain
            || !matches!(how, "INNER" | "LEFT")
            || !GENERATORS.contains(&name.as_str())
            || self.lookups.user_macro(&table["function"])?.is_some()
        {
            bail_no_rule!("this lateral use of {name} has no delta rule");
        }
        let mut arguments = vec![];
        for (parameter, argument) in ast::named_arguments(&table["function"]) {
            if !parameter.is_empty() {
                bail_no_rule!("a lateral {name} with options has no delta rule");
            }
            let argument = self.bound(argument, &Names::new(&scope, &[]))?;
            arguments.push(self.print(&argument)?);
        }
        let is_numbered = table["with_ordinality"] == "WITH_ORDINALITY";
        let end = if is_numbered {
            ") WITH ORDINALITY"
        } else {
            ")"
        };
        let call = Expr::listed(Kind::Other, &(built_in(&name) + "("), arguments, end);
        let probe = format!(
            "SELECT t.* FROM {}, {call} AS t",
            self.stand_in_row(call.columns())
        );
        let named = self.new_outputs(self.describe(&probe)?);
        let outputs = named.iter().map(|(_, col)| *col).collect();
        scope.fields.extend(aliased(table, vec![name], named));
        let mut rel = input.under(Op::Expand {
            call,
            outputs,
            outer: how == "LEFT",
        });
        // DuckDB allows a left lateral join only `ON true`.
        if how == "INNER" && !join["condition"].is_null() {
            let condition = self.bound(&join["condition"], &Names::new(&scope, &[]))?;
            self.restrict(&mut rel, &scope, conjuncts(&condition))?;
        } else if how == "LEFT" && !is_true(&self.print(&join["condition"])?) {
            bail_no_rule!("a left lateral join with a condition has no delta rule");
        }
        Ok((rel, scope))
    }
}

/// A join with no `kind` is an inner one.
fn joined(kind: Option<MatchKind>, left: Rel, right: Rel, on: Vec<Expr>) -> Rel {
    let op = match kind {
        _ if right.outer.iter().any(|col| left.columns.contains(col)) => Op::Lateral(kind, on),
        Some(kind) => Op::Match(kind, on),
        None => Op::Join(on),
    };
    Rel::new(op, vec![left, right])
}

fn match_join(left: Rel, right: Rel, on: Vec<Expr>, how: &str, is_asof: bool) -> Result<Rel> {
    let compares = |test: &Expr| test.sides(&left.columns, &right.columns).is_some();
    let kind = match (how, is_asof) {
        ("INNER" | "LEFT", true) if on.iter().all(compares) && right.outer.is_empty() => {
            MatchKind::Asof {
                outer: how == "LEFT",
            }
        }
        ("LEFT", false) => MatchKind::Left,
        ("RIGHT", false) => return Ok(right.matched(MatchKind::Left, &left, on)),
        ("FULL" | "OUTER", false) => return Ok(left.matched(MatchKind::Full, &right, on)),
        ("SEMI", false) => MatchKind::Semi,
        ("ANTI", false) => MatchKind::Anti,
        _ => bail_no_rule!("this form of ASOF join has no delta rule"),
    };
    Ok(joined(Some(kind), left, right, on))
}

fn is_true(expr: &Expr) -> bool {
    ["true", "CAST('t' AS BOOLEAN)"]
        .map(Expr::constant)
        .contains(expr)
}

pub fn is_lateral_call(table: &Value, left: &Scope) -> bool {
    let is_left_column = |node: &Value| {
        ast::bound_column(node).is_some() || left.knows(&ast::strings(node, "column_names"))
    };
    ast::kind(table) == "TABLE_FUNCTION"
        && ast::descendants(&table["function"])
            .into_iter()
            .any(is_left_column)
}

/// The positions on each side of the columns that `USING` or `NATURAL` equates.
fn shared_fields(join: &Value, left: &Scope, right: &Scope) -> Result<Vec<(usize, usize)>> {
    let names: Vec<String> = match ast::text(join, "ref_type") {
        "NATURAL" => right
            .starred(&[])
            .map(|field| field.name.clone())
            .filter(|name| left.position(&[], name).is_some())
            .collect(),
        _ => ast::strings(join, "using_columns"),
    };
    let pair = |name: &String| left.position(&[], name).zip(right.position(&[], name));
    names
        .iter()
        .map(|name| pair(name).ok_or_else(|| no_rule(format!("USING ({name}) is not understood"))))
        .collect()
}
