//! The moment that a run stands for.

use std::fmt;

use chrono::{DateTime, Datelike, Utc};
use serde::{Deserialize, Serialize};

use crate::ffi::Value;
use crate::sql::FRESHNESS;

/// Microseconds since 1970 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Freshness(pub i64);

impl Freshness {
    pub fn now() -> Self {
        Self(Utc::now().timestamp_micros())
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Whether it lies in the years 1 to 9999. Anything else counts as infinitely early or late.
    pub fn is_finite(self) -> bool {
        self.moment().is_some()
    }

    fn moment(self) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp_micros(self.0).filter(|at| (1..=9999).contains(&at.year()))
    }

    /// The select item that stamps a row with it.
    pub fn stamp(self) -> String {
        format!("{} AS {FRESHNESS}", self.sql())
    }

    /// A literal that means the same under every time zone and calendar.
    pub fn sql(self) -> String {
        format!("TIMESTAMPTZ '{self}'")
    }
}

impl fmt::Display for Freshness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.moment() {
            Some(at) => write!(f, "{}+00", at.naive_utc()),
            None if self.0 < 0 => f.write_str("-infinity"),
            None => f.write_str("infinity"),
        }
    }
}

impl From<Freshness> for Value {
    fn from(f: Freshness) -> Self {
        Self::Timestamp(f.0)
    }
}
