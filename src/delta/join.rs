//! Inner join: `δ(A₁ ⋈ … ⋈ Aₙ) = Σᵢ A₁' ⋈ … ⋈ δAᵢ ⋈ … ⋈ Aₙ`, new states before `i`, old after.
//!
//! When several inputs change, some terms pair rows that never coexisted. Those cancel in the
//! sum, which is taken before any condition that could fail on them.

use std::cmp::Reverse;

use super::restriction::Restriction;
use super::state::select;
use super::{Delta, Rules, union_all, with_weight};
use crate::error::Result;
use crate::query::ir::{Col, Condition, Expr, Op, Rel, equalities};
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
        let (mut moved, mut still) = (vec![], vec![]);
        for (at, input) in inputs.iter().cloned().enumerate() {
            match changed.iter().any(|(own, _)| *own == at) {
                true => moved.push(input),
                false => still.push(input),
            }
        }
        let mut columns: Vec<Col> = moved.iter().flat_map(|i| i.columns.clone()).collect();
        let is_among = |c: &Condition| c.expr.is_within(&columns) && is_safe_on_any_pair(c, inputs);
        let (among, rest): (Vec<_>, Vec<_>) = conditions.iter().cloned().partition(is_among);
        if moved.len() < 2 || still.is_empty() || !self.is_joined_on_keys(&moved, &among) {
            return self.sum_of_terms(&rel.columns, inputs, conditions, changed);
        }

        // The changed inputs are joined first, so that the others are read once, not once a term.
        let first = columns[0];
        columns.retain(|col| {
            rel.columns.contains(col) || rest.iter().any(|c| c.expr.columns.contains(col))
        });
        if columns.is_empty() {
            columns.push(first);
        }
        let changed = changed.into_iter().map(|(_, delta)| delta).enumerate();
        let Some(change) = self.sum_of_terms(&columns, &moved, &among, changed.collect())? else {
            return Ok(None);
        };
        let op = Op::Join {
            inputs: moved,
            conditions: among,
        };
        still.insert(0, Rel { op, columns });
        self.sum_of_terms(&rel.columns, &still, &rest, vec![(0, change)])
    }

    /// Whether the join has at most one row for each row of one of its inputs.
    fn is_joined_on_keys(&self, inputs: &[Rel], conditions: &[Condition]) -> bool {
        let graph = self.printer.graph;
        inputs.iter().enumerate().any(|(at, input)| {
            let others = [&inputs[..at], &inputs[at + 1..]].concat();
            graph.is_unique_join(
                &others,
                conditions,
                &input.columns.iter().copied().collect(),
            )
        })
    }

    /// `changed` holds the position and the change of each input that has one.
    fn sum_of_terms(
        &mut self,
        outputs: &[Col],
        inputs: &[Rel],
        conditions: &[Condition],
        mut changed: Vec<(usize, Delta)>,
    ) -> Result<Option<Delta>> {
        // The first is never read in its old state, which costs more than its new.
        changed.sort_by_key(|(_, delta)| Reverse(delta.table.as_ref().map(|table| table.rows)));
        let inserts_only = changed.iter().all(|(_, delta)| delta.inserts_only);
        if changed.len() < 2 {
            let term = |_| {
                self.term(
                    inputs,
                    &changed,
                    outputs,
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
        let mut columns = outputs.to_vec();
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
                        select(&with_weight(outputs), &sum.relation),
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
            let relation = if at == *driver {
                change.relation.clone()
            } else {
                let far = &inputs[*driver].columns;
                let partners = Restriction {
                    relation: change.relation.clone(),
                    keys: equalities(conditions.iter().copied(), &input.columns, far),
                };
                self.operand(input, partners, own)?
            };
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

    /// At least the `partners` in `input`: in its new state, or weighted and as before `undone`.
    fn operand(
        &self,
        input: &Rel,
        partners: Restriction,
        undone: Option<&Delta>,
    ) -> Result<String> {
        let typed = self.typed(&input.columns);
        // DuckDB passes the keys to a plain scan by itself, but not into a deeper tree.
        let is_deep = !input.core().inputs().is_empty();
        let rows = if is_deep || partners.keys.iter().any(|key| key.nulls_match) {
            let partners = self.restriction(&partners.relation, partners.keys)?;
            self.printer.restricted(input, &partners)
        } else {
            self.printer.state(input)
        };
        let Some(undone) = undone else {
            return Ok(rows);
        };
        let terms = [
            zset::weighted(&typed, &rows, 1),
            zset::negated(&typed, &undone.relation),
        ];
        Ok(format!("({})", union_all(terms)))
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
