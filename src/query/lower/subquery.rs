//! Subqueries in expressions become joins that add their value as a column.

use std::rc::Rc;

use serde_json::Value;

use super::conditions::comparison_operator;
use super::correlation::Outer;
use super::expressions::rebuild;
use super::scope::Scope;
use super::{Lowering, Query, Rows};
use crate::error::Result;
use crate::query::ir::{Col, Condition, Expr, MatchKind, Rel, equalities};
use crate::query::{ast, no_rule};

/// Each tested value, with the subquery's column that it is compared with.
type Pairs = Vec<(Expr, Col)>;

impl Lowering<'_> {
    /// Replaces each subquery in a bound expression by a new column of `rel`.
    pub(super) fn attach_subqueries(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        node: &mut Value,
    ) -> Result<()> {
        if ast::class(node) != "SUBQUERY" {
            return ast::children_mut(node)
                .into_iter()
                .try_for_each(|child| self.attach_subqueries(rel, scope, child));
        }
        let col = match ast::text(node, "subquery_type") {
            "SCALAR" => {
                let query = self.subquery(rel, scope, node)?;
                self.attach_scalar(rel, query)?
            }
            "EXISTS" => {
                let query = self.subquery(rel, scope, node)?;
                self.mark(rel, &query, vec![])?
            }
            "ANY" => self.attach_any(rel, scope, node)?,
            _ => return Err(no_rule("this kind of subquery has no delta rule")),
        };
        ast::replace(node, self.reference(col)?);
        Ok(())
    }

    /// Applies a conjunct that is just `EXISTS`, `NOT EXISTS` or `IN`, and says if it was one.
    pub(super) fn semi_join(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        conjunct: &Value,
    ) -> Result<bool> {
        let is_negated = ast::kind(conjunct) == "OPERATOR_NOT";
        let node = if is_negated {
            &conjunct["children"][0]
        } else {
            conjunct
        };
        let (query, tests) = match (ast::text(node, "subquery_type"), is_negated) {
            ("EXISTS", _) => (self.subquery(rel, scope, node)?, vec![]),
            ("ANY", false) => {
                let (query, operator, pairs) = self.compared_subquery(rel, scope, node)?;
                (
                    query,
                    pairs
                        .into_iter()
                        .map(|(value, col)| Condition::compare(value, operator, col.into()))
                        .collect(),
                )
            }
            _ => return Ok(false),
        };
        let kind = if is_negated {
            MatchKind::Anti
        } else {
            MatchKind::Semi
        };
        *rel = self.existence_join(
            rel.clone(),
            kind,
            query.rel,
            [query.correlation, tests].concat(),
        )?;
        Ok(true)
    }

    /// A join that only asks whether a match exists. Under equalities alone the right side is
    /// cut down to its distinct keys, which most changes to it leave as they are.
    pub(super) fn existence_join(
        &mut self,
        left: Rel,
        kind: MatchKind,
        right: Rel,
        on: Vec<Condition>,
    ) -> Result<Rel> {
        let (mut right, on) = right.absorb(on);
        let equal = equalities(&on, &left.columns, &right.columns);
        let compared = equal
            .iter()
            .filter_map(|equality| equality.far.as_column())
            .collect();
        let collates = equal
            .iter()
            .flat_map(|e| &e.far.columns)
            .any(|col| self.graph.may_collate(*col));
        if equal.len() < on.len() || collates || self.graph.is_unique(&right, &compared) {
            return Ok(left.matched(kind, right, on));
        }
        let mut keys = self.define_all(
            &mut right,
            equal.iter().map(|equality| equality.far.clone()).collect(),
        )?;
        let on = equal.into_iter().zip(&keys).map(|(equality, key)| {
            Condition::compare(equality.near.clone(), equality.operator(), (*key).into())
        });
        let on = on.collect();
        if keys.is_empty() {
            keys.push(self.define(&mut right, Expr::constant("true"))?);
        }
        Ok(left.matched(kind, self.distinct(right, keys)?, on))
    }

    fn subquery(&mut self, rel: &mut Rel, scope: &Scope, node: &Value) -> Result<Query> {
        *rel = self.settled(rel.clone());
        let outer = Outer {
            scope: Rc::new(scope.clone()),
            rel: rel.clone(),
        };
        let mut query = node["subquery"]["node"].clone();
        // Whether there is a row does not depend on how many are kept.
        if let ("EXISTS", Some(modifiers)) = (
            ast::text(node, "subquery_type"),
            query["modifiers"].as_array_mut(),
        ) {
            modifiers.retain(|modifier| {
                modifier["limit_type"] == "PERCENTAGE"
                    || !modifier["offset"].is_null()
                    || ast::integer(&modifier["limit"]).is_none_or(|rows| rows < 1)
            });
        }
        self.query(&query, Some(&outer))
    }

    fn attach_scalar(&mut self, rel: &mut Rel, query: Query) -> Result<Col> {
        let [value] = query.columns()[..] else {
            return Err(no_rule(
                "a subquery of several columns has no delta rule here",
            ));
        };
        let Query {
            rel: right,
            correlation: on,
            rows,
            ..
        } = query;
        let tied = self
            .graph
            .equal_columns(&on)
            .into_iter()
            .filter_map(|(a, b)| {
                let is_right = |col| right.columns.contains(&col);
                (is_right(a) != is_right(b)).then_some(if is_right(a) { a } else { b })
            });
        if rows == Rows::ExactlyOne {
            rebuild(rel, |rel| rel.join(right, on));
        } else if rows == Rows::AtMostOne || self.graph.is_unique(&right, &tied.collect()) {
            rebuild(rel, |rel| rel.matched(MatchKind::Left, right, on));
        } else {
            let output = self.graph.copy_column(value);
            rebuild(rel, |rel| {
                rel.matched(MatchKind::Single { value, output }, right, on)
            });
            return Ok(output);
        }
        Ok(value)
    }

    /// Adds a column that says whether a row of `query` passes `tests`.
    fn mark(&mut self, rel: &mut Rel, query: &Query, tests: Vec<Condition>) -> Result<Col> {
        let mark = self.graph.new_column("found", "BOOLEAN");
        let on = [query.correlation.clone(), tests].concat();
        *rel = self.existence_join(rel.clone(), MatchKind::Exists(mark), query.rel.clone(), on)?;
        Ok(mark)
    }

    /// `x op ANY (query)`: true if some row passes, else NULL if some row compares as NULL.
    fn attach_any(&mut self, rel: &mut Rel, scope: &Scope, node: &Value) -> Result<Col> {
        let (mut query, operator, pairs) = self.compared_subquery(rel, scope, node)?;
        let [(value, col)] = &pairs[..] else {
            return Err(no_rule(
                "IN over several columns has a delta rule only as a conjunct of WHERE",
            ));
        };
        if self.graph.column(*col).is_nested() {
            return Err(no_rule(
                "IN over nested values has a delta rule only as a conjunct of WHERE",
            ));
        }
        query.rel = self.shared(query.rel);
        let passes = self.mark(
            rel,
            &query,
            vec![Condition::compare(value.clone(), operator, (*col).into())],
        )?;
        let has_null = self.mark(
            rel,
            &query,
            vec![Expr::over(format!("{col} IS NULL"), [*col]).into()],
        )?;
        let has_rows = self.mark(rel, &query, vec![])?;
        let sql = format!(
            "CASE WHEN {passes} THEN true WHEN {has_null} OR ({has_rows} AND ({value}) IS NULL) THEN NULL ELSE false END"
        );
        self.define(
            rel,
            Expr::around(sql, &[value, &Expr::over("", [passes, has_null, has_rows])]),
        )
    }

    /// The subquery of an `ANY`, its operator, and what each of its columns is compared with.
    fn compared_subquery(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        node: &Value,
    ) -> Result<(Query, &'static str, Pairs)> {
        let unsupported = || no_rule("this comparison with a subquery has no delta rule");
        let operator =
            comparison_operator(ast::text(node, "comparison_type")).ok_or_else(unsupported)?;
        let query = self.subquery(rel, scope, node)?;
        let (tested, columns) = (&node["child"], query.columns());
        let values = match columns.len() {
            1 => vec![tested],
            _ if operator == "=" && ast::function_name(tested) == "row" => ast::arguments(tested),
            _ => return Err(unsupported()),
        };
        let mut pairs = vec![];
        for (value, col) in values.into_iter().zip(columns) {
            if self.graph.ty(col) == super::NULL_TYPE {
                return Err(unsupported());
            }
            pairs.push((self.operand(rel, scope, value)?, col));
        }
        Ok((query, operator, pairs))
    }
}
