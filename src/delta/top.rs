//! `ORDER BY … LIMIT`: `top(A') = top(stored + δA⁺)`, unless a stored row is retracted. Then
//! the input is read again for the rows that move up. A small stage is always read again.

use super::key_filter::KeyFilter;
use super::refresh::{Delta, Refresh};
use crate::physical::Stage;
use crate::sql::{Join, Query, large, zset};

/// A stage of fewer rows is read in the time of one statement.
const FEW_ROWS: u64 = 50_000;

impl Refresh<'_> {
    pub fn top(&mut self, stage: &Stage) -> Option<Delta> {
        let (input, everything) = (stage.rel.input(), KeyFilter::default());
        let earlier = self.rows.plan.stage_of(input.core());
        let merged = match earlier {
            Some(earlier) if self.hints.rows_of(earlier) < large(FEW_ROWS) => None,
            _ => {
                let change = self.stored_delta(input)?;
                self.merged_with_kept(stage, &change)
            }
        };
        let rows = merged.unwrap_or_else(|| self.refolded(stage, &everything));
        Some(self.against_stored(stage, &rows, &everything))
    }

    /// None if a kept row goes.
    fn merged_with_kept(&mut self, stage: &Stage, change: &Delta) -> Option<Query> {
        let (stored, typed) = (self.rows.all(&stage.rel), self.typed(&stage.rel.columns));
        // DuckDB's sort may hand back -0.0 as 0.0, so a kept row need only equal one that goes.
        let lost = stored.against(
            Join::Inner,
            &change.rows.removed(),
            zset::same_key(&typed, "t", "d"),
        );
        if !change.inserts_only && self.has_rows("look whether a kept row goes", &lost) {
            return None;
        }
        let candidates = Query::union_all([stored, change.rows.expanded(&typed)]);
        Some(self.rows.of_stage(stage, &candidates))
    }
}
