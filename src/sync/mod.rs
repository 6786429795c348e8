//! Makes a table in any database, or a directory of Parquet files, equal to a Trickle.
//!
//! The position is stored with the target, so a sync writes nothing to the Trickle's database, and
//! either side may be restored on its own.

mod folder;
mod partitions;
mod rows;
mod state;
mod table;

pub use state::{Request, Synced};

use self::state::Subject;
use crate::error::Result;
use crate::session::Session;
use crate::store::Trickle;

/// `find` is called inside the transaction that reads the Trickle.
pub fn sync(
    session: &Session,
    target: &str,
    request: &Request,
    find: impl Fn() -> Result<Trickle>,
) -> Result<(Trickle, Synced)> {
    session.refuse_uncommitted_writes()?;
    let subject = || Subject::of(session, find()?, request);
    let (subject, synced) = match target.contains(['/', '\\']) && !target.contains('"') {
        true => folder::sync(session, target, subject)?,
        false => table::sync(session, target, subject)?,
    };
    Ok((subject.trickle, synced))
}
