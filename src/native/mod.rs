//! The SQL functions that generated SQL calls where native code wins: fingerprints, exact sums
//! and ordered scans. Users' stored views and macros never need them.

mod block_digest;
mod canonical;
mod checksum;
mod ema;
mod exact;
mod fingerprint;
mod handles;
mod listed;
mod pattern;
mod row_set;
mod stats_collector;
mod variant;

pub use block_digest::BLOCK_BITS;
pub use listed::NameSet;
pub use pattern::compiled_pattern;
pub use row_set::RowSet;
pub use stats_collector::open_collector;

use crate::error::Result;
use crate::ffi::Registry;

pub fn register(registry: &Registry) -> Result<()> {
    registry.scalar::<fingerprint::Fingerprint>()?;
    registry.aggregate::<checksum::Checksum>()?;
    registry.scalar::<block_digest::BlockDigest>()?;
    registry.scalar::<block_digest::Blend>()?;
    registry.scalar::<listed::IsListed>()?;
    registry.scalar::<pattern::Matches>()?;
    registry.scalar::<row_set::Add>()?;
    registry.scalar::<row_set::Take>()?;
    registry.scalar::<row_set::Left>()?;
    registry.scalar::<stats_collector::Note>()?;
    registry.aggregate::<exact::Sum>()?;
    registry.aggregate::<exact::Dot>()?;
    registry.aggregate::<exact::Totals>()?;
    registry.scalar::<exact::Add>()?;
    registry.scalar::<exact::Value>()?;
    registry.scalar::<exact::Comoment>()?;
    registry.aggregate::<ema::Ema>()?;
    registry.aggregate::<ema::TimedEma>()
}
