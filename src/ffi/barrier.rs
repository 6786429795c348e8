//! What may cross the boundary with C: strings, and errors in place of panics.

use std::ffi::{CStr, CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use libduckdb_sys as ffi;

use crate::error::{Error, Result};

/// Runs `work`, turning a panic into an error.
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(error!(
            "duckstring hit a bug, please report it: {}",
            text.unwrap_or("no details")
        ))
    })
}

/// Runs the body of a callback; a failure is a message ready for DuckDB.
pub fn guard<T>(work: impl FnOnce() -> Result<T>) -> Result<T, CString> {
    catch(work)
        .map_err(|error| CString::new(error.message.replace('\0', "\\0")).unwrap_or_default())
}

/// Locks data that no panic can leave half-changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives `value` to DuckDB, which returns it to [`free`].
pub fn boxed<T>(value: T) -> *mut c_void {
    Box::into_raw(Box::new(value)).cast()
}

pub unsafe extern "C" fn free<T>(value: *mut c_void) {
    // SAFETY: DuckDB hands back, once, what `boxed` made.
    let value = unsafe { Box::from_raw(value.cast::<T>()) };
    catch_unwind(AssertUnwindSafe(|| drop(value))).ok();
}

pub fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::new("a name or a query holds a NUL character"))
}

/// Copies a string that DuckDB keeps.
///
/// # Safety
/// `text` is null or NUL-terminated.
pub unsafe fn borrowed_text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// Copies and frees a string that DuckDB allocated for us.
///
/// # Safety
/// `text` is null, or NUL-terminated and ours to free.
pub unsafe fn owned_text(text: *mut c_char) -> String {
    unsafe {
        let copy = borrowed_text(text);
        ffi::duckdb_free(text.cast());
        copy
    }
}

/// Declares a wrapper that destroys a C API handle when dropped.
macro_rules! handle {
    ($name:ident, $raw:ident, $destroy:ident) => {
        pub struct $name(pub(super) ffi::$raw);

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: the wrapper is the handle's only owner, and DuckDB accepts null.
                unsafe { ffi::$destroy(&mut self.0) }
            }
        }
    };
}
pub(super) use handle;
