//! Windows that look a bounded way along one column. With `W` the bands of rows whose frames a
//! change reaches, and `R` the wider bands that those frames read:
//!
//! `δ op(A) = op(A' | R) | W − stored | W`
//!
//! A band is a stretch of one partition, between two values of that column. It holds all rows with
//! those values, so no tie is cut. A partition whose bands cannot be found is [refolded](super::refold).

use super::frames::by_join;
use super::key_filter::KeyFilter;
use super::refresh::{Delta, Refresh};
use crate::collection::Wanted;
use crate::ir::{Col, Reach};
use crate::physical::{Band, Stage};
use crate::sql::{Axis, Column, Join, Query, WEIGHT, all, is_all_large, large, list};

/// Fewer rows are refolded in about the time that it takes to find bands.
const MANY_ROWS: u64 = 100_000;
/// A search for a number of rows looks at least this share of the way, which costs next to nothing.
const LEAST_SHARE: f64 = 1.0 / 256.0;
/// Where that finds too few, a second search looks this many times as far.
const FARTHER: i64 = 8;
/// Up to this many rows of a partition are joined to their frames.
const FEW_EACH: f64 = 4.0;

/// Positions on an axis, both included.
type Range = (i64, i64);

#[derive(Clone)]
struct Bands {
    /// The keys of each, and the positions `lo` and `hi`.
    rows: Query,
    /// They hold every band.
    ranges: Vec<Range>,
}

/// What one run knows of a stage and the change to its input.
struct Search<'a> {
    stage: &'a Stage,
    band: &'a Band,
    touched: KeyFilter,
    /// It holds every row that has a position, old or new.
    extent: Range,
    /// About how far apart the rows of one partition are, at the least.
    spacing: f64,
    /// Whether all of the change lies above all stored rows.
    is_at_end: bool,
    /// Whether it also has only a few rows for each partition.
    writes_few: bool,
    /// Queries for the keys of the partitions that are to be refolded.
    refolded: Vec<Query>,
}

/// In order, with those joined that are at most `gap` apart.
fn merged(mut ranges: Vec<Range>, gap: i64) -> Vec<Range> {
    ranges.sort_unstable();
    ranges.dedup_by(|next, last| {
        let is_near = next.0 <= last.1.saturating_add(gap);
        last.1 = if is_near { last.1.max(next.1) } else { last.1 };
        is_near
    });
    ranges
}

