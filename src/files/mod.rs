//! Files as bytes and names: which there are, whether one has changed, and whether it is whole.

mod cache;
mod cut_off;
mod hidden;
pub mod hive;
mod list;
mod listings;
mod readers;
mod set;

pub use cache::{unaliased, uncached};
pub use cut_off::{
    BOM, TextReader, can_reread, decompressed, first_byte, is_compressed, refuse_cut_off,
};
pub use hidden::without_hidden;
pub use list::{Listed, Local, can_clash, glob, is_remote, list};
pub use listings::{Listings, digest_of};
pub use readers::refuse_cut_off_in;
pub use set::FileSet;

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
    literal(&escaped(file))
}

/// The glob that matches just `path`.
pub fn escaped(path: &str) -> String {
    let escaped = path.replace('[', "[[]").replace('*', "[*]");
    escaped.replace('?', "[?]")
}
