//! The logical plan: what a query means, with no word on how it is maintained.

mod aggregate;
mod clock;
mod expr;
#[cfg(test)]
pub mod fixture;
mod keys;
mod lineage;
mod op;
mod outline;
mod ranks;
mod recursion;
mod rel;
mod symbols;
mod trace;
mod types;
mod validate;
mod window;

pub use aggregate::{Accumulator, AggregateCall, CallParts};
pub use clock::{Moment, Moved, Tick};
pub use expr::{Col, Columns, Comparison, Equality, Expr, Kind, Pace, equalities};
pub use op::{GroupForm, MatchKind, Obstacle, Op, SourceId};
pub use outline::{Notation, Outline};
pub use ranks::RankBound;
pub use recursion::Recursion;
pub use rel::{Cardinality, Rel, RelId, unique};
pub use symbols::{Files, Origin, RowOrder, Shared, Source, Symbols};
pub use trace::Trace;
pub use types::{NULL_TYPE, stored_type};
pub use window::{Extent, Frame, Modifiers, Ordering, Reach, Resume, WindowCall, over};

pub(crate) use expr::formula;

#[derive(Clone, Debug)]
pub struct Plan {
    pub symbols: Symbols,
    pub root: Rel,
    /// The columns of `root` that make the result, in order. One may occur twice.
    pub outputs: Vec<Col>,
}
