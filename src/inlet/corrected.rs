//! Takes the corrections of a view's sources to its writer.

use crate::error::Result;
use crate::ir::Trace;
use crate::physical::Plan;
use crate::source::{Observation, Sources, Status};
use crate::store::{Corrections, Mode, Writer};

/// The sources of a view that have ever been corrected.
pub struct Corrected(Vec<CorrectedSource>);

struct CorrectedSource {
    at: usize,
    id: String,
    corrections: Corrections,
    is_sole_cause: bool,
}

impl Corrected {
    pub fn among(sources: &Sources, plan: &Plan, observed: &Observation) -> Result<Corrected> {
        let only_grew = |status: &Status| match status {
            Status::Changed(change) => change.inserts_only,
            other => matches!(other, Status::Unchanged),
        };
        let shrunk = observed.statuses().filter(|it| !only_grew(it)).count();
        let mut corrected = Vec::new();
        for (at, source) in plan.symbols.sources.iter().enumerate() {
            let (Some(table), Some(_)) = (&source.table, &observed.looks[at].record.id) else {
                continue;
            };
            let catalog = sources.catalogs.of(&table.database)?;
            if let Some(trickle) = catalog.get(table).filter(|it| !it.corrections.is_empty()) {
                corrected.push(CorrectedSource {
                    at,
                    id: trickle.id.clone(),
                    corrections: trickle.corrections.clone(),
                    is_sole_cause: shrunk == 1 && trickle.mode == Mode::Append,
                });
            }
        }
        Ok(Self(corrected))
    }

    /// Says whether the view may have rows to take back, which only its whole result shows.
    pub fn pass_to(&self, writer: &mut Writer, plan: &Plan) -> bool {
        let mut is_due = false;
        for source in &self.0 {
            let shown_in = |key: &[String]| {
                let mut sources = vec![Trace::Apart; plan.symbols.sources.len()];
                sources[source.at] = Trace::Shown(key.to_vec());
                plan.shown_in(&sources).unwrap_or_default()
            };
            let (id, corrections) = (&source.id, &source.corrections);
            is_due |= writer.follow_corrections(id, corrections, source.is_sole_cause, shown_in);
        }
        is_due
    }
}
