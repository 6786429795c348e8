//! Our own connection for one call.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::Display;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use super::instance::Instance;
use super::link::{Link, no_thread};
use super::names::Macro;
use super::settings::Settings;
use super::state::Memo;
use super::state::{Profile, Transaction};
use crate::collection::{Recorder, Scratch};
use crate::error::{Error, Result};
use crate::ffi::{Caller, Outcome, Row, StandIn, catch};
use crate::sql::{Column, Query, TableName, join};

/// How often a waiting thread looks whether its caller was interrupted.
const POLL: Duration = Duration::from_millis(20);
/// The compiler recurses over parse trees. Pages that it never touches cost nothing.
const STACK_BYTES: usize = 32 << 20;
/// Scratch tables that are no longer needed are dropped once they pass either bound.
const SPENT_TABLES: usize = 64;
const SPENT_ROWS: u64 = 100_000;

type FollowUp = Box<dyn FnOnce(&Session) -> Result<()> + Send>;

pub struct Session {
    pub(super) instance: Arc<Instance>,
    pub(super) caller: Caller,
    pub(super) link: Link,
    pub(super) settings: RefCell<Settings>,
    pub(super) macros: OnceCell<Vec<Macro>>,
    pub(super) memo: RefCell<Memo>,
    /// A second connection, for statements that are expected to fail.
    pub(super) prober: OnceCell<Link>,
    /// The attached databases that are down.
    pub(super) unreachable: OnceCell<Vec<String>>,
    pub(super) transaction: RefCell<Transaction>,
    pub(super) profile: RefCell<Profile>,
    /// While there is one, steps are listed and not run.
    pub(super) recorder: RefCell<Option<Recorder>>,
    /// The tables that its last write has made.
    pub(super) made: RefCell<Vec<TableName>>,
    follow_up: RefCell<Option<FollowUp>>,
    warnings: RefCell<Vec<String>>,
    scratch_made: Cell<u64>,
    scratch_live: RefCell<Vec<Scratch>>,
    scratch_spent: RefCell<Vec<Scratch>>,
}

impl Session {
    pub(super) fn unconfigured(instance: &Arc<Instance>, caller: &Caller) -> Result<Self> {
        Ok(Self {
            instance: instance.clone(),
            caller: caller.clone(),
            link: Link::open(caller)?,
            settings: RefCell::default(),
            macros: OnceCell::new(),
            memo: RefCell::default(),
            prober: OnceCell::new(),
            unreachable: OnceCell::new(),
            transaction: RefCell::default(),
            profile: RefCell::new(Profile::start()),
            recorder: RefCell::default(),
            made: RefCell::default(),
            follow_up: RefCell::default(),
            warnings: RefCell::default(),
            scratch_made: Cell::new(0),
            scratch_live: RefCell::default(),
            scratch_spent: RefCell::default(),
        })
    }

