//! A plain table, a set of files or a table function, whose change is found with a mirror.

use std::rc::Rc;

use super::compared::Compared;
use super::sources::Sources;
use super::status::{Source, Status};
use crate::collection::Position;
use crate::error::Result;
use crate::ir::{self, Origin, Pace, SourceId};
use crate::physical::Plan;
use crate::session::{Session, duckdb_version};
use crate::sql::{Column, Query, TableName, find, ident, literal, names};
use crate::store::{
    Blocks, CatchUp, Listing, Mirror, Parts, Readers, SourceRecord, Trickle, hidden,
};

/// How a call looks at the sources that have mirrors.
#[derive(Clone, Copy, Default)]
pub struct Access {
    /// Whether it will have them catch up. If not, the database may be read-only.
    pub will_write: bool,
    /// Whether it trusts no digest or listing.
    pub rereads: bool,
    /// Whether they are to drop the columns that only other views read.
    pub is_alone: bool,
}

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
    /// The source, if nothing but a write to it changes its rows.
    watched: Option<TableName>,
}

/// That the digests of these `columns` are those of the source.
fn is_current(mirror: &Mirror, columns: &[Column]) -> String {
    format!("{} {}", mirror.id, names(columns))
}

impl Pending {
    /// For a run of `view` by `plan`.
    pub fn find(
        whole: &Compared,
        plan: &Plan,
        view: Option<&Trickle>,
        access: Access,
    ) -> Result<Self> {
        let (sources, source, database) = (whole.sources, whole.source, whole.database);
        let (session, mirror) = (sources.session, sources.mirror_of(source, database)?);
        let catalog = sources.catalogs.of(database)?;
        let (readings, held) = (mirror.readings(catalog.trickles()), mirror.columns.clone());
        let readers = Readers {
            positions: readings.iter().map(|it| it.0.clone()).collect(),
            has_others: readings.len() > mirror.readings(view).len(),
            narrowest: readings.iter().fold(usize::MAX, |n, it| n.min(it.1.len())),
        };
        let namesakes = (0..)
            .zip(&plan.symbols.sources)
            .filter(|(_, it)| it.relation == source.relation);
        let read = Vec::from_iter(namesakes.flat_map(|(at, _)| plan.columns_read(SourceId(at))));
        // A column that was left out for a bad value comes back with the next view that reads it.
        let is_kept = |column: &Column| {
            !access.is_alone
                && find(&held, &column.name).is_some()
                && (!access.will_write || readings.iter().any(|it| it.1.contains(&column.name)))
        };
        let mut wanted = source.columns.clone();
        wanted.retain(|it| read.contains(it) || is_kept(it));
        drop(catalog);

        let is_ours = |table: &TableName| *table == hidden(&table.database, &table.name);
        let table = source.table.as_ref();
        let is_steady = table.map_or(Ok(false), |it| session.is_native(&it.database))?;
        // Any other source is read in all columns or in none.
        let blocks = table.filter(|_| is_steady && find(&source.columns, "rowid").is_none());
        let mut own = wanted.clone();
        own.retain(|it| blocks.is_none() || read.contains(it));
        // A generated column may read the clock or a macro.
        let shape = blocks.map_or(Ok(None), |it| session.shape(it))?;
        let watched = blocks.filter(|it| !is_ours(it) && shape.is_some_and(|it| !it.has_defaults));
        let checked = sources.checked.borrow().get(&mirror.id).cloned();
        let mut pending = Self {
            relation: source.relation.clone(),
            label: source.label.clone(),
            checked: checked.unwrap_or_default().0,
            catch_up: CatchUp::of(mirror),
            is_steady,
            may_read_trickles: source.may_hide_tables() || table.is_some_and(is_ours),
            watched: watched.cloned(),
        };
        let (mirror, checked) = (&pending.catch_up.mirror, &mut pending.checked);
        for columns in [&held, &own] {
            if let Some(table) = watched.filter(|_| checked.is_empty() && !access.rereads)
                && session.still_holds(table, is_current(mirror, columns))?
            {
                checked.clone_from(columns);
            }
        }
        if held == wanted && own.iter().all(|it| checked.contains(it)) {
            return Ok(pending);
        }
        // A block is found by one statement and read by another.
        if let Some(table) = blocks.filter(|_| access.will_write) {
            let is_home = table.database.eq_ignore_ascii_case(database);
            let catalog = hidden(database, "catalog");
            session.pin_rowids(if is_home { &catalog } else { table }, database)?;
        }
        let parts = parts_of(session, source, blocks.is_some(), &wanted)?;
        // Another version may read other values from the same files.
        if held != wanted || access.rereads || (!is_steady && mirror.reader != duckdb_version()) {
            pending
                .catch_up
                .reload(session, &*parts, &wanted, &readers)?;
            checked.clone_from(&wanted);
        } else {
            // Where two views of one call read it, more may follow.
            let then = if checked.is_empty() { &own } else { &wanted };
            let due = Vec::from_iter(then.iter().filter(|it| !checked.contains(it)).cloned());
            pending.catch_up.compare(session, &*parts, &due, &readers)?;
            checked.clone_from(then);
        }
        Ok(pending)
    }

