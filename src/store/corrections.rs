//! What a Trickle's record keeps of the lines that were still being written, and of their corrections.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::collection::Freshness;

pub const CORRECTED: &str = "a line that was still being written was corrected";
/// A reader that is further behind does not learn which rows were corrected.
const KEPT: usize = 16;

/// Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Corrections {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) lines: Vec<ProvisionalLine>,
    pub(super) count: usize,
    pub(super) recent: Vec<Correction>,
    /// The `count` of each source when it was last read, by id.
    pub(super) seen: BTreeMap<String, usize>,
    /// What the run in progress may take back, and whether that is any row since then.
    #[serde(skip)]
    pub(super) due: Vec<(Correction, bool)>,
}

/// A file's last line, which was taken before it had a line end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProvisionalLine {
    /// A digest of the file's name.
    pub file: String,
    /// How long the file was, and a digest of those bytes.
    pub end: u64,
    pub prefix: String,
    /// When its row was written, and a digest of that row's key. A header has none.
    pub f: Freshness,
    pub key: Option<String>,
    /// The columns that got their type from it.
    pub typed: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Correction {
    /// When the earliest of the rows was written.
    pub(super) since: Freshness,
    /// The columns that show the rows' key, if any do, and a digest of each such key.
    pub(super) key: Vec<String>,
    pub(super) digests: Vec<String>,
}

impl Corrections {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// What a reader in another database needs.
    pub fn published(&self) -> Self {
        Self {
            count: self.count,
            recent: self.recent.clone(),
            ..Self::default()
        }
    }

    /// Those of the source `id` that `reader` has not passed on.
    pub(super) fn unseen_by(&self, reader: &Self, id: &str) -> Vec<Correction> {
        let seen = reader.seen.get(id).unwrap_or(&0);
        let unseen = self.count.saturating_sub(*seen);
        match self.recent.len().checked_sub(unseen) {
            Some(first) => self.recent[first..].to_vec(),
            None => vec![Correction::default()],
        }
    }

    pub(super) fn add(&mut self, correction: Correction) {
        self.count += 1;
        self.recent.push(correction);
        self.recent.drain(..self.recent.len().saturating_sub(KEPT));
    }
}

impl Correction {
    /// As it is for a reader that shows the key in the columns `key`, or in none.
    pub(super) fn shown_in(mut self, key: Vec<String>) -> Self {
        self.digests.retain(|_| !key.is_empty());
        Self { key, ..self }
    }
}
