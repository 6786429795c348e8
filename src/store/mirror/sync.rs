//! Brings a mirror in line with its source. Digests only choose the parts whose rows are compared.

use super::{Mirror, MirrorPosition, PART, stored};
use crate::error::Result;
use crate::session::{Scratch, Session};
use crate::sql::{Column, WEIGHT, find, list, names, zset};
use crate::store::objects::SEQUENCE;
use crate::store::{Trickle, table};

/// A log may hold this many rows more than its mirror before the views that lag are left behind.
const SPARE_LOG_ROWS: u64 = 100_000;
/// Fewer parts than this are compared one by one, even if that is all of them.
const FEW_PARTS: u64 = 64;

/// A source, divided so that a change to one part leaves the digests of the others alone.
pub trait Parts {
    /// A query for each part's `part` and `digest`. A NULL digest has the part read next time too.
    fn digests(&self) -> String;
    /// A query for the rows, as a mirror stores them, of the parts in `wanted`, or else of all.
    fn rows(&self, wanted: Option<&str>) -> Result<String>;
    /// Whether the parts' rows may only have moved from one to another.
    fn may_shift(&self) -> bool;
    /// Fails if a part that has rows in the table `changed` is being written.
    fn refuse_unfinished(&self, _changed: &str) -> Result<()> {
        Ok(())
    }
}

/// The parts whose digests differ from the stored ones.
struct Suspects {
    /// `part`, its present `digest`, and whether it `was` and `is` there.
    table: Scratch,
    stored: u64,
    present: u64,
}

impl Mirror {
    /// Whether `source`, which has the mirror's columns, has other rows. Nothing is written.
    pub fn differs_from(&self, session: &Session, source: &dyn Parts) -> Result<bool> {
        let Some(suspects) = self.suspects(session, source)? else {
            return Ok(false);
        };
        let moves = self.moves(session, source, &suspects)?;
        let net = zset::consolidate(&self.stored_columns(), &moves.name);
        Ok(!session.query(&format!("{net} LIMIT 1"))?.is_empty())
    }

    /// Takes in the change to `source`, which has `columns`. The log is kept for `readers`. Unless
    /// `trusts_digests`, every row is compared.
    pub fn catch_up(
        &mut self,
        session: &Session,
        source: &dyn Parts,
        columns: &[Column],
        readers: &[MirrorPosition],
        trusts_digests: bool,
    ) -> Result<()> {
        if !trusts_digests || self.columns() != columns {
            return self.reload(session, source, columns, readers);
        }
        let Some(suspects) = self.suspects(session, source)? else {
            return Ok(());
        };
        let parts = self.table("parts");
        if source.may_shift() && suspects.stored > FEW_PARTS {
            let stored = session.query_row(&format!("SELECT count(*) FROM {parts}"))?;
            if 2 * suspects.stored > stored.count(0) {
                return self.reload(session, source, columns, readers);
            }
        }
        let (moves, suspected) = (
            self.moves(session, source, &suspects)?,
            &suspects.table.name,
        );
        session.execute(&format!(
            "DELETE FROM {parts} WHERE part IN (SELECT part FROM {suspected}); \
             INSERT INTO {parts} SELECT part, digest FROM {suspected} WHERE is_there"
        ))?;
        if moves.rows == 0 {
            return Ok(());
        }
        source.refuse_unfinished(&moves.name)?;
        self.apply(session, &moves)?;
        let change = match suspects.stored {
            0 => zset::select(&self.stored_columns(), &moves.name),
            _ => zset::consolidate(&self.stored_columns(), &moves.name),
        };
        self.log(session, &change, readers)?;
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
        Vec::from_iter(self.columns.iter().map(|(column, _)| stored(column)))
    }

    fn with_part(&self) -> Vec<Column> {
        [self.stored_columns(), vec![Column::new(PART, "BIGINT")]].concat()
    }

    fn suspects(&self, session: &Session, source: &dyn Parts) -> Result<Option<Suspects>> {
        let table = session.scratch(&format!(
            "SELECT coalesce(n.part, o.part) AS part, n.digest, o.part IS NOT NULL AS was_there, \
             n.part IS NOT NULL AS is_there FROM ({}) AS n FULL JOIN {} AS o ON n.part = o.part \
             WHERE (n.digest = o.digest) IS NOT TRUE",
            source.digests(),
            self.table("parts")
        ))?;
        if table.rows == 0 {
            return Ok(None);
        }
        let counts = session.query_row(&format!(
            "SELECT count(*) FILTER (was_there), count(*) FILTER (is_there) FROM {}",
            table.name
        ))?;
        Ok(Some(Suspects {
            table,
            stored: counts.count(0),
            present: counts.count(1),
        }))
    }

