//! What the statement that stores a change also finds out about it.

use super::checksum::Checksum;
use crate::sql::{Column, ColumnStats, Query, WEIGHT, names};

/// What to find besides the weights' sums and the NULLs.
#[derive(Clone, Default)]
pub struct Wanted {
    pub columns: Vec<Column>,
    /// Even on a DuckDB that finds the ranges of keys by itself.
    pub ranges: bool,
    pub checksum: bool,
    /// Pairs rows by the columns at these positions, or by all if there are none. Values are the
    /// same only if they are stored alike.
    pub pairs: Option<Vec<usize>>,
    /// Whether it is known that no weight is negative.
    pub inserts_only: bool,
}

impl Wanted {
    pub fn of(columns: &[Column]) -> Self {
        Self {
            columns: columns.into(),
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct Totals {
    /// The sums of the positive and of the negative weights.
    pub added: u128,
    pub removed: u128,
    /// Whether a single row has a weight above 1.
    pub has_copies: bool,
    pub checksum: u128,
    pub column_stats: Vec<ColumnStats>,
    /// Unless they were not wanted, or did not fit in memory.
    pub pairs: Option<Pairs>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pairs {
    /// How many keys are both added and removed.
    pub updated: u64,
    /// Whether two rows add the same key.
    pub is_repeated: bool,
    /// False only if no row occurs twice.
    pub may_net: bool,
}

/// Takes note of the rows that pass through it.
pub struct Collector {
    /// By which SQL names it.
    pub number: i64,
    pub columns: Vec<Column>,
    pub totals: Box<dyn FnOnce() -> Totals>,
}

impl Collector {
    /// The Z-set `rows`, noted as it is read.
    pub fn over(&self, rows: &Query) -> Query {
        let (number, names) = (self.number, names(&self.columns));
        rows.select(format!(
            "* REPLACE (_duckstring_collect({number}, CAST({WEIGHT} AS BIGINT), {names}) AS {WEIGHT})"
        ))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The sums of the positive and of the negative weights.
    pub added: u64,
    pub removed: u64,
    /// Keys that are both added and removed.
    pub updated: u64,
    pub checksum: Checksum,
    /// Whether a row has a weight above 1, or a key is added more than once.
    pub repeats: bool,
    pub column_stats: Vec<(Column, ColumnStats)>,
}

impl Summary {
    pub fn of_new_rows((added, checksum): (u64, Checksum)) -> Self {
        Self {
            added,
            checksum,
            ..Self::default()
        }
    }

    pub fn stats(&self, column: &Column) -> ColumnStats {
        let found = self.column_stats.iter().find(|it| it.0.name == column.name);
        found.map_or_else(ColumnStats::unknown, |(_, stats)| stats.clone())
    }

    /// Matches the aliases `t` and `d` of a table and this change. Plain `=` lets DuckDB skip row
    /// groups, so it is used wherever there is no NULL.
    pub fn equal(&self, column: &Column) -> String {
        let equals = match self.stats(column).has_null || column.is_nested() {
            true => "IS NOT DISTINCT FROM",
            false => "=",
        };
        format!("t.{0} {equals} d.{0}", column.quoted())
    }
}

/// A Z-set in a table, with exactly its collection's types. No row that it retracts occurs twice.
#[derive(Clone, Debug)]
pub struct StoredChange {
    pub rows: Query,
    pub size: u64,
    pub summary: Summary,
    /// Whether the column `slot` has the rowid of one stored copy of each row that it retracts.
    pub has_slots: bool,
}
