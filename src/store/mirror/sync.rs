//! Brings a mirror in line with its source. Digests only choose the parts whose rows are compared.
//!
//! A part is always taken in whole, with a digest of each column. So a reader may check only its own
//! columns, and leave the parts that differ in others to those who read them.

use super::{Held, Mirror, MirrorPosition, PART, stored};
use crate::error::Result;
use crate::native::{StatsCollector, Totals, Wanted};
use crate::session::{Scratch, Session, duckdb_version};
use crate::sql::{Column, ColumnStats, WEIGHT, find, list, names, zset};
use crate::store::objects::SEQUENCE;
use crate::store::table::expect_rows;
use crate::store::{Trickle, table};

/// A log may hold this many rows more than its mirror before the views that lag are left behind.
const SPARE_LOG_ROWS: u64 = 100_000;
/// Fewer parts than this are compared one by one, even if that is all of them.
const FEW_PARTS: u64 = 64;

/// A source, divided so that a change to one part leaves the digests of the others alone.
pub trait Parts {
    /// A query for each part's `part`, and the `digest` that blends those of these stored `columns`.
    /// A NULL digest has the part read next time too.
    fn digests(&self, columns: &[Column]) -> String;
    /// Reads the parts in `wanted`, of which there is at least one, or else all.
    fn read(&self, wanted: Option<Selection>) -> Result<Reading>;
    /// Whether the parts' rows may only have moved from one to another.
    fn may_shift(&self) -> bool;
    /// Fails if a part that has rows in the table `changed` is being written.
    fn refuse_unfinished(&self, _changed: &str) -> Result<()> {
        Ok(())
    }
}

/// Some parts of a source.
pub struct Selection<'a> {
    /// A query for each `part`, in parentheses.
    pub parts: &'a str,
    /// Ranges that hold them all, if they are numbers and not too many.
    pub ranges: &'a [(i64, i64)],
}

/// Queries for some parts of a source.
pub struct Reading {
    /// Their rows, as a mirror stores them.
    pub rows: String,
    /// Each `part`, and under each column's name its digest.
    pub digests: String,
}

/// The parts whose digests differ from the stored ones.
struct ChangedParts {
    /// Each `part`, with a weight of 1 if it is new, -1 if it is gone, and otherwise 0.
    table: Scratch,
    new: u64,
    gone: u64,
    stats: ColumnStats,
}

impl ChangedParts {
    /// How many of them the mirror has.
    fn stored(&self) -> u64 {
        self.table.rows - self.new
    }

    /// Those that the source has, if any.
    fn read(&self, source: &dyn Parts) -> Result<Option<Reading>> {
        let wanted = Selection {
            parts: &format!("(SELECT part FROM {} WHERE {WEIGHT} >= 0)", self.table.name),
            ranges: self.stats.ranges(),
        };
        let reading = (self.table.rows > self.gone).then(|| source.read(Some(wanted)));
        reading.transpose()
    }
}

/// The change to a mirror's table, with the `slot` of one stored copy of each row.
struct Moves {
    table: Scratch,
    added: u64,
    removed: u64,
}

/// Gives `write` the Z-set `select`, and sums it up as that runs. `column` is one of its columns.
fn collecting<T>(
    select: &str,
    column: Column,
    ranges: bool,
    write: impl FnOnce(&str) -> Result<T>,
) -> Result<(T, Totals)> {
    let (columns, wanted) = (
        [column],
        Wanted {
            ranges,
            ..Wanted::default()
        },
    );
    let collector = StatsCollector::new(&columns, wanted)?;
    let weight = collector.weight(&columns);
    let written = write(&format!(
        "SELECT * REPLACE ({weight} AS {WEIGHT}) FROM ({select})"
    ))?;
    Ok((written, collector.totals()))
}

