//! Finds tables and views as the caller would, without running SQL.

use super::context::Entry;
use super::instance::lock;
use super::names::{DEFAULT_SCHEMA, SearchPath};
use super::session::Session;
use crate::error::{Error, Result, bail};
use crate::sql::{TableName, join, literal};

const TEMP: &str = "temp";
const USE_COPY: &str =
    "feed it in with COPY … TO 'trickle:name' (FORMAT trickle_merge), or store and commit it first";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    Table,
    View,
}

impl Session {
    /// The table or view that `parts` names on `path`; `None` also for DuckDB's built-in views.
    /// An error if the caller would get one that our connection cannot see.
    pub fn resolve(
        &self,
        parts: &[String],
        path: &SearchPath,
    ) -> Result<Option<(TableName, RelationKind)>> {
        self.read(|| {
            self.refuse_temp(parts)?;
            self.first_match(parts, &path.searched())
        })
    }

    /// The table that a writer given `parts` writes to. As with CREATE TABLE,
    /// a name that only falls through to the main schema does not count as taken.
    pub fn resolve_target(&self, parts: &[String]) -> Result<TableName> {
        self.read(|| {
            self.refuse_temp(parts)?;
            if let Some((table, _)) = self.first_match(parts, &self.search_path())? {
                return Ok(table);
            }
            let Some(table) = self.intended_name(parts)? else {
                bail!("the database of {} is not attached", join(parts, "."));
            };
            let (database, schema) = self.spelling((table.database, table.schema))?;
            Ok(TableName {
                database,
                schema,
                name: table.name,
            })
        })
    }

    /// Where CREATE TABLE would put `parts`, if that database is attached. The schema may not exist.
    pub fn intended_name(&self, parts: &[String]) -> Result<Option<TableName>> {
        self.read(|| {
            let place = self.places(parts, &self.search_path()).into_iter().next();
            let place = place.filter(|(database, _)| self.context.is_native(database).is_some());
            let name = parts.last().cloned();
            Ok(place.zip(name).map(|((database, schema), name)| TableName {
                database,
                schema,
                name,
            }))
        })
    }

    /// What our own connection sees under this exact name.
    pub fn kind_of(&self, table: &TableName) -> Result<Option<RelationKind>> {
        let entry = self.read(|| self.entry(&table.database, &table.schema, &table.name))?;
        Ok(entry.map(|entry| entry.kind))
    }

    /// The `table_oid` of a table, if it can be had without SQL. It survives a rename, and no
    /// other table of this instance ever has it.
    pub fn oid_of(&self, table: &TableName) -> Result<Option<u64>> {
        let entry = self.read(|| self.entry(&table.database, &table.schema, &table.name))?;
        Ok(entry.and_then(|entry| entry.oid))
    }

    /// Whether `database` is attached and stored by DuckDB itself.
    pub fn is_native(&self, database: &str) -> Result<bool> {
        self.read(|| Ok(self.context.is_native(database) == Some(true)))
    }

    /// The attached databases that DuckDB stores itself.
    pub fn databases(&self) -> Result<Vec<String>> {
        let rows = self.query(
            "SELECT database_name FROM system.main.duckdb_databases() \
             WHERE NOT internal AND type = 'duckdb' ORDER BY 1",
        )?;
        Ok(rows
            .iter()
            .filter_map(|row| row.text(0).map(Into::into))
            .collect())
    }

    /// Where to look for `parts`, most preferred first.
    pub(super) fn places(&self, parts: &[String], path: &SearchPath) -> Vec<(String, String)> {
        let qualifier = &parts[..parts.len().saturating_sub(1)];
        let is_database = |name: &str| self.context.is_native(name).is_some();
        path.places(qualifier, is_database)
    }

    fn first_match(
        &self,
        parts: &[String],
        path: &SearchPath,
    ) -> Result<Option<(TableName, RelationKind)>> {
        let Some(name) = parts.last() else {
            return Ok(None);
        };
        for place in self.places(parts, path) {
            let theirs = self.caller.entry(&place.0, &place.1, name);
            let Some(ours) = self.entry(&place.0, &place.1, name)? else {
                if theirs.is_some() && !self.was_dropped(&place, name) {
                    return Err(uncommitted(name));
                }
                continue;
            };
            let (database, schema) = self.spelling(place)?;
            let table = TableName {
                database,
                schema,
                name: ours.name,
            };
            let differs = theirs.is_some_and(|theirs| theirs.version != ours.version);
            if differs && !self.is_written_by_us(&table, ours.kind)? {
                return Err(uncommitted(name));
            }
            return Ok(Some((table, ours.kind)));
        }
        Ok(None)
    }

