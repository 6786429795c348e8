//! `ORDER BY … LIMIT`: `top(A') = top(stored + δA⁺)`, unless a stored row is retracted. Then
//! the input is read again for the rows that move up.

use super::restriction::Restriction;
use super::state::select;
use super::{Delta, Home, Rules, union_all};
use crate::error::Result;
use crate::query::ir::StageId;
use crate::sql::{WEIGHT, list, zset};

impl Rules<'_> {
    pub(super) fn top(&mut self, id: StageId) -> Result<Option<Delta>> {
        let graph = self.printer.graph;
        let stage = &graph.stages[id.0];
        let Some(change) = self.stored_delta(&stage.input)? else {
            return Ok(None);
        };
        let (stored, typed) = (
            self.printer.state(&graph.reader(id)),
            self.typed(&stage.columns),
        );
        let lost = format!(
            "SELECT count(*) > 0 FROM {stored} AS kept JOIN {} AS gone ON {} WHERE {WEIGHT} < 0",
            change.relation,
            zset::same_row(&typed, "kept", "gone"),
        );
        let everything = Restriction::default();
        let rows = if !change.inserts_only && self.runner.flags(&lost, 1)?[0] {
            self.refolded(id, &everything)
        } else {
            let candidates = union_all([
                select(&list(&stage.columns), &stored),
                zset::expand(&typed, &change.relation),
            ]);
            self.printer.operate(stage, &format!("({candidates})"))
        };
        let change =
            self.runner
                .scratch(&self.against_stored(id, Home::Own, &rows, &everything))?;
        Ok(Delta::stored(change, false))
    }
}
