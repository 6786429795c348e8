//! Where a view's changes come from.

mod clock;
mod compared;
mod context;
mod finding;
mod lake;
mod listed;
mod mirrored;
mod observation;
mod observe;
mod placed;
mod ranges;
mod sources;
mod status;
mod trickle;
mod unkept;

pub use context::Access;
pub use finding::{Kind, Pattern};
pub use lake::{Lake, LakeChanges};
pub use mirrored::is_worth_mirroring;
pub use observation::{Look, Observation};
pub use observe::Observer;
pub use sources::Sources;
pub use status::Status;
