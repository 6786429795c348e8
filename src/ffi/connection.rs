//! A DuckDB connection and its results.

use std::sync::Arc;
use std::{mem, ptr};

use libduckdb_sys as ffi;

use super::barrier::{borrowed_text, c_string, handle, owned_text};
use super::context::Context;
use super::exceptions::attempt;
use super::types::{Columns, LogicalType};
use super::value::{Row, ValueHandle};
use super::vector::Vector;
use crate::error::{Cause, Error, Result};

handle!(Handle, duckdb_connection, duckdb_disconnect);
handle!(Prepared, duckdb_prepared_statement, duckdb_destroy_prepare);
handle!(Chunk, duckdb_data_chunk, duckdb_destroy_data_chunk);
handle!(Outcome, duckdb_result, duckdb_destroy_result);
handle!(
    Description,
    duckdb_table_description,
    duckdb_table_description_destroy
);

// SAFETY: other threads only interrupt or close it, which DuckDB allows at any time.
unsafe impl Send for Handle {}
unsafe impl Sync for Handle {}

pub struct Connection {
    context: Context,
    handle: Arc<Handle>,
}

// SAFETY: a connection and its context are tied to no thread.
unsafe impl Send for Connection {}

/// Stops a connection's running statement from another thread.
pub struct Interrupter(Arc<Handle>);

impl Interrupter {
    pub fn interrupt(&self) {
        // SAFETY: the connection is open.
        unsafe { ffi::duckdb_interrupt(self.0.0) }
    }
}

pub struct TableColumn {
    pub name: String,
    pub ty: LogicalType,
    pub has_default: bool,
}

impl Connection {
    /// # Safety
    /// `database` is valid for the length of this call.
    pub(super) unsafe fn open(database: ffi::duckdb_database) -> Result<Self> {
        let (mut handle, mut context) = (Handle(ptr::null_mut()), Context(ptr::null_mut()));
        if unsafe { ffi::duckdb_connect(database, &mut handle.0) } != ffi::DuckDBSuccess {
            bail!("could not connect to the database");
        }
        unsafe { ffi::duckdb_connection_get_client_context(handle.0, &mut context.0) };
        let handle = Arc::new(handle);
        Ok(Self { context, handle })
    }

    pub(super) fn raw(&self) -> ffi::duckdb_connection {
        self.handle.0
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    pub fn interrupter(&self) -> Interrupter {
        Interrupter(self.handle.clone())
    }

    pub fn run(&self, sql: &str) -> Result<Outcome> {
        let sql = c_string(sql)?;
        // SAFETY: the connection is open and DuckDB fills in the result.
        Outcome::of(|result| unsafe { attempt!(duckdb_query(self.raw(), sql.as_ptr(), result)) })
    }

    /// Runs `sql` with an empty list of each column's type as its parameters.
    pub fn run_with_empty_lists(&self, sql: &str, columns: &Columns) -> Result<Outcome> {
        let prepared = self.prepare(sql)?;
        for (index, (name, ty)) in (1..).zip(columns) {
            // SAFETY: DuckDB checks the index, and copies the type and the value.
            let bound = unsafe {
                let mut none = [ptr::null_mut()];
                let empty = ValueHandle(ffi::duckdb_create_list_value(ty.0, none.as_mut_ptr(), 0));
                !empty.0.is_null()
                    && ffi::duckdb_bind_value(prepared.0, index, empty.0) == ffi::DuckDBSuccess
            };
            if !bound {
                bail!("the type of the column {name} cannot be stored; cast it");
            }
        }
        // SAFETY: the statement is bound and DuckDB fills in the result.
        Outcome::of(|result| Ok(unsafe { ffi::duckdb_execute_prepared(prepared.0, result) }))
    }

    /// Runs no SQL. Anything but a table fails, and aborts the transaction.
    pub fn table_columns(&self, table: [&str; 3]) -> Result<Vec<TableColumn>> {
        let [database, schema, name] = table.map(c_string);
        let parts = [database?, schema?, name?];
        let [database, schema, name] = parts.each_ref().map(|part| part.as_ptr());
        let mut description = Description(ptr::null_mut());
        // SAFETY: the description is set even on failure, and indices are within its columns.
        unsafe {
            let describe = ffi::duckdb_table_description_create_ext;
            let state = describe(self.raw(), database, schema, name, &mut description.0);
            let raw = description.0;
            if state != ffi::DuckDBSuccess {
                let message = borrowed_text(ffi::duckdb_table_description_error(raw));
                return Err(Error::new(message));
            }
            let column = |index| {
                let mut has_default = false;
                ffi::duckdb_column_has_default(raw, index, &mut has_default);
                TableColumn {
                    name: owned_text(ffi::duckdb_table_description_get_column_name(raw, index)),
                    ty: LogicalType(ffi::duckdb_table_description_get_column_type(raw, index)),
                    has_default,
                }
            };
            let count = ffi::duckdb_table_description_get_column_count(raw);
            Ok((0..count).map(column).collect())
        }
    }

    /// Binds one statement without running it, and gives its columns.
    pub fn bind(&self, sql: &str) -> Result<Columns> {
        Ok(self.prepare(sql)?.columns())
    }

    pub(super) fn prepare(&self, sql: &str) -> Result<Prepared> {
        let sql = c_string(sql)?;
        let mut prepared = Prepared(ptr::null_mut());
        // SAFETY: DuckDB sets the handle even on failure, to carry the message.
        unsafe {
            if ffi::duckdb_prepare(self.raw(), sql.as_ptr(), &mut prepared.0) != ffi::DuckDBSuccess
            {
                let message = borrowed_text(ffi::duckdb_prepare_error(prepared.0));
                return Err(Error::new(without_sql(&message)));
            }
        }
        Ok(prepared)
    }
}

impl Prepared {
    pub fn columns(&self) -> Columns {
        // SAFETY: the statement is bound, and each name and type is a copy made for us.
        unsafe {
            let column = |index| {
                let name = ffi::duckdb_prepared_statement_column_name(self.0, index);
                let ty = ffi::duckdb_prepared_statement_column_logical_type(self.0, index);
                (owned_text(name.cast_mut()), LogicalType(ty))
            };
            let count = ffi::duckdb_prepared_statement_column_count(self.0);
            (0..count).map(column).collect()
        }
    }

