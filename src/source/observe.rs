//! What has happened to a view's sources since it last ran. Finding that out writes nothing.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Instant;

use super::clock::Clock;
use super::compared::Compared;
use super::context::{Access, Context};
use super::finding::{Finding, Kind, Pattern};
use super::lake::{InLake, Lake};
use super::listed::{InFiles, with_part};
use super::mirrored::{Mirrored, Pending, is_worth_mirroring};
use super::observation::{Look, Observation};
use super::placed::{Placed, Unplaced};
use super::ranges::Ranged;
use super::sources::Sources;
use super::status::{Source, Status};
use super::trickle::Logged;
use super::unkept::Unkept;
use crate::error::{Error, Result};
use crate::files::{FileSet, hive};
use crate::ir::{Origin, SourceId};
use crate::physical::Plan;
use crate::session::System;
use crate::sql::{Column, find, ident, large};
use crate::store::{Health, Level, SourceRecord, Trickle};

/// A source that can only be read whole is counted up to this many rows.
const COUNTED_ROWS: u64 = 250_000;
/// With fewer folders, one of them is too large a part of all to be read again.
const MANY_FOLDERS: u64 = 8;

/// Looks at the sources of one view.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub sources: &'a Sources<'a>,
    pub plan: &'a Plan,
    pub database: &'a str,
    /// The record of its last run, if there was one.
    pub view: Option<&'a Trickle>,
    pub access: Access,
}

impl<'a> Observer<'a> {
    /// `level` says what to look at each source with, given what the last run recorded of it.
    pub fn observe(
        &self,
        level: impl Fn(usize, Option<&SourceRecord>) -> Level,
    ) -> Result<Observation> {
        let session = self.sources.session;
        session.take_test_clock()?;
        session.lap_if_long("compile the view");
        let mut observed = Observation::default();
        for at in 0..self.plan.symbols.sources.len() {
            let level = level(at, self.known(at));
            let look = self.look(at, level, None, &observed)?;
            observed.looks.push(look);
        }
        Ok(observed)
    }

    /// Goes over to other `levels`. Only a table is sure to be as it was at the first look, so the
    /// change to any other source is then unknown. Returns whether there was such a one.
    pub fn switch(&self, observed: &mut Observation, levels: &[Level]) -> Result<bool> {
        let mut is_any_unknown = false;
        for (at, level) in levels.iter().copied().enumerate() {
            let old = &mut observed.looks[at];
            if old.finding.kind == Kind::Free || old.record.level == level {
                continue;
            } else if old.record.level.is_in_place() && level.is_in_place() {
                old.record.level = level;
                continue;
            }
            let rows = Some(old.record.rows);
            let new = self.look(at, level, rows, observed)?;
            let old = std::mem::replace(&mut observed.looks[at], new);
            let (new, label) = (&mut observed.looks[at], &old.record.label);
            is_any_unknown |= old.finding.kind != Kind::Table;
            new.status = match old.status {
                status if old.finding.kind == Kind::Table => status,
                status @ (Status::Replaced(_) | Status::Severed(_) | Status::Unknown(_)) => status,
                Status::Rewritten(it) => Status::Unknown(it.reason),
                _ => Status::Unknown(format!("what is kept of {label} changed")),
            };
            new.finding = Finding {
                folders: std::mem::take(&mut new.finding.folders),
                is_aliased: new.finding.is_aliased,
                ..old.finding
            };
            new.settle(&self.plan.symbols.sources[at]);
        }
        Ok(is_any_unknown)
    }

    /// Looks again at each source whose mirror has to hold other rows for this plan than for the
    /// `former` one, by which it was observed. All of the view must be about to be computed.
    pub fn revise(&self, observed: &mut Observation, former: &Plan) -> Result<()> {
        let mut due = vec![];
        for (at, look) in observed.looks.iter_mut().enumerate() {
            let relation = &self.plan.symbols.sources[at].relation;
            let filter = |plan: &Plan| plan.filter_on(relation, &|name| Some(ident(name)), false);
            due.extend(
                look.mirror
                    .take_if(|_| filter(former) != filter(self.plan))
                    .map(|_| at),
            );
        }
        for at in due {
            let new = self.look(
                at,
                Level::Mirror,
                Some(observed.looks[at].record.rows),
                observed,
            )?;
            let old = std::mem::replace(&mut observed.looks[at], new);
            observed.looks[at].finding = old.finding;
        }
        Ok(())
    }

