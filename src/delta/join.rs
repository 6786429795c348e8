//! Inner join: `δ(A₁ ⋈ … ⋈ Aₙ) = Σᵢ A₁' ⋈ … ⋈ δAᵢ ⋈ … ⋈ Aₙ`, new states before `i`, old after.
//!
//! When several inputs change, some terms pair rows that never coexisted. Those cancel in the
//! sum, which is taken before any condition that could fail on them.

use std::cmp::Reverse;

use super::state::select;
use super::{Delta, Rules, union_all, with_weight};
use crate::error::Result;
use crate::query::ir::{Col, Condition, Expr, Rel, equalities};
use crate::sql::{WEIGHT, all, join, list, zset};

impl Rules<'_> {
    pub(super) fn join(
        &mut self,
        rel: &Rel,
        inputs: &[Rel],
        conditions: &[Condition],
    ) -> Result<Option<Delta>> {
        let mut changed = vec![];
        for (at, input) in inputs.iter().enumerate() {
            changed.extend(self.stored_delta(input)?.map(|delta| (at, delta)));
        }
        // The first is never read in its old state, which costs more than its new.
        changed.sort_by_key(|(_, delta)| Reverse(delta.table.as_ref().map(|table| table.rows)));
        let inserts_only = changed.iter().all(|(_, delta)| delta.inserts_only);
        if changed.len() < 2 {
            let term = |_| {
                self.term(
                    inputs,
                    &changed,
                    &rel.columns,
                    &conditions.iter().collect::<Vec<_>>(),
                )
            };
            return Ok(changed
                .first()
                .map(term)
                .transpose()?
                .map(|term| Delta::query(term, inserts_only)));
        }

        let (early, late): (Vec<&Condition>, Vec<&Condition>) = conditions
            .iter()
            .partition(|c| is_safe_on_any_pair(c, inputs));
        let mut columns = rel.columns.clone();
        for col in late.iter().flat_map(|condition| &condition.expr.columns) {
            if !columns.contains(col) {
                columns.push(*col);
            }
        }
        let terms: Vec<String> = (0..changed.len())
            .map(|at| self.term(inputs, &changed[at..], &columns, &early))
            .collect::<Result<_>>()?;
        let sum = self.scratch(zset::consolidate(
            &self.typed(&columns),
            &format!("({})", union_all(terms)),
        ))?;
        Ok(
            Delta::stored(sum, inserts_only).map(|sum| match late.is_empty() {
                true => sum,
                false => Delta::query(
                    format!(
                        "{} WHERE {}",
                        select(&with_weight(&rel.columns), &sum.relation),
                        all(late)
                    ),
                    inserts_only,
                ),
            }),
        )
    }

    /// Joins the first of `changed` to the old states of the rest, and the new states of all others.
    fn term(
        &self,
        inputs: &[Rel],
        changed: &[(usize, Delta)],
        columns: &[Col],
        conditions: &[&Condition],
    ) -> Result<String> {
        let (driver, change) = &changed[0];
        let (mut from, mut weights) = (vec![], vec![]);
        for (at, input) in inputs.iter().enumerate() {
            let own = changed
                .iter()
                .find(|(changed, _)| *changed == at)
                .map(|(_, delta)| delta);
            let mut relation = change.relation.clone();
            if at != *driver {
                // DuckDB passes the keys to a plain scan by itself, but not into a deeper tree.
                let is_deep = !input.core().inputs().is_empty();
                let keys = equalities(
                    conditions.iter().copied(),
                    &input.columns,
                    &inputs[*driver].columns,
                );
                relation = match is_deep || keys.iter().any(|key| key.nulls_match) {
                    true => self
                        .printer
                        .restricted(input, &self.restriction(&change.relation, keys)?),
                    false => self.printer.state(input),
                };
                if let Some(own) = own {
                    let typed = self.typed(&input.columns);
                    relation = format!(
                        "({})",
                        union_all([
                            zset::weighted(&typed, &relation, 1),
                            zset::negated(&typed, &own.relation)
                        ])
                    );
                }
            }
            from.push(format!("{relation} AS input_{at}"));
            weights.extend(own.map(|_| format!("input_{at}.{WEIGHT}")));
        }
        let columns = format!("{}, {} AS {WEIGHT}", list(columns), join(weights, " * "));
        Ok(format!(
            "{} WHERE {}",
            select(&columns, &list(from)),
            all(conditions)
        ))
    }
}

/// Whether evaluating it can only fail on a row of one input, as it would in a recompute.
fn is_safe_on_any_pair(condition: &Condition, inputs: &[Rel]) -> bool {
    let is_one_sided = |side: &Expr| inputs.iter().any(|input| side.is_within(&input.columns));
    condition.infallible
        || condition
            .comparison
            .as_ref()
            .is_some_and(|c| is_one_sided(&c.left) && is_one_sided(&c.right))
}
