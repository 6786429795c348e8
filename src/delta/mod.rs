//! The delta rules: from a plan and the changes to its inputs, to the steps of a refresh.
//!
//! Tables always hold their new state `A'`; the old one is `A = A' − δA`. Every rule keeps one
//! invariant: a row of positive weight is in the operator's new result, and one of negative
//! weight was in its old.
//!
//! The rules run nothing. They are given what the first steps have [`Found`], and for the others
//! assume the most general case, so that they always return a whole [`Program`].

mod candidates;
mod clock;
mod group_top_k;
mod groups;
mod join;
mod key_filter;
mod linear;
mod matching;
mod operators;
mod partial_aggregate;
mod refold;
mod resume;
mod rows;
mod rules;
mod select;
mod stage;
mod step;
#[cfg(test)]
mod tests;
mod top;

pub use rows::{Tables, sample, trials};
pub use rules::{Carryover, Change};
pub use stage::{Hints, Refresh, Work};
pub use step::{Action, Found, Step};
