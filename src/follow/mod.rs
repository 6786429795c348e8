//! Followers: stored inlets, which each refresh runs before the views that read them.

mod bookmark;
mod comparison;
mod cursor;
mod definition;
mod lake;
mod origin;
mod path;
mod position;
mod pushdown;
mod reconcile;

pub use definition::{Definition, Options};
pub use origin::Origin;
pub use reconcile::Reconcile;

use crate::collection::Freshness;
use crate::error::{Error, Result};
use crate::inlet::{Inlet, Listing, Request, Source, can_list};
use crate::session::{Session, System};
use crate::sql::TableName;
use crate::store::{
    Catalog, Feed, Mode, Outcome, Report, Retention, Spec, Strategy, Trickle, Writer,
};
use crate::transfer::{self, Directory};

const ASKED_FOR_ALL: &str = "strategy is 'full'";

/// One run of one follower.
pub struct Pull<'a> {
    pub session: &'a Session,
    /// Its settings must be in force.
    pub definition: &'a Definition,
    pub f: Option<Freshness>,
    pub retention: Retention,
    pub cluster_by: Option<Vec<String>>,
    pub expire: Option<String>,
    /// Whether to read the whole source, whatever has been read before.
    pub reads_all: bool,
}

impl Pull<'_> {
    /// `reads` are the tables behind `origin`.
    pub fn run(
        &self,
        catalog: &mut Catalog,
        table: &TableName,
        origin: &Origin,
        reads: &[TableName],
    ) -> Result<Report> {
        let (session, options) = (self.session, &self.definition.options);
        let known = catalog.get_live(session, table)?;
        let feed = known.map(|known| known.feed.clone()).unwrap_or_default();
        let feed = options.feed.or(&feed);
        self.refuse_idle_options(origin, &feed)?;
        session.lap_if_long("bind its source");
        let mut request = self.request(&feed);
        if let Origin::Files(place) = origin {
            request.reader.prefix = place.prefix();
        }
        // A follower with no cursor is compared by every run that takes the whole state.
        let mut is_compared = request.inlet == Inlet::Merge;
        let (mut writer, (strategy, reason)) = match origin {
            Origin::Published(place) => {
                let directory = Directory::new(session, &place.path)?;
                let whole = self.reads_all.then_some(ASKED_FOR_ALL);
                transfer::follow(session, &directory, catalog, table, &request.spec, whole)?
            }
            Origin::Files(place) => {
                self.through_inlet(catalog, table, &request, |writer, inlet| {
                    self.take_whole(writer, inlet, Source::Files(place.path.clone()))
                })?
            }
            Origin::Table(source)
                if options.cursor.is_none()
                    && session.system_of(&source.database)? == System::DuckLake =>
            {
                self.through_inlet(catalog, table, &request, |writer, inlet| {
                    lake::pull(self, writer, inlet, source)
                })?
            }
            Origin::Table(_) | Origin::Query { .. } => {
                let relation = origin.relation().expect("it is no file");
                self.through_inlet(catalog, table, &request, |writer, inlet| {
                    let Some(cursor) = &options.cursor else {
                        return self.take_whole(writer, inlet, Source::Relation(relation));
                    };
                    let mut is_local = !reads.is_empty();
                    for table in reads {
                        is_local &= session.is_native(&table.database)?;
                    }
                    let reading =
                        cursor::Reading::new(self, writer, (origin, &relation), is_local, cursor)?;
                    let outcome;
                    (outcome, is_compared) = reading.run(writer, inlet)?;
                    Ok(outcome)
                })?
            }
        };
        session.lap("take in its source", None);
        let compared = is_compared.then_some(writer.trickle().f);
        let compared = compared.or(Definition::last_compared(writer.trickle()));
        writer.set_follows(self.definition.record(origin.place(), reads, compared));
        request.check_expiry(session, writer.trickle())?;
        writer.finish(strategy, reason)
    }

    fn through_inlet<'w>(
        &'w self,
        catalog: &'w mut Catalog,
        table: &TableName,
        request: &Request,
        pull: impl FnOnce(&mut Writer, &Request) -> Result<Outcome>,
    ) -> Result<(Writer<'w>, Outcome)> {
        let mut writer = request.open(self.session, catalog, table.clone())?;
        let outcome = self.session.scoped(|| pull(&mut writer, request))?;
        Ok((writer, outcome))
    }

    /// Hands the whole source to the inlet, which leaves out the files that it has taken.
    fn take_whole(
        &self,
        writer: &mut Writer,
        request: &Request,
        source: Source,
    ) -> Result<Outcome> {
        if request.inlet == Inlet::Append {
            require_key(writer, "mode := 'append'")?;
        }
        let is_listed = matches!(&source, Source::Files(path) if can_list(path));
        let (strategy, reason) = request.take(self.session, writer, source)?;
        if is_listed || strategy == Strategy::Skipped {
            return Ok((strategy, reason));
        }
        let reason = reason.unwrap_or_else(|| "its whole source is read".into());
        Ok((Strategy::Full, (!writer.is_first_run()).then_some(reason)))
    }

    /// The inlet that takes the whole source.
    fn request(&self, feed: &Feed) -> Request {
        let options = &self.definition.options;
        Request {
            inlet: match options.mode {
                Mode::Append => Inlet::Append,
                Mode::Merge if feed.sequence_by.is_empty() => Inlet::Merge,
                Mode::Merge => Inlet::Upsert,
            },
            spec: Spec {
                mode: options.mode,
                key: options.pk.clone(),
                f: self.f,
                retention: self.retention.clone(),
                fail_on_conflict: options.fail_on_conflict,
                log_drops: options.log_drops,
                cluster_by: self.cluster_by.clone(),
                expire: self.expire.clone(),
                is_follower: true,
                ..Spec::default()
            },
            on_schema_change: options.on_schema_change,
            feed: Some(options.feed.clone()),
            reader: options.reader.clone(),
            by: vec![],
            listing: match self.reads_all {
                true => Listing::Distrusted,
                false => Listing::Trusted,
            },
        }
    }

    fn refuse_idle_options(&self, origin: &Origin, feed: &Feed) -> Result<()> {
        let (options, is_feed) = (&self.definition.options, *feed != Feed::default());
        if options.lookback.is_some() && options.cursor.is_none() {
            bail!("lookback needs a cursor to look back from");
        }
        if options.reconcile.is_some() && options.cursor.is_none() {
            bail!("reconcile needs a cursor; leave it out to follow without one");
        }
        if is_feed && options.mode == Mode::Append {
            bail!(
                "the options of a change feed replace and delete rows, so they need mode 'merge'"
            );
        }
        if feed.unchanged.is_some() && feed.sequence_by.is_empty() {
            bail!(
                "unchanged needs sequence_by, since without one the source is the complete state"
            );
        }
        if !matches!(origin, Origin::Files(_)) {
            options
                .reader
                .refuse_for("a table, a query or a published directory", false)?;
        }
        match origin {
            Origin::Files(_) | Origin::Published(_) if options.cursor.is_some() => {
                bail!("a cursor is for a table or a SELECT; leave it out to follow files")
            }
            Origin::Published(_) if is_feed => {
                bail!(
                    "a published directory is copied as it is, with no sequence_by or delete_when"
                )
            }
            _ => Ok(()),
        }
    }
}

/// The verdict on a follower whose table matches its history. `None` unless it has a cursor.
pub fn against_source(session: &Session, trickle: &Trickle) -> Result<Option<(bool, String)>> {
    let Some(definition) = Definition::of(trickle)?.filter(|it| it.options.cursor.is_some()) else {
        return Ok(None);
    };
    let about_it = |error: Error| error.about(format!("its source {}", definition.source));
    session.apply(&definition.settings)?;
    let origin = Origin::of(session, &definition).map_err(about_it)?;
    let Some(relation) = origin.relation() else {
        let fault = "its source is not a table or a SELECT";
        return Ok(Some((false, fault.into())));
    };
    let difference = cursor::difference(session, trickle, &definition, relation);
    Ok(Some(match difference.map_err(about_it)? {
        Some(how) => (false, how),
        None => (true, "the table matches its history and its source".into()),
    }))
}

fn require_key(writer: &Writer, option: &str) -> Result<()> {
    if writer.wanted_key().is_empty() {
        bail!("{option} needs pk := to tell the rows that it has already read");
    }
    Ok(())
}
