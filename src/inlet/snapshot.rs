//! A followed file as it is at one moment, cut at its last line end. DuckDB would read on into
//! whatever is being written, so it reads a copy of a file that may be growing.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use encoding_rs::Encoding;

use tempfile::TempDir;
use xxhash_rust::xxh3::Xxh3;

use super::text::last_line::{self, Kind, LayoutOf, is_line_end};
use super::text::{ReaderOptions, copy};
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
        options: &ReaderOptions,
        layout_of: Option<LayoutOf>,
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
        let root = copy::temp_root(session)?;
        session.with_file(name, |file| {
            let (mut end, encoding) = (
                *b"\n",
                options.encoding_of(&mut io::BufReader::new(&mut *file))?,
            );
            snapshot.size = file.size();
            if snapshot.size > 0 {
                file.seek(SeekFrom::End(-1))?;
                file.read_exact(&mut end)?;
                file.rewind()?;
            }
            snapshot.was_empty = snapshot.size == 0;
            if is_line_end(end[0]) && encoding.is_none() && !is_busy && !snapshot.was_empty {
                snapshot.version = local.as_ref().map(Local::version);
                snapshot.prefixes = prefixes(file, lengths)?;
                return Ok(());
            }
            let (copies, folder) = copy::folder_for(name, &root)?;
            snapshot.copy(file, encoding, &folder, layout_of, lengths)?;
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
        encoding: Option<&'static Encoding>,
        folder: &Path,
        layout_of: Option<LayoutOf>,
        lengths: &[u64],
    ) -> io::Result<()> {
        let [lines, last] = ["lines", "last"].map(|name| folder.join(name));
        let mut copy = File::create_new(&lines)?;
        let mut text = io::BufReader::with_capacity(1 << 20, file);
        match encoding {
            Some(encoding) => copy::decode(&mut text, encoding, &mut copy, false)?,
            None => drop(io::copy(&mut text, &mut copy)?),
        }
        self.size = copy.stream_position()?;
        copy.rewind()?;
        self.prefixes = prefixes(&mut copy, &[lengths, &[self.size]].concat())?;
        self.lines = Some(lines.to_string_lossy().into());
        let mut end = *b"\n";
        if self.size > 0 {
            copy.seek(SeekFrom::End(-1))?;
            copy.read_exact(&mut end)?;
        }
        let found = match layout_of {
            _ if is_line_end(end[0]) => None,
            Some(layout_of) => Some(last_line::of_csv(&copy, layout_of)?),
            None => last_line::of_json(&copy)?,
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
