//! What is stored: the catalog, the one writer, changelogs and the windows read from them.
//! docs/stored-format.md describes the layout.

mod audit;
mod catalog;
mod catalogs;
mod change;
mod diff;
mod edits;
mod erasure;
mod freshness;
mod health;
mod identity;
mod import;
mod lineage;
mod mirror;
mod objects;
mod position;
mod provenance;
mod reader;
mod report;
mod reshape;
mod retention;
mod rewrite;
mod settle;
mod storage;
pub mod table;
mod takeover;
mod trickle;
mod vacuum;
pub mod window;
mod writer;

pub use catalog::Catalog;
pub use catalogs::Catalogs;
pub use erasure::{Erasure, Keys};
pub use freshness::Freshness;
pub use health::Health;
pub use mirror::{
    Blocks, Listing, Mirror, MirrorPosition, PART, Parts, list_files, refuse_emptied,
};
pub use objects::hidden;
pub use position::{Changes, Position};
pub use provenance::{Provenance, Reference, Root};
pub use reader::{Reader, ReaderCall};
pub use report::{Counts, Report, Strategy};
pub use retention::Retention;
pub use takeover::OnExisting;
pub use trickle::{Feed, FollowRecord, Mode, SourceRecord, Trickle, ViewRecord, random_id};
pub use writer::{CORRECTED, Corrections, ProvisionalLine, Spec, Writer, refuse_unusable_name};
