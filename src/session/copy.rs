//! `COPY … TO` formats that hand the caller's rows to a session of ours.
//!
//! The rows are appended to a scratch table as they arrive, which DuckDB spills like any other.

use std::ptr;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use duckdb::ffi;

use super::arguments::Arguments;
use super::barrier::{borrowed_text, boxed, c_string, free, guard, handle};
use super::context::Context;
use super::copy_names::column_names;
use super::entry::Registry;
use super::instance::{Instance, lock};
use super::names::parse_name;
use super::session::Session;
use super::types::TypeHandle;
use super::value::{Value, ValueHandle};
use crate::error::{Error, Result, bail};
use crate::sql::{ident, list, literal};

/// The option that names the columns, in place of the query's own names.
pub const COLUMN_NAMES: &str = "column_names";

pub struct CopyFunction {
    pub format: &'static str,
    /// The options that it takes besides [`COLUMN_NAMES`].
    pub options: Vec<&'static str>,
    /// Checks the path and the options before any row is read.
    pub check: fn(&Session, path: &str, &Arguments) -> Result<()>,
    /// Runs once every row is in the table `rows`.
    pub finish: fn(&Session, path: &str, &Arguments, rows: &str) -> Result<()>,
}

struct Registered {
    function: CopyFunction,
    instance: Arc<Instance>,
}

struct Bound {
    thread: ThreadId,
    arguments: Arguments,
    columns: Vec<(String, TypeHandle)>,
}

/// The fields drop in this order, the appender before its connection.
struct Staging {
    appender: Appender,
    session: Session,
    table: String,
    path: String,
}

/// Empty once finished, so that the connection does not outlast the statement.
type Execution = Mutex<Option<Staging>>;

handle!(
    FunctionHandle,
    duckdb_copy_function,
    duckdb_destroy_copy_function
);

impl Registry {
    pub fn copy_function(&self, function: CopyFunction) -> Result<()> {
        let format = function.format;
        // SAFETY: DuckDB copies the name, and frees the extra info through `free`.
        unsafe {
            let handle = FunctionHandle(ffi::duckdb_create_copy_function());
            ffi::duckdb_copy_function_set_name(handle.0, c_string(format)?.as_ptr());
            let instance = self.instance.clone();
            let info = boxed(Registered { function, instance });
            ffi::duckdb_copy_function_set_extra_info(handle.0, info, Some(free::<Registered>));
            ffi::duckdb_copy_function_set_bind(handle.0, Some(bind));
            ffi::duckdb_copy_function_set_global_init(handle.0, Some(start));
            ffi::duckdb_copy_function_set_sink(handle.0, Some(sink));
            ffi::duckdb_copy_function_set_finalize(handle.0, Some(finish));
            if ffi::duckdb_register_copy_function(self.connection, handle.0) != ffi::DuckDBSuccess {
                bail!("could not register the format {format}");
            }
        }
        Ok(())
    }
}

unsafe extern "C" fn bind(info: ffi::duckdb_copy_function_bind_info) {
    // SAFETY: `info` is live, and its extra info is the `Registered` set above.
    unsafe {
        let registered = &*ffi::duckdb_copy_function_bind_get_extra_info(info).cast::<Registered>();
        let format = registered.function.format;
        match guard(|| registered.bind(info).map_err(|error| error.about(format))) {
            Ok(bound) => ffi::duckdb_copy_function_bind_set_bind_data(
                info,
                boxed(bound),
                Some(free::<Bound>),
            ),
            Err(message) => ffi::duckdb_copy_function_bind_set_error(info, message.as_ptr()),
        }
    }
}

unsafe extern "C" fn start(info: ffi::duckdb_copy_function_global_init_info) {
    // SAFETY: these are the values set at registration and bind.
    unsafe {
        let registered =
            &*ffi::duckdb_copy_function_global_init_get_extra_info(info).cast::<Registered>();
        let bound = &*ffi::duckdb_copy_function_global_init_get_bind_data(info).cast::<Bound>();
        let caller = Context(ffi::duckdb_copy_function_global_init_get_client_context(
            info,
        ));
        let path = borrowed_text(ffi::duckdb_copy_function_global_init_get_file_path(info));
        let staging = || registered.start(bound, caller, &path);
        match guard(|| staging().map_err(|error| registered.blame(error, &path))) {
            Ok(staging) => {
                let execution = boxed(Execution::new(Some(staging)));
                ffi::duckdb_copy_function_global_init_set_global_state(
                    info,
                    execution,
                    Some(free::<Execution>),
                );
            }
            Err(message) => ffi::duckdb_copy_function_global_init_set_error(info, message.as_ptr()),
        }
    }
}

unsafe extern "C" fn sink(
    info: ffi::duckdb_copy_function_sink_info,
    chunk: ffi::duckdb_data_chunk,
) {
    // SAFETY: these are the values set at registration and start; the chunk has the bound columns.
    unsafe {
        let registered = &*ffi::duckdb_copy_function_sink_get_extra_info(info).cast::<Registered>();
        let execution = &*ffi::duckdb_copy_function_sink_get_global_state(info).cast::<Execution>();
        let append = || {
            let execution = lock(execution);
            let Some(Staging { appender, path, .. }) = &*execution else {
                bail!("rows arrived after the COPY had ended");
            };
            let state = ffi::duckdb_append_data_chunk(appender.0, chunk);
            appender
                .check(state)
                .map_err(|error| registered.blame(error, path))
        };
        if let Err(message) = guard(append) {
            ffi::duckdb_copy_function_sink_set_error(info, message.as_ptr());
        }
    }
}

