//! What a part of a query that is left as it was written depends on.

use std::collections::BTreeSet;

use crate::frontend::catalog::Macro;
use crate::ir::{RowOrder, SourceId};

/// What a query depends on.
#[derive(Default)]
pub struct Reads {
    pub sources: BTreeSet<SourceId>,
    /// Something in it that may answer differently on the next run.
    pub volatile: Option<String>,
    /// Whether it reads the date, and so has the clock among its sources.
    pub is_dated: bool,
    /// Whether the tree was changed to keep `_duckstring_f` out of `*`.
    pub is_rewritten: bool,
    /// Whether it has a `COLLATE`.
    pub collates: bool,
    /// Whether it has an `ORDER BY`.
    pub(super) orders: bool,
    pub(super) hide_freshness: bool,
    pub(super) ctes: Vec<String>,
    /// The overloads of each macro that it reaches.
    pub macros: Vec<Vec<Macro>>,
    /// The names in it that may mean a virtual column.
    pub virtual_columns: BTreeSet<&'static str>,
    pub row_order: RowOrder,
}
