//! The names of a view's tables.

use crate::delta::Tables;
use crate::physical::{Plan, Stage};
use crate::sql::Query;
use crate::store::{Trickle, hidden};

fn stage_tables(view: &Trickle, stage: &Stage) -> [String; 2] {
    ["stage", "tail"].map(|kind| format!("{kind}_{}_{}", view.id, stage.id.0))
}

pub fn tables(plan: &Plan, view: &Trickle, sources: Vec<Query>) -> Tables {
    let of_stage = |stage: &Stage| {
        let [rows, tail] = stage_tables(view, stage).map(|name| hidden(&view.database, &name));
        let own = stage.state.is_in_view.then(|| view.table());
        [own.unwrap_or(rows), tail]
    };
    Tables {
        sources,
        stages: plan.stages.iter().map(of_stage).collect(),
    }
}

/// The names of the tables that hold the view's state.
pub fn state_tables(plan: &Plan, view: &Trickle) -> Vec<String> {
    let tables = plan.stages.iter().flat_map(|stage| {
        let exists = [!stage.state.is_in_view, stage.state.tail.is_some()];
        stage_tables(view, stage).into_iter().zip(exists)
    });
    tables.filter(|it| it.1).map(|(name, _)| name).collect()
}
