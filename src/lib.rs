//! Keeps DuckDB tables up to date from the changes to their inputs.

#![deny(unsafe_code)]

mod delta;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod functions;
mod inlet;
mod native;
mod query;
mod refresh;
mod session;
mod sql;
mod store;
mod transfer;

ffi::entry_point!(duckstring_init_c_api, register);

fn register(registry: &ffi::Registry) -> error::Result<()> {
    native::register(registry)?;
    functions::register(&session::Registry::new(registry))
}
