//! The rows that an inlet is given.

use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query, names, query};

/// The column for the path of each row's file.
pub(super) const FILE: &str = "_duckstring_file";

/// Whether an event leaves no row, and whether that is because it is a truncation.
pub const DELETES: &str = "_duckstring_deletes";
pub const TRUNCATES: &str = "_duckstring_truncates";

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

    /// With these further `columns`, all NULL.
    pub fn with_nulls(mut self, columns: &[Column]) -> Self {
        let nulls = columns
            .iter()
            .map(|it| format!(", {}", it.item(format!("CAST(NULL AS {})", it.ty))));
        self.relation = self
            .relation
            .select(format!("*{}", String::from_iter(nulls)));
        self.columns.extend_from_slice(columns);
        self
    }

    pub fn select(&self, columns: &[Column]) -> Query {
        self.relation.select(names(columns))
    }
}

pub fn has_values(session: &Session, relation: &Query, column: &Column) -> Result<bool> {
    session.has_rows(relation.filter(column.quoted() + " IS NOT NULL"))
}

/// The fields of a STRUCT type.
pub fn fields_of(session: &Session, ty: &str) -> Result<Vec<Column>> {
    session.describe(&query!("SELECT unnest(CAST(NULL AS {ty}))"))
}

pub fn is_number(column: &Column) -> bool {
    column.is_number() || column.ty == "BIGNUM"
}

pub fn is_temporal(column: &Column) -> bool {
    !column.is_nested() && (column.ty == "DATE" || column.ty.starts_with("TIME"))
}
