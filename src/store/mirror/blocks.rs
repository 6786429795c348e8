//! A table's parts are blocks of rowids. A checkpoint may move rows between them, which makes more
//! blocks differ and hides no change.

use super::sync::{Reading, Selection};
use super::{PART, Parts, as_stored, stored};
use crate::error::Result;
use crate::native::BLOCK_BITS;
use crate::session::Session;
use crate::sql::{Column, join, list, names};

const ROWID: &str = "_duckstring_rowid";

pub struct Blocks<'a> {
    session: &'a Session,
    /// A query for its columns and [`ROWID`].
    rows: String,
    columns: Vec<Column>,
}

impl<'a> Blocks<'a> {
    /// `table` must have real rowids, and the same rows throughout the transaction.
    pub fn of_table(session: &'a Session, table: &str, columns: &[Column]) -> Self {
        Self::new(session, &as_stored(columns), table, columns)
    }

    /// Reads any relation, once.
    pub fn of_copy(session: &'a Session, relation: &str, columns: &[Column]) -> Result<Self> {
        let copy = session.scratch(&format!("SELECT {} FROM {relation}", as_stored(columns)))?;
        Ok(Self::new(session, "*", &copy.name, columns))
    }

    fn new(session: &'a Session, items: &str, table: &str, columns: &[Column]) -> Self {
        Self {
            session,
            rows: format!("(SELECT {items}, rowid AS {ROWID} FROM {table})"),
            columns: columns.iter().map(stored).collect(),
        }
    }

    /// Stores the rows of some blocks. A scan skips the rest only by ranges.
    fn copy_of(&self, Selection { parts, ranges }: Selection) -> Result<String> {
        let within = |(first, last): &(i64, i64)| {
            let (low, high) = (first << BLOCK_BITS, (last + 1) << BLOCK_BITS);
            format!(
                "FROM {} WHERE {ROWID} >= {low} AND {ROWID} < {high}",
                self.rows
            )
        };
        let near = match ranges {
            [] => self.rows.clone(),
            _ => format!("({})", join(ranges.iter().map(within), " UNION ALL ")),
        };
        let rows = format!("FROM {near} WHERE {ROWID} >> {BLOCK_BITS} IN {parts}");
        Ok(self.session.scratch(&rows)?.name)
    }
}

/// A query for each block of `rows`, with a digest of each of the named sets of columns.
fn summed(rows: &str, sets: &[(String, String)]) -> String {
    let pieces = sets
        .iter()
        .map(|(name, columns)| format!("_duckstring_block_digest({ROWID}, {columns}) AS {name}"));
    let sums = sets
        .iter()
        .map(|(name, _)| format!("_duckstring_checksum({name}, 1) AS {name}"));
    format!(
        "SELECT {ROWID} >> {BLOCK_BITS} AS part, {} FROM (SELECT {ROWID}, {} FROM {rows}) \
         WHERE {} <> 0 GROUP BY part",
        list(sums),
        list(pieces),
        sets[0].0
    )
}

impl Parts for Blocks<'_> {
    fn digests(&self, columns: &[Column]) -> String {
        summed(&self.rows, &[("digest".into(), names(columns))])
    }

    fn read(&self, wanted: Option<Selection>) -> Result<Reading> {
        let rows = wanted.map_or(Ok(self.rows.clone()), |wanted| self.copy_of(wanted))?;
        let each = self.columns.iter().map(|it| (it.quoted(), it.quoted()));
        let names = names(&self.columns);
        Ok(Reading {
            rows: format!("SELECT {names}, {ROWID} >> {BLOCK_BITS} AS {PART} FROM {rows}"),
            digests: summed(&rows, &Vec::from_iter(each)),
        })
    }

    fn may_shift(&self) -> bool {
        true
    }
}