    /// Runs `work` on a thread with a large stack, while this one passes on the caller's Ctrl-C.
    pub(super) fn supervise<T: Send>(
        &mut self,
        work: impl FnOnce(&Self) -> Result<T> + Send,
    ) -> Result<T> {
        let has_workers = self.link.setting("threads")?.is_some_and(|it| it != "1");
        let is_on_worker = has_workers && self.caller.is_on_worker();
        let _stand_in = is_on_worker.then(|| StandIn::start(&self.caller));
        let (caller, connection) = (self.caller.clone(), self.link.connection()?.interrupter());
        let (sender, receiver) = channel();
        thread::scope(|scope| {
            let worker = thread::Builder::new().stack_size(STACK_BYTES);
            worker
                .spawn_scoped(scope, move || sender.send(catch(|| work(self))).ok())
                .map_err(no_thread)?;
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(result) => return result,
                    Err(RecvTimeoutError::Disconnected) => bail!("the call ended without a result"),
                    Err(_) if caller.is_interrupted() => connection.interrupt(),
                    Err(_) => {}
                }
            }
        })
    }

    /// Identifies the database instance within this process. Never reused.
    pub fn instance(&self) -> u64 {
        self.instance.id
    }

    /// Adds to what the call's report says beside its reason.
    pub(super) fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        self.warnings.borrow().clone()
    }

    pub fn is_interrupted(&self) -> bool {
        self.caller.is_interrupted()
    }

    fn check_interrupt(&self) -> Result<()> {
        if self.is_interrupted() {
            bail!("interrupted");
        }
        Ok(())
    }

    pub(super) fn send(&self, sql: &str) -> Result<Outcome> {
        self.check_interrupt()?;
        self.link.run(sql)
    }

    /// For small results of text, INTEGER or wider, DOUBLE, BOOLEAN, TIMESTAMPTZ and their lists.
    pub fn query(&self, sql: &str) -> Result<Vec<Row>> {
        match self.list_reachable(sql)? {
            Some(rows) => Ok(rows),
            None => self.send(sql)?.rows(),
        }
    }

    /// The first row of a query that always has one.
    pub fn query_row(&self, sql: &str) -> Result<Row> {
        let row = self.query(sql)?.into_iter().next();
        row.ok_or_else(|| Error::new("a query returned no row"))
    }

    /// The texts in the first column of a query, without its NULLs.
    pub fn texts(&self, sql: &str) -> Result<Vec<String>> {
        let text = |row: &Row| row.text(0).map(Into::into);
        Ok(self.query(sql)?.iter().filter_map(text).collect())
    }

    /// The first of them.
    pub fn text(&self, sql: &str) -> Result<Option<String>> {
        Ok(self.texts(sql)?.into_iter().next())
    }

    pub fn has_rows(&self, relation: impl Display) -> Result<bool> {
        let first = format!("SELECT 1 FROM {relation} LIMIT 1");
        Ok(!self.query(&first)?.is_empty())
    }

    /// The number of rows of `relation`.
    pub fn count(&self, relation: impl Display) -> Result<u64> {
        let count = sql!("SELECT count(*) FROM {relation}");
        Ok(self.query_row(&count)?.count(0))
    }

    pub fn describe(&self, rows: &Query) -> Result<Vec<Column>> {
        self.query(&format!("DESCRIBE {}", rows.sql()))
            .map(described)
    }

    /// A name that no other temp table of this call has.
    pub fn scratch_name(&self) -> TableName {
        TableName::temp(self.scratch_made.replace(self.scratch_made.get() + 1))
    }

    /// Stores `rows` under a [`Self::scratch_name`].
    pub fn scratch_as(&self, name: TableName, rows: &Query) -> Result<Scratch> {
        self.link.connection()?.undo_later(|| drop_statement(&name));
        let rows = self.count_changes(&name.create(rows))?;
        let scratch = Scratch::new(name, rows);
        self.scratch_live.borrow_mut().push(scratch.clone());
        Ok(scratch)
    }

    /// Runs `work`, after which the scratch tables that it made may be dropped.
    pub fn scoped<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let spent = self.scratch_spent.take();
        if spent.len() > SPENT_TABLES || spent.iter().map(|s| s.rows).sum::<u64>() > SPENT_ROWS {
            let drops = spent.iter().map(|table| drop_statement(&table.name));
            self.execute(join(drops, "; "))?;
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
        self.refuse_nesting()?;
        assert!(
            !self.link.in_transaction(),
            "a write is a transaction of its own"
        );
        let _turn = loop {
            if let Some(turn) = self.instance.take_turn(POLL) {
                break turn;
            }
            self.check_interrupt()?;
            // The writer ahead may be held back by a checkpoint that waits for our caller.
            self.link.statement(|_| Ok(()))?;
        };
        self.profile.replace(Profile::start());
        self.made.take();
        let result = self.read(work);
        if let Some(follow_up) = self.follow_up.take().filter(|_| result.is_ok()) {
            // The call has committed, and so must not fail now.
            self.read(|| follow_up(self)).ok();
        }
        result
    }

    /// Has `work`, which only saves later calls some time, run in a transaction right after this write.
    pub fn follow_up(&self, work: impl FnOnce(&Self) -> Result<()> + Send + 'static) {
        self.follow_up.replace(Some(Box::new(work)));
    }

    /// Runs `work` on one snapshot: that of the open transaction, if there is one.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.link.in_transaction() {
            return work();
        }
        self.forget_memo();
        let work = || work().and_then(|value| self.check_interrupt().map(|()| value));
        let result = self.link.transaction(work);
        let facts = self.transaction.take().facts;
        result.inspect(|_| self.after_commit(facts).unwrap_or_default())
    }
}

/// The columns in the rows of a `DESCRIBE`.
pub(super) fn described(rows: Vec<Row>) -> Vec<Column> {
    let column = |row: &Row| Some(Column::new(row.text(0)?, row.text(1)?));
    rows.iter().filter_map(column).collect()
}

fn drop_statement(table: &TableName) -> String {
    format!("DROP TABLE IF EXISTS {table}")
}
