//! Everything that touches DuckDB's C API, and so all unsafe code.

mod arguments;
mod barrier;
mod connection;
mod context;
mod entry;
mod instance;
mod lookup;
mod macros;
mod names;
mod session;
mod settings;
mod shape;
mod table_function;
mod types;
mod value;

pub use arguments::Arguments;
pub use entry::Registry;
pub use lookup::RelationKind;
pub use macros::Macro;
pub use names::{SearchPath, parse_name};
pub use session::{Scratch, Session};
pub use settings::Settings;
pub use table_function::{Body, TableFunction};
pub use types::Type;
pub use value::{Row, Value};
