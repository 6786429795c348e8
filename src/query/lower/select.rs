//! One `SELECT`, clause by clause in the order SQL evaluates them.

use serde_json::Value;

use super::bind::{Item, Names, columns_in};
use super::conditions::conjuncts;
use super::correlation::{Correlation, Outer};
use super::expressions::require_among;
use super::modifiers::Modifiers;
use super::scope::Scope;
use super::{Lowering, Query, Rows};
use crate::error::{Cause, Result};
use crate::query::ir::{Condition, Rel};
use crate::query::{ast, no_rule};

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

impl Lowering<'_> {
    pub(super) fn select(&mut self, node: &Value, outer: Option<&Outer>) -> Result<Query> {
        if !node["sample"].is_null() {
            return Err(no_rule("a sample is not deterministic"));
        }
        let (mut rel, scope, correlation) = match (self.table(&node["from_table"], None), outer) {
            (Ok((from, scope)), None) => (from.rel, scope, Correlation::None),
            (Ok((from, mut scope)), Some(outer)) => {
                let mut rel = from.rel;
                let correlation = self.correlate(node, &mut rel, &mut scope, outer)?;
                (rel, scope, correlation)
            }
            (Err(error), Some(outer)) if error.cause == Cause::NoRule => {
                self.correlated_from(node, outer)?.ok_or(error)?
            }
            (Err(error), _) => return Err(error),
        };
        let items = self.select_list(node, &scope)?;
        let mut names = Names::new(&scope, &items);
        let mut filters = self.predicate(&node["where_clause"], &names)?;
        let ties = self.ties(&correlation, &rel, &mut filters)?;
        if let Some(outer) = outer {
            let both = [&rel.columns[..], &outer.rel.columns].concat();
            ties.iter()
                .try_for_each(|tie| require_among(&tie.expr, &both))?;
        }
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

        let mut rows = Rows::Any;
        if self.aggregate(&mut rel, &scope, &grouping, &mut clauses, &correlation)?
            && grouping.is_global()
        {
            rows = if clauses.having.is_empty() && clauses.qualify.is_empty() {
                Rows::ExactlyOne
            } else {
                Rows::AtMostOne
            };
        }
        let having = std::mem::take(&mut clauses.having);
        self.restrict(&mut rel, &scope, having)?;
        self.windows(&mut rel, &scope, &mut clauses, &correlation.keys())?;
        self.restrict(&mut rel, &scope, clauses.qualify.clone())?;
        self.project(rel, &scope, clauses, &correlation, ties, rows)
    }

    fn predicate(&mut self, clause: &Value, names: &Names) -> Result<Vec<Value>> {
        let mut bound = vec![];
        if !clause.is_null() {
            for (_, expr) in self.expand_stars(clause, names.scope)? {
                bound.extend(conjuncts(&self.bound(&expr, names)?));
            }
        }
        Ok(bound)
    }

    /// The conditions that join a subquery to its outer query, taken out of `filters` if there.
    fn ties(
        &self,
        correlation: &Correlation,
        rel: &Rel,
        filters: &mut Vec<Value>,
    ) -> Result<Vec<Condition>> {
        match correlation {
            Correlation::None => Ok(vec![]),
            Correlation::Domain(domain) => Ok(domain.ties.clone()),
            Correlation::InWhere => {
                let is_tie = |filter: &mut Value| {
                    columns_in(filter)
                        .iter()
                        .any(|col| !rel.columns.contains(col))
                };
                filters
                    .extract_if(.., is_tie)
                    .map(|tie| self.condition(&tie))
                    .collect()
            }
        }
    }

    fn project(
        &mut self,
        mut rel: Rel,
        scope: &Scope,
        clauses: Clauses,
        correlation: &Correlation,
        ties: Vec<Condition>,
        mut rows: Rows,
    ) -> Result<Query> {
        let mut exprs = vec![];
        for node in clauses
            .items
            .iter()
            .map(|item| &item.expr)
            .chain(&clauses.modifiers.extras)
        {
            exprs.push(self.finish(&mut rel, scope, node)?);
        }
        if exprs.iter().any(|expr| expr.expands) {
            rows = Rows::Any;
        }
        let columns = self.define_all(&mut rel, exprs)?;
        for (item, col) in clauses.items.iter().zip(&columns) {
            if item.has_alias && ast::bound_column(&item.expr).is_none() {
                self.graph.columns[col.0].label = item.name.clone();
            }
        }
        let rel = self.apply_modifiers(rel, &clauses.modifiers, &columns, &correlation.keys())?;
        let outputs = clauses
            .items
            .into_iter()
            .map(|item| item.name)
            .zip(columns)
            .collect();
        Ok(Query {
            rel,
            outputs,
            correlation: ties,
            rows: clauses.modifiers.bound_rows(rows),
        })
    }
}
