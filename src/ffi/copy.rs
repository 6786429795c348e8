//! The callbacks of a `COPY … TO` format that gathers its rows in a temp table.

use std::ptr;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use libduckdb_sys as ffi;

use super::barrier::{borrowed_text, boxed, c_string, free, guard, handle, lock};
use super::caller::Caller;
use super::context::Context;
use super::copy_names::column_names;
use super::database::{Database, Lease};
use super::exceptions::attempt;
use super::registry::Registry;
use super::types::LogicalType;
use super::value::{Value, ValueHandle};
use crate::error::{Error, Result};

pub trait CopyFormat: Send + Sync + 'static {
    type Bound: Send + Sync;
    type Staging: Send;

    fn name(&self) -> &str;

    /// `names` is `None` where DuckDB does not tell them.
    fn bind(
        &self,
        options: Value,
        names: Option<Vec<String>>,
        types: Vec<LogicalType>,
    ) -> Result<Self::Bound>;

    /// Creates a temp table for the bound columns.
    fn start(&self, caller: &Caller, bound: &Self::Bound, path: &str) -> Result<Self::Staging>;

    /// Lends `open` that table's connection and name.
    fn table<T>(staging: &Self::Staging, open: impl FnOnce(&Lease, &str) -> Result<T>)
    -> Result<T>;

    /// Runs once every row is in the table.
    fn finish(&self, bound: &Self::Bound, path: &str, staging: Self::Staging) -> Result<()>;

    /// Says which statement `error` is about.
    fn blame(&self, error: Error, path: &str) -> Error;
}

struct Registered<F> {
    format: F,
    database: Arc<Database>,
}

/// The format's own, and the thread that submitted the statement.
type Bound<F> = (<F as CopyFormat>::Bound, ThreadId);

struct Execution<F: CopyFormat> {
    caller: Caller,
    path: String,
    /// Empty once finished, so that the connection does not outlast the statement. The appender
    /// drops first.
    open: Mutex<Option<(Appender, F::Staging)>>,
}

handle!(
    FunctionHandle,
    duckdb_copy_function,
    duckdb_destroy_copy_function
);

impl Registry {
    pub fn copy_format<F: CopyFormat>(&self, format: F) -> Result<()> {
        let name = c_string(format.name())?;
        // SAFETY: DuckDB copies the name, and frees the extra info through `free`.
        unsafe {
            let handle = FunctionHandle(ffi::duckdb_create_copy_function());
            ffi::duckdb_copy_function_set_name(handle.0, name.as_ptr());
            let database = self.database.clone();
            let info = boxed(Registered { format, database });
            ffi::duckdb_copy_function_set_extra_info(handle.0, info, Some(free::<Registered<F>>));
            ffi::duckdb_copy_function_set_bind(handle.0, Some(bind::<F>));
            ffi::duckdb_copy_function_set_global_init(handle.0, Some(start::<F>));
            ffi::duckdb_copy_function_set_sink(handle.0, Some(sink::<F>));
            ffi::duckdb_copy_function_set_finalize(handle.0, Some(finish::<F>));
            self.register(&name, ffi::duckdb_register_copy_function, handle.0)
        }
    }
}

unsafe extern "C" fn bind<F: CopyFormat>(info: ffi::duckdb_copy_function_bind_info) {
    // SAFETY: `info` is live, and its extra info is the `Registered` set above.
    unsafe {
        let registered = ffi::duckdb_copy_function_bind_get_extra_info(info);
        let format = &(*registered.cast::<Registered<F>>()).format;
        let work = || {
            let options = ValueHandle(attempt!(duckdb_copy_function_bind_get_options(info))?);
            let count = ffi::duckdb_copy_function_bind_get_column_count(info);
            let ty = |i| LogicalType(ffi::duckdb_copy_function_bind_get_column_type(info, i));
            let names = column_names(info, count as usize);
            format.bind(options.read()?, names, (0..count).map(ty).collect())
        };
        match guard(|| work().map_err(|error| error.about(format.name()))) {
            Ok(bound) => {
                let bound = boxed::<Bound<F>>((bound, thread::current().id()));
                ffi::duckdb_copy_function_bind_set_bind_data(info, bound, Some(free::<Bound<F>>));
            }
            Err(message) => ffi::duckdb_copy_function_bind_set_error(info, message.as_ptr()),
        }
    }
}

