//! The statements that write.

use std::fmt::{self, Display};

use super::{Query, TableName};

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// Makes the rows a table, in place of any other.
    Create(TableName, Query),
    /// Into the listed columns, or by name if there is no list.
    Insert(TableName, Option<String>, Query),
    /// The condition knows the table as `t`, and the query as `d`.
    Delete(TableName, Option<Query>, String),
    /// Keeps checkpoints from renumbering the rows of the table's database until the transaction
    /// ends. Any `INSERT` or `DELETE` does that, so after one it is left out.
    PinRowids(TableName),
    /// One that adds no rows and deletes none, or only a few of our own records.
    Other(String),
}

impl TableName {
    pub fn create(&self, rows: &Query) -> Statement {
        Statement::Create(self.clone(), rows.clone())
    }

    pub fn insert(&self, rows: &Query) -> Statement {
        Statement::Insert(self.clone(), None, rows.clone())
    }

    pub fn delete(&self, condition: impl Display) -> Statement {
        Statement::Delete(self.clone(), None, condition.to_string())
    }

    pub fn delete_matches(&self, rows: &Query, on: impl Display) -> Statement {
        Statement::Delete(self.clone(), Some(rows.clone()), on.to_string())
    }
}

impl Statement {
    /// The database whose rowids it pins.
    pub fn pins(&self) -> Option<String> {
        match self {
            Self::Insert(table, ..) | Self::Delete(table, ..) | Self::PinRowids(table) => {
                Some(table.database.to_ascii_lowercase())
            }
            Self::Create(..) | Self::Other(_) => None,
        }
    }
}

impl From<String> for Statement {
    fn from(text: String) -> Self {
        Self::Other(text)
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(table, rows) if table.database == "temp" => {
                write!(f, "CREATE TEMP TABLE {table} AS {}", rows.sql())
            }
            Self::Create(table, rows) => {
                write!(f, "CREATE OR REPLACE TABLE {table} AS {}", rows.sql())
            }
            Self::Insert(table, None, rows) => {
                write!(f, "INSERT INTO {table} BY NAME {}", rows.sql())
            }
            Self::Insert(table, Some(columns), rows) => {
                write!(f, "INSERT INTO {table} ({columns}) {}", rows.sql())
            }
            Self::Delete(table, None, test) => write!(f, "DELETE FROM {table} AS t WHERE {test}"),
            Self::Delete(table, Some(rows), on) => {
                let rows = rows.alias("d");
                write!(f, "DELETE FROM {table} AS t USING {rows} WHERE {on}")
            }
            Self::PinRowids(table) => write!(f, "DELETE FROM {table} WHERE false"),
            Self::Other(text) => f.write_str(text),
        }
    }
}
