//! What the rules return.

use std::fmt;

use crate::sql::Column;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Puts rows in a new temp table, and finds how many there are.
    Store {
        table: String,
        select: String,
    },
    /// Finds the booleans in the one row of `select`; NULL is false.
    Ask {
        select: String,
    },
    Execute(String),
    /// Applies a stored change to a stage's table. An empty `key` means a bag.
    Apply {
        change: String,
        table: String,
        columns: Vec<Column>,
        key: Vec<Column>,
    },
    /// Applies a stored change to the view, and logs it.
    WriteChange {
        change: String,
        inserts_only: bool,
    },
    /// Makes these rows the view's, and logs what differs.
    WriteRows {
        select: String,
    },
}

/// What a step found when it ran.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    Nothing,
    Rows(u64),
    Answers(Vec<bool>),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Store { table, select } => write!(f, "CREATE TEMP TABLE {table} AS {select};"),
            Self::Ask { select: sql } | Self::Execute(sql) => write!(f, "{sql};"),
            Self::Apply { change, table, .. } => write!(f, "-- apply {change} to {table}"),
            Self::WriteChange { change, .. } => {
                write!(f, "-- apply {change} to the view and log it")
            }
            Self::WriteRows { select } => {
                write!(f, "/* write to the view what differs from */ {select};")
            }
        }
    }
}
