//! The range of a column within which a change to the other side of a join can make a difference.
//!
//! Under `x >= since AND x < until`, a changed row counts from its start to its end. Starts and ends
//! that cancel make no difference. So closing the current version of a dimension reaches only the
//! facts after that moment, and not all since that version began.

use super::refresh::{Delta, Refresh};
use crate::ir::{Col, Comparison, Expr, Kind, Rel, unique};
use crate::sql::{Axis, Column, Query, WEIGHT, all, large, list};

/// Fewer rows are scanned in less time than another statement takes.
const MANY_ROWS: u64 = 200_000;

/// A condition that holds on one side of a value of the change.
#[derive(Clone, Copy)]
struct Bound<'a> {
    condition: &'a Expr,
    near: &'a Expr,
    far: &'a Expr,
    is_start: bool,
    is_strict: bool,
    /// Whether it also holds if `far` is NULL.
    is_open: bool,
}

/// Those that `condition` sets on `near` columns by `far` ones.
fn bounds<'a>(condition: &'a Expr, near: &[Col], far: &[Col]) -> Vec<Bound<'a>> {
    let bound = |a: &'a Expr, is_greater: bool, is_strict, b: &'a Expr| {
        let mut sides = [(a, is_greater, b), (b, !is_greater, a)].into_iter();
        let is_on = |side: &Expr, columns| side.has_columns() && side.is_within(columns);
        let (near, is_start, far) = sides.find(|(a, _, b)| is_on(a, near) && is_on(b, far))?;
        Some(Bound {
            condition,
            near,
            far,
            is_start,
            is_strict,
            is_open: false,
        })
    };
    match (condition.kind(), condition.operands()) {
        (Some(Kind::Compare(how)), [a, b]) => Vec::from_iter(match how {
            Comparison::Greater => bound(a, true, true, b),
            Comparison::GreaterOrEqual => bound(a, true, false, b),
            Comparison::Less => bound(a, false, true, b),
            Comparison::LessOrEqual => bound(a, false, false, b),
            _ => None,
        }),
        (Some(Kind::Between), [x, low, high]) => {
            let both: Option<Vec<_>> = [bound(x, true, false, low), bound(x, false, false, high)]
                .into_iter()
                .collect();
            both.unwrap_or_default()
        }
        (Some(Kind::Or), [a, b]) => {
            let (test, null) = if a.kind() == Some(&Kind::IsNull) {
                (b, a)
            } else {
                (a, b)
            };
            match bounds(test, near, far)[..] {
                [it] if null.kind() == Some(&Kind::IsNull)
                    && null.operands() == std::slice::from_ref(it.far) =>
                {
                    vec![Bound {
                        condition,
                        is_open: true,
                        ..it
                    }]
                }
                _ => vec![],
            }
        }
        _ => vec![],
    }
}

/// The least and greatest of the points of `bounds` that do not cancel, and the type of each bound.
/// Rows are told apart by the columns `kept`.
fn extremes(change: &Query, bounds: &[Bound], kept: &[Column], ty: &str) -> Query {
    let mut holds = Vec::from_iter(
        bounds
            .iter()
            .filter(|it| !it.is_open)
            .map(|it| format!("{} IS NOT NULL", it.far)),
    );
    if let [start, end] = bounds {
        let how = if start.is_strict && end.is_strict {
            "<"
        } else {
            "<="
        };
        holds.push(format!("({} {how} {}) IS NOT FALSE", start.far, end.far));
    }
    let columns = [kept, &[Column::new("point", "")]].concat();
    Query::product(bounds.iter().enumerate().map(|(at, bound)| {
        let items = kept.iter().map(Column::quoted).chain([format!("{} AS point, {WEIGHT}", bound.far)]);
        let points = change.filter(all(&holds)).select(list(items)).consolidated(&columns);
        points.select(sql!(
            "TRY_CAST(min(point) AS {ty}) AS low_{at}, TRY_CAST(max(point) AS {ty}) AS high_{at}, \
             typeof(min(point)) AS type_{at}, count(point) AS n_{at}, count(*) > count(point) AS is_open_{at}"
        ))
    }))
}

