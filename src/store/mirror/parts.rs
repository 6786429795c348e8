//! A source, divided so that a change to one part leaves the digests of the others alone.

use crate::collection::Step;
use crate::error::Result;
use crate::sql::{Column, Query, list};

pub trait Parts {
    /// Each part's `part`, and the `digest` that blends those of these stored `columns`. A NULL
    /// digest has the part read next time too.
    fn digests(&self, columns: &[Column]) -> Query;
    /// Reads the parts in `wanted`, of which there is at least one, or else all.
    fn read(&self, wanted: Option<Selection>) -> Result<Reading>;
    /// Whether the parts are blocks of a table. Rows may move from one to another, and reading
    /// them twice gives the same.
    fn are_blocks(&self) -> bool;
    /// About how many rows some `parts` have, in a source with that many.
    fn rows_in(&self, parts: u64, out_of: u64) -> u64;

    /// A condition on `part` that leaves out those that are known to be unchanged, and have no digest.
    fn is_examined(&self) -> String {
        "true".into()
    }

    /// Refuses a part that has rows in `changed` and is being written.
    fn refuse_unfinished(&self, _changed: &Query) -> Option<Step> {
        None
    }
}

/// Some parts of a source.
pub struct Selection<'a> {
    /// Each `part`.
    pub parts: Query,
    /// Ranges that hold them all, if they are numbers and not too many.
    pub ranges: &'a [(i64, i64)],
    /// About how many rows the whole source has.
    pub out_of: u64,
}

pub struct Reading {
    /// As a mirror stores them.
    pub rows: Query,
    /// Each `part`, and under each column's name its digest.
    pub digests: Query,
}

/// A column under its name in a mirror, where none may hide `rowid`.
pub fn stored(column: &Column) -> Column {
    Column::new(format!("c_{}", column.name), &column.ty)
}

pub fn as_stored(columns: &[Column]) -> String {
    list(columns.iter().map(|it| stored(it).item(it.quoted())))
}

pub fn as_given(columns: &[Column]) -> String {
    list(columns.iter().map(|it| it.item(stored(it).quoted())))
}
