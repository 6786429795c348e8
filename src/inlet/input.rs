//! The rows that an inlet is given.

use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query, names};

/// The column for the path of each row's file.
pub(super) const FILE: &str = "_duckstring_file";

/// A source with its columns.
pub struct Input {
    pub relation: Query,
    pub columns: Vec<Column>,
}

impl Input {
    pub fn of(session: &Session, relation: Query) -> Result<Self> {
        let columns = session.describe(&relation)?;
        Ok(Self { relation, columns })
    }

    pub fn select(&self, columns: &[Column]) -> Query {
        self.relation.select(names(columns))
    }
}

pub fn has_values(session: &Session, relation: &Query, column: &Column) -> Result<bool> {
    session.has_rows(relation.filter(column.quoted() + " IS NOT NULL"))
}

pub fn is_number(column: &Column) -> bool {
    column.is_number() || column.ty == "BIGNUM"
}

pub fn is_temporal(column: &Column) -> bool {
    !column.is_nested() && (column.ty == "DATE" || column.ty.starts_with("TIME"))
}
