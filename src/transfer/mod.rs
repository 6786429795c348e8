//! Ships a Trickle between databases as Parquet parts and a manifest.
//! docs/transfer.md describes the layout.

mod directory;
mod draw;
mod manifest;
mod publish;
mod types;

pub use directory::Directory;
pub use draw::{draw, follow};
pub use publish::publish;
