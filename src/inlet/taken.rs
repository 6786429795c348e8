//! The files of a glob that a Trickle has taken, so that a run reads only the new and changed ones.

use serde_json::json;

use super::input::{FILE, Input};
use super::request::{Inlet, Listing, Request};

use super::{ReaderOptions, keyed, schema, text};
use crate::collection::Executor;
use crate::error::Result;
use crate::files;
use crate::session::Session;
use crate::sql::PART;
use crate::sql::{Column, Query, digest, list, literal, names, query, user_columns};
use crate::store::{Feed, Writer, list_files, refuse_emptied};

/// One run over a path or glob.
pub(super) struct Taking<'a> {
    session: &'a Session,
    /// Of the files that are there now.
    names: Vec<String>,
    /// Those that the next run is to read, changed or not.
    unsettled: Vec<String>,
    /// A digest of all that decides which rows a file gives.
    basis: String,
    /// `filename`, `part` and `digest` of each file that is there now.
    listed: Query,
    /// Whether a removed or changed file's rows are to go.
    retracts: bool,
    pub scope: Scope,
}

pub(super) enum Scope {
    /// Why every file is read.
    All(&'static str),
    /// A table with the `part` of each file that differs, and the names of those that are there.
    Some(Query, Vec<String>),
    Nothing,
}

impl<'a> Taking<'a> {
    /// `None` if the path lists no file, which the reader then reports.
    pub fn begin(
        session: &'a Session,
        writer: &Writer,
        request: &Request,
        feed: &Feed,
        path: &str,
    ) -> Result<Option<Self>> {
        let found = files::list(session, &literal(path))?;
        let found = files::without_hidden(session, path, found, |file| &file.name)?;
        if found.is_empty() {
            return Ok(None);
        }
        let listed = list_files(session, &found)?;
        let (trickle, spec) = (writer.trickle(), &request.spec);
        let basis = json!([
            path,
            session.settings().relative_to(&trickle.database),
            format!("{:?}", request.inlet),
            feed,
            writer.wanted_key(),
            [spec.fail_on_conflict, spec.log_drops],
        ]);
        let reader =
            Some(json!(request.reader)).filter(|it| *it != json!(ReaderOptions::default()));
        let mut taking = Self {
            session,
            names: found.into_iter().map(|file| file.name).collect(),
            unsettled: Vec::new(),
            basis: digest(&list([basis].into_iter().chain(reader))),
            listed: listed.query(),
            retracts: request.inlet == Inlet::Merge,
            scope: Scope::Nothing,
        };
        let mut is_kept = trickle.bookmark == taking.bookmark(writer);
        for table in &trickle.file_tables()[..=usize::from(taking.retracts)] {
            is_kept &= session.exists(table)?;
        }
        taking.scope = if request.listing == Listing::Distrusted {
            Scope::All("strategy is 'full'")
        } else if writer.is_replay() {
            Scope::All("a replay reads every file")
        } else if !is_kept {
            Scope::All(
                "it was written by another call since these files were last read, \
                 or under other options or settings",
            )
        } else {
            taking.differing(writer)?
        };
        if is_kept && taking.retracts && text::is_csv(path) {
            let [_, owners] = trickle.file_tables();
            session.run(refuse_emptied(&taking.listed, &owners.rows()))?;
        }
        Ok(Some(taking))
    }

    fn bookmark(&self, writer: &Writer) -> serde_json::Value {
        json!({"files": self.basis, "local": writer.trickle().position()})
    }

