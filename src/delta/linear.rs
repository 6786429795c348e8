//! Scans, maps, filters, `unnest` and `UNION ALL`: `δ op(A) = op(δA)`.

use super::state::{row_by_row, select};
use super::{Delta, Rules, union_all, with_weight};
use crate::error::Result;
use crate::query::ir::{Op, Rel};
use crate::sql::{WEIGHT, list};

impl Rules<'_> {
    pub(super) fn linear(&mut self, rel: &Rel) -> Result<Option<Delta>> {
        let read = |relation: &str, inserts_only| {
            Delta::query(
                select(
                    &format!("{}, {WEIGHT}", self.printer.leaf_columns(rel)),
                    relation,
                ),
                inserts_only,
            )
        };
        match &rel.op {
            Op::Scan { source, .. } => match &self.sources[source.0] {
                None => Ok(None),
                Some(change) if change.consolidated || change.inserts_only => {
                    Ok(Some(read(&change.relation, change.inserts_only)))
                }
                Some(change) => {
                    self.store(&self.typed(&rel.columns), read(&change.relation, false))
                }
            },
            Op::Stored { stage, .. } => Ok(self
                .stages
                .get(stage)
                .map(|change| read(&change.relation, change.inserts_only))),
            Op::Map { input, .. } | Op::Expand { input, .. } | Op::Filter { input, .. } => {
                let change = self.delta(input)?;
                Ok(change.map(|change| {
                    Delta::query(
                        row_by_row(rel, &change.relation, &[WEIGHT]),
                        change.inserts_only,
                    )
                }))
            }
            Op::Union { inputs } => self.union(rel, inputs),
            _ => Ok(None),
        }
    }

    fn union(&mut self, rel: &Rel, inputs: &[Rel]) -> Result<Option<Delta>> {
        let (mut terms, mut inserts_only) = (vec![], true);
        for input in inputs {
            if let Some(change) = self.delta(input)? {
                terms.push(select(&with_weight(&rel.columns), &change.relation));
                inserts_only &= change.inserts_only;
            }
        }
        if terms.is_empty() {
            return Ok(None);
        }
        terms.splice(..0, self.collation_carrier(rel));
        Ok(Some(Delta::query(union_all(terms), inserts_only)))
    }

    /// An empty term for a union of changes, since the part of `rel` that gives a column its
    /// collation may be one that did not change.
    pub(super) fn collation_carrier(&self, rel: &Rel) -> Option<String> {
        let columns = format!("{}, CAST(0 AS BIGINT) AS {WEIGHT}", list(&rel.columns));
        self.printer
            .graph
            .collated
            .then(|| format!("{} WHERE false", select(&columns, &self.printer.state(rel))))
    }
}
