//! `ORDER BY … LIMIT`: `top(A') = top(stored + δA⁺)`, unless a stored row is retracted. Then
//! the input is read again for the rows that move up. A small stage is always read again.

use super::key_filter::KeyFilter;
use super::rules::{Delta, Outcome, StepBuilder};
use super::select::{select, union_all};
use crate::physical::Stage;
use crate::sql::{WEIGHT, large, zset};

/// A stage of fewer rows is read in the time of one statement.
const FEW_ROWS: u64 = 50_000;

impl StepBuilder<'_> {
    pub fn top(&mut self, stage: &Stage) -> Option<Outcome> {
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
        Some(Outcome::of(self.against_stored(stage, &rows, &everything)))
    }

    /// None if a kept row goes.
    fn merged_with_kept(&mut self, stage: &Stage, change: &Delta) -> Option<String> {
        let (stored, typed) = (self.rows.all(&stage.rel), self.typed(&stage.rel.columns));
        // DuckDB's sort may hand back -0.0 as 0.0, so a kept row need only equal one that goes.
        let lost = format!(
            "{stored} AS kept JOIN {} AS gone ON {} WHERE {WEIGHT} < 0",
            change.relation,
            zset::same_key(&typed, "kept", "gone"),
        );
        if !change.inserts_only && self.has_rows("look whether a kept row goes", &lost) {
            return None;
        }
        let candidates = [select("*", &stored), zset::expand(&typed, &change.relation)];
        let candidates = format!("({})", union_all(candidates));
        Some(self.rows.of_stage(stage, &candidates))
    }
}
