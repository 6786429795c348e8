//! Runs views: finds what changed, chooses a strategy, and runs the stages in order.

mod catalogs;
mod definition;
mod explain;
mod inspect;
mod pipeline;
mod plans;
mod run;
mod strategy;
mod survey;

pub use definition::{Options, Policy, Threshold};
pub use explain::explain;
pub use inspect::{against_recompute, is_stale};
pub use pipeline::{RunOptions, define, refresh};
