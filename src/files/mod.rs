//! Files as bytes and names: which there are, whether one has changed, and whether it is whole.

mod cache;
mod cut_off;
mod hidden;
mod list;
mod readers;

pub use cache::{unaliased, uncached};
pub use cut_off::{BOM, first_byte, is_compressed, refuse_cut_off};
pub use hidden::without_hidden;
pub use list::{Listed, Local, can_clash, glob, is_remote, list};
pub use readers::{TextReader, refuse_cut_off_in};

use crate::sql::literal;

pub fn is_glob(path: &str) -> bool {
    path.contains(['*', '?', '['])
}

/// SQL that names just `file` to a reader, which takes any path for a glob.
pub fn exactly(file: &str) -> String {
    // A question mark in a URL starts its query.
    if file.starts_with("http://") || file.starts_with("https://") {
        return literal(file);
    }
    let escaped = file.replace('[', "[[]").replace('*', "[*]");
    literal(&escaped.replace('?', "[?]"))
}
