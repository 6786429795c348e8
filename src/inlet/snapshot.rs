//! A followed file as it is at one moment, cut at its last line end. DuckDB would read on into
//! whatever is being written, so it reads a copy of a file that may be growing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use xxhash_rust::xxh3::Xxh3;

use super::text::last_line::{self, Kind, is_line_end};
use crate::error::{Error, Result};
use crate::files::{Local, is_compressed, is_remote};
use crate::session::Session;

/// The digest of a file's first bytes, and the byte that follows them.
pub type Prefix = (String, Option<u8>);

#[derive(Default)]
pub struct Snapshot {
    /// The path of its whole lines, if there is anything to read.
    pub lines: Option<String>,
    /// What follows them, and the path of a file of just that if it may be a row.
    pub last: Option<(Kind, String)>,
    pub size: u64,
    /// By length: those that were asked for, and the whole file if it has a `last`.
    pub prefixes: BTreeMap<u64, Prefix>,
    /// That of a local file which is read in place.
    version: Option<u128>,
    was_empty: bool,
    _copies: Option<TempDir>,
}

impl Snapshot {
    /// Finds the prefixes of these `lengths` too. With `is_busy`, the file is copied in any case.
    pub fn take(
        session: &Session,
        name: &str,
        is_csv: bool,
        lengths: &[u64],
        is_busy: bool,
    ) -> Result<Self> {
        let local = Local::of(name);
        let mut snapshot = Self {
            lines: Some(name.into()),
            ..Self::default()
        };
        if is_compressed(name) || (local.is_none() && !is_remote(name)) {
            return Ok(snapshot);
        }
        let root = temp_root(session)?;
        session.with_file(name, |file| {
            let mut end = *b"\n";
            snapshot.size = file.size();
            if snapshot.size > 0 {
                file.seek(SeekFrom::End(-1))?;
                file.read_exact(&mut end)?;
                file.rewind()?;
            }
            snapshot.was_empty = snapshot.size == 0;
            if is_line_end(end[0]) && !is_busy && !snapshot.was_empty {
                snapshot.version = local.as_ref().map(Local::version);
                snapshot.prefixes = prefixes(file, lengths)?;
                return Ok(());
            }
            fs::create_dir_all(&root)?;
            let copies = TempDir::with_prefix_in("duckstring", &root)?;
            snapshot.copy(file, &folder_for(name, copies.path()), is_csv, lengths)?;
            snapshot._copies = Some(copies);
            Ok(())
        })?;
        Ok(snapshot)
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_none() || self.was_empty
    }

    /// Whether it is read in place, and has been written since.
    pub fn has_moved(&self, name: &str) -> bool {
        self.version.is_some() && self.version != Local::of(name).as_ref().map(Local::version)
    }

    fn copy(
        &mut self,
        file: &mut impl Read,
        folder: &Path,
        is_csv: bool,
        lengths: &[u64],
    ) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let [lines, last] = ["lines", "last"].map(|name| folder.join(name));
        let mut copy = File::create_new(&lines)?;
        self.size = io::copy(&mut io::BufReader::with_capacity(1 << 20, file), &mut copy)?;
        copy.rewind()?;
        self.prefixes = prefixes(&mut copy, &[lengths, &[self.size]].concat())?;
        self.lines = Some(lines.to_string_lossy().into());
        let mut end = *b"\n";
        if self.size > 0 {
            copy.seek(SeekFrom::End(-1))?;
            copy.read_exact(&mut end)?;
        }
        let found = match is_csv {
            _ if is_line_end(end[0]) => None,
            true => Some(last_line::of_csv(&copy)?),
            false => last_line::of_json(&copy)?,
        };
        let Some(found) = found else { return Ok(()) };
        let mut alone = File::create_new(&last)?;
        match &found.kind {
            Kind::Row(line, _) => alone.write_all(&[line, &b"\n"[..]].concat())?,
            Kind::Header => drop(fs::copy(&lines, &last)?),
            _ => {}
        }
        copy.set_len(found.start)?;
        self.lines.take_if(|_| found.start == 0);
        self.last = Some((found.kind, last.to_string_lossy().into()));
        Ok(())
    }

    /// Has `error` name the file in place of its copy.
    pub fn explain(&self, name: &str, mut error: Error) -> Error {
        for copy in self.lines.iter().chain(self.last.iter().map(|it| &it.1)) {
            error.message = error.message.replace(copy, name);
        }
        error
    }
}

/// With no external access, DuckDB can still read its own temp directory.
fn temp_root(session: &Session) -> Result<PathBuf> {
    let is_confined = session.setting("enable_external_access")?.as_deref() == Some("false");
    let own = session.setting("temp_directory")?;
    let own = own.filter(|it| is_confined && !it.is_empty());
    Ok(own.map_or_else(std::env::temp_dir, PathBuf::from))
}

/// A folder in `root` that gives the same hive columns as that of the file `name`.
fn folder_for(name: &str, root: &Path) -> PathBuf {
    let mut folders = name.split(['/', '\\']);
    folders.next_back();
    let mut folder = root.to_path_buf();
    folder.extend(folders.filter(|it| it.contains('=')));
    folder
}

fn prefixes(file: &mut impl Read, lengths: &[u64]) -> io::Result<BTreeMap<u64, Prefix>> {
    let mut lengths = lengths.to_vec();
    lengths.sort_unstable();
    lengths.dedup();
    let mut text = io::BufReader::with_capacity(1 << 18, file);
    let (mut hasher, mut read, mut found) = (Xxh3::new(), 0, BTreeMap::new());
    for length in lengths {
        read += io::copy(&mut (&mut text).take(length - read), &mut hasher)?;
        if read < length {
            break;
        }
        let next = io::BufRead::fill_buf(&mut text)?.first().copied();
        found.insert(length, (format!("{:032x}", hasher.digest128()), next));
    }
    Ok(found)
}
