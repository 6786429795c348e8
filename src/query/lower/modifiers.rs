//! `DISTINCT`, `DISTINCT ON`, `ORDER BY` and `LIMIT`. A table has no order, so `ORDER BY`
//! matters only to the others.

use serde_json::Value;

use super::bind::{Item, Names};
use super::scope::same_name;
use super::{Lowering, Rows};
use crate::error::Result;
use crate::query::ir::{Col, Expr, Operator, Ordering, Rel, WindowCall};
use crate::query::{ast, no_rule};

/// Expressions are given as positions in the select list followed by `extras`.
#[derive(Default)]
pub struct Modifiers {
    pub extras: Vec<Value>,
    width: usize,
    is_distinct: bool,
    distinct_on: Vec<usize>,
    order: Vec<(usize, String)>,
    limit: Option<u64>,
    offset: u64,
}

impl Modifiers {
    pub fn bound_rows(&self, rows: Rows) -> Rows {
        match (rows, self.limit, self.offset) {
            (Rows::ExactlyOne, None | Some(1..), 0) => Rows::ExactlyOne,
            (Rows::Any, None | Some(2..), _) => Rows::Any,
            _ => Rows::AtMostOne,
        }
    }
}

/// The `ASC`/`DESC` and `NULLS` words of an `ORDER BY` term.
pub fn direction(term: &Value) -> String {
    let order = match ast::kind(term) {
        "ASCENDING" | "ASC" => "ASC",
        "DESCENDING" | "DESC" => "DESC",
        _ => "",
    };
    let nulls = match ast::text(term, "null_order") {
        "NULLS FIRST" | "NULLS_FIRST" => " NULLS FIRST",
        "NULLS LAST" | "NULLS_LAST" => " NULLS LAST",
        _ => "",
    };
    format!("{order}{nulls}")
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
                _ => return Err(no_rule("a LIMIT in percent has no delta rule")),
            }
        }
        let is_cut = found.limit.is_some() || found.offset > 0;
        if is_cut && order.is_empty() {
            return Err(no_rule(
                "a LIMIT without ORDER BY depends on the order of storage",
            ));
        }
        for term in order
            .iter()
            .filter(|_| is_cut || !found.distinct_on.is_empty())
        {
            let positions = self.positions(&term["expression"], names, &mut found.extras)?;
            found
                .order
                .extend(positions.into_iter().map(|at| (at, direction(term))));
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
        let Some(count) = self.print(&bound).ok().filter(Expr::is_constant) else {
            return Err(no_rule("a LIMIT that is not a constant has no delta rule"));
        };
        let row = self
            .session
            .query_row(&format!("SELECT CAST({count} AS BIGINT)"))?;
        Ok(row.int(0).and_then(|count| u64::try_from(count).ok()))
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

    /// `columns` hold the select list and the extras; `domain` divides the rows further.
    pub(super) fn apply_modifiers(
        &mut self,
        mut rel: Rel,
        modifiers: &Modifiers,
        columns: &[Col],
        domain: &[Col],
    ) -> Result<Rel> {
        let order: Vec<Ordering> = modifiers
            .order
            .iter()
            .map(|(at, direction)| Ordering {
                col: columns[*at],
                direction: direction.clone(),
            })
            .collect();
        if modifiers.is_distinct {
            if columns.len() > modifiers.width {
                return Err(no_rule(
                    "DISTINCT ordered by something that is not selected has no delta rule",
                ));
            }
            rel = self.distinct(rel, [domain, columns].concat())?;
        }
        if !modifiers.distinct_on.is_empty() {
            let keys = domain
                .iter()
                .copied()
                .chain(modifiers.distinct_on.iter().map(|at| columns[*at]))
                .collect();
            rel = self.numbered(rel, keys, &order, "= 1");
        }
        let end = modifiers
            .limit
            .map(|limit| limit.saturating_add(modifiers.offset).min(i64::MAX as u64));
        Ok(match (end, modifiers.offset) {
            (None, 0) => rel,
            (None, offset) => self.numbered(rel, domain.to_vec(), &order, &format!("> {offset}")),
            (Some(end), offset) if !domain.is_empty() => self.numbered(
                rel,
                domain.to_vec(),
                &order,
                &format!("BETWEEN {} AND {end}", offset + 1),
            ),
            (Some(limit), offset) => {
                let first = self.graph.add_stage(
                    rel,
                    Operator::Top {
                        order: order.clone(),
                        limit,
                    },
                );
                if offset == 0 {
                    first
                } else {
                    self.numbered(first, vec![], &order, &format!("> {offset}"))
                }
            }
        })
    }

    /// Keeps the rows whose number within `keys` passes `test`.
    fn numbered(&mut self, rel: Rel, keys: Vec<Col>, order: &[Ordering], test: &str) -> Rel {
        let number = self.graph.new_column("row_number()", "BIGINT");
        let call = WindowCall::new("row_number", vec![], order.to_vec(), Expr::default(), None);
        let numbered = self.graph.add_stage(
            rel,
            Operator::Window {
                keys: super::aggregate::unique(keys),
                calls: vec![(number, call)],
            },
        );
        numbered.filter([Expr::over(format!("{number} {test}"), [number]).into()])
    }
}
