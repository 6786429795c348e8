//! What a connection sees, read without running SQL on it: its settings and its catalog.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::OnceLock;

use libduckdb_sys as ffi;

use super::barrier::{borrowed_text, c_string, handle};

use super::exceptions::attempt;
use super::library::is_tested_release;
use super::value::ValueHandle;
use crate::error::Result;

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

const TABLE: ffi::duckdb_catalog_entry_type =
    ffi::duckdb_catalog_entry_type_DUCKDB_CATALOG_ENTRY_TYPE_TABLE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    Table,
    View,
}

/// A table or view in one connection's catalog.
pub struct Entry {
    pub name: String,
    pub kind: RelationKind,
    /// Equal for two connections only when they see the same version of the entry.
    pub version: usize,
    /// Its `table_oid` or `view_oid`, on the releases whose layout is known.
    pub oid: Option<u64>,
}

/// The word of a `CatalogEntry` that says which commit made it.
static COMMIT_WORD: OnceLock<Option<usize>> = OnceLock::new();

/// Whether an [`Entry::version`] is never that of an earlier version, which lay at the same address.
pub fn has_exact_versions() -> bool {
    matches!(COMMIT_WORD.get(), Some(Some(_)))
}

/// Finds [`COMMIT_WORD`]: until its commit, an entry has its transaction's id there.
///
/// # Safety
/// This DuckDB is a tested release, and `run` runs a statement on the connection of `context`.
pub(super) unsafe fn find_commit_word(context: &Context, run: impl Fn(&str) -> Option<()>) {
    const TRANSACTION_IDS: std::ops::Range<u64> = 1 << 62..(1 << 62) + (1 << 40);
    const ENTRY_WORDS: usize = 24;
    let search = || {
        run("BEGIN; CREATE TEMP TABLE probe (x INTEGER)")?;
        let entry = context.handle("temp", "main", "probe").ok()??;
        // SAFETY: a table's entry is longer than this, and lives until it is dropped.
        let is_id = |at: &usize| TRANSACTION_IDS.contains(&unsafe { entry.word(*at) });
        let ids = Vec::from_iter((0..ENTRY_WORDS).filter(is_id));
        run("COMMIT")?;
        // Padding may hold an id too, but keeps it.
        ids.into_iter().find(|at| !is_id(at))
    };
    COMMIT_WORD.get_or_init(|| {
        let found = search();
        run(if found.is_some() {
            "DROP TABLE temp.main.probe"
        } else {
            "ROLLBACK"
        })
        .and(found)
    });
}

impl EntryHandle {
    fn kind(&self) -> Option<RelationKind> {
        // SAFETY: the transaction keeps the entry alive.
        match unsafe { ffi::duckdb_catalog_entry_get_type(self.0) } {
            TABLE => Some(RelationKind::Table),
            ffi::duckdb_catalog_entry_type_DUCKDB_CATALOG_ENTRY_TYPE_VIEW => {
                Some(RelationKind::View)
            }
            _ => None,
        }
    }

    /// # Safety
    /// This DuckDB is a tested release, where the handle holds a reference to a `CatalogEntry`.
    unsafe fn word(&self, index: usize) -> u64 {
        unsafe { (*self.0.cast::<*const u64>()).add(index).read_volatile() }
    }
}

/// The catalog methods find nothing unless the connection is in a transaction.
impl Context {
    pub fn connection_id(&self) -> u64 {
        // SAFETY: the context is live.
        unsafe { ffi::duckdb_client_context_get_connection_id(self.0) }
    }

    /// `None` for a setting that is unset, or that this DuckDB does not have.
    pub fn setting(&self, name: &str) -> Result<Option<String>> {
        self.look_up(name)?.0.text()
    }

    /// The value of an extension's setting, if it was set on this connection alone.
    pub fn session_setting(&self, name: &str) -> Result<Option<String>> {
        match self.look_up(name)? {
            (value, ffi::duckdb_config_option_scope_DUCKDB_CONFIG_OPTION_SCOPE_SESSION) => {
                value.text()
            }
            _ => Ok(None),
        }
    }

