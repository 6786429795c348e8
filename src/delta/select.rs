//! The smallest pieces of generated SQL.

use crate::ir::Col;
use crate::sql::{Column, join, list};

pub(super) fn select(columns: &str, from: &str) -> String {
    format!("SELECT {columns} FROM {from}")
}

pub(super) fn union_all<T: std::fmt::Display>(selects: impl IntoIterator<Item = T>) -> String {
    join(
        selects.into_iter().map(|select| format!("({select})")),
        " UNION ALL ",
    )
}

/// The select list that gives each of `cols` the name of the matching column.
pub(super) fn renaming(cols: &[Col], columns: &[Column]) -> String {
    list(
        cols.iter()
            .zip(columns)
            .map(|(col, column)| format!("{col} AS {}", column.quoted())),
    )
}