impl Search<'_> {
    fn axis(&self) -> Axis {
        self.band.axis
    }

    /// A select list of its keys and then `items`.
    fn keyed(&self, items: &str) -> String {
        list(
            self.stage
                .rel
                .op
                .keys()
                .iter()
                .map(Col::to_string)
                .chain([items.into()]),
        )
    }

    /// How far to look for the rows of a `reach`.
    fn width(&self, reach: Reach) -> i64 {
        let span = (self.extent.1 - self.extent.0) as f64;
        let width = (1.5 * reach.rows as f64 * self.spacing).max(LEAST_SHARE * span);
        if reach.rows == 0 {
            0
        } else {
            (width.ceil() as i64).clamp(1, Axis::FARTHEST / FARTHER)
        }
    }

    /// SQL for the positions that lie that far below `lo` and above `hi`.
    fn beyond(&self, [below, above]: [i64; 2]) -> [String; 2] {
        let (first, last) = self.extent;
        [
            sql!("greatest(lo - {below}, {first})"),
            sql!("least(hi + {above}, {last})"),
        ]
    }

    fn widened(&self, ranges: &[Range], [below, above]: [i64; 2]) -> Vec<Range> {
        let wider = |(lo, hi): &Range| {
            (
                (lo - below).max(self.extent.0),
                (hi + above).min(self.extent.1),
            )
        };
        merged(ranges.iter().map(wider).collect(), 0)
    }

    /// Those of `rows` whose column `along` lies in the `ranges`. A scan skips only by a single range.
    fn ranged(&self, rows: &Query, along: &str, ranges: &[Range]) -> Query {
        Query::union_all(ranges.iter().map(|(lo, hi)| {
            let [lo, hi] = [lo, hi].map(|it| self.axis().value(it));
            rows.filter(format!("{along} >= {lo} AND {along} <= {hi}"))
        }))
    }

    /// Joins `bands` to those of `rows` that have their `keys` and lie between the positions `ends`.
    fn join(
        &self,
        rows: &Query,
        how: Join,
        bands: &Query,
        keys: &KeyFilter,
        along: &str,
        ends: [String; 2],
    ) -> Query {
        let [low, high] = ends.map(|it| self.axis().value(it));
        let bands = bands.select(format!("*, {low} AS low, {high} AS high"));
        let same = keys
            .keys
            .iter()
            .map(|key| format!("t.{} {} d.{}", key.near, key.how, key.far));
        let within = format!("t.{along} >= d.low AND t.{along} <= d.high");
        rows.against(how, &bands, all(same.chain([within])))
    }

    /// Those of `rows` that lie in a band.
    fn inside(&self, rows: &Query, keys: &KeyFilter, along: &str, bands: &Query) -> Query {
        self.join(
            rows,
            Join::Semi,
            bands,
            keys,
            along,
            ["lo".into(), "hi".into()],
        )
        .select("*")
    }

    /// For each of the `bands`, its ends if they move by a number of rows, out of `near` ones that
    /// lie within the `widths`. Its weight is negative if those are too few to tell.
    fn counted(&self, near: &Query, bands: &Query, reach: [Reach; 2], widths: [i64; 2]) -> Query {
        let (along, axis, ends) = (
            self.band.along.to_string(),
            self.axis(),
            self.beyond(widths),
        );
        let keys = Vec::from_iter(
            self.stage
                .rel
                .op
                .keys()
                .iter()
                .map(|key| format!("d.{key}")),
        );
        let (mut lists, mut moved, mut is_known) = (vec![], vec![], vec![]);
        let sides = [
            ("lo", "max", "<", self.extent.0),
            ("hi", "min", ">", self.extent.1),
        ];
        for (((end, nearest, how, limit), reach), searched) in
            sides.into_iter().zip(reach).zip(&ends)
        {
            if reach.rows == 0 {
                moved.push(format!("{end} AS new_{end}"));
                continue;
            }
            let (rows, nearest) = (reach.rows, crate::sql::built_in(nearest));
            let is_beyond = format!("t.{along} {how} own_{end}");
            lists.push(format!(
                "{nearest}(t.{along}, {rows}) FILTER ({is_beyond}) AS near_{end}"
            ));
            moved.push(format!(
                "coalesce({}, {end}) AS new_{end}",
                axis.position(format!("near_{end}[-1]"))
            ));
            is_known.push(sql!(
                "coalesce(len(near_{end}) = {rows}, false) OR {searched} = {limit}"
            ));
        }
        let bands = bands.select(format!(
            "*, {} AS own_lo, {} AS own_hi",
            axis.value("lo"),
            axis.value("hi")
        ));
        let group = list(keys.into_iter().chain(["lo, hi".into()]));
        let weight = format!(
            "CAST(CASE WHEN {} THEN 1 ELSE -1 END AS BIGINT) AS {WEIGHT}",
            all(is_known)
        );
        self.join(near, Join::Right, &bands, &self.touched, &along, ends)
            .group_by(&group, format!("{group}, {}", list(lists)))
            .select(self.keyed(&format!("lo, hi, {}, {weight}", list(moved))))
    }
}

