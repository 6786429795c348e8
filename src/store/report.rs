//! What one run of one Trickle did.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::collection::Freshness;
use crate::session::Lap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Initial,
    Skipped,
    Incremental,
    Partial,
    Full,
}

impl Strategy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Initial => "initial",
            Self::Skipped => "skipped",
            Self::Incremental => "incremental",
            Self::Partial => "partial",
            Self::Full => "full",
        }
    }
}

/// Rows by what happened to them. With a key, an update counts only as `updated`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub dropped: u64,
    /// Whether the rows were replaced with no look at what differs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unknown: bool,
}

impl Counts {
    pub fn changed(&self) -> bool {
        self.is_unknown || self.inserted + self.updated + self.deleted > 0
    }
}

/// The strategy and the reason to report.
pub type Outcome = (Strategy, Option<String>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    pub strategy: Strategy,
    pub reason: Option<String>,
    pub counts: Counts,
    pub previous_f: Option<Freshness>,
    pub f: Freshness,
    pub elapsed: Duration,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Lap>,
}
