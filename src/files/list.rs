//! Lists files, each with a version that changes whenever its content may have.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use xxhash_rust::xxh3::xxh3_128;

use super::is_glob;
use crate::error::Result;
use crate::session::Session;

/// A file this young may be written again and keep its time. FAT counts in twos of seconds.
const UNSETTLED: Duration = Duration::from_secs(2);
/// The longest tick of a kernel's clock for files.
const TICK: Duration = Duration::from_millis(11);
/// A server with no time gives 1970, and reproducible archives give days up to this one.
const EARLIEST: &str = "TIMESTAMPTZ '1980-01-03 00:00:00+00'";
/// `read_blob` takes a hive folder of such a name for its own column, and fails.
const CLASHES: [&str; 5] = [
    "filename=",
    "content=",
    "size=",
    "last_modified=",
    "file_index=",
];

#[derive(Clone)]
pub struct Listed {
    pub name: String,
    pub size: Option<u64>,
    /// `None` if nothing would tell a later content from this one.
    pub version: Option<u128>,
}

/// What the operating system knows of a regular file.
pub struct Local {
    pub size: u64,
    modified: SystemTime,
    /// Unlike `modified`, no program can set it.
    changed: SystemTime,
    inode: u64,
}

impl Local {
    /// `name` must come from DuckDB's own listing, which applies the access settings.
    pub fn of(name: &str) -> Option<Self> {
        let path = name.trim_start_matches("file://");
        let metadata = (!is_remote(name)).then(|| fs::metadata(path).ok())??;
        let (inode, changed) = identity(&metadata)?;
        metadata.is_file().then_some(Self {
            size: metadata.len(),
            modified: metadata.modified().ok()?,
            changed,
            inode,
        })
    }

    fn is_young(&self) -> bool {
        let since_epoch = self.changed.duration_since(UNIX_EPOCH);
        let is_coarse = since_epoch.is_ok_and(|it| it.subsec_nanos() == 0);
        age(self.modified) < UNSETTLED || (is_coarse && age(self.changed) < UNSETTLED)
    }

    /// Whether its time may be older than its content.
    pub(super) fn is_backdated(&self) -> bool {
        self.changed != self.modified
    }

    pub fn version(&self) -> u128 {
        let nanos = |time: SystemTime| match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos(),
            Err(before) => before.duration().as_nanos().wrapping_neg(),
        };
        let (size, inode) = (self.size.into(), self.inode.into());
        let fields = [size, inode, nanos(self.modified), nanos(self.changed)];
        xxh3_128(fields.map(u128::to_le_bytes).as_flattened())
    }
}

#[cfg(unix)]
fn identity(metadata: &Metadata) -> Option<(u64, SystemTime)> {
    use std::os::unix::fs::MetadataExt;
    let seconds = metadata.ctime().try_into().ok()?;
    let changed = Duration::new(seconds, metadata.ctime_nsec().try_into().ok()?);
    Some((metadata.ino(), UNIX_EPOCH + changed))
}

#[cfg(not(unix))]
fn identity(metadata: &Metadata) -> Option<(u64, SystemTime)> {
    Some((0, metadata.created().ok()?))
}

fn age(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

pub fn is_remote(path: &str) -> bool {
    path.contains("://") && !path.starts_with("file://")
}

/// The names of the files that the SQL `paths` stands for, in the order of DuckDB's readers.
pub fn glob(session: &Session, paths: &str) -> Result<Vec<String>> {
    let names = session.texts(&sql!("FROM glob({paths})"))?;
    if names.iter().any(|name| is_remote(name)) {
        session.refuse_stale_caches()?;
    }
    Ok(names)
}

/// The files that the SQL `paths` stands for, in the order of DuckDB's readers.
pub fn list(session: &Session, paths: &str) -> Result<Vec<Listed>> {
    let folder = paths.rsplit_once('/').map_or("", |(folder, _)| folder);
    // No folder can clash here, so a store is asked only once.
    if paths.starts_with('\'') && is_remote(paths) && !is_glob(folder) && !can_clash(folder) {
        session.refuse_stale_caches()?;
        return remote(session, paths);
    }
    describe(session, paths, glob(session, paths)?)
}

/// `names` are from [`glob`] of `paths`.
fn describe(session: &Session, paths: &str, names: Vec<String>) -> Result<Vec<Listed>> {
    let mut asked = HashMap::new();
    if names.iter().any(|name| is_remote(name)) && !names.iter().any(|name| can_clash(name)) {
        let files = remote(session, paths)?.into_iter();
        asked.extend(files.map(|file| (file.name, (file.size, file.version))));
    }
    let mut wait = Duration::ZERO;
    let listed = Vec::from_iter(names.into_iter().map(|name| {
        let (size, version) = match Local::of(&name) {
            Some(file) if file.is_young() => (Some(file.size), None),
            Some(file) => {
                if let Ok(age) = file.changed.elapsed() {
                    wait = wait.max(TICK.saturating_sub(age));
                }
                (Some(file.size), Some(file.version()))
            }
            None => asked.get(&name).copied().unwrap_or_default(),
        };
        Listed {
            name,
            size,
            version,
        }
    }));
    // A write in the same tick would keep the change time, so reading starts after that tick.
    sleep(wait);
    Ok(listed)
}

pub fn can_clash(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let clashes = |folder: &str| CLASHES.iter().any(|name| folder.starts_with(name));
    path.split(['/', '\\']).any(clashes)
}

fn remote(session: &Session, paths: &str) -> Result<Vec<Listed>> {
    let rows = session.query(&sql!(
        "SELECT filename, size, CASE WHEN last_modified > {EARLIEST} \
         AND last_modified < now() - INTERVAL '{} seconds' \
         THEN CAST(_duckstring_fingerprint(size, last_modified) AS VARCHAR) END \
         FROM (SELECT filename, size, last_modified, file_index \
         FROM read_blob({paths}) ORDER BY file_index)",
        UNSETTLED.as_secs()
    ))?;
    let listed = rows.iter().map(|row| Listed {
        name: row.str(0).into(),
        size: row.int(1).and_then(|size| size.try_into().ok()),
        version: row.text(2).and_then(|version| version.parse().ok()),
    });
    Ok(listed.collect())
}