impl Refresh<'_> {
    pub fn band(&mut self, stage: &Stage) -> Option<Delta> {
        let (input, layout) = (stage.rel.input(), &stage.state.rows);

        let change = self.stored_delta(input)?;
        let touched = self.groups_in(&change, stage.rel.op.keys());
        let Some((mut search, changed)) = self.start(stage, &change, &touched) else {
            return Some(self.against_stored(stage, &self.refolded(stage, &touched), &touched));
        };
        let Band {
            along,
            reach: [down, up],
            ..
        } = *search.band;
        // The frames that look down at the change are those of the rows above it.
        let written = self.widen(&mut search, &changed, [up, down]);
        let read = self.widen(&mut search, &written, [down, up]);

        let refolded = (!search.refolded.is_empty())
            .then(|| touched.over(Query::union_all(search.refolded.clone())));
        let kept = |bands: &Bands| {
            refolded
                .as_ref()
                .map_or(bands.rows.clone(), |it| it.outside(&bands.rows))
        };
        let (along, stored_along) = (along.to_string(), layout.column(along).quoted());
        let rows = search.ranged(&self.near(&search), &along, &read.ranges);
        let rows = search.inside(&rows, &touched, &along, &kept(&read));
        let wanted = |rows: &Query| search.inside(rows, &touched, &along, &kept(&written));
        let joined = search
            .writes_few
            .then(|| by_join(&self.rows.plan.symbols, stage, &touched, &rows, wanted));
        let rows = joined
            .flatten()
            .unwrap_or_else(|| wanted(&self.rows.of_stage(stage, &rows)));
        let mut stored = self.collection(stage).without_key();
        let old = search.ranged(&stored.rows, &stored_along, &written.ranges);
        stored.rows = search.inside(&old, &touched.onto(layout), &stored_along, &kept(&written));
        let whole = refolded.iter().map(|it| {
            self.against_stored(stage, &self.refolded(stage, it), it)
                .rows
        });
        let change = [stored.diff(&self.rows.as_stored(stage, &rows))]
            .into_iter()
            .chain(whole);
        Some(Delta::new(Query::union_all(change), false))
    }

    /// At least the input's rows in the touched partitions.
    fn near(&self, search: &Search) -> Query {
        let input = search.stage.rel.input();
        match input.core().streamed_inputs().is_empty() {
            true => self.rows.all(input),
            false => self.rows.restricted(input, &search.touched),
        }
    }

    /// The bands in which `change` has rows, unless it is better to refold their partitions.
    fn start<'s>(
        &mut self,
        stage: &'s Stage,
        change: &Delta,
        touched: &KeyFilter,
    ) -> Option<(Search<'s>, Bands)> {
        let band = stage
            .state
            .band
            .as_ref()
            .filter(|_| self.hints.rows_of(stage) >= large(MANY_ROWS))?;
        let (axis, keys, layout) = (band.axis, stage.rel.op.keys(), &stage.state.rows);
        let (along, table) = (
            layout.column(band.along).quoted(),
            self.rows.table(stage).rows(),
        );
        let keyed = |items: String| list(keys.iter().map(Col::to_string).chain([items]));
        let positions = change.rows.select(keyed(format!(
            "{} AS place, CAST(1 AS BIGINT) AS {WEIGHT}",
            axis.position(band.along)
        )));
        let wanted = Wanted {
            ranges: true,
            ..Wanted::of(&[Column::new("place", "BIGINT")])
        };
        let positions = self.measured("find where the change lies", wanted, &positions);
        let stats = &positions.summary.column_stats.first()?.1;

        let stored = table.select(sql!(
            "min({along}) AS low, max({along}) AS high, count(*) AS n, count({along}) AS known"
        ));
        let [low, high] = ["low", "high"].map(|it| axis.position(it));
        let changed = positions
            .rows
            .group_by(list(keys), sql!("min(place) AS low, max(place) AS high"));
        let both = [
            stored.select(format!("{low}, {high}, n, n = known")),
            changed.select(sql!("min(low), max(high), count(*)")),
        ];
        let found = self.look(
            "find the ends of its rows",
            &Query::product(both).select("*"),
        );
        let int = |at: usize| found.as_ref().and_then(|it| it.int(at));
        let limits = (1 - axis.limit(), axis.limit() - 1);
        let stored = (int(0).unwrap_or(limits.0), int(1).unwrap_or(limits.1));
        let changed = int(4).zip(int(5)).unwrap_or(stored);
        let extent = (stored.0.min(changed.0), stored.1.max(changed.1));
        let (size, partitions) = (
            int(2).unwrap_or(0).max(1) as f64,
            int(6).unwrap_or(1) as f64,
        );
        let rows = band.reach[0].rows + band.reach[1].rows;
        if partitions * rows as f64 > size && !is_all_large() {
            return None;
        }
        let mut search = Search {
            stage,
            band,
            touched: touched.clone(),
            extent,
            spacing: (extent.1 - extent.0) as f64 * partitions / size,
            is_at_end: changed.0 > stored.1,
            writes_few: match is_all_large() {
                // Tests must meet both answers.
                true => positions.size.is_multiple_of(2),
                false => changed.0 > stored.1 && positions.size as f64 <= FEW_EACH * partitions,
            },
            refolded: vec![],
        };
        // A NULL or an infinite value has no position, but may be the neighbour of one that has.
        if stats.has_null {
            search.refolded.push(
                positions
                    .rows
                    .filter("place IS NULL")
                    .select(keyed("1".into())),
            );
        }
        if int(0).and(int(1)).is_none() || !found.iter().all(|it| it.is_true(3)) {
            let odd = touched
                .onto(layout)
                .inside(&table.filter(format!("{} IS NULL", axis.position(&along))));
            let named = keys
                .iter()
                .map(|key| format!("{} AS {key}", layout.column(*key).quoted()));
            let (odd, is_any) = self.temp(
                "find rows with no position",
                &odd.select(list(named.chain(["1".into()]))),
            );
            search.refolded.extend(is_any.then_some(odd));
        }
        let gap = band
            .reach
            .map(|it| search.width(it).max(it.distance))
            .into_iter()
            .sum();
        let ranges = match stats.ranges() {
            [] => vec![changed],
            ranges => merged(ranges.into(), gap),
        };
        let cluster = ranges.iter().map(|(lo, _)| format!("place >= {lo}"));
        let rows = positions.rows.filter("place IS NOT NULL").group_by(
            keyed(list(cluster)),
            keyed(sql!("min(place) AS lo, max(place) AS hi")),
        );
        Some((search, Bands { rows, ranges }))
    }

    /// Moves the ends of `bands` apart, by one `reach` towards lower values and one towards higher.
    fn widen(&mut self, search: &mut Search, bands: &Bands, mut reach: [Reach; 2]) -> Bands {
        if search.is_at_end {
            reach[1].rows = 0;
        }
        let (mut widths, distances) = (
            reach.map(|it| search.width(it)),
            reach.map(|it| it.distance),
        );
        let mut rows = bands.rows.select("*, lo AS new_lo, hi AS new_hi");
        if widths != [0, 0] {
            let (mut open, mut closed) = (bands.rows.clone(), vec![]);
            for is_last in [false, true] {
                widths = widths.map(|it| if is_last { it * FARTHER } else { it });
                let along = search.band.along.to_string();
                let near = search.ranged(
                    &self.near(search),
                    &along,
                    &search.widened(&bands.ranges, widths),
                );
                let counted = search.counted(&near, &open, reach, widths);
                let counted = self.summed(
                    "count the rows around it",
                    &[Column::new("lo", "BIGINT")],
                    &counted,
                );
                closed.push(counted.rows.added());
                open = counted.rows.removed().select(search.keyed("lo, hi"));
                if counted.summary.removed == 0 {
                    break;
                } else if is_last {
                    search.refolded.push(open.select(search.keyed("1")));
                }
            }
            rows = Query::union_all(closed);
        }
        let [lo, hi] = search.beyond(distances);
        Bands {
            rows: rows.select(search.keyed(&sql!(
                "least(new_lo, {lo}) AS lo, greatest(new_hi, {hi}) AS hi"
            ))),
            ranges: search.widened(
                &bands.ranges,
                [0, 1].map(|at| widths[at].max(distances[at])),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_overlap_or_lie_near_become_one() {
        let ranges = vec![(20, 21), (0, 10), (2, 3), (12, 14)];
        assert_eq!(merged(ranges.clone(), 0), [(0, 10), (12, 14), (20, 21)]);
        assert_eq!(merged(ranges, 2), [(0, 14), (20, 21)]);
    }
}
