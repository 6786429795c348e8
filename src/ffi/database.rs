//! A handle on a database instance that does not keep it alive.
//!
//! A table function needs a connection of its own. One kept from `LOAD` would hold the database
//! open after its owner closed it, and the `duckdb_database` given at `LOAD` dangles afterwards.
//! That handle points to a `shared_ptr<DuckDB>`, whose target begins with a
//! `shared_ptr<DatabaseInstance>`. We keep the instance's address and lay both levels out again,
//! without owners, to connect. Where that layout is not proved, we keep a pool of connections.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Deref;
use std::ptr;
use std::sync::{Arc, Mutex};

use libduckdb_sys as ffi;

use super::barrier::lock;
use super::connection::Connection;
use super::context::find_commit_word;
use super::layout::{InterruptFlag, TransactionFields};
use super::library::is_tested_release;
use crate::error::{Error, Result};

/// Set this environment variable to use the pool on a tested release too.
const FORCE_POOL: &str = "DUCKSTRING_KEEP_CONNECTIONS";
const POOL_SIZE: usize = 64;

pub struct Database {
    pub access: Access,
    pub transaction_fields: Option<TransactionFields>,
    /// The ids of the connections in use.
    pub leased: Mutex<HashSet<u64>>,
    /// How many were ever opened.
    opened: Mutex<u64>,
}

pub enum Access {
    Borrowed {
        address: usize,
        interrupt_flag: InterruptFlag,
    },
    Pool(Mutex<Vec<Connection>>),
}

/// A `shared_ptr` with no control block.
#[repr(C)]
struct Unowned(*const (), *const ());

impl Database {
    /// # Safety
    /// `database` is the live handle given at `LOAD`.
    pub unsafe fn new(database: ffi::duckdb_database) -> Result<Self> {
        let (mut transaction_fields, mut proved) = (None, None);
        if is_tested_release() {
            let probed = unsafe { Connection::open(database) }?;
            transaction_fields = unsafe { TransactionFields::find(&probed) };
            unsafe { find_commit_word(probed.context(), |sql| probed.run(sql).ok().map(drop)) };
            let address = unsafe { **database.cast::<*const usize>() };
            proved = InterruptFlag::find(&probed, address).map(|flag| (address, flag));
        }
        let access = match proved.filter(|_| std::env::var_os(FORCE_POOL).is_none()) {
            Some((address, interrupt_flag)) => Access::Borrowed {
                address,
                interrupt_flag,
            },
            None => {
                let pool = (0..POOL_SIZE).map(|_| unsafe { Connection::open(database) });
                Access::Pool(Mutex::new(pool.collect::<Result<_>>()?))
            }
        };
        Ok(Self {
            access,
            transaction_fields,
            leased: Mutex::default(),
            opened: Mutex::default(),
        })
    }

    /// Lends `work` a handle, unless connections are pooled. It is valid while the instance lives.
    pub fn with_handle<T>(&self, work: impl FnOnce(ffi::duckdb_database) -> T) -> Option<T> {
        let Access::Borrowed { address, .. } = self.access else {
            return None;
        };
        let duckdb = Unowned(address as *const (), ptr::null());
        let mut wrapper = Unowned((&raw const duckdb).cast(), ptr::null());
        Some(work((&raw mut wrapper).cast()))
    }

    /// # Safety
    /// The instance is alive.
    pub unsafe fn connect(self: &Arc<Self>) -> Result<Lease> {
        let mut opened = lock(&self.opened);
        let connection = match &self.access {
            // SAFETY: connecting reads through both levels and keeps neither.
            Access::Borrowed { .. } => self.with_handle(|db| unsafe { Connection::open(db) }),
            Access::Pool(pool) => lock(pool).pop().map(Ok),
        };
        let connection = connection.ok_or_else(|| {
            Error::new("too many calls are running at once; try again when some have ended")
        })??;
        let id = connection.context().connection_id();
        lock(&self.leased).insert(id);
        *opened += 1;
        let is_new = matches!(self.access, Access::Borrowed { .. });
        Ok(Lease {
            others_before: id.checked_sub(*opened).filter(|_| is_new),
            connection: Some(connection),
            database: self.clone(),
            undo: RefCell::default(),
        })
    }
}

/// A connection that closes, or returns to its pool, when dropped.
pub struct Lease {
    /// It grows by one with each connection that anyone else opens. Unknown for a pooled one.
    pub others_before: Option<u64>,
    connection: Option<Connection>,
    database: Arc<Database>,
    undo: RefCell<Vec<String>>,
}

impl Lease {
    /// Has the statement run before anyone else uses this connection, if anyone will.
    pub fn undo_later(&self, statement: impl FnOnce() -> String) {
        if let Access::Pool(_) = self.database.access {
            self.undo.borrow_mut().push(statement());
        }
    }
}

impl Deref for Lease {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("it is taken only on drop")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.database.leased).remove(&self.context().connection_id());
        if let Access::Pool(pool) = &self.database.access {
            // It fails harmlessly when no transaction is open.
            self.run("ROLLBACK").ok();
            for statement in self.undo.take() {
                self.run(&statement).ok();
            }
            lock(pool).extend(self.connection.take());
        }
    }
}
