//! Stages: a tree of stateless operators, at most one stateful one, and a table for the result.

use super::{Col, Expr, Ordering, Rel};

#[derive(Clone, Debug)]
pub struct Stage {
    pub input: Rel,
    pub operator: Operator,
    /// The columns of its table, in order.
    pub columns: Vec<Col>,
}

#[derive(Clone, Debug)]
pub enum Operator {
    /// Stores the input: for a part that is read more than once, or that must be recomputed.
    Keep,
    /// Stores one row of accumulators per group. The first accumulator counts the group's rows.
    Accumulate {
        keys: Vec<Col>,
        accumulators: Vec<(Col, Accumulator)>,
    },
    /// Stores one row per group, for aggregates that need the whole group.
    Regroup {
        keys: Vec<Col>,
        calls: Vec<(Col, Expr)>,
    },
    /// Stores every row with its window values, and each partition's tail if the calls can resume.
    Window {
        keys: Vec<Col>,
        calls: Vec<(Col, WindowCall)>,
    },
    /// Stores the first `limit` rows.
    Top { order: Vec<Ordering>, limit: u64 },
}

impl Operator {
    /// The columns that divide the input into independent groups.
    pub fn keys(&self) -> &[Col] {
        match self {
            Self::Accumulate { keys, .. }
            | Self::Regroup { keys, .. }
            | Self::Window { keys, .. } => keys,
            Self::Keep | Self::Top { .. } => &[],
        }
    }

    /// The order that a window's calls share, if they can all resume after its last row. Rows
    /// seldom arrive at the end of a descending order, so no tail is kept for one.
    pub fn resumable_order(&self) -> Option<&[Ordering]> {
        let Self::Window { calls, .. } = self else {
            return None;
        };
        let order = &calls.first()?.1.order;
        let resumes = calls
            .iter()
            .all(|(_, call)| call.resume.is_some() && call.order == *order);
        (resumes && !order[0].direction.starts_with("DESC")).then_some(order)
    }

    /// What it does, without the columns' numbers.
    pub fn outline(&self) -> String {
        let kind = |sql: String| sql.split('(').next().unwrap_or_default().to_string();
        match self {
            Self::Keep => "keep".into(),
            Self::Accumulate { accumulators, .. } => {
                crate::sql::list(accumulators.iter().map(|(_, a)| kind(a.describe())))
            }
            Self::Regroup { .. } => "regroup".into(),
            Self::Window { .. } if self.resumable_order().is_some() => "window with tail".into(),
            Self::Window { .. } => "window".into(),
            Self::Top { limit, .. } => format!("top {limit}"),
        }
    }
}

/// What a group carries so that a change can be merged into it. NULL inputs are skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accumulator {
    Rows,
    Count(Col),
    /// Of integers or decimals; 0 when there are none.
    Sum(Col),
    /// The exact sum of doubles.
    ExactSum(Col),
    /// The exact sum of products of doubles.
    ExactDot(Col, Col),
    Xor(Col),
    /// `bit_and` when `all`, else `bit_or`.
    Bits {
        all: bool,
        of: Col,
    },
    Extreme {
        greatest: bool,
        of: Col,
    },
    /// `value` in a row that holds the [`Accumulator::Extreme`] of `by`.
    AtExtreme {
        greatest: bool,
        value: Col,
        by: Col,
    },
    Product(Col),
    /// How many factors a product has been divided by since it was last computed afresh.
    Divisions(Col),
    /// A checksum of how the group's rows spell this key, such as `0.0` or `-0.0`.
    Spellings(Col),
}

impl Accumulator {
    pub fn reads(self) -> Vec<Col> {
        match self {
            Self::Rows => vec![],
            Self::ExactDot(a, b)
            | Self::AtExtreme {
                value: a, by: b, ..
            } => vec![a, b],
            Self::Count(col)
            | Self::Sum(col)
            | Self::ExactSum(col)
            | Self::Xor(col)
            | Self::Bits { of: col, .. }
            | Self::Extreme { of: col, .. }
            | Self::Product(col)
            | Self::Divisions(col)
            | Self::Spellings(col) => vec![col],
        }
    }

    /// The aggregate that computes it from a group's rows.
    pub fn sql(self) -> String {
        let extreme = |greatest| if greatest { "max" } else { "min" };
        match self {
            Self::Rows => "count(*)".into(),
            Self::Count(x) => format!("count({x})"),
            Self::Sum(x) => format!("coalesce(sum({x}), 0)"),
            Self::ExactSum(x) => format!("_duckstring_exact_sum({x}, 1)"),
            Self::ExactDot(x, y) => format!("_duckstring_exact_dot({x}, {y}, 1)"),
            Self::Xor(x) => format!("bit_xor({x})"),
            Self::Bits { all, of } => format!("bit_{}({of})", if all { "and" } else { "or" }),
            Self::Extreme { greatest, of } => format!("{}({of})", extreme(greatest)),
            Self::AtExtreme {
                greatest,
                value,
                by,
            } => format!("arg_{}({value}, {by})", extreme(greatest)),
            Self::Product(x) => format!("product({x})"),
            Self::Divisions(_) => "CAST(0 AS BIGINT)".into(),
            Self::Spellings(key) => format!("sum({})", Self::spelling_hash(&key.to_string())),
        }
    }

    /// What it is, for display.
    pub fn describe(self) -> String {
        match self {
            Self::Sum(x) => format!("sum({x})"),
            Self::ExactSum(x) => format!("exact sum({x})"),
            Self::ExactDot(x, y) => format!("exact sum({x} * {y})"),
            Self::Divisions(_) => "error bound".into(),
            Self::Spellings(key) => format!("spellings of {key}"),
            _ => self.sql(),
        }
    }

    /// What one row adds to [`Accumulator::Spellings`].
    pub fn spelling_hash(key: &str) -> String {
        format!("CAST(_duckstring_fingerprint({key}) >> 66 AS HUGEINT)")
    }
}

/// A window function, without its `PARTITION BY`.
#[derive(Clone, Debug)]
pub struct WindowCall {
    pub function: String,
    pub arguments: Vec<Expr>,
    /// The whole call up to `OVER`, with any `DISTINCT`, `FILTER` and the like.
    pub head: Expr,
    pub order: Vec<Ordering>,
    pub frame: Expr,
    pub resume: Option<Resume>,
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
    pub fn new(
        function: &str,
        arguments: Vec<Expr>,
        order: Vec<Ordering>,
        frame: Expr,
        resume: Option<Resume>,
    ) -> Self {
        let head = format!("{function}({})", crate::sql::list(&arguments));
        let head = Expr::around(head, &arguments.iter().collect::<Vec<_>>());
        Self {
            function: function.into(),
            arguments,
            head,
            order,
            frame,
            resume,
        }
    }

    pub fn reads(&self) -> impl Iterator<Item = Col> {
        let order = self.order.iter().map(|term| term.col);
        self.head
            .columns
            .iter()
            .chain(&self.frame.columns)
            .copied()
            .chain(order)
    }

    pub fn sql(&self, keys: &[Col]) -> String {
        format!("{} {}", self.head, over(keys, &self.order, &self.frame.sql))
    }
}

/// An `OVER` clause.
pub fn over<T: std::fmt::Display>(keys: &[Col], order: &[T], frame: &str) -> String {
    let (partition, order) = (
        crate::sql::clause("PARTITION BY", keys),
        crate::sql::clause("ORDER BY", order),
    );
    format!("OVER ({partition} {order} {frame})")
}
