//! Carries the settings that extensions define, such as an object store's credentials.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::LazyLock;

use duckdb::ffi;

use super::connection::Connection;
use super::session::Session;
use crate::error::Result;
use crate::sql::{ident, literal};

/// DuckDB describes the setting of an extension by that extension's name alone.
static NAMES: LazyLock<Vec<CString>> = LazyLock::new(|| {
    // SAFETY: the index is in range, and both strings are static.
    let flag = |index| unsafe {
        let (mut name, mut description) = (ptr::null(), ptr::null());
        let found = ffi::duckdb_get_config_flag(index, &mut name, &mut description);
        (found == ffi::DuckDBSuccess && !CStr::from_ptr(description).to_bytes().contains(&b' '))
            .then(|| CStr::from_ptr(name).into())
    };
    // SAFETY: it takes no arguments.
    (0..unsafe { ffi::duckdb_config_count() })
        .filter_map(flag)
        .collect()
});

impl Session {
    pub(super) fn carry_extension_settings(&self, connection: &Connection) -> Result<()> {
        let context = connection.context();
        for name in NAMES.iter() {
            let Some(value) = self.caller.own_setting(name) else {
                continue;
            };
            let name = name.to_string_lossy();
            if context.setting(&name).as_ref() == Some(&value) {
                continue;
            }
            match connection.run(&format!(
                "SET SESSION {} = {}",
                ident(&name),
                literal(&value)
            )) {
                Err(error) if !error.message.contains("locked") => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
