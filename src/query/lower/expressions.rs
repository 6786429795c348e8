//! Turns bound expressions into SQL, and into typed columns of a relation.

use serde_json::Value;

use super::Lowering;
use super::bind::columns_in;
use super::scope::Scope;
use crate::error::Result;
use crate::query::ir::{Col, Expr, NULL_TYPE, Op, Operator, Rel};
use crate::query::parse::render_expression;
use crate::query::{ast, no_rule};
use crate::sql::list;

pub fn is_unnest(node: &Value) -> bool {
    ast::class(node) == "FUNCTION"
        && matches!(ast::function_name(node).as_str(), "unnest" | "unlist")
}

pub fn null_of(ty: &str) -> String {
    if ty == NULL_TYPE {
        "NULL".into()
    } else {
        format!("CAST(NULL AS {ty})")
    }
}

/// Replaces a relation by one built on it.
pub fn rebuild(rel: &mut Rel, build: impl FnOnce(Rel) -> Rel) {
    *rel = build(std::mem::replace(
        rel,
        Rel {
            op: Op::Unit,
            columns: vec![],
        },
    ));
}

impl Lowering<'_> {
    /// Prints a bound expression that has no subqueries left.
    pub(super) fn print(&self, node: &Value) -> Result<Expr> {
        if let Some(col) = ast::bound_column(node) {
            return Ok(col.into());
        }
        let nodes = ast::descendants(node);
        if nodes.iter().any(|node| ast::class(node) == "SUBQUERY") {
            return Err(no_rule("a subquery in this position has no delta rule"));
        }
        Ok(Expr {
            sql: render_expression(self.session, node)?,
            columns: columns_in(node).into_iter().collect(),
            volatile: nodes
                .iter()
                .find_map(|node| node["volatile"].as_str())
                .map(String::from),
            expands: nodes.iter().any(|node| is_unnest(node)),
        })
    }

    /// Prints a bound expression over `rel`, joining `rel` to its subqueries first.
    pub(super) fn finish(&mut self, rel: &mut Rel, scope: &Scope, node: &Value) -> Result<Expr> {
        let mut node = node.clone();
        self.attach_subqueries(rel, scope, &mut node)?;
        let expr = self.print(&node)?;
        require_within(&expr, rel)?;
        Ok(expr)
    }

    /// A column of `rel` that holds a bound expression.
    pub(super) fn column_for(&mut self, rel: &mut Rel, scope: &Scope, node: &Value) -> Result<Col> {
        let expr = self.finish(rel, scope, node)?;
        self.define(rel, expr)
    }

    /// Leaves a constant as it is, since a function may need one; anything else becomes a column.
    pub(super) fn operand(&mut self, rel: &mut Rel, scope: &Scope, node: &Value) -> Result<Expr> {
        let expr = self.finish(rel, scope, node)?;
        Ok(if expr.is_constant() {
            expr
        } else {
            self.define(rel, expr)?.into()
        })
    }

    /// A column of `rel` that holds `expr`, added if there is none yet.
    pub(super) fn define(&mut self, rel: &mut Rel, expr: Expr) -> Result<Col> {
        Ok(self.define_all(rel, vec![expr])?[0])
    }

    pub(super) fn define_all(&mut self, rel: &mut Rel, exprs: Vec<Expr>) -> Result<Vec<Col>> {
        let existing: Vec<Option<Col>> = exprs
            .iter()
            .map(|expr| expr.as_column().or_else(|| rel.computed_as(expr)))
            .collect();
        let new: Vec<&Expr> = exprs
            .iter()
            .zip(&existing)
            .filter(|(_, col)| col.is_none())
            .map(|(expr, _)| expr)
            .collect();
        let mut computed = vec![];
        for (expr, ty) in new.iter().zip(self.types_of(&new)?) {
            let stored = if ty == NULL_TYPE {
                Expr::constant(null_of("INTEGER"))
            } else {
                (*expr).clone()
            };
            computed.push((
                self.graph.new_column(self.graph.readable(&expr.sql), ty),
                stored,
            ));
        }
        let mut added = computed.iter().map(|(col, _)| *col);
        let columns = existing
            .into_iter()
            .filter_map(|col| col.or_else(|| added.next()))
            .collect();
        rebuild(rel, |rel| rel.map(computed));
        Ok(columns)
    }

    pub(super) fn type_of(&self, expr: &Expr) -> Result<String> {
        Ok(self.types_of(&[expr])?.remove(0))
    }

    fn types_of(&self, exprs: &[&Expr]) -> Result<Vec<String>> {
        if exprs.is_empty() {
            return Ok(vec![]);
        }
        let types = self.describe(&format!(
            "SELECT {} FROM {}",
            list(exprs),
            self.stand_in_row(exprs)
        ))?;
        if types.len() != exprs.len() {
            return Err(no_rule("unnest of a struct has no delta rule"));
        }
        let typed = exprs.iter().zip(types);
        Ok(typed
            .map(|(expr, ty)| {
                if expr.sql == "NULL" {
                    NULL_TYPE.into()
                } else {
                    ty
                }
            })
            .collect())
    }

    /// A row of NULLs with the columns that `exprs` read.
    pub(super) fn stand_in_row(&self, exprs: &[&Expr]) -> String {
        let columns = Expr::around("", exprs).columns;
        let nulls = columns
            .iter()
            .map(|col| format!("{} AS {col}", null_of(self.graph.ty(*col))));
        format!(
            "(SELECT {})",
            list(nulls.chain(["0 AS _duckstring_row".into()]))
        )
    }

    /// The column types of SQL of our own making.
    pub(super) fn describe(&self, select: &str) -> Result<Vec<String>> {
        let unsupported = |_| no_rule("an expression cannot be evaluated apart from its query");
        let columns = self.session.probe(select).map_err(unsupported)?;
        // A type that cannot be written down, such as an unnamed struct, cannot be stored either.
        let nested: Vec<String> = columns
            .iter()
            .filter(|c| c.is_nested())
            .map(|c| null_of(&c.ty))
            .collect();
        if !nested.is_empty() {
            self.session
                .probe(&format!("SELECT {}", list(nested)))
                .map_err(unsupported)?;
        }
        Ok(columns.into_iter().map(|column| column.ty).collect())
    }

    /// The same rows under new columns, so that they can meet their own kind in a join.
    pub(super) fn renamed(&mut self, rel: Rel, columns: &[Col]) -> (Rel, Vec<Col>) {
        let copies: Vec<Col> = columns
            .iter()
            .map(|col| self.graph.copy_column(*col))
            .collect();
        let computed = copies
            .iter()
            .zip(columns)
            .map(|(copy, col)| (*copy, (*col).into()))
            .collect();
        (rel.project(computed), copies)
    }

    /// Makes a tree cheap and safe to read more than once.
    pub(super) fn shared(&mut self, rel: Rel) -> Rel {
        match rel.core().inputs().is_empty() {
            true => self.settled(rel),
            false => self.graph.add_stage(rel, Operator::Keep),
        }
    }
}

pub fn require_within(expr: &Expr, rel: &Rel) -> Result<()> {
    require_among(expr, &rel.columns)
}

pub fn require_among(expr: &Expr, columns: &[Col]) -> Result<()> {
    match expr.is_within(columns) {
        true => Ok(()),
        false => Err(no_rule(
            "a column is used where this form of correlation or grouping has no delta rule",
        )),
    }
}
