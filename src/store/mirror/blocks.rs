//! A table's parts are blocks of rowids. A checkpoint may move rows between them, which makes more
//! blocks differ and hides no change.

use super::{PART, Parts, as_stored, stored};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, names};

/// Rows to a block, as a power of two.
const BLOCK_BITS: u32 = 7;

pub struct Blocks {
    rows: String,
    columns: Vec<Column>,
}

impl Blocks {
    /// `table` must have real rowids, and the same rows throughout the transaction.
    pub fn of_table(table: &str, columns: &[Column]) -> Self {
        Self::new(&as_stored(columns), table, columns)
    }

    /// Reads any relation, once.
    pub fn of_copy(session: &Session, relation: &str, columns: &[Column]) -> Result<Self> {
        let copy = session.scratch(&format!("SELECT {} FROM {relation}", as_stored(columns)))?;
        Ok(Self::new("*", &copy.name, columns))
    }

    fn new(items: &str, table: &str, columns: &[Column]) -> Self {
        Self {
            rows: format!("SELECT {items}, rowid >> {BLOCK_BITS} AS {PART} FROM {table}"),
            columns: columns.iter().map(stored).collect(),
        }
    }
}

impl Parts for Blocks {
    fn digests(&self) -> String {
        format!(
            "SELECT part, _duckstring_checksum(piece, 1) AS digest FROM (\
             SELECT {PART} AS part, _duckstring_block_digest({PART}, {}) AS piece FROM ({})\
             ) WHERE piece <> 0 GROUP BY part",
            names(&self.columns),
            self.rows
        )
    }

    fn rows(&self, wanted: Option<&str>) -> Result<String> {
        Ok(match wanted {
            Some(wanted) => format!("FROM ({}) WHERE {PART} IN {wanted}", self.rows),
            None => self.rows.clone(),
        })
    }

    fn may_shift(&self) -> bool {
        true
    }
}
