//! Views: their definitions, the order in which they are refreshed, and how each one runs.

mod call;
mod choice;
mod cleaning;
mod compile;
mod cost;
mod definition;
mod dependants;
mod erase;
mod explain;
mod history;
mod inspect;
mod job;
mod order;
mod output;
mod profile;
mod provenance;
mod reads;
mod retry;
mod run;
mod signature;
mod sizing;
mod tables;
mod tree;
mod turn;
mod weigh;

pub use call::{define, follow, refresh};
pub use definition::{Options, RunOptions, StrategyOption, Threshold};
pub use dependants::dependants;
pub use erase::erase;
pub use explain::{Detail, explain};
pub use inspect::{against_recompute, staleness};
