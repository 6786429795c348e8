//! The files of a published Trickle. All I/O is DuckDB's, so its file systems, secrets and
//! access settings apply.

use std::collections::HashMap;
use std::io::{self, read_to_string};

use super::manifest::{self, Field, Manifest, Part};
use crate::error::{Error, Result};
use crate::files::{self, can_clash, is_remote};
use crate::session::{File, Row, Session};
use crate::sql::{Query, WEIGHT, list, literal, query};

pub struct Directory<'a> {
    session: &'a Session,
    pub path: &'a str,
}

impl<'a> Directory<'a> {
    pub fn new(session: &'a Session, path: &'a str) -> Result<Self> {
        let path = path.trim_end_matches('/');
        if path.is_empty() {
            bail!("directory must name a directory of its own, like 'outbox/orders'");
        }
        Ok(Self { session, path })
    }

    fn is_local(&self) -> bool {
        !is_remote(self.path)
    }

    /// Does `work` on each of `files` that exists, where `read_blob` would fail on the path.
    fn each<'f, T>(
        &self,
        files: impl IntoIterator<Item = &'f str>,
        work: impl Fn(&mut File) -> io::Result<T>,
    ) -> Result<HashMap<String, T>> {
        let mut found = HashMap::new();
        for path in files::glob(self.session, &self.sources(files))? {
            match self.session.with_file(&path, &work) {
                Err(error) if error.message.contains("(HTTP 404") => {}
                outcome => drop(found.insert(file_name(&path), outcome?)),
            }
        }
        Ok(found)
    }

    /// Reads files, of which a missing one gives no row. A server answers 404 for it instead,
    /// which would abort our transaction.
    fn read(&self, sql: &str) -> Result<Vec<Row>> {
        if self.is_local() {
            return self.session.query(sql);
        }
        self.session.refuse_stale_caches()?;
        match self.session.probe_query(sql) {
            Err(error) if error.message.contains("(HTTP 404") => Ok(Vec::new()),
            rows => rows,
        }
    }

    /// Call it outside a transaction. A directory that cannot be made fails the first write.
    pub fn create(&self) {
        let copy = creation(self.path);
        let parent = self.path.rsplit_once(['/', '\\']).map(|(parent, _)| parent);
        if self.session.execute(copy.clone()).is_err()
            && let Some(path) = parent.filter(|parent| !parent.is_empty() && self.is_local())
        {
            Self { path, ..*self }.create();
            self.session.execute(copy).ok();
        }
    }

    /// Makes each level of a `folder` whose name ends with a slash.
    pub fn create_within(&self, folder: &str) -> Result<()> {
        for (at, _) in folder.match_indices('/').filter(|_| self.is_local()) {
            self.session
                .execute(creation(&format!("{}/{}", self.path, &folder[..at])))?;
        }
        Ok(())
    }

    fn destination(&self, file: &str) -> String {
        literal(&format!("{}/{file}", self.path))
    }

    /// The list of paths to give a reader, which would expand wildcards.
    fn sources<'f>(&self, files: impl IntoIterator<Item = &'f str>) -> String {
        let exact = files::escaped(self.path);
        let path = |file| literal(&format!("{exact}/{file}"));
        sql!("list_value({})", list(files.into_iter().map(path)))
    }

    pub fn manifest_text(&self) -> Result<Option<String>> {
        self.text(manifest::FILE)
    }

    /// That of one of its files, if it has that.
    pub fn text(&self, file: &str) -> Result<Option<String>> {
        if can_clash(self.path) {
            return Ok(self.each([file], |file| read_to_string(file))?.remove(file));
        }
        let source = self.sources([file]);
        let rows = self.read(&sql!("SELECT content FROM read_text({source})"))?;
        Ok(rows.first().and_then(|row| row.text(0)).map(Into::into))
    }

    /// Replaces the manifest by a rename, or by an object store's upload.
    pub fn write_manifest(&self, manifest: &Manifest) -> Result<()> {
        let text = serde_json::to_string_pretty(manifest)
            .map_err(|error| Error::new(error.to_string()))?;
        self.session.execute(format!(
            "COPY (SELECT {}) TO {} (FORMAT csv, HEADER false, QUOTE '', ESCAPE '', USE_TMP_FILE true)",
            literal(&text),
            self.destination(manifest::FILE)
        ))?;
        Ok(())
    }

    /// Returns the number of rows and of bytes.
    pub fn write_part(&self, file: &str, rows: &Query) -> Result<(u64, u64)> {
        let destination = self.destination(file);
        let copy = format!("COPY {rows} TO {destination} (FORMAT parquet, COMPRESSION zstd)");
        let rows = self.session.query_row(&copy)?.count(0);
        Ok((rows, self.sizes([file])?.get(file).copied().unwrap_or(0)))
    }

    /// The names of the files that a publish has written, listed or not, finished or not.
    pub fn part_files(&self) -> Result<Vec<String>> {
        let is_part = |file: &String| {
            let stem = file.trim_start_matches("tmp_").trim_end_matches(".parquet");
            matches!(stem.split_once('-'), Some(("snapshot" | "changes", state))
                if state.len() == 16 && state.chars().all(|c| c.is_ascii_hexdigit()))
        };
        let files = self.sizes(["*.parquet"])?.into_keys();
        Ok(files.filter(is_part).collect())
    }

    /// The sizes of those of `files` that exist. It reads none of their content.
    fn sizes<'f>(&self, files: impl IntoIterator<Item = &'f str>) -> Result<HashMap<String, u64>> {
        if can_clash(self.path) {
            return self.each(files, |file| Ok(file.size()));
        }
        let files = self.sources(files);
        let rows = self.read(&sql!("SELECT filename, size FROM read_blob({files})"))?;
        let size = |row: &Row| (file_name(row.str(0)), row.count(1));
        Ok(rows.iter().map(size).collect())
    }

    /// Says which of `parts` is missing or has the wrong size, if any. With `by_listing`, a store
    /// is asked once for them all, which takes more than the right to read.
    pub fn broken_part(&self, parts: &[&Part], by_listing: bool) -> Result<Option<String>> {
        let sizes = match by_listing && !self.is_local() {
            true => self.sizes(["*.parquet"])?,
            false => self.sizes(parts.iter().map(|part| part.file.as_str()))?,
        };
        for Part { file, bytes, .. } in parts {
            // One 404 hides the answers about the other parts.
            let size = match sizes.get(file) {
                None => self.sizes([file.as_str()])?.remove(file),
                size => size.copied(),
            };
            let fault = match size {
                None => "is missing".into(),
                Some(size) if size == *bytes => continue,
                Some(size) => format!("has {size} bytes in place of {bytes}"),
            };
            return Ok(Some(format!("the part {file} {fault}")));
        }
        Ok(None)
    }

    /// The Z-set in `parts`, as a relation with the Trickle's own types.
    pub fn rows(&self, fields: &[Field], parts: &[&Part]) -> Query {
        query!(
            "SELECT {}, CAST({WEIGHT} AS BIGINT) AS {WEIGHT} \
             FROM read_parquet({}, hive_partitioning := false, binary_as_string := false)",
            list(fields.iter().map(Field::decoded)),
            self.sources(parts.iter().map(|part| part.file.as_str()))
        )
    }
}

/// A partitioned COPY of no rows makes its directory, but not the parents.
fn creation(path: &str) -> String {
    format!(
        "COPY (SELECT 1 AS a, 2 AS b LIMIT 0) TO {} (FORMAT csv, PARTITION_BY a, OVERWRITE_OR_IGNORE)",
        literal(path)
    )
}

fn file_name(path: &str) -> String {
    path.rsplit(['/', '\\']).next().unwrap_or(path).into()
}
