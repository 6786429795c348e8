//! Windows and aggregates that need whole groups. With `K` the keys of `δA`:
//!
//! `δ op(A) = op(A' | K) − stored | K`
//!
//! What is retracted is what was stored, so ties and float rounding cannot leave a row behind.

use super::restriction::Restriction;
use super::{Delta, Home, Rules};
use crate::error::Result;
use crate::query::ir::StageId;
use crate::sql::zset;

impl Rules<'_> {
    pub(super) fn keyed(&mut self, id: StageId, home: Home) -> Result<Option<Delta>> {
        let stage = &self.printer.graph.stages[id.0];
        let Some(change) = self.stored_delta(&stage.input)? else {
            return Ok(None);
        };
        let touched = self.groups_in(&change.relation, stage.operator.keys())?;
        if let Some(tail) = self.tail(id) {
            return self.resume(id, home, &tail, &change, &touched);
        }
        let change = self.runner.scratch(&self.against_stored(
            id,
            home,
            &self.refolded(id, &touched),
            &touched,
        ))?;
        Ok(Delta::stored(change, false))
    }

    /// `op(A' | K)`.
    pub(super) fn refolded(&self, id: StageId, groups: &Restriction) -> String {
        let stage = &self.printer.graph.stages[id.0];
        self.printer
            .operate(stage, &self.printer.restricted(&stage.input, groups))
    }

    /// `rows − stored | K`.
    pub(super) fn against_stored(
        &self,
        id: StageId,
        home: Home,
        rows: &str,
        groups: &Restriction,
    ) -> String {
        let new = format!("({})", self.printer.housed(id, home, rows));
        zset::difference(
            &self.printer.home_columns(id, home),
            &new,
            &self.printer.at_home(id, home, groups),
        )
    }
}