    fn whole(&self, at: usize, is_trickle: bool) -> Compared<'a> {
        Compared {
            sources: self.sources,
            source: &self.plan.symbols.sources[at],
            database: self.database,
            alteration: None,
            is_trickle,
        }
    }

    /// What the last run recorded of the source `at`, if it had a choice of what to keep of that.
    pub fn known(&self, at: usize) -> Option<&'a SourceRecord> {
        let (whole, mut records) = (self.whole(at, false), self.view?.sources().iter());
        let name = whole.name();
        records.find(|it| it.name == name && it.label == whole.source.label)
    }

    /// The records of the last run under the name that `record` has.
    fn namesakes(&self, at: usize, record: &SourceRecord) -> Vec<&'a SourceRecord> {
        // Attached under other names, two files can make two sources one, or one two.
        let sources = &self.plan.symbols.sources;
        let is_namesake = |label: &str| label.eq_ignore_ascii_case(&record.label);
        let records = self.view.into_iter().flat_map(Trickle::sources);
        let mut read = Vec::from_iter(records.filter(|it| is_namesake(&it.label)));
        let now = sources.iter().filter(|it| is_namesake(&it.label)).count();
        let is_comparable = sources[at].table.is_none() || read.len() == now;
        read.retain(|it| is_comparable && (now == 1 || it.database == record.database));
        read
    }

    /// The source has that many `rows`, if they were counted.
    fn look(
        &self,
        at: usize,
        level: Level,
        rows: Option<u64>,
        others: &Observation,
    ) -> Result<Look> {
        let (session, planned) = (self.sources.session, &self.plan.symbols.sources[at]);
        let (table, started) = (planned.table.as_ref(), Instant::now());
        let live = table.map_or(Ok(None), |table| self.sources.catalogs.live(table))?;
        let elsewhere = table.map(|table| table.database.clone());
        let mut look = Look::new(SourceRecord {
            id: live.as_ref().map(|(trickle, _)| trickle.id.clone()),
            database: elsewhere.filter(|own| !own.eq_ignore_ascii_case(self.database)),
            label: planned.label.clone(),
            rows: live.as_ref().map_or(0, |(trickle, _)| trickle.rows),
            ..SourceRecord::default()
        });
        let (whole, columns) = (
            self.whole(at, live.is_some()),
            self.plan.columns_read(SourceId(at)),
        );
        match live {
            _ if planned.origin == Origin::Clock => {
                let readings = self.plan.symbols.readings(&self.plan.root);
                self.read(at, &Clock::read(session, planned, readings)?, &mut look)?
            }
            Some((_, Health::Altered(how))) => {
                let alteration = Some(how);
                self.read(
                    at,
                    &Compared {
                        alteration,
                        ..whole
                    },
                    &mut look,
                )?
            }
            Some((trickle, _)) => {
                let logged = Logged {
                    session,
                    trickle,
                    columns,
                };
                if planned.placement.matters(true) {
                    // Its log does not show whether its rows have moved, and finding that out has a price.
                    (look.record.name, look.record.level) = (whole.name(), level);
                    (look.finding.kind, look.finding.level) = (Kind::Other, level);
                }
                match look.record.level {
                    Level::Nothing => self.read(at, &Unplaced(logged), &mut look)?,
                    _ => self.read(at, &*Placed::if_needed(logged, whole), &mut look)?,
                }
            }
            None if planned.origin == Origin::Constant => self.read(at, &whole, &mut look)?,
            None if let Some(table) = table
                && !planned.placement.matters(false)
                && session.system_of(&table.database)? == System::DuckLake =>
            {
                let lake = Lake { session, table };
                let known = self
                    .namesakes(at, &look.record)
                    .into_iter()
                    .find_map(|it| it.snapshot.as_ref());
                let now = lake.snapshot(known)?;
                let limit = self
                    .access
                    .compare_limit
                    .map(|_| COUNTED_ROWS.max(now.rows / 8));
                self.read(
                    at,
                    &InLake {
                        lake,
                        now,
                        columns,
                        limit,
                    },
                    &mut look,
                )?
            }
            None => {
                let about_it = |it: Error| it.about(format!("source {}", planned.label));
                let context = self.context(at, columns, rows)?;
                look.record.level = level;
                self.look_outside(at, &context, others, &mut look)
                    .map_err(about_it)?;
            }
        }
        if look.finding.kind != Kind::Free {
            look.finding.ms = started.elapsed().as_secs_f64() * 1e3;
            look.settle(planned);
        }
        session.lap_if_long(format_args!("find the change to {}", planned.label));
        Ok(look)
    }

    fn read(&self, at: usize, source: &dyn Source, look: &mut Look) -> Result<()> {
        source.record(&mut look.record)?;
        look.status = source.change_since(&self.namesakes(at, &look.record))?;
        look.state = source.state();
        Ok(())
    }

    fn context(&self, at: usize, columns: Vec<Column>, rows: Option<u64>) -> Result<Context<'a>> {
        let source = &self.plan.symbols.sources[at];
        let table = match &source.table {
            Some(it) if self.sources.session.is_native(&it.database)? => Some(it),
            _ => None,
        };
        Ok(Context {
            sources: self.sources,
            source,
            table: table.filter(|_| find(&source.columns, "rowid").is_none()),
            database: self.database,
            columns,
            known: self.known(at),
            access: self.access,
            rows: rows.map(Into::into).unwrap_or_default(),
        })
    }

    /// For a source that keeps no log.
    fn look_outside(
        &self,
        at: usize,
        context: &Context,
        others: &Observation,
        look: &mut Look,
    ) -> Result<()> {
        let (session, whole) = (context.session(), self.whole(at, false));
        let set = self.files(at)?;
        look.record.name = whole.name();
        look.record.bytes = set.as_ref().map_or(0, |it| it.bytes());
        look.finding.kind = match (context.table, &set) {
            (Some(_), _) => Kind::Table,
            (_, Some(_)) => Kind::Files,
            _ => Kind::Other,
        };
        look.files.clone_from(&set);
        let rows = || count(context, set.as_deref());
        if look.record.level == Level::Mirror && is_worth_mirroring(self.plan, context.source) {
            // A query may name one source in two ways.
            let mut known = others.looks.iter().filter_map(|it| it.mirror.clone());
            look.mirror = match known.find(|it| it.relation == context.source.relation) {
                None => Pending::find(context, self.plan, self.view, set.as_deref(), &rows)?
                    .map(Rc::new),
                known => known,
            };
            if look.mirror.is_none() {
                (look.record.level, look.finding.has_outrun_mirror) = (Level::Digests, true);
            }
        }
        look.finding.level = look.record.level;
        match (look.record.level, context.table, &set) {
            _ if let Some(pending) = look.mirror.clone() => {
                let columns = context.columns.clone();
                let mirrored = Mirrored {
                    whole: whole.clone(),
                    pending,
                    columns,
                };
                self.read(at, &*Placed::if_needed(mirrored, whole), look)?
            }
            (Level::Nothing, ..) => {
                let files = set.as_ref().map(|it| with_part(context, it, &it.names()));
                let state = files.transpose()?.unwrap_or(whole.state());
                self.read(at, &Unkept::of(context, state)?, look)?
            }
            (Level::Digests | Level::Partials, Some(table), _) => {
                return self.read(at, &Ranged::read(context, table)?, look);
            }
            (Level::Digests | Level::Partials, _, Some(set)) => {
                let files = Rc::new(InFiles::read(context, set.clone(), rows()?)?);
                self.read(at, &files, look)?;
                look.listing = Some(files);
            }
            _ => return self.read(at, &whole, look),
        }
        if let Some(set) = set.as_ref().filter(|_| look.mirror.is_none()) {
            let is_fine = |column: &&Column| {
                let values = set.listed.iter().map(|it| hive::value(&it.name, column));
                BTreeSet::from_iter(values).len() as u64 >= large(MANY_FOLDERS)
            };
            let folders = set.folders.iter().filter(is_fine);
            look.finding.folders = folders.map(|it| it.name.clone()).collect();
            look.finding.is_aliased = !set.aliases(session)?.is_empty();
        }
        let is_kept = context.rows.get().is_none() && look.finding.kind != Kind::Files;
        look.record.rows = match (context.known.filter(|_| is_kept), &look.status) {
            _ if let Some(it) = look.mirror.as_ref().filter(|it| it.is_whole_source()) => {
                it.rows().max(context.rows.get().copied().unwrap_or(0))
            }
            (Some(known), Status::Unchanged) => known.rows,
            (Some(known), _)
                if look.mirror.is_none() && (context.table.is_none() || !self.access.recounts) =>
            {
                known.rows
            }
            _ => rows()?,
        };
        if look.mirror.iter().any(|it| it.has_rewritten_parts()) {
            look.finding.pattern = Pattern::Rewritten;
        }
        Ok(())
    }

    /// The files of the source `at`, if it has any that can be listed.
    fn files(&self, at: usize) -> Result<Option<Rc<FileSet>>> {
        let source = &self.plan.symbols.sources[at];
        let Origin::Files(files) = &source.origin else {
            return Ok(None);
        };
        let Some(all) = self
            .sources
            .catalogs
            .listings
            .of(self.sources.session, &files.paths)?
        else {
            return Ok(None);
        };
        let filter_on = |spell: &dyn Fn(&str) -> Option<String>| {
            self.plan.filter_on(&source.relation, spell, true)
        };
        let set = FileSet::of(self.sources.session, files, all, &source.columns, filter_on)?;
        Ok(Some(set.into()))
    }
}

/// About how many rows a source has.
fn count(context: &Context, set: Option<&FileSet>) -> Result<u64> {
    if let Some(rows) = context.rows.get() {
        return Ok(*rows);
    }
    let (session, relation) = (context.session(), &context.source.relation);
    let rows = match (set, context.known.filter(|it| it.rows > 0 && it.bytes > 0)) {
        (Some(set), Some(known)) => {
            (known.rows as f64 * set.bytes() as f64 / known.bytes as f64).round() as u64
        }
        (Some(set), None) => set.estimate_rows(session)?,
        _ if context.table.is_some() => session.count(relation)?,
        _ => session.count(format!("(SELECT 1 FROM {relation} LIMIT {COUNTED_ROWS})"))?,
    };
    Ok(*context.rows.get_or_init(|| rows))
}
