//! Inlets: snapshots, batches and change sets become runs of a Trickle.

mod corrected;
pub mod expired;
pub mod feed;
mod input;
pub mod keyed;
mod provisional;
mod request;
pub mod schema;
mod snapshot;
mod source;
mod taken;
mod text;

pub use corrected::Corrected;
pub use feed::FeedOptions;
pub use input::{Input, TRUNCATES};
pub use keyed::keys_to_erase;
pub use request::{Inlet, Listing, Request};
pub use schema::OnSchemaChange;
pub use source::{Source, can_list, names_files};
pub use text::ReaderOptions;

use self::provisional::Log;
use self::taken::{Scope, Taking};
use self::text::Misfit;
use crate::collection::{Executor, Freshness};
use crate::error::{Error, Result};
use crate::lookup::{region, scanned};
use crate::session::{RelationKind, Session, parse_name};
use crate::sql::{Query, TableName, list, pick, same_names, user_columns};
use crate::store::{
    Catalog, Feed, Mode, OnExisting, Outcome, ReaderCall, Report, Strategy, Trickle, Writer,
};

impl Request {
    /// Feeds the Trickle `name` in a transaction of its own, inside which `source` is called.
    pub fn run(
        &self,
        session: &Session,
        name: &str,
        source: impl FnOnce() -> Result<Source>,
    ) -> Result<Report> {
        let (parts, mut target) = (parse_name(name)?, None);
        let outcome = session.write(|| {
            let existing = match self.inlet {
                Inlet::Delete => session.find(&parts)?,
                _ => None,
            };
            let table = match existing {
                Some((table, _)) => table,
                None => session.resolve_target(&parts)?,
            };
            target = Some(table.clone());
            let mut catalog = Catalog::load(session, &table.database)?;
            let taken_over = self.take_over(session, &mut catalog, &parts, &table)?;
            let mut writer = self.open(session, &mut catalog, table)?;
            let (strategy, reason) = match self.take(session, &mut writer, source()?)? {
                outcome @ (Strategy::Skipped, Some(_)) => outcome,
                // However many files an append reads, it only adds to the table.
                _ if self.listing == Listing::Trusted => (Strategy::Incremental, None),
                outcome => outcome,
            };
            self.check_expiry(session, writer.trickle())?;
            let report = writer.finish(strategy, taken_over.or(reason))?;
            catalog.flush(session)?;
            Ok(report)
        });
        if let Some((table, error)) = target.zip(outcome.as_ref().err()) {
            Catalog::record_failure(session, &table, self.spec.f, error);
        }
        outcome
    }

    /// Fails if this call has left `trickle` with an `expire` that no refresh could evaluate.
    pub fn check_expiry(&self, session: &Session, trickle: &Trickle) -> Result<()> {
        let may_differ =
            self.spec.expire.is_some() || self.on_schema_change == OnSchemaChange::Replace;
        match trickle.expiry.as_ref().filter(|_| may_differ) {
            Some(it) => {
                region(session, "expire", &it.condition, &trickle.stored_columns()).map(drop)
            }
            None => Ok(()),
        }
    }

    /// Frees the name as `on_existing` says. The rows of a table that this inlet would add to
    /// become a run just before this one, and the result says so.
    fn take_over(
        &self,
        session: &Session,
        catalog: &mut Catalog,
        given: &[String],
        table: &TableName,
    ) -> Result<Option<String>> {
        let policy = self.spec.on_existing;
        let left = catalog.vacate(session, given, table, policy, |it| self.can_write(it))?;
        let has_table = left == Some(RelationKind::Table);
        if !has_table || policy == OnExisting::Replace || self.inlet == Inlet::Merge {
            return Ok(None);
        }
        let mut earlier = self.clone();
        let f = Freshness(self.spec.f.unwrap_or(catalog.next_f()).0 - 1);
        if !f.is_finite() {
            bail!("f leaves no time before it for the table's own rows; give a later one");
        }
        earlier.spec.f = Some(f);
        let mut writer = earlier.open(session, catalog, table.clone())?;
        let about_it = |error: Error| error.about("the table that it takes over");
        writer.take_over().map_err(about_it)?;
        let report = writer.finish(Strategy::Initial, None)?;
        let rows = report.counts.inserted;
        Ok(Some(format!("it took over a table of {rows} rows")))
    }

    fn mode(&self) -> Mode {
        match self.inlet {
            Inlet::Append => Mode::Append,
            _ => Mode::Merge,
        }
    }

    fn can_write(&self, trickle: &Trickle) -> bool {
        trickle.view.is_none() && trickle.mode == self.mode()
    }

