//! The callbacks of a table function.

use std::ptr;
use std::sync::{Arc, Mutex};
use std::thread;

use libduckdb_sys as ffi;

use super::barrier::{boxed, c_string, free, guard, handle, lock};
use super::caller::Caller;
use super::connection::{Chunk, Outcome, Prepared};
use super::context::Context;
use super::database::{Database, Lease};
use super::exceptions::attempt;
use super::output::Output;
use super::registry::Registry;
use super::types::{Columns, LogicalType, Type};
use super::value::{Row, Value, ValueHandle};
use crate::error::{Error, Result};

pub trait TableSource: Send + Sync + 'static {
    type Arguments: FromIterator<(String, Value)> + Send + Sync;

    fn name(&self) -> &str;

    fn positional(&self) -> &[(&str, Type)];

    fn named(&self) -> &[(&str, Type)];

    /// Called at bind.
    fn columns(&self, caller: &Caller, arguments: &Self::Arguments) -> Result<Columns>;

    /// Called once per execution, when the first row is wanted.
    fn rows(&self, caller: &Caller, arguments: &Self::Arguments) -> Result<Rows>;

    /// Says which call `error` is about.
    fn blame(&self, error: Error, arguments: &Self::Arguments) -> Error;
}

pub enum Rows {
    Values(Vec<Row>),
    /// A SELECT, to be streamed from this connection.
    Query(Lease, String),
}

struct Registered<S> {
    source: S,
    database: Arc<Database>,
}

struct Bound<S: TableSource> {
    arguments: S::Arguments,
    caller: Caller,
    types: Vec<String>,
}

enum Execution {
    Waiting,
    Values(std::vec::IntoIter<Row>),
    Streaming(Box<Stream>),
    Done,
}

/// The fields drop in this order, each before what it refers to.
struct Stream {
    lent: Option<Chunk>,
    outcome: Outcome,
    _prepared: Prepared,
    _connection: Lease,
}

handle!(
    FunctionHandle,
    duckdb_table_function,
    duckdb_destroy_table_function
);

impl Registry {
    pub fn table_source<S: TableSource>(&self, source: S) -> Result<()> {
        let name = c_string(source.name())?;
        // SAFETY: DuckDB copies names and types, and frees the extra info through `free`.
        unsafe {
            let handle = FunctionHandle(ffi::duckdb_create_table_function());
            ffi::duckdb_table_function_set_name(handle.0, name.as_ptr());
            for &(_, ty) in source.positional() {
                ffi::duckdb_table_function_add_parameter(handle.0, LogicalType::new(ty).0);
            }
            for &(name, ty) in source.named() {
                let (name, ty) = (c_string(name)?, LogicalType::new(ty));
                ffi::duckdb_table_function_add_named_parameter(handle.0, name.as_ptr(), ty.0);
            }
            let database = self.database.clone();
            let info = boxed(Registered { source, database });
            ffi::duckdb_table_function_set_extra_info(handle.0, info, Some(free::<Registered<S>>));
            ffi::duckdb_table_function_set_bind(handle.0, Some(bind::<S>));
            ffi::duckdb_table_function_set_init(handle.0, Some(init));
            ffi::duckdb_table_function_set_function(handle.0, Some(scan::<S>));
            self.register(&name, ffi::duckdb_register_table_function, handle.0)
        }
    }
}

unsafe extern "C" fn bind<S: TableSource>(info: ffi::duckdb_bind_info) {
    // SAFETY: `info` is live, and its extra info is the `Registered` set above.
    unsafe {
        let Registered { source, database } =
            &*ffi::duckdb_bind_get_extra_info(info).cast::<Registered<S>>();
        let work = || {
            let mut context = Context(ptr::null_mut());
            ffi::duckdb_table_function_get_client_context(info, &mut context.0);
            let caller = Caller::new(context, database, thread::current().id());
            let arguments = arguments(source, info)?;
            let columns = caller.during(|| source.columns(&caller, &arguments));
            let columns = columns.map_err(|error| source.blame(error, &arguments))?;
            for (name, ty) in &columns {
                ffi::duckdb_bind_add_result_column(info, c_string(name)?.as_ptr(), ty.0);
            }
            let bound = boxed(Bound::<S> {
                arguments,
                caller,
                types: signatures(&columns),
            });
            ffi::duckdb_bind_set_bind_data(info, bound, Some(free::<Bound<S>>));
            Ok(())
        };
        if let Err(message) = guard(work) {
            ffi::duckdb_bind_set_error(info, message.as_ptr());
        }
    }
}

