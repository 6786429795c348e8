//! Finds the change to a mirror's source, and the steps that take it in. Digests only choose the
//! parts whose rows are compared.
//!
//! A part is always taken in whole, with a digest of each column. So a reader may check only its own
//! columns, and leave the parts that differ in others to those who read them.

use std::collections::BTreeSet;

use super::parts::{Parts, Reading, Selection, as_given, stored};
use super::record::Mirror;
use crate::collection::{
    Change, Changes, Collection, Executor, Position, Step, StoredChange, Summary, Wanted,
    expect_rows,
};
use crate::error::Result;
use crate::session::{Session, duckdb_version};
use crate::sql::{Column, Join, PART, Query, SEQUENCE, WEIGHT, any, list, names};
use crate::store::fields::NegativeZeros;

/// A log may hold this many rows more than its mirror before the views that lag are left behind.
const SPARE_LOG_ROWS: u64 = 100_000;
/// Fewer parts than this are compared one by one, even if that is all of them.
const FEW_PARTS: u64 = 64;

/// The views that read a mirror.
pub struct Readers {
    pub positions: Vec<Position>,
    /// Whether any but the running view does. That one is handed the change, and needs no log.
    pub has_others: bool,
    /// The fewest columns that one reads.
    pub narrowest: usize,
    /// See [`Mirror::filters`].
    pub filters: Option<BTreeSet<String>>,
    /// Those of the readers that can go on from the mirror as it is.
    pub lasting: Option<BTreeSet<String>>,
    /// The most rows that are worth comparing.
    pub limit: Option<u64>,
}

/// What it takes to bring a mirror in line with its source. Finding it out writes only temp tables.
pub struct CatchUp {
    /// As it will be.
    pub mirror: Mirror,
    /// Its last write before.
    since: u64,
    change: Option<Query>,
    steps: Vec<Step>,
    is_reload: bool,
    is_logged: bool,
    /// Whether its source did more than grow at its end.
    pub has_rewritten_parts: bool,
    is_refiltered: bool,
}

fn passing(rows: &Query, filters: &Option<BTreeSet<String>>) -> Query {
    filters
        .as_ref()
        .map_or(rows.clone(), |it| rows.filter(any(it)))
}

/// Stores a Z-set that has this `column`, which is all that the next steps need statistics of.
fn summed(session: &Session, rows: &Query, column: Column) -> Result<StoredChange> {
    StoredChange::of(session, rows, Wanted::of(&[Column::new(column.name, "")]))
}

impl CatchUp {
    /// With nothing to do so far.
    pub fn of(mirror: Mirror) -> Self {
        Self {
            since: mirror.progress.sequence,
            mirror,
            change: None,
            steps: vec![],
            is_reload: false,
            is_logged: true,
            has_rewritten_parts: false,
            is_refiltered: false,
        }
    }

    /// Finds at least the change to the `checked` columns of `source`, which has the mirror's.
    /// Returns false if that is beyond the readers' limit.
    pub fn compare(
        &mut self,
        session: &Session,
        source: &dyn Parts,
        checked: &[Column],
        readers: &Readers,
    ) -> Result<bool> {
        let (mirror, columns) = (&self.mirror, self.mirror.columns.clone());
        let table = mirror.table("parts");
        let parts = self.changed_parts(session, source, checked)?;
        let kept = parts.size - parts.summary.added;
        let present = parts.size - parts.summary.removed;
        // New rows first fill a table's last block.
        self.has_rewritten_parts = kept > u64::from(source.are_blocks());
        if parts.size == 0 {
            return Ok(true);
        } else if readers
            .limit
            .is_some_and(|it| source.rows_in(parts.size, mirror.rows) > it)
        {
            return Ok(false);
        } else if source.are_blocks() && kept > FEW_PARTS && kept > session.count(&table)? / 2 {
            return self
                .reload(session, source, &columns, readers)
                .map(|()| true);
        }
        let wanted = Selection {
            parts: parts.rows.filter(format!("{WEIGHT} >= 0")).select("part"),
            ranges: parts.summary.column_stats[0].1.ranges(),
            out_of: mirror.rows,
        };
        let reading = (present > 0)
            .then(|| source.read(Some(wanted)))
            .transpose()?;
        let is_changed = |column| format!("{column} IN {}", parts.rows.select("part"));
        let mut rows = Collection {
            size: Some(mirror.rows),
            ..mirror.collection(&columns)
        };
        rows.columns.push(Column::new(PART, "BIGINT"));
        let new = reading
            .as_ref()
            .map(|it| passing(&it.rows, &mirror.filters));
        let moves = match new.as_ref() {
            Some(new) if kept == 0 => new.weighted(&rows.columns, 1),
            new => rows.within(&is_changed(PART)).diff_with_slots(new),
        };
        let mut moves = summed(session, &moves, Column::new(PART, ""))?;
        moves.has_slots = true;
        let is_in_place = kept == parts.size && present == parts.size;
        let changed = match &reading {
            Some(reading) if is_in_place && readers.narrowest < columns.len() => {
                self.changed_columns(session, reading)?
            }
            _ => columns.clone(),
        };

        let refusal = source
            .refuse_unfinished(&moves.rows)
            .filter(|_| moves.size > 0);
        let forget =
            (kept > 0).then(|| Step::Counted(vec![table.delete(is_changed("part"))], kept));
        let note = reading.map(|it| Step::Counted(vec![table.insert(&it.digests)], present));
        self.steps
            .extend([refusal, forget, note].into_iter().flatten());
        self.steps.extend(rows.apply(&moves));
        // A row that has only moved to another part is no change.
        if moves.summary.added.min(moves.summary.removed) > 0 && parts.size > 1 {
            let net = moves.rows.consolidated(&rows.columns[..columns.len()]);
            moves = summed(session, &net, stored(&columns[0]))?;
        }
        self.take(moves, &columns, &changed, readers);
        Ok(true)
    }

