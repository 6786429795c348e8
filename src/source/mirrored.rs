//! A plain table, a set of files or a table function, whose change is found with a mirror.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::compared::Compared;
use super::context::{Context, may_have_generated_columns};
use super::sources::Sources;
use super::status::{Source, Status};
use crate::collection::Position;
use crate::error::Result;
use crate::files::FileSet;
use crate::ir::{self, Origin, Pace, SourceId};
use crate::physical::Plan;
use crate::session::duckdb_version;
use crate::sql::{Column, Query, TableName, digest, find, ident, large, named, names};
use crate::store::{
    Blocks, CatchUp, FileParts, Mirror, Parts, Readers, SourceRecord, Trickle, hidden, stored,
};

/// Leaving out rows saves nothing in a smaller source, and a change to them would go unreported.
const WORTH_FILTERING: u64 = 20_000;

/// Whether a mirror would let `plan` take in a change to `source`, were that not a Trickle.
pub fn is_worth_mirroring(plan: &Plan, source: &ir::Source) -> bool {
    let is_recomputed_daily = || plan.obstacles().all(|it| it.pace == Some(Pace::Daily));
    !matches!(source.origin, Origin::Constant | Origin::Lenient)
        && !source.placement.maintained.counts(false)
        && (!plan.is_recomputed_whole() || is_recomputed_daily())
}

/// What the mirror of one relation has yet to take in.
pub(super) struct Pending {
    pub relation: String,
    label: String,
    catch_up: CatchUp,
    /// Whether the source itself can serve for its state.
    is_steady: bool,
    /// The columns that are then up to date.
    checked: Vec<Column>,
    may_read_trickles: bool,
    /// The rows that the view needs it to hold, unless that is all.
    filter: Option<String>,
    is_pruned: bool,
    /// The source, if nothing but a write to it changes its rows and it has been read.
    watched: Option<TableName>,
}

/// That the digests of these `columns` are those of the source.
fn is_current(mirror: &Mirror, columns: &[Column]) -> String {
    format!("{} {}", mirror.id, names(columns))
}

/// What a mirror is to hold for its readers.
struct Demand {
    columns: Vec<Column>,
    /// Those that the running view reads, and its filter.
    read: Vec<Column>,
    filter: Option<String>,
    readers: Readers,
}

impl Demand {
    fn of(
        context: &Context,
        plan: &Plan,
        view: Option<&Trickle>,
        mirror: &Mirror,
        rows: &dyn Fn() -> Result<u64>,
    ) -> Result<Self> {
        let (source, access, held) = (context.source, context.access, &mirror.columns);
        let namesakes = (0..).zip(&plan.symbols.sources);
        let namesakes = namesakes.filter(|(_, it)| it.relation == source.relation);
        let read = Vec::from_iter(namesakes.flat_map(|(at, _)| plan.columns_read(SourceId(at))));
        let own = mirror.readings(view);
        // Another view's run evaluates it too, so it must mean the same there.
        let spell = |name: &str| Some(stored(find(&source.columns, name)?).quoted());
        let mut filter = plan.filter_on(&source.relation, &spell, false);
        filter.take_if(|_| mirror.settings != settings_of(context));
        let is_large =
            || Ok(context.known.map_or_else(rows, |it| Ok(it.rows))? >= large(WORTH_FILTERING));
        if filter.is_some() && own.iter().all(|it| it.filter.is_none()) && !is_large()? {
            filter = None;
        }

        let catalog = context.sources.catalogs.of(context.database)?;
        let readings = mirror.readings(catalog.trickles());
        // A column that was left out for a bad value comes back with the next view that reads it.
        let is_kept = |column: &Column| {
            !access.is_alone
                && find(held, &column.name).is_some()
                && (!access.will_write
                    || readings.iter().any(|it| it.columns.contains(&column.name)))
        };
        let mut columns = source.columns.clone();
        columns.retain(|it| read.contains(it) || is_kept(it));

        let can_go_on = |reading: &&SourceRecord| {
            let theirs = named(held, &reading.columns);
            theirs.len() == reading.columns.len()
                && theirs.iter().all(|it| columns.contains(it))
                && !mirror.has_reshaped(reading, &theirs)
        };
        let others = catalog
            .trickles()
            .iter()
            .filter(|it| view.is_none_or(|own| own.id != it.id));
        let others = mirror.readings(others).into_iter().filter(can_go_on);
        let mut filters = Vec::from_iter(others.map(|it| it.filter.clone()));
        let mut lasting = filters.clone();
        filters.push(filter.clone());
        let had_rows = own
            .iter()
            .any(|it| it.filter.is_none() || it.filter == filter);
        lasting
            .extend((had_rows && read.iter().all(|it| held.contains(it))).then(|| filter.clone()));
        let united =
            |filters: Vec<Option<String>>| filters.into_iter().collect::<Option<BTreeSet<_>>>();
        let readers = Readers {
            positions: readings.iter().flat_map(|it| it.position.clone()).collect(),
            has_others: readings.len() > own.len(),
            narrowest: readings
                .iter()
                .fold(usize::MAX, |n, it| n.min(it.columns.len())),
            filters: united(filters),
            lasting: united(lasting),
            limit: access.compare_limit,
        };
        Ok(Self {
            columns,
            read,
            filter,
            readers,
        })
    }
}

