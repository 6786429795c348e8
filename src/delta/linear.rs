//! Scans, maps, filters, `unnest` and `UNION ALL`: `δ op(A) = op(δA)`.

use super::operators::row_by_row;
use super::refresh::{Delta, Refresh, with_weight};
use crate::collection::Change;
use crate::ir::{Op, Rel};
use crate::sql::{Query, WEIGHT, list};

impl Refresh<'_> {
    fn read(&self, leaf: &Rel, change: &Query) -> Query {
        change.select(format!("{}, {WEIGHT}", self.rows.leaf_columns(leaf)))
    }

    pub fn scan(&mut self, rel: &Rel, change: &Change) -> Option<Delta> {
        let delta = Delta::new(self.read(rel, &change.rows), change.inserts_only);
        match change.consolidated || change.inserts_only {
            true => Some(delta),
            false => self.store(rel, delta, true),
        }
    }

    pub fn earlier_stage(&mut self, rel: &Rel) -> Option<Delta> {
        Some(self.of_stage(rel, self.change_to_stage(rel)?))
    }

    /// A change to a stage's table, as one to its operator `rel`.
    pub fn of_stage(&self, rel: &Rel, change: &Delta) -> Delta {
        let stats = change.stats.iter().map(|(_, stats)| stats.clone());
        Delta {
            rows: self.read(rel, &change.rows),
            stats: self.typed(&rel.columns).into_iter().zip(stats).collect(),
            ..*change
        }
    }

    pub fn row_by_row(&mut self, rel: &Rel) -> Option<Delta> {
        if matches!(&rel.op, Op::Map(computed) if computed.is_empty())
            && rel.input().op.keeps_state()
        {
            let change = self.change_to_stage(rel.input())?;
            let columns = self.rows.stage_columns(rel.input(), &rel.columns);
            let rows = change.rows.select(format!("{columns}, {WEIGHT}"));
            return Some(Delta::new(rows, change.inserts_only));
        }
        let change = self.delta(rel.input())?;
        let rows = row_by_row(rel, &change.rows, Some(WEIGHT));
        Some(Delta::new(rows, change.inserts_only))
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
            self.rows.all(rel).filter(false).select(columns)
        });
        let terms = changes
            .iter()
            .map(|it| it.rows.select(with_weight(&rel.columns)));
        let inserts_only = changes.iter().all(|change| change.inserts_only);
        let rows = Query::union_all(carrier.into_iter().chain(terms));
        (!changes.is_empty()).then(|| Delta::new(rows, inserts_only))
    }
}
