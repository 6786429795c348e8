//! Where our own tables are.

use crate::sql::{TableName, ident};

/// The hidden schema of each database.
pub const SCHEMA: &str = "_duckstring";

/// A table or view in the hidden schema.
pub fn hidden(database: &str, name: &str) -> TableName {
    TableName::new(database, SCHEMA, name)
}

/// How a stored view or macro refers to `table`: with no database, since files get renamed.
pub(super) fn portable(table: &TableName) -> String {
    format!("{}.{}", ident(&table.schema), ident(&table.name))
}
