//! Where the values of a change's column lie, so that a scan for them can skip the rest.

use super::Column;

/// DuckDB hands a scan this many keys one by one.
const FEW_KEYS: u64 = 50;
const MAX_RANGES: usize = 4;
/// Days. It leaves out the infinite dates.
const DATE_LIMIT: i64 = 3_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnStats {
    pub has_null: bool,
    /// In order and apart. Together they hold every value, unless there are none.
    ranges: Vec<(i64, i64)>,
}

impl ColumnStats {
    /// Of a column of which nothing is known.
    pub fn unknown() -> Self {
        Self {
            has_null: true,
            ranges: vec![],
        }
    }

    pub fn can_range(column: &Column) -> bool {
        ["TINYINT", "SMALLINT", "INTEGER", "BIGINT", "DATE"].contains(&&*column.ty)
    }

    /// Widens the ranges to hold `value`.
    #[inline]
    pub fn include(&mut self, value: i64) {
        let at = self.ranges.partition_point(|(_, high)| *high < value);
        if self.ranges.get(at).is_some_and(|(low, _)| *low <= value) {
            return;
        }
        self.ranges.insert(at, (value, value));
        self.close_gaps();
    }

    /// Closes the narrowest gaps until the ranges are few, and apart.
    fn close_gaps(&mut self) {
        let gap = |ranges: &[(i64, i64)], at: usize| {
            i128::from(ranges[at].0) - i128::from(ranges[at - 1].1)
        };
        while let Some(at) = (1..self.ranges.len()).min_by_key(|at| gap(&self.ranges, *at))
            && (self.ranges.len() > MAX_RANGES || gap(&self.ranges, at) <= 0)
        {
            let (_, high) = self.ranges.remove(at);
            self.ranges[at - 1].1 = high.max(self.ranges[at - 1].1);
        }
    }

    /// Of the rows of several changes together, each given with its size.
    pub fn united(parts: Vec<(Self, u64)>) -> Self {
        let (mut all, mut is_ranged) = (Self::default(), true);
        for (part, _) in parts.into_iter().filter(|(_, rows)| *rows > 0) {
            all.has_null |= part.has_null;
            is_ranged &= !part.ranges.is_empty();
            all.ranges.extend(&part.ranges);
        }
        all.ranges.retain(|_| is_ranged);
        all.ranges.sort_unstable();
        all.close_gaps();
        all
    }

    pub fn ranges(&self) -> &[(i64, i64)] {
        &self.ranges
    }

    pub fn forget_ranges(&mut self) {
        self.ranges.clear();
    }

    /// A `BETWEEN` clause for each cluster of the values of `column`, in a change of `rows` rows.
    /// None unless the clusters lie far apart, since DuckDB finds a single range by itself.
    pub fn clusters(&self, column: &Column, rows: u64) -> Vec<String> {
        let [(lowest, _), .., (_, highest)] = self.ranges[..] else {
            return vec![];
        };
        let width = |(low, high): &(i64, i64)| u128::from(high.abs_diff(*low));
        let covered: u128 = self.ranges.iter().map(width).sum();
        let is_date = column.ty == "DATE";
        if self.has_null
            || rows < super::large(FEW_KEYS)
            || 4 * covered > width(&(lowest, highest))
            || (is_date && (lowest < -DATE_LIMIT || highest > DATE_LIMIT))
        {
            return vec![];
        }
        let value = |n: i64| match is_date {
            true => format!("DATE '1970-01-01' + {n}"),
            false => format!("CAST('{n}' AS {})", column.ty),
        };
        let between =
            |(low, high): &(i64, i64)| format!("BETWEEN {} AND {}", value(*low), value(*high));
        self.ranges.iter().map(between).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(values: impl IntoIterator<Item = i64>) -> ColumnStats {
        let mut stats = ColumnStats::default();
        values.into_iter().for_each(|value| stats.include(value));
        stats
    }

    #[test]
    fn the_ranges_hold_every_value_in_any_order() {
        for step in [1, 7, 7919, i64::MAX / 3] {
            let values = Vec::from_iter((0..500i64).map(|n| n.wrapping_mul(n).wrapping_mul(step)));
            let halves = [&values[..250], &values[250..]].map(|half| of(half.to_vec()));
            let ranges = ColumnStats::united(halves.map(|half| (half, 250)).into()).ranges;
            assert!(ranges.windows(2).all(|pair| pair[0].1 < pair[1].0));
            let is_held = |v: &i64| ranges.iter().any(|(low, high)| (low..=high).contains(&v));
            assert!(values.iter().all(is_held));
        }
    }

    #[test]
    fn only_values_that_lie_far_apart_make_clusters() {
        let column = Column::new("k", "BIGINT");
        let clusters = |values: Vec<i64>| of(values).clusters(&column, 200).len();
        assert_eq!(clusters((0..200).collect()), 0);
        assert!(clusters((0..100).chain(90_000..90_100).collect()) > 1);
    }
}
