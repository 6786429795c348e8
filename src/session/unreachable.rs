//! Keeps an attached database that is down from failing the calls that do not read it.
//!
//! `duckdb_tables()` and the like open every attached database, whatever is asked of them.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::call::Session;
use super::link::Link;
use super::names::DEFAULT_SCHEMA;
use crate::error::Result;
use crate::ffi::{Row, extensions_in_process, lock};

const LISTINGS: [&str; 7] = [
    "duckdb_columns()",
    "duckdb_constraints()",
    "duckdb_functions()",
    "duckdb_indexes()",
    "duckdb_schemas()",
    "duckdb_tables()",
    "duckdb_views()",
];

/// Another call may be hiding one of these just when this one lists the databases.
static EVER_DOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

impl Session {
    /// The rows of `sql`, if it is a listing that a database which is down would fail.
    pub(super) fn list_reachable(&self, sql: &str) -> Result<Option<Vec<Row>>> {
        if !LISTINGS.iter().any(|listing| sql.contains(listing)) {
            return Ok(None);
        }
        let down = match self.unreachable.get() {
            Some(down) => down,
            None => {
                let down = self.find_unreachable()?;
                self.unreachable.get_or_init(|| down)
            }
        };
        if down.is_empty() {
            return Ok(None);
        }
        let list = || self.link.connection()?.run_without(down, sql)?.rows();
        self.link.transaction(list).map(Some)
    }

    fn find_unreachable(&self) -> Result<Vec<String>> {
        // Only another extension attaches such a database.
        if extensions_in_process().is_some_and(|all| all.len() == 1) {
            return Ok(vec![]);
        }
        let foreign = self.texts(qualified!(
            "SELECT database_name FROM duckdb_databases() WHERE type <> 'duckdb'"
        ))?;
        let mut names = lock(&EVER_DOWN).clone();
        names.extend(foreign);
        if names.is_empty() {
            return Ok(vec![]);
        }
        let link = Link::open(&self.caller)?;
        link.begin()?;
        let connection = link.connection()?;
        let context = connection.context();
        let look_into = |name| context.foreign_entry(name, DEFAULT_SCHEMA, "_");
        let down = Vec::from_iter(names.iter().filter(|it| look_into(it).is_err()).cloned());
        lock(&EVER_DOWN).extend(down.clone());
        Ok(down)
    }
}
