//! What a replay has taken back of the earlier calls at its freshness, for the report.

use super::Writer;
use crate::error::Result;
use crate::sql::{SEQUENCE, WEIGHT, row_count, zset};
use crate::store::Mode;

impl Writer<'_> {
    /// Nothing for a view, whose rows follow from its sources whatever was written before.
    pub(super) fn undone(&self) -> Result<Option<String>> {
        let (trickle, counts) = (&self.trickle, self.counts);
        let is_due = self.is_replay() && counts.changed() && trickle.view.is_none();
        let before = self.catalog.get(&trickle.table());
        let Some(before) = before.filter(|it| is_due && it.columns == trickle.columns) else {
            return Ok(None);
        };
        let (added, removed) = if trickle.mode == Mode::Append || trickle.f == trickle.created_f {
            (counts.deleted + counts.updated, 0)
        } else {
            let (columns, sequence) = (&trickle.columns, before.progress.sequence);
            let calls = |how: &str| {
                let logged = trickle.log().rows().filter(self.at_this_f());
                logged
                    .filter(format!("{SEQUENCE} {how} {sequence}"))
                    .consolidated(columns)
            };
            let opposed = |sign: &str| {
                let both = format!("{sign}earlier.{WEIGHT}, {sign}(-this.{WEIGHT})");
                sql!("sum(greatest(least({both}), 0))")
            };
            let sums = self.session.query_row(&format!(
                "SELECT {}, {} FROM {} AS earlier JOIN {} AS this ON {}",
                opposed(""),
                opposed("-"),
                calls("<="),
                calls(">"),
                zset::same_row(columns, "earlier", "this")
            ))?;
            (sums.count(0), sums.count(1))
        };
        let (came, went) = (row_count(added), row_count(removed));
        let what = match (added, removed) {
            (0, 0) => return Ok(None),
            (_, 0) => format!("added {came}"),
            (0, _) => format!("removed {went}"),
            _ => format!("added {came} and removed {went}"),
        };
        Ok(Some(format!(
            "this replay undid an earlier call at the same f, which had {what}"
        )))
    }
}
