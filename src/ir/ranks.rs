//! The bounds that filters set on the ranks of a window.

use super::expr::{Col, Comparison, Expr, Kind};
use super::op::Op;
use super::rel::Rel;

/// What a condition says of a column, if that is a rank.
pub struct RankBound {
    pub rank: Col,
    pub last: i64,
    /// Whether every rank up to `last` passes.
    pub is_only_bound: bool,
}

impl Rel {
    /// For each condition between this and its [core](Rel::core), the bound that it sets there.
    pub fn rank_bounds(&self) -> Vec<Option<RankBound>> {
        let bound = |condition: &Expr| {
            let (&Kind::Compare(how), [left, right]) = (condition.kind()?, condition.operands())
            else {
                return None;
            };
            let (rank, last) = match (how, left.as_integer(), right.as_integer()) {
                (Comparison::LessOrEqual | Comparison::Equal, _, Some(n)) => (left, n),
                (Comparison::GreaterOrEqual | Comparison::Equal, Some(n), _) => (right, n),
                (Comparison::Less, _, Some(n)) => (left, n.checked_sub(1)?),
                (Comparison::Greater, Some(n), _) => (right, n.checked_sub(1)?),
                _ => return None,
            };
            Some(RankBound {
                rank: self.origin(rank.as_column()?)?,
                last,
                is_only_bound: how != Comparison::Equal || last == 1,
            })
        };
        match &self.op {
            Op::Map(_) => self.input().rank_bounds(),
            Op::Filter(conditions) => {
                let below = self.input().rank_bounds();
                conditions.iter().map(bound).chain(below).collect()
            }
            _ => vec![],
        }
    }
}
