//! Aggregate calls, and the accumulators that stand in for the algebraic ones.

use super::{Col, Expr, formula};

/// A call whose operands are columns of the input, or constants.
#[derive(Clone, Debug)]
pub struct AggregateCall {
    pub output: Col,
    /// The call itself, to run over a whole group.
    pub whole: Expr,
    /// Its parts, unless it has more than these can say, such as a named argument.
    pub parts: Option<CallParts>,
    /// Its result over no rows, if that is not NULL. Known only inside a correlated subquery.
    pub of_nothing: Option<Expr>,
}

#[derive(Clone, Debug, Default)]
pub struct CallParts {
    pub function: String,
    /// Each with its type.
    pub arguments: Vec<(Expr, String)>,
    pub filter: Option<Expr>,
    pub is_distinct: bool,
    pub is_ordered: bool,
}

impl AggregateCall {
    /// `count(of)` for a BOOLEAN column, or else `count(*)`.
    pub fn count(output: Col, of: Option<Col>) -> Self {
        let arguments = Vec::from_iter(of.map(|col| (col.into(), "BOOLEAN".into())));
        Self {
            output,
            whole: of.map_or(Accumulator::Rows, Accumulator::Count).over_rows(),
            parts: Some(CallParts {
                function: "count".into(),
                arguments,
                ..CallParts::default()
            }),
            of_nothing: Some(Expr::constant("0").cast("BIGINT")),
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
    /// The exact sum of `x`, or of `x * y`, over partial aggregates that each stand for `n` rows.
    Weighed {
        x: Col,
        y: Option<Col>,
        n: Col,
    },
    /// The exact sum of exact sums.
    ExactTotal(Col),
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
    /// The aggregate that computes it from a group's rows.
    pub fn over_rows(self) -> Expr {
        let call = |name, of: &[Col]| Expr::call(name, of.iter().map(Expr::from).collect());
        match self {
            Self::Rows => Expr::constant(qualified!("count(*)")),
            Self::Count(x) => call("count", &[x]),
            Self::Sum(x) => formula!("coalesce(sum({x}), 0)", x),
            Self::ExactSum(x) => formula!("_duckstring_exact_sum({x}, 1)", x),
            Self::ExactDot(x, y) => formula!("_duckstring_exact_dot({x}, {y}, 1)", x, y),
            Self::Weighed { x, y: None, n } => call("_duckstring_exact_sum", &[x, n]),
            Self::Weighed { x, y: Some(y), n } => call("_duckstring_exact_dot", &[x, y, n]),
            Self::ExactTotal(x) => formula!("_duckstring_exact_total({x}, 1)", x),
            Self::Xor(x) => call("bit_xor", &[x]),
            Self::Bits { all, of } => call(if all { "bit_and" } else { "bit_or" }, &[of]),
            Self::Extreme { greatest, of } => call(if greatest { "max" } else { "min" }, &[of]),
            Self::AtExtreme {
                greatest,
                value,
                by,
            } => call(if greatest { "arg_max" } else { "arg_min" }, &[value, by]),
            Self::Product(x) => call("product", &[x]),
            Self::Divisions(x) => formula!("0 * count({x})", x),
            Self::Spellings(key) => Expr::call("sum", vec![Self::spelling_hash(key)]),
        }
    }

    /// What it is, for display.
    pub fn described(self) -> Expr {
        match self {
            Self::Sum(x) => Expr::call("sum", vec![x.into()]),
            Self::ExactSum(x) | Self::ExactTotal(x) => Expr::call("exact sum", vec![x.into()]),
            Self::ExactDot(x, y) => Expr::call("exact sum", vec![formula!("{x} * {y}", x, y)]),
            Self::Weighed { x, y, n } => {
                let value = y.map_or(x.into(), |y| formula!("{x} * {y}", x, y));
                Expr::call("exact sum", vec![formula!("{value} * {n}", value, n)])
            }
            Self::Divisions(x) => Expr::call("error bound", vec![x.into()]),
            Self::Spellings(key) => Expr::call("spellings", vec![key.into()]),
            _ => self.over_rows(),
        }
    }

    /// What one row adds to [`Accumulator::Spellings`].
    pub fn spelling_hash(key: Col) -> Expr {
        formula!("_duckstring_fingerprint({key}) >> 66", key).cast("HUGEINT")
    }
}
