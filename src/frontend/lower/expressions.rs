//! Turns bound expressions into typed columns of a relation.

use serde_json::Value;

use super::Lowering;
use super::scope::Scope;
use crate::error::{Result, no_rule, or_no_rule};
use crate::frontend::print;
use crate::ir::{Col, Columns, Expr, NULL_TYPE, Rel};
use crate::sql::{Column, list};

impl Lowering<'_> {
    /// A bound expression that has no subqueries, aggregates or windows left.
    pub(super) fn print(&self, node: &Value) -> Result<Expr> {
        print::expression(self.parser, node)
    }

    /// A bound expression over `rel`, which is joined to its subqueries first.
    pub(super) fn finish(&mut self, rel: &mut Rel, scope: &Scope, node: &Value) -> Result<Expr> {
        let mut node = node.clone();
        self.attach_subqueries(rel, scope, &mut node)?;
        self.print(&node)
    }

    /// A column of `rel` that holds a bound expression.
    pub(super) fn column_for(&mut self, rel: &mut Rel, scope: &Scope, node: &Value) -> Result<Col> {
        let expr = self.finish(rel, scope, node)?;
        self.define(rel, expr)
    }

    /// Leaves a constant as it is, since a function may need one; anything else becomes a column.
    pub(super) fn operand(&mut self, rel: &mut Rel, scope: &Scope, node: &Value) -> Result<Expr> {
        match self.finish(rel, scope, node)? {
            expr if expr.is_constant() => Ok(expr),
            expr => Ok(self.define(rel, expr)?.into()),
        }
    }

    /// A column of `rel` that holds `expr`, added if there is none yet.
    pub(super) fn define(&mut self, rel: &mut Rel, expr: Expr) -> Result<Col> {
        Ok(self.define_all(rel, vec![expr])?[0])
    }

    /// The new columns are computed side by side, which matters to `unnest`.
    pub(super) fn define_all(&mut self, rel: &mut Rel, exprs: Vec<Expr>) -> Result<Vec<Col>> {
        let is_new = |expr: &&Expr| rel.column_for(expr).is_none();
        let mut types = self
            .types_of(&Vec::from_iter(exprs.iter().filter(is_new)))?
            .into_iter();
        let (mut columns, mut computed) = (vec![], vec![]);
        for expr in exprs {
            columns.push(rel.column_for(&expr).unwrap_or_else(|| {
                let ty = types.next().expect("each new expression has a type");
                let (col, expr) = self.symbols.definition(expr, &ty);
                computed.push((col, expr));
                col
            }));
        }
        *rel = rel.map(computed);
        Ok(columns)
    }

    pub(super) fn types_of(&self, exprs: &[&Expr]) -> Result<Vec<String>> {
        // Long queries repeat an expression over other columns, and each question takes a statement.
        let shape = |expr: &Expr| expr.spelt(&|col| format!("<{}>", self.symbols.ty(col)));
        let known = |expr: &&Expr| match **expr == Expr::null(NULL_TYPE) {
            true => Some(NULL_TYPE.to_string()),
            false => self.types.borrow().get(&shape(expr)).cloned(),
        };
        let mut types = Vec::from_iter(exprs.iter().map(known));
        let new = Vec::from_iter((0..exprs.len()).filter(|at| types[*at].is_none()));
        if !new.is_empty() {
            let asked = || new.iter().map(|at| exprs[*at]);
            let columns = self.describe_over(&list(asked()), asked().flat_map(Expr::columns))?;
            if columns.len() != new.len() {
                bail_no_rule!("unnest of a struct has no delta rule");
            }
            for (at, column) in new.into_iter().zip(columns) {
                // A struct may take its names from the columns.
                if !column.is_nested() && !exprs[at].expands() {
                    self.types
                        .borrow_mut()
                        .insert(shape(exprs[at]), column.ty.clone());
                }
                types[at] = Some(column.ty);
            }
        }
        Ok(types.into_iter().flatten().collect())
    }

    /// Asks in one statement for the types that `nodes` will each need.
    pub(super) fn prefetch_types(&self, nodes: &[&Value]) -> Result<()> {
        let mut exprs = vec![];
        for node in nodes {
            exprs.extend(
                or_no_rule(self.print(node))?
                    .filter(|it| it.as_column().is_none() && !it.is_constant()),
            );
        }
        if exprs.len() > 2 {
            or_no_rule(self.types_of(&Vec::from_iter(&exprs)))?;
        }
        Ok(())
    }

    /// The columns of a select list that reads the columns `read`.
    pub(super) fn describe_over(
        &self,
        items: &str,
        read: impl IntoIterator<Item = Col>,
    ) -> Result<Vec<Column>> {
        self.describe(&format!("SELECT {items} FROM {}", self.stand_in_row(read)))
    }

    /// A row of NULLs with these columns.
    pub(super) fn stand_in_row(&self, columns: impl IntoIterator<Item = Col>) -> String {
        let null = |col: Col| format!("{} AS {col}", Expr::null(self.symbols.ty(col)));
        let nulls = Columns::from_iter(columns).into_iter().map(null);
        format!(
            "(SELECT {})",
            list(nulls.chain(["0 AS _duckstring_row".into()]))
        )
    }

    /// The columns of SQL of our own making.
    pub(super) fn describe(&self, select: &str) -> Result<Vec<Column>> {
        let unsupported = || no_rule("an expression cannot be evaluated apart from its query");
        let columns = self.catalog.probe(select)?.ok_or_else(unsupported)?;
        // A type that cannot be written down, such as an unnamed struct, cannot be stored either.
        let nested = Vec::from_iter(
            columns
                .iter()
                .filter(|c| c.is_nested())
                .map(|c| Expr::null(&c.ty)),
        );
        if !nested.is_empty() {
            self.catalog
                .probe(&format!("SELECT {}", list(nested)))?
                .ok_or_else(unsupported)?;
        }
        Ok(columns)
    }
}
