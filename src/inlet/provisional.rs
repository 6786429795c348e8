//! Appends the text files of a follower, which may still be being written. A last line with no line
//! end is taken if it can be, and taken back if it then grows.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::OnSchemaChange;
use super::input::{FILE, Input};
use super::request::Request;
use super::schema::same_shape;
use super::snapshot::Snapshot;
use super::taken::Taking;
use super::text::last_line::{self, Kind, is_line_end};
use super::text::{self, Layout, Misfit, ReaderOptions};
use crate::collection::Executor;
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Join, Query, digest, list, names, query, user_columns, zset};
use crate::store::{Feed, ProvisionalLine, Writer};

const MALFORMED: &str = "it does not parse";

pub(super) struct Log<'a> {
    session: &'a Session,
    request: Request,
    path: &'a str,
    /// By name.
    files: IndexMap<String, Snapshot>,
    /// Those of earlier runs that no file has shown yet.
    earlier: Vec<ProvisionalLine>,
    lines: Vec<ProvisionalLine>,
    /// Those whose rows are to be taken back.
    grown: Vec<ProvisionalLine>,
    /// Why the last line of each of these files is held back.
    held: IndexMap<String, String>,
}

impl<'a> Log<'a> {
    pub fn append(
        session: &'a Session,
        request: &Request,
        path: &'a str,
        writer: &mut Writer,
        taking: &mut Taking,
    ) -> Result<()> {
        let mut log = Self {
            session,
            request: request.clone(),
            path,
            files: IndexMap::new(),
            earlier: writer.provisional_lines(),
            lines: Vec::new(),
            grown: Vec::new(),
            held: IndexMap::new(),
        };
        let whole = taking.open(writer, |writer, names, is_part| {
            log.whole_lines(writer, names, is_part)
        });
        let written = whole.and_then(|whole| log.write(writer, whole, taking));
        let files = log.files.iter();
        written.map_err(|error| files.fold(error, |error, (name, it)| it.explain(name, error)))
    }

    fn whole_lines(
        &mut self,
        writer: &mut Writer,
        names: &[String],
        is_part: bool,
    ) -> Result<Option<Input>> {
        let mut due = names.to_vec();
        due.retain(|name| !self.files.contains_key(name));
        let mut is_busy = false;
        loop {
            self.look_at(writer, &due, is_busy)?;
            let paths = names.iter().filter_map(|it| self.files[it].lines.clone());
            // A program that has just opened a file has written nothing to it.
            let is_empty = |it: &String| self.files[it].is_empty();
            if names.iter().all(is_empty) && (!writer.is_new() || paths.clone().count() == 0) {
                return Ok(None);
            }
            let mut files = text::Files::new(self.path, paths.collect(), &self.request.reader);
            files.is_part = is_part;
            let input = text::open(self.session, &files, writer, self.request.misfit());
            due = names.to_vec();
            due.retain(|name| self.files[name].has_moved(name));
            if due.is_empty() || self.session.query("SELECT 1").is_err() {
                return input.map(Some);
            }
            is_busy = true;
        }
    }

    /// Takes snapshots, and finds the lines that have grown in them.
    fn look_at(&mut self, writer: &mut Writer, names: &[String], is_busy: bool) -> Result<()> {
        let (options, known, mut grown) =
            (&self.request.reader, text::known_names(writer), Vec::new());
        let layout_of = |head: &str| Layout::of(head, options, &known);
        let layout_of = text::is_csv(self.path).then_some(&layout_of as last_line::LayoutOf);
        for name in names {
            let lengths = Vec::from_iter(self.earlier.iter().map(|line| line.end));
            let snapshot =
                Snapshot::take(self.session, name, options, layout_of, &lengths, is_busy)?;
            // A line is known by all that leads up to it, since a log may be renamed.
            let prefix = |line: &ProvisionalLine| snapshot.prefixes.get(&line.end);
            let file = digest(name);
            let is_here =
                |line: &ProvisionalLine| prefix(line).is_some_and(|it| it.0 == line.prefix);
            let found = self.earlier.iter().enumerate().filter(|it| is_here(it.1));
            if let Some((at, _)) = found.max_by_key(|(_, line)| line.file == file) {
                let line = self.earlier.swap_remove(at);
                match prefix(&line).and_then(|it| it.1) {
                    None => self.lines.push(ProvisionalLine { file, ..line }),
                    Some(next) if is_line_end(next) => {}
                    Some(_) => grown.push(line),
                }
            }
            self.files.insert(name.clone(), snapshot);
        }
        if grown.iter().any(|line| line.key.is_none()) && writer.trickle().rows == 0 {
            self.request.on_schema_change = OnSchemaChange::Replace;
        }
        writer.release_types(&mut grown)?;
        self.grown.extend(grown);
        Ok(())
    }

