//! What the SQL tests and the plan snapshots share.

pub mod driver;
