//! A DuckDB connection and its results.

use std::{mem, ptr};

use duckdb::ffi;

use super::barrier::{borrowed_text, c_string, handle};
use super::context::Context;
use super::types::TypeHandle;
use super::value::{Row, read_chunk};
use crate::error::{Cause, Error, Result, bail};

handle!(Connection, duckdb_connection, duckdb_disconnect);
handle!(Prepared, duckdb_prepared_statement, duckdb_destroy_prepare);
handle!(Chunk, duckdb_data_chunk, duckdb_destroy_data_chunk);
handle!(Outcome, duckdb_result, duckdb_destroy_result);

// SAFETY: DuckDB locks a connection for each use, and interrupting is meant for other threads.
unsafe impl Send for Connection {}
unsafe impl Sync for Connection {}

impl Connection {
    /// # Safety
    /// `database` is valid for the length of this call.
    pub unsafe fn open(database: ffi::duckdb_database) -> Result<Self> {
        let mut connection = Self(ptr::null_mut());
        if unsafe { ffi::duckdb_connect(database, &mut connection.0) } != ffi::DuckDBSuccess {
            bail!("could not connect to the database");
        }
        Ok(connection)
    }

    pub fn raw(&self) -> ffi::duckdb_connection {
        self.0
    }

    /// The result must not outlive the connection.
    pub fn context(&self) -> Context {
        let mut context = Context(ptr::null_mut());
        // SAFETY: the connection is open.
        unsafe { ffi::duckdb_connection_get_client_context(self.0, &mut context.0) };
        context
    }

    pub fn interrupt(&self) {
        // SAFETY: the connection is open.
        unsafe { ffi::duckdb_interrupt(self.0) }
    }

    pub fn run(&self, sql: &str) -> Result<Outcome> {
        let sql = c_string(sql)?;
        // SAFETY: the connection is open and DuckDB fills in the result.
        Outcome::of(|result| unsafe { ffi::duckdb_query(self.0, sql.as_ptr(), result) })
    }

    /// Binds one statement without running it.
    pub fn prepare(&self, sql: &str) -> Result<Prepared> {
        let sql = c_string(sql)?;
        let mut prepared = Prepared(ptr::null_mut());
        // SAFETY: DuckDB sets the handle even on failure, to carry the message.
        unsafe {
            if ffi::duckdb_prepare(self.0, sql.as_ptr(), &mut prepared.0) != ffi::DuckDBSuccess {
                let message = borrowed_text(ffi::duckdb_prepare_error(prepared.0));
                return Err(Error::new(without_sql(&message)));
            }
        }
        Ok(prepared)
    }
}

impl Prepared {
    pub fn columns(&self) -> Vec<(String, TypeHandle)> {
        // SAFETY: the statement is bound, and each name and type is a copy made for us.
        unsafe {
            let column = |index| {
                let name = ffi::duckdb_prepared_statement_column_name(self.0, index);
                let ty = ffi::duckdb_prepared_statement_column_logical_type(self.0, index);
                (super::barrier::owned_text(name.cast_mut()), TypeHandle(ty))
            };
            let count = ffi::duckdb_prepared_statement_column_count(self.0);
            (0..count).map(column).collect()
        }
    }

    pub fn execute(&self) -> Result<Outcome> {
        // SAFETY: the statement is bound and DuckDB fills in the result.
        Outcome::of(|result| unsafe { ffi::duckdb_execute_prepared(self.0, result) })
    }

    /// Starts the statement; its rows are computed as they are fetched.
    pub fn stream(&self) -> Result<Outcome> {
        // SAFETY: the statement is bound and DuckDB fills in the result.
        Outcome::of(|result| unsafe { ffi::duckdb_execute_prepared_streaming(self.0, result) })
    }
}

impl Outcome {
    fn of(run: impl FnOnce(&mut ffi::duckdb_result) -> ffi::duckdb_state) -> Result<Self> {
        // SAFETY: all zeroes is the C API's empty result.
        let mut outcome = Self(unsafe { mem::zeroed() });
        if run(&mut outcome.0) == ffi::DuckDBSuccess {
            return Ok(outcome);
        }
        Err(outcome
            .error()
            .unwrap_or_else(|| Error::new("a statement failed")))
    }

    fn error(&mut self) -> Option<Error> {
        // SAFETY: the result is live, and owns the message.
        let message = unsafe { borrowed_text(ffi::duckdb_result_error(&mut self.0)) };
        if message.is_empty() {
            return None;
        }
        let cause = match unsafe { ffi::duckdb_result_error_type(&mut self.0) } {
            ffi::duckdb_error_type_DUCKDB_ERROR_CONVERSION
            | ffi::duckdb_error_type_DUCKDB_ERROR_OUT_OF_RANGE
            | ffi::duckdb_error_type_DUCKDB_ERROR_DECIMAL
            | ffi::duckdb_error_type_DUCKDB_ERROR_DIVIDE_BY_ZERO
            | ffi::duckdb_error_type_DUCKDB_ERROR_INVALID_INPUT => Cause::Value,
            _ => Cause::Other,
        };
        Some(Error::caused_by(cause, without_sql(&message)))
    }

    /// Reads the statement's own count: on 1.5, `duckdb_rows_changed` is 0 for CREATE TABLE AS.
    pub fn rows_changed(mut self) -> Result<Option<u64>> {
        // SAFETY: the result is live, and owns the name.
        if unsafe { borrowed_text(ffi::duckdb_column_name(&mut self.0, 0)) } != "Count" {
            return Ok(None);
        }
        Ok(self.rows()?.first().map(|row| row.count(0)))
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        // SAFETY: the result is live, and the chunk is ours.
        let chunk = Chunk(unsafe { ffi::duckdb_fetch_chunk(self.0) });
        if chunk.0.is_null() {
            return self.error().map_or(Ok(None), Err);
        }
        Ok(Some(chunk))
    }

    pub fn rows(mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        while let Some(chunk) = self.next_chunk()? {
            rows.extend(read_chunk(&chunk)?);
        }
        Ok(rows)
    }
}

/// Cuts off the excerpt of our SQL that DuckDB puts after a message, and the prefix that it will
/// put back in front.
fn without_sql(message: &str) -> &str {
    let message = message.split("\nLINE ").next().unwrap_or(message);
    let message = message.trim_end();
    message
        .strip_prefix("Invalid Input Error: ")
        .unwrap_or(message)
}
