//! Everything that touches DuckDB's C API, and so all unsafe code.

mod aggregate;
mod arguments;
mod barrier;
mod connection;
mod context;
mod copy;
mod copy_names;
mod entry;
mod instance;
mod lookup;
mod macros;
mod names;
mod probe;
mod scalar;
mod session;
mod settings;
mod shape;
mod shared_state;
mod table_function;
mod types;
mod value;
mod vector;

pub use aggregate::Aggregate;
pub use arguments::Arguments;
pub use copy::CopyFunction;
pub use entry::Registry;
pub use lookup::RelationKind;
pub use macros::Macro;

pub use names::{SearchPath, parse_name};
pub use scalar::Scalar;
pub use session::{Scratch, Session};
pub use settings::Settings;
pub use table_function::{Body, TableFunction};
pub use types::Type;
pub use value::{Row, Value};
pub use vector::{Layout, NativeType, Output, Vector};
