//! Table functions. Bind only records the arguments; the work runs once per execution.

use std::ptr;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use duckdb::ffi;

use super::arguments::Arguments;
use super::barrier::{boxed, c_string, free, guard, handle};
use super::connection::{Chunk, Outcome, Prepared};
use super::context::Context;
use super::entry::Registry;
use super::instance::Instance;
use super::session::Session;
use super::types::{Type, TypeHandle};
use super::value::{Row, ValueHandle, write_cell};
use crate::error::{Error, Result, bail};
use crate::sql::literal;

/// Errors are given the function's name and its `name` argument as their subject.
pub struct TableFunction {
    pub name: &'static str,
    pub positional: &'static [(&'static str, Type)],
    pub named: Vec<(&'static str, Type)>,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    /// A few rows with fixed columns, made in Rust.
    Rows {
        columns: &'static [(&'static str, Type)],
        run: fn(&Session, &Arguments) -> Result<Vec<Row>>,
    },
    /// The rows of a SELECT, streamed. It is asked for at bind, for its columns, and again at
    /// execution, inside the transaction that runs it. It must write nothing.
    Query(fn(&Session, &Arguments) -> Result<String>),
}

struct Registered {
    function: TableFunction,
    instance: Arc<Instance>,
}

struct Bound {
    arguments: Arguments,
    caller: Arc<Context>,
    thread: ThreadId,
    /// The type signatures promised for a [`Body::Query`].
    types: Vec<String>,
}

enum Execution {
    Waiting,
    Rows(std::vec::IntoIter<Row>),
    Streaming(Box<Stream>),
    Done,
}

/// The fields drop in this order, each before what it refers to.
struct Stream {
    lent: Option<Chunk>,
    outcome: Outcome,
    _prepared: Prepared,
    _session: Session,
}

handle!(
    FunctionHandle,
    duckdb_table_function,
    duckdb_destroy_table_function
);

impl Registry {
    pub fn table_function(&self, function: TableFunction) -> Result<()> {
        let name = function.name;
        // SAFETY: DuckDB copies names and types, and frees the extra info through `free`.
        unsafe {
            let handle = FunctionHandle(ffi::duckdb_create_table_function());
            ffi::duckdb_table_function_set_name(handle.0, c_string(name)?.as_ptr());
            for &(_, ty) in function.positional {
                ffi::duckdb_table_function_add_parameter(handle.0, TypeHandle::new(ty).0);
            }
            for &(name, ty) in &function.named {
                let (name, ty) = (c_string(name)?, TypeHandle::new(ty));
                ffi::duckdb_table_function_add_named_parameter(handle.0, name.as_ptr(), ty.0);
            }
            let instance = self.instance.clone();
            let info = boxed(Registered { function, instance });
            ffi::duckdb_table_function_set_extra_info(handle.0, info, Some(free::<Registered>));
            ffi::duckdb_table_function_set_bind(handle.0, Some(bind));
            ffi::duckdb_table_function_set_init(handle.0, Some(init));
            ffi::duckdb_table_function_set_function(handle.0, Some(scan));
            if ffi::duckdb_register_table_function(self.connection, handle.0) != ffi::DuckDBSuccess
            {
                bail!("could not register {name}");
            }
        }
        Ok(())
    }
}

unsafe extern "C" fn bind(info: ffi::duckdb_bind_info) {
    // SAFETY: `info` is live, and its extra info is the `Registered` set above.
    unsafe {
        let registered = &*ffi::duckdb_bind_get_extra_info(info).cast::<Registered>();
        if let Err(message) = guard(|| registered.bind(info)) {
            ffi::duckdb_bind_set_error(info, message.as_ptr());
        }
    }
}

unsafe extern "C" fn init(info: ffi::duckdb_init_info) {
    let execution = boxed(Execution::Waiting);
    // SAFETY: `info` is live. By default DuckDB scans on one thread at a time.
    unsafe { ffi::duckdb_init_set_init_data(info, execution, Some(free::<Execution>)) }
}

unsafe extern "C" fn scan(info: ffi::duckdb_function_info, output: ffi::duckdb_data_chunk) {
    // SAFETY: these are the values set at registration, bind and init.
    unsafe {
        let registered = &*ffi::duckdb_function_get_extra_info(info).cast::<Registered>();
        let bound = &*ffi::duckdb_function_get_bind_data(info).cast::<Bound>();
        let execution = &mut *ffi::duckdb_function_get_init_data(info).cast::<Execution>();
        let mut work = || {
            if let Execution::Waiting = execution {
                *execution = Execution::Done;
                *execution = registered.start(bound)?;
            }
            execution.fill(output)
        };
        let blamed = || work().map_err(|error| registered.blame(error, &bound.arguments));
        if let Err(message) = guard(blamed) {
            ffi::duckdb_function_set_error(info, message.as_ptr());
        }
    }
}

