//! DuckDB caches the footer of a Parquet file by its path and time, so it would read a file that
//! was replaced by `cp -p` with the old one's statistics. Such a file is read under an alias.

use std::collections::{HashMap, HashSet};

use super::Local;
use crate::error::Result;
use crate::session::Session;
use crate::session::is_duckdb_1;

/// SQL for the name of the file that was read under the path in `column`.
pub fn unaliased(column: &str) -> String {
    sql!(r"regexp_replace({column}, '(\.//?){{32}}([^/]*)$', '\2')")
}

/// For each of `files` whose cached bytes may be another file's, a path that DuckDB has not cached.
pub fn uncached<'a>(
    session: &Session,
    files: impl IntoIterator<Item = &'a str>,
) -> Result<HashMap<&'a str, String>> {
    let is_on = |name| -> Result<_> { Ok(session.setting(name)?.as_deref() == Some("true")) };
    let keeps_footers = is_on("parquet_metadata_cache")?;
    if !keeps_footers && !is_duckdb_1() && !is_on("cache_local_files")? {
        return Ok(HashMap::new());
    }
    let aliased = |name| {
        let file = Local::of(name).filter(Local::is_backdated)?;
        Some((name, alias(name, file.version())))
    };
    let mut aliases = HashMap::from_iter(files.into_iter().filter_map(aliased));
    if !keeps_footers && !aliases.is_empty() {
        let sql = qualified!("SELECT DISTINCT path FROM duckdb_external_file_cache()");
        let cached = HashSet::<_>::from_iter(session.texts(sql)?);
        aliases.retain(|name, _| cached.contains(*name));
    }
    Ok(aliases)
}

/// Spells 32 bits of `version` in steps that stay in the file's folder.
fn alias(name: &str, version: u128) -> String {
    let (folder, file) = name.split_at(name.rfind('/').map_or(0, |at| at + 1));
    let steps = (0..32).map(|bit| ["./", ".//"][(version >> bit) as usize & 1]);
    format!("{folder}{}{file}", String::from_iter(steps))
}
