//! The entry point. It is our own because [`Instance`] needs the raw database handle.

use std::sync::Arc;

use duckdb::ffi;

use super::barrier::guard;
use super::connection::Connection;
use super::instance::Instance;
use crate::error::{Error, Result};

/// The oldest C API that has every function we call.
const API_VERSION: &str = "v1.5.6";

/// Where functions are registered while the extension loads.
pub struct Registry {
    pub(super) connection: ffi::duckdb_connection,
    pub(super) instance: Arc<Instance>,
}

/// # Safety
/// Only DuckDB calls this, on `LOAD`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn duckstring_init_c_api(
    info: ffi::duckdb_extension_info,
    access: *const ffi::duckdb_extension_access,
) -> bool {
    // SAFETY: `info` and `access` are valid for the length of this call.
    unsafe {
        guard(|| load(info, access)).unwrap_or_else(|message| {
            if let Some(set_error) = (*access).set_error {
                set_error(info, message.as_ptr());
            }
            false
        })
    }
}

/// Returns false when DuckDB has refused us and already knows why.
unsafe fn load(
    info: ffi::duckdb_extension_info,
    access: *const ffi::duckdb_extension_access,
) -> Result<bool> {
    unsafe {
        if !ffi::duckdb_rs_extension_api_init(info, access, API_VERSION).map_err(Error::new)? {
            return Ok(false);
        }
        let database = (*access).get_database.map(|get| get(info));
        let Some(database) = database.filter(|database| !database.is_null()) else {
            return Ok(false);
        };
        let connection = Connection::open(*database)?;
        crate::register(&Registry {
            connection: connection.raw(),
            instance: Arc::new(Instance::new(*database)?),
        })?;
    }
    Ok(true)
}
