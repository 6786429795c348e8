//! A connection beside the caller's, whose transactions never wait for the caller's to end.
//!
//! `FORCE CHECKPOINT` waits for every transaction that has written, and meanwhile no other can
//! start, nor be interrupted. So when the caller has written, ours start on a thread that can be
//! left behind.

use std::cell::{Cell, Ref, RefCell};
use std::sync::LazyLock;
use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

use super::names::DEFAULT_SCHEMA;
use crate::error::{Error, Result};
use crate::ffi::{Caller, Lease, Outcome, catch};

/// A transaction that nothing holds back starts in microseconds.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Link {
    /// Empty once it was left behind.
    connection: RefCell<Option<Lease>>,
    in_transaction: Cell<bool>,
    /// The database in which a transaction that outlasts ours has written.
    written: Option<String>,
}

impl Link {
    pub fn open(caller: &Caller) -> Result<Self> {
        Self::beside(caller, caller.transaction()?.written)
    }

    /// For use while a transaction that has `written` to a database waits for it.
    pub fn beside(caller: &Caller, written: Option<String>) -> Result<Self> {
        let link = Self {
            connection: RefCell::new(Some(caller.connect()?)),
            in_transaction: Cell::new(false),
            written,
        };
        link.distrust_caches()?;
        Ok(link)
    }

    /// For what starts no transaction. It must not be held while one starts.
    pub fn connection(&self) -> Result<Ref<'_, Lease>> {
        Ref::filter_map(self.connection.borrow(), Option::as_ref).map_err(|_| held_back())
    }

    pub fn into_connection(self) -> Result<Lease> {
        self.connection.into_inner().ok_or_else(held_back)
    }

    pub fn setting(&self, name: &str) -> Result<Option<String>> {
        self.connection()?.context().setting(name)
    }

    pub fn in_transaction(&self) -> bool {
        self.in_transaction.get()
    }

    /// Lends the connection for a statement, which may start a transaction of its own.
    pub fn statement<T>(&self, work: impl FnOnce(&Lease) -> Result<T>) -> Result<T> {
        let work = || work(&*self.connection()?);
        match self.written {
            Some(_) => self.transaction(work),
            None => work(),
        }
    }

    pub fn run(&self, sql: &str) -> Result<Outcome> {
        self.statement(|connection| trace(sql, || connection.run(sql)))
    }

    /// Runs `work` in the open transaction, or else in one that commits if it succeeds.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.in_transaction.get() {
            return work();
        }
        let result = self.begin().and_then(|()| catch(work));
        let result = result.and_then(|value| self.run("COMMIT").map(|_| value));
        if let (Err(_), Ok(connection)) = (&result, self.connection()) {
            // It fails harmlessly when a failed COMMIT has already ended the transaction.
            connection.run("ROLLBACK").ok();
        }
        self.in_transaction.set(false);
        result
    }

    /// Opens a transaction, which ends with the connection unless it is committed.
    pub fn begin(&self) -> Result<()> {
        self.in_transaction.set(true);
        let Some(database) = self.written.clone() else {
            return self.run("BEGIN").map(drop);
        };
        let connection = self.connection.take().ok_or_else(held_back)?;
        let (sender, receiver) = channel();
        let start = move || {
            let begun = connection.run("BEGIN").and_then(|_| {
                let context = connection.context();
                context.entry(&database, DEFAULT_SCHEMA, "_").map(drop)
            });
            sender.send((connection, begun)).ok();
        };
        thread::Builder::new().spawn(start).map_err(no_thread)?;
        let (connection, begun) = receiver.recv_timeout(PATIENCE).map_err(|_| held_back())?;
        self.connection.replace(Some(connection));
        begun
    }
}

fn held_back() -> Error {
    Error::new(
        "a FORCE CHECKPOINT on another connection is waiting for open transactions such as yours, \
         and lets no call start meanwhile; COMMIT or ROLLBACK, and call again",
    )
}

pub fn no_thread(error: std::io::Error) -> Error {
    error!("could not start a thread: {error}")
}

/// Prints each statement and its time when the environment variable `DUCKSTRING_TRACE` is set.
fn trace<T>(sql: &str, run: impl FnOnce() -> T) -> T {
    static ENABLED: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("DUCKSTRING_TRACE").is_some());
    let started = Instant::now();
    let outcome = run();
    if *ENABLED {
        eprintln!("{:8.2} ms  {sql}", started.elapsed().as_secs_f64() * 1e3);
    }
    outcome
}
