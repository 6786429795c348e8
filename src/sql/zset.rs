//! Z-sets as SQL: queries with a [`WEIGHT`] column. Rows are the same only when every stored
//! value is. None of this needs the extension, so stored views may use it.
//!
//! A `relation` argument is anything that may follow `FROM`: a name or a query in parentheses.

use super::{Column, WEIGHT, all, list, names};

/// The expressions to group by so that only identical rows fall together.
pub fn identity(columns: &[Column]) -> Vec<String> {
    let spellings = columns.iter().filter_map(|c| c.spelling(&c.quoted()));
    columns
        .iter()
        .map(Column::quoted)
        .chain(spellings)
        .collect()
}

/// The [`identity`] of `compared` for a window's `PARTITION BY`. `columns` has their stored types.
pub fn partition(columns: &[Column], compared: &[Column]) -> String {
    let spellings = compared.iter().filter_map(|c| c.spelling(&c.quoted()));
    list(columns.iter().map(Column::sort_key).chain(spellings))
}

/// Sums the weights of identical rows and leaves out those that cancel.
///
/// DuckDB derives the range of a sum from its argument's range and a bound on the rows, which is
/// too low over an outer join. It would then take every sum for 0. `| 0` has no known range.
pub fn consolidate(columns: &[Column], relation: &str) -> String {
    sql!(
        "SELECT {}, CAST(sum({WEIGHT} | 0) AS BIGINT) AS {WEIGHT} FROM {relation} \
         GROUP BY {} HAVING sum({WEIGHT} | 0) <> 0",
        names(columns),
        list(identity(columns)),
    )
}

/// Each row of positive weight, as many times as its weight.
///
/// DuckDB 1.5 takes grouped rows to be distinct even after an unnest, and drops a left join to
/// them. The cross join hides the grouping from it.
pub fn expand(columns: &[Column], relation: &str) -> String {
    let names = names(columns);
    sql!(
        "SELECT {names} FROM (SELECT {names}, unnest(range({WEIGHT})) \
         AS _duckstring_copy FROM {relation} WHERE {WEIGHT} > 0), (SELECT 1 AS _duckstring_once)"
    )
}

/// The rows of a plain relation, each with `weight`.
pub fn weighted(columns: &[Column], relation: &str, weight: i64) -> String {
    let names = names(columns);
    format!("SELECT {names}, CAST({weight} AS BIGINT) AS {WEIGHT} FROM {relation}")
}

/// A Z-set with its signs flipped.
pub fn negated(columns: &[Column], relation: &str) -> String {
    format!(
        "SELECT {}, -{WEIGHT} AS {WEIGHT} FROM {relation}",
        names(columns)
    )
}

/// The consolidated sum of Z-sets, each given as a query with `columns` and then the weight.
pub fn sum(columns: &[Column], queries: &[String]) -> String {
    let terms = queries.iter().map(|query| format!("({query})"));
    consolidate(columns, &format!("({})", super::join(terms, " UNION ALL ")))
}

/// A Z-set without any further columns that `relation` has.
pub fn select(columns: &[Column], relation: &str) -> String {
    format!("SELECT {}, {WEIGHT} FROM {relation}", names(columns))
}

/// The consolidated change that turns the plain relation `old` into `new`.
pub fn difference(columns: &[Column], new: &str, old: &str) -> String {
    let (new, old) = (weighted(columns, new, 1), weighted(columns, old, -1));
    consolidate(columns, &format!("({new} UNION ALL {old})"))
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
    all([
        same_key(columns, left, right),
        same_spelling(columns, left, right),
    ])
}

/// Whether values that SQL calls equal are also stored alike.
pub fn same_spelling(columns: &[Column], left: &str, right: &str) -> String {
    let spellings = columns.iter().filter_map(|column| {
        let spelling = |side| column.spelling(&format!("{side}.{}", column.quoted()));
        Some(format!(
            "{} IS NOT DISTINCT FROM {}",
            spelling(left)?,
            spelling(right)?
        ))
    });
    all(spellings)
}
