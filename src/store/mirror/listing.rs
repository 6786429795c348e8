//! The files of a path or glob, each with a digest of its version and of how it is read.

use super::parts::{PART, Parts, Reading, Selection, as_stored, stored};
use crate::collection::{Executor, Scratch, Step};
use crate::error::Result;
use crate::files::{self, Listed, TextReader, exactly, refuse_cut_off, unaliased};
use crate::ir::{Files, Shared};
use crate::session::{Session, Value};
use crate::sql::{Column, Join, Query, list, literal, query};
use serde_json::json;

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
    session.scratch(&query!(
        "SELECT filename, size, file_index, _duckstring_fingerprint(filename) AS part, \
         CASE WHEN version IS NOT NULL THEN _duckstring_fingerprint(filename, version) END AS digest \
         FROM (SELECT unnest(from_json({}, '{shape}'), recursive := true))",
        literal(&serde_json::Value::from_iter(files).to_string())
    ))
}

/// Refuses a CSV file of `listed` that has rows in `rows` and is empty now, as it is just after a
/// program has opened it for writing.
pub fn refuse_emptied(listed: &Query, rows: &Query) -> Step {
    let emptied = listed.filter(format!("size = 0 AND part IN {}", rows.select(PART)));
    Step::Refuse(emptied.select("filename"), |file| {
        error!("{file} had rows and is empty now; finish writing it, or delete it")
    })
}

/// Whether `paths` is a list with something that is neither a glob nor a file of `listed`.
fn names_a_directory(session: &Session, paths: &str, listed: &Query) -> Result<bool> {
    let paths = query!("SELECT unnest(json_extract_string(to_json({paths}), '$[*]')) AS path");
    let is_other = sql!(
        "NOT regexp_matches(path, '[*?[]') AND path NOT IN {}",
        listed.select("filename")
    );
    Ok(session.ask(&paths.filter(is_other))?.is_some())
}

pub struct Listing<'a> {
    session: &'a Session,
    /// `filename`, `size`, `part` and `digest`.
    table: Query,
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
        if listed.is_empty() || names_a_directory(session, &files.paths, &found)? {
            return Ok(None);
        }
        let is_alone = listed.len() == 1;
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
        let table = session.scratch(&query!(
            "SELECT filename, min(size) AS size, part, \
             xor(_duckstring_checksum(digest, 1), \
             CASE WHEN count(digest) = count(*) \
             THEN xor(CAST({shared} AS UHUGEINT), {is_hive}) END) AS digest \
             FROM {found} GROUP BY filename, part"
        ))?;
        Ok(Some(Self {
            session,
            table: table.query(),
            names: listed.into_iter().map(|file| file.name).collect(),
            files,
            columns,
        }))
    }

    fn refuse_cut_off(&self, names: &[&str]) -> Result<()> {
        let (function, arguments) = self.files.reader.split_once('(').unwrap_or_default();
        let function = function.trim_start_matches(crate::sql::BUILT_IN);
        let Some(reader) = TextReader::of(function, arguments.contains("\"compression\" :="))
        else {
            return Ok(());
        };
        (names.iter()).try_for_each(|name| refuse_cut_off(self.session, name, reader))
    }

    /// The rows of the files `names`, with the column `filename`.
    fn rows_of(&self, names: &[&str]) -> Result<Query> {
        let reader = &self.files.reader;
        let aliases = files::uncached(self.session, names.to_vec())?;
        let path = |name| aliases.get(name).map_or(name, String::as_str);
        let wanted = list(names.iter().map(|name| literal(path(name))));
        let read = |reader| Query::relation(reader).filter(format!("filename IN ({wanted})"));
        if aliases.is_empty() {
            return Ok(read(reader));
        }
        let all = list(self.names.iter().map(|name| exactly(path(name))));
        let given = format!("({}", self.files.paths);
        let rows = read(&reader.replacen(&given, &sql!("(list_value({all})"), 1)).select("*");
        Ok(rows.select(format!("* REPLACE ({} AS filename)", unaliased("filename"))))
    }
}

impl Parts for Listing<'_> {
    fn digests(&self, columns: &[Column]) -> Query {
        let each = list(columns.iter().map(|_| "digest"));
        self.table
            .select(format!("part, _duckstring_blend({each}) AS digest"))
    }

    /// A filter on `filename` skips files, while types and formats still come from the whole glob.
    fn read(&self, wanted: Option<Selection>) -> Result<Reading> {
        let is_wanted = wanted.map_or("true".into(), |wanted| format!("part IN {}", wanted.parts));
        let marked = self.table.select(format!("*, {is_wanted} AS is_wanted"));
        let found = self.session.ask(&marked.select(sql!(
"list(filename) FILTER (is_wanted), first(filename ORDER BY size, filename) FILTER (NOT is_wanted)"
)))?;
        let mut read = match found.as_ref().map(|row| &row.0[0]) {
            Some(Value::List(names)) => Vec::from_iter(names.iter().filter_map(Value::as_text)),
            _ => vec!["…"],
        };
        // A CSV file that is left alone gets the first file's dialect, and not a look of its own.
        if read.len() == 1 && self.files.shared != Shared::Nothing {
            read.extend(found.iter().filter_map(|row| row.text(1)));
        }
        self.refuse_cut_off(&read)?;
        let (wanted, items) = (self.table.filter(is_wanted), as_stored(self.columns));
        let rows = self.rows_of(&read)?.select(format!(
            "{items}, _duckstring_fingerprint(filename) AS {PART}"
        ));
        let digest = |column| format!("digest AS {}", stored(column).quoted());
        Ok(Reading {
            rows: rows
                .join(Join::Semi, &wanted, format!("{PART} = part"))
                .select("*"),
            digests: wanted.select(format!("part, {}", list(self.columns.iter().map(digest)))),
        })
    }

    fn are_blocks(&self) -> bool {
        false
    }

    fn refuse_unfinished(&self, changed: &Query) -> Option<Step> {
        self.files
            .is_csv
            .then(|| refuse_emptied(&self.table, changed))
    }
}
