//! What a connection sees, read without running SQL on it: its settings and its catalog.

use std::ptr;

use duckdb::ffi;

use super::barrier::{borrowed_text, c_string, handle, owned_text};
use super::lookup::RelationKind;
use super::value::ValueHandle;

handle!(
    Context,
    duckdb_client_context,
    duckdb_destroy_client_context
);
handle!(CatalogHandle, duckdb_catalog, duckdb_destroy_catalog);
handle!(
    EntryHandle,
    duckdb_catalog_entry,
    duckdb_destroy_catalog_entry
);

// SAFETY: a context is only read, and its connection waits in our call meanwhile.
unsafe impl Send for Context {}
unsafe impl Sync for Context {}

/// A table or view in one connection's catalog.
pub(super) struct Entry {
    pub name: String,
    pub kind: RelationKind,
    /// Equal for two connections only when they see the same version of the entry.
    pub version: usize,
    /// Its `table_oid`, on the releases whose layout is known.
    pub oid: Option<u64>,
}

/// The catalog methods find nothing unless the connection is in a transaction.
impl Context {
    pub fn connection_id(&self) -> u64 {
        // SAFETY: the context is live.
        unsafe { ffi::duckdb_client_context_get_connection_id(self.0) }
    }

    /// `None` for a setting that is unset, or that this DuckDB does not have.
    pub fn setting(&self, name: &str) -> Option<String> {
        let name = c_string(name).ok()?;
        // SAFETY: the context is live, and the value is ours.
        unsafe {
            let get = ffi::duckdb_client_context_get_config_option;
            let value = ValueHandle(get(self.0, name.as_ptr(), ptr::null_mut()));
            (!value.is_null()).then(|| owned_text(ffi::duckdb_get_varchar(value.0)))
        }
    }

    /// The value of a setting that was set on this connection alone.
    pub fn own_setting(&self, name: &std::ffi::CStr) -> Option<String> {
        let mut scope = 0;
        // SAFETY: the context is live, and the value is ours.
        unsafe {
            let get = ffi::duckdb_client_context_get_config_option;
            let value = ValueHandle(get(self.0, name.as_ptr(), &mut scope));
            let is_own =
                scope == ffi::duckdb_config_option_scope_DUCKDB_CONFIG_OPTION_SCOPE_SESSION;
            (is_own && !value.is_null()).then(|| owned_text(ffi::duckdb_get_varchar(value.0)))
        }
    }

    fn catalog(&self, database: &str) -> Option<CatalogHandle> {
        let name = c_string(database).ok()?;
        // SAFETY: the context is live.
        let catalog = unsafe { ffi::duckdb_client_context_get_catalog(self.0, name.as_ptr()) };
        (!catalog.is_null()).then(|| CatalogHandle(catalog))
    }

    /// Whether `database` is stored by DuckDB itself; `None` when it is not attached.
    pub fn is_native(&self, database: &str) -> Option<bool> {
        let catalog = self.catalog(database)?;
        // SAFETY: the catalog is live, and owns the name.
        Some(unsafe { borrowed_text(ffi::duckdb_catalog_get_type_name(catalog.0)) } == "duckdb")
    }

    /// Finds nothing in a foreign database, whose lookups may throw through the C API.
    pub fn entry(&self, database: &str, schema: &str, name: &str) -> Option<Entry> {
        if self.is_native(database) != Some(true) || schema.is_empty() {
            return None;
        }
        let catalog = self.catalog(database)?;
        let (schema, name) = (c_string(schema).ok()?, c_string(name).ok()?);
        // SAFETY: the transaction keeps the entry alive. Tables and views share one namespace.
        unsafe {
            let entry = EntryHandle(ffi::duckdb_catalog_get_entry(
                catalog.0,
                self.0,
                ffi::duckdb_catalog_entry_type_DUCKDB_CATALOG_ENTRY_TYPE_TABLE,
                schema.as_ptr(),
                name.as_ptr(),
            ));
            let kind = match ffi::duckdb_catalog_entry_get_type(entry.0) {
                ffi::duckdb_catalog_entry_type_DUCKDB_CATALOG_ENTRY_TYPE_TABLE => {
                    RelationKind::Table
                }
                ffi::duckdb_catalog_entry_type_DUCKDB_CATALOG_ENTRY_TYPE_VIEW => RelationKind::View,
                _ => return None,
            };
            let name = ffi::duckdb_catalog_entry_get_name(entry.0);
            // The handle holds a reference to a `CatalogEntry`, whose first field is the oid.
            let oid = || *(*entry.0.cast::<*const u64>()).add(1);
            Some(Entry {
                oid: super::instance::is_tested_release().then(oid),
                name: borrowed_text(name),
                kind,
                version: name as usize,
            })
        }
    }
}
