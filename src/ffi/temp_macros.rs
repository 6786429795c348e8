//! The names of a connection's temp macros, which the C API has no way to look up.
//!
//! A catalog points to a `CatalogSet` of schemas, and a schema holds one for each kind of function.
//! Each has a `std::map` of entries. The offsets are found by making entries on a connection of ours.

use std::ffi::{CStr, c_void};

use libduckdb_sys as ffi;

use super::barrier::borrowed_text;
use super::connection::Connection;
use super::context::{Context, EntryHandle};
use super::exceptions::attempt;
use super::layout::Object;
use super::library::is_tested_release;
use crate::error::Result;

unsafe extern "C" {
    fn duckstring_map_values(
        size: *const usize,
        visit: unsafe extern "C" fn(*mut c_void, *const usize),
        data: *mut c_void,
    );
}

/// The words of a `CatalogEntry` that follow its oid.
const ENTRY_TYPE: usize = 2;
const ENTRY_SET: usize = 3;
/// How far to search an entry or a catalog, and how far into its schema a set may lie.
const OBJECT_WORDS: usize = 96;
const SCHEMA_WORDS: usize = 512;

const PROBE: &str = "_duckstring_probe";

#[derive(Clone, Copy)]
pub struct TempMacros {
    /// In a catalog, the pointer to its set of schemas.
    schemas: usize,
    /// In a set, the size of its map.
    size: usize,
    /// For scalar macros and for table macros: the size of their map in a schema, and the type of
    /// one that has not been dropped.
    sets: [(usize, u8); 2],
}

impl TempMacros {
    /// `None` on a release whose layout is not known. `connection` must be in a transaction.
    pub fn find(connection: &Connection) -> Result<Option<Self>> {
        if !is_tested_release() {
            return Ok(None);
        }
        connection.run(&format!("CREATE TEMP SEQUENCE {PROBE}"))?;
        // SAFETY: this is a tested release.
        let found = unsafe { Self::search(connection) }?;
        connection.run(&format!(
            "DROP SEQUENCE temp.main.{PROBE}; DROP MACRO IF EXISTS temp.main.{PROBE}; \
             DROP MACRO TABLE IF EXISTS temp.main.{PROBE}"
        ))?;
        Ok(found)
    }

    /// Padding may hold any pointer that was freed there, so each offset must fit two objects.
    unsafe fn search(connection: &Connection) -> Result<Option<Self>> {
        const SEQUENCE: ffi::duckdb_catalog_entry_type =
            ffi::duckdb_catalog_entry_type_DUCKDB_CATALOG_ENTRY_TYPE_SEQUENCE;
        const VIEW: ffi::duckdb_catalog_entry_type =
            ffi::duckdb_catalog_entry_type_DUCKDB_CATALOG_ENTRY_TYPE_VIEW;
        let context = connection.context();
        // SAFETY: on a tested release each search ends at its field.
        unsafe {
            let own = Located::of(context, "temp", SEQUENCE, c"_duckstring_probe")?;
            let other = Located::of(context, "system", VIEW, c"duckdb_tables")?;
            let Some((own, other)) = own.zip(other) else {
                return Ok(None);
            };
            let is_set = |it: &Located, at| it.catalog.word(at) == it.schema.word(ENTRY_SET);
            let Some(schemas) =
                (0..OBJECT_WORDS).find(|&at| is_set(&own, at) && is_set(&other, at))
            else {
                return Ok(None);
            };
            let (schema, words) = (own.schema, own.set);
            let mut sets = vec![];
            for body in ["1", "TABLE SELECT 1"] {
                let before = Vec::from_iter((0..words).map(|at| schema.word(at)));
                connection.run(&format!("CREATE TEMP MACRO {PROBE}() AS {body}"))?;
                let size = (0..words).find(|&at| schema.word(at) == before[at].wrapping_add(1));
                sets.extend(size.and_then(|size| {
                    let made = entries(schema, size).find(|it| name_of(*it) == PROBE)?;
                    Some((size, made.flag(ENTRY_TYPE)))
                }));
            }
            let [scalar, table] = sets[..] else {
                return Ok(None);
            };
            // A set starts with a reference to its catalog.
            let starts = |size: usize, back| schema.word(size - back) == own.catalog.0 as usize;
            let size = (0..scalar.0.min(table.0))
                .find(|&back| starts(scalar.0, back) && starts(table.0, back));
            Ok(size.map(|size| Self {
                schemas,
                size,
                sets: [scalar, table],
            }))
        }
    }

    pub fn names(self, context: &Context) -> Result<Vec<String>> {
        let Some(handle) = context.catalog("temp")? else {
            return Ok(vec![]);
        };
        let mut names = vec![];
        // SAFETY: the fields were proved on another temp catalog of this library. Only its own
        // connection changes one, and that waits for us.
        unsafe {
            let schemas = Object(*handle.0.cast()).follow(self.schemas);
            let mut schemas = schemas.into_iter().flat_map(|set| entries(set, self.size));
            if let Some(schema) = schemas.find(|it| name_of(*it) == "main") {
                for (size, ty) in self.sets {
                    let live = entries(schema, size).filter(|it| it.flag(ENTRY_TYPE) == ty);
                    names.extend(live.map(|it| name_of(it)));
                }
            }
        }
        Ok(names)
    }
}

/// Where an entry of the schema `main` lies.
struct Located {
    catalog: Object,
    schema: Object,
    /// The word of the schema at which the entry's set starts. Those of functions come earlier.
    set: usize,
}

impl Located {
    unsafe fn of(
        context: &Context,
        database: &str,
        ty: ffi::duckdb_catalog_entry_type,
        name: &CStr,
    ) -> Result<Option<Self>> {
        let Some(handle) = context.catalog(database)? else {
            return Ok(None);
        };
        // SAFETY: each handle is one reference, to an object that outlives the transaction.
        unsafe {
            let entry = attempt!(duckdb_catalog_get_entry(
                handle.0,
                context.0,
                ty,
                c"main".as_ptr(),
                name.as_ptr()
            ));
            let entry = EntryHandle(entry?);
            if entry.0.is_null() {
                return Ok(None);
            }
            let (catalog, entry) = (Object(*handle.0.cast()), Object(*entry.0.cast()));
            // An entry refers to its catalog and then to its schema.
            let mut references =
                (ENTRY_SET..OBJECT_WORDS).filter(|&at| entry.word(at) == catalog.0 as usize);
            Ok(references.find_map(|at| {
                let schema = entry.follow(at + 1)?;
                let set =
                    entry.word(ENTRY_SET).checked_sub(schema.0 as usize)? / size_of::<usize>();
                (set < SCHEMA_WORDS).then_some(Self {
                    catalog,
                    schema,
                    set,
                })
            }))
        }
    }
}

/// The newest version of each entry in the map whose size is the word `size` of `owner`.
unsafe fn entries(owner: Object, size: usize) -> impl Iterator<Item = Object> {
    unsafe extern "C" fn add(to: *mut c_void, entry: *const usize) {
        unsafe { (*to.cast::<Vec<Object>>()).push(Object(entry)) }
    }
    let mut found = Vec::<Object>::new();
    unsafe { duckstring_map_values(owner.0.add(size), add, (&raw mut found).cast()) };
    found.into_iter()
}

unsafe fn name_of(mut entry: Object) -> String {
    unsafe {
        borrowed_text(ffi::duckdb_catalog_entry_get_name(
            (&raw mut entry.0).cast(),
        ))
    }
}
