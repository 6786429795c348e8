//! The systems behind attached databases, and statements that run inside them.

use super::call::Session;
use crate::error::{Result, unless_refused};
use crate::sql::{Column, Query, TableName, ident, literal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    DuckDb,
    DuckLake,
    Postgres,
    Sqlite,
    Other,
}

impl System {
    /// `text` as a literal of that system. In PostgreSQL's `E` form, no setting decides what a backslash means.
    pub fn literal(self, text: &str) -> String {
        match self {
            Self::Postgres => format!("E{}", literal(&text.replace('\\', r"\\"))),
            _ => literal(text),
        }
    }

    /// How that system itself names `table`.
    pub fn name_of(self, table: &TableName) -> String {
        format!("{}.{}", ident(&table.schema), ident(&table.name))
    }
}

impl Session {
    pub fn system_of(&self, database: &str) -> Result<System> {
        if self.is_native(database)? {
            return Ok(System::DuckDb);
        }
        let its = TableName::new(database, "", "").in_database();
        let kind = self.text(&sql!(
            "SELECT lower(type) FROM duckdb_databases() WHERE {its}"
        ))?;
        Ok(match kind.as_deref() {
            Some("ducklake") => System::DuckLake,
            Some("postgres") => System::Postgres,
            Some("sqlite") => System::Sqlite,
            _ => System::Other,
        })
    }

    /// Runs `statement` in this call's transaction there.
    pub fn execute_in_postgres(&self, database: &str, statement: &str) -> Result<()> {
        self.execute(sql!(
            "CALL postgres_execute({}, {})",
            literal(database),
            literal(statement)
        ))
        .map(drop)
    }

    /// The rows and columns of `select`, which runs inside PostgreSQL or SQLite, in this call's
    /// transaction. None if that does not take it, as when it spells a name otherwise than DuckDB.
    pub fn query_inside(
        &self,
        system: System,
        database: &str,
        select: &str,
    ) -> Result<Option<(Query, Vec<Column>)>> {
        let arguments = format!("{}, {}", literal(database), literal(select));
        let rows = Query::relation(match system {
            System::Postgres => sql!("postgres_query({arguments})"),
            System::Sqlite => sql!("sqlite_query({arguments})"),
            _ => return Ok(None),
        });
        let columns = unless_refused(self.probe(&rows.sql()))?;
        Ok(columns.map(|columns| (rows, columns)))
    }
}
