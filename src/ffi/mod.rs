//! DuckDB's C API behind safe types. All unsafe code is here.

mod aggregate;
mod barrier;
mod caller;
mod connection;
mod context;
mod copy;
mod copy_names;
mod database;
mod exceptions;
mod layout;
mod library;
mod memory;
mod open_file;
mod output;
mod registry;
mod scalar;
mod shared_state;
mod stand_in;
mod table_function;
mod temp_macros;
mod types;
mod value;
mod vector;

pub use aggregate::Aggregate;
pub use barrier::{catch, lock};
pub use caller::Caller;
pub use connection::Outcome;
pub use context::{Entry, RelationKind, has_exact_versions};
pub use copy::CopyFormat;
pub use database::Lease;

pub use library::{extensions_in_process, known_settings, version};
pub use memory::{prefetch, zeroed};
pub use open_file::OpenFile;
pub use output::Output;
pub(crate) use registry::entry_point;
pub use registry::{Access, Info, Registry, load};
pub use scalar::Scalar;
pub use stand_in::StandIn;
pub use table_function::{Rows, TableSource};
pub use temp_macros::TempMacros;
pub use types::{Columns, LogicalType, Type};
pub use value::{Row, Value};
pub use vector::{INLINE_BYTES, Layout, Vector};
