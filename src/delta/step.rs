//! What the rules return.

use std::fmt;

use crate::sql::{Column, ColumnStats};

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// For a profile or a log.
    pub what: &'static str,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Puts rows in a new temp table, and finds how many there are. Given the `columns` of a
    /// Z-set, it also finds their column statistics.
    Store {
        table: String,
        select: String,
        columns: Option<Vec<Column>>,
    },
    /// Finds the booleans in the one row of `select`; NULL is false.
    Ask {
        select: String,
    },
    Execute(String),
    /// Deletes the rows of a stage's table whose rowids are the `slot`s of the stored `change`.
    Delete {
        table: String,
        change: String,
    },
    /// Adds rows to a stage's table. With the [`Action::Delete`] for the same `change`, if there was
    /// one, it must alter the number of rows by the sum of that change's weights.
    Insert {
        table: String,
        select: String,
        change: String,
    },
    /// Stores a consolidated Z-set as `change`, and applies it to a stage's table. An empty `key`
    /// means a bag.
    Apply {
        change: String,
        select: String,
        table: String,
        columns: Vec<Column>,
        key: Vec<Column>,
    },
    /// Applies a Z-set to the view, and logs it. Unless `is_net`, its rows may cancel.
    WriteChange {
        select: String,
        inserts_only: bool,
        is_net: bool,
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
    Rows(u64, Vec<ColumnStats>),
    Answers(Vec<bool>),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.action {
            Action::Store { table, select, .. } => {
                write!(f, "CREATE TEMP TABLE {table} AS {select};")
            }
            Action::Ask { select: sql } | Action::Execute(sql) => write!(f, "{sql};"),
            Action::Delete { table, change } => write!(
                f,
                "DELETE FROM {table} WHERE rowid IN (SELECT slot FROM {change});"
            ),
            Action::Insert { table, select, .. } => write!(f, "INSERT INTO {table} {select};"),
            Action::Apply {
                change,
                select,
                table,
                ..
            } => write!(
                f,
                "/* and apply it to {table} */ CREATE TEMP TABLE {change} AS {select};"
            ),
            Action::WriteChange { select, .. } => {
                write!(f, "/* apply to the view and log */ {select};")
            }
            Action::WriteRows { select } => {
                write!(f, "/* write to the view what differs from */ {select};")
            }
        }
    }
}