impl Mirror {
    /// Whether `source`, which has the mirror's columns, has other rows in the `checked` ones.
    /// Nothing is written.
    pub fn differs_from(
        &self,
        session: &Session,
        source: &dyn Parts,
        checked: &[Column],
    ) -> Result<bool> {
        let checked = Vec::from_iter(checked.iter().map(stored));
        let Some(changed_parts) = self.changed_parts(session, source, &checked)? else {
            return Ok(false);
        };
        let moves = self.moves(session, &changed_parts, &changed_parts.read(source)?)?;
        let net = zset::consolidate(&checked, &moves.table.name);
        Ok(!session.query(&format!("{net} LIMIT 1"))?.is_empty())
    }

    /// Takes in at least the change to the `checked` columns of `source`, which has the mirror's.
    /// The log is kept for `readers`.
    pub fn catch_up(
        &mut self,
        session: &Session,
        source: &dyn Parts,
        checked: &[Column],
        readers: &[MirrorPosition],
    ) -> Result<()> {
        let checked = Vec::from_iter(checked.iter().map(stored));
        let Some(changed_parts) = self.changed_parts(session, source, &checked)? else {
            return Ok(());
        };
        let parts = self.table("parts");
        let stored = changed_parts.stored();
        if source.may_shift() && stored > FEW_PARTS && stored > session.count(&parts)? / 2 {
            return self.reload(session, source, &self.columns(), readers);
        }
        session.pin_rowids(&parts, &self.database)?;
        let present = changed_parts.read(source)?;
        let moves = self.moves(session, &changed_parts, &present)?;
        let changed = self.changed_columns(session, &changed_parts, &present, readers)?;
        if stored > 0 {
            let deleted = session.execute(&format!(
                "DELETE FROM {parts} WHERE part IN (SELECT part FROM {})",
                changed_parts.table.name
            ))?;
            expect_rows(&parts, deleted, stored)?;
        }
        if let Some(Reading { digests, .. }) = &present {
            let inserted = session.execute(&format!("INSERT INTO {parts} {digests}"))?;
            expect_rows(
                &parts,
                inserted,
                changed_parts.table.rows - changed_parts.gone,
            )?;
        }
        if moves.table.rows == 0 {
            return Ok(());
        }
        source.refuse_unfinished(&moves.table.name)?;
        self.apply(session, &moves)?;
        let before = self.totals.rows;
        let change = match stored {
            0 => zset::select(&self.stored_columns(), &moves.table.name),
            _ => zset::consolidate(&self.stored_columns(), &moves.table.name),
        };
        self.log(
            session,
            &change,
            &self.stored_columns()[0],
            &changed,
            readers,
        )?;
        let log = self.table("changes");
        expect_rows(&log, self.totals.rows + moves.removed, before + moves.added)
    }

    /// Deletes the changes that all of its readers among `views` have read.
    pub fn forget_read_changes(&mut self, session: &Session, views: &[Trickle]) -> Result<()> {
        let readers = Self::positions_in(views).filter(|it| it.id == self.id);
        let read = readers.map(|it| it.totals.sequence).min();
        if let Some(read) = read.filter(|read| *read > self.earliest)
            && self.is_whole(session)?
        {
            self.earliest = read;
            let log = self.table("changes");
            session.execute(&format!("DELETE FROM {log} WHERE {SEQUENCE} <= {read}"))?;
        }
        Ok(())
    }

    fn stored_columns(&self) -> Vec<Column> {
        Vec::from_iter(self.columns.iter().map(|held| stored(&held.column)))
    }

    fn with_part(&self) -> Vec<Column> {
        [self.stored_columns(), vec![Column::new(PART, "BIGINT")]].concat()
    }

