//! What a session keeps for the length of one transaction, and its guards against others.

use std::sync::atomic::{AtomicU64, Ordering};

use super::call::Session;
use super::link::Link;
use super::state::Memo;
use crate::error::Result;
use crate::ffi::{Row, has_exact_versions};
use crate::sql::{Statement, TableName, literal};

impl Session {
    /// Identifies the open transaction within this process.
    pub fn transaction_id(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        *(self.transaction.borrow().id).get_or_init(|| NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// [`Statement::PinRowids`], also in another database than the `own` that this transaction writes.
    pub fn pin_rowids(&self, table: &TableName, own: &str) -> Result<()> {
        let pin = Statement::PinRowids(table.clone());
        let database = table.database.to_ascii_lowercase();
        if database.eq_ignore_ascii_case(own) || self.is_recording() {
            return self.execute(pin).map(drop);
        } else if self.transaction.borrow_mut().pinned.insert(database) {
            let link = Link::open(&self.caller)?;
            link.begin()?;
            match link.run(&pin.to_string()) {
                Err(error) if error.message.contains("read-only") => {}
                outcome => outcome.map(|_| self.transaction.borrow_mut().holders.push(link))?,
            }
        }
        Ok(())
    }

    /// Reads or adds to the memo. Outside a transaction there is none.
    pub(super) fn with_memo<T>(&self, work: impl FnOnce(&mut Memo) -> Option<T>) -> Option<T> {
        let is_valid = self.link.in_transaction();
        is_valid.then(|| work(&mut self.memo.borrow_mut()))?
    }

    pub(super) fn forget_memo(&self) {
        self.memo.take();
    }

    /// The first row of `sql` over what is committed now, in a `database` that we have written to.
    pub fn query_latest(&self, database: &str, sql: &str) -> Result<Option<Row>> {
        let link = Link::beside(&self.caller, Some(database.into()))?;
        Ok(link.run(sql)?.rows()?.into_iter().next())
    }

    /// A number that is another after any `ALTER` or replacement of `table`, if there is such a one.
    pub fn version_of(&self, table: &TableName) -> Result<Option<usize>> {
        let entry = self.entry(&table.database, &table.schema, &table.name)?;
        Ok(entry.filter(|_| has_exact_versions()).map(|it| it.version))
    }

    /// Returns once no checkpoint of `database` is running. A commit that will checkpoint holds the
    /// lock that this pragma asks for from before others can see its rows.
    pub fn await_checkpoint(&self, database: &str) -> Result<()> {
        let pragma = sql!("FROM pragma_metadata_info({}) LIMIT 0", literal(database));
        self.query(&pragma).map(drop)
    }

    /// How many connections to the database are the caller's or ours.
    pub fn known_connections(&self) -> u64 {
        self.caller.leases() + 1
    }

    /// A `FROM` clause that has a row if there are more.
    pub fn other_connections(&self) -> String {
        let known = self.known_connections();
        sql!("FROM duckdb_connection_count() AS c(n) WHERE n > {known}")
    }
}