unsafe extern "C" fn start<F: CopyFormat>(info: ffi::duckdb_copy_function_global_init_info) {
    // SAFETY: these are the values set at registration and bind.
    unsafe {
        let Registered { format, database } =
            &*ffi::duckdb_copy_function_global_init_get_extra_info(info).cast::<Registered<F>>();
        let (bound, thread) =
            &*ffi::duckdb_copy_function_global_init_get_bind_data(info).cast::<Bound<F>>();
        let context = ffi::duckdb_copy_function_global_init_get_client_context(info);
        let caller = Caller::new(Context(context), database, *thread);
        let path = borrowed_text(ffi::duckdb_copy_function_global_init_get_file_path(info));
        let work = || {
            let staging = caller.during(|| format.start(&caller, bound, &path))?;
            Ok((F::table(&staging, Appender::open)?, staging))
        };
        match guard(|| work().map_err(|error| format.blame(error, &path))) {
            Ok(open) => {
                let open = Mutex::new(Some(open));
                ffi::duckdb_copy_function_global_init_set_global_state(
                    info,
                    boxed(Execution::<F> { caller, path, open }),
                    Some(free::<Execution<F>>),
                );
            }
            Err(message) => ffi::duckdb_copy_function_global_init_set_error(info, message.as_ptr()),
        }
    }
}

unsafe extern "C" fn sink<F: CopyFormat>(
    info: ffi::duckdb_copy_function_sink_info,
    chunk: ffi::duckdb_data_chunk,
) {
    // SAFETY: these are the values set at registration and start; the chunk is live.
    unsafe {
        let registered = ffi::duckdb_copy_function_sink_get_extra_info(info);
        let format = &(*registered.cast::<Registered<F>>()).format;
        let Execution { path, open, .. } =
            &*ffi::duckdb_copy_function_sink_get_global_state(info).cast::<Execution<F>>();
        let work = || match &*lock(open) {
            Some((appender, _)) => appender.check(ffi::duckdb_append_data_chunk(appender.0, chunk)),
            None => bail!("rows arrived after the COPY had ended"),
        };
        if let Err(message) = guard(|| work().map_err(|error| format.blame(error, path))) {
            ffi::duckdb_copy_function_sink_set_error(info, message.as_ptr());
        }
    }
}

unsafe extern "C" fn finish<F: CopyFormat>(info: ffi::duckdb_copy_function_finalize_info) {
    // SAFETY: these are the values set at registration, bind and start.
    unsafe {
        let registered = ffi::duckdb_copy_function_finalize_get_extra_info(info);
        let format = &(*registered.cast::<Registered<F>>()).format;
        let (bound, _) =
            &*ffi::duckdb_copy_function_finalize_get_bind_data(info).cast::<Bound<F>>();
        let Execution { caller, path, open } =
            &*ffi::duckdb_copy_function_finalize_get_global_state(info).cast::<Execution<F>>();
        let work = || {
            let Some((appender, staging)) = lock(open).take() else {
                return Ok(());
            };
            let closed = appender.check(ffi::duckdb_appender_close(appender.0));
            drop(appender);
            closed.and_then(|()| caller.during(|| format.finish(bound, path, staging)))
        };
        if let Err(message) = guard(|| work().map_err(|error| format.blame(error, path))) {
            ffi::duckdb_copy_function_finalize_set_error(info, message.as_ptr());
        }
    }
}

struct Appender(ffi::duckdb_appender);

impl Appender {
    fn open(connection: &Lease, table: &str) -> Result<Self> {
        let (table, mut appender) = (c_string(table)?, Self(ptr::null_mut()));
        let [database, schema, table] = [c"temp", c"main", &table].map(|part| part.as_ptr());
        // SAFETY: the connection is open, and the handle is set even on failure.
        let state = unsafe {
            let connection = connection.raw();
            ffi::duckdb_appender_create_ext(connection, database, schema, table, &mut appender.0)
        };
        appender.check(state).map(|()| appender)
    }

    fn check(&self, state: ffi::duckdb_state) -> Result<()> {
        if state == ffi::DuckDBSuccess {
            return Ok(());
        }
        // SAFETY: the appender is live, and owns the message.
        Err(Error::new(unsafe {
            borrowed_text(ffi::duckdb_appender_error(self.0))
        }))
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. Clearing it first saves writing rows that nobody will read.
        unsafe {
            ffi::duckdb_appender_clear(self.0);
            ffi::duckdb_appender_destroy(&mut self.0);
        }
    }
}
