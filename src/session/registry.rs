//! Where the functions that need a session are registered.

use std::sync::Arc;

use super::instance::Instance;
use crate::ffi;

pub struct Registry<'a> {
    pub(super) functions: &'a ffi::Registry,
    pub(super) instance: Arc<Instance>,
}

impl<'a> Registry<'a> {
    pub fn new(functions: &'a ffi::Registry) -> Self {
        Self {
            functions,
            instance: Arc::new(Instance::new()),
        }
    }
}
