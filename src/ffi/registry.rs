//! The entry point, and where functions are registered while the extension loads.

use std::ffi::CStr;
use std::sync::Arc;

use libduckdb_sys as ffi;

use super::barrier::{c_string, guard};
use super::connection::Connection;
use super::database::Database;
use super::exceptions;
use crate::error::{Error, Result};

/// The oldest C API that has every function we call.
const API_VERSION: &str = "v1.5.6";

pub type Info = ffi::duckdb_extension_info;
pub type Access = *const ffi::duckdb_extension_access;

pub struct Registry {
    connection: Connection,
    pub(super) database: Arc<Database>,
}

impl Registry {
    /// # Safety
    /// `function` is live, and `register` is the C API's function for its kind.
    pub(super) unsafe fn register<F>(
        &self,
        name: &CStr,
        register: unsafe fn(ffi::duckdb_connection, F) -> ffi::duckdb_state,
        function: F,
    ) -> Result<()> {
        if unsafe { register(self.connection.raw(), function) } != ffi::DuckDBSuccess {
            bail!("could not register {name:?}");
        }
        Ok(())
    }
}

/// Exports the function `$symbol`, which DuckDB calls on `LOAD`.
macro_rules! entry_point {
    ($symbol:ident, $register:expr) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol(info: $crate::ffi::Info, access: $crate::ffi::Access) -> bool {
            unsafe { $crate::ffi::load(info, access, $register) }
        }
    };
}
pub(crate) use entry_point;

/// # Safety
/// `info` and `access` are those of a `LOAD` in progress.
pub unsafe fn load(info: Info, access: Access, register: fn(&Registry) -> Result<()>) -> bool {
    // Kept as text in the binary, where the tests on an older DuckDB rewrite it.
    let version = std::hint::black_box(API_VERSION);
    // False without an error means that DuckDB has refused us and already knows why.
    let work = || unsafe {
        if !ffi::duckdb_rs_extension_api_init(info, access, version).map_err(Error::new)? {
            return Ok(false);
        }
        let (Some(get_api), Some(get_database)) = ((*access).get_api, (*access).get_database)
        else {
            return Ok(false);
        };
        exceptions::remember(get_api(info, c_string(version)?.as_ptr()).cast());
        let Some(&database) = get_database(info).as_ref() else {
            return Ok(false);
        };
        register(&Registry {
            connection: Connection::open(database)?,
            database: Arc::new(Database::new(database)?),
        })?;
        Ok(true)
    };
    guard(work).unwrap_or_else(|message| unsafe {
        if let Some(set_error) = (*access).set_error {
            set_error(info, message.as_ptr());
        }
        false
    })
}
