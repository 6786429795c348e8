//! The files of a path or glob, each with a digest of its version and of how it is read.

use serde_json::json;

use super::sync::{Reading, Selection};
use super::{PART, Parts, as_stored, stored};
use crate::error::{Result, bail};
use crate::files::{self, Listed, TextReader, exactly, refuse_cut_off, unaliased};
use crate::ir::{Files, Shared};
use crate::session::{Scratch, Session};
use crate::sql::{Column, list, literal};

/// What `sniff_csv` finds besides the columns.
const DIALECT: &str = "Delimiter, Quote, Escape, NewLineDelimiter, Comment, SkipRows, HasHeader, \
                       DateFormat, TimestampFormat";

/// A table with the `filename`, `size`, `file_index`, `part` and `digest` of each file.
pub fn list_files(session: &Session, files: &[Listed]) -> Result<Scratch> {
    let files = files.iter().enumerate().map(|(at, file)| {
        let version = file.version.map(|it| it.to_string());
        json!({"filename": file.name, "size": file.size, "file_index": at, "version": version})
    });
    let shape = r#"[{"filename": "VARCHAR", "size": "BIGINT", "file_index": "BIGINT", "version": "VARCHAR"}]"#;
    session.scratch(&sql!(
        "SELECT filename, size, file_index, _duckstring_fingerprint(filename) AS part, \
         CASE WHEN version IS NOT NULL THEN _duckstring_fingerprint(filename, version) END AS digest \
         FROM (SELECT unnest(from_json({}, '{shape}'), recursive := true))",
        literal(&serde_json::Value::from_iter(files).to_string())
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
    let row = session.query_row(&sql!(
        "SELECT count(*) FROM (SELECT unnest( \
         json_extract_string(to_json({paths}), '$[*]')) AS path) \
         WHERE NOT regexp_matches(path, '[*?[]') \
         AND path NOT IN (SELECT filename FROM {listed})"
    ))?;
    Ok(row.count(0) > 0)
}

pub struct Listing<'a> {
    session: &'a Session,
    /// `filename`, `size`, `part` and `digest`.
    table: String,
    /// In the order in which they are read.
    names: Vec<String>,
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
        let listed = files::list(session, &files.paths)?;
        let found = list_files(session, &listed)?;
        if found.rows == 0 || names_a_directory(session, &files.paths, &found.name)? {
            return Ok(None);
        }
        let (is_alone, found) = (found.rows == 1, found.name);
        let shared = match files.shared {
            Shared::Nothing => "0".into(),
            Shared::Dialect => {
                let first = exactly(&listed[0].name);
                sql!(
                    "(SELECT _duckstring_fingerprint({is_alone}, {DIALECT}) \
                     FROM sniff_csv({first}))"
                )
            }
            Shared::FirstFiles(count) => sql!(
                "(SELECT CASE WHEN count(digest) = count(*) THEN \
                 _duckstring_fingerprint({is_alone}, _duckstring_checksum(digest, 1)) END \
                 FROM {found} WHERE file_index < {count})"
            ),
        };
        // One file with other partition folders turns them off for all.
        let is_hive = sql!(
            r"(SELECT _duckstring_fingerprint(count(DISTINCT list_sort(
            regexp_extract_all(filename, '([^/\\=]+)=[^/\\]*[/\\]', 1))) = 1) FROM {found})"
        );
        // A list of paths may name a file twice.
        let table = session.scratch(&sql!(
            "SELECT filename, min(size) AS size, part, \
             xor(_duckstring_checksum(digest, 1), \
             CASE WHEN count(digest) = count(*) \
             THEN xor(CAST({shared} AS UHUGEINT), {is_hive}) END) AS digest \
             FROM {found} GROUP BY filename, part"
        ))?;
        Ok(Some(Self {
            session,
            table: table.name,
            names: listed.into_iter().map(|file| file.name).collect(),
            files,
            columns,
        }))
    }

    fn refuse_cut_off(&self, names: &[&str]) -> Result<()> {
        let (function, arguments) = self.files.reader.split_once('(').unwrap_or_default();
        let function = function.trim_start_matches("system.main.");
        let Some(reader) = TextReader::of(function, arguments.contains("\"compression\" :="))
        else {
            return Ok(());
        };
        (names.iter()).try_for_each(|name| refuse_cut_off(self.session, name, reader))
    }

    /// The rows of the files `names`, with the column `filename`.
    fn rows_of(&self, names: &[&str]) -> Result<String> {
        let (reader, aliases) = (
            &self.files.reader,
            files::uncached(self.session, names.to_vec())?,
        );
        let path = |name| aliases.get(name).map_or(name, String::as_str);
        let wanted = list(names.iter().map(|name| literal(path(name))));
        if aliases.is_empty() {
            return Ok(format!("{reader} WHERE filename IN ({wanted})"));
        }
        let all = list(self.names.iter().map(|name| exactly(path(name))));
        let reader = reader.replacen(
            &format!("({}", self.files.paths),
            &sql!("(list_value({all})"),
            1,
        );
        Ok(format!(
            "(SELECT * REPLACE ({} AS filename) FROM (FROM {reader} WHERE filename IN ({wanted})))",
            unaliased("filename")
        ))
    }
}

impl Parts for Listing<'_> {
    fn digests(&self, columns: &[Column]) -> String {
        let (each, table) = (list(columns.iter().map(|_| "digest")), &self.table);
        format!("SELECT part, _duckstring_blend({each}) AS digest FROM {table}")
    }

    /// A filter on `filename` skips files, while types and formats still come from the whole glob.
    fn read(&self, wanted: Option<Selection>) -> Result<Reading> {
        let table = &self.table;
        let is_wanted = wanted.map_or("true".into(), |wanted| format!("part IN {}", wanted.parts));
        let listed = format!("SELECT filename, {is_wanted} FROM {table} ORDER BY size, filename");
        let listed = self.session.query(&listed)?;
        let (mut read, others): (Vec<_>, Vec<_>) =
            listed.iter().partition(|row| row.bool(1) == Some(true));
        // A CSV file that is left alone gets the first file's dialect, and not a look of its own.
        if read.len() == 1 && self.files.shared != Shared::Nothing {
            read.extend(others.first());
        }
        let read = Vec::from_iter(read.iter().filter_map(|row| row.text(0)));
        self.refuse_cut_off(&read)?;
        let rows = format!(
            "FROM (SELECT {}, _duckstring_fingerprint(filename) AS {PART} FROM {}) \
             SEMI JOIN (FROM {table} WHERE {is_wanted}) ON {PART} = part",
            as_stored(self.columns),
            self.rows_of(&read)?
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
