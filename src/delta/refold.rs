//! Windows and aggregates that need whole groups. With `K` the keys of `δA`:
//!
//! `δ op(A) = op(A' | K) − stored | K`
//!
//! What is retracted is what was stored, so ties and float rounding cannot leave a row behind.

use super::key_filter::KeyFilter;
use super::refresh::{Delta, Refresh};
use crate::physical::Stage;
use crate::sql::Query;

impl Refresh<'_> {
    pub fn refold(&mut self, stage: &Stage) -> Option<Delta> {
        let change = self.stored_delta(stage.rel.input())?;
        let touched = self.groups_in(&change, stage.rel.op.keys());
        Some(self.against_stored(stage, &self.refolded(stage, &touched), &touched))
    }

    /// `op(A' | K)`.
    pub fn refolded(&self, stage: &Stage, groups: &KeyFilter) -> Query {
        let input = self.rows.restricted(stage.rel.input(), groups);
        self.rows.of_stage(stage, &input)
    }

    /// `rows − stored | K`.
    pub fn against_stored(&self, stage: &Stage, rows: &Query, groups: &KeyFilter) -> Delta {
        let mut stored = self.collection(stage).without_key();
        stored.rows = groups.onto(&stage.state.rows).of_table(&stored.rows);
        Delta::new(stored.diff(&self.rows.as_stored(stage, rows)), false)
    }
}