    /// The change to the mirror's table, with the `slot` of one stored copy of each row.
    fn moves(&self, session: &Session, source: &dyn Parts, of: &Suspects) -> Result<Scratch> {
        let (columns, suspected) = (self.with_part(), &of.table.name);
        let names = names(&columns);
        let mut sides = vec![];
        if of.present > 0 {
            let wanted = format!("(SELECT part FROM {suspected} WHERE is_there)");
            sides.push(format!(
                "SELECT {names}, CAST(1 AS BIGINT) AS {WEIGHT}, CAST(NULL AS BIGINT) AS slot FROM ({})",
                source.rows(Some(&wanted))?
            ));
        }
        if of.stored == 0 {
            return session.scratch(&sides[0]);
        }
        sides.push(format!(
            "SELECT {names}, -1 AS {WEIGHT}, rowid AS slot FROM {} WHERE {PART} IN (SELECT part FROM {suspected})",
            self.table("mirror")
        ));
        session.scratch(&format!(
            "SELECT {names}, CAST(sum({WEIGHT} | 0) AS BIGINT) AS {WEIGHT}, max(slot) AS slot FROM ({}) \
             GROUP BY {} HAVING sum({WEIGHT} | 0) <> 0",
            sides.join(" UNION ALL "),
            list(zset::identity(&columns))
        ))
    }

    fn apply(&self, session: &Session, moves: &Scratch) -> Result<()> {
        let (table, columns, name) = (self.table("mirror"), self.with_part(), &moves.name);
        let range =
            session.query_row(&format!("SELECT min({WEIGHT}), max({WEIGHT}) FROM {name}"))?;
        if range.int(0) < Some(-1) || range.int(1) > Some(1) {
            let change = session.scratch(&zset::select(&columns, name))?;
            return table::apply(session, &table.to_string(), &columns, &[], &change);
        }
        if range.int(0) < Some(0) {
            session.execute(&format!(
                "DELETE FROM {table} WHERE rowid IN (SELECT slot FROM {name} WHERE {WEIGHT} < 0)"
            ))?;
        }
        let names = names(&columns);
        session.execute(&format!(
            "INSERT INTO {table} SELECT {names} FROM {name} WHERE {WEIGHT} > 0"
        ))?;
        Ok(())
    }

    /// Makes its tables afresh, and logs what differs in the columns that stay.
    fn reload(
        &mut self,
        session: &Session,
        source: &dyn Parts,
        columns: &[Column],
        readers: &[MirrorPosition],
    ) -> Result<()> {
        let old = self.clone();
        self.generation += 1;
        let [table, parts, log] = self.tables();
        let all = Vec::from_iter(columns.iter().map(stored));
        session.execute(&format!("CREATE TABLE {parts} AS {}", source.digests()))?;
        let rows = session.execute(&format!("CREATE TABLE {table} AS {}", source.rows(None)?))?;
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
            self.log(session, &change, readers)?;
        }
        // Whoever read a column that is new may have done so before it last changed.
        if kept.len() < all.len() {
            self.totals.sequence += 1;
        }
        let since = |column: &Column| {
            let held = old.columns.iter().find(|(held, _)| held == column);
            held.map_or(self.totals.sequence, |(_, since)| *since)
        };
        self.columns = columns.iter().map(|it| (it.clone(), since(it))).collect();
        self.totals.rows = rows;
        old.drop_tables(session)?;
        self.save(session)
    }

    /// Adds `change` to the log, and deletes what no reader needs.
    fn log(&mut self, session: &Session, change: &str, readers: &[MirrorPosition]) -> Result<()> {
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
            "DELETE FROM {log} WHERE {SEQUENCE} <= {}; \
             SELECT sum(greatest({WEIGHT}, 0)), sum(greatest(-{WEIGHT}, 0)) FROM {log} WHERE {SEQUENCE} = {sequence}",
            self.earliest
        ))?;
        let (added, removed) = (sums.count(0), sums.count(1));
        self.totals.sequence = sequence;
        self.totals.rows = now.rows + added - removed;
        self.totals.removed += removed;
        self.totals.touched += added.max(removed);
        Ok(())
    }
}
