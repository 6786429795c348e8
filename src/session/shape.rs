//! A table's columns, usually without running SQL.

use super::call::Session;
use super::state::Memo;
use super::state::{Definition, Shape};
use crate::cache::Cache;
use crate::error::Result;
use crate::ffi::{RelationKind, Row, Value};
use crate::sql::{Column, TableName, list, literal};

/// The start of a default that changes nothing and that nobody else would write. It tells a
/// Trickle's table from one created in its place.
pub const MARK: &str = "COALESCE(NULL, NULL";

/// `DESCRIBE`'s answer for each list of column names and type signatures seen so far.
static DESCRIBED: Cache<String, Vec<Column>> = Cache::new(1024);

/// A row of `duckdb_tables()`.
pub struct Listed {
    pub table: TableName,
    pub oid: u64,
    pub has_comment: bool,
    /// On DuckDB 1.5, how many rowids it has given out to committed rows, also to deleted ones.
    pub rowids: u64,
    /// Its `CREATE TABLE`, if it is marked.
    pub marked_sql: Option<String>,
    collations: String,
}

impl Listed {
    fn definition(&self) -> Definition {
        (self.marked_sql.is_some(), self.collations.clone())
    }
}

impl Session {
    /// The columns of a table or view.
    pub fn columns(&self, relation: &TableName) -> Result<Vec<Column>> {
        match self.shape(relation)? {
            Some(shape) => Ok(shape.columns),
            None => self.describe(&relation.rows()),
        }
    }

    /// `None` unless `table` is a table.
    pub fn shape(&self, table: &TableName) -> Result<Option<Shape>> {
        if let Some(shape) = self.with_memo(|memo| memo.shapes.get(table).cloned()) {
            return Ok(Some(shape));
        }
        let shape = self.find_shape(table)?;
        self.with_memo(|memo| memo.shapes.insert(table.clone(), shape.clone()?));
        Ok(shape)
    }

    fn find_shape(&self, table: &TableName) -> Result<Option<Shape>> {
        // Describing anything else fails, and would abort the transaction.
        let entry = self.read(|| self.entry(&table.database, &table.schema, &table.name))?;
        let Some(entry) = entry.filter(|entry| entry.kind == RelationKind::Table) else {
            return Ok(None);
        };
        let (signature, defaults) = self.signature(table)?;
        let table = &table.sibling(entry.name);
        let version = format!(
            "{:?} {} {table} {defaults:?} {signature}",
            entry.oid, entry.version
        );
        let marked = (!defaults.is_empty()).then(|| self.if_marked(table, version));
        let collations = marked.transpose()?.flatten();
        let columns = match DESCRIBED.get(&signature) {
            Some(columns) => columns,
            None => {
                let columns = self.describe(&table.rows())?;
                // The C API cannot tell apart the types that it has no name for.
                if !columns.iter().any(|column| column.ty.contains("TUPLE")) {
                    DESCRIBED.insert(signature, columns.clone());
                }
                columns
            }
        };
        // Without an oid, another table may have come to have the remembered version.
        Ok(Some(Shape {
            columns,
            is_marked: collations.is_some(),

            collations: collations.filter(|_| entry.oid.is_some()),
        }))
    }

    /// The text columns of a table that have a collation, each with its name. A type's name does
    /// not tell.
    pub fn collations(&self, table: &TableName) -> Result<String> {
        let version = self.read(|| Ok(self.oid_of(table)?.zip(self.version_of(table)?)))?;
        let version = version.filter(|_| table.database != "temp");
        if let Some(collations) = version.and_then(|it| self.instance.collations.get(&it)) {
            return Ok(collations);
        }
        let (_, collations) = self.definition(table)?;
        if let Some(version) = version {
            self.instance.collations.insert(version, collations.clone());
        }
        Ok(collations)
    }

    /// The collation under which a column of `table` compares, in lower case; empty for none.
    pub fn collation(&self, table: &TableName, column: &Column) -> Result<String> {
        if column.ty != "VARCHAR" {
            return Ok(String::new());
        }
        let listed = format!(", {}", self.collations(table)?);
        let after = |name: &String| listed.split_once(&format!(", {name} VARCHAR COLLATE "));
        let own = after(&column.quoted()).or_else(|| after(&column.name));
        let own = own.and_then(|(_, rest)| rest.split(',').next());
        let settings = self.settings();
        let collation = own.or(settings.get("default_collation"));
        Ok(collation.unwrap_or("").replace('"', "").to_lowercase())
    }

    /// The collations of a marked table. The C API gives neither those nor a default's value, so
    /// they are remembered for each `version`.
    fn if_marked(&self, table: &TableName, version: String) -> Result<Option<String>> {
        if let Some(collations) = self.instance.marked.get(&version) {
            return Ok(Some(collations));
        }
        let (true, collations) = self.definition(table)? else {
            return Ok(None);
        };
        self.instance.marked.insert(version, collations.clone());
        Ok(Some(collations))
    }

    fn definition(&self, table: &TableName) -> Result<Definition> {
        let oid = self.oid_of(table)?;
        let known = |memo: &mut Memo| memo.definitions.get(&oid?).cloned();
        if let Some(definition) = self.with_memo(known) {
            return Ok(definition);
        }
        let is_wanted = |it: &Listed| match oid {
            Some(oid) => it.oid == oid,
            None => it.table.is(table),
        };
        let wanted = self.tables(&table.database)?.into_iter().find(is_wanted);
        Ok(wanted.map(|it| it.definition()).unwrap_or_default())
    }

    /// The tables of `database`. DuckDB prints every table to list one, so all are remembered.
    pub fn tables(&self, database: &str) -> Result<Vec<Listed>> {
        let collated = literal(r#"(("[^"]*")+|\w+)[ (]VARCHAR COLLATE [\w."]+"#);
        let rows = self.query(&sql!(
            "SELECT schema_name, table_name, table_oid, comment IS NOT NULL, \
             CASE WHEN contains(sql, ' DEFAULT({MARK}') THEN sql END, \
             CASE WHEN contains(sql, ' COLLATE ') \
             THEN regexp_extract_all(sql, {collated}) END, estimated_size \
             FROM duckdb_tables() WHERE lower(database_name) = \
             lower({})",
            literal(database)
        ))?;
        let listed = |row: &Row| Listed {
            table: TableName::new(database, row.str(0), row.str(1)),
            oid: row.count(2),
            rowids: row.count(6),
            has_comment: row.is_true(3),
            marked_sql: row.text(4).map(Into::into),
            collations: match &row.0[5] {
                Value::List(found) => list(found.iter().filter_map(Value::as_text)),
                _ => String::new(),
            },
        };
        let tables = Vec::from_iter(rows.iter().map(listed));
        self.with_memo(|memo| {
            let all = tables.iter().map(|it| (it.oid, it.definition()));
            memo.definitions.extend(all);
            Some(())
        });
        Ok(tables)
    }

    /// The names and types, and the positions of the columns that have a default.
    fn signature(&self, table: &TableName) -> Result<(String, Vec<usize>)> {
        let name = [&table.database, &table.schema, &table.name].map(String::as_str);
        let columns = self.link.statement(|on| on.table_columns(name))?;
        let (mut signature, mut defaults) = (String::new(), Vec::new());
        for (index, column) in columns.iter().enumerate() {
            signature += &format!("{:?} {},", column.name, column.ty.signature());
            defaults.extend(column.has_default.then_some(index));
        }
        Ok((signature, defaults))
    }
}
