//! Where a view's changes come from.

mod clock;
mod compared;
mod mirrored;
mod observe;
mod placed;
mod sources;
mod status;
mod trickle;

pub use mirrored::{Access, is_worth_mirroring};
pub use observe::Observation;
pub use sources::Sources;
pub use status::Status;
