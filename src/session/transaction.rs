//! What a session keeps for the length of one transaction, and its guards against others.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

use super::call::Session;
use super::facts::Facts;
use super::link::Link;
use crate::error::Result;
use crate::ffi::{Row, has_exact_versions};
use crate::sql::TableName;

pub(super) struct Transaction {
    id: u64,
    /// The tables in which it has put no rows when it last tried.
    pub left_empty: HashSet<String>,
    pub deleted_from: HashSet<String>,
    pub facts: Facts,
    /// The databases whose rowids stay as they are, with the connection that sees to it if that
    /// is another.
    pinned: HashMap<String, Option<Link>>,
}

impl Default for Transaction {
    fn default() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            left_empty: HashSet::new(),
            deleted_from: HashSet::new(),
            facts: Facts::default(),
            pinned: HashMap::new(),
        }
    }
}

impl Session {
    /// Identifies the open transaction within this process.
    pub fn transaction_id(&self) -> u64 {
        self.transaction.borrow().id
    }

    /// Keeps checkpoints from renumbering the rows of `table`'s database until this transaction
    /// ends. Any `DELETE` does that, but a transaction writes only one database, its `own`.
    pub fn pin_rowids(&self, table: &TableName, own: &str) -> Result<()> {
        let database = table.database.to_ascii_lowercase();
        if self.transaction.borrow().pinned.contains_key(&database) {
            return Ok(());
        }
        let (delete, mut holder) = (format!("DELETE FROM {table} WHERE false"), None);
        if database.eq_ignore_ascii_case(own) {
            self.run(&delete)?;
        } else {
            let link = Link::open(&self.caller)?;
            link.begin()?;
            match link.run(&delete) {
                Err(error) if error.message.contains("read-only") => {}
                outcome => holder = outcome.map(|_| Some(link))?,
            }
        }
        self.transaction
            .borrow_mut()
            .pinned
            .insert(database, holder);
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
