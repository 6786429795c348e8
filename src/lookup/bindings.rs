//! What DuckDB's binder said of a query over remote files. Binding opens a file, so the answers are
//! kept for as long as the files are listed as they were.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::files::{Listings, digest_of};
use crate::session::Session;
use crate::sql::Column;

/// By a digest of each query, its columns, unless DuckDB refused it.
pub type Described = BTreeMap<String, Option<Vec<Column>>>;

/// Its JSON is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bindings {
    /// The SQL for the paths of each source, and a digest of its files.
    listings: BTreeMap<String, String>,
    /// A digest of all else that the answers rest on.
    pub basis: String,
    pub described: Described,
}

fn listed(session: &Session, listings: &Listings, paths: &str) -> Result<Option<String>> {
    Ok(listings.of(session, paths)?.and_then(|it| digest_of(&it)))
}

impl Bindings {
    /// None unless the listings of all `paths` would show a change to their files.
    pub fn of<'p>(
        session: &Session,
        listings: &Listings,
        paths: impl Iterator<Item = &'p String>,
        basis: String,
        described: &Described,
    ) -> Result<Option<Self>> {
        let digests =
            paths.map(|it| Ok(listed(session, listings, it)?.map(|digest| (it.clone(), digest))));
        Ok(digests
            .collect::<Result<Option<_>>>()?
            .map(|listings| Self {
                listings,
                basis,
                described: described.clone(),
            }))
    }

    pub fn has_same_files(&self, session: &Session, listings: &Listings) -> Result<bool> {
        for (paths, digest) in &self.listings {
            if listed(session, listings, paths)?.as_ref() != Some(digest) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