impl Registered {
    fn blame(&self, error: Error, arguments: &Arguments) -> Error {
        let name = arguments.text("name").ok().flatten().map(literal);
        error.about(format!(
            "{}({})",
            self.function.name,
            name.unwrap_or_default()
        ))
    }

    unsafe fn bind(&self, info: ffi::duckdb_bind_info) -> Result<()> {
        let mut caller = Context(ptr::null_mut());
        unsafe { ffi::duckdb_table_function_get_client_context(info, &mut caller.0) };
        let caller = Arc::new(caller);
        let arguments = unsafe { self.arguments(info) }?;
        let columns = match self.function.body {
            Body::Rows { columns, .. } => {
                let column = |&(name, ty): &(&str, Type)| (name.into(), TypeHandle::new(ty));
                columns.iter().map(column).collect()
            }
            Body::Query(select) => {
                let prepared = self.prepare(select, &caller, &arguments);
                let (prepared, _session) = prepared.map_err(|e| self.blame(e, &arguments))?;
                prepared.columns()
            }
        };
        for (name, ty) in &columns {
            unsafe { ffi::duckdb_bind_add_result_column(info, c_string(name)?.as_ptr(), ty.0) };
        }
        let types = columns.iter().map(|(_, ty)| ty.signature()).collect();
        let bound = boxed(Bound {
            arguments,
            caller,
            thread: thread::current().id(),
            types,
        });
        unsafe { ffi::duckdb_bind_set_bind_data(info, bound, Some(free::<Bound>)) };
        Ok(())
    }

    unsafe fn arguments(&self, info: ffi::duckdb_bind_info) -> Result<Arguments> {
        let mut values = Vec::new();
        for (index, &(name, _)) in (0..).zip(self.function.positional) {
            let value = ValueHandle(unsafe { ffi::duckdb_bind_get_parameter(info, index) });
            values.push((name.into(), value.read()));
        }
        for &(name, _) in &self.function.named {
            let key = c_string(name)?;
            let value = unsafe { ffi::duckdb_bind_get_named_parameter(info, key.as_ptr()) };
            values.push((name.into(), ValueHandle(value).read()));
        }
        Ok(values.into_iter().collect())
    }

    fn prepare(
        &self,
        select: fn(&Session, &Arguments) -> Result<String>,
        caller: &Arc<Context>,
        arguments: &Arguments,
    ) -> Result<(Prepared, Session)> {
        let session = Session::open(&self.instance, caller)?;
        session.begin()?;
        let prepared = session.connection.prepare(&select(&session, arguments)?)?;
        Ok((prepared, session))
    }

    fn start(&self, bound: &Bound) -> Result<Execution> {
        match self.function.body {
            Body::Rows { run, .. } => {
                let mut session = Session::open(&self.instance, &bound.caller)?;
                let arguments = &bound.arguments;
                let rows = session.supervise(bound.thread, |session| run(session, arguments))?;
                Ok(Execution::Rows(rows.into_iter()))
            }
            Body::Query(select) => {
                let (prepared, session) = self.prepare(select, &bound.caller, &bound.arguments)?;
                let columns = prepared.columns();
                if !columns
                    .iter()
                    .map(|(_, ty)| ty.signature())
                    .eq(bound.types.clone())
                {
                    bail!(
                        "its columns have changed since this statement was prepared; prepare it again"
                    );
                }
                Ok(Execution::Streaming(Box::new(Stream {
                    lent: None,
                    outcome: prepared.stream()?,
                    _prepared: prepared,
                    _session: session,
                })))
            }
        }
    }
}

impl Execution {
    /// # Safety
    /// `output` is an empty chunk with the bound columns.
    unsafe fn fill(&mut self, output: ffi::duckdb_data_chunk) -> Result<()> {
        let mut size = 0;
        unsafe {
            let width = ffi::duckdb_data_chunk_get_column_count(output);
            let vector = |chunk, column| ffi::duckdb_data_chunk_get_vector(chunk, column);
            match self {
                Self::Rows(rows) => {
                    for row in rows.take(ffi::duckdb_vector_size() as usize) {
                        for (column, value) in (0..width).zip(&row.0) {
                            write_cell(vector(output, column), size as usize, value)?;
                        }
                        size += 1;
                    }
                }
                Self::Streaming(stream) => {
                    stream.lent = stream.outcome.next_chunk()?;
                    if let Some(chunk) = &stream.lent {
                        for column in 0..width {
                            let (to, from) = (vector(output, column), vector(chunk.0, column));
                            ffi::duckdb_vector_reference_vector(to, from);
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
