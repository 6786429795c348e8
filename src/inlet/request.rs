//! What a call asks of an inlet.

use super::feed::FeedOptions;
use super::schema::OnSchemaChange;
use super::text::ReaderOptions;
use crate::store::Spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inlet {
    Merge,
    Append,
    Upsert,
    Replace,
    Delete,
    Apply,
}

#[derive(Clone)]
pub struct Request {
    pub inlet: Inlet,
    /// Its mode is set from the inlet, and an empty key means the remembered one.
    pub spec: Spec,
    pub on_schema_change: OnSchemaChange,
    /// `None` takes the rows as they are, whatever feed the Trickle remembers.
    pub feed: Option<FeedOptions>,
    pub listing: Listing,
    pub reader: ReaderOptions,
    /// The columns that tell the partitions of a replacement apart; empty for the remembered ones.
    pub by: Vec<String>,
}

/// Whether a run looks at which files it has taken before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// It reads all, and keeps no listing.
    None,
    Trusted,
    /// It reads all, and keeps a listing for the next run.
    Distrusted,
}
