//! Keeps DuckDB tables up to date from the changes to their inputs.

mod error;
mod functions;
mod host;
mod sql;

fn register(registry: &host::Registry) -> error::Result<()> {
    functions::register(registry)
}
