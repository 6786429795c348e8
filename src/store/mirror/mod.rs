//! A hidden copy of the columns that views read from a source which keeps no log of its own.
//! Comparing the two gives the source's change, and that is logged until every view has read it.
//!
//! A mirror and its readers are in one file, so no copy or restore can part them.

mod blocks;
mod catch_up;
mod listing;
mod parts;
mod record;

pub use blocks::Blocks;
pub use catch_up::{CatchUp, Readers};
pub use listing::{FileParts, emptied_error, list_files, refuse_emptied};
pub use parts::{Parts, stored};
pub use record::Mirror;
