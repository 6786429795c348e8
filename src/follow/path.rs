//! A follower's path, which means the same from any working directory and moves with its database.

use std::path::{Component, Path, PathBuf};

use crate::error::Result;
use crate::files::escaped;
use crate::inlet::names_files;
use crate::session::Session;
use crate::sql::literal;

/// A path of a follower's source.
pub struct Place {
    /// What is read.
    pub path: String,
    /// What is stored.
    pub stored: String,
    /// If it was given as a relative path, the number of names in that.
    pub depth: Option<usize>,
}

impl Place {
    /// For a `path` that a follower in `database` is given now.
    pub fn given(session: &Session, database: &str, path: &str) -> Result<Self> {
        let is_searched = session.settings().get("file_search_path") > Some("");
        if path.contains("://")
            || path.starts_with('~')
            || Path::new(path).is_absolute()
            || is_searched
        {
            return Ok(Self {
                path: path.into(),
                stored: path.into(),
                depth: None,
            });
        }
        let whole = below(&working_directory()?, path);
        let home = home(session, database)?.map(|it| start(&it, path));
        let relative = home.and_then(|home| pathdiff::diff_paths(&whole, home));
        let mut stored = relative.map_or(whole.clone(), |it| it.to_string_lossy().into());
        // A bare name would pass for a table.
        if !stored.contains('/') && !names_files(path) {
            stored.insert_str(0, "./");
        }
        let names = Path::new(path).components().skip_while(is_step);
        Ok(Self {
            path: whole,
            stored,
            depth: Some(names.count()),
        })
    }

    pub fn stored(session: &Session, database: &str, stored: &str, depth: usize) -> Result<Self> {
        let path = match Path::new(stored).is_absolute() {
            true => stored.into(),
            // After an import into memory, only the working directory is left to go by.
            false => below(
                &home(session, database)?.map_or_else(working_directory, Ok)?,
                stored,
            ),
        };
        Ok(Self {
            path,
            stored: stored.into(),
            depth: Some(depth),
        })
    }

    /// The folders that were put before the given path, with a slash after the last.
    pub fn prefix(&self) -> String {
        let prefix = self
            .depth
            .and_then(|depth| Path::new(&self.path).ancestors().nth(depth));
        prefix.map_or(String::new(), |it| format!("{}/", it.display()))
    }
}

fn working_directory() -> Result<PathBuf> {
    std::env::current_dir().map_err(|error| error!("the working directory is unknown: {error}"))
}

/// The folder of the file of `database`. One in memory has none.
fn home(session: &Session, database: &str) -> Result<Option<PathBuf>> {
    let its = sql!("lower(database_name) = lower({})", literal(database));
    let file = session.text(&sql!("SELECT path FROM duckdb_databases() WHERE {its}"))?;
    let file = file.and_then(|it| Path::new(&it).canonicalize().ok());
    Ok(file.and_then(|it| it.parent().map(Into::into)))
}

/// `folder` as the start of `path`. Its name may look like a wildcard.
fn start(folder: &Path, path: &str) -> PathBuf {
    match names_files(path) {
        true => escaped(&folder.to_string_lossy()).into(),
        false => folder.into(),
    }
}

fn is_step(part: &Component) -> bool {
    matches!(part, Component::CurDir | Component::ParentDir)
}

/// `path` from `folder`, which has no link in it.
fn below(folder: &Path, path: &str) -> String {
    let (mut whole, mut parts) = (start(folder, path), Path::new(path).components().peekable());
    while let Some(step) = parts.next_if(is_step) {
        if step == Component::ParentDir {
            whole.pop();
        }
    }
    whole.extend(parts);
    whole.to_string_lossy().into()
}
