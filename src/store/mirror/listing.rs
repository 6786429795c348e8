//! The files of a path or glob, each with a digest of its size, its time and how it is read.

use super::sync::Reading;
use super::{PART, Parts, as_stored, stored};
use crate::error::{Result, bail};
use crate::ir::{Files, Shared};
use crate::session::{Scratch, Session};
use crate::sql::{Column, list, literal};

/// A file this young may be written again and keep its time. FAT counts in twos of seconds.
const UNSETTLED: &str = "INTERVAL 2 SECOND";

/// What `sniff_csv` finds besides the columns.
const DIALECT: &str = "Delimiter, Quote, Escape, NewLineDelimiter, Comment, SkipRows, HasHeader, \
                       DateFormat, TimestampFormat";

/// The `filename`, `size`, `file_index`, `part` and `digest` of each file that the SQL `paths` names.
pub fn list_files(session: &Session, paths: &str) -> Result<Scratch> {
    // Each file comes in a chunk of its own, and sorting gathers them.
    session.scratch(&format!(
        "SELECT filename, size, file_index, _duckstring_fingerprint(filename) AS part, \
         CASE WHEN last_modified < system.main.now() - {UNSETTLED} \
         THEN _duckstring_fingerprint(filename, size, last_modified) END AS digest \
         FROM (SELECT filename, size, file_index, last_modified \
         FROM system.main.read_blob({paths}) ORDER BY file_index)"
    ))
}

/// Fails if a CSV file of `listed` that has rows in `rows` is empty now, as it is just after a
/// program has opened it for writing.
pub fn refuse_emptied(session: &Session, listed: &str, rows: &str) -> Result<()> {
    let emptied = session.query(&format!(
        "SELECT filename FROM {listed} WHERE size = 0 AND part IN (SELECT {PART} FROM {rows}) LIMIT 1"
    ))?;
    if let Some(file) = emptied.first().and_then(|row| row.text(0)) {
        bail!("{file} had rows and is empty now; finish writing it, or delete it");
    }
    Ok(())
}

/// Whether `paths` is a list with something that is neither a glob nor a file of `listed`.
fn names_a_directory(session: &Session, paths: &str, listed: &str) -> Result<bool> {
    let row = session.query_row(&format!(
        "SELECT count(*) FROM (SELECT unnest(system.main.to_json({paths}) ->> '$[*]') AS path) \
         WHERE NOT regexp_matches(path, '[*?[]') AND path NOT IN (SELECT filename FROM {listed})"
    ))?;
    Ok(row.count(0) > 0)
}

pub struct Listing<'a> {
    session: &'a Session,
    /// `filename`, `size`, `part` and `digest`.
    table: String,
    files: &'a Files,
    columns: &'a [Column],
}

impl<'a> Listing<'a> {
    /// `None` if the paths name no file, or a directory, which only the reader expands.
    pub fn of(
        session: &'a Session,
        files: &'a Files,
        columns: &'a [Column],
    ) -> Result<Option<Self>> {
        let found = list_files(session, &files.paths)?;
        if found.rows == 0 || names_a_directory(session, &files.paths, &found.name)? {
            return Ok(None);
        }
        let (is_alone, found) = (found.rows == 1, found.name);
        let shared = match files.shared {
            Shared::Nothing => "0".into(),
            Shared::Dialect => {
                let first = format!("SELECT arg_min(filename, file_index) FROM {found}");
                let first = literal(session.query_row(&first)?.text(0).unwrap_or_default());
                format!(
                    "(SELECT _duckstring_fingerprint({is_alone}, {DIALECT}) FROM system.main.sniff_csv({first}))"
                )
            }
            Shared::FirstFiles(count) => format!(
                "(SELECT CASE WHEN count(digest) = count(*) THEN \
                 _duckstring_fingerprint({is_alone}, _duckstring_checksum(digest, 1)) END \
                 FROM {found} WHERE file_index < {count})"
            ),
        };
        // One file with other partition folders turns them off for all.
        let is_hive = format!(
            r"(SELECT _duckstring_fingerprint(count(DISTINCT list_sort(regexp_extract_all(filename, '([^/\\=]+)=[^/\\]*[/\\]', 1))) = 1) FROM {found})"
        );
        // A list of paths may name a file twice.
        let table = session.scratch(&format!(
            "SELECT filename, min(size) AS size, part, \
             xor(_duckstring_checksum(digest, 1), \
             CASE WHEN count(digest) = count(*) THEN xor(CAST({shared} AS UHUGEINT), {is_hive}) END) AS digest \
             FROM {found} GROUP BY filename, part"
        ))?;
        Ok(Some(Self {
            session,
            table: table.name,
            files,
            columns,
        }))
    }
}

impl Parts for Listing<'_> {
    fn digests(&self, columns: &[Column]) -> String {
        let (each, table) = (list(columns.iter().map(|_| "digest")), &self.table);
        format!("SELECT part, _duckstring_blend({each}) AS digest FROM {table}")
    }

    /// A filter on `filename` skips files, while types and formats still come from the whole glob.
    fn read(&self, wanted: Option<&str>) -> Result<Reading> {
        let (table, reader) = (&self.table, &self.files.reader);
        let is_wanted = wanted.map_or("true".into(), |wanted| format!("part IN {wanted}"));
        let listed = format!("SELECT filename, {is_wanted} FROM {table} ORDER BY size, filename");
        let listed = self.session.query(&listed)?;
        let (mut read, others): (Vec<_>, Vec<_>) =
            listed.iter().partition(|row| row.bool(1) == Some(true));
        // A CSV file that is left alone gets the first file's dialect, and not a look of its own.
        if read.len() == 1 && self.files.shared != Shared::Nothing {
            read.extend(others.first());
        }
        let read = list(read.iter().filter_map(|row| row.text(0)).map(literal));
        let rows = format!(
            "FROM (SELECT {}, _duckstring_fingerprint(filename) AS {PART} FROM {reader} \
             WHERE filename IN ({read})) SEMI JOIN (FROM {table} WHERE {is_wanted}) ON {PART} = part",
            as_stored(self.columns)
        );
        let digest = |column| format!("digest AS {}", stored(column).quoted());
        let each = list(self.columns.iter().map(digest));
        let digests = format!("SELECT part, {each} FROM {table} WHERE {is_wanted}");
        Ok(Reading { rows, digests })
    }

    fn may_shift(&self) -> bool {
        false
    }

    fn refuse_unfinished(&self, changed: &str) -> Result<()> {
        match self.files.is_csv {
            true => refuse_emptied(self.session, &self.table, changed),
            false => Ok(()),
        }
    }
}
