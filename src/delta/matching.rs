//! Outer, semi, anti and ASOF joins, and subqueries. Each treats left rows one by one, so with
//! `K` the keys of `δR`:
//!
//! `δ op(L, R) = op(δL outside K, R') + op(L' | K, R') − op(L | K, R)`
//!
//! A full join is a left join plus the anti join from the right.

use std::slice;

use super::restriction::Restriction;
use super::state::{Matching, select};
use super::{Delta, Rules, union_all, with_weight};
use crate::error::Result;
use crate::query::ir::{Col, Condition, MatchKind, Rel, equalities};
use crate::sql::{WEIGHT, list, zset};

#[derive(Clone, Copy)]
struct Side<'a> {
    rel: &'a Rel,
    change: Option<&'a Delta>,
}

impl Rules<'_> {
    pub(super) fn matching(
        &mut self,
        rel: &Rel,
        kind: MatchKind,
        [left, right]: [&Rel; 2],
        conditions: &[Condition],
    ) -> Result<Option<Delta>> {
        let (graph, known) = (self.printer.graph, left.columns.iter().copied().collect());
        // With at most one match for each left row, it is an inner join, which costs less.
        if kind == MatchKind::Semi
            && graph.is_unique_join(slice::from_ref(right), conditions, &known)
        {
            return self.join(rel, &[left.clone(), right.clone()], conditions);
        }
        let changes = (self.stored_delta(left)?, self.stored_delta(right)?);
        let (left, right) = (
            Side {
                rel: left,
                change: changes.0.as_ref(),
            },
            Side {
                rel: right,
                change: changes.1.as_ref(),
            },
        );
        let columns = list(&rel.columns);
        if kind != MatchKind::Full {
            return self.per_left_row(kind, left, right, conditions, &columns);
        }
        let pad = |col: &Col| match left.rel.columns.contains(col) {
            true => format!("{} AS {col}", graph.cast("NULL", *col)),
            false => col.to_string(),
        };
        let matched = self.per_left_row(MatchKind::Left, left, right, conditions, &columns)?;
        let unmatched = self.per_left_row(
            MatchKind::Anti,
            right,
            left,
            conditions,
            &list(rel.columns.iter().map(pad)),
        )?;
        let mut terms: Vec<String> = matched
            .iter()
            .chain(&unmatched)
            .map(|term| select("*", &term.relation))
            .collect();
        if terms.is_empty() {
            return Ok(None);
        }
        terms.splice(..0, self.collation_carrier(rel));
        Ok(Some(Delta::query(union_all(terms), false)))
    }

    fn per_left_row(
        &mut self,
        kind: MatchKind,
        left: Side,
        right: Side,
        conditions: &[Condition],
        columns: &str,
    ) -> Result<Option<Delta>> {
        let matching = Matching {
            kind,
            conditions,
            right: right.rel,
        };
        let partners_of = |rules: &Self, rows: &str| -> Result<String> {
            let keys = equalities(conditions, &right.rel.columns, &left.rel.columns);
            Ok(rules
                .printer
                .restricted(right.rel, &rules.restriction(rows, keys)?))
        };
        let weighted = format!("{columns}, {WEIGHT}");
        let Some(right_change) = right.change else {
            let Some(change) = left.change else {
                return Ok(None);
            };
            let sql = matching.sql(
                &weighted,
                &change.relation,
                &partners_of(self, &change.relation)?,
            );
            return Ok(Some(Delta::query(sql, change.inserts_only)));
        };

        let keys = self.restriction(
            &right_change.relation,
            equalities(conditions, &left.rel.columns, &right.rel.columns),
        )?;
        let touched = self.printer.restricted(left.rel, &keys);
        let touched = self.scratch(zset::weighted(&self.typed(&left.rel.columns), &touched, 1))?;
        if touched.rows == 0 && left.change.is_none() {
            return Ok(None);
        }
        let [new_left, old_left, any_left] = self.left_rows(left, &touched.name, &keys);
        let typed = self.typed(&right.rel.columns);
        let new_right = self
            .scratch(select("*", &partners_of(self, &any_left)?))?
            .name;
        let old_right = union_all([
            zset::weighted(&typed, &new_right, 1),
            zset::negated(&typed, &right_change.relation),
        ]);
        let old_right = zset::expand(
            &typed,
            &format!("({})", zset::consolidate(&typed, &format!("({old_right})"))),
        );
        let new = matching.sql(&weighted, &new_left, &new_right);
        let old = matching.sql(
            &format!("{columns}, -{WEIGHT}"),
            &old_left,
            &format!("({old_right})"),
        );
        Ok(Some(Delta::query(union_all([new, old]), false)))
    }

    /// The weighted left rows to join to the new right side, those to join to the old, and both.
    fn left_rows(&self, left: Side, touched: &str, keys: &Restriction) -> [String; 3] {
        let Some(change) = left.change else {
            return [touched.into(), touched.into(), touched.into()];
        };
        let (typed, columns) = (
            self.typed(&left.rel.columns),
            with_weight(&left.rel.columns),
        );
        let plus = |rows: String| format!("({})", union_all([select(&columns, touched), rows]));
        let old = zset::consolidate(
            &typed,
            &plus(zset::negated(&typed, &keys.inside(&change.relation))),
        );
        [
            plus(select(&columns, &keys.outside(&change.relation))),
            format!("({old})"),
            plus(select(&columns, &change.relation)),
        ]
    }
}