    fn write(
        &mut self,
        writer: &mut Writer,
        whole: Option<Input>,
        taking: &mut Taking,
    ) -> Result<()> {
        let (session, request, feed) = (self.session, self.request.clone(), Feed::default());
        let whole = whole.map(|input| request.prepared(session, writer, input));
        let mut whole = whole.transpose()?;
        if let Some(first) = whole.take_if(|_| writer.is_new()) {
            request.write_rows(session, writer, &first, &feed)?;
        }
        if writer.is_new() {
            self.create(writer)?;
        }
        let mut unread = taking.names().to_vec();
        unread.retain(|it| !self.files.contains_key(it));
        let unread = HashSet::<_>::from_iter(unread.iter().map(|it| digest(it)));
        self.earlier.retain(|it| unread.contains(&it.file));
        self.lines.append(&mut self.earlier);

        let types = writer.trickle().columns.clone();
        let last = self.last_lines(writer)?;
        let columns = writer.trickle().columns.to_vec();
        let whole = whole.map(|it| self.fitted(writer, it)).transpose()?;
        // DuckDB cannot alter a table once the transaction has deleted from it.
        let taken_back = writer.correct(&self.grown)?;
        let mut batch = Vec::from_iter(whole.iter().map(|it| it.select(&columns)));
        if let Some(whole) = &whole {
            self.settle_repeated(writer, whole)?;
        }
        if !last.is_empty() {
            let retyped = columns.iter().filter(|column| !types.contains(column));
            let typed = Vec::from_iter(retyped.map(|column| column.name.clone()));
            batch.push(self.with_free_keys(writer, last, whole.as_ref(), &typed, taking)?);
        }
        if !batch.is_empty() {
            let relation = Query::union_all(batch);
            request.write_rows(session, writer, &Input { relation, columns }, &feed)?;
        }
        if let Some(rows) = &taken_back {
            writer.count_corrected(rows)?;
        }
        writer.set_provisional_lines(std::mem::take(&mut self.lines));
        if let Some((name, why)) = self.held.first() {
            let others = match self.held.len() - 1 {
                0 => String::new(),
                count => format!(", as are those of {count} other files"),
            };
            writer.remark(format!(
                "the last line of {name} has no line end and {why}, so it is held back{others}"
            ));
        }
        // They are looked at, and reported, until they are taken.
        let malformed = self.held.iter().filter(|it| it.1.starts_with(MALFORMED));
        malformed.for_each(|(name, _)| taking.read_again(name));
        Ok(())
    }

    /// Makes the table when no file has a whole line, from a first line that may yet grow.
    fn create(&mut self, writer: &mut Writer) -> Result<()> {
        let files = self.files.iter();
        let mut lines = files.filter_map(|(name, it)| Some((name, it.last.as_ref()?)));
        let Some((name, (kind, path))) =
            lines.find(|it| matches!(it.1.0, Kind::Header | Kind::Row(..)))
        else {
            bail!(
                "{} has no whole line yet, so its columns are not known",
                self.path
            );
        };
        let options = self.options_for(kind);
        let files = text::Files::new(self.path, vec![path.clone()], &options);
        let mut input = text::open(self.session, &files, writer, Misfit::Refuse)?;
        for column in &mut input.columns {
            column.ty = "VARCHAR".into();
        }
        let null = |it: &Column| it.item("CAST(NULL AS VARCHAR)");
        input.relation = query!("SELECT {} LIMIT 0", list(input.columns.iter().map(null)));
        if matches!(kind, Kind::Header) {
            self.lines.push(self.line_of(writer, name, None, &[]));
        }
        (self.request).write_rows(self.session, writer, &input, &Feed::default())
    }

    /// The copy of a last line is UTF-8, and that of a row has nothing above it.
    fn options_for(&self, kind: &Kind) -> ReaderOptions {
        let mut options = self.request.reader.clone();
        options.encoding = None;
        options.skip.take_if(|_| matches!(kind, Kind::Row(..)));
        options
    }

    fn line_of(
        &self,
        writer: &Writer,
        name: &str,
        key: Option<&str>,
        typed: &[String],
    ) -> ProvisionalLine {
        let snapshot = &self.files[name];
        ProvisionalLine {
            file: digest(name),
            end: snapshot.size,
            prefix: snapshot.prefixes[&snapshot.size].0.clone(),
            f: writer.trickle().f,
            key: key.map(String::from),
            typed: typed.to_vec(),
        }
    }

    /// The rows of the new last lines that parse, with the column [`FILE`].
    fn last_lines(&mut self, writer: &mut Writer) -> Result<Vec<Input>> {
        let known = HashSet::<_>::from_iter(self.lines.iter().map(|line| &line.file));
        let mut rows = Vec::new();
        for (name, snapshot) in &self.files {
            match &snapshot.last {
                _ if known.contains(&digest(name)) => {}
                Some((Kind::Row(..), _)) => rows.push(name.clone()),
                Some((Kind::Malformed, _)) => {
                    drop(self.held.insert(name.clone(), MALFORMED.into()))
                }
                _ => {}
            }
        }
        if rows.len() > 1
            && let Ok(all) = self.parsed(writer, &rows)?
        {
            return Ok(vec![all]);
        }
        let mut inputs = Vec::new();
        for name in rows.chunks(1) {
            match self.parsed(writer, name)? {
                Ok(input) => inputs.push(input),
                Err(error) => {
                    let error = self.files[&name[0]].explain(&name[0], error);
                    let cause = error.message.split("; ").next().unwrap_or_default();
                    self.held
                        .insert(name[0].clone(), format!("{MALFORMED} ({cause})"));
                }
            }
        }
        Ok(inputs)
    }

