//! `COPY … TO` formats that hand the caller's rows to a session of ours.
//!
//! The rows are appended to a scratch table as they arrive, which DuckDB spills like any other.

use std::sync::Arc;

use super::arguments::Arguments;
use super::call::Session;
use super::instance::Instance;
use super::registry::Registry;
use crate::collection::Executor;
use crate::collection::Scratch;
use crate::error::{Error, Result};
use crate::ffi::{Caller, Columns, CopyFormat, Lease, LogicalType, Value};
use crate::sql::{Query, ident, list, literal};

/// The option that names the columns, in place of the query's own names.
pub const COLUMN_NAMES: &str = "column_names";

pub struct CopyFunction {
    pub format: &'static str,
    /// The options that it takes besides [`COLUMN_NAMES`].
    pub options: Vec<&'static str>,
    /// Checks the path and the options before any row is read.
    pub check: fn(&Session, path: &str, &Arguments) -> Result<()>,
    /// Runs once every row is in the table `rows`.
    pub finish: fn(&Session, path: &str, &Arguments, rows: &Query) -> Result<()>,
}

struct Registered {
    function: CopyFunction,
    instance: Arc<Instance>,
}

impl Registry<'_> {
    pub fn copy_function(&self, function: CopyFunction) -> Result<()> {
        let instance = self.instance.clone();
        self.functions
            .copy_format(Registered { function, instance })
    }
}

impl CopyFormat for Registered {
    type Bound = (Arguments, Columns);
    type Staging = (Session, Scratch);

    fn name(&self) -> &str {
        self.function.format
    }

    fn bind(
        &self,
        options: Value,
        names: Option<Vec<String>>,
        types: Vec<LogicalType>,
    ) -> Result<Self::Bound> {
        let arguments = self.arguments(options)?;
        let Some(names) = arguments.names(COLUMN_NAMES)?.or(names) else {
            bail!(
                "this DuckDB does not tell a format its columns' names; add {COLUMN_NAMES} \
                 ['a', 'b', …]"
            );
        };
        let (given, count) = (names.len(), types.len());
        if given != count {
            bail!("{COLUMN_NAMES} has {given} names for {count} columns");
        }
        Ok((arguments, names.into_iter().zip(types).collect()))
    }

    fn start(&self, caller: &Caller, bound: &Self::Bound, path: &str) -> Result<Self::Staging> {
        let (arguments, columns) = bound;
        let session = Session::open(&self.instance, caller)?;
        (self.function.check)(&session, path, arguments)?;
        let rows = session.empty_scratch(columns)?;
        Ok((session, rows))
    }

    fn table<T>(
        (session, rows): &Self::Staging,
        open: impl FnOnce(&Lease, &str) -> Result<T>,
    ) -> Result<T> {
        session
            .link
            .statement(|connection| open(connection, &rows.name.name))
    }

    fn finish(&self, bound: &Self::Bound, path: &str, staging: Self::Staging) -> Result<()> {
        let (mut session, rows) = staging;
        session.supervise(|session| (self.function.finish)(session, path, &bound.0, &rows))
    }

    fn blame(&self, error: Error, path: &str) -> Error {
        let (path, format) = (literal(path), self.name());
        error.about(format!("COPY TO {path} (FORMAT {format})"))
    }
}

impl Registered {
    fn arguments(&self, options: Value) -> Result<Arguments> {
        let Value::Struct(options) = options else {
            return Ok(Arguments::default());
        };
        let known = &self.function.options;
        let argument = |(name, mut value): (String, Value)| {
            let name = name.to_ascii_lowercase();
            if !known.contains(&&*name) && name != COLUMN_NAMES {
                bail!("there is no option {name}; the options are {}", list(known));
            }
            // As for DuckDB's own formats, an option with no value is switched on.
            if value == Value::Null {
                value = Value::Bool(true);
            }
            Ok((name, value))
        };
        options.into_iter().map(argument).collect()
    }
}

impl Session {
    /// The C API cannot print a type, so each reaches SQL as a parameter: an empty list of it.
    fn empty_scratch(&self, columns: &Columns) -> Result<Scratch> {
        let scratch = self.scratch(&Query::text("SELECT 1 LIMIT 0"))?;
        let element =
            |(i, (name, _)): (usize, &(String, _))| format!("(${i})[1] AS {}", ident(name));
        let elements = list((1..).zip(columns).map(element));
        let create = format!("CREATE OR REPLACE TEMP TABLE {scratch} AS SELECT {elements} LIMIT 0");
        let link = &self.link;
        link.statement(|connection| connection.run_with_empty_lists(&create, columns))?;
        Ok(scratch)
    }
}
