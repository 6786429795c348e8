//! Writes to a view with frozen rows, which no write changes.

use super::Writer;
use crate::collection::{Checks, Collection, Executor};
use crate::error::Result;
use crate::sql::{Column, Query, list, same_columns};
use crate::store::reshape::recast_rows;

impl Writer<'_> {
    /// For a run that does not compute all that it leaves out.
    pub fn leave_dropped_uncounted(&mut self) {
        self.counts.is_dropped_unknown = true;
    }

    /// `change` without what it would do to frozen rows, which is counted as dropped.
    pub(super) fn outside_frozen(&mut self, change: &Query, checks: Checks) -> Result<Query> {
        if self.trickle.frozen.is_none() || self.counts.is_dropped_unknown {
            return Ok(self.trickle.unfrozen(change));
        }
        let change = self.session.scratch(change)?;
        if change.rows > 0 {
            let dropped = self.trickle.frozen_among(&change);
            let dropped = self.table()?.store(self.session, &dropped, checks)?.summary;
            self.counts.dropped += dropped.added + dropped.removed - dropped.updated;
        }
        Ok(self.trickle.unfrozen(&change))
    }

    /// Makes its unfrozen rows those of `rows`.
    pub(super) fn replace_unfrozen(&mut self, rows: &Query, columns: Vec<Column>) -> Result<()> {
        self.leave_dropped_uncounted();
        let (session, stored) = (self.session, self.trickle.state());
        let is_routine = self.repair.is_none() && !self.collations_in_doubt;
        if is_routine && same_columns(&columns, &self.trickle.columns) {
            let table = self.table()?;
            let unfrozen = Collection {
                rows: self.trickle.unfrozen(&stored),
                size: None,
                ..table.clone()
            };
            let change = unfrozen.diff(&self.trickle.unfrozen(rows));
            return self.merge_change(&table, &table.store(session, &change, Checks::KEYS)?);
        }
        let frozen = self.trickle.frozen_among(&stored);
        let frozen = session.scratch(&recast_rows(
            &frozen,
            &self.trickle.columns,
            &columns,
            "CAST",
        ))?;
        self.trickle.relist_frozen(session, &frozen)?;
        // The way through bytes drops a collation, so that those of the query are taken.
        let uncollated = columns.iter().map(|it| match it.is_text() {
            true => it.item(sql!("CAST(decode(encode({})) AS {})", it.quoted(), it.ty)),
            false => it.quoted(),
        });
        let frozen = frozen.select(list(uncollated));
        self.replace_all(
            &Query::union_all([self.trickle.unfrozen(rows), frozen]),
            columns,
        )
    }
}
