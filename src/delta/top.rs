//! `ORDER BY … LIMIT`: `top(A') = top(stored + δA⁺)`, unless a stored row is retracted. Then
//! the input is read again for the rows that move up.

use super::restriction::Restriction;
use super::rules::{Outcome, StepBuilder};
use super::select::{select, union_all};
use crate::physical::Stage;
use crate::sql::{WEIGHT, zset};

impl StepBuilder<'_> {
    pub fn top(&mut self, stage: &Stage) -> Option<Outcome> {
        let change = self.stored_delta(stage.rel.input())?;
        let (stored, typed) = (self.rows.all(&stage.rel), self.typed(&stage.rel.columns));
        let lost = format!(
            "{stored} AS kept JOIN {} AS gone ON {} WHERE {WEIGHT} < 0",
            change.relation,
            zset::same_row(&typed, "kept", "gone"),
        );
        let everything = Restriction::default();
        let rows = if !change.inserts_only && self.has_rows("look whether a kept row goes", &lost) {
            self.refolded(stage, &everything)
        } else {
            let candidates = [select("*", &stored), zset::expand(&typed, &change.relation)];
            self.rows
                .of_stage(stage, &format!("({})", union_all(candidates)))
        };
        let change = self.against_stored(stage, &rows, &everything);
        Some(Outcome::of(change))
    }
}
