//! Windows that look a bounded way along one column. With `W` the bands of rows whose frames a
//! change reaches, and `R` the wider bands that those frames read:
//!
//! `δ op(A) = op(A' | R) | W − stored | W`
//!
//! A band is a stretch of one partition, between two values of that column. It holds all rows with
//! those values, so no tie is cut. A partition whose bands cannot be found is [refolded](super::refold).

use super::band_search::{Bands, FARTHER, Search, merged};
use super::frames::by_join;
use super::key_filter::KeyFilter;
use super::refresh::{Delta, Refresh};
use crate::collection::Wanted;
use crate::ir::{Col, Reach};
use crate::physical::{Band, Stage};
use crate::sql::{Column, Query, WEIGHT, is_all_large, large, list};

/// Fewer rows are refolded in about the time that it takes to find bands.
const MANY_ROWS: u64 = 100_000;
/// Up to this many rows of a partition are joined to their frames.
const FEW_EACH: f64 = 4.0;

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
        let symbols = &self.rows.plan.symbols;
        let joined = (search.writes_few || read.are_frames)
            .then(|| by_join(symbols, stage, &touched, (&rows, read.are_frames), wanted));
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
            is_single: positions.size as f64 == partitions,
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
        Some((
            search,
            Bands {
                rows,
                ranges,
                are_frames: false,
            },
        ))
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
        let mut are_frames = search.is_single && widths != [0, 0] && distances == [0, 0];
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
                are_frames &= counted.summary.added + counted.summary.removed == counted.size;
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
            are_frames,
        }
    }
}
