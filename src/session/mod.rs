//! A call's own connection, with its caller's settings and names.

mod arguments;
mod autocommit;
mod call;
mod catalog;
mod configure;
mod copy;
mod facts;
mod files;
mod instance;
mod link;
mod lookup;
mod macros;
mod state;

mod names;
mod probe;
mod profile;
mod registry;
mod settings;
mod shape;
mod systems;
mod table_function;
mod test_clock;
mod transaction;
mod unreachable;
mod wal;
mod writes;

pub use crate::ffi::{
    File, OpenFile, RelationKind, Row, Type, Value, is_duckdb_1, lock, version as duckdb_version,
};
pub use arguments::Arguments;
pub use call::Session;
pub use copy::CopyFunction;
pub use names::{Macro, SearchPath, parse_name};
pub use registry::Registry;
pub use settings::Settings;
pub use shape::MARK;
pub use state::Lap;
pub use systems::System;
pub use table_function::{Body, Parameters, Run, TableFunction};
pub use wal::{HEADER_BYTES, last_checkpoint};
