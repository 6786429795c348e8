//! Joins in a `FROM` clause.

use std::rc::Rc;

use serde_json::Value;

use super::Lowering;
use super::bind::Names;
use super::conditions::conjuncts;
use super::correlation::Outer;
use super::expressions::{rebuild, require_among, require_within};
use super::scope::{Field, Scope};
use super::tables::aliased;
use crate::error::{Cause, Result};
use crate::query::ir::{Condition, Expr, MatchKind, Op, Rel};
use crate::query::{ast, no_rule};
use crate::sql::list;

/// Table functions whose rows follow from their arguments alone.
pub const GENERATORS: &[&str] = &[
    "unnest",
    "range",
    "generate_series",
    "json_each",
    "json_tree",
];

impl Lowering<'_> {
    pub(super) fn join(&mut self, join: &Value) -> Result<(Rel, Scope)> {
        let (left, scope) = self.table(&join["left"], None)?;
        self.join_to(left.rel, scope, join)
    }

    /// Joins the right side of `join` to its left side, which is already lowered.
    pub(super) fn join_to(
        &mut self,
        mut left: Rel,
        left_scope: Scope,
        join: &Value,
    ) -> Result<(Rel, Scope)> {
        let (how, form) = (ast::text(join, "join_type"), ast::text(join, "ref_type"));
        if !matches!(form, "REGULAR" | "CROSS" | "NATURAL" | "ASOF") {
            return Err(no_rule(format!("a {form} join has no delta rule")));
        }
        if is_lateral_call(&join["right"], &left_scope) {
            return self.expand(join, left, left_scope);
        }
        let outer = Outer {
            scope: Rc::new(left_scope.clone()),
            rel: left.clone(),
        };
        let (right, right_scope) = self.table(&join["right"], Some(&outer))?;
        let (mut on, mut right) = (right.correlation, right.rel);

        let shared = shared_fields(join, &left_scope, &right_scope)?;
        let left_width = left_scope.fields.len();
        let mut scope = Scope {
            fields: [left_scope.fields, right_scope.fields].concat(),
            ..left_scope
        };
        for (at, (a, b)) in shared.iter().enumerate() {
            let operator = if form == "ASOF" && at + 1 == shared.len() {
                ">="
            } else {
                "="
            };
            on.push(Condition::compare(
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
            rebuild(&mut left, |left| left.join(right, on));
            self.restrict(&mut left, &scope, written)?;
        } else {
            for mut conjunct in written {
                self.attach_to_a_side([&mut right, &mut left], &scope, &mut conjunct)?;
                let condition = self.condition(&conjunct)?;
                require_among(
                    &condition.expr,
                    &[&left.columns[..], &right.columns].concat(),
                )?;
                on.push(condition);
            }
            left = self.match_join(left, right, on, how, form == "ASOF")?;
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
            scope = aliased(join, vec![], outputs);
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
            return ast::children_mut(node)
                .into_iter()
                .try_for_each(|child| self.attach_to_a_side([a, b], scope, child));
        }
        for side in sides {
            let mut attached = side.clone();
            match self.attach_subqueries(&mut attached, scope, node) {
                Err(error) if error.cause == Cause::NoRule => continue,
                result => result?,
            }
            *side = attached;
            return Ok(());
        }
        Err(no_rule(
            "this subquery in the condition of an outer join has no delta rule",
        ))
    }

    fn match_join(
        &mut self,
        left: Rel,
        right: Rel,
        on: Vec<Condition>,
        how: &str,
        is_asof: bool,
    ) -> Result<Rel> {
        let all_compare = on
            .iter()
            .all(|condition| condition.sides(&left.columns, &right.columns).is_some());
        Ok(match (how, is_asof) {
            ("INNER" | "LEFT", true) if all_compare => left.matched(
                MatchKind::Asof {
                    outer: how == "LEFT",
                },
                right,
                on,
            ),
            ("LEFT", false) => left.matched(MatchKind::Left, right, on),
            ("RIGHT", false) => right.matched(MatchKind::Left, left, on),
            ("FULL" | "OUTER", false) => left.matched(MatchKind::Full, right, on),
            ("SEMI", false) => self.existence_join(left, MatchKind::Semi, right, on)?,
            ("ANTI", false) => self.existence_join(left, MatchKind::Anti, right, on)?,
            _ => return Err(no_rule("this form of ASOF join has no delta rule")),
        })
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
                "FULL" | "OUTER" => self.define(
                    rel,
                    Expr::over(format!("coalesce({left}, {right})"), [left, right]),
                )?,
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
    fn expand(&mut self, join: &Value, input: Rel, mut scope: Scope) -> Result<(Rel, Scope)> {
        let (table, how) = (&join["right"], ast::text(join, "join_type"));
        let name = ast::function_name(&table["function"]);
        let is_plain = ast::items(join, "using_columns").is_empty()
            && ast::text(join, "ref_type") != "NATURAL";
        if !is_plain || !matches!(how, "INNER" | "LEFT") || !GENERATORS.contains(&name.as_str()) {
            return Err(no_rule(format!(
                "this lateral use of {name} has no delta rule"
            )));
        }
        let mut arguments = vec![];
        for (parameter, argument) in ast::named_arguments(&table["function"]) {
            if !parameter.is_empty() {
                return Err(no_rule(format!(
                    "a lateral {name} with options has no delta rule"
                )));
            }
            let argument = self.bound(argument, &Names::new(&scope, &[]))?;
            arguments.push(self.print(&argument)?);
        }
        let ordinality = if table["with_ordinality"] == "WITH_ORDINALITY" {
            " WITH ORDINALITY"
        } else {
            ""
        };
        let call = Expr::around(
            format!("{name}({}){ordinality}", list(&arguments)),
            &arguments.iter().collect::<Vec<_>>(),
        );
        require_within(&call, &input)?;
        let probe = format!(
            "SELECT t.* FROM {}, {call} AS t",
            self.stand_in_row(&[&call])
        );
        let columns = self
            .session
            .probe(&probe)
            .map_err(|_| no_rule(format!("this lateral use of {name} has no delta rule")))?;
        let named = self.new_outputs(columns);
        let outputs: Vec<_> = named.iter().map(|(_, col)| *col).collect();
        scope
            .fields
            .extend(aliased(table, vec![name], named).fields);

        let columns = [&input.columns[..], &outputs].concat();
        let mut rel = Rel {
            op: Op::Expand {
                input: Box::new(input),
                call,
                outputs,
                outer: how == "LEFT",
            },
            columns,
        };
        // DuckDB allows a left lateral join only `ON true`.
        if how == "INNER" && !join["condition"].is_null() {
            let condition = self.bound(&join["condition"], &Names::new(&scope, &[]))?;
            self.restrict(&mut rel, &scope, conjuncts(&condition))?;
        } else if how == "LEFT" && !is_true(&self.print(&join["condition"])?) {
            return Err(no_rule(
                "a left lateral join with a condition has no delta rule",
            ));
        }
        Ok((rel, scope))
    }
}

fn is_true(expr: &Expr) -> bool {
    matches!(expr.sql.as_str(), "true" | "CAST('t' AS BOOLEAN)")
}

fn is_lateral_call(table: &Value, left: &Scope) -> bool {
    let is_left_column = |node: &Value| {
        let parts = ast::strings(node, "column_names");
        ast::bound_column(node).is_some() || left.own(&parts).or(left.enclosing(&parts)).is_some()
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
