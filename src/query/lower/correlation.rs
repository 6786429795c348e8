//! Unties a subquery from the query around it.
//!
//! If only plain `WHERE` conjuncts mention outer columns, they become the condition of a join.
//! Otherwise the subquery is joined to its *domain*, the distinct values of those columns, and
//! runs for all of them at once: the domain joins every group key and partition.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::{Value, json};

use super::Lowering;
use super::bind::has_aggregate;
use super::conditions::conjuncts;
use super::expressions::rebuild;
use super::scope::Scope;
use crate::error::Result;
use crate::query::ir::{Col, Condition, NULL_SAFE_EQUAL, Rel};
use crate::query::{ast, no_rule};

/// The query around a subquery.
pub struct Outer {
    pub scope: Rc<Scope>,
    pub rel: Rel,
}

#[derive(Default)]
pub enum Correlation {
    #[default]
    None,
    /// Conjuncts that mention outer columns are left for the join.
    InWhere,
    Domain(Domain),
}

pub struct Domain {
    pub rel: Rel,
    /// Ties each of its columns to the outer column it stands in for.
    pub ties: Vec<Condition>,
}

impl Correlation {
    pub fn domain(&self) -> Option<&Domain> {
        match self {
            Self::Domain(domain) => Some(domain),
            _ => None,
        }
    }

    pub fn keys(&self) -> Vec<Col> {
        self.domain()
            .map(|domain| domain.rel.columns.clone())
            .unwrap_or_default()
    }
}

const CLAUSES_AFTER_WHERE: [&str; 5] = [
    "select_list",
    "group_expressions",
    "having",
    "qualify",
    "modifiers",
];

