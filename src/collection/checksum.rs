//! What tells the rows of one table from those of another.

use serde::{Deserialize, Serialize};

use crate::ffi::Row;
use crate::sql::{Column, Query, zset};

/// The sum of weight × fingerprint over some rows, modulo 2^128.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Checksum(pub u128);

impl Checksum {
    pub fn read(row: &Row, column: usize) -> Self {
        Self(row.str(column).parse().unwrap_or(0))
    }

    /// A query for the number of `rows`, and their checksum.
    pub fn totals(rows: &Query, columns: &[Column], weight: &str) -> Query {
        let fingerprint = zset::fingerprint(columns);
        rows.select(sql!(
            "count(*), _duckstring_checksum({fingerprint}, {weight})"
        ))
    }

    pub fn add(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }
}

impl From<Checksum> for String {
    fn from(checksum: Checksum) -> Self {
        format!("{:032x}", checksum.0)
    }
}

impl TryFrom<String> for Checksum {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text, 16).map(Self)
    }
}
