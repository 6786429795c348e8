//! What a session keeps for the length of one transaction, and its guards against others.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use super::call::Session;
use super::facts::Facts;
use super::link::Link;
use crate::error::Result;
use crate::ffi::{Row, has_exact_versions};
use crate::sql::{Statement, TableName};

pub(super) struct Transaction {
    id: u64,
    /// The tables in which it has put no rows when it last tried.
    pub left_empty: HashSet<String>,
    pub deleted_from: HashSet<String>,
    pub facts: Facts,
    pub is_clock_stopped: bool,
    /// The databases whose rowids stay as they are, and the connections that see to it for those
    /// that it does not write.
    pub pinned: HashSet<String>,
    holders: Vec<Link>,
}

impl Default for Transaction {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            left_empty: HashSet::new(),
            deleted_from: HashSet::new(),
            facts: Facts::default(),
            is_clock_stopped: false,
            pinned: HashSet::new(),
            holders: vec![],
        }
    }
}

impl Session {
    /// Identifies the open transaction within this process.
    pub fn transaction_id(&self) -> u64 {
        self.transaction.borrow().id
    }

    /// [`Statement::PinRowids`], also in another database than the `own` that this transaction writes.
    pub fn pin_rowids(&self, table: &TableName, own: &str) -> Result<()> {
        let (pin, database) = (
            Statement::PinRowids(table.clone()),
            table.database.to_ascii_lowercase(),
        );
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

    /// How many connections to the database are the caller's or ours.
    pub fn known_connections(&self) -> u64 {
        self.caller.leases() + 1
    }
}