impl Lowering<'_> {
    /// Prepares `rel` and `scope`, the `FROM` clause of `node`, for its references to `outer`.
    pub(super) fn correlate(
        &mut self,
        node: &Value,
        rel: &mut Rel,
        scope: &mut Scope,
        outer: &Outer,
    ) -> Result<Correlation> {
        scope.outer = Some(outer.scope.clone());
        let (mut plain, mut involved) = (BTreeSet::new(), BTreeSet::new());
        for conjunct in conjuncts(&node["where_clause"]) {
            let found = if ast::contains_class(&conjunct, "SUBQUERY") {
                &mut involved
            } else {
                &mut plain
            };
            self.mentioned_columns(&conjunct, scope, found)?;
        }
        for clause in CLAUSES_AFTER_WHERE {
            self.mentioned_columns(&node[clause], scope, &mut involved)?;
        }
        plain.retain(|col| outer.rel.columns.contains(col));
        involved.retain(|col| outer.rel.columns.contains(col));
        if involved.is_empty() && plain.is_empty() {
            return Ok(Correlation::None);
        }
        if involved.is_empty() && self.is_row_by_row(node, scope)? {
            return Ok(Correlation::InWhere);
        }
        let domain = self.domain(plain.union(&involved).copied().collect(), scope, outer)?;
        rebuild(rel, |rel| domain.rel.clone().join(rel, vec![]));
        Ok(Correlation::Domain(domain))
    }

    /// The domain of the `free` columns of `outer`. In `scope`, its columns stand in for them.
    fn domain(&mut self, free: Vec<Col>, scope: &mut Scope, outer: &Outer) -> Result<Domain> {
        if outer.rel.obstacle().is_some() || free.iter().any(|col| self.graph.may_collate(*col)) {
            return Err(no_rule(
                "a subquery that depends on collated or non-deterministic values has no delta rule",
            ));
        }
        let (values, keys) = self.renamed(outer.rel.clone(), &free);
        let values = self.distinct(values, keys.clone())?;
        scope.stand_ins = free.iter().copied().zip(keys.iter().copied()).collect();
        let ties = scope
            .stand_ins
            .iter()
            .map(|(col, key)| Condition::compare((*col).into(), NULL_SAFE_EQUAL, (*key).into()))
            .collect();
        Ok(Domain { rel: values, ties })
    }

    /// The domain of every outer column that a name anywhere in `node` could mean, if there is
    /// one, and that domain as the query around the parts of `node`.
    pub(super) fn wide_domain(
        &mut self,
        node: &Value,
        outer: &Outer,
    ) -> Result<Option<(Domain, Outer)>> {
        let mut scope = Scope {
            outer: Some(outer.scope.clone()),
            ..Scope::default()
        };
        let free: BTreeSet<Col> = ast::objects(node)
            .into_iter()
            .filter_map(|node| meaning(node, &scope))
            .filter(|col| outer.rel.columns.contains(col))
            .collect();
        if free.is_empty() {
            return Ok(None);
        }
        let domain = self.domain(Vec::from_iter(free), &mut scope, outer)?;
        let around = Outer {
            scope: Rc::new(scope),
            rel: domain.rel.clone(),
        };
        Ok(Some((domain, around)))
    }

    /// Lowers a `FROM` clause that itself refers to `outer`, as a lateral join to the domain.
    pub(super) fn correlated_from(
        &mut self,
        node: &Value,
        outer: &Outer,
    ) -> Result<Option<(Rel, Scope, Correlation)>> {
        let Some((domain, around)) = self.wide_domain(node, outer)? else {
            return Ok(None);
        };
        let (rel, scope) = self.after_domain(&node["from_table"], around)?;
        Ok(Some((rel, scope, Correlation::Domain(domain))))
    }

    fn after_domain(&mut self, table: &Value, domain: Outer) -> Result<(Rel, Scope)> {
        if ast::kind(table) != "JOIN" {
            let cross = json!({"join_type": "INNER", "ref_type": "CROSS", "right": table});
            return self.join_to(domain.rel, Rc::unwrap_or_clone(domain.scope), &cross);
        }
        if !matches!(
            ast::text(table, "join_type"),
            "INNER" | "LEFT" | "SEMI" | "ANTI"
        ) || !ast::text(table, "alias").is_empty()
            || !table["sample"].is_null()
        {
            return Err(no_rule(
                "this join has no delta rule when it refers to the query around it",
            ));
        }
        let (left, scope) = self.after_domain(&table["left"], domain)?;
        self.join_to(left, scope, table)
    }

    fn is_row_by_row(&mut self, node: &Value, scope: &Scope) -> Result<bool> {
        let has = |clause| !(node[clause].is_null() || node[clause] == Value::Array(vec![]));
        if CLAUSES_AFTER_WHERE[1..].iter().any(|clause| has(*clause))
            || node["aggregate_handling"] != "STANDARD_HANDLING"
        {
            return Ok(false);
        }
        let items = self.select_list(node, scope)?;
        Ok(!items
            .iter()
            .any(|item| has_aggregate(&item.expr) || ast::contains_class(&item.expr, "WINDOW")))
    }

    /// Adds the columns that names in `clause` resolve to, inside its subqueries too.
    fn mentioned_columns(
        &mut self,
        clause: &Value,
        scope: &Scope,
        found: &mut BTreeSet<Col>,
    ) -> Result<()> {
        for node in ast::descendants(clause) {
            found.extend(meaning(node, scope));
            let query = &node["subquery"]["node"];
            if query.is_null() {
                continue;
            }
            self.with_ctes_of(query, |this| {
                // Only the names matter here; pruning drops any stages that this adds.
                let Ok((_, mut inner)) = this.table(&query["from_table"], None) else {
                    let nodes = ast::objects(query).into_iter();
                    found.extend(nodes.filter_map(|node| meaning(node, scope)));
                    return Ok(());
                };
                inner.outer = Some(Rc::new(scope.clone()));
                let mut clauses = CLAUSES_AFTER_WHERE.into_iter().chain(["where_clause"]);
                clauses.try_for_each(|clause| this.mentioned_columns(&query[clause], &inner, found))
            })?;
        }
        Ok(())
    }
}

/// The column that `node` refers to in `scope`, if it is a reference.
fn meaning(node: &Value, scope: &Scope) -> Option<Col> {
    let parts = ast::strings(node, "column_names");
    let named = || scope.own(&parts).or_else(|| scope.enclosing(&parts));
    ast::bound_column(node)
        .map(|col| scope.stand_in(col))
        .or_else(|| Some(named()?.0))
}
