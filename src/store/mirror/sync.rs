//! Brings a mirror in line with its source. Digests only choose the parts whose rows are compared.
//!
//! A part is always taken in whole, with a digest of each column. So a reader may check only its own
//! columns, and leave the parts that differ in others to those who read them.

use super::{Held, Mirror, MirrorPosition, PART, stored};
use crate::error::Result;
use crate::session::{Scratch, Session, duckdb_version};
use crate::sql::{Column, WEIGHT, find, list, names, zset};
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
    fn read(&self, wanted: Option<&str>) -> Result<Reading>;
    /// Whether the parts' rows may only have moved from one to another.
    fn may_shift(&self) -> bool;
    /// Fails if a part that has rows in the table `changed` is being written.
    fn refuse_unfinished(&self, _changed: &str) -> Result<()> {
        Ok(())
    }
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
    /// `part`, and whether it `was_there` and `is_there`.
    table: Scratch,
    stored: u64,
    gone: u64,
    /// Those that are there.
    present: Option<Reading>,
    /// Whether each was and is there.
    all_stay: bool,
}

impl ChangedParts {
    fn read(session: &Session, source: &dyn Parts, table: Scratch) -> Result<Self> {
        let counts = session.query_row(&format!(
            "SELECT system.main.count(*) FILTER (was_there), \
             system.main.count(*) FILTER (is_there) FROM {}",
            table.name
        ))?;
        let (stored, present) = (counts.count(0), counts.count(1));
        let wanted = format!("(SELECT part FROM {} WHERE is_there)", table.name);
        let reading = (present > 0).then(|| source.read(Some(&wanted)));
        Ok(Self {
            stored,
            gone: table.rows - present,
            present: reading.transpose()?,
            all_stay: stored == table.rows && present == table.rows,
            table,
        })
    }
}

