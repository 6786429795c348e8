//! Z-sets as SQL: queries with a [`WEIGHT`] column. Rows are the same only when every stored
//! value is. Only [`fingerprint`] needs the extension, so stored views may use the rest.

use super::{Column, Query, WEIGHT, all, list, names};

/// The expressions to group by so that only identical rows fall together.
pub fn identity(columns: &[Column]) -> Vec<String> {
    let spellings = columns.iter().filter_map(|c| c.spelling(&c.quoted()));
    Vec::from_iter(columns.iter().map(Column::quoted).chain(spellings))
}

/// The [`identity`] of `compared` for a window's `PARTITION BY`. `columns` has their stored types.
pub fn partition(columns: &[Column], compared: &[Column]) -> String {
    let spellings = compared.iter().filter_map(|c| c.spelling(&c.quoted()));
    list(columns.iter().map(Column::sort_key).chain(spellings))
}

impl Query {
    /// Sums the weights of identical rows and leaves out those that cancel.
    pub fn consolidated(&self, columns: &[Column]) -> Self {
        self.consolidated_with(columns, "")
    }

    /// The same, with `more` items that each start with a comma.
    ///
    /// DuckDB derives the range of a sum from its argument's range and a bound on the rows, which is
    /// too low over an outer join. It would then take every sum for 0. `| 0` has no known range.
    pub fn consolidated_with(&self, columns: &[Column], more: &str) -> Self {
        let sum = sql!("sum({WEIGHT} | 0)");
        let names = names(columns);
        let items = format!("{names}, CAST({sum} AS BIGINT) AS {WEIGHT}{more}");
        self.group_by(list(identity(columns)), items)
            .having(format!("{sum} <> 0"))
    }

    /// Each row of positive weight, as many times as its weight.
    ///
    /// DuckDB 1.5 takes grouped rows to be distinct even after an unnest, and drops a left join to
    /// them. The cross join hides the grouping from it.
    pub fn expanded(&self, columns: &[Column]) -> Self {
        let names = names(columns);
        let copies = self
            .added()
            .select(sql!("{names}, unnest(range({WEIGHT})) AS _duckstring_copy"));
        Self::product([copies, Self::text("SELECT 1 AS _duckstring_once")]).select(names)
    }

    /// The rows of a plain relation, each with `weight`.
    pub fn weighted(&self, columns: &[Column], weight: i64) -> Self {
        let names = names(columns);
        self.select(format!("{names}, CAST({weight} AS BIGINT) AS {WEIGHT}"))
    }

    /// A Z-set with its signs flipped.
    pub fn negated(&self, columns: &[Column]) -> Self {
        self.select(format!("{}, -{WEIGHT} AS {WEIGHT}", names(columns)))
    }

    /// A Z-set without any further columns.
    pub fn zset(&self, columns: &[Column]) -> Self {
        self.select(format!("{}, {WEIGHT}", names(columns)))
    }

    /// The rows of positive weight.
    pub fn added(&self) -> Self {
        self.filter(format!("{WEIGHT} > 0"))
    }

    pub fn removed(&self) -> Self {
        self.filter(format!("{WEIGHT} < 0"))
    }

    /// The consolidated sum of Z-sets that have `columns` and then the weight.
    pub fn sum(columns: &[Column], terms: impl IntoIterator<Item = Self>) -> Self {
        Self::union_all(terms).consolidated(columns)
    }

    /// The consolidated change that turns the plain relation `old` into this one.
    pub fn minus(&self, old: &Self, columns: &[Column]) -> Self {
        let terms = [self.weighted(columns, 1), old.weighted(columns, -1)];
        Self::sum(columns, terms)
    }
}

/// The fingerprint of a row that has `columns`.
pub fn fingerprint(columns: &[Column]) -> String {
    format!("_duckstring_fingerprint({})", names(columns))
}

/// Whether the aliases `left` and `right` agree on `key` by SQL's equality, NULL equal to NULL.
pub fn same_key(key: &[Column], left: &str, right: &str) -> String {
    all(key.iter().map(|column| {
        let name = column.quoted();
        format!("{left}.{name} IS NOT DISTINCT FROM {right}.{name}")
    }))
}

/// Whether the aliases `left` and `right` hold identical values in `columns`.
pub fn same_row(columns: &[Column], left: &str, right: &str) -> String {
    all([same_key, same_spelling].map(|same| same(columns, left, right)))
}

/// Whether values that SQL calls equal are also stored alike.
pub fn same_spelling(columns: &[Column], left: &str, right: &str) -> String {
    let spellings = columns.iter().filter_map(|column| {
        let spelling = |side| column.spelling(&format!("{side}.{}", column.quoted()));
        let (left, right) = (spelling(left)?, spelling(right)?);
        Some(format!("{left} IS NOT DISTINCT FROM {right}"))
    });
    all(spellings)
}
