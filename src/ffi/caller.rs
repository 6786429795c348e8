//! The connection whose statement is calling us.

use std::sync::{Arc, PoisonError, RwLock};
use std::thread::{self, ThreadId};

use super::barrier::lock;
use super::context::Context;
use super::database::{Access, Database, Lease};
use super::layout::Transaction;
use crate::error::Result;

/// It may be kept for any time, but answers only during a callback: that is what keeps the
/// connection still, and it and its database alive.
#[derive(Clone)]
pub struct Caller(Arc<Shared>);

struct Shared {
    context: Context,
    database: Arc<Database>,
    running_callbacks: RwLock<usize>,
    thread: ThreadId,
}

// SAFETY: the context is only read, and only while its connection waits in a callback.
unsafe impl Send for Shared {}
unsafe impl Sync for Shared {}

impl Caller {
    /// `thread` is the one that submitted the statement.
    pub(super) fn new(context: Context, database: &Arc<Database>, thread: ThreadId) -> Self {
        Self(Arc::new(Shared {
            context,
            database: database.clone(),
            running_callbacks: RwLock::new(0),
            thread,
        }))
    }

    /// # Safety
    /// This is a callback from a statement of the caller's.
    pub(super) unsafe fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Running<'a>(&'a RwLock<usize>);

        impl Drop for Running<'_> {
            fn drop(&mut self) {
                *self.0.write().unwrap_or_else(PoisonError::into_inner) -= 1;
            }
        }
        let running = Running(&self.0.running_callbacks);
        *running.0.write().unwrap_or_else(PoisonError::into_inner) += 1;
        work()
    }

    /// The callback cannot return before `read` has.
    pub fn read<T>(&self, read: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        let running = self.0.running_callbacks.read();
        let running = running.unwrap_or_else(PoisonError::into_inner);
        if *running == 0 {
            bail!("the calling statement has ended");
        }
        read(&self.0.context)
    }

    pub(super) fn database(&self) -> &Database {
        &self.0.database
    }

    /// Another connection to the caller's database.
    pub fn connect(&self) -> Result<Lease> {
        // SAFETY: the caller's connection keeps the instance alive.
        self.read(|_| unsafe { self.0.database.connect() })
    }

    /// Whether it is itself a connection from [`Self::connect`].
    pub fn is_leased(&self) -> Result<bool> {
        let id = self.read(|context| Ok(context.connection_id()))?;
        Ok(lock(&self.0.database.leased).contains(&id))
    }

    /// Whether DuckDB has handed this callback to one of its worker threads.
    pub fn is_on_worker(&self) -> bool {
        thread::current().id() != self.0.thread
    }

    /// Always false where connections are pooled.
    pub fn is_interrupted(&self) -> bool {
        let Access::Borrowed { interrupt_flag, .. } = self.0.database.access else {
            return false;
        };
        self.read(|context| Ok(interrupt_flag.is_set(context)))
            .unwrap_or(true)
    }

    /// On a release whose layout is not known, it seems to be in autocommit and to have only read.
    pub fn transaction(&self) -> Result<Transaction> {
        let fields = self.0.database.transaction_fields;
        self.read(|context| Ok(fields.map(|it| it.read(context)).unwrap_or_default()))
    }

    /// How many connections others have opened after `own`, if that is known.
    pub fn opened_since(&self, own: &Lease) -> Option<u64> {
        self.connect()
            .ok()?
            .others_before?
            .checked_sub(own.others_before?)
    }

    /// How many connections to its database are from [`Self::connect`].
    pub fn leases(&self) -> u64 {
        lock(&self.0.database.leased).len() as u64
    }
}
