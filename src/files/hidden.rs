//! Leaves out what jobs and editors keep beside finished files.

use glob::Pattern;

use super::is_glob;
use crate::error::Result;
use crate::session::Session;

/// Where Spark and Hadoop write a job's files until it commits.
const TEMPORARY: &str = "_temporary";

/// `files`, the matches of `path`, less those that a wildcard found under a hidden name.
pub fn without_hidden<T>(
    session: &Session,
    path: &str,
    mut files: Vec<T>,
    name: impl Fn(&T) -> &str,
) -> Result<Vec<T>> {
    // DuckDB puts these in front of a path, and no wildcard has matched them.
    let mut roots = session.setting("file_search_path")?.unwrap_or_default();
    let mut path = path.trim_start_matches("file://");
    if let Some(rest) = path.strip_prefix('~') {
        let home = session.setting("home_directory")?;
        let home = home.filter(|home| !home.is_empty());
        roots = home.or(std::env::var("HOME").ok()).unwrap_or_default();
        path = rest;
    } else if path.starts_with('/') {
        roots.clear();
    }
    files.retain(|file| {
        let mut below = roots
            .split(',')
            .filter_map(|it| name(file).strip_prefix(it));
        !is_hidden(below.next().unwrap_or(name(file)), path)
    });
    Ok(files)
}

fn names(path: &str) -> impl Iterator<Item = &str> {
    let is_name = |name: &&str| !["", ".", ".."].contains(name);
    path.split(['/', '\\']).filter(is_name)
}

fn is_hidden(file: &str, path: &str) -> bool {
    let fixed = names(path).take_while(|name| !is_glob(name)).count();
    let is_asked_for = |name: &str| {
        let mut dotted = names(path).skip(fixed).filter(|it| it.starts_with('.'));
        dotted.any(|it| it == name || Pattern::new(it).is_ok_and(|it| it.matches(name)))
    };
    is_glob(path)
        && names(file).skip(fixed).any(|name| match name {
            TEMPORARY => !names(path).any(|it| it == TEMPORARY),
            _ => name.starts_with('.') && !is_asked_for(name),
        })
}
