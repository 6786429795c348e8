//! Answers from DuckDB's catalog, which hold within a transaction until we change something.

use std::collections::HashMap;

use super::call::Session;
use super::names::SearchPath;
use super::shape::{Definition, Shape};
use crate::sql::TableName;

#[derive(Default)]
pub(super) struct Memo {
    pub shapes: HashMap<TableName, Shape>,
    /// By the oid of each table.
    pub definitions: HashMap<u64, Definition>,
    pub is_built_in: HashMap<(Vec<String>, SearchPath), bool>,
}

impl Session {
    /// Reads or adds to the memo. Outside a transaction there is none.
    pub(super) fn with_memo<T>(&self, work: impl FnOnce(&mut Memo) -> Option<T>) -> Option<T> {
        let is_valid = self.link.in_transaction();
        is_valid.then(|| work(&mut self.memo.borrow_mut()))?
    }

    pub(super) fn forget_memo(&self) {
        self.memo.take();
    }
}
