//! Passes from plan to plan. Each keeps the plan's rows and its output columns.

mod accumulators;
mod bands;
mod clock;
mod decorrelate;
mod existence;
mod group_top_k;
mod grouping_sets;
mod holistic;
mod left_joins;
mod limits;
mod materialize;
mod partial_aggregate;
mod parts;
mod prune_columns;
mod push_down_filter;
mod quantifiers;
mod recursion;
mod running;
mod set_operations;
mod single_rows;
mod sizes;

pub use parts::can_divide;
pub use prune_columns::pruned;
pub use sizes::{GroupSize, Question, Sizes};

use crate::error::Result;
use crate::ir::{Plan, Rel, Symbols};

/// It fails with [`Cause::NoRule`](crate::error::Cause) on what it cannot rewrite.
type Pass = fn(&Rel, &mut Symbols) -> Result<Rel>;

const PASSES: &[Pass] = &[
    grouping_sets::split,
    set_operations::run,
    running::run,
    decorrelate::run,
    quantifiers::run,
    limits::run,
    clock::inline,
    clock::unjoin,
    materialize::run,
    push_down_filter::run,
    // That has moved more conditions into joins.
    clock::unjoin,
    existence::run,
    single_rows::run,
    // An aggregate that nothing reads must not decide how its neighbours are maintained.
    prune_columns::run,
    grouping_sets::accumulate,
    recursion::run,
];

/// The passes that go by the data. What those after `pruned` share between stages stays shared.
const SIZED_PASSES: &[fn(&Rel, &mut Symbols, &mut Sizes) -> Rel] = &[
    left_joins::run,
    accumulators::run,
    |root, _, _| pruned(root),
    holistic::run,
    partial_aggregate::run,
    |root, _, _| group_top_k::run(root),
    |root, _, sizes| bands::run(root, sizes),
    |root, symbols, _| parts::run(root, symbols),
];

pub fn optimize(mut plan: Plan, sizes: &mut Sizes) -> Result<Plan> {
    validate(&plan, 0)?;
    for (done, pass) in (1..).zip(PASSES) {
        plan.root = pass(&plan.root, &mut plan.symbols)?;
        validate(&plan, done)?;
    }
    for (done, pass) in (PASSES.len() + 1..).zip(SIZED_PASSES) {
        plan.root = pass(&plan.root, &mut plan.symbols, sizes);
        validate(&plan, done)?;
    }
    Ok(plan)
}

fn validate(plan: &Plan, passes: usize) -> Result<()> {
    match plan.flaw() {
        Some(flaw) => bail!("the plan is broken after {passes} passes: {flaw}"),
        None => Ok(()),
    }
}
