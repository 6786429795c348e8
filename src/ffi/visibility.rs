//! Leaves attached databases out of DuckDB's listings for a moment, as `ATTACH … (HIDDEN)` does.
//!
//! A catalog starts with a reference to its `AttachedDatabase`, which has a byte for that. The byte
//! is found, and its effect proved, in a database instance of our own.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{LazyLock, Mutex};

use libduckdb_sys as ffi;

use super::barrier::{handle, lock};
use super::connection::Connection;
use super::context::Context;
use super::layout::Object;
use super::library::is_tested_release;
use crate::error::Result;

handle!(Instance, duckdb_database, duckdb_close);

const SHOWN: u8 = 0;
const HIDDEN: u8 = 1;
/// How far to search an `AttachedDatabase` for its catalog, and from there for the byte.
const DATABASE_WORDS: usize = 96;
const FOLLOWING_BYTES: usize = 128;

// SAFETY: this is a tested release.
static OFFSET: LazyLock<Option<usize>> =
    LazyLock::new(|| is_tested_release().then(|| unsafe { find_offset() })?);
/// How many [`Hidden`] there are for the byte at each address.
static HOLDERS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// Shows its database again when the last one is dropped.
struct Hidden(usize);

impl Hidden {
    /// # Safety
    /// `address` is that of the byte, and its database outlives the result.
    unsafe fn new(address: usize) -> Option<Self> {
        let mut holders = lock(&HOLDERS);
        let was_shown = unsafe { byte(address) }.swap(HIDDEN, Ordering::SeqCst) == SHOWN;
        // Its user may have attached it hidden.
        if !was_shown && !holders.contains_key(&address) {
            return None;
        }
        *holders.entry(address).or_default() += 1;
        Some(Self(address))
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        let mut holders = lock(&HOLDERS);
        match holders.remove(&self.0) {
            Some(count @ 2..) => drop(holders.insert(self.0, count - 1)),
            // SAFETY: the database outlives this.
            _ => unsafe { byte(self.0) }.store(SHOWN, Ordering::SeqCst),
        }
    }
}

unsafe fn byte<'a>(address: usize) -> &'a AtomicU8 {
    unsafe { AtomicU8::from_ptr(address as *mut u8) }
}

impl Connection {
    /// Runs the query `sql` while no connection's listings show `databases`; on a release whose
    /// layout is not known, they stay. It finds them only in an open transaction.
    pub fn run_without(&self, databases: &[String], sql: &str) -> Result<super::Outcome> {
        let mut hidden = vec![];
        for name in databases {
            // SAFETY: the offset is proved. A transaction keeps alive each database that it has
            // looked up, and a query does not end one.
            unsafe {
                if let Some(offset) = *OFFSET
                    && let Some((database, _)) = attached(self.context(), name)
                {
                    hidden.extend(Hidden::new(database.0 as usize + offset));
                }
            }
        }
        self.run(sql)
    }
}

/// An `AttachedDatabase` and its catalog.
unsafe fn attached(context: &Context, name: &str) -> Option<(Object, Object)> {
    let handle = context.catalog(name).ok()??;
    let catalog = Object(unsafe { *handle.0.cast() });
    Some((unsafe { catalog.follow(1) }?, catalog))
}

unsafe fn find_offset() -> Option<usize> {
    // Several of each kind, so that no padding or pointer fits by chance.
    let probes = Vec::from_iter((0..8).map(|at| (format!("probe_{at}"), at % 2)));
    let mut instance = Instance(ptr::null_mut());
    // SAFETY: the instance outlives its connection. Each search ends at its field.
    unsafe {
        if ffi::duckdb_open(ptr::null(), &mut instance.0) != ffi::DuckDBSuccess {
            return None;
        }
        let connection = Connection::open(instance.0).ok()?;
        for (name, state) in &probes {
            let attach = format!("ATTACH ':memory:' AS {name} (HIDDEN {})", *state == HIDDEN);
            connection.run(&attach).ok()?;
        }
        connection.run("BEGIN").ok()?;
        let mut states = vec![];
        for (name, state) in &probes {
            let (database, _) = attached(connection.context(), name)?;
            states.push((database.0 as usize, *state));
        }
        let (first, catalog) = attached(connection.context(), &probes[0].0)?;
        let start = (0..DATABASE_WORDS).find(|&at| first.word(at) == catalog.0 as usize)?;
        let start = start * size_of::<usize>();
        let offset = (start..start + FOLLOWING_BYTES).find(|offset| {
            let holds =
                |(at, state): &(usize, u8)| byte(at + offset).load(Ordering::SeqCst) == *state;
            states.iter().all(holds)
        })?;
        let listed = || {
            let outcome = connection.run(qualified!("FROM duckdb_databases()")).ok()?;
            outcome.count_rows().ok()
        };
        let before = listed()?;
        let _hidden = Hidden::new(first.0 as usize + offset);
        (listed()? + 1 == before).then_some(offset)
    }
}
