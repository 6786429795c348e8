//! Scalar expressions: opaque SQL over numbered columns.

use std::collections::BTreeSet;
use std::fmt;

/// A column, numbered uniquely within a plan. Displays as quoted SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Col(pub usize);

impl Col {
    pub fn name(self) -> String {
        format!("#{}", self.0)
    }
}

impl fmt::Display for Col {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"#{}\"", self.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expr {
    pub sql: String,
    pub columns: BTreeSet<Col>,
    /// A function in it that may answer differently on the next run.
    pub volatile: Option<String>,
    /// Whether it turns one row into many, as `unnest` does.
    pub expands: bool,
}

impl Expr {
    /// SQL of our own over `columns`.
    pub fn over(sql: impl Into<String>, columns: impl IntoIterator<Item = Col>) -> Self {
        Self {
            sql: sql.into(),
            columns: columns.into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn constant(sql: impl Into<String>) -> Self {
        Self::over(sql, [])
    }

    /// SQL of our own that has `parts` in it.
    pub fn around(sql: impl Into<String>, parts: &[&Expr]) -> Self {
        Self {
            sql: sql.into(),
            columns: parts.iter().flat_map(|part| part.columns.clone()).collect(),
            volatile: parts.iter().find_map(|part| part.volatile.clone()),
            expands: parts.iter().any(|part| part.expands),
        }
    }

    pub fn as_column(&self) -> Option<Col> {
        self.columns
            .first()
            .copied()
            .filter(|col| self.sql == col.to_string())
    }

    pub fn is_constant(&self) -> bool {
        self.columns.is_empty() && self.volatile.is_none() && !self.expands
    }

    pub fn is_within(&self, columns: &[Col]) -> bool {
        self.columns.iter().all(|col| columns.contains(col))
    }
}

impl From<Col> for Expr {
    fn from(col: Col) -> Self {
        Self::over(col.to_string(), [col])
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sql)
    }
}

/// One conjunct of a filter or join.
#[derive(Clone, Debug)]
pub struct Condition {
    pub expr: Expr,
    /// Its sides, when it compares two expressions that both read columns.
    pub comparison: Option<Comparison>,
    /// Whether it only compares plain columns and constants, and so raises no error on any row.
    pub infallible: bool,
}

#[derive(Clone, Debug)]
pub struct Comparison {
    pub left: Expr,
    pub operator: &'static str,
    pub right: Expr,
}

pub const NULL_SAFE_EQUAL: &str = "IS NOT DISTINCT FROM";

/// An equality between an expression of one relation and an expression of another.
#[derive(Clone, Debug)]
pub struct Equality {
    pub near: Expr,
    pub far: Expr,
    pub nulls_match: bool,
}

impl Equality {
    pub fn operator(&self) -> &'static str {
        if self.nulls_match {
            NULL_SAFE_EQUAL
        } else {
            "="
        }
    }
}

impl Condition {
    pub fn compare(left: Expr, operator: &'static str, right: Expr) -> Self {
        let expr = Expr::around(format!("({left}) {operator} ({right})"), &[&left, &right]);
        let infallible = left.as_column().is_some() && right.as_column().is_some();
        let two_sided = !left.columns.is_empty() && !right.columns.is_empty();
        let comparison = two_sided.then_some(Comparison {
            left,
            operator,
            right,
        });
        Self {
            expr,
            comparison,
            infallible,
        }
    }

    /// The sides of a comparison between `near` and `far` columns, in that order.
    pub fn sides(&self, near: &[Col], far: &[Col]) -> Option<(&Expr, &Expr)> {
        let Comparison { left, right, .. } = self.comparison.as_ref()?;
        let orders = [(left, right), (right, left)];
        orders
            .into_iter()
            .find(|(a, b)| a.is_within(near) && b.is_within(far))
    }

    pub fn equality(&self, near: &[Col], far: &[Col]) -> Option<Equality> {
        let operator = self.comparison.as_ref()?.operator;
        let (near, far) = self.sides(near, far)?;
        let nulls_match = operator == NULL_SAFE_EQUAL;
        (nulls_match || operator == "=").then(|| Equality {
            near: near.clone(),
            far: far.clone(),
            nulls_match,
        })
    }
}

impl From<Expr> for Condition {
    fn from(expr: Expr) -> Self {
        Self {
            expr,
            comparison: None,
            infallible: false,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expr.fmt(f)
    }
}

/// The equalities between `near` and `far` columns among `conditions`.
pub fn equalities<'a>(
    conditions: impl IntoIterator<Item = &'a Condition>,
    near: &[Col],
    far: &[Col],
) -> Vec<Equality> {
    conditions
        .into_iter()
        .filter_map(|condition| condition.equality(near, far))
        .collect()
}

/// One term of an `ORDER BY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ordering {
    pub col: Col,
    /// `ASC`, `DESC NULLS FIRST` and the like; empty for the defaults.
    pub direction: String,
}

impl fmt::Display for Ordering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.col, self.direction)
    }
}
