//! Runs the steps of a write, and steers round two faults of DuckDB 1.5.
//!
//! - Once a transaction has inserted no rows into a table, a parallel insert into that table
//!   reports its rows and loses them.
//! - A transaction that deletes from a table and then alters its columns cannot commit.

use super::call::Session;
use crate::collection::{Collector, Executor, Recorder, Scratch, Step, Wanted, expect_rows};
use crate::error::{Cause, Error, Result};
use crate::ffi::{Row, is_duckdb_1};
use crate::native::open_collector;
use crate::sql::{Column, Query, Statement, TableName};

impl Executor for Session {
    fn run(&self, step: Step) -> Result<u64> {
        if let Some(recorder) = &*self.recorder.borrow() {
            return recorder.run(step);
        }
        match step {
            Step::Write(statement) => self.count_changes(&statement),
            Step::Counted(statements, expected) => {
                let mut rows = 0;
                for statement in &statements {
                    rows += self.count_changes(statement)?;
                    if rows == expected {
                        break;
                    }
                }
                match &statements[0] {
                    Statement::Insert(table, ..) => expect_rows(table, rows, expected)?,
                    _ if rows == expected => {}
                    _ => {
                        let message = format!(
                            "the change retracts {expected} rows, but {rows} stored rows match \
                             them; trickle_verify shows whether a table was changed by hand"
                        );
                        return Err(Error::caused_by(Cause::Unmatched, message));
                    }
                }
                Ok(rows)
            }
            Step::Refuse(example, error) => match self.ask(&example.limit(1))? {
                Some(row) => Err(error(row.str(0))),
                None => Ok(0),
            },
        }
    }

    /// It stays until the innermost [`Session::scoped`] ends, or else the call.
    fn scratch(&self, rows: &Query) -> Result<Scratch> {
        match &*self.recorder.borrow() {
            Some(recorder) => recorder.scratch(rows),
            None => self.scratch_as(self.scratch_name(), rows),
        }
    }

    fn ask(&self, query: &Query) -> Result<Option<Row>> {
        match &*self.recorder.borrow() {
            Some(recorder) => recorder.ask(query),
            None => Ok(self.query(&query.sql())?.into_iter().next()),
        }
    }

    fn collector(&self, mut wanted: Wanted) -> Result<Collector> {
        wanted.ranges |= self.needs_ranges();
        match &*self.recorder.borrow() {
            Some(recorder) => recorder.collector(wanted),
            None => open_collector(wanted, self.memory_for_fingerprints()),
        }
    }

    fn columns_of(&self, table: &Scratch) -> Result<Vec<Column>> {
        match &*self.recorder.borrow() {
            Some(recorder) => recorder.columns_of(table),
            None => self.columns(&table.name),
        }
    }
}

impl Session {
    /// The statements of the steps that `work` takes. None is run.
    pub fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<Vec<String>> {
        self.recorder.replace(Some(Recorder::default()));
        let outcome = work();
        let recorder = self.recorder.take().unwrap_or_default();
        outcome.map(|()| recorder.statements.into_inner())
    }

    pub fn is_recording(&self) -> bool {
        self.recorder.borrow().is_some()
    }

    /// Returns the number of rows written.
    pub fn execute(&self, statement: impl Into<Statement>) -> Result<u64> {
        self.run(Step::Write(statement.into()))
    }

    pub(super) fn count_changes(&self, statement: &Statement) -> Result<u64> {
        let is_faulty = is_duckdb_1();
        let is_new_pin =
            (statement.pins()).is_some_and(|it| self.transaction.borrow_mut().pinned.insert(it));
        let changed = || self.send(&statement.to_string())?.rows_changed();
        let transaction = || self.transaction.borrow_mut();
        if let Statement::Insert(table, ..) | Statement::Delete(table, ..) = statement {
            transaction().facts.written.push(table.clone());
        }
        let (table, rows) = match statement {
            Statement::PinRowids(_) if !is_new_pin => return Ok(0),
            Statement::PinRowids(_) => return changed().map(|_| 0),
            Statement::Other(_) => {
                self.forget_memo();
                return Ok(changed()?.unwrap_or(0));
            }
            Statement::Delete(table, ..) => {
                let rows = changed()?.unwrap_or(0);
                let deleted_from = &mut self.transaction.borrow_mut().deleted_from;
                deleted_from.extend((is_faulty && rows > 0).then(|| folded(table)));
                return Ok(rows);
            }
            Statement::Create(table, _) => {
                if table.database != "temp" {
                    self.forget_memo();
                    self.made.borrow_mut().push(table.clone());
                }
                transaction().deleted_from.remove(&folded(table));
                // DuckDB runs a PIVOT as several statements, and the count of the last is lost.
                (table, changed()?.map_or_else(|| self.count(table), Ok)?)
            }
            // An insert that returns rows runs on one thread.
            Statement::Insert(table, ..) if transaction().left_empty.contains(&folded(table)) => {
                let returning = format!("{statement} RETURNING true");
                (table, self.send(&returning)?.count_rows()?)
            }
            Statement::Insert(table, ..) => (table, changed()?.unwrap_or(0)),
        };
        let left_empty = &mut self.transaction.borrow_mut().left_empty;
        left_empty.remove(&folded(table));
        left_empty.extend((is_faulty && rows == 0).then(|| folded(table)));
        Ok(rows)
    }

    /// Whether this transaction can still add a column to `table`.
    pub fn can_alter(&self, table: &TableName) -> bool {
        let deleted_from = &self.transaction.borrow().deleted_from;
        !deleted_from.contains(&folded(table))
    }
}

fn folded(table: &TableName) -> String {
    table.to_string().to_ascii_lowercase()
}