    /// The inner error says why the last lines of these files are no rows of the Trickle.
    fn parsed(&self, writer: &mut Writer, names: &[String]) -> Result<Result<Input>> {
        let options = self.options_for(&Kind::Blank);
        let mut files = text::Files::new(self.path, Vec::new(), &options);
        files.shows_files = true;
        for name in names {
            if let Some((Kind::Row(_, layout), path)) = &self.files[name].last {
                files.names.push(path.clone());
                files.layouts.insert(path.clone(), layout.clone());
            }
        }
        let input = text::load(self.session, &files, writer, Misfit::Refuse);
        match input.and_then(|input| self.prepared(writer, input?)) {
            // An error of DuckDB's own has ended the transaction.
            Err(error) if self.session.query("SELECT 1").is_err() => Err(error),
            outcome => Ok(outcome),
        }
    }

    /// `input` in the Trickle's columns. The whole lines have shown which of those may be missing.
    fn prepared(&self, writer: &mut Writer, input: Input) -> Result<Input> {
        let mut request = self.request.clone();
        if request.on_schema_change != OnSchemaChange::Fail || writer.is_first_run() {
            request.on_schema_change = OnSchemaChange::Fill;
        }
        request.prepared(self.session, writer, input)
    }

    /// A prepared `input`, after a later one may have changed the columns.
    fn fitted(&self, writer: &mut Writer, input: Input) -> Result<Input> {
        match same_shape(&input.columns, &writer.trickle().columns) {
            true => Ok(input),
            false => self.prepared(writer, input),
        }
    }

    /// A row that a whole line gives too stays, whatever becomes of the line that gave it first.
    fn settle_repeated(&mut self, writer: &Writer, whole: &Input) -> Result<()> {
        if let Some(is_provisional) = writer.has_key_of(&self.lines, "d") {
            let (key, rows) = (writer.key_digest("d"), &whole.relation);
            let sql = format!("SELECT {key} FROM {rows} AS d WHERE {is_provisional}");
            let keys = self.session.texts(&sql)?;
            self.lines
                .retain(|it| it.key.as_ref().is_none_or(|key| !keys.contains(key)));
        }
        Ok(())
    }

    /// A query for the rows of `last` whose keys no other row has. The rest are held back.
    fn with_free_keys(
        &mut self,
        writer: &mut Writer,
        last: Vec<Input>,
        whole: Option<&Input>,
        typed: &[String],
        taking: &mut Taking,
    ) -> Result<Query> {
        let key = writer.key()?;
        let columns = user_columns(writer.trickle().columns.to_vec());
        let (all, mut selects) = (names(&columns), Vec::new());
        for input in last {
            let rows = self.fitted(writer, input)?.relation;
            selects.push(rows.select(format!("{all}, {FILE}")));
        }
        let last = self.session.scratch(&Query::union_all(selects))?;
        let others = whole.iter().map(|it| it.select(&columns));
        let others = others.chain([writer.rows_that_stay()?.select(&all)]);
        let same_key = zset::same_key(&key, "t", "d");
        let same_row = zset::same_row(&columns, "t", "d");
        let rivals = Query::union_all(others).against(Join::Semi, &last, &same_key);
        let rivals = self.session.scratch(&rivals)?;
        let judged = self.session.scratch(&query!(
            "SELECT *, NOT EXISTS (FROM {0} AS t WHERE {same_key}) \
             AND row_number() OVER (PARTITION BY {1} ORDER BY rowid) = 1 \
             AS _duckstring_free, \
             EXISTS (FROM {0} AS t WHERE {same_row}) AS _duckstring_known FROM {last} AS d",
            rivals.name,
            names(&key)
        ))?;
        let rows = self.session.query(&format!(
            "SELECT {FILE}, {}, _duckstring_free, _duckstring_known FROM {} AS d",
            writer.key_digest("d"),
            judged.name
        ))?;
        let files = self.files.iter();
        let by_path = files.filter_map(|(name, it)| Some((&*it.last.as_ref()?.1, name)));
        let by_path = IndexMap::<_, _>::from_iter(by_path);
        for row in &rows {
            let Some(&name) = row.text(0).and_then(|path| by_path.get(path)) else {
                bail!("DuckDB read a copy of {} under another name", self.path);
            };
            if row.is_true(2) {
                self.lines
                    .push(self.line_of(writer, name, row.text(1), typed));
                continue;
            }
            self.held
                .insert(name.clone(), "its key is already taken".into());
            if row.bool(3) != Some(true) {
                taking.read_again(name);
            }
        }
        Ok(judged.filter("_duckstring_free").select(all))
    }
}
