//! A table's parts are blocks of rowids. A checkpoint may move rows between them, which makes more
//! blocks differ and hides no change.

use super::parts::stored;
use super::parts::{Parts, Reading, Selection, as_stored};
use crate::collection::Executor;
use crate::error::Result;
use crate::native::BLOCK_BITS;
use crate::session::Session;
use crate::sql::{Column, PART, Query, large, names};

const ROWID: &str = "_duckstring_rowid";
/// Fewer rows are scanned again in less time than it takes to store some.
const WORTH_STORING: u64 = 200_000;

pub struct Blocks<'a> {
    session: &'a Session,
    /// Its columns and [`ROWID`].
    rows: Query,
    columns: Vec<Column>,
    /// The rows before this rowid are known to be unchanged.
    first: u64,
}

impl<'a> Blocks<'a> {
    /// `table` must have real rowids, and the same rows throughout the transaction.
    pub fn of_table(session: &'a Session, table: &Query, columns: &[Column], first: u64) -> Self {
        Self {
            first,
            ..Self::new(session, &as_stored(columns), table, columns)
        }
    }

    /// Reads any relation, once.
    pub fn of_copy(session: &'a Session, rows: &Query, columns: &[Column]) -> Result<Self> {
        let copy = session.scratch(&rows.select(as_stored(columns)))?;
        Ok(Self::new(session, "*", &copy, columns))
    }

    fn new(session: &'a Session, items: &str, table: &Query, columns: &[Column]) -> Self {
        Self {
            session,
            rows: table.select(format!("{items}, rowid AS {ROWID}")),
            columns: columns.iter().map(stored).collect(),
            first: 0,
        }
    }

    /// The rows of some blocks, to be read twice. A scan skips the rest only by ranges.
    fn some(&self, wanted: Selection) -> Result<Query> {
        let (parts, ranges) = (wanted.parts, wanted.ranges);
        let rowids = ranges
            .iter()
            .map(|(first, last)| (first << BLOCK_BITS, (last + 1) << BLOCK_BITS));
        let is_within = |(low, high)| format!("{ROWID} >= {low} AND {ROWID} < {high}");
        let within = |range| self.rows.filter(is_within(range));
        let near = match ranges {
            [] => self.rows.clone(),
            _ => Query::union_all(rowids.clone().map(within)),
        };
        let rows = near.filter(format!("{ROWID} >> {BLOCK_BITS} IN {parts}"));
        let scanned = match self.session.skips_by_rowid() && !ranges.is_empty() {
            true => rowids.map(|(low, high)| high.abs_diff(low)).sum(),
            false => wanted.out_of,
        };
        match scanned > large(WORTH_STORING) {
            true => Ok(self.session.scratch(&rows)?.query()),
            false => Ok(rows),
        }
    }
}

/// Each block of `rows`, with a digest of each of the named sets of columns.
fn summed(rows: &Query, sets: &[(String, String)]) -> Query {
    let (mut pieces, mut sums) = (
        ROWID.to_string(),
        format!("{ROWID} >> {BLOCK_BITS} AS part"),
    );
    for (name, columns) in sets {
        pieces += &format!(", _duckstring_block_digest({ROWID}, {columns}) AS {name}");
        sums += &format!(", _duckstring_checksum({name}, 1) AS {name}");
    }
    let pieces = rows.select(pieces).filter(format!("{} <> 0", sets[0].0));
    pieces.group_by("part", sums)
}

impl Parts for Blocks<'_> {
    fn digests(&self, columns: &[Column]) -> Query {
        let rows = match self.first {
            0 => self.rows.clone(),
            first => self.rows.filter(format!("{ROWID} >= {first}")),
        };
        summed(&rows, &[("digest".into(), names(columns))])
    }

    fn is_examined(&self) -> String {
        format!("part >= {}", self.first >> BLOCK_BITS)
    }

    fn rows_in(&self, parts: u64, _: u64) -> u64 {
        parts << BLOCK_BITS
    }

    fn read(&self, wanted: Option<Selection>) -> Result<Reading> {
        let rows = wanted.map_or(Ok(self.rows.clone()), |wanted| self.some(wanted))?;
        let each = self.columns.iter().map(|it| (it.quoted(), it.quoted()));
        let names = names(&self.columns);
        Ok(Reading {
            rows: rows.select(format!("{names}, {ROWID} >> {BLOCK_BITS} AS {PART}")),
            digests: summed(&rows, &Vec::from_iter(each)),
        })
    }

    fn are_blocks(&self) -> bool {
        true
    }
}
