//! Rows that the caller sees and a call does not.
//!
//! DuckDB keeps the tables that a transaction wrote in containers that cannot be read soundly from
//! outside, so only their database is known.

use super::call::Session;
use super::names::parse_name;
use crate::error::Result;
use crate::ffi::RelationKind;

impl Session {
    /// Warns, and gives the database, if the caller has uncommitted writes to one.
    pub fn warn_of_uncommitted(&self) -> Option<&str> {
        let written = self.link.callers_writes.as_ref();
        let database = &written.filter(|written| written.is_after_begin)?.database;
        self.warn(format!(
            "your transaction has uncommitted writes to {database}, which this call did not see"
        ));
        Some(database)
    }

    /// The same for a call that reads only `relation`, unless that is a table of another database.
    pub fn warn_of_uncommitted_in(&self, relation: &str) -> Result<Option<&str>> {
        let Some(written) = &self.link.callers_writes else {
            return Ok(None);
        };
        if let Ok([database, schema, name]) = parse_name(relation).as_deref()
            && !database.eq_ignore_ascii_case(&written.database)
            && let Some(entry) = self.read(|| self.entry(database, schema, name))?
            && entry.kind == RelationKind::Table
        {
            return Ok(None);
        }
        Ok(self.warn_of_uncommitted())
    }
}
