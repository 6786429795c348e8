//! The first ranks of each partition. With `K` the keys of `δA`:
//!
//! `δ op(A) = op(stored | K + δA⁺) − stored | K`
//!
//! A partition that loses a stored row is read again, for the rows that move up.

use super::refresh::{Delta, Refresh};
use crate::ir::Col;
use crate::physical::Stage;
use crate::sql::{Join, Query, list, zset};

impl Refresh<'_> {
    pub fn group_top_k(&mut self, stage: &Stage) -> Option<Delta> {
        let (input, keys, layout) = (stage.rel.input(), stage.rel.op.keys(), &stage.state.rows);
        let change = self.stored_delta(input)?;
        let touched = self.groups_in(&change, keys);
        let stored = touched
            .onto(layout)
            .of_table(&self.rows.table(stage).rows());
        let (stored, has_stored) = self.temp("find their first rows", &stored);

        let item = |col: &Col| format!("{} AS {col}", layout.column(*col).quoted());
        let kept = stored.select(list(input.columns.iter().map(item)));
        let typed = self.typed(&input.columns);
        let mut rows = Query::union_all([kept.clone(), change.rows.expanded(&typed)]);
        if !change.inserts_only && has_stored {
            // DuckDB's sort may hand back -0.0 as 0.0, so a kept row need only equal one that goes.
            let lost = kept.against(
                Join::Semi,
                &change.rows.removed(),
                zset::same_key(&typed, "t", "d"),
            );
            if let (lost, true) = self.temp("find those that go", &lost) {
                let lost = touched.over(lost);
                let both = [lost.outside(&rows), self.rows.restricted(input, &lost)];
                rows = Query::union_all(both.map(|rows| rows.select(list(&input.columns))));
            }
        }
        let new = self
            .rows
            .as_stored(stage, &self.rows.of_stage(stage, &rows));
        Some(Delta::new(new.minus(&stored, &layout.columns), false))
    }
}
