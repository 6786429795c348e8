//! Facts about the DuckDB library that has loaded us.

use std::ptr;
use std::sync::LazyLock;

use libduckdb_sys as ffi;

use super::barrier::borrowed_text;

/// The release lines on which DuckDB's private layout is relied on.
const TESTED_RELEASES: [&str; 2] = ["v1.5.", "v2.0."];

pub fn version() -> String {
    // SAFETY: the version is a static string.
    unsafe { borrowed_text(ffi::duckdb_library_version()) }
}

pub fn is_duckdb_1() -> bool {
    version().starts_with("v1.")
}

pub fn is_tested_release() -> bool {
    static IS_TESTED: LazyLock<bool> = LazyLock::new(|| {
        TESTED_RELEASES
            .iter()
            .any(|line| version().starts_with(line))
    });
    *IS_TESTED
}

/// Each setting of DuckDB and of its core extensions, loaded or not, with the extension that
/// defines it.
pub fn known_settings() -> Vec<(String, Option<String>)> {
    // SAFETY: the index is in range, and both strings are static.
    unsafe {
        let setting = |index| {
            let (mut name, mut description) = (ptr::null(), ptr::null());
            ffi::duckdb_get_config_flag(index, &mut name, &mut description);
            // An extension's setting has only that extension's name as its description.
            let extension = Some(borrowed_text(description)).filter(|text| !text.contains(' '));
            (borrowed_text(name), extension)
        };
        (0..ffi::duckdb_config_count()).map(setting).collect()
    }
}

/// The names of the extension files that this process has loaded, ours among them.
#[cfg(target_os = "linux")]
pub fn extensions_in_process() -> Option<Vec<String>> {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" fn add(library: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the loader describes a library, and `to` is the list below.
        let (path, names) = unsafe {
            (
                borrowed_text((*library).dlpi_name),
                &mut *to.cast::<Vec<String>>(),
            )
        };
        let file = path.rsplit('/').next().unwrap_or_default();
        names.extend(file.strip_suffix(".duckdb_extension").map(String::from));
        0
    }
    let mut names = Vec::<String>::new();
    // SAFETY: the list outlives the iteration.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut names).cast()) };
    Some(names)
}

#[cfg(not(target_os = "linux"))]
pub fn extensions_in_process() -> Option<Vec<String>> {
    None
}
