//! What one run of one Trickle did.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::collection::Freshness;
use crate::session::Lap;

/// In the order of how much they say of a call that ran a Trickle twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Skipped,
    Incremental,
    Partial,
    Full,
    Initial,
    Failed,
}

impl Strategy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Initial => "initial",
            Self::Skipped => "skipped",
            Self::Incremental => "incremental",
            Self::Partial => "partial",
            Self::Full => "full",
            Self::Failed => "failed",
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
    /// Whether changes to frozen rows may have been left out with no look at them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_dropped_unknown: bool,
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

impl Report {
    /// Takes in a `later` run of the same Trickle in the same call.
    pub fn add(&mut self, later: Self) {
        let (own, more) = (&mut self.counts, later.counts);
        own.inserted += more.inserted;
        own.updated += more.updated;
        own.deleted += more.deleted;
        own.is_unknown |= more.is_unknown;
        self.strategy = self.strategy.max(later.strategy);
        self.elapsed += later.elapsed;
        self.reason = match (self.reason.take(), later.reason) {
            (Some(first), Some(second)) if first != second => Some(format!("{first}; {second}")),
            (first, second) => first.or(second),
        };
    }
}
