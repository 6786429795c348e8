//! A table's columns, usually without running SQL.

use std::collections::HashMap;
use std::ptr;
use std::sync::{LazyLock, Mutex};

use duckdb::ffi;

use super::barrier::{borrowed_text, c_string, handle, owned_text};
use super::instance::lock;
use super::lookup::RelationKind;
use super::session::Session;
use super::types::TypeHandle;
use crate::error::{Error, Result};
use crate::sql::{Column, TableName};

const REMEMBERED_SHAPES: usize = 1024;

/// `DESCRIBE`'s answer for each list of column names and type signatures seen so far.
static DESCRIBED: LazyLock<Mutex<HashMap<String, Vec<Column>>>> = LazyLock::new(Mutex::default);

handle!(
    Description,
    duckdb_table_description,
    duckdb_table_description_destroy
);

pub struct Shape {
    pub columns: Vec<Column>,
    /// Whether any column has a DEFAULT.
    pub has_default: bool,
}

impl Session {
    /// The columns of a table or view.
    pub fn columns(&self, relation: &TableName) -> Result<Vec<Column>> {
        match self.shape(relation)? {
            Some(shape) => Ok(shape.columns),
            None => self.describe(&format!("FROM {relation}")),
        }
    }

    /// `None` unless `table` is a table.
    pub fn shape(&self, table: &TableName) -> Result<Option<Shape>> {
        // Describing anything else fails, and would abort the transaction.
        if self.kind_of(table)? != Some(RelationKind::Table) {
            return Ok(None);
        }
        let (signature, has_default) = self.signature(table)?;
        let known = lock(&DESCRIBED).get(&signature).cloned();
        let columns = match known {
            Some(columns) => columns,
            None => {
                let columns = self.describe(&format!("FROM {table}"))?;
                let mut described = lock(&DESCRIBED);
                if described.len() >= REMEMBERED_SHAPES {
                    described.clear();
                }
                // The C API cannot tell apart the types that it has no name for.
                if !columns.iter().any(|column| column.ty.contains("TUPLE")) {
                    described.insert(signature, columns.clone());
                }
                columns
            }
        };
        Ok(Some(Shape {
            columns,
            has_default,
        }))
    }

    fn signature(&self, table: &TableName) -> Result<(String, bool)> {
        let (database, schema) = (c_string(&table.database)?, c_string(&table.schema)?);
        let name = c_string(&table.name)?;
        let mut description = Description(ptr::null_mut());
        let (mut signature, mut any_default) = (String::new(), false);
        // SAFETY: the description is set even on failure, and indices are within its columns.
        unsafe {
            let state = ffi::duckdb_table_description_create_ext(
                self.connection.raw(),
                database.as_ptr(),
                schema.as_ptr(),
                name.as_ptr(),
                &mut description.0,
            );
            let raw = description.0;
            if state != ffi::DuckDBSuccess {
                return Err(Error::new(borrowed_text(
                    ffi::duckdb_table_description_error(raw),
                )));
            }
            for index in 0..ffi::duckdb_table_description_get_column_count(raw) {
                let name = owned_text(ffi::duckdb_table_description_get_column_name(raw, index));
                let ty = TypeHandle(ffi::duckdb_table_description_get_column_type(raw, index));
                signature += &format!("{name:?} {},", ty.signature());
                let mut has_default = false;
                ffi::duckdb_column_has_default(raw, index, &mut has_default);
                any_default |= has_default;
            }
        }
        Ok((signature, any_default))
    }
}