impl Refresh<'_> {
    /// Conditions that hold for each row of `input` on which `change`, to the `far` columns, has a net
    /// effect under `conditions`. Besides those, only `outputs` read the change.
    pub fn within_reach(
        &mut self,
        input: &Rel,
        change: &Delta,
        far: &[Col],
        conditions: &[&Expr],
        outputs: &[Col],
    ) -> Vec<String> {
        if self.size_of(input) < large(MANY_ROWS) {
            return vec![];
        }
        let found = Vec::from_iter(
            conditions
                .iter()
                .flat_map(|it| bounds(it, &input.columns, far)),
        );
        let mut tests = vec![];
        for (_, first) in found
            .iter()
            .enumerate()
            .filter(|(at, it)| found[..*at].iter().all(|other| other.near != it.near))
        {
            let of = |is_start| {
                found
                    .iter()
                    .find(|it| it.near == first.near && it.is_start == is_start)
            };
            let own = Vec::from_iter([of(true), of(false)].into_iter().flatten().copied());
            // A BETWEEN that also bounds something else still tells rows apart.
            let is_spent = |condition: &Expr| {
                let count = |among: &[Bound]| {
                    among
                        .iter()
                        .filter(|it| std::ptr::eq(it.condition, condition))
                        .count()
                };
                count(&own) > 0 && count(&own) == count(&found)
            };
            let read = conditions
                .iter()
                .filter(|it| !is_spent(it))
                .flat_map(|it| it.columns());
            let kept = unique(
                read.chain(outputs.iter().copied())
                    .filter(|it| far.contains(it)),
            );
            tests.extend(self.range(change, &own, &kept).into_iter().flatten());
        }
        tests
    }

    /// For a start, an end, or both in that order.
    fn range(&mut self, change: &Delta, bounds: &[Bound], kept: &[Col]) -> Option<Vec<String>> {
        let near = bounds[0].near;
        let column = match near.kind() {
            Some(Kind::Date) => Column::new("", "DATE"),
            _ => self.rows.plan.symbols.column(near.as_column()?),
        };
        let axis = Axis::of(&column)?;
        let items = (0..bounds.len()).map(|at| {
            let [low, high] = ["low", "high"].map(|end| axis.clamped(format!("{end}_{at}")));
            format!("{low}, {high}, type_{at}, n_{at}, is_open_{at}")
        });
        let ty = if axis == Axis::Integer {
            "BIGINT"
        } else {
            &column.ty
        };
        let query = extremes(&change.rows, bounds, &self.typed(kept), ty).select(list(items));
        let row = self.look("find the range that the change reaches", &query)?;
        let fits = |at: usize| match (axis, Axis::of(&Column::new("", row.str(5 * at + 2)))) {
            (Axis::Date, Some(Axis::Timestamp)) | (Axis::Timestamp, Some(Axis::Date)) => true,
            (_, own) => own == Some(axis),
        };
        (0..bounds.len()).all(fits).then_some(())?;
        let end = |is_start: bool| {
            let own = bounds.iter().position(|it| it.is_start == is_start);
            own.filter(|at| !row.is_true(5 * at + 4))?;
            let used = (0..bounds.len()).filter(|at| row.count(5 * at + 3) > 0);
            let points: Vec<i64> = used
                .map(|at| row.int(5 * at + usize::from(!is_start)))
                .collect::<Option<_>>()?;
            let (how, point) = match is_start {
                true => (">=", points.into_iter().min()?),
                false => ("<=", points.into_iter().max()?),
            };
            let is_beyond = point
                == if is_start {
                    -axis.limit()
                } else {
                    axis.limit()
                };
            (!is_beyond).then(|| format!("{near} {how} {}", axis.value(point)))
        };
        Some([end(true), end(false)].into_iter().flatten().collect())
    }
}
