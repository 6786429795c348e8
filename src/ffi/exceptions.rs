//! Turns the C++ exceptions that some functions of the C API let out into errors.
//!
//! `libduckdb-sys` declares every function as unable to unwind, so these few are called through
//! pointers of our own.

use std::ffi::{c_char, c_void};
use std::mem;
use std::sync::OnceLock;

use libduckdb_sys as ffi;

use super::barrier::borrowed_text;
use crate::error::{Error, Result};

unsafe extern "C-unwind" {
    fn duckstring_try(
        work: unsafe extern "C-unwind" fn(*mut c_void),
        work_data: *mut c_void,
        fail: unsafe extern "C" fn(*mut c_void, *const c_char),
        fail_data: *mut c_void,
    );
}

/// Only the functions that [`remember`] names are set.
pub static THROWING: OnceLock<ffi::duckdb_ext_api_v1> = OnceLock::new();

/// # Safety
/// `api` is the table of functions that DuckDB gave at `LOAD`.
pub unsafe fn remember(api: *const ffi::duckdb_ext_api_v1) {
    macro_rules! only {
        ($($name:ident),*) => {
            // SAFETY: all zeroes is a table with no functions.
            unsafe { ffi::duckdb_ext_api_v1 { $($name: (*api).$name,)* ..mem::zeroed() } }
        };
    }
    THROWING.get_or_init(|| {
        only!(
            duckdb_catalog_get_entry,
            duckdb_client_context_get_catalog,
            duckdb_client_context_get_config_option,
            duckdb_copy_function_bind_get_options,
            duckdb_execute_n_tasks_state,
            duckdb_get_varchar,
            duckdb_list_vector_reserve,
            duckdb_query,
            duckdb_vector_assign_string_element_len,
            duckdb_vector_reference_vector
        )
    });
}

/// Calls one of the functions in [`THROWING`], and gives a `Result`.
macro_rules! attempt {
    ($name:ident($($argument:expr),*)) => {{
        use $crate::ffi::exceptions::{MayUnwind, THROWING, caught};
        let function = THROWING.get().and_then(|api| api.$name);
        let function = function.expect(stringify!($name)).may_unwind();
        caught(|| function($($argument),*))
    }};
}
pub(super) use attempt;

pub trait MayUnwind {
    type Pointer;

    fn may_unwind(self) -> Self::Pointer;
}

macro_rules! may_unwind {
    ($(($($parameter:ident),*))*) => {$(
        impl<R, $($parameter),*> MayUnwind for unsafe extern "C" fn($($parameter),*) -> R {
            type Pointer = unsafe extern "C-unwind" fn($($parameter),*) -> R;

            fn may_unwind(self) -> Self::Pointer {
                // SAFETY: the two conventions differ only in whether they allow unwinding.
                unsafe { mem::transmute::<Self, Self::Pointer>(self) }
            }
        }
    )*};
}
may_unwind!((A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));

pub fn caught<T>(mut call: impl FnMut() -> T) -> Result<T> {
    unsafe extern "C-unwind" fn run(work: *mut c_void) {
        unsafe { (*work.cast::<&mut dyn FnMut()>())() }
    }
    unsafe extern "C" fn fail(thrown: *mut c_void, what: *const c_char) {
        unsafe { *thrown.cast::<String>() = borrowed_text(what) }
    }

    let (mut returned, mut thrown) = (None, String::new());
    let mut work: &mut dyn FnMut() = &mut || returned = Some(call());
    // SAFETY: each callback is given the type that it expects, alive for the call.
    unsafe { duckstring_try(run, (&raw mut work).cast(), fail, (&raw mut thrown).cast()) };
    returned.ok_or_else(|| Error::new(readable(&thrown)))
}

/// DuckDB's own exceptions describe themselves in JSON.
fn readable(thrown: &str) -> String {
    let fields: serde_json::Value = serde_json::from_str(thrown).unwrap_or_default();
    let [kind, message] = ["exception_type", "exception_message"].map(|key| fields[key].as_str());
    match kind.zip(message) {
        Some((kind, message)) => format!("{kind} Error: {message}"),
        None => thrown.into(),
    }
}