unsafe extern "C" fn finish(info: ffi::duckdb_copy_function_finalize_info) {
    // SAFETY: these are the values set at registration, bind and start.
    unsafe {
        let registered =
            &*ffi::duckdb_copy_function_finalize_get_extra_info(info).cast::<Registered>();
        let bound = &*ffi::duckdb_copy_function_finalize_get_bind_data(info).cast::<Bound>();
        let execution =
            &*ffi::duckdb_copy_function_finalize_get_global_state(info).cast::<Execution>();
        let work = || match lock(execution).take() {
            Some(mut staging) => {
                let finished = registered.finish(bound, &mut staging);
                finished.map_err(|error| registered.blame(error, &staging.path))
            }
            None => Ok(()),
        };
        if let Err(message) = guard(work) {
            ffi::duckdb_copy_function_finalize_set_error(info, message.as_ptr());
        }
    }
}

impl Registered {
    fn blame(&self, error: Error, path: &str) -> Error {
        error.about(format!(
            "COPY TO {} (FORMAT {})",
            literal(path),
            self.function.format
        ))
    }

    unsafe fn bind(&self, info: ffi::duckdb_copy_function_bind_info) -> Result<Bound> {
        let options = ValueHandle(unsafe { ffi::duckdb_copy_function_bind_get_options(info) });
        let arguments = self.arguments(options.read())?;
        let count = unsafe { ffi::duckdb_copy_function_bind_get_column_count(info) };
        let given = arguments.names(COLUMN_NAMES)?;
        let Some(names) = given.or_else(|| unsafe { column_names(info, count as usize) }) else {
            bail!(
                "this DuckDB does not tell a format its columns' names; add {COLUMN_NAMES} ['a', 'b', …]"
            );
        };
        if names.len() as u64 != count {
            bail!(
                "{COLUMN_NAMES} has {} names for {count} columns",
                names.len()
            );
        }
        let ty = |column| {
            TypeHandle(unsafe { ffi::duckdb_copy_function_bind_get_column_type(info, column) })
        };
        let columns = names.into_iter().zip((0..count).map(ty)).collect();
        Ok(Bound {
            thread: thread::current().id(),
            arguments,
            columns,
        })
    }

    fn arguments(&self, options: Value) -> Result<Arguments> {
        let Value::Struct(options) = options else {
            return Ok(Arguments::default());
        };
        let known = &self.function.options;
        let argument = |(name, value): (String, Value)| {
            let name = name.to_ascii_lowercase();
            if !known.contains(&&*name) && name != COLUMN_NAMES {
                bail!("there is no option {name}; the options are {}", list(known));
            }
            // As for DuckDB's own formats, an option with no value is switched on.
            Ok((
                name,
                if value == Value::Null {
                    Value::Bool(true)
                } else {
                    value
                },
            ))
        };
        options.into_iter().map(argument).collect()
    }

    fn start(&self, bound: &Bound, caller: Context, path: &str) -> Result<Staging> {
        let session = Session::open(&self.instance, &Arc::new(caller))?;
        (self.function.check)(&session, path, &bound.arguments)?;
        let table = session.empty_scratch(&bound.columns)?;
        let appender = Appender::open(&session, &table)?;
        Ok(Staging {
            appender,
            session,
            table,
            path: path.into(),
        })
    }

    fn finish(&self, bound: &Bound, staging: &mut Staging) -> Result<()> {
        let Staging {
            appender,
            session,
            table,
            path,
        } = staging;
        // SAFETY: the appender is open.
        appender.check(unsafe { ffi::duckdb_appender_close(appender.0) })?;
        let (finish, arguments) = (self.function.finish, &bound.arguments);
        session.supervise(bound.thread, |session| {
            finish(session, path, arguments, table)
        })
    }
}

impl Session {
    /// The C API cannot print a type, so each reaches SQL as a parameter: an empty list of it.
    fn empty_scratch(&self, columns: &[(String, TypeHandle)]) -> Result<String> {
        let name = self.scratch("SELECT 1")?.name;
        let elements = (1..)
            .zip(columns)
            .map(|(i, (name, _))| format!("(${i})[1] AS {}", ident(name)));
        let create = format!(
            "CREATE OR REPLACE TEMP TABLE {name} AS SELECT {} LIMIT 0",
            list(elements)
        );
        let prepared = self.connection.prepare(&create)?;
        for (i, (name, ty)) in (1..).zip(columns) {
            // SAFETY: the statement has this parameter, and DuckDB copies the type and the value.
            let bound = unsafe {
                let empty = ValueHandle(ffi::duckdb_create_list_value(
                    ty.0,
                    [ptr::null_mut()].as_mut_ptr(),
                    0,
                ));
                !empty.0.is_null()
                    && ffi::duckdb_bind_value(prepared.0, i, empty.0) == ffi::DuckDBSuccess
            };
            if !bound {
                bail!("the type of the column {name} cannot be stored; cast it");
            }
        }
        prepared.execute()?;
        Ok(name)
    }
}

struct Appender(ffi::duckdb_appender);

impl Appender {
    fn open(session: &Session, table: &str) -> Result<Self> {
        let parts = parse_name(table)?;
        let parts = parts
            .iter()
            .map(|part| c_string(part))
            .collect::<Result<Vec<_>>>()?;
        let [database, schema, name] = [0, 1, 2].map(|part| parts[part].as_ptr());
        let mut appender = Self(ptr::null_mut());
        // SAFETY: the connection is open, and the handle is set even on failure.
        let state = unsafe {
            ffi::duckdb_appender_create_ext(
                session.connection.raw(),
                database,
                schema,
                name,
                &mut appender.0,
            )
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