    /// `None` if there are none.
    fn changed_parts(
        &self,
        session: &Session,
        source: &dyn Parts,
        checked: &[Column],
    ) -> Result<Option<ChangedParts>> {
        let select = format!(
            "SELECT coalesce(n.part, o.part) AS part, CASE WHEN o.part IS NULL THEN 1 \
             WHEN n.part IS NULL THEN -1 ELSE 0 END AS {WEIGHT} FROM ({}) AS n \
             FULL JOIN (SELECT part, _duckstring_blend({}) AS digest FROM {}) AS o \
             ON n.part = o.part WHERE (n.digest = o.digest) IS NOT TRUE",
            source.digests(checked),
            names(checked),
            self.table("parts")
        );
        let part = Column::new("part", "BIGINT");
        let (table, mut totals) =
            collecting(&select, part, source.may_shift(), |it| session.scratch(it))?;
        Ok((table.rows > 0).then(|| ChangedParts {
            table,
            new: totals.added as u64,
            gone: totals.removed as u64,
            stats: totals.column_stats.remove(0),
        }))
    }

    /// For each column, whether it may differ in any of these parts. That matters only to a reader
    /// of some of the columns.
    fn changed_columns(
        &self,
        session: &Session,
        of: &ChangedParts,
        present: &Option<Reading>,
        readers: &[MirrorPosition],
    ) -> Result<Vec<bool>> {
        let columns = self.stored_columns();
        let is_of_use =
            of.new + of.gone == 0 && readers.iter().any(|it| it.columns.len() < columns.len());
        let Some(Reading { digests, .. }) = present.as_ref().filter(|_| is_of_use) else {
            return Ok(vec![true; columns.len()]);
        };
        let is_same = |it: &Column| sql!("bool_and((n.{0} = o.{0}) IS TRUE)", it.quoted());
        let row = session.query_row(&format!(
            "SELECT {} FROM ({digests}) AS n JOIN {} AS o USING (part)",
            list(columns.iter().map(is_same)),
            self.table("parts")
        ))?;
        Ok(Vec::from_iter(
            (0..columns.len()).map(|at| row.bool(at) != Some(true)),
        ))
    }

    fn moves(
        &self,
        session: &Session,
        of: &ChangedParts,
        present: &Option<Reading>,
    ) -> Result<Moves> {
        let (columns, parts) = (self.with_part(), &of.table.name);
        let names = names(&columns);
        let mut sides = Vec::from_iter(present.iter().map(|Reading { rows, .. }| {
            format!(
                "SELECT {names}, CAST(1 AS BIGINT) AS {WEIGHT}, CAST(NULL AS BIGINT) AS slot \
                 FROM ({rows})"
            )
        }));
        let select = if of.stored() == 0 {
            sides.remove(0)
        } else {
            sides.push(format!(
                "SELECT {names}, -1 AS {WEIGHT}, rowid AS slot FROM {} \
                 WHERE {PART} IN (SELECT part FROM {parts})",
                self.table("mirror")
            ));
            sql!(
                "SELECT {names}, CAST(sum({WEIGHT} | 0) AS BIGINT) AS {WEIGHT}, \
                 max(slot) AS slot FROM ({}) \
                 GROUP BY {} HAVING sum({WEIGHT} | 0) <> 0",
                sides.join(" UNION ALL "),
                list(zset::identity(&columns))
            )
        };
        let part = Column::new(PART, "BIGINT");
        let (table, totals) = collecting(&select, part, false, |it| session.scratch(it))?;
        Ok(Moves {
            table,
            added: totals.added as u64,
            removed: totals.removed as u64,
        })
    }

    fn apply(&self, session: &Session, moves: &Moves) -> Result<()> {
        let (table, columns, name) = (self.table("mirror"), self.with_part(), &moves.table.name);
        let Moves { added, removed, .. } = *moves;
        if added + removed > moves.table.rows {
            let change = session.scratch(&zset::select(&columns, name))?;
            return table::apply(session, &table.to_string(), &columns, &[], &change);
        }
        if removed > 0 {
            let deleted = session.execute(&format!(
                "DELETE FROM {table} WHERE rowid IN (SELECT slot FROM {name} WHERE {WEIGHT} < 0)"
            ))?;
            expect_rows(&table, deleted, removed)?;
        }
        if added > 0 {
            let names = names(&columns);
            let inserted = session.execute(&format!(
                "INSERT INTO {table} SELECT {names} FROM {name} WHERE {WEIGHT} > 0"
            ))?;
            expect_rows(&table, inserted, added)?;
        }
        Ok(())
    }

