//! What the sessions on one database instance share.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::state::{Lap, Watch};
use crate::cache::Cache;
use crate::ffi::lock;

#[derive(Default)]
pub struct Instance {
    pub id: u64,
    writing: Mutex<bool>,
    turn_ended: Condvar,
    pub default_database: Mutex<Option<String>>,
    /// The stored spelling of each (database, schema), by its lower case.
    pub spellings: Mutex<HashMap<(String, String), (String, String)>>,
    /// The collations of the tables found to be marked, by each one's version and description.
    pub marked: Cache<String, String>,
    /// The collations of any table, by its oid and exact version.
    pub collations: Cache<(u64, usize), String>,
    /// The versions of the catalog entries that our calls dropped last.
    pub dropped: Mutex<VecDeque<usize>>,
    pub extension_settings: Mutex<Option<ExtensionSettings>>,
    /// By database.
    pub watches: Mutex<HashMap<String, Watch>>,
    /// The latest commits first.
    pub commits: Mutex<VecDeque<(String, Lap)>>,
}

pub struct ExtensionSettings {
    pub names: Arc<[String]>,
    /// The extensions that the process had when the names were listed.
    pub extensions: Option<Vec<String>>,
}

impl Instance {
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            ..Self::default()
        }
    }

    /// `None` if another writer is still running after `patience`.
    pub fn take_turn(&self, patience: Duration) -> Option<Turn<'_>> {
        let turn_ended = &self.turn_ended;
        let woken = turn_ended.wait_timeout_while(lock(&self.writing), patience, |taken| *taken);
        let mut writing = woken.unwrap_or_else(PoisonError::into_inner).0;
        (!std::mem::replace(&mut *writing, true)).then(|| Turn(self))
    }
}

/// The right to write, until dropped.
pub struct Turn<'a>(&'a Instance);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *lock(&self.0.writing) = false;
        self.0.turn_ended.notify_one();
    }
}
