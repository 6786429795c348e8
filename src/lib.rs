//! Keeps DuckDB tables up to date from the changes to their inputs.

#![deny(unsafe_code)]

#[macro_use]
extern crate duckstring_macros;

#[macro_use]
mod error;

mod cache;
mod collection;
mod delta;

#[allow(unsafe_code)]
mod ffi;
mod files;
mod follow;
mod frontend;
mod functions;
mod inlet;
mod ir;
mod lookup;
mod native;
mod optimize;
mod physical;
mod session;
mod source;
mod sql;
mod store;
mod sync;
mod transfer;
mod view;

ffi::entry_point!(duckstring_init_c_api, register);

fn register(registry: &ffi::Registry) -> error::Result<()> {
    native::register(registry)?;
    functions::register(&session::Registry::new(registry))
}