    fn differing(&self, writer: &Writer) -> Result<Scope> {
        let [taken, _] = writer.trickle().file_tables();
        let table = self.session.scratch(&query!(
            "SELECT coalesce(n.part, o.part) AS part, filename FROM {} AS n \
             FULL JOIN {taken} AS o ON n.part = o.part WHERE (n.digest = o.digest) IS NOT TRUE",
            self.listed
        ))?;
        if table.rows == 0 {
            return Ok(Scope::Nothing);
        }
        let names = format!("SELECT filename FROM {} ORDER BY 1", table.name);
        Ok(Scope::Some(table.query(), self.session.texts(&names)?))
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn read_again(&mut self, name: &str) {
        self.unsettled.push(name.into());
    }

    /// The rows to take in; none if no file is to be read. `read` gives those of some files, and
    /// is told whether there are others.
    pub fn open(
        &mut self,
        writer: &mut Writer,
        mut read: impl FnMut(&mut Writer, &[String], bool) -> Result<Option<Input>>,
    ) -> Result<Option<Input>> {
        let stored = writer.trickle().columns.clone();
        let files = match &self.scope {
            Scope::All(_) => return read(writer, &self.names, false),
            Scope::Some(_, files) if !files.is_empty() => files,
            _ => return Ok(None),
        };
        // Alone, a file may have fewer columns, or leave open what the others settle.
        let input = match read(writer, files, true) {
            Ok(Some(input)) if !schema::same_shape(&input.columns, &stored) => {
                read(writer, &self.names, false)?
            }
            Ok(input) => return Ok(input),
            Err(error) => read(writer, &self.names, false).map_err(|_| error)?,
        };
        self.scope = Scope::All("the new files have other columns or types");
        Ok(input)
    }

    /// Makes a merge Trickle equal its files, given the rows of those that were read.
    pub fn merge(&self, writer: &mut Writer, input: Option<&Input>) -> Result<()> {
        let session = self.session;
        let [_, owners] = writer.trickle().file_tables();
        let read = |input: &Input| session.scratch(&input.relation);
        let rows = input.map(read).transpose()?;
        let owned = |writer: &Writer, rows: &Query| {
            rows.select(format!(
                "{}, _duckstring_fingerprint({FILE}) AS {PART}",
                names(&identity(writer))
            ))
        };
        match (&self.scope, input.zip(rows.as_ref())) {
            (Scope::All(_), Some((input, rows))) => {
                writer.replace(rows, user_columns(input.columns.clone()))?;
                session.execute(owners.create(&owned(writer, rows)))?;
            }
            (Scope::Some(parts, _), _) => {
                let (key, columns) = (writer.key()?, writer.trickle().columns.clone());
                let is_stale = format!("{PART} IN {}", parts.select("part"));
                let owned_before = session.scratch(&owners.rows().filter(&is_stale))?;
                let mut terms = Vec::from_iter(rows.iter().map(|it| it.weighted(&columns, 1)));
                if owned_before.rows > 0 || terms.is_empty() {
                    let old = match key.is_empty() {
                        true => owned_before.query(),
                        false => keyed::with_keys(session, writer, &owned_before, &key)?,
                    };
                    terms.push(old.weighted(&columns, -1));
                    session.execute(owners.delete(is_stale))?;
                }
                writer.write(&Query::sum(&columns, terms), false)?;
                if let Some(rows) = &rows {
                    session.execute(owners.insert(&owned(writer, rows)))?;
                }
            }
            _ => unreachable!("a run that reads all has rows"),
        }
        Ok(())
    }

    /// Call it after the run's last write.
    pub fn finish(&self, writer: &mut Writer) -> Result<()> {
        let ([taken, _], listed) = (writer.trickle().file_tables(), &self.listed);
        let digest = match list(self.unsettled.iter().map(|name| literal(name))) {
            names if names.is_empty() => "digest".into(),
            names => format!("CASE WHEN filename NOT IN ({names}) THEN digest END AS digest"),
        };
        let files = listed.select(format!("part, {digest}"));
        if let Scope::Some(parts, _) = &self.scope {
            let differs = format!("part IN {}", parts.select("part"));
            self.session.execute(taken.delete(&differs))?;
            self.session.execute(taken.insert(&files.filter(differs)))?;
        } else {
            self.session.execute(taken.create(&files))?;
        }
        writer.set_bookmark(self.bookmark(writer));
        Ok(())
    }
}

/// What finds a row in the Trickle again.
fn identity(writer: &Writer) -> Vec<Column> {
    let trickle = writer.trickle();
    match trickle.key.is_empty() {
        true => trickle.columns.to_vec(),
        false => trickle.key_columns(),
    }
}