/// A query for how many rows a Z-set adds, and how many it removes.
fn weights_of(relation: &str) -> String {
    let sum = |sign| format!("system.main.sum(system.main.greatest({sign}{WEIGHT}, 0))");
    format!("SELECT {}, {} FROM {relation}", sum(""), sum("-"))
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
        let changed_parts = ChangedParts::read(session, source, changed_parts)?;
        let net = zset::consolidate(&checked, &self.moves(session, &changed_parts)?.name);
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
        if source.may_shift() && changed_parts.rows > FEW_PARTS {
            let row = session.query_row(&format!(
                "SELECT system.main.count(*), \
                 (SELECT system.main.count(*) FROM {} WHERE was_there) FROM {parts}",
                changed_parts.name
            ))?;
            if row.count(1) > FEW_PARTS.max(row.count(0) / 2) {
                return self.reload(session, source, &self.columns(), readers);
            }
        }
        session.pin_rowids(&parts, &self.database)?;
        let changed_parts = ChangedParts::read(session, source, changed_parts)?;
        let moves = self.moves(session, &changed_parts)?;
        let changed = self.changed_columns(session, &changed_parts)?;
        let deleted = session.execute(&format!(
            "DELETE FROM {parts} WHERE part IN (SELECT part FROM {})",
            changed_parts.table.name
        ))?;
        expect_rows(&parts, deleted, changed_parts.stored)?;
        if let Some(Reading { digests, .. }) = &changed_parts.present {
            let inserted = session.execute(&format!("INSERT INTO {parts} {digests}"))?;
            expect_rows(
                &parts,
                inserted,
                changed_parts.table.rows - changed_parts.gone,
            )?;
        }
        if moves.rows == 0 {
            return Ok(());
        }
        source.refuse_unfinished(&moves.name)?;
        let [added, removed] = self.apply(session, &moves)?;
        let before = self.totals.rows;
        let change = match changed_parts.stored {
            0 => zset::select(&self.stored_columns(), &moves.name),
            _ => zset::consolidate(&self.stored_columns(), &moves.name),
        };
        self.log(session, &change, &changed, readers)?;
        let log = self.table("changes");
        expect_rows(&log, self.totals.rows + removed, before + added)?;
        self.save(session)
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
            self.save(session)?;
        }
        Ok(())
    }

    fn stored_columns(&self) -> Vec<Column> {
        Vec::from_iter(self.columns.iter().map(|held| stored(&held.column)))
    }

    fn with_part(&self) -> Vec<Column> {
        [self.stored_columns(), vec![Column::new(PART, "BIGINT")]].concat()
    }

    /// The table of [`ChangedParts`], unless there are none.
    fn changed_parts(
        &self,
        session: &Session,
        source: &dyn Parts,
        checked: &[Column],
    ) -> Result<Option<Scratch>> {
        let table = session.scratch(&format!(
            "SELECT coalesce(n.part, o.part) AS part, o.part IS NOT NULL AS was_there, \
             n.part IS NOT NULL AS is_there FROM ({}) AS n \
             FULL JOIN (SELECT part, _duckstring_blend({}) AS digest FROM {}) AS o \
             ON n.part = o.part WHERE (n.digest = o.digest) IS NOT TRUE",
            source.digests(checked),
            names(checked),
            self.table("parts")
        ))?;
        Ok((table.rows > 0).then_some(table))
    }

    /// For each column, whether it differs in any of these parts.
    fn changed_columns(&self, session: &Session, of: &ChangedParts) -> Result<Vec<bool>> {
        let columns = self.stored_columns();
        let Some(Reading { digests, .. }) = of.present.as_ref().filter(|_| of.all_stay) else {
            return Ok(vec![true; columns.len()]);
        };
        let is_same =
            |it: &Column| format!("system.main.bool_and((n.{0} = o.{0}) IS TRUE)", it.quoted());
        let row = session.query_row(&format!(
            "SELECT {} FROM ({digests}) AS n JOIN {} AS o USING (part)",
            list(columns.iter().map(is_same)),
            self.table("parts")
        ))?;
        Ok(Vec::from_iter(
            (0..columns.len()).map(|at| row.bool(at) != Some(true)),
        ))
    }

    /// The change to the mirror's table, with the `slot` of one stored copy of each row.
    fn moves(&self, session: &Session, of: &ChangedParts) -> Result<Scratch> {
        let (columns, parts) = (self.with_part(), &of.table.name);
        let names = names(&columns);
        let mut sides = Vec::from_iter(of.present.iter().map(|Reading { rows, .. }| {
            format!(
                "SELECT {names}, CAST(1 AS BIGINT) AS {WEIGHT}, CAST(NULL AS BIGINT) AS slot FROM ({rows})"
            )
        }));
        if of.stored == 0 {
            return session.scratch(&sides[0]);
        }
        sides.push(format!(
            "SELECT {names}, -1 AS {WEIGHT}, rowid AS slot FROM {} WHERE {PART} IN (SELECT part FROM {parts})",
            self.table("mirror")
        ));
        session.scratch(&format!(
            "SELECT {names}, CAST(system.main.sum({WEIGHT} | 0) AS BIGINT) AS {WEIGHT}, \
             system.main.max(slot) AS slot FROM ({}) \
             GROUP BY {} HAVING system.main.sum({WEIGHT} | 0) <> 0",
            sides.join(" UNION ALL "),
            list(zset::identity(&columns))
        ))
    }

    /// Returns how many rows it has added and removed.
    fn apply(&self, session: &Session, moves: &Scratch) -> Result<[u64; 2]> {
        let (table, columns, name) = (self.table("mirror"), self.with_part(), &moves.name);
        let sums = session.query_row(&weights_of(name))?;
        let (added, removed) = (sums.count(0), sums.count(1));
        if added + removed > moves.rows {
            let change = session.scratch(&zset::select(&columns, name))?;
            table::apply(session, &table.to_string(), &columns, &[], &change)?;
            return Ok([added, removed]);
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
        Ok([added, removed])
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
            self.log(session, &change, &vec![true; old.columns.len()], readers)?;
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
        old.drop_tables(session)?;
        self.save(session)
    }

    /// Adds `change` to the log, and deletes what no reader needs. `changed` has one for each column.
    fn log(
        &mut self,
        session: &Session,
        change: &str,
        changed: &[bool],
        readers: &[MirrorPosition],
    ) -> Result<()> {
        let (log, now) = (self.table("changes"), self.totals);
        let sequence = now.sequence + 1;
        let insert =
            format!("INSERT INTO {log} BY NAME SELECT *, {sequence} AS {SEQUENCE} FROM ({change})");
        if session.execute(&insert)? == 0 {
            return Ok(());
        }
        let is_near =
            |then: &&MirrorPosition| now.touched - then.totals.touched <= now.rows + SPARE_LOG_ROWS;
        let needed = readers.iter().filter(is_near).map(|it| it.totals.sequence);
        self.earliest = needed.min().unwrap_or(now.sequence).max(self.earliest);
        let sums = session.query_row(&format!(
            "DELETE FROM {log} WHERE {SEQUENCE} <= {}; {} WHERE {SEQUENCE} = {sequence}",
            self.earliest,
            weights_of(&log.to_string())
        ))?;
        let (added, removed) = (sums.count(0), sums.count(1));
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