    /// Whether the caller's snapshot may still hold a table that one of our calls has dropped.
    fn was_dropped(&self, place: &(String, String), name: &str) -> bool {
        let entry = self.caller.entry(&place.0, &place.1, name);
        entry.is_some_and(|entry| lock(&self.instance.dropped).contains(&entry.version))
    }

    /// Drops a table or view, if it exists. A caller in an older transaction still sees it, and
    /// it is then not taken for an uncommitted one of theirs.
    pub fn drop_relation(&self, table: &TableName) -> Result<()> {
        const REMEMBERED: usize = 256;
        let kind = match self.kind_of(table)? {
            None => return Ok(()),
            Some(RelationKind::Table) => "TABLE",
            Some(RelationKind::View) => "VIEW",
        };
        if let Some(entry) = self
            .caller
            .entry(&table.database, &table.schema, &table.name)
        {
            let mut dropped = lock(&self.instance.dropped);
            dropped.push_front(entry.version);
            dropped.truncate(REMEMBERED);
        }
        self.execute(&format!("DROP {kind} {table}")).map(drop)
    }

    /// Our own calls alter Trickles and their companions behind the caller's snapshot.
    fn is_written_by_us(&self, table: &TableName, kind: RelationKind) -> Result<bool> {
        let companion = ["__changelog", "__droplog"]
            .iter()
            .any(|end| table.name.ends_with(end));
        Ok(companion
            || (kind == RelationKind::Table && self.shape(table)?.is_some_and(|s| s.is_marked)))
    }

    fn refuse_temp(&self, parts: &[String]) -> Result<()> {
        let Some((name, qualifier)) = parts.split_last() else {
            return Ok(());
        };
        let reaches_temp = match qualifier {
            [] => true,
            [one] => one.eq_ignore_ascii_case(TEMP) || one.eq_ignore_ascii_case(DEFAULT_SCHEMA),
            [database, ..] => database.eq_ignore_ascii_case(TEMP),
        };
        if reaches_temp
            && self.caller.entry(TEMP, DEFAULT_SCHEMA, name).is_some()
            && self.context.entry(TEMP, DEFAULT_SCHEMA, name).is_none()
        {
            bail!(
                "{name} is a temporary table, view or data frame, which only your own connection \
                 can see; {USE_COPY}"
            );
        }
        Ok(())
    }

    pub(super) fn entry(&self, database: &str, schema: &str, name: &str) -> Result<Option<Entry>> {
        if self.context.is_native(database) != Some(false) {
            return Ok(self.context.entry(database, schema, name));
        }
        let [database, schema, name] = [database, schema, name].map(literal);
        let rows = self.query(&format!(
            "SELECT table_name, table_type = 'VIEW' FROM system.information_schema.tables \
             WHERE lower(table_catalog) = lower({database}) \
             AND lower(table_schema) = lower({schema}) AND lower(table_name) = lower({name})"
        ))?;
        Ok(rows.first().map(|row| Entry {
            name: row.text(0).unwrap_or_default().into(),
            kind: match row.bool(1) {
                Some(true) => RelationKind::View,
                _ => RelationKind::Table,
            },
            version: 0,
            oid: None,
        }))
    }

    /// The stored letter case of a (database, schema).
    fn spelling(&self, place: (String, String)) -> Result<(String, String)> {
        let lower = |(database, schema): &(String, String)| {
            (database.to_ascii_lowercase(), schema.to_ascii_lowercase())
        };
        let known = || lock(&self.instance.spellings).get(&lower(&place)).cloned();
        if let Some(spelling) = known() {
            return Ok(spelling);
        }
        let schemas = self.schemas()?.into_iter();
        *lock(&self.instance.spellings) = schemas.map(|place| (lower(&place), place)).collect();
        known().ok_or_else(|| {
            Error::new(format!(
                "the schema {} does not exist in {}; create it and commit first",
                place.1, place.0
            ))
        })
    }

    pub(super) fn schemas(&self) -> Result<Vec<(String, String)>> {
        let rows =
            self.query("SELECT database_name, schema_name FROM system.main.duckdb_schemas()")?;
        let place = |row: &super::Row| Some((row.text(0)?.into(), row.text(1)?.into()));
        Ok(rows.iter().filter_map(place).collect())
    }
}

fn uncommitted(name: &str) -> Error {
    Error::new(format!(
        "your transaction sees a {name} that is not the committed one, and this call sees only \
         committed data; COMMIT and call again, or {USE_COPY}"
    ))
}
