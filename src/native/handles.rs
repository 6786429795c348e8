//! Values that a statement can name by a number, for as long as their owner keeps them.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::ffi::{Vector, lock};

pub struct Handles<T>(Mutex<BTreeMap<i64, Arc<T>>>);

pub struct Handle<T: 'static> {
    pub number: i64,
    value: Arc<T>,
    open: &'static Handles<T>,
}

impl<T> Handles<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn open(&'static self, value: T) -> Result<Handle<T>> {
        let random = getrandom::u64().map_err(|e| error!("no random numbers: {e}"))?;
        let (number, value) = ((random >> 1) as i64, Arc::new(value));
        lock(&self.0).insert(number, value.clone());
        Ok(Handle {
            number,
            value,
            open: self,
        })
    }

    /// The value that the first row of `numbers` names.
    pub fn named(&self, numbers: &Vector) -> Result<Arc<T>> {
        let value = numbers
            .bigint(0)
            .and_then(|n| lock(&self.0).get(&n).cloned());
        value.ok_or_else(|| Error::new("there is no such set of rows"))
    }
}

impl<T> Deref for Handle<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        lock(&self.open.0).remove(&self.number);
    }
}
