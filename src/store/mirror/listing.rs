//! The files of a path or glob, each with a digest of its version and of how it is read.

use serde_json::json;

use super::parts::{Parts, Reading, Selection, as_stored, stored};
use crate::collection::{Executor, Scratch, Step};
use crate::error::{Error, Result};
use crate::files::{FileSet, Listed};
use crate::session::{Session, Value};
use crate::sql::{Column, PART, Query, list, literal, query};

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
    Step::Refuse(emptied.select("filename"), emptied_error)
}

pub fn emptied_error(file: &str) -> Error {
    error!("{file} had rows and is empty now; finish writing it, or delete it")
}

pub struct FileParts<'a> {
    session: &'a Session,
    /// See [`list_files`].
    table: Query,
    set: &'a FileSet,
    columns: &'a [Column],
}

impl<'a> FileParts<'a> {
    pub fn of(session: &'a Session, set: &'a FileSet, columns: &'a [Column]) -> Result<Self> {
        let (shared, mut listed) = (
            set.shared(session, |it| Ok(it.version))?,
            set.listed.clone(),
        );
        for file in &mut listed {
            file.version = file.version.zip(shared).map(|(own, shared)| own ^ shared);
        }
        Ok(Self {
            session,
            table: list_files(session, &listed)?.query(),
            set,
            columns,
        })
    }
}

impl Parts for FileParts<'_> {
    fn digests(&self, columns: &[Column]) -> Query {
        let each = list(columns.iter().map(|_| "digest"));
        self.table
            .select(format!("part, _duckstring_blend({each}) AS digest"))
    }

    fn read(&self, wanted: Option<Selection>) -> Result<Reading> {
        let is_wanted = wanted.map_or("true".into(), |wanted| format!("part IN {}", wanted.parts));
        let wanted = self.table.filter(is_wanted);
        let found = self.session.ask(&wanted.select(sql!("list(filename)")))?;
        let names = match found.as_ref().map(|row| &row.0[0]) {
            Some(Value::List(names)) => Vec::from_iter(names.iter().filter_map(Value::as_text)),
            _ => vec![],
        };
        self.set.refuse_cut_off(self.session, &names)?;
        let items = as_stored(self.columns);
        let items = format!("{items}, _duckstring_fingerprint(filename) AS {PART}");
        let digest = |column| format!("digest AS {}", stored(column).quoted());
        Ok(Reading {
            rows: self.set.rows(self.session, &names)?.select(items),
            digests: wanted.select(format!("part, {}", list(self.columns.iter().map(digest)))),
        })
    }

    fn are_blocks(&self) -> bool {
        false
    }

    fn rows_in(&self, parts: u64, out_of: u64) -> u64 {
        parts * out_of / self.set.listed.len().max(1) as u64
    }

    fn refuse_unfinished(&self, changed: &Query) -> Option<Step> {
        let is_csv = self.set.files.is_csv;
        is_csv.then(|| refuse_emptied(&self.table, changed))
    }
}
