//! The queries that find the ends of [bands](super::band), and the rows within them.

use super::key_filter::KeyFilter;
use crate::ir::{Col, Reach};
use crate::physical::{Band, Stage};
use crate::sql::{Axis, Join, Query, WEIGHT, all, list};

/// A search for a number of rows looks at least this share of the way, which costs next to nothing.
const LEAST_SHARE: f64 = 1.0 / 256.0;
/// Where that finds too few, a second search looks this many times as far.
pub const FARTHER: i64 = 8;

/// Positions on an axis, both included.
pub type Range = (i64, i64);

#[derive(Clone)]
pub struct Bands {
    /// The keys of each, and the positions `lo` and `hi`.
    pub rows: Query,
    /// They hold every band.
    pub ranges: Vec<Range>,
    /// Whether each was widened from at most one row, by just the rows of that row's frame.
    pub are_frames: bool,
}

/// What one run knows of a stage and the change to its input.
pub struct Search<'a> {
    pub stage: &'a Stage,
    pub band: &'a Band,
    pub touched: KeyFilter,
    /// It holds every row that has a position, old or new.
    pub extent: Range,
    /// About how far apart the rows of one partition are, at the least.
    pub spacing: f64,
    /// Whether all of the change lies above all stored rows.
    pub is_at_end: bool,
    /// Whether it also has only a few rows for each partition.
    pub writes_few: bool,
    /// Whether it has one row for each partition.
    pub is_single: bool,
    /// Queries for the keys of the partitions that are to be refolded.
    pub refolded: Vec<Query>,
}

/// In order, with those joined that are at most `gap` apart.
pub fn merged(mut ranges: Vec<Range>, gap: i64) -> Vec<Range> {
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
    pub fn keyed(&self, items: &str) -> String {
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
    pub fn width(&self, reach: Reach) -> i64 {
        let span = (self.extent.1 - self.extent.0) as f64;
        let width = (1.5 * reach.rows as f64 * self.spacing).max(LEAST_SHARE * span);
        if reach.rows == 0 {
            0
        } else {
            (width.ceil() as i64).clamp(1, Axis::FARTHEST / FARTHER)
        }
    }

    /// SQL for the positions that lie that far below `lo` and above `hi`.
    pub fn beyond(&self, [below, above]: [i64; 2]) -> [String; 2] {
        let (first, last) = self.extent;
        [
            sql!("greatest(lo - {below}, {first})"),
            sql!("least(hi + {above}, {last})"),
        ]
    }

    pub fn widened(&self, ranges: &[Range], [below, above]: [i64; 2]) -> Vec<Range> {
        let wider = |(lo, hi): &Range| {
            (
                (lo - below).max(self.extent.0),
                (hi + above).min(self.extent.1),
            )
        };
        merged(ranges.iter().map(wider).collect(), 0)
    }

    /// Those of `rows` whose column `along` lies in the `ranges`. A scan skips only by a single range.
    pub fn ranged(&self, rows: &Query, along: &str, ranges: &[Range]) -> Query {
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
    pub fn inside(&self, rows: &Query, keys: &KeyFilter, along: &str, bands: &Query) -> Query {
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
    /// lie within the `widths`. Its weight is negative if those are too few to tell, and 2 unless
    /// it is one row's frame.
    pub fn counted(
        &self,
        near: &Query,
        bands: &Query,
        reach: [Reach; 2],
        widths: [i64; 2],
    ) -> Query {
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
        lists.push(sql!(
            "count(*) FILTER (t.{along} BETWEEN own_lo AND own_hi) AS own"
        ));
        let mut is_frame = vec!["own <= 1".to_string()];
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
                "{nearest}(t.{along}, {rows} + 1) FILTER ({is_beyond}) AS near_{end}"
            ));
            moved.push(format!(
                "coalesce({}, {end}) AS new_{end}",
                axis.position(sql!("near_{end}[least(len(near_{end}), {rows})]"))
            ));
            is_frame.push(format!(
                "coalesce(near_{end}[{rows} + 1] <> near_{end}[{rows}], true)"
            ));
            is_known.push(sql!(
                "coalesce(len(near_{end}) >= {rows}, false) OR {searched} = {limit}"
            ));
        }
        let bands = bands.select(format!(
            "*, {} AS own_lo, {} AS own_hi",
            axis.value("lo"),
            axis.value("hi")
        ));
        let group = list(keys.into_iter().chain(["lo, hi".into()]));
        let weight = format!(
            "CAST(CASE WHEN NOT ({}) THEN -1 WHEN {} THEN 1 ELSE 2 END AS BIGINT) AS {WEIGHT}",
            all(is_known),
            all(is_frame)
        );
        self.join(near, Join::Right, &bands, &self.touched, &along, ends)
            .group_by(&group, format!("{group}, {}", list(lists)))
            .select(self.keyed(&format!("lo, hi, {}, {weight}", list(moved))))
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
