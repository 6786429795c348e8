//! Windows and aggregates that need whole groups. With `K` the keys of `δA`:
//!
//! `δ op(A) = op(A' | K) − stored | K`
//!
//! What is retracted is what was stored, so ties and float rounding cannot leave a row behind.

use super::key_filter::KeyFilter;
use super::rules::{Outcome, StepBuilder};
use crate::physical::Stage;
use crate::sql::zset;

impl StepBuilder<'_> {
    pub fn refold(&mut self, stage: &Stage) -> Option<Outcome> {
        let change = self.stored_delta(stage.rel.input())?;
        let touched = self.groups_in(&change.relation, stage.rel.op.keys());
        let change = self.against_stored(stage, &self.refolded(stage, &touched), &touched);
        Some(Outcome::of(change))
    }

    /// `op(A' | K)`.
    pub fn refolded(&self, stage: &Stage, groups: &KeyFilter) -> String {
        self.rows
            .of_stage(stage, &self.rows.restricted(stage.rel.input(), groups))
    }

    /// `rows − stored | K`.
    pub fn against_stored(&self, stage: &Stage, rows: &str, groups: &KeyFilter) -> String {
        let (layout, new) = (
            &stage.state.rows,
            format!("({})", self.rows.as_stored(stage, rows)),
        );
        zset::difference(
            &layout.columns,
            &new,
            &groups.onto(layout).of_table(self.rows.table(stage)),
        )
    }
}
