//! `DISTINCT`, `DISTINCT ON`, `ORDER BY` and `LIMIT`. A table has no order, so `ORDER BY`
//! matters only to the others.

use serde_json::Value;

use super::Lowering;
use super::bind::{Item, Names};
use super::placement::inherited_order;
use super::scope::same_name;
use crate::error::{Result, or_no_rule};
use crate::frontend::ast;
use crate::ir::{Cardinality, Col, Expr, Op, Ordering, Rel, unique};

/// Expressions are given as positions in the select list followed by `extras`.
#[derive(Default)]
pub struct Modifiers {
    pub extras: Vec<Value>,
    width: usize,
    is_distinct: bool,
    distinct_on: Vec<usize>,
    /// Each with its term.
    order: Vec<(usize, Value)>,
    limit: Option<u64>,
    offset: u64,
}

impl Modifiers {
    /// `columns` hold the select list and the extras.
    pub fn apply(&self, mut rel: Rel, columns: &[Col]) -> Result<Rel> {
        let order = Vec::from_iter(
            self.order
                .iter()
                .map(|(at, term)| ordering(columns[*at], term)),
        );
        let limit = |keys, count, offset| Op::Limit {
            keys,
            order: order.clone(),
            count,
            offset,
        };
        if self.is_distinct {
            if columns.len() > self.width {
                bail_no_rule!(
                    "DISTINCT ordered by something that is not selected has no delta rule"
                );
            }
            rel = rel.distinct(columns);
        }
        if !self.distinct_on.is_empty() {
            rel = rel.under(limit(
                unique(self.distinct_on.iter().map(|at| columns[*at])),
                Some(1),
                0,
            ));
        }
        let keeps_first_row = self.offset == 0 && self.limit != Some(0);
        if keeps_first_row && (self.limit.is_none() || rel.cardinality() != Cardinality::Any) {
            return Ok(rel);
        } else if order.is_empty() {
            bail_no_rule!("a LIMIT without ORDER BY depends on the order of storage");
        }
        Ok(rel.under(limit(vec![], self.limit, self.offset)))
    }
}

/// `col` in the direction of an `ORDER BY` term.
pub fn ordering(col: Col, term: &Value) -> Ordering {
    let descending = match ast::kind(term) {
        "ASCENDING" | "ASC" => Some(false),
        "DESCENDING" | "DESC" => Some(true),
        _ => None,
    };
    let nulls_first = match ast::text(term, "null_order") {
        "NULLS FIRST" | "NULLS_FIRST" => Some(true),
        "NULLS LAST" | "NULLS_LAST" => Some(false),
        _ => None,
    };
    Ordering {
        col,
        descending,
        nulls_first,
    }
}

/// The entry of the select list that an ordinal such as `2` or `#2` names.
pub fn ordinal(node: &Value, items: &[Item]) -> Option<usize> {
    let position = ast::integer(node).or(node["index"].as_i64())?;
    usize::try_from(position - 1)
        .ok()
        .filter(|at| *at < items.len())
}

impl Lowering<'_> {
    pub(super) fn modifiers(&mut self, node: &Value, names: &Names) -> Result<Modifiers> {
        let mut found = Modifiers {
            width: names.aliases.len(),
            ..Modifiers::default()
        };
        let mut order: &[Value] = &[];
        for modifier in ast::items(node, "modifiers") {
            match ast::kind(modifier) {
                "ORDER_MODIFIER" => order = ast::items(modifier, "orders"),
                "DISTINCT_MODIFIER" => {
                    for target in ast::items(modifier, "distinct_on_targets") {
                        let positions = self.positions(target, names, &mut found.extras)?;
                        found.distinct_on.extend(positions);
                    }
                    found.is_distinct = found.distinct_on.is_empty();
                }
                "LIMIT_MODIFIER" if modifier["limit_type"] != "PERCENTAGE" => {
                    found.limit = self.row_count(&modifier["limit"], names)?;
                    found.offset = self.row_count(&modifier["offset"], names)?.unwrap_or(0);
                }
                _ => bail_no_rule!("a LIMIT in percent has no delta rule"),
            }
        }
        let is_cut = found.limit.is_some() || found.offset > 0;

        if names.scope.is_ordered && order.is_empty() && !found.distinct_on.is_empty() {
            return Err(inherited_order("DISTINCT ON"));
        }
        for term in order
            .iter()
            .filter(|_| is_cut || !found.distinct_on.is_empty())
        {
            let positions = self.positions(&term["expression"], names, &mut found.extras)?;
            found
                .order
                .extend(positions.into_iter().map(|at| (at, term.clone())));
        }
        Ok(found)
    }

    fn row_count(&mut self, node: &Value, names: &Names) -> Result<Option<u64>> {
        if node.is_null() || ast::is_null(node) {
            return Ok(None);
        }
        if let Some(count) = ast::integer(node) {
            return Ok(u64::try_from(count).ok());
        }
        let bound = self.bound(node, names)?;
        let Some(count) = or_no_rule(self.print(&bound))?.filter(Expr::is_constant) else {
            bail_no_rule!("a LIMIT that is not a constant has no delta rule");
        };
        let row = self
            .catalog
            .evaluate(&format!("SELECT CAST(CAST({count} AS BIGINT) AS VARCHAR)"))?;
        Ok(row[0].as_ref().and_then(|count| count.parse().ok()))
    }

    /// What a term of `ORDER BY` or `DISTINCT ON` refers to. Here an output's name comes first.
    fn positions(
        &mut self,
        term: &Value,
        names: &Names,
        extras: &mut Vec<Value>,
    ) -> Result<Vec<usize>> {
        let items = names.aliases;
        let is_all = term["columns"] == true
            && term["expr"].is_null()
            && ast::items(term, "exclude_list").is_empty();
        if is_all {
            return Ok((0..items.len()).collect());
        }
        let output = |term: &Value| match &ast::strings(term, "column_names")[..] {
            [name] => {
                let is_named = |item: &Item| same_name(&item.name, name);
                items
                    .iter()
                    .rposition(|item| item.has_alias && is_named(item))
                    .or_else(|| items.iter().position(is_named))
            }
            _ => ordinal(term, items),
        };
        if let Some(at) = output(term) {
            return Ok(vec![at]);
        }
        let expr = match output(&term["child"]) {
            Some(at) if ast::class(term) == "COLLATE" => {
                let mut collated = term.clone();
                collated["child"] = items[at].expr.clone();
                collated
            }
            _ => self.bound(term, names)?,
        };
        Ok(vec![
            items
                .iter()
                .position(|item| ast::same(&item.expr, &expr))
                .unwrap_or_else(|| {
                    extras.push(expr);
                    items.len() + extras.len() - 1
                }),
        ])
    }
}