    /// Each `part` whose digest differs from the stored one, with a weight of 1 if it is new, -1 if
    /// it is gone, and otherwise 0.
    fn changed_parts(
        &self,
        session: &Session,
        source: &dyn Parts,
        checked: &[Column],
    ) -> Result<StoredChange> {
        let checked = Vec::from_iter(checked.iter().map(stored));
        let blended = format!("part, _duckstring_blend({}) AS digest", names(&checked));
        let known = self
            .mirror
            .table("parts")
            .rows()
            .filter(source.is_examined())
            .select(blended);
        let pairs = (source.digests(&checked)).against(Join::Full, &known, "t.part = d.part");
        let differing = pairs.filter("(t.digest = d.digest) IS NOT TRUE");
        let parts = differing.select(format!(
            "coalesce(t.part, d.part) AS part, \
             CASE WHEN d.part IS NULL THEN 1 WHEN t.part IS NULL THEN -1 ELSE 0 END AS {WEIGHT}"
        ));
        let ty = if source.are_blocks() { "BIGINT" } else { "" };
        let mut wanted = Wanted::of(&[Column::new("part", ty)]);
        wanted.ranges = true;
        StoredChange::of(session, &parts, wanted)
    }

    /// Those that may differ in any of the parts that were read.
    fn changed_columns(&self, session: &Session, reading: &Reading) -> Result<Vec<Column>> {
        let (columns, known) = (&self.mirror.columns, self.mirror.table("parts").rows());
        let is_same = |it: &Column| sql!("bool_and((t.{0} = d.{0}) IS TRUE)", stored(it).quoted());
        let pairs = reading
            .digests
            .against(Join::Inner, &known, "t.part = d.part");
        let row = session.ask(&pairs.select(list(columns.iter().map(is_same))))?;
        let differs = |at: &usize| row.iter().all(|row| !row.is_true(*at));
        let changed = (0..columns.len()).filter(differs);
        Ok(changed.map(|at| columns[at].clone()).collect())
    }