    /// Takes it in, and returns the mirror's position.
    pub fn apply(&self, sources: &Sources) -> Result<Position> {
        let (session, about) = (sources.session, format!("source {}", self.label));
        let mirror = self.catch_up.apply(session).map_err(|it| it.about(about))?;
        session.lap_if_long(format_args!("update the mirror of {}", self.label));
        if let Some(table) = &self.watched {
            session.note_fact(table, is_current(&mirror, &self.checked), false)?;
        }
        let position = mirror.position();
        let checked = (self.checked.clone(), self.may_read_trickles);
        sources
            .checked
            .borrow_mut()
            .insert(mirror.id.clone(), checked);
        let mut catalog = sources.catalogs.of(&mirror.database)?;
        catalog.drop_mirrors(session, |it| {
            it.source == mirror.source && it.id != mirror.id
        })?;
        catalog.put_mirror(mirror);
        Ok(position)
    }
}

fn parts_of<'a>(
    session: &'a Session,
    source: &'a ir::Source,
    has_blocks: bool,
    columns: &'a [Column],
) -> Result<Box<dyn Parts + 'a>> {
    let rows = Query::relation(&source.relation);
    if let Origin::Files(files) = &source.origin
        && let Some(listing) = Listing::of(session, files, columns)?
    {
        return Ok(Box::new(listing));
    }
    Ok(Box::new(match has_blocks {
        true => Blocks::of_table(session, &rows, columns),
        false => Blocks::of_copy(session, &rows, columns)?,
    }))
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
        Ok(())
    }

    fn change_since(&self, read: &[&SourceRecord]) -> Result<Status> {
        let (label, catch_up) = (&self.whole.source.label, &self.pending.catch_up);
        let id = &catch_up.mirror.id;
        Ok(match read.iter().find_map(|it| it.position_in(id)) {
            None if self.whole.is_as_in(read)? => Status::Unchanged,
            None => Status::Replaced(format!("{label} had no mirror to be compared with")),
            Some(then) => Status::of(catch_up.changes_since(then, &self.columns), |why| {
                Status::Replaced(format!("source {label}: {why}"))
            }),
        })
    }
}

/// DuckDB shows a generated column's expression as a default, inside a cast.
fn may_have_generated_columns(session: &Session, table: &TableName) -> Result<bool> {
    session.has_rows(sql!(
        " pragma_table_info({}) WHERE dflt_value LIKE 'CAST(%' \
         AND NOT (type = 'BOOLEAN' AND dflt_value LIKE 'CAST(''_'' AS %')",
        literal(&table.to_string())
    ))
}

impl Sources<'_> {
    /// The mirror that `database` has of `source`, or else a new one with no tables.
    pub fn mirror_of(&self, source: &ir::Source, database: &str) -> Result<Mirror> {
        let (session, catalog) = (self.session, self.catalogs.of(database)?);
        let mut name = match &source.table {
            Some(table) if table.database.eq_ignore_ascii_case(database) => {
                format!("{}.{}", ident(&table.schema), ident(&table.name))
            }
            Some(table) => table.to_string(),
            None => source.relation.clone(),
        };
        // A time zone and the like decide what the same text or generated column gives.
        let settings = match &source.table {
            Some(_) => session.settings().digest_of_values(),
            None => session.settings().relative_to(database).digest(),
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
        if let Some(known) = is_named(&name)
            && known.collations == source.collations
            && known.is_whole(session)?
        {
            return Ok(known.clone());
        }
        let mut mirror = Mirror::new(database, name, source.collations.clone())?;
        mirror.settings = settings;
        Ok(mirror)
    }
}
