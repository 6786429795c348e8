//! A handle on a database instance that does not keep it alive.
//!
//! A table function needs a connection of its own. One kept from `LOAD` would hold the database
//! open after its owner closed it, and the `duckdb_database` given at `LOAD` dangles afterwards.
//! So this module relies on two layouts that the C API does not promise:
//!
//! - A `duckdb_database` points to a `shared_ptr<DuckDB>`, whose target begins with a
//!   `shared_ptr<DatabaseInstance>`. We keep the instance's address and lay both levels out again,
//!   without owners, to connect. The instance is alive then, because it is the one calling us.
//! - A `duckdb_client_context` points to the address of a `ClientContext`, which has its interrupt
//!   flag right after its `shared_ptr<DatabaseInstance>`.
//!
//! Both are used only on [`TESTED_RELEASES`]. Elsewhere we keep a pool of connections.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ptr;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use duckdb::ffi;

use super::barrier::borrowed_text;
use super::connection::Connection;
use super::context::Context;
use crate::error::{Error, Result};

const TESTED_RELEASES: [&str; 2] = ["v1.5.", "v2.0."];
/// Set this environment variable to use the pool on a tested release too.
const FORCE_POOL: &str = "DUCKSTRING_KEEP_CONNECTIONS";
const POOL_SIZE: usize = 64;
/// How often a waiting thread looks whether its caller was interrupted.
pub const POLL: Duration = Duration::from_millis(20);

pub struct Instance {
    pub id: u64,
    access: Access,
    writing: Mutex<bool>,
    turn_ended: Condvar,
    /// The ids of the open sessions' connections. A writer called on one would wait for itself.
    pub sessions: Mutex<HashSet<u64>>,
    pub default_database: Mutex<Option<String>>,
    /// The stored spelling of each (database, schema), by its lower case.
    pub spellings: Mutex<HashMap<(String, String), (String, String)>>,
    /// The tables found to be marked: each one's catalog version and description.
    pub marked: Mutex<HashSet<(usize, String)>>,
    /// The versions of the catalog entries that our calls dropped last.
    pub dropped: Mutex<VecDeque<usize>>,
}

enum Access {
    Borrowed {
        address: usize,
        interrupt_offset: Option<usize>,
    },
    Pool(Mutex<Vec<Connection>>),
}

/// A `shared_ptr` with no control block.
#[repr(C)]
struct Unowned(*const (), *const ());

/// Locks data that no panic can leave half-changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn is_tested_release() -> bool {
    // SAFETY: the version is a static string.
    let version = unsafe { borrowed_text(ffi::duckdb_library_version()) };
    TESTED_RELEASES.iter().any(|line| version.starts_with(line))
}

impl Instance {
    /// # Safety
    /// `database` is the live handle given at `LOAD`.
    pub unsafe fn new(database: ffi::duckdb_database) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let access = if is_tested_release() && std::env::var_os(FORCE_POOL).is_none() {
            let address = unsafe { **database.cast::<*const usize>() };
            let connection = unsafe { Connection::open(database) }?;
            Access::Borrowed {
                address,
                interrupt_offset: find_interrupt_flag(&connection, address),
            }
        } else {
            let pool = (0..POOL_SIZE).map(|_| unsafe { Connection::open(database) });
            Access::Pool(Mutex::new(pool.collect::<Result<_>>()?))
        };
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            access,
            writing: Mutex::default(),
            turn_ended: Condvar::new(),
            sessions: Mutex::default(),
            default_database: Mutex::default(),
            spellings: Mutex::default(),
            marked: Mutex::default(),
            dropped: Mutex::default(),
        })
    }

    /// Lends `work` a database handle, except on an untested release. Only for use inside a call
    /// from this instance.
    pub fn with_database<T>(&self, work: impl FnOnce(ffi::duckdb_database) -> T) -> Option<T> {
        let Access::Borrowed { address, .. } = self.access else {
            return None;
        };
        let duckdb = Unowned(address as *const (), ptr::null());
        let mut wrapper = Unowned((&raw const duckdb).cast(), ptr::null());
        Some(work((&raw mut wrapper).cast()))
    }

    /// Only for use inside a call from this instance.
    pub fn connect(&self) -> Result<Connection> {
        let connection = match &self.access {
            // SAFETY: connecting reads through both levels and keeps neither.
            Access::Borrowed { .. } => self.with_database(|db| unsafe { Connection::open(db) }),
            Access::Pool(pool) => lock(pool).pop().map(Ok),
        };
        connection.ok_or_else(|| {
            Error::new("too many calls are running at once; try again when some have ended")
        })?
    }

    /// Closes a connection, or returns it to the pool after `tidy` has cleaned it.
    pub fn release(&self, connection: Connection, tidy: impl FnOnce(&Connection)) {
        if let Access::Pool(pool) = &self.access {
            tidy(&connection);
            lock(pool).push(connection);
        }
    }

    pub fn is_interrupted(&self, context: &Context) -> bool {
        let Access::Borrowed {
            interrupt_offset, ..
        } = self.access
        else {
            return false;
        };
        // SAFETY: the offset was proved on a context of this instance.
        interrupt_offset.is_some_and(|offset| unsafe { read_flag(context, offset) } == 1)
    }

    /// Waits until no other writer is running, or the caller is interrupted.
    pub fn take_turn(&self, caller: &Context) -> Result<Turn<'_>> {
        let mut writing = lock(&self.writing);
        while *writing {
            if self.is_interrupted(caller) {
                return Err(Error::new("interrupted"));
            }
            let woken = self.turn_ended.wait_timeout(writing, POLL);
            writing = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        *writing = true;
        Ok(Turn(self))
    }
}

/// The right to write, until dropped.
pub struct Turn<'a>(&'a Instance);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *lock(&self.0.writing) = false;
        self.0.turn_ended.notify_one();
    }
}

/// Finds the flag's offset in a `ClientContext`, and proves it by interrupting `connection`.
fn find_interrupt_flag(connection: &Connection, instance: usize) -> Option<usize> {
    let context = connection.context();
    // SAFETY: a `ClientContext` is far longer than the six words read here.
    unsafe {
        let words = *context.0.cast::<*const usize>();
        let position = (0..4).find(|&word| *words.add(word) == instance)?;
        let offset = (position + 2) * size_of::<usize>();
        let before = read_flag(&context, offset);
        connection.interrupt();
        (before == 0 && read_flag(&context, offset) == 1).then_some(offset)
    }
}

unsafe fn read_flag(context: &Context, offset: usize) -> u8 {
    unsafe {
        let flag = (*context.0.cast::<*mut u8>()).add(offset);
        AtomicU8::from_ptr(flag).load(Ordering::Relaxed)
    }
}
