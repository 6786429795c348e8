//! Scans, maps, filters, `unnest` and `UNION ALL`: `δ op(A) = op(δA)`.

use std::sync::Arc;

use super::operators::row_by_row;
use super::rules::{Change, Delta, StatsByColumn, StepBuilder, with_weight};
use super::select::{select, union_all};
use crate::ir::{Op, Rel};
use crate::sql::{WEIGHT, list};

impl StepBuilder<'_> {
    fn read(&self, leaf: &Rel, relation: &str, inserts_only: bool) -> Delta {
        let columns = format!("{}, {WEIGHT}", self.rows.leaf_columns(leaf));
        Delta::query(select(&columns, relation), inserts_only)
    }

    pub fn scan(&mut self, rel: &Rel, change: &Change) -> Option<Delta> {
        let delta = self.read(rel, &change.relation, change.inserts_only);
        match change.consolidated || change.inserts_only {
            true => Some(delta),
            false => self.store(&self.typed(&rel.columns), delta),
        }
    }

    pub fn earlier_stage(&mut self, rel: &Rel) -> Option<Delta> {
        let change = self.change_to_stage(rel)?.clone();
        let delta = self.read(rel, &change.relation, change.inserts_only);
        if let Some(stored) = self.carryover.column_stats.get(&change.relation) {
            let column_stats = stored.columns.iter().map(|(_, stats)| stats.clone());
            let columns = self
                .typed(&rel.columns)
                .into_iter()
                .zip(column_stats)
                .collect();
            let renamed = Arc::new(StatsByColumn {
                rows: stored.rows,
                columns,
            });
            self.carryover
                .column_stats
                .insert(delta.relation.clone(), renamed);
        }
        Some(Delta {
            stored_rows: change.stored_rows,
            ..delta
        })
    }

    pub fn row_by_row(&mut self, rel: &Rel) -> Option<Delta> {
        if matches!(&rel.op, Op::Map(computed) if computed.is_empty())
            && rel.input().op.keeps_state()
        {
            let change = self.change_to_stage(rel.input())?;
            let columns = self.rows.stage_columns(rel.input(), &rel.columns);
            let rows = select(&format!("{columns}, {WEIGHT}"), &change.relation);
            return Some(Delta::query(rows, change.inserts_only));
        }
        let change = self.delta(rel.input())?;
        Some(Delta::query(
            row_by_row(rel, &change.relation, Some(WEIGHT)),
            change.inserts_only,
        ))
    }

    pub fn union(&mut self, rel: &Rel) -> Option<Delta> {
        let changes = Vec::from_iter(rel.inputs.iter().filter_map(|input| self.delta(input)));
        self.united(rel, &changes)
    }

    /// The change to `rel` that is made of `changes`.
    pub fn united(&self, rel: &Rel, changes: &[Delta]) -> Option<Delta> {
        // The part of `rel` that gives a column its collation may be one that did not change.
        let carrier = self.rows.plan.symbols.collated.then(|| {
            let columns = format!("{}, CAST(0 AS BIGINT) AS {WEIGHT}", list(&rel.columns));
            format!("{} WHERE false", select(&columns, &self.rows.all(rel)))
        });
        let terms = changes
            .iter()
            .map(|change| select(&with_weight(&rel.columns), &change.relation));
        let inserts_only = changes.iter().all(|change| change.inserts_only);
        (!changes.is_empty())
            .then(|| Delta::query(union_all(carrier.into_iter().chain(terms)), inserts_only))
    }
}
