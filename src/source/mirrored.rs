//! A plain table, a set of files or a table function, whose change is found with a mirror.

use super::compared::Compared;
use super::{Access, Position, Source, Sources, Status};
use crate::error::Result;
use crate::ir::{self, Origin};
use crate::session::{Session, duckdb_version};
use crate::sql::{Column, TableName, find, ident, literal};
use crate::store::{Blocks, Listing, Mirror, Parts, hidden};

pub(super) struct Mirrored<'a> {
    /// For a view that last read it with no mirror.
    whole: Compared<'a>,
    mirror: Mirror,
    /// Those that the view reads.
    columns: Vec<Column>,
    /// Whether the source itself can serve for its state.
    is_steady: bool,
    /// Whether the source has changed, and this call may not write the mirror.
    is_behind: bool,
}

impl<'a> Mirrored<'a> {
    /// Brings the mirror of a source up to date, if `access` allows.
    pub fn open(whole: Compared<'a>, columns: Vec<Column>, access: Access) -> Result<Self> {
        let (sources, source, database) = (whole.sources, whole.source, whole.database);
        let session = sources.session;
        let is_steady = match &source.table {
            Some(table) => session.is_native(&table.database)?,
            None => false,
        };
        let mut mirror = sources.mirror_of(source, database, access)?;
        let catalog = sources.catalogs.of(database)?;
        let readers = Mirror::positions_in(catalog.trickles()).filter(|it| it.id == mirror.id);
        let readers = Vec::from_iter(readers.cloned());
        drop(catalog);
        let held = mirror.columns();
        // A column that was left out for a bad value comes back with the next view that reads it.
        let is_kept = |column: &Column| {
            !sources.reads_alone.get()
                && find(&held, &column.name).is_some()
                && readers.iter().any(|it| it.columns.contains(&column.name))
        };
        let is_read = |column: &&Column| columns.contains(column) || is_kept(column);
        let mut wanted = Vec::from_iter(source.columns.iter().filter(is_read).cloned());
        let can_compare = !held.is_empty() && held.iter().all(|it| source.columns.contains(it));
        if access == Access::Look && can_compare {
            wanted.clone_from(&held);
        }
        // Any other source is read in all columns or in none.
        let has_blocks = is_steady && find(&source.columns, "rowid").is_none();
        let parts = || -> Result<Box<dyn Parts>> {
            if let Origin::Files(files) = &source.origin
                && let Some(listing) = Listing::of(session, files, &wanted)?
            {
                return Ok(Box::new(listing));
            }
            Ok(Box::new(match has_blocks {
                true => Blocks::of_table(session, &source.relation, &wanted),
                false => Blocks::of_copy(session, &source.relation, &wanted)?,
            }))
        };
        let (own, checked) = (
            if has_blocks { &columns } else { &wanted },
            sources.checked(&mirror),
        );
        let mut is_behind = false;
        session.scoped(|| {
            if access == Access::Look {
                is_behind = !can_compare
                    || !own.iter().all(|it| held.contains(it))
                    || mirror.differs_from(session, &*parts()?, own)?;
                return Ok(());
            } else if held == wanted && own.iter().all(|it| checked.contains(it)) {
                return Ok(());
            }
            // A block is found by one statement and read by another.
            if let Some(table) = source.table.as_ref().filter(|_| has_blocks) {
                match table.database.eq_ignore_ascii_case(database) {
                    true => session.pin_rowids(&hidden(database, "catalog"), database)?,
                    false => session.pin_rowids(table, database)?,
                }
            }
            // Another version may read other values from the same files.
            let is_outdated = !is_steady && mirror.reader != duckdb_version();
            let mut now_checked = &wanted;
            if held != wanted || access == Access::Reread || is_outdated {
                mirror.reload(session, &*parts()?, &wanted, &readers)?;
            } else if checked.is_empty() {
                mirror.catch_up(session, &*parts()?, own, &readers)?;
                now_checked = own;
            } else {
                // Where two views of one call read it, more may follow.
                let rest = wanted.iter().filter(|it| !checked.contains(it)).cloned();
                mirror.catch_up(session, &*parts()?, &Vec::from_iter(rest), &readers)?;
            }
            sources.note_checked(&mirror, now_checked, source);
            sources.catalogs.of(database)?.put_mirror(mirror.clone());
            Ok(())
        })?;
        Ok(Self {
            whole,
            mirror,
            columns,
            is_steady,
            is_behind,
        })
    }
}

