//! Keeps DuckDB tables up to date from the changes to their inputs.

mod delta;
mod error;
mod functions;
mod inlet;
mod native;
mod query;
mod refresh;
mod session;
mod sql;
mod store;
mod transfer;

fn register(registry: &session::Registry) -> error::Result<()> {
    native::register(registry)?;
    functions::register(registry)
}
