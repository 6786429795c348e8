//! Keeps DuckDB tables up to date from the changes to their inputs.

mod error;
mod functions;
mod host;
mod inlet;
mod native;
mod sql;
mod store;
mod transfer;

fn register(registry: &host::Registry) -> error::Result<()> {
    native::register(registry)?;
    functions::register(registry)
}