impl Source for Mirrored<'_> {
    fn state(&self) -> String {
        match self.is_steady {
            true => self.whole.state(),
            false => self.mirror.state(),
        }
    }

    fn position(&self) -> Result<Position> {
        Ok(Position::Mirror(self.mirror.position(&self.columns)))
    }

    fn rows(&self) -> u64 {
        self.mirror.rows()
    }

    fn change_since(&self, read: &[Position]) -> Result<Status> {
        let label = &self.whole.source.label;
        let own = read.iter().find_map(|position| match position {
            Position::Mirror(position) if position.id == self.mirror.id => Some(position),
            _ => None,
        });
        let was_compared = read.iter().any(|it| matches!(it, Position::Contents(_)));
        Ok(match own {
            None if was_compared && read.contains(&self.whole.position()?) => Status::Unchanged,
            None => Status::Replaced(format!("{label} had no mirror to be compared with")),
            Some(_) if self.is_behind => Status::Replaced(format!("{label} changed")),
            Some(then) => Status::of(
                self.mirror.changes_since(then, &self.columns),
                self.mirror.rows(),
                |why| Status::Replaced(format!("source {label}: {why}")),
            ),
        })
    }
}

/// DuckDB shows a generated column's expression as a default, inside a cast.
fn may_have_generated_columns(session: &Session, table: &TableName) -> Result<bool> {
    let found = session.query(&sql!(
        "SELECT 1 FROM pragma_table_info({}) WHERE dflt_value LIKE 'CAST(%' \
         AND NOT (type = 'BOOLEAN' AND dflt_value LIKE 'CAST(''_'' AS %') LIMIT 1",
        literal(&table.to_string())
    ))?;
    Ok(!found.is_empty())
}

impl Sources<'_> {
    /// The mirror that `database` has of `source`, or else a new one with no tables.
    pub fn mirror_of(&self, source: &ir::Source, database: &str, access: Access) -> Result<Mirror> {
        let session = self.session;
        let mut catalog = self.catalogs.of(database)?;
        if access != Access::Look {
            catalog.ensure_stored(session)?;
            catalog.settle(session)?;
        }
        let all = catalog.mirrors();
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
        let is_named = |name: &str| all.iter().find(|mirror| mirror.source == name);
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
        if let Some(known) = is_named(&name) {
            if known.collations == source.collations && known.is_whole(session)? {
                return Ok(known.clone());
            } else if access != Access::Look {
                catalog.drop_mirrors(session, |it| it.source == name)?;
            }
        }
        let mut mirror = Mirror::new(database, name, source.collations.clone())?;
        mirror.settings = settings;
        Ok(mirror)
    }

    /// The columns of `mirror` that this transaction has brought up to date.
    fn checked(&self, mirror: &Mirror) -> Vec<Column> {
        let checked = self.checked.borrow();
        checked
            .get(&mirror.id)
            .map_or(vec![], |it| it.columns.clone())
    }

    fn note_checked(&self, mirror: &Mirror, columns: &[Column], source: &ir::Source) {
        let is_ours = |table: &TableName| *table == hidden(&table.database, &table.name);
        let checked = Checked {
            columns: columns.into(),
            may_read_trickles: source.may_hide_tables() || source.table.iter().any(is_ours),
        };
        self.checked.borrow_mut().insert(mirror.id.clone(), checked);
    }
}

/// What of a mirror is up to date.
pub(super) struct Checked {
    columns: Vec<Column>,
    /// Whether our own writes may outdate it.
    pub may_read_trickles: bool,
}