    fn look_up(&self, setting: &str) -> Result<(ValueHandle, ffi::duckdb_config_option_scope)> {
        let (setting, mut scope) = (c_string(setting)?, 0);
        let (name, out) = (setting.as_ptr(), &raw mut scope);
        // SAFETY: the context is live, and the value is ours.
        let value = unsafe { attempt!(duckdb_client_context_get_config_option(self.0, name, out)) };
        Ok((ValueHandle(value?), scope))
    }

    pub(super) fn catalog(&self, database: &str) -> Result<Option<CatalogHandle>> {
        let name = c_string(database)?;
        // SAFETY: the context is live.
        let found = unsafe { attempt!(duckdb_client_context_get_catalog(self.0, name.as_ptr())) }?;
        Ok((!found.is_null()).then(|| CatalogHandle(found)))
    }

    /// Whether `database` is stored by DuckDB itself; `None` when it is not attached.
    pub fn is_native(&self, database: &str) -> Result<Option<bool>> {
        Ok(self.catalog(database)?.as_ref().map(is_native))
    }

    fn handle(&self, database: &str, schema: &str, name: &str) -> Result<Option<EntryHandle>> {
        self.handle_in(self.catalog(database)?.filter(is_native), schema, name)
    }

    fn handle_in(
        &self,
        catalog: Option<CatalogHandle>,
        schema: &str,
        name: &str,
    ) -> Result<Option<EntryHandle>> {
        let Some(catalog) = catalog.filter(|_| !schema.is_empty()) else {
            return Ok(None);
        };
        let parts = (c_string(schema)?, c_string(name)?);
        let (schema, name) = (parts.0.as_ptr(), parts.1.as_ptr());
        // SAFETY: the catalog and the context are live. Tables and views share one namespace.
        let entry = unsafe {
            attempt!(duckdb_catalog_get_entry(
                catalog.0, self.0, TABLE, schema, name
            ))
        }?;
        Ok((!entry.is_null()).then(|| EntryHandle(entry)))
    }

    /// What a database that DuckDB does not store has under this name, by its own rules of case.
    pub fn foreign_entry(&self, database: &str, schema: &str, name: &str) -> Result<Option<Entry>> {
        let catalog = self.catalog(database)?.filter(|it| !is_native(it));
        Ok(self.handle_in(catalog, schema, name)?.and_then(|entry| {
            Some(Entry {
                kind: entry.kind()?,
                // SAFETY: the transaction keeps the entry alive.
                name: unsafe { borrowed_text(ffi::duckdb_catalog_entry_get_name(entry.0)) },
                version: 0,
                oid: None,
            })
        }))
    }

    /// Finds nothing in a foreign database. In another, it starts the transaction there.
    pub fn entry(&self, database: &str, schema: &str, name: &str) -> Result<Option<Entry>> {
        let Some(entry) = self.handle(database, schema, name)? else {
            return Ok(None);
        };
        // SAFETY: the transaction keeps the entry alive. Its first field is the oid.
        unsafe {
            let Some(kind) = entry.kind() else {
                return Ok(None);
            };
            let name = ffi::duckdb_catalog_entry_get_name(entry.0);
            let commit = COMMIT_WORD
                .get()
                .copied()
                .flatten()
                .map(|at| entry.word(at));
            Ok(Some(Entry {
                oid: is_tested_release().then(|| entry.word(1)),
                name: borrowed_text(name),
                kind,
                version: BuildHasherDefault::<DefaultHasher>::new().hash_one((name, commit))
                    as usize,
            }))
        }
    }
}

fn is_native(catalog: &CatalogHandle) -> bool {
    // SAFETY: the catalog is live, and owns the name.
    unsafe { borrowed_text(ffi::duckdb_catalog_get_type_name(catalog.0)) == "duckdb" }
}