    /// Has its tables made afresh for these `columns`, and finds what differs in those that stay. It
    /// trusts no digest.
    pub fn reload(
        &mut self,
        session: &Session,
        source: &dyn Parts,
        columns: &[Column],
        readers: &Readers,
    ) -> Result<()> {
        let mirror = &mut self.mirror;
        let [table, parts, log] = mirror.tables();
        let before = std::mem::replace(&mut mirror.columns, columns.into());
        let kept = Vec::from_iter(before.iter().filter(|it| columns.contains(it)).cloned());
        let (old, new) = (mirror.collection(&kept), mirror.collection(columns));
        let Reading { rows, digests } = source.read(None)?;
        let mut rows = passing(&rows, &readers.filters);
        self.is_refiltered = mirror.filters != readers.filters;
        mirror.filters.clone_from(&readers.filters);
        if !kept.is_empty() && !source.are_blocks() {
            rows = session.scratch(&rows)?.query();
        }
        self.steps
            .extend([parts.create(&digests), table.create(&rows)].map(Step::Write));
        if before != columns {
            let stamps = format!("CAST(0 AS BIGINT) AS {WEIGHT}, CAST(0 AS BIGINT) AS {SEQUENCE}");
            let empty = new
                .rows
                .select(format!("{}, {stamps}", names(&new.columns)));
            let unread = format!("{}, {WEIGHT}, {SEQUENCE}", names(&old.columns));
            let mut rows = vec![empty.limit(0)];
            rows.extend((!kept.is_empty()).then(|| log.rows().select(unread)));
            self.steps
                .push(log.create(&Query::union_by_name(rows)).into());
            // Whoever read a column that is new may have done so before it last changed.
            mirror.progress.reshape(&before, columns);
        }
        (mirror.reader, self.is_reload) = (duckdb_version(), true);
        if let Some(first) = old.columns.first() {
            let mut old = old.clone();
            // Rows that come or go with a filter are no change to anyone.
            if self.is_refiltered {
                (old.rows, rows) = (
                    passing(&old.rows, &readers.lasting),
                    passing(&rows, &readers.lasting),
                );
            }
            let change = summed(session, &old.diff(&rows), first.clone())?;
            self.take(change, &kept, &kept, readers);
        }
        Ok(())
    }

    /// Accounts for a change that has `columns`, and logs it for the readers that need that.
    fn take(
        &mut self,
        mut change: StoredChange,
        columns: &[Column],
        changed: &[Column],
        readers: &Readers,
    ) {
        let (mirror, Summary { added, removed, .. }) = (&mut self.mirror, change.summary.clone());
        if change.size == 0 {
            return;
        }
        let now = mirror.position();
        let is_near = |then: &&Position| now.touched_since(then) <= now.rows + SPARE_LOG_ROWS;
        let near = readers.positions.iter().filter(is_near);
        let read = near.map(|it| it.sequence).min().unwrap_or(now.sequence);
        self.steps.extend(mirror.trim(read).map(Step::Write));
        change.summary.updated = added.min(removed);
        mirror.progress.advance(now.f, &change.summary);
        mirror.rows = (now.rows + added).saturating_sub(removed);
        let sequence = mirror.progress.sequence;
        mirror
            .changed
            .extend(changed.iter().map(|it| (it.name.clone(), sequence)));
        if readers.has_others {
            let insert = mirror.collection(columns).logging(&change.rows);
            self.steps
                .push(Step::Counted(Vec::from_iter(insert), change.size));
            mirror.logged.1 = sequence;
        }
        (self.change, self.is_logged) = (Some(change.rows), readers.has_others);
    }

    /// The change to `columns` for a reader at `then`. It reads the same before and after
    /// [`Self::apply`].
    pub fn changes_since(&self, then: &Position, columns: &[Column]) -> Changes {
        let (mirror, since) = (&self.mirror, self.since);
        let is_read = |it: &Column| mirror.changed.get(&it.name) <= Some(&then.sequence);
        if mirror.progress.has_reshaped(then, columns) {
            return Changes::Unreadable("its mirror had other columns".into());
        } else if columns.iter().all(is_read) {
            return Changes::None;
        } else if let Some(reason) = mirror.progress.why_unreadable(then) {
            return Changes::Unreadable(reason.into());
        }
        let unread = format!("{SEQUENCE} > {} AND {SEQUENCE} <= {since}", then.sequence);
        let logged = (then.sequence < since).then(|| mirror.table("changes").rows().filter(unread));
        let items = format!("{}, {WEIGHT}", as_given(columns));
        let parts = logged.iter().chain(&self.change);
        let rows = Query::union_all(parts.map(|it| it.select(&items)));
        Changes::Delta(Change::between(then, &mirror.position(), rows, false))
    }

    /// Takes the steps, and returns the mirror's new record.
    pub fn apply(&self, session: &Session) -> Result<Mirror> {
        let (mut mirror, table) = (self.mirror.clone(), self.mirror.table("mirror"));
        session.run_all(self.steps.clone())?;
        if self.is_reload
            && let Some(row) = session.ask(&table.rows().count())?
        {
            mirror.rows = row.count(0);
            if self.change.is_some() && !self.is_refiltered {
                expect_rows(&table, mirror.rows, self.mirror.rows)?;
            }
        }
        if !self.steps.is_empty() {
            mirror.negative_zeros = NegativeZeros::note(session, &mirror.tables())?;
        }
        if !self.is_logged {
            (mirror.progress).bar(mirror.progress.sequence, "its changes were not kept");
        }
        Ok(mirror)
    }
}
