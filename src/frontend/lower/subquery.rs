//! Subqueries in expressions become lateral joins that add their value as a column.

use serde_json::Value;

use super::scope::Scope;
use super::{Lowering, Query};
use crate::error::{Result, no_rule};
use crate::frontend::{ast, print};
use crate::ir::{Cardinality, Col, Comparison, Expr, MatchKind, NULL_TYPE, Op, Rel};

/// Each tested value, with the subquery's column that it is compared with.
type Pairs = Vec<(Expr, Col)>;

fn attach(rel: &mut Rel, kind: MatchKind, query: Query, on: Vec<Expr>) {
    *rel = Rel::new(Op::Lateral(Some(kind), on), vec![rel.clone(), query.rel]);
}

impl Lowering<'_> {
    /// Replaces each subquery in a bound expression by a new column of `rel`.
    pub(super) fn attach_subqueries(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        node: &mut Value,
    ) -> Result<()> {
        if ast::class(node) != "SUBQUERY" {
            return ast::try_each_child(node, |child| self.attach_subqueries(rel, scope, child));
        }
        let col = match ast::text(node, "subquery_type") {
            "SCALAR" => self.attach_scalar(rel, scope, node)?,
            "EXISTS" => {
                let mark = self.symbols.new_column("found", "BOOLEAN");
                let query = self.subquery(scope, node)?;
                attach(rel, MatchKind::Exists(mark), query, vec![]);
                mark
            }
            "ANY" => self.attach_any(rel, scope, node)?,
            _ => bail_no_rule!("this kind of subquery has no delta rule"),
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
        let (kind, node) = match ast::kind(conjunct) {
            "OPERATOR_NOT" => (MatchKind::Anti, &conjunct["children"][0]),
            _ => (MatchKind::Semi, conjunct),
        };
        let (query, tests) = match (ast::text(node, "subquery_type"), &kind) {
            ("EXISTS", _) => (self.subquery(scope, node)?, vec![]),
            ("ANY", MatchKind::Semi) => {
                let (query, how, pairs) = self.compared_subquery(rel, scope, node)?;
                let test = |(value, col): (Expr, Col)| Expr::compare(value, how, col.into());
                (query, pairs.into_iter().map(test).collect())
            }
            _ => return Ok(false),
        };
        attach(rel, kind, query, tests);
        Ok(true)
    }

    fn subquery(&mut self, scope: &Scope, node: &Value) -> Result<Query> {
        let mut query = node["subquery"]["node"].clone();
        // Whether there is a row does not depend on how many are kept.
        if ast::text(node, "subquery_type") == "EXISTS"
            && let Some(modifiers) = query["modifiers"].as_array_mut()
        {
            modifiers.retain(|modifier| {
                modifier["limit_type"] == "PERCENTAGE"
                    || !modifier["offset"].is_null()
                    || ast::integer(&modifier["limit"]).is_none_or(|rows| rows < 1)
            });
        }
        self.query(&query, &scope.enclosing())
    }

    fn attach_scalar(&mut self, rel: &mut Rel, scope: &Scope, node: &Value) -> Result<Col> {
        let query = self.subquery(scope, node)?;
        let [value] = query.columns()[..] else {
            bail_no_rule!("a subquery of several columns has no delta rule here");
        };
        let refuses_several = self
            .catalog
            .setting("scalar_subquery_error_on_multiple_rows");
        if query.rel.cardinality() == Cardinality::Any
            && refuses_several.as_deref() == Some("false")
        {
            bail_no_rule!("a scalar subquery that may give any of several rows has no delta rule");
        }
        attach(rel, MatchKind::Single(value), query, vec![]);
        Ok(value)
    }

    fn attach_any(&mut self, rel: &mut Rel, scope: &Scope, node: &Value) -> Result<Col> {
        let (query, how, pairs) = self.compared_subquery(rel, scope, node)?;
        let Ok([(value, column)]) = <[_; 1]>::try_from(pairs) else {
            bail_no_rule!("IN over several columns has a delta rule only as a conjunct of WHERE");
        };
        if self.symbols.column(column).is_nested() {
            bail_no_rule!("IN over nested values has a delta rule only as a conjunct of WHERE");
        }
        let label = format!(
            "{} {how} any {}",
            self.symbols.readable(&value),
            self.symbols.label(column)
        );
        let output = self.symbols.new_column(&label, "BOOLEAN");
        let kind = MatchKind::Any {
            output,
            value,
            how,
            column,
        };
        attach(rel, kind, query, vec![]);
        Ok(output)
    }

    /// The subquery of an `ANY`, its operator, and what each of its columns is compared with.
    fn compared_subquery(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        node: &Value,
    ) -> Result<(Query, Comparison, Pairs)> {
        let unsupported = || no_rule("this comparison with a subquery has no delta rule");
        let how = print::comparison(ast::text(node, "comparison_type")).ok_or_else(unsupported)?;
        let query = self.subquery(scope, node)?;
        let (tested, columns) = (&node["child"], query.columns());
        // A row is compared field by field, unless the subquery gives whole rows.
        let values = match (ast::function_name(tested) == "row", &columns[..]) {
            (true, [only]) if !self.symbols.column(*only).is_nested() => ast::arguments(tested),
            (_, [_]) => vec![tested],
            (true, _) if how == Comparison::Equal => ast::arguments(tested),
            _ => return Err(unsupported()),
        };
        if values.len() != columns.len()
            || columns.iter().any(|col| self.symbols.ty(*col) == NULL_TYPE)
        {
            return Err(unsupported());
        }
        let mut pairs = vec![];
        for (value, col) in values.into_iter().zip(columns) {
            pairs.push((self.operand(rel, scope, value)?, col));
        }
        Ok((query, how, pairs))
    }
}
