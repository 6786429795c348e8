//! Window calls and orderings.

use std::fmt;

use super::{Col, Expr};
use crate::sql::clause;

/// One term of an `ORDER BY`. What is not given follows the session's defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ordering {
    pub col: Col,
    pub descending: Option<bool>,
    pub nulls_first: Option<bool>,
}

impl Ordering {
    /// The words that follow its column.
    pub fn direction(&self) -> String {
        let word = |flag: Option<bool>, yes, no| flag.map_or("", |on| if on { yes } else { no });
        let nulls = word(self.nulls_first, " NULLS FIRST", " NULLS LAST");
        word(self.descending, " DESC", " ASC").to_string() + nulls
    }
}

impl fmt::Display for Ordering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.col, self.direction())
    }
}

/// A window function, without its `PARTITION BY`. Its operands are columns or constants.
#[derive(Clone, Debug, PartialEq)]
pub struct WindowCall {
    pub function: String,
    pub arguments: Vec<Expr>,
    /// The whole call up to `OVER`.
    pub head: Expr,
    pub modifiers: Modifiers,
    /// Whether it is an aggregate to which the order within its frame makes no difference.
    pub ignores_order: bool,
    pub order: Vec<Ordering>,
    pub frame: Frame,
    /// How far it looks towards lower and higher values of its first ordering, if that is bounded.
    pub reach: Option<[Reach; 2]>,
    /// Set by a pass, for a call that can carry on after its partition's last row.
    pub resume: Option<Resume>,
    /// Set by a pass, for a rank: the window gives no row whose rank is higher.
    pub last_rank: Option<i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Modifiers {
    pub ignores_nulls: bool,
    /// It has `DISTINCT` or `FILTER`.
    pub skips_rows: bool,
    /// It has named or ordered arguments, or its frame has an `EXCLUDE`.
    pub is_irregular: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    /// The clause; empty for the default.
    pub clause: Expr,
    pub extent: Extent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    /// From the partition's start to this row or its last peer.
    SoFar,
    /// This row and a fixed number before it.
    Preceding(i64),
    /// This row's peers, and the rows within a distance before it.
    Within,
    Other,
}

impl Default for Frame {
    fn default() -> Self {
        Self {
            clause: Expr::constant(""),
            extent: Extent::SoFar,
        }
    }
}

/// A frame ends within this many rows, or else within this distance on its [`crate::sql::Axis`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    pub rows: u64,
    pub distance: i64,
}

impl Reach {
    pub fn of_rows(rows: u64) -> Self {
        Self { rows, distance: 0 }
    }

    /// One that covers both.
    pub fn with(self, other: Self) -> Self {
        Self {
            rows: self.rows.max(other.rows),
            distance: self.distance.max(other.distance),
        }
    }
}

/// How a window function carries on when rows arrive after a partition's last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    /// Its last value stands in for all earlier rows.
    Fold,
    /// A fold that also needs the time of the last value, which is in this column.
    TimedFold(Col),
    Count,
    /// `row_number` and `rank`: shifted by the rows that came before.
    Rank,
    DenseRank,
    /// It looks no further back than this many rows.
    Lookback(u64),
}

impl WindowCall {
    /// A call without modifiers.
    pub fn new(function: &str, arguments: Vec<Expr>, order: &[Ordering], frame: Frame) -> Self {
        Self {
            function: function.into(),
            head: Expr::call(function, arguments.clone()),
            arguments,
            modifiers: Modifiers::default(),
            ignores_order: false,
            order: order.into(),
            frame,
            reach: None,
            resume: None,
            last_rank: None,
        }
    }

    /// Whether it counts from 1 at the start of its partition, and looks at no later row.
    pub fn is_rank(&self) -> bool {
        ["row_number", "rank", "dense_rank", "rank_dense"].contains(&&*self.function)
            && self.modifiers == Modifiers::default()
    }

    /// Whether no two rows of a partition get the same value.
    pub fn numbers_rows(&self) -> bool {
        self.is_rank() && self.function == "row_number"
    }

    pub fn reads(&self) -> impl Iterator<Item = Col> {
        let order = self.order.iter().map(|term| term.col);
        let operands = self.head.columns().chain(self.frame.clause.columns());
        operands.chain(order)
    }

    pub fn sql(&self, keys: &[Col]) -> String {
        format!("{} {}", self.head, over(keys, &self.order, &self.frame))
    }
}

/// An `OVER` clause.
pub fn over<T: fmt::Display>(keys: &[Col], order: &[T], frame: &Frame) -> String {
    let (partition, order) = (clause("PARTITION BY", keys), clause("ORDER BY", order));
    format!("OVER ({partition} {order} {})", frame.clause)
}
