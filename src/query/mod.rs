//! From the text of a `SELECT` to a [`Plan`].

pub mod ast;
pub mod builder;
mod builtins;
mod compile;
pub mod ir;
mod limits;
mod lookup;
mod lower;
pub mod metrics;
pub mod parse;

mod plan;

pub use compile::{Goal, compile};
pub use plan::Plan;

use crate::error::{Cause, Error};

/// Says why a valid query can only be recomputed. The reason reaches the user.
fn no_rule(reason: impl Into<String>) -> Error {
    Error::caused_by(Cause::NoRule, reason)
}
