//! What one run of one Trickle did.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Freshness;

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
    pub steps: Vec<StepTime>,
}

/// One step of a view's run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepTime {
    /// Counted from 0; none for the last step.
    pub stage: Option<usize>,
    pub what: String,
    pub rows: Option<u64>,
    pub micros: u64,
}

impl fmt::Display for StepTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stage {
            Some(stage) => write!(f, "stage {}, {}: ", stage + 1, self.what)?,
            None => write!(f, "last step, {}: ", self.what)?,
        }
        match self.rows {
            Some(1) => write!(f, "1 row, ")?,
            Some(rows) => write!(f, "{rows} rows, ")?,
            None => {}
        }
        write!(f, "{:.1} ms", self.micros as f64 / 1e3)
    }
}
