//! The first ranks of each partition. With `K` the keys of `δA`:
//!
//! `δ op(A) = op(stored | K + δA⁺) − stored | K`
//!
//! A partition that loses a stored row is read again, for the rows that move up.

use super::key_filter::KeyFilter;
use super::rules::{Outcome, StepBuilder};
use super::select::{select, union_all};
use crate::ir::Col;
use crate::physical::Stage;
use crate::sql::{WEIGHT, list, zset};

impl StepBuilder<'_> {
    pub fn group_top_k(&mut self, stage: &Stage) -> Option<Outcome> {
        let (input, keys, layout) = (stage.rel.input(), stage.rel.op.keys(), &stage.state.rows);
        let change = self.stored_delta(input)?;
        let touched = self.groups_in(&change.relation, keys);
        let stored = touched.onto(layout).of_table(self.rows.table(stage));
        let stored = self.temp("find their first rows", select("*", &stored));

        let item = |col: &Col| format!("{} AS {col}", layout.column(*col).quoted());
        let kept = select(&list(input.columns.iter().map(item)), &stored.name);
        let typed = self.typed(&input.columns);
        let mut rows = union_all([&kept, &zset::expand(&typed, &change.relation)]);
        if !change.inserts_only && stored.rows > 0 {
            // DuckDB's sort may hand back -0.0 as 0.0, so a kept row need only equal one that goes.
            let lost = format!(
                "({kept}) AS kept SEMI JOIN (FROM {} WHERE {WEIGHT} < 0) AS gone ON {}",
                change.relation,
                zset::same_key(&typed, "kept", "gone")
            );
            let lost = self.temp("find those that go", select("*", &lost));
            if lost.rows > 0 {
                let lost = KeyFilter {
                    relation: lost.name,
                    ..touched
                };
                let both = [
                    lost.outside(&format!("({rows})")),
                    self.rows.restricted(input, &lost),
                ];
                rows = union_all(both.map(|rows| select(&list(&input.columns), &rows)));
            }
        }
        let ranked = self.rows.of_stage(stage, &format!("({rows})"));
        let new = format!("({})", self.rows.as_stored(stage, &ranked));
        Some(Outcome::of(zset::difference(
            &layout.columns,
            &new,
            &stored.name,
        )))
    }
}
