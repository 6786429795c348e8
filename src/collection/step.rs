//! The steps of a run, and what runs them.

use std::fmt::{self, Display};
use std::ops::Deref;

use super::checksum::Checksum;
use super::stats::{Collector, Wanted};
use crate::error::{Error, Result};
use crate::ffi::Row;
use crate::sql::{Column, Query, Statement, TableName, WEIGHT};

#[derive(Clone, Debug)]
pub enum Step {
    Write(Statement),
    /// Statements that run until they have written this many rows. Otherwise nothing is committed.
    Counted(Vec<Statement>, u64),
    /// Fails if the query has a row, whose text shows the fault.
    Refuse(Query, fn(&str) -> Error),
}

impl From<Statement> for Step {
    fn from(statement: Statement) -> Self {
        Self::Write(statement)
    }
}

/// A temp table, and its number of rows.
#[derive(Clone, Debug)]
pub struct Scratch {
    pub name: TableName,
    pub rows: u64,
    query: Query,
}

impl Scratch {
    pub fn new(name: TableName, rows: u64) -> Self {
        Self {
            query: name.rows(),
            name,
            rows,
        }
    }

    pub fn query(&self) -> Query {
        self.query.clone()
    }
}

impl Deref for Scratch {
    type Target = Query;

    fn deref(&self) -> &Query {
        &self.query
    }
}

impl Display for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// Which step comes next depends on what the earlier ones found, so a run is planned step by step
/// against this. A session runs each step. A [`super::Recorder`] lists it, and answers with the
/// case that takes most work.
pub trait Executor {
    /// Returns the number of rows written.
    fn run(&self, step: Step) -> Result<u64>;
    /// Puts `rows` in a new temp table.
    fn scratch(&self, rows: &Query) -> Result<Scratch>;
    /// The first row of `query`. A recorder has none.
    fn ask(&self, query: &Query) -> Result<Option<Row>>;
    fn collector(&self, wanted: Wanted) -> Result<Collector>;
    /// The columns of a temp table, as far as they are known.
    fn columns_of(&self, table: &Scratch) -> Result<Vec<Column>>;

    fn run_all(&self, steps: Vec<Step>) -> Result<()> {
        steps.into_iter().try_for_each(|it| self.run(it).map(drop))
    }

    /// The number of `rows`, and their checksum.
    fn measure(&self, rows: &Query, columns: &[Column]) -> Result<(u64, Checksum)> {
        let row = self.ask(&Checksum::totals(rows, columns, "1"))?;
        Ok(row.map_or((1, Checksum(0)), |row| {
            (row.count(0), Checksum::read(&row, 1))
        }))
    }

    /// That of the Z-set `rows`.
    fn checksum(&self, rows: &Query, columns: &[Column]) -> Result<Checksum> {
        let row = self.ask(&Checksum::totals(rows, columns, WEIGHT))?;
        Ok(row.map_or(Checksum(0), |row| Checksum::read(&row, 1)))
    }
}

/// Fails, so that nothing is committed, unless `table` was given the rows that were meant for it.
pub fn expect_rows(table: &TableName, found: u64, expected: u64) -> Result<()> {
    if found != expected {
        bail!(
            "the write to {table} does not add up: DuckDB counts {found} rows where there should be \
             {expected}, so nothing was changed; call again, and report it if this repeats"
        );
    }
    Ok(())
}
