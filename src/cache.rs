//! What is worth remembering between calls, within a bound.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// It forgets everything when it is full.
pub struct Cache<K, V> {
    entries: Mutex<BTreeMap<K, V>>,
    capacity: usize,
}

impl<K: Ord, V: Clone> Cache<K, V> {
    pub const fn new(capacity: usize) -> Self {
        Self {
            entries: Mutex::new(BTreeMap::new()),
            capacity,
        }
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<K, V>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries().get(key).cloned()
    }

    pub fn insert(&self, key: K, value: V) {
        let mut entries = self.entries();
        if entries.len() >= self.capacity {
            entries.clear();
        }
        entries.insert(key, value);
    }
}

impl<K: Ord, V: Clone> Default for Cache<K, V> {
    fn default() -> Self {
        Self::new(1024)
    }
}
