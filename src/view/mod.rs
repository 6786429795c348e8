//! Views: their definitions, the order in which they are refreshed, and how each one runs.

mod call;
mod choice;
mod compile;
mod definition;
mod dependants;
mod erase;
mod explain;
mod inspect;
mod order;
mod retry;
mod run;
mod signature;
mod tables;
mod tree;

pub use call::{define, follow, refresh};
pub use definition::{Options, StrategyOption, Threshold};
pub use erase::erase;
pub use explain::{Detail, explain};
pub use inspect::{against_recompute, is_stale};
pub use run::RunOptions;
