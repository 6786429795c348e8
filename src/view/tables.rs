//! The names of a view's tables.

use crate::delta::Tables;
use crate::physical::Plan;
use crate::store::{Trickle, hidden};

fn stage_tables(view: &Trickle, at: usize) -> [String; 2] {
    ["stage", "tail"].map(|kind| format!("{kind}_{}_{at}", view.id))
}

pub fn tables(plan: &Plan, view: &Trickle, sources: Vec<String>, temp_prefix: String) -> Tables {
    let qualified =
        |at| stage_tables(view, at).map(|name| hidden(&view.database, &name).to_string());
    Tables {
        view: view.table().to_string(),
        sources,
        stages: (0..plan.stages.len()).map(qualified).collect(),
        temp_prefix,
    }
}

/// The names of the tables that hold the view's state.
pub fn state_tables(plan: &Plan, view: &Trickle) -> Vec<String> {
    let tables = plan.stages.iter().flat_map(|stage| {
        let exists = [!stage.state.is_in_view, stage.state.tail.is_some()];
        stage_tables(view, stage.id.0).into_iter().zip(exists)
    });
    tables
        .filter_map(|(name, exists)| exists.then_some(name))
        .collect()
}
