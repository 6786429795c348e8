//! Passes from plan to plan. Each keeps the plan's rows and its output columns.

mod accumulators;
mod clock;
mod decorrelate;
mod existence;
mod filters;
mod grouping_sets;
mod keep;
mod limits;
mod prune;
mod quantifiers;
mod running;
mod set_operations;

pub use prune::pruned;

use crate::error::Result;
use crate::ir::{Plan, Rel, Symbols};

/// It fails with [`Cause::NoRule`](crate::error::Cause) on what it cannot rewrite.
type Pass = fn(&Rel, &mut Symbols) -> Result<Rel>;

const PASSES: &[Pass] = &[
    grouping_sets::run,
    set_operations::run,
    running::run,
    decorrelate::run,
    quantifiers::run,
    limits::run,
    clock::inline,
    clock::unjoin,
    keep::run,
    filters::run,
    // That has moved more conditions into joins.
    clock::unjoin,
    existence::run,
    // An aggregate that nothing reads must not decide how its neighbours are maintained.
    prune::run,
    accumulators::run,
    prune::run,
];

pub fn optimize(mut plan: Plan) -> Result<Plan> {
    for pass in PASSES {
        plan.root = pass(&plan.root, &mut plan.symbols)?;
    }
    Ok(plan)
}
