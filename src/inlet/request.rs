//! What a call asks of an inlet.

use super::feed::FeedOptions;
use super::schema::OnSchemaChange;
use crate::store::Spec;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inlet {
    Merge,
    Append,
    Upsert,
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
