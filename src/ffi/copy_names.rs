//! The names of the columns that a `COPY` is given.
//!
//! The C API passes them to a format's bind and has no getter for them. So this module relies on
//! two layouts that it does not promise, and only on the DuckDB releases that the tests cover:
//!
//! - The bind info's fourth word points to the `vector` of names, each a `std::string`.
//! - The global init info's third word points to the path, also a `std::string`. Lending each name
//!   to the path's getter has DuckDB read it, whichever C++ library it was built with.

use libduckdb_sys as ffi;

use super::barrier::borrowed_text;
use super::library::is_tested_release;

const NAMES_WORD: usize = 3;
/// In libc++, and in libstdc++ and Microsoft's library.
const STRING_SIZES: [usize; 2] = [24, 32];

/// # Safety
/// `info` is live and has `count` columns.
pub unsafe fn column_names(
    info: ffi::duckdb_copy_function_bind_info,
    count: usize,
) -> Option<Vec<String>> {
    if !is_tested_release() {
        return None;
    }
    unsafe {
        let [begin, end] = **info.cast::<*const [usize; 2]>().add(NAMES_WORD);
        let size = STRING_SIZES
            .into_iter()
            .find(|size| end.wrapping_sub(begin) == size * count)?;
        let name = |column| {
            let mut lent = [0, 0, begin + column * size];
            borrowed_text(ffi::duckdb_copy_function_global_init_get_file_path(
                lent.as_mut_ptr().cast(),
            ))
        };
        Some((0..count).map(name).collect())
    }
}
