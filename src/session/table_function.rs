//! Table functions. Bind only records the arguments; the work runs once per execution.

use std::sync::Arc;

use super::arguments::Arguments;
use super::call::Session;
use super::instance::Instance;
use super::registry::Registry;
use crate::error::{Error, Result};
use crate::ffi::{Caller, Columns, Lease, LogicalType, Row, Rows, TableSource, Type};
use crate::sql::literal;

/// Errors are given the function's name and its `name` argument as their subject.
pub struct TableFunction {
    pub name: &'static str,
    pub positional: Parameters,
    pub named: Vec<(&'static str, Type)>,
    pub body: Body,
}

pub type Parameters = &'static [(&'static str, Type)];
pub type Run = fn(&Session, &Arguments) -> Result<Vec<Row>>;

impl TableFunction {
    /// One whose few rows are made by `run`.
    pub fn rows(
        name: &'static str,
        positional: Parameters,
        named: &[Parameters],
        columns: Parameters,
        run: Run,
    ) -> Self {
        Self {
            name,
            positional,
            named: named.concat(),
            body: Body::Rows { columns, run },
        }
    }
}

#[derive(Clone, Copy)]
pub enum Body {
    /// A few rows with fixed columns, made in Rust.
    Rows { columns: Parameters, run: Run },
    /// The rows of a SELECT, streamed. It is asked for at bind, for its columns, and again at
    /// execution, inside the transaction that runs it. It must write nothing.
    Query(fn(&Session, &Arguments) -> Result<String>),
}

struct Registered {
    function: TableFunction,
    needs_autocommit: bool,
    instance: Arc<Instance>,
}

impl Registry<'_> {
    /// One that `needs_autocommit` is refused between `BEGIN` and `COMMIT`.
    pub fn table_function(&self, function: TableFunction, needs_autocommit: bool) -> Result<()> {
        let instance = self.instance.clone();
        self.functions.table_source(Registered {
            function,
            needs_autocommit,
            instance,
        })
    }
}

impl Registered {
    /// The query, and a connection in the transaction that it was written for.
    fn query(
        &self,
        select: fn(&Session, &Arguments) -> Result<String>,
        caller: &Caller,
        arguments: &Arguments,
    ) -> Result<(Lease, String)> {
        let session = Session::open(&self.instance, caller)?;
        session.link.begin()?;
        let select = select(&session, arguments)?;
        Ok((session.link.into_connection()?, select))
    }
}

impl TableSource for Registered {
    type Arguments = Arguments;

    fn name(&self) -> &str {
        self.function.name
    }

    fn positional(&self) -> &[(&str, Type)] {
        self.function.positional
    }

    fn named(&self) -> &[(&str, Type)] {
        &self.function.named
    }

    fn columns(&self, caller: &Caller, arguments: &Arguments) -> Result<Columns> {
        match self.function.body {
            Body::Rows { columns, .. } => {
                let column = |&(name, ty): &(&str, Type)| (name.into(), LogicalType::new(ty));
                Ok(columns.iter().map(column).collect())
            }
            Body::Query(select) => {
                let (connection, select) = self.query(select, caller, arguments)?;
                connection.bind(&select)
            }
        }
    }

    fn rows(&self, caller: &Caller, arguments: &Arguments) -> Result<Rows> {
        match self.function.body {
            Body::Rows { run, .. } => {
                let mut session = Session::open(&self.instance, caller)?;
                if self.needs_autocommit {
                    session.require_autocommit("this")?;
                }
                session
                    .supervise(|session| run(session, arguments))
                    .map(Rows::Values)
            }
            Body::Query(select) => {
                let (connection, select) = self.query(select, caller, arguments)?;
                Ok(Rows::Query(connection, select))
            }
        }
    }

    fn blame(&self, error: Error, arguments: &Arguments) -> Error {
        let name = arguments.text("name").ok().flatten().map(literal);
        error.about(format!("{}({})", self.name(), name.unwrap_or_default()))
    }
}