impl Pending {
    /// For a run of `view` by `plan`. None if more has changed than is worth comparing.
    pub fn find(
        context: &Context,
        plan: &Plan,
        view: Option<&Trickle>,
        set: Option<&FileSet>,
        rows: &dyn Fn() -> Result<u64>,
    ) -> Result<Option<Self>> {
        let (session, source, access) = (context.session(), context.source, context.access);
        let mirror = mirror_of(context, set)?;
        let Demand {
            columns: wanted,
            read,
            filter,
            readers,
        } = Demand::of(context, plan, view, &mirror, rows)?;
        let is_ours = |table: &TableName| *table == hidden(&table.database, &table.name);
        let table = source.table.as_ref();
        // Any other source is read in all columns or in none.
        let mut own = wanted.clone();
        own.retain(|it| context.table.is_none() || read.contains(it));
        let checked = context.sources.checked.borrow().get(&mirror.id).cloned();
        let is_steady = table.map_or(Ok(false), |it| session.is_native(&it.database))?;
        // Another version may read other values from the same files.
        let is_outdated = mirror.columns != wanted
            || mirror.filters != readers.filters
            || (!is_steady && mirror.reader != duckdb_version());
        let mut pending = Self {
            relation: source.relation.clone(),
            label: source.label.clone(),
            checked: checked.unwrap_or_default().0,
            catch_up: CatchUp::of(mirror),
            is_steady,
            may_read_trickles: source.may_hide_tables() || table.is_some_and(is_ours),
            filter,
            is_pruned: set.is_some_and(|it| it.filter.is_some()),
            watched: None,
        };
        let (mirror, checked) = (&pending.catch_up.mirror, &mut pending.checked);
        let listing = set.and_then(FileSet::digest);
        for columns in [&wanted, &own] {
            let is_unchanged = match context.table {
                _ if !checked.is_empty() || access.rereads || session.is_recording() => false,
                Some(table) => context.is_unwritten(table, is_current(mirror, columns))?,
                None => listing.is_some() && listing == mirror.listing,
            };
            if is_unchanged {
                checked.clone_from(columns);
            }
        }
        if !is_outdated && own.iter().all(|it| checked.contains(it)) {
            return Ok(Some(pending));
        }

        let (rows, mut sealing) = (Query::relation(&source.relation), Default::default());
        let parts: Box<dyn Parts> = match (context.table, set) {
            (Some(table), _) => {
                context.pin_rowids(table)?;
                sealing = context.sealing(table, &wanted, mirror.seal.as_ref())?;
                Box::new(Blocks::of_table(session, &rows, &wanted, sealing.first))
            }
            (_, Some(set)) => Box::new(FileParts::of(session, set, &wanted)?),
            _ => Box::new(Blocks::of_copy(session, &rows, &wanted)?),
        };
        // Where two views of one call read it, more may follow. A seal spares those of later calls.
        let is_for_all = !checked.is_empty() || sealing.next.is_some();
        if is_outdated || access.rereads {
            pending
                .catch_up
                .reload(session, &*parts, &wanted, &readers)?;
            *checked = wanted.clone();
        } else {
            let then = if is_for_all { &wanted } else { &own };
            let due = Vec::from_iter(then.iter().filter(|it| !checked.contains(it)).cloned());
            if !pending.catch_up.compare(session, &*parts, &due, &readers)? {
                return Ok(None);
            }
            checked.clone_from(then);
        }
        let mirror = &mut pending.catch_up.mirror;
        (mirror.seal, mirror.listing) = (sealing.next, listing);
        if let Some(table) = context.table
            && context.is_stored(table)?
        {
            pending.watched = Some(table.clone());
        }
        Ok(Some(pending))
    }

    /// Whether the mirror has every row of its source.
    pub fn is_whole_source(&self) -> bool {
        !self.is_pruned && self.catch_up.mirror.filters.is_none()
    }

    pub fn rows(&self) -> u64 {
        self.catch_up.mirror.rows
    }

