//! Spares a scan the first rows of a plain table, where its storage shows that they are as they were.
//!
//! Row groups that still lie in the same blocks can only have lost rows, which a count shows.

use serde_json::json;

use super::fields::{Prefix, Seal};
use super::storage::Storage;
use crate::error::Result;
use crate::native::BLOCK_BITS;
use crate::session::Session;
use crate::sql::{Column, TableName, digest, is_all_large, large};

/// A smaller table is scanned in about the time that a look at its storage takes.
const MANY_ROWS: u64 = 500_000;
/// What that look takes for each value in the table, and a scan for each row, in nanoseconds.
const STORAGE_NS: f64 = 0.35;
const ROW_NS: f64 = 5.0;

/// How many rowids a range has: as many as a row group of DuckDB's.
pub fn range_rows() -> u64 {
    large(122_880).max(1 << BLOCK_BITS)
}

/// About how many nanoseconds two threads take for the digest of one row in these columns.
pub fn digest_ns(columns: &[Column]) -> f64 {
    let ns = |it: &Column| match it {
        _ if it.is_nested() => 10.0,
        _ if it.is_text() => 5.0,
        _ => 1.2,
    };
    ROW_NS + columns.iter().map(ns).sum::<f64>()
}

/// What a look at the storage of a table with these `columns` takes for each row, if it is made.
pub fn sealing_ns(columns: &[Column], read: &[Column], rows: u64) -> Option<f64> {
    let ns = STORAGE_NS * columns.len() as f64;
    (is_all_large() || (2.0 * ns < digest_ns(read) && rows >= MANY_ROWS)).then_some(ns)
}

#[derive(Default)]
pub struct Sealing {
    /// The rows before this rowid, which starts a range, are unchanged. This is how many they are.
    pub first: u64,
    pub rows_before: u64,
    /// What holds once the rows from there on have been read.
    pub next: Option<Seal>,
}

impl Sealing {
    /// For a scan of the columns `read` in a table that has about that many `rows`. Its rowids must
    /// be pinned, and none of its `columns` generated.
    pub fn of(
        session: &Session,
        table: &TableName,
        [columns, read]: [&[Column]; 2],
        rows: u64,
        known: Option<&Seal>,
    ) -> Result<Self> {
        if session.is_recording() || sealing_ns(columns, read, rows).is_none() {
            return Ok(Self::default());
        }
        let prefixes = Storage::of(session, &table.database)?.prefixes(session, table)?;
        let columns = digest(&json!([columns, range_rows()]).to_string());
        let bound = |prefix: &Prefix| prefix.rowids / range_rows() * range_rows();
        let seal = |prefix: &Prefix| -> Result<_> {
            let rows = session.count(table.rows().filter(format!("rowid < {}", bound(prefix))))?;
            Ok(Seal {
                prefix: *prefix,
                columns: columns.clone(),
                rows,
            })
        };
        let old = known.filter(|it| prefixes.contains(&it.prefix));
        let old = old.map(|it| seal(&it.prefix)).transpose()?;
        let old = old.filter(|it| Some(it) == known);
        let longest = prefixes.last().filter(|it| 2 * bound(it) >= large(rows));
        let next = match longest {
            Some(prefix) if old.iter().all(|it| it.prefix != *prefix) => Some(seal(prefix)?),
            _ => old.clone(),
        };
        Ok(Self {
            first: old.as_ref().map_or(0, |it| bound(&it.prefix)),
            rows_before: old.map_or(0, |it| it.rows),
            next,
        })
    }
}
