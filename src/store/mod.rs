//! What is stored: the catalog, the one writer, changelogs and the windows read from them.
//! docs/contributing/stored-format.md describes the layout.

mod ageing;
mod audit;
mod catalog;
mod catalogs;
mod corrections;
mod edits;
mod erasure;
mod expiry;
mod fields;
mod frozen;
mod health;
mod identity;
mod import;
mod lineage;
mod mirror;
mod names;
mod objects;
mod position;
mod provenance;
mod reader;
mod region;
mod report;
mod reshape;
mod retention;
mod rewrite;
mod runs;
mod seal;
mod settle;
mod sizes;
mod storage;
mod takeover;
mod trickle;
mod vacuum;
pub mod window;
mod writer;
mod zeros;

pub use catalog::Catalog;
pub use catalogs::Catalogs;
pub use corrections::{CORRECTED, Corrections, ProvisionalLine};
pub use erasure::Keys;
pub use fields::{
    Erasure, Feed, FeedTable, FollowRecord, Level, Listing, Ranges, Retention, Seal, Snapshot,
    SourceRecord, ViewRecord,
};
pub use health::Health;
pub use mirror::{
    Blocks, CatchUp, FileParts, Mirror, Parts, Readers, emptied_error, list_files, refuse_emptied,
    stored,
};
pub use names::hidden;
pub use provenance::{Provenance, Reference, RelativeName, Root};
pub use reader::{Reader, ReaderCall};
pub use region::{Bound, Region};
pub use report::{Counts, Outcome, Report, Strategy};
pub use seal::{Sealing, digest_ns, range_rows, sealing_ns};
pub use sizes::stored_bytes;
pub use takeover::OnExisting;
pub use trickle::{Mode, Trickle, random_id};
pub use writer::{Spec, Writer, refuse_unusable_name};
pub use zeros::{lost_signs, may_lose_signs};
