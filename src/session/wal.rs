//! Reads from a database's write-ahead log which tables each commit wrote.
//!
//! An entry is its size, its checksum and its body, whose third byte is its type. A commit names
//! each table before its rows, and ends with a flush. A checkpoint empties the log.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};

use crate::ffi::OpenFile;

/// A database file starts with three headers of this size, of which a checkpoint writes one of the last two.
pub const HEADER_BYTES: u64 = 4096;
const FIRST_FIELD: [u8; 2] = [100, 0];
const END_OF_OBJECT: [u8; 2] = [0xff, 0xff];
const USE_TABLE: u8 = 25;
const CHECKPOINT: u8 = 99;
const FLUSH: u8 = 100;

/// Where an entry starts, with its size and checksum. No later log has the same there.
pub type Mark = (u64, [u8; 16]);

/// Rows that a commit wrote to one table.
pub struct Write {
    /// The number of commits before its own.
    pub commit: usize,
    /// The entry that names the table, in lower case.
    entry: Vec<u8>,
    /// Of the first entry with rows.
    pub mark: Mark,
}

impl Write {
    /// Never false for the table `name`, in any schema.
    pub fn may_be_to(&self, name: &str) -> bool {
        self.has(&[name.to_ascii_lowercase().as_bytes(), &END_OF_OBJECT].concat())
    }

    pub fn has(&self, text: &[u8]) -> bool {
        self.entry.windows(text.len()).any(|it| it == text)
    }
}

/// A number that is another after each checkpoint of a database file.
pub fn last_checkpoint(file: &OpenFile) -> Option<u64> {
    let headers: [[u8; 32]; 2] = [file.read(HEADER_BYTES)?, file.read(2 * HEADER_BYTES)?];
    Some(xxhash_rust::xxh3::xxh3_64(headers.as_flattened()))
}

/// The log of a database, for as long as that stays attached.
#[derive(Clone, PartialEq)]
pub struct Log {
    pub path: String,
    pub database: OpenFile,
    /// It is another each time that the database is attached.
    pub oid: u64,
}

/// A moment in a log.
#[derive(Clone, Copy)]
pub enum Since {
    Commit(Mark),
    /// By its [`last_checkpoint`].
    Checkpoint(u64),
}

impl Log {
    /// The writes of later commits. `None` if a checkpoint has come between.
    pub fn writes_after(&self, since: Since) -> Option<Vec<Write>> {
        match since {
            Since::Commit(mark) => {
                let (mut writes, _) = read(&self.path, mark.0, Some(mark.1))?;
                writes.retain(|it| it.commit > 0);
                Some(writes)
            }
            Since::Checkpoint(number) => {
                let writes = match std::fs::exists(&self.path).ok()? {
                    true => self.writes_from(0)?,
                    false => vec![],
                };
                (last_checkpoint(&self.database)? == number).then_some(writes)
            }
        }
    }

    /// Whether it ends with the commit that has `mark`.
    pub fn ends_with(&self, mark: Mark) -> bool {
        read(&self.path, mark.0, Some(mark.1)).is_some_and(|(_, commits)| commits == 1)
    }

    pub fn writes_from(&self, at: u64) -> Option<Vec<Write>> {
        read(&self.path, at, None).map(|(writes, _)| writes)
    }
}

/// The writes from `at` on, and the number of commits. `None` for a log that is encrypted, cut off or being checkpointed.
fn read(path: &str, mut at: u64, mut expected: Option<[u8; 16]>) -> Option<(Vec<Write>, usize)> {
    let file = File::open(path).ok()?;
    let (size, mut log) = (file.metadata().ok()?.len(), BufReader::new(file));
    if at == 0 {
        let mut pairs = log.fill_buf().ok()?.windows(2);
        at = pairs.position(|it| it == END_OF_OBJECT)? as u64 + 2;
    }
    log.seek(SeekFrom::Start(at)).ok()?;
    let (mut writes, mut commit, mut table, mut kind) = (vec![], 0, None, 0);
    while at < size {
        let (mut head, mut start) = ([0; 16], [0; 3]);
        log.read_exact(&mut head).ok()?;
        log.read_exact(&mut start).ok()?;
        let (mark, length) = ((at, head), u64::from_le_bytes(*head.first_chunk()?));
        (at, kind) = (length.checked_add(at + 16)?, start[2]);
        let is_other = expected.take().is_some_and(|it| it != head);
        if is_other || at > size || start[..2] != FIRST_FIELD || kind == CHECKPOINT {
            return None;
        }
        writes.extend(table.take().map(|entry| Write {
            commit,
            entry,
            mark,
        }));
        commit += usize::from(kind == FLUSH);
        let rest = length.checked_sub(3)?;
        if kind == USE_TABLE {
            let mut entry = vec![0; rest as usize];
            log.read_exact(&mut entry).ok()?;
            table = Some(entry.to_ascii_lowercase());
        } else {
            log.seek_relative(rest as i64).ok()?;
        }
    }
    (kind == FLUSH).then_some((writes, commit))
}
