//! What a session's own connection sees in DuckDB's catalog.

use super::call::Session;
use super::names::{DEFAULT_SCHEMA, SearchPath, nested_schema};
use super::systems::System;
use crate::error::Result;
use crate::ffi::{Entry, RelationKind, Row, lock};
use crate::sql::{TableName, ident};

impl Session {
    /// What our own connection sees under this exact name.
    pub fn kind_of(&self, table: &TableName) -> Result<Option<RelationKind>> {
        let entry = self.read(|| self.entry(&table.database, &table.schema, &table.name))?;
        Ok(entry.map(|entry| entry.kind))
    }

    pub fn exists(&self, table: &TableName) -> Result<bool> {
        Ok(self.kind_of(table)?.is_some())
    }

    /// The `table_oid` of a table, if it can be had without SQL. It survives a rename, and no
    /// other table of this instance ever has it.
    pub fn oid_of(&self, table: &TableName) -> Result<Option<u64>> {
        let entry = self.read(|| self.entry(&table.database, &table.schema, &table.name))?;
        Ok(entry.and_then(|entry| entry.oid))
    }

    /// The condition that finds a "table" in `duckdb_tables()`, or a "view" in `duckdb_views()`.
    /// Those list a nested schema by its last part, so names alone may match two.
    pub fn listing_of(&self, kind: &str, relation: &TableName) -> Result<String> {
        Ok(match self.oid_of(relation)? {
            Some(oid) => format!("{} AND {kind}_oid = {oid}", relation.in_database()),
            None => relation.matches(&format!("{kind}_name")),
        })
    }

    /// Whether `database` is attached and stored by DuckDB itself.
    pub fn is_native(&self, database: &str) -> Result<bool> {
        self.read(|| Ok(self.attachment(database)? == Some(true)))
    }

    /// The attached databases that DuckDB stores itself.
    pub fn databases(&self) -> Result<Vec<String>> {
        self.texts(qualified!(
            "SELECT database_name FROM duckdb_databases() \
             WHERE NOT internal AND type = 'duckdb' ORDER BY 1"
        ))
    }

    /// Where to look for `parts`, most preferred first.
    pub(super) fn places(
        &self,
        parts: &[String],
        path: &SearchPath,
    ) -> Result<Vec<(String, String)>> {
        let qualifier = &parts[..parts.len().saturating_sub(1)];
        let default_schema = match qualifier {
            [first] => self.default_schema(first)?,
            _ => None,
        };
        Ok(path.places(qualifier, default_schema.as_deref()))
    }

    /// `None` when `database` is not attached; else whether DuckDB stores it itself.
    pub(super) fn attachment(&self, database: &str) -> Result<Option<bool>> {
        self.link.connection()?.context().is_native(database)
    }

    pub(super) fn entry(&self, database: &str, schema: &str, name: &str) -> Result<Option<Entry>> {
        let is_foreign = self.attachment(database)? == Some(false);
        let connection = self.link.connection()?;
        match is_foreign {
            true => connection.context().foreign_entry(database, schema, name),
            false => connection.context().entry(database, schema, name),
        }
    }

    /// The schema that `database.table` means when the search path has none of that database.
    fn default_schema(&self, database: &str) -> Result<Option<String>> {
        // Asking a lake would open a transaction there.
        if self.attachment(database)? != Some(false)
            || self.system_of(database)? == System::DuckLake
        {
            return Ok(self.attachment(database)?.map(|_| DEFAULT_SCHEMA.into()));
        }
        let database = ident(database);
        let switch = sql!("RESET search_path; USE {database}; SELECT current_schema()");
        let rows = self.prober()?.run(&switch)?.rows()?;
        Ok(rows.first().and_then(|row| row.text(0)).map(Into::into))
    }

    /// Another database may have schemas that differ only in case. A name that could be several
    /// stays as it is, for DuckDB to choose.
    fn foreign_spelling(&self, (database, schema): (String, String)) -> Result<(String, String)> {
        let mut places = self.schemas()?;
        places.retain(|place| place.0.eq_ignore_ascii_case(&database));
        let database = places.first().map_or(database, |place| place.0.clone());
        places.retain(|place| place.1.eq_ignore_ascii_case(&schema));
        Ok(match &places[..] {
            [only] => only.clone(),
            _ => (database, schema),
        })
    }

    /// The stored letter case of a (database, schema).
    pub(super) fn spelling(&self, place: (String, String)) -> Result<(String, String)> {
        if self.attachment(&place.0)? == Some(false) {
            return self.foreign_spelling(place);
        }
        let lower = |(database, schema): &(String, String)| {
            (database.to_ascii_lowercase(), schema.to_ascii_lowercase())
        };
        let known = || lock(&self.instance.spellings).get(&lower(&place)).cloned();
        if let Some(spelling) = known() {
            return Ok(spelling);
        }
        let schemas = self.schemas()?.into_iter();
        *lock(&self.instance.spellings) = schemas.map(|place| (lower(&place), place)).collect();
        if let Some(spelling) = known() {
            return Ok(spelling);
        }
        self.refuse_nested(&place.1)?;
        Err(error!(
            "the schema {} does not exist in {}; create it and commit first",
            place.1, place.0
        ))
    }

    /// The (database, schema) of each schema that is not nested.
    pub(super) fn schemas(&self) -> Result<Vec<(String, String)>> {
        let rows = self.all_schemas()?;
        let place = |row: &Row| Some((row.text(0)?.into(), row.text(1)?.into()));
        let outermost = rows.iter().filter(|row| row.text(2).is_none());
        Ok(outermost.filter_map(place).collect())
    }

    /// Fails if a schema of this name lies inside another.
    pub(super) fn refuse_nested(&self, schema: &str) -> Result<()> {
        for row in self.all_schemas()? {
            if let (Some(name), Some(parent)) = (row.text(1), row.text(2))
                && name.eq_ignore_ascii_case(schema)
            {
                return Err(nested_schema(&[parent.into(), name.into()]));
            }
        }
        Ok(())
    }

    /// DuckDB 1.5 has no third column.
    fn all_schemas(&self) -> Result<Vec<Row>> {
        self.query(qualified!(
            "SELECT COLUMNS('^(database_name|schema_name|parent_schema)$') \
             FROM duckdb_schemas()"
        ))
    }
}
