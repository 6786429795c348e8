//! Keeps a table roughly in the order of its `cluster_by`. New rows go to its end, and it is sorted
//! again once they are a fair part of it.

use super::Writer;
use crate::error::Result;
use crate::sql::{Column, large, named, pick};

/// DuckDB skips whole row groups, of this many rows.
const ROW_GROUP: u64 = 122_880;
/// So a row is sorted this many times as the table doubles.
const UNSORTED_PART: u64 = 16;

impl Writer<'_> {
    /// Gives the record the wanted order, spelt as `columns` are, and says whether that is new. A
    /// remembered column that is gone is forgotten.
    pub(super) fn take_cluster(&mut self, columns: &[Column]) -> Result<bool> {
        let (given, cluster) = (&self.spec.cluster_by, &mut self.trickle.cluster);
        let order = match given {
            Some(given) => pick("cluster_by", given, columns)?,
            None => named(columns, &cluster.by),
        };
        let spelt = Vec::from_iter(order.into_iter().map(|it| it.name));
        let is_new = !cluster.by.starts_with(&spelt);
        cluster.by = spelt;
        Ok(is_new)
    }

    pub(super) fn keep_clustered(&mut self) -> Result<()> {
        let is_new = self.take_cluster(&self.trickle.columns.clone())?;
        let trickle = &mut self.trickle;
        let bound = large(ROW_GROUP).max(trickle.rows / UNSORTED_PART).max(2);
        if trickle.cluster.by.is_empty() {
            trickle.cluster.unsorted = 0;
        } else if is_new || trickle.cluster.unsorted > bound {
            trickle.compact(self.session)?;
            self.session.lap("sort the table", Some(trickle.rows));
        }
        Ok(())
    }
}