    /// Starts the statement; its rows are computed as they are fetched.
    pub fn stream(&self) -> Result<Outcome> {
        // SAFETY: the statement is bound and DuckDB fills in the result.
        Outcome::of(|result| Ok(unsafe { ffi::duckdb_execute_prepared_streaming(self.0, result) }))
    }
}

impl Outcome {
    fn of(run: impl FnOnce(*mut ffi::duckdb_result) -> Result<ffi::duckdb_state>) -> Result<Self> {
        // SAFETY: all zeroes is the C API's empty result.
        let mut outcome = Self(unsafe { mem::zeroed() });
        if run(&mut outcome.0)? == ffi::DuckDBSuccess {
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
            ffi::duckdb_error_type_DUCKDB_ERROR_PARSER
            | ffi::duckdb_error_type_DUCKDB_ERROR_SYNTAX
            | ffi::duckdb_error_type_DUCKDB_ERROR_BINDER
            | ffi::duckdb_error_type_DUCKDB_ERROR_CATALOG
            | ffi::duckdb_error_type_DUCKDB_ERROR_MISMATCH_TYPE
            | ffi::duckdb_error_type_DUCKDB_ERROR_INVALID_TYPE
            | ffi::duckdb_error_type_DUCKDB_ERROR_NOT_IMPLEMENTED
            | ffi::duckdb_error_type_DUCKDB_ERROR_PARAMETER_NOT_RESOLVED
            | ffi::duckdb_error_type_DUCKDB_ERROR_SERIALIZATION
            // Its optimizer can trip over one form of a query and not over another.
            | ffi::duckdb_error_type_DUCKDB_ERROR_INTERNAL => Cause::Statement,
            _ => Cause::Other,
        };
        Some(Error::caused_by(cause, without_sql(&message)))
    }

    /// Reads the statement's own count: on 1.5, `duckdb_rows_changed` is 0 for CREATE TABLE AS.
    pub fn rows_changed(mut self) -> Result<Option<u64>> {
        // SAFETY: the result is live, and owns the name.
        let name = unsafe { borrowed_text(ffi::duckdb_column_name(&mut self.0, 0)) };
        // The second is for a table with a trigger.
        if name != "Count" && name != "count_star()" {
            return Ok(None);
        }
        Ok(self.rows()?.first().map(|row| row.count(0)))
    }

    pub(super) fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        // SAFETY: the result is live, and the chunk is ours.
        let chunk = Chunk(unsafe { ffi::duckdb_fetch_chunk(self.0) });
        if chunk.0.is_null() {
            return self.error().map_or(Ok(None), Err);
        }
        Ok(Some(chunk))
    }

    pub fn count_rows(mut self) -> Result<u64> {
        let mut rows = 0;
        while let Some(chunk) = self.next_chunk()? {
            // SAFETY: the chunk is live.
            rows += unsafe { ffi::duckdb_data_chunk_get_size(chunk.0) };
        }
        Ok(rows)
    }

    pub fn rows(mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        while let Some(chunk) = self.next_chunk()? {
            // SAFETY: a fetched chunk is flat.
            rows.extend(unsafe { Vector::rows(chunk.0) }?);
        }
        Ok(rows)
    }
}

/// Cuts off the excerpt of our SQL or the stack trace that DuckDB puts after a message, and the
/// prefix that it will put back in front.
fn without_sql(message: &str) -> &str {
    let message = message.split("\nLINE ").next().unwrap_or(message);
    let message = message.split("\nStack Trace:").next().unwrap_or(message);
    let message = message.trim_end();
    message
        .strip_prefix("Invalid Input Error: ")
        .unwrap_or(message)
}