    /// The same options for another inlet of the same mode.
    pub fn with(&self, inlet: Inlet) -> Self {
        Self {
            inlet,
            ..self.clone()
        }
    }

    pub fn open<'a>(
        &self,
        session: &'a Session,
        catalog: &'a mut Catalog,
        table: TableName,
    ) -> Result<Writer<'a>> {
        let mut spec = self.spec.clone();
        spec.mode = self.mode();
        let known = catalog.get_live(session, &table)?;
        if let Some(known) = known.filter(|known| self.can_write(known)) {
            if spec.key.is_empty() || same_names(&spec.key, &known.key) {
                spec.key = known.key.clone();
            } else if self.on_schema_change != OnSchemaChange::Replace {
                let stored = if known.key.is_empty() {
                    "none".into()
                } else {
                    list(&known.key)
                };
                bail!(
                    "pk ({}) differs from the one it has ({stored}); leave pk out, or change it \
                     with on_schema_change := 'replace'",
                    list(&spec.key)
                );
            }
        }
        let keyless = spec.key.is_empty();
        let writer = Writer::open(session, catalog, table, spec)?;
        match self.inlet {
            Inlet::Delete if writer.is_new() => bail!("there is no Trickle of that name"),
            Inlet::Delete | Inlet::Upsert if keyless && !writer.is_new() => {
                bail!("it has no pk to match rows on; use trickle_merge or trickle_apply for a bag")
            }
            Inlet::Upsert if keyless => bail!("the first call needs pk := to name the key"),
            _ => Ok(writer),
        }
    }

    /// Writes `source`, and returns the strategy and the reason to report.
    pub fn take(&self, session: &Session, writer: &mut Writer, source: Source) -> Result<Outcome> {
        writer.follow_read_corrections();
        if !matches!(&source, Source::Files(path) if text::is_text(path)) {
            self.reader
                .refuse_for("a table, a query or another kind of file", false)?;
        }
        let feed = match &self.feed {
            Some(given) => {
                given.settle(writer, self.on_schema_change == OnSchemaChange::Replace)?
            }
            None => Feed::default(),
        };
        if let Source::Files(path) = &source
            && self.listing != Listing::None
            && (self.inlet == Inlet::Merge || !writer.wanted_key().is_empty())
            && can_list(path)
            && let Some(taking) = Taking::begin(session, writer, self, &feed, path)?
        {
            writer.take_back_events()?;
            return self.write_files(session, writer, taking, &feed, path);
        }
        // An inbox may be empty, unless its files are the complete state.
        if self.inlet != Inlet::Merge
            && !writer.is_new()
            && let Some(path) = source.as_empty_glob(session)?
        {
            return Ok((Strategy::Skipped, Some(format!("no file matches {path}"))));
        }
        writer.take_back_events()?;
        // A replay's source must not see what it replaces.
        let may_read_itself = matches!(source, Source::Relation(_));
        let mut input = source.open(session, writer, &self.reader, self.misfit())?;
        if may_read_itself && writer.is_replay() && reads_itself(session, writer, &input)? {
            let rows = writer.as_before(|| session.scratch(&input.relation))?;
            input.relation = rows.query();
        }
        if self.inlet == Inlet::Delete {
            keyed::delete(session, writer, &input)?;
            return Ok((Strategy::Incremental, None));
        }
        if self.inlet == Inlet::Apply {
            keyed::require_weights(&input)?;
        }
        let is_first = writer.is_new();
        let input = self.as_events(session, writer, input, &feed)?;
        let input = self.prepared(session, writer, input)?;
        self.write_rows(session, writer, &input, &feed)?;
        Ok(match self.inlet {
            Inlet::Merge if !is_first => (
                Strategy::Full,
                Some("a snapshot is compared with the whole table".into()),
            ),
            _ => (Strategy::Incremental, None),
        })
    }

    fn write_files(
        &self,
        session: &Session,
        writer: &mut Writer,
        mut taking: Taking,
        feed: &Feed,
        path: &str,
    ) -> Result<Outcome> {
        if matches!(taking.scope, Scope::Nothing) {
            return Ok((Strategy::Skipped, None));
        }
        let is_first = writer.is_first_run();
        if self.spec.is_follower && self.inlet == Inlet::Append && text::is_text(path) {
            Log::append(session, self, path, writer, &mut taking)?;
        } else {
            let input = taking.open(writer, |writer, names, is_part| {
                let mut files = text::Files::new(path, names.to_vec(), &self.reader);
                (files.is_part, files.shows_files) = (is_part, self.inlet == Inlet::Merge);
                let input = source::open_files(session, &files, writer, self.misfit())?;
                self.as_events(session, writer, input, feed).map(Some)
            })?;
            let input = input.map(|input| self.prepared(session, writer, input));
            let input = input.transpose()?;
            match &input {
                _ if self.inlet == Inlet::Merge => taking.merge(writer, input.as_ref())?,
                Some(input) => self.write_rows(session, writer, input, feed)?,
                None => {}
            }
        }
        taking.finish(writer)?;
        Ok(match taking.scope {
            Scope::All(reason) => (Strategy::Full, (!is_first).then(|| reason.into())),
            _ => (Strategy::Incremental, None),
        })
    }

    fn misfit(&self) -> Misfit {
        match (self.inlet, self.on_schema_change) {
            (Inlet::Delete, _) => Misfit::KeepText,
            (_, OnSchemaChange::Replace) => Misfit::Retype,
            _ => Misfit::Refuse,
        }
    }

    fn has_events(&self, feed: &Feed) -> bool {
        self.inlet == Inlet::Upsert && *feed != Feed::default()
    }

    /// `input` as the feed reads it.
    fn as_events(
        &self,
        session: &Session,
        writer: &Writer,
        input: Input,
        feed: &Feed,
    ) -> Result<Input> {
        match &feed.delete_when {
            _ if self.has_events(feed) => {
                feed::judged(session, writer, input, self.on_schema_change)
            }
            Some(_) => feed::survivors(session, writer.trickle(), input, self.on_schema_change),
            None => Ok(input),
        }
    }

    /// Upserts `rows`, and in the same change deletes the other keys of `stale`, a table of stored keys.
    pub fn upsert_and_delete(
        &self,
        session: &Session,
        writer: &mut Writer,
        rows: Input,
        stale: &Query,
    ) -> Result<()> {
        let stale = Input {
            relation: stale.clone(),
            columns: writer.key()?,
        };
        let events = feed::judged(session, writer, rows, self.on_schema_change)?;
        let events = schema::reconcile(session, writer, events, self.on_schema_change)?;
        feed::upsert_and_delete(session, writer, &events.relation, &stale)
    }

    /// `input` in the Trickle's columns, which change for it if they may.
    fn prepared(&self, session: &Session, writer: &mut Writer, mut input: Input) -> Result<Input> {
        input = keyed::erased::screened(session, writer, input, self.spec.is_follower)?;
        match self.inlet {
            _ if !self.spec.is_follower => {}
            // These bring expired rows again and again, or take them back.
            Inlet::Merge | Inlet::Apply => {
                input.relation =
                    expired::unexpired(writer.trickle(), &input.relation, &input.columns)
            }
            _ => input = expired::keep_out(session, writer, input)?,
        }
        let rebuilds = self.inlet == Inlet::Merge
            && self.on_schema_change == OnSchemaChange::Replace
            && !schema::same_shape(&input.columns, &writer.trickle().columns);
        if !writer.is_new() && !rebuilds {
            input = schema::reconcile(session, writer, input, self.on_schema_change)?;
        }
        if user_columns(input.columns.clone()).is_empty() {
            bail!("the source has no columns; those named _duckstring_… do not count");
        }
        Ok(input)
    }

    fn write_rows(
        &self,
        session: &Session,
        writer: &mut Writer,
        input: &Input,
        feed: &Feed,
    ) -> Result<()> {
        let columns = user_columns(input.columns.clone());
        let rows = input.select(&columns);
        match self.inlet {
            Inlet::Append => writer.append(&rows, columns),
            Inlet::Apply => keyed::apply(session, writer, input, columns),
            Inlet::Replace => {
                let by = if self.by.is_empty() {
                    &writer.trickle().replace_by
                } else {
                    &self.by
                };
                let by = pick("by", by, &columns)?;
                if by.is_empty() {
                    bail!(
                        "the first call needs by := to name the columns that tell its partitions apart"
                    );
                }
                writer.set_replace_by(by.iter().map(|it| it.name.clone()).collect());
                match writer.is_new() {
                    true => writer.replace(&rows, columns),
                    false => keyed::replace_partitions(session, writer, &rows, &by),
                }
            }
            Inlet::Upsert if self.has_events(feed) => feed::upsert(session, writer, input, columns),
            Inlet::Upsert if !writer.is_new() => keyed::upsert(session, writer, &rows),
            _ => writer.replace(&rows, columns),
        }
    }
}

fn reads_itself(session: &Session, writer: &Writer, input: &Input) -> Result<bool> {
    let own = writer.trickle().table();
    let (tables, calls) = ReaderCall::during(|| scanned(session, &input.relation.to_string()));
    Ok(tables?.contains(&own) || calls.iter().any(|call| call.table == own))
}
