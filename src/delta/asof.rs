//! The right rows that an `ASOF` join needs for some left rows: those that lie near them in time.
//!
//! On one side the left rows set the bound. On the other it is a guess, and a key that has no match
//! within it is read to its end.

use super::refresh::{Delta, Refresh};
use crate::ir::{Col, Comparison, Expr, Op, Rel, equalities};
use crate::sql::{Axis, Join, Query, all, large, names};

/// Fewer rows are scanned in less time than the search takes.
const MANY_ROWS: u64 = 200_000;
/// The guess is the right side's whole span of time, divided by this.
const PARTS: i64 = 64;

impl Refresh<'_> {
    /// Fewer rows than `partners` that hold each match of `wanted`, before and after `change` to
    /// `right`. None if no range would save much.
    pub fn nearest(
        &mut self,
        [left, right]: [&Rel; 2],
        conditions: &[Expr],
        wanted: &Delta,
        change: Option<&Delta>,
        partners: &Query,
    ) -> Option<Query> {
        let is_stored = matches!(right.core().op, Op::Scan { .. }) || right.core().op.keeps_state();
        let keys = equalities(conditions, &right.columns, &left.columns);
        if !is_stored
            || self.size_of(right) < large(MANY_ROWS)
            || keys.len() + 1 != conditions.len()
        {
            return None;
        }
        let (time, own, looks_back) = conditions.iter().find_map(|it| ordering(it, left, right))?;
        let symbols = &self.rows.plan.symbols;
        let axis = Axis::of(&symbols.column(own)).filter(|_| symbols.is_alike(time, own))?;
        let ends = |rows: &Query, col: Col| {
            let [low, high] = [sql!("min({col})"), sql!("max({col})")].map(|it| axis.position(it));
            rows.select(format!("{low}, {high}"))
        };
        let both = Query::product([ends(&wanted.rows, time), ends(&self.rows.all(right), own)]);
        let row = self.look("find the range of their matches", &both)?;
        let [low, high, first, last] = [row.int(0)?, row.int(1)?, row.int(2)?, row.int(3)?];
        let step = last / PARTS - first / PARTS + 1;
        let (low, high) = match looks_back {
            true => (first.max(low.min(last) - step), high),
            false => (low, last.min(high.max(first) + step)),
        };
        if high.min(last) / 2 - low.max(first) / 2 > last / 4 - first / 4 + 1 {
            return None;
        }
        let [low, high] = [low, high].map(|it| axis.value(it));
        let near = partners.filter(format!("{own} >= {low} AND {own} <= {high}"));
        let (near, _) = self.temp("find their nearest matches", &near);

        // Only a row that was there before the change too rules out all that lie beyond it.
        let typed = self.typed(&right.columns);
        let lasting = change.map_or(near.clone(), |it| {
            Query::sum(
                &typed,
                [near.weighted(&typed, 1), it.rows.added().negated(&typed)],
            )
            .added()
            .select(names(&typed))
        });
        let unmatched = wanted.rows.join(Join::Anti, &lasting, all(conditions));
        let typed = self.typed(&left.columns);
        let unmatched = Delta::new(unmatched.weighted(&typed, 1), true);
        let Some(unmatched) = self.shared("find the rows with no match there", &typed, unmatched)
        else {
            return Some(near);
        };
        let keys = self.key_filter(&unmatched, keys);
        let beyond = if looks_back {
            format!("{own} < {low}")
        } else {
            format!("{own} > {high}")
        };
        Some(Query::union_all([
            near,
            self.rows.restricted(right, &keys).filter(beyond),
        ]))
    }
}

/// The left and the right column that `condition` orders, and whether a match is the earlier.
fn ordering(condition: &Expr, left: &Rel, right: &Rel) -> Option<(Col, Col, bool)> {
    let (a, how, _) = condition.comparison()?;
    let (time, own) = condition.sides(&left.columns, &right.columns)?;
    let is_greater = match how {
        Comparison::Greater | Comparison::GreaterOrEqual => true,
        Comparison::Less | Comparison::LessOrEqual => false,
        _ => return None,
    };
    Some((
        time.as_column()?,
        own.as_column()?,
        is_greater == (a == time),
    ))
}
