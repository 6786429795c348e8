//! The names of a view's tables.

use crate::delta::{self, Tables};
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
        ..Tables::default()
    }
}

/// The names of the tables that hold the state of `stage`.
pub fn state_tables(view: &Trickle, stage: &Stage) -> impl Iterator<Item = String> + use<> {
    let exists = [!stage.state.is_in_view, stage.state.tail.is_some()];
    let tables = stage_tables(view, stage).into_iter().zip(exists);
    tables.filter(|it| it.1).map(|(name, _)| name)
}

/// The query for a view's rows in which every stage is computed from these `sources`.
pub fn without_state(plan: &Plan, sources: Vec<Query>) -> Query {
    let tables = Tables {
        sources,
        stateless: (0..plan.stages.len()).collect(),
        ..Tables::default()
    };
    delta::result(plan, &tables)
}
