//! The sizes from which it pays to treat data as large.

/// Set this environment variable to have any data count as large, so that tests take those paths.
const ALL_IS_LARGE: &str = "DUCKSTRING_ALL_IS_LARGE";

pub fn is_all_large() -> bool {
    std::env::var_os(ALL_IS_LARGE).is_some()
}

/// A threshold of `rows`.
pub fn large(rows: u64) -> u64 {
    if is_all_large() { 0 } else { rows }
}