    /// Makes its tables afresh for these `columns`, and logs what differs in those that stay. It
    /// trusts no digest.
    pub fn reload(
        &mut self,
        session: &Session,
        source: &dyn Parts,
        columns: &[Column],
        readers: &[MirrorPosition],
    ) -> Result<()> {
        let old = self.clone();
        self.generation += 1;
        self.reader = duckdb_version();
        let [table, parts, log] = self.tables();
        let all = Vec::from_iter(columns.iter().map(stored));
        let Reading { rows, digests } = source.read(None)?;
        session.execute(&format!("CREATE TABLE {parts} AS {digests}"))?;
        let rows = session.execute(&format!("CREATE TABLE {table} AS {rows}"))?;
        session.execute(&format!(
            "CREATE TABLE {log} AS SELECT {}, CAST(0 AS BIGINT) AS {WEIGHT}, \
             CAST(0 AS BIGINT) AS {SEQUENCE} FROM {table} LIMIT 0",
            names(&all)
        ))?;
        let mut kept = old.stored_columns();
        kept.retain(|column| find(&all, &column.name) == Some(column));
        if !kept.is_empty() {
            session.execute(&format!(
                "INSERT INTO {log} BY NAME SELECT {}, {WEIGHT}, {SEQUENCE} FROM {}",
                names(&kept),
                old.table("changes")
            ))?;
            let change =
                zset::difference(&kept, &table.to_string(), &old.table("mirror").to_string());
            self.log(
                session,
                &change,
                &kept[0],
                &vec![true; old.columns.len()],
                readers,
            )?;
            expect_rows(&log, self.totals.rows, rows)?;
        }
        // Whoever read a column that is new may have done so before it last changed.
        if kept.len() < all.len() {
            self.totals.sequence += 1;
        }
        let held = |column: &Column| {
            let known = self.columns.iter().find(|held| held.column == *column);
            known.cloned().unwrap_or(Held {
                column: column.clone(),
                since: self.totals.sequence,
                changed: self.totals.sequence,
            })
        };
        self.columns = columns.iter().map(held).collect();
        self.totals.rows = rows;
        old.drop_tables(session)
    }

    /// Adds `change`, which has `column`, to the log, and deletes what no reader needs. `changed` has
    /// one for each of the mirror's columns.
    fn log(
        &mut self,
        session: &Session,
        change: &str,
        column: &Column,
        changed: &[bool],
        readers: &[MirrorPosition],
    ) -> Result<()> {
        let (log, now) = (self.table("changes"), self.totals);
        let sequence = now.sequence + 1;
        let (rows, totals) = collecting(change, column.clone(), false, |change| {
            session.execute(&format!(
                "INSERT INTO {log} BY NAME SELECT *, {sequence} AS {SEQUENCE} FROM ({change})"
            ))
        })?;
        if rows == 0 {
            return Ok(());
        }
        let is_near =
            |then: &&MirrorPosition| now.touched - then.totals.touched <= now.rows + SPARE_LOG_ROWS;
        let needed = readers.iter().filter(is_near).map(|it| it.totals.sequence);
        let earliest = needed.min().unwrap_or(now.sequence);
        if earliest > self.earliest {
            self.earliest = earliest;
            session.execute(&format!("DELETE FROM {log} WHERE {SEQUENCE} <= {earliest}"))?;
        }
        let (added, removed) = (totals.added as u64, totals.removed as u64);
        for (held, _) in self.columns.iter_mut().zip(changed).filter(|(_, is)| **is) {
            held.changed = sequence;
        }
        self.totals.sequence = sequence;
        self.totals.rows = now.rows + added - removed;
        self.totals.removed += removed;
        self.totals.touched += added.max(removed);
        Ok(())
    }
}
