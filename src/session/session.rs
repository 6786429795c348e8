//! Our own connection for one call.

use std::cell::{Cell, OnceCell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread::{self, ThreadId};
use std::time::Instant;

use super::barrier::catch;
use super::connection::{Connection, Outcome};
use super::context::Context;
use super::instance::{Instance, POLL, lock};
use super::macros::Macro;
use super::settings::Settings;
use super::stand_in::StandIn;
use super::value::Row;
use crate::error::{Error, Result, bail};
use crate::sql::{Column, TableName, join};

/// The compiler recurses over parse trees. Pages that it never touches cost nothing.
const STACK_BYTES: usize = 32 << 20;
/// Scratch tables that are no longer needed are dropped once they pass either bound.
const SPENT_TABLES: usize = 64;
const SPENT_ROWS: u64 = 100_000;

/// A temp table of the session.
#[derive(Clone, Debug)]
pub struct Scratch {
    /// Its name, ready for use in SQL.
    pub name: String,
    pub rows: u64,
}

impl Scratch {
    pub fn table(&self) -> TableName {
        TableName {
            database: "temp".into(),
            schema: "main".into(),
            name: self.name.rsplit('.').next().unwrap_or_default().into(),
        }
    }
}

pub struct Session {
    pub(super) instance: Arc<Instance>,
    pub(super) caller: Arc<Context>,
    pub(super) connection: ManuallyDrop<Arc<Connection>>,
    pub(super) context: Context,
    pub(super) settings: RefCell<Settings>,
    pub(super) macros: OnceCell<Vec<Macro>>,
    /// A second connection, for statements that are expected to fail.
    pub(super) prober: OnceCell<Connection>,
    in_transaction: Cell<bool>,
    scratch_made: Cell<u64>,
    scratch_live: RefCell<Vec<Scratch>>,
    scratch_spent: RefCell<Vec<Scratch>>,
}

impl Session {
    /// Connects with the settings of `caller`, which must outlive the session.
    pub(super) fn open(instance: &Arc<Instance>, caller: &Arc<Context>) -> Result<Self> {
        let connection = instance.connect()?;
        let session = Self {
            instance: instance.clone(),
            caller: caller.clone(),
            context: connection.context(),
            connection: ManuallyDrop::new(Arc::new(connection)),
            settings: RefCell::default(),
            macros: OnceCell::new(),
            prober: OnceCell::new(),
            in_transaction: Cell::new(false),
            scratch_made: Cell::new(0),
            scratch_live: RefCell::default(),
            scratch_spent: RefCell::default(),
        };
        lock(&instance.sessions).insert(session.context.connection_id());
        session.adopt_callers_settings()?;
        Ok(session)
    }

    /// Runs `work` on a thread with a large stack, while this one passes on the caller's Ctrl-C.
    pub(super) fn supervise<T: Send>(
        &mut self,
        callers_thread: ThreadId,
        work: impl FnOnce(&Self) -> Result<T> + Send,
    ) -> Result<T> {
        let is_on_worker = thread::current().id() != callers_thread
            && self
                .context
                .setting("threads")
                .is_some_and(|count| count != "1");
        let _stand_in = is_on_worker.then(|| StandIn::start(&self.instance));
        let (instance, caller) = (self.instance.clone(), self.caller.clone());
        let connection = Arc::clone(&self.connection);
        let (sender, receiver) = channel();
        thread::scope(|scope| {
            let worker = thread::Builder::new().stack_size(STACK_BYTES);
            worker
                .spawn_scoped(scope, move || sender.send(catch(|| work(self))).ok())
                .map_err(|error| Error::new(format!("could not start a thread: {error}")))?;
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(result) => return result,
                    Err(RecvTimeoutError::Disconnected) => bail!("the call ended without a result"),
                    Err(_) if instance.is_interrupted(&caller) => connection.interrupt(),
                    Err(_) => {}
                }
            }
        })
    }

    /// Identifies the database instance within this process. Never reused.
    pub fn instance(&self) -> u64 {
        self.instance.id
    }

    fn run(&self, sql: &str) -> Result<Outcome> {
        if self.instance.is_interrupted(&self.caller) {
            bail!("interrupted");
        }
        let started = Instant::now();
        let outcome = self.connection.run(sql);
        trace(sql, started);
        outcome
    }

    /// Returns the number of rows changed.
    pub fn execute(&self, sql: &str) -> Result<u64> {
        Ok(self.run(sql)?.rows_changed()?.unwrap_or(0))
    }

    /// For small results of text, INTEGER or wider, DOUBLE, BOOLEAN, TIMESTAMPTZ and their lists.
    pub fn query(&self, sql: &str) -> Result<Vec<Row>> {
        self.run(sql)?.rows()
    }

    /// The first row of a query that always has one.
    pub fn query_row(&self, sql: &str) -> Result<Row> {
        let row = self.query(sql)?.into_iter().next();
        row.ok_or_else(|| Error::new("a query returned no row"))
    }

    pub fn describe(&self, select: &str) -> Result<Vec<Column>> {
        self.query(&format!("DESCRIBE {select}")).map(described)
    }

    /// Stores the rows of `select` until the innermost [`Self::scoped`] ends, or else the call.
    pub fn scratch(&self, select: &str) -> Result<Scratch> {
        let number = self.scratch_made.replace(self.scratch_made.get() + 1);
        let name = format!("temp.main._duckstring_scratch_{number}");
        let created = self.run(&format!("CREATE TEMP TABLE {name} AS {select}"))?;
        // DuckDB runs a PIVOT as several statements, and the count of the last is lost.
        let rows = match created.rows_changed()? {
            Some(rows) => rows,
            None => self
                .query_row(&format!("SELECT count(*) FROM {name}"))?
                .count(0),
        };
        let scratch = Scratch { name, rows };
        self.scratch_live.borrow_mut().push(scratch.clone());
        Ok(scratch)
    }

    /// Runs `work`, after which the scratch tables that it made may be dropped.
    pub fn scoped<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let spent = self.scratch_spent.take();
        if spent.len() > SPENT_TABLES || spent.iter().map(|s| s.rows).sum::<u64>() > SPENT_ROWS {
            self.execute(&drop_statements(&spent))?;
        } else {
            self.scratch_spent.replace(spent);
        }
        let outer = self.scratch_live.borrow().len();
        let result = work();
        let mut live = self.scratch_live.borrow_mut();
        let outer = outer.min(live.len());
        self.scratch_spent.borrow_mut().extend(live.drain(outer..));
        result
    }

    /// Runs `work` in one transaction, while no other writer of this instance runs.
    pub fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let nested = lock(&self.instance.sessions).contains(&self.caller.connection_id());
        if nested || self.in_transaction.get() {
            bail!(
                "a writer cannot run inside the source of another call; call it on its own first"
            );
        }
        let _turn = self.instance.take_turn(&self.caller)?;
        self.read(work)
    }

    /// Runs `work` on one snapshot: that of the open transaction, if there is one.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.in_transaction.get() {
            return work();
        }
        self.begin()?;
        let result = catch(work).and_then(|value| self.execute("COMMIT").map(|_| value));
        if result.is_err() {
            roll_back(&self.connection);
        }
        self.in_transaction.set(false);
        result
    }

    /// Opens a transaction, which ends with the session unless it is committed.
    pub(super) fn begin(&self) -> Result<()> {
        self.execute("BEGIN")?;
        self.in_transaction.set(true);
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        lock(&self.instance.sessions).remove(&self.context.connection_id());
        if let Some(prober) = self.prober.take() {
            lock(&self.instance.sessions).remove(&prober.context().connection_id());
            self.instance.release(prober, |_| ());
        }
        // SAFETY: the field is not used again.
        let connection = unsafe { ManuallyDrop::take(&mut self.connection) };
        if let Some(connection) = Arc::into_inner(connection) {
            self.instance.release(connection, |connection| {
                roll_back(connection);
                let scratch = [self.scratch_live.take(), self.scratch_spent.take()].concat();
                connection.run(&drop_statements(&scratch)).ok();
            });
        }
    }
}

/// The columns in the rows of a `DESCRIBE`.
pub(super) fn described(rows: Vec<Row>) -> Vec<Column> {
    let column = |row: &Row| Some(Column::new(row.text(0)?, row.text(1)?));
    rows.iter().filter_map(column).collect()
}

/// Fails harmlessly when a failed COMMIT has already ended the transaction.
fn roll_back(connection: &Connection) {
    connection.run("ROLLBACK").ok();
}

fn drop_statements(tables: &[Scratch]) -> String {
    let statement = |table: &Scratch| format!("DROP TABLE IF EXISTS {}", table.name);
    join(tables.iter().map(statement), "; ")
}

/// Prints each statement and its time when the environment variable `DUCKSTRING_TRACE` is set.
fn trace(sql: &str, started: Instant) {
    static ENABLED: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var_os("DUCKSTRING_TRACE").is_some());
    if *ENABLED {
        eprintln!("{:8.2} ms  {sql}", started.elapsed().as_secs_f64() * 1e3);
    }
}
