//! One `SELECT`, clause by clause in the order SQL evaluates them.

use serde_json::Value;

use super::bind::{Item, Names};
use super::conditions::{AND, conjuncts};
use super::modifiers::Modifiers;
use super::placement::order_taken_by;
use super::scope::{Outer, Scope};
use super::{Lowering, Query};
use crate::error::Result;
use crate::frontend::ast;
use crate::ir::{Cardinality, Col, Op, Rel, RowOrder};

/// The bound clauses that follow `GROUP BY`.
pub struct Clauses {
    pub items: Vec<Item>,
    pub having: Vec<Value>,
    pub qualify: Vec<Value>,
    pub modifiers: Modifiers,
}

impl Clauses {
    pub fn expressions(&mut self) -> impl Iterator<Item = &mut Value> {
        let items = self.items.iter_mut().map(|item| &mut item.expr);
        items
            .chain(&mut self.having)
            .chain(&mut self.qualify)
            .chain(&mut self.modifiers.extras)
    }
}

/// Rows made from an outer row alone come in the order of its lists.
fn unnests_outer_values(rel: &Rel) -> bool {
    let reads_no_table = |rel: &Rel| !rel.inputs.is_empty() || matches!(rel.op, Op::Unit(_));
    !rel.outer.is_empty()
        && rel.cardinality() == Cardinality::Any
        && rel.graph().into_iter().all(reads_no_table)
}

impl Lowering<'_> {
    pub(super) fn select(&mut self, node: &Value, outer: &Outer) -> Result<Query> {
        if !node["sample"].is_null() {
            bail_no_rule!("a sample is not deterministic");
        }
        let (mut rel, mut scope) = self.table(&node["from_table"], outer)?;
        let hands_on_order = scope.is_ordered;
        scope.is_ordered |= unnests_outer_values(&rel);
        let aliases = ast::items(node, "select_list").iter();
        scope.aliases = aliases
            .map(|item| ast::text(item, "alias").into())
            .collect();
        let items = self.select_list(node, &scope)?;
        let mut names = Names::new(&scope, &items);
        let filters = self.predicate(&node["where_clause"], &names)?;
        self.restrict(&mut rel, &scope, filters)?;

        let grouping = self.grouping(node, &names)?;
        let qualify = self.predicate(&node["qualify"], &names)?;
        let modifiers = self.modifiers(node, &names)?;
        names.groups = Some(&grouping.keys);
        let having = self.predicate(&node["having"], &names)?;
        let mut clauses = Clauses {
            items: items.clone(),
            having,
            qualify,
            modifiers,
        };

        let given = rel.columns.clone();
        self.aggregate(&mut rel, &scope, &grouping, &mut clauses)?;
        let having = std::mem::take(&mut clauses.having);
        self.restrict(&mut rel, &scope, having)?;
        self.windows(&mut rel, &scope, &mut clauses)?;
        self.restrict(&mut rel, &scope, clauses.qualify.clone())?;
        // A promised order is that of a LIMIT, which has no rule unless there is one row at most.
        if order_taken_by(node) == RowOrder::Usual {
            self.rely_on_order(&rel, RowOrder::Usual);
        }
        let is_ordered = ast::is_ordered(node) || hands_on_order && grouping.keys.is_empty();
        Ok(Query {
            is_ordered,
            ..self.project(rel, &scope, clauses, &given)?
        })
    }

    /// Each conjunct has its own `COLUMNS(…)`.
    fn predicate(&mut self, clause: &Value, names: &Names) -> Result<Vec<Value>> {
        let mut bound = vec![];
        for term in ast::terms(clause, AND) {
            for (_, expr) in self.expand_stars(&term, names.scope)? {
                bound.extend(conjuncts(&self.bound(&expr, names)?));
            }
        }
        Ok(bound)
    }

    /// `given` are the columns of the `FROM` clause, which keep their labels.
    fn project(
        &mut self,
        mut rel: Rel,
        scope: &Scope,
        clauses: Clauses,
        given: &[Col],
    ) -> Result<Query> {
        let Clauses {
            items, modifiers, ..
        } = clauses;
        let mut exprs = vec![];
        for node in items.iter().map(|item| &item.expr).chain(&modifiers.extras) {
            exprs.push(self.finish(&mut rel, scope, node)?);
        }
        let columns = self.define_all(&mut rel, exprs)?;
        for (item, col) in items.iter().zip(&columns) {
            if item.has_alias && !given.contains(col) && !rel.outer.contains(col) {
                self.symbols.relabel(*col, &item.name);
            }
        }
        let rel = modifiers.apply(rel, &columns)?;
        Ok(Query::new(
            rel,
            items
                .into_iter()
                .map(|item| item.name)
                .zip(columns)
                .collect(),
        ))
    }
}