unsafe fn arguments<S: TableSource>(
    source: &S,
    info: ffi::duckdb_bind_info,
) -> Result<S::Arguments> {
    let positional = (0..).zip(source.positional()).map(|(index, &(name, _))| {
        let value = ValueHandle(unsafe { ffi::duckdb_bind_get_parameter(info, index) });
        Ok((name.into(), value.read()?))
    });
    let named = source.named().iter().map(|&(name, _)| {
        let key = c_string(name)?;
        let value = unsafe { ffi::duckdb_bind_get_named_parameter(info, key.as_ptr()) };
        Ok((name.into(), ValueHandle(value).read()?))
    });
    positional.chain(named).collect()
}

fn signatures(columns: &Columns) -> Vec<String> {
    columns.iter().map(|(_, ty)| ty.signature()).collect()
}

unsafe extern "C" fn init(info: ffi::duckdb_init_info) {
    let execution = boxed(Mutex::new(Execution::Waiting));
    // SAFETY: `info` is live.
    unsafe { ffi::duckdb_init_set_init_data(info, execution, Some(free::<Mutex<Execution>>)) }
}

unsafe extern "C" fn scan<S: TableSource>(
    info: ffi::duckdb_function_info,
    output: ffi::duckdb_data_chunk,
) {
    // SAFETY: these are the values set at registration, bind and init.
    unsafe {
        let source = &(*ffi::duckdb_function_get_extra_info(info).cast::<Registered<S>>()).source;
        let bound = &*ffi::duckdb_function_get_bind_data(info).cast::<Bound<S>>();
        let execution = &*ffi::duckdb_function_get_init_data(info).cast::<Mutex<Execution>>();
        let (caller, arguments) = (&bound.caller, &bound.arguments);
        let work = || {
            let mut execution = lock(execution);
            if let Execution::Waiting = *execution {
                *execution = Execution::Done;
                let rows = caller.during(|| source.rows(caller, arguments))?;
                *execution = Execution::of(rows, &bound.types)?;
            }
            execution.fill(output)
        };
        if let Err(message) = guard(|| work().map_err(|error| source.blame(error, arguments))) {
            ffi::duckdb_function_set_error(info, message.as_ptr());
        }
    }
}

impl Execution {
    fn of(rows: Rows, types: &[String]) -> Result<Self> {
        let (connection, select) = match rows {
            Rows::Values(rows) => return Ok(Self::Values(rows.into_iter())),
            Rows::Query(connection, select) => (connection, select),
        };
        let prepared = connection.prepare(&select)?;
        if signatures(&prepared.columns()) != types {
            bail!("its columns have changed since this statement was prepared; prepare it again");
        }
        Ok(Self::Streaming(Box::new(Stream {
            lent: None,
            outcome: prepared.stream()?,
            _prepared: prepared,
            _connection: connection,
        })))
    }

    /// # Safety
    /// `output` is an empty chunk with the bound columns.
    unsafe fn fill(&mut self, output: ffi::duckdb_data_chunk) -> Result<()> {
        let mut size = 0;
        unsafe {
            let width = ffi::duckdb_data_chunk_get_column_count(output);
            let vector = |chunk, column| ffi::duckdb_data_chunk_get_vector(chunk, column);
            match self {
                Self::Values(rows) => {
                    let rows: Vec<Row> = rows.take(ffi::duckdb_vector_size() as usize).collect();
                    for column in 0..width {
                        let mut cells = Output::new(vector(output, column), 0, rows.len());
                        for (index, row) in rows.iter().enumerate() {
                            cells.set(index, &row.0[column as usize])?;
                        }
                    }
                    size = rows.len() as u64;
                }
                Self::Streaming(stream) => {
                    stream.lent = stream.outcome.next_chunk()?;
                    if let Some(chunk) = &stream.lent {
                        for column in 0..width {
                            let (to, from) = (vector(output, column), vector(chunk.0, column));
                            attempt!(duckdb_vector_reference_vector(to, from))?;
                        }
                        size = ffi::duckdb_data_chunk_get_size(chunk.0);
                    }
                }
                Self::Waiting | Self::Done => {}
            }
            ffi::duckdb_data_chunk_set_size(output, size);
        }
        if size == 0 {
            *self = Self::Done;
        }
        Ok(())
    }
}