    pub fn has_rewritten_parts(&self) -> bool {
        self.catch_up.has_rewritten_parts
    }

    pub fn apply(&self, sources: &Sources) -> Result<()> {
        let session = sources.session;
        let mirror = self.catch_up.apply(session)?;
        session.lap_if_long(format_args!("update the mirror of {}", self.label));
        if let Some(table) = &self.watched {
            session.note_fact(table, is_current(&mirror, &self.checked), false)?;
        }
        let checked = (self.checked.clone(), self.may_read_trickles);
        (sources.checked.borrow_mut()).insert(mirror.id.clone(), checked);
        let mut catalog = sources.catalogs.of(&mirror.database)?;
        catalog.drop_mirrors(session, |it| {
            it.source == mirror.source && it.id != mirror.id
        })?;
        catalog.put_mirror(mirror);
        Ok(())
    }

    /// The mirror's, once it has been applied.
    pub fn position(&self, sources: &Sources) -> Result<Position> {
        let own = &self.catch_up.mirror;
        let catalog = sources.catalogs.of(&own.database)?;
        let applied = catalog.mirrors().iter().find(|it| it.id == own.id);
        Ok(applied.unwrap_or(own).position())
    }
}

pub(super) struct Mirrored<'a> {
    /// For a view that last read it with no mirror.
    pub whole: Compared<'a>,
    pub pending: Rc<Pending>,
    /// Those that the view reads.
    pub columns: Vec<Column>,
}

impl Source for Mirrored<'_> {
    fn state(&self) -> Query {
        match self.pending.is_steady {
            true => self.whole.state(),
            false => self.pending.catch_up.mirror.state(),
        }
    }

    fn record(&self, record: &mut SourceRecord) -> Result<()> {
        record.position = Some(self.pending.catch_up.mirror.position());
        record.columns = self.columns.iter().map(|it| it.name.clone()).collect();
        record.filter.clone_from(&self.pending.filter);
        Ok(())
    }

    fn change_since(&self, read: &[&SourceRecord]) -> Result<Status> {
        let (label, catch_up) = (&self.whole.source.label, &self.pending.catch_up);
        let id = &catch_up.mirror.id;
        let had_rows =
            |it: &&&SourceRecord| it.filter.is_none() || it.filter == self.pending.filter;
        Ok(
            match read
                .iter()
                .filter(had_rows)
                .find_map(|it| it.position_in(id))
            {
                None if self.whole.is_as_in(read)? => Status::Unchanged,
                None => Status::Replaced(format!("{label} had no mirror to be compared with")),
                Some(then) => Status::of(catch_up.changes_since(then, &self.columns), |why| {
                    Status::Replaced(format!("source {label}: {why}"))
                }),
            },
        )
    }
}

/// A digest of the settings that decide what the same text or generated column gives.
fn settings_of(context: &Context) -> String {
    let settings = context.session().settings();
    match &context.source.table {
        Some(_) => settings.digest_of_values(),
        None => settings.relative_to(context.database).digest(),
    }
}

/// The mirror that the view's database has of its source, or else a new one with no tables.
fn mirror_of(context: &Context, set: Option<&FileSet>) -> Result<Mirror> {
    let (session, source, database) = (context.session(), context.source, context.database);
    let (catalog, settings) = (context.sources.catalogs.of(database)?, settings_of(context));
    let mut name = match &source.table {
        Some(table) if table.database.eq_ignore_ascii_case(database) => {
            format!("{}.{}", ident(&table.schema), ident(&table.name))
        }
        Some(table) => table.to_string(),
        None => source.relation.clone(),
    };
    let own_name = format!("{name} {settings}");
    let is_named = |name: &str| catalog.mirrors().iter().find(|it| it.source == name);
    let is_shared = match &source.table {
        Some(table) if is_named(&own_name).is_none() => {
            is_named(&name).is_some_and(|mirror| mirror.settings == settings)
                || !may_have_generated_columns(session, table)?
        }
        _ => false,
    };
    if !is_shared {
        name = own_name;
    }
    if let Origin::Files(files) = &source.origin {
        name += &files.macros;
    }
    // Other folders are another source, as those of another glob are.
    name.extend(set.and_then(|it| it.filter.as_deref()).map(digest));
    if let Some(known) = is_named(&name)
        && known.collations == source.collations
        && known.is_whole(session)?
        && (known.negative_zeros).are_still_in(session, &known.tables())?
    {
        return Ok(known.clone());
    }
    let mut mirror = Mirror::new(database, name, source.collations.clone())?;
    mirror.settings = settings;
    Ok(mirror)
}
