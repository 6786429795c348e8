//! The delta rules: from a plan and the changes to its inputs, to the steps of a refresh.
//!
//! Tables always hold their new state `A'`; the old one is `A = A' − δA`. Every rule keeps one
//! invariant: a row of positive weight is in the operator's new result, and one of negative
//! weight was in its old.
//!
//! The rules reach no database. They hand each step to an [`crate::collection::Executor`], and go on
//! by what it found.

mod asof;
mod band;
mod band_search;
mod bounds;
mod candidates;
mod clock;
mod frames;
mod group_top_k;
mod groups;
mod join;
mod key_filter;
mod linear;
mod matching;
mod operators;
mod partial_aggregate;
mod parts;
mod recursion;
mod refold;
mod refresh;
mod resume;
mod rows;
mod stage;
#[cfg(test)]
mod tests;
mod top;
mod within_change;
mod work;

pub use rows::{result, sample, trials};
pub use stage::refresh;
pub use work::{Changes, CheckedKeys, Hints, Notes, Output, Rewrite, Tables, Work};
