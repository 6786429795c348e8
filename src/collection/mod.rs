//! A stored collection: the rows of a Trickle, a mirror or a stage. Its writes are steps, which an
//! [`Executor`] runs or only records.

mod change;
mod checksum;
mod diff;
mod freshness;
mod log;
mod recorder;
mod stats;
mod step;
mod table;

pub use change::{Checks, key_match};
pub use checksum::Checksum;
pub use freshness::Freshness;
pub use log::{COLUMNS_CHANGED, Change, Changes, DIVERGED, Position, Progress};
pub use recorder::Recorder;
pub use stats::{Collector, Pairs, StoredChange, Summary, Totals, Wanted};
pub use step::{Executor, Scratch, Step, expect_rows};
pub use table::{Collection, Log, duplicate_key, refuse_duplicate_keys};
