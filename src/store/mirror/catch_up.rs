//! Finds the change to a mirror's source, and the steps that take it in. Digests only choose the
//! parts whose rows are compared.
//!
//! A part is always taken in whole, with a digest of each column. So a reader may check only its own
//! columns, and leave the parts that differ in others to those who read them.

use super::parts::{PART, Parts, Reading, Selection, as_given, stored};
use super::record::Mirror;
use crate::collection::{
    Change, Changes, Collection, Executor, Position, Step, StoredChange, Summary, Wanted,
    expect_rows,
};
use crate::error::Result;
use crate::session::{Session, duckdb_version};
use crate::sql::{Column, Join, Query, SEQUENCE, WEIGHT, list, names};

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
        }
    }

    /// Finds at least the change to the `checked` columns of `source`, which has the mirror's.
    pub fn compare(
        &mut self,
        session: &Session,
        source: &dyn Parts,
        checked: &[Column],
        readers: &Readers,
    ) -> Result<()> {
        let (mirror, columns) = (&self.mirror, self.mirror.columns.clone());
        let (table, parts) = (
            mirror.table("parts"),
            self.changed_parts(session, source, checked)?,
        );
        let (kept, present) = (
            parts.size - parts.summary.added,
            parts.size - parts.summary.removed,
        );
        if parts.size == 0 {
            return Ok(());
        } else if source.are_blocks() && kept > FEW_PARTS && kept > session.count(&table)? / 2 {
            return self.reload(session, source, &columns, readers);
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
        let moves = match reading.as_ref().map(|it| &it.rows) {
            Some(new) if kept == 0 => new.weighted(&rows.columns, 1),
            new => rows.within(&is_changed(PART)).diff_with_slots(new),
        };
        let moves = StoredChange {
            has_slots: true,
            ..summed(session, &moves, Column::new(PART, ""))?
        };
        let is_in_place = kept == parts.size && present == parts.size;
        let changed = match &reading {
            Some(reading) if is_in_place && readers.narrowest < columns.len() => {
                self.changed_columns(session, reading)?
            }
            _ => columns.clone(),
        };

        self.steps.extend(
            source
                .refuse_unfinished(&moves.rows)
                .filter(|_| moves.size > 0),
        );
        self.steps.extend(
            (kept > 0).then(|| Step::Counted(vec![table.delete(is_changed("part"))], kept)),
        );
        self.steps
            .extend(reading.map(|it| Step::Counted(vec![table.insert(&it.digests)], present)));
        self.steps.extend(rows.apply(&moves));
        // A row that has only moved to another part is no change.
        let net = match moves.summary.added.min(moves.summary.removed) > 0 && parts.size > 1 {
            true => summed(
                session,
                &moves.rows.consolidated(&rows.columns[..columns.len()]),
                stored(&columns[0]),
            )?,
            false => moves,
        };
        self.take(net, &columns, &changed, readers);
        Ok(())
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
        let known = self.mirror.table("parts").rows();
        let known = known.select(format!(
            "part, _duckstring_blend({}) AS digest",
            names(&checked)
        ));
        let pairs = source
            .digests(&checked)
            .against(Join::Full, &known, "t.part = d.part");
        let parts = pairs
            .filter("(t.digest = d.digest) IS NOT TRUE")
            .select(format!(
                "coalesce(t.part, d.part) AS part, \
             CASE WHEN d.part IS NULL THEN 1 WHEN t.part IS NULL THEN -1 ELSE 0 END AS {WEIGHT}"
            ));
        let part = Column::new("part", if source.are_blocks() { "BIGINT" } else { "" });
        StoredChange::of(
            session,
            &parts,
            Wanted {
                ranges: true,
                ..Wanted::of(&[part])
            },
        )
    }

    /// Those that may differ in any of the parts that were read.
    fn changed_columns(&self, session: &Session, reading: &Reading) -> Result<Vec<Column>> {
        let (columns, known) = (&self.mirror.columns, self.mirror.table("parts").rows());
        let is_same = |it: &Column| sql!("bool_and((t.{0} = d.{0}) IS TRUE)", stored(it).quoted());
        let pairs = reading
            .digests
            .against(Join::Inner, &known, "t.part = d.part");
        let row = session.ask(&pairs.select(list(columns.iter().map(is_same))))?;
        let differs =
            |(at, _): &(usize, &Column)| row.iter().all(|row| row.bool(*at) != Some(true));
        Ok(columns
            .iter()
            .enumerate()
            .filter(differs)
            .map(|it| it.1.clone())
            .collect())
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
        let ([table, parts, log], before) = (
            mirror.tables(),
            std::mem::replace(&mut mirror.columns, columns.into()),
        );
        let kept = Vec::from_iter(before.iter().filter(|it| columns.contains(it)).cloned());
        let (old, new) = (mirror.collection(&kept), mirror.collection(columns));
        let Reading { mut rows, digests } = source.read(None)?;
        if !kept.is_empty() && !source.are_blocks() {
            rows = session.scratch(&rows)?.query();
        }
        self.steps
            .extend([parts.create(&digests), table.create(&rows)].map(Step::Write));
        if before != columns {
            let stamps = format!("CAST(0 AS BIGINT) AS {WEIGHT}, CAST(0 AS BIGINT) AS {SEQUENCE}");
            let empty = new
                .rows
                .select(format!("{}, {stamps}", names(&new.columns)))
                .limit(0);
            let unread = log
                .rows()
                .select(format!("{}, {WEIGHT}, {SEQUENCE}", names(&old.columns)));
            let rows = [empty]
                .into_iter()
                .chain((!kept.is_empty()).then_some(unread));
            self.steps
                .push(log.create(&Query::union_by_name(rows)).into());
            // Whoever read a column that is new may have done so before it last changed.
            mirror.progress.reshape(&before, columns);
        }
        (mirror.reader, self.is_reload) = (duckdb_version(), true);
        if let Some(first) = old.columns.first() {
            self.take(
                summed(session, &old.diff(&rows), first.clone())?,
                &kept,
                &kept,
                readers,
            );
        }
        Ok(())
    }

    /// Accounts for a change that has `columns`, and logs it for the readers that need that.
    fn take(
        &mut self,
        change: StoredChange,
        columns: &[Column],
        changed: &[Column],
        readers: &Readers,
    ) {
        let (mirror, Summary { added, removed, .. }) = (&mut self.mirror, change.summary);
        if change.size == 0 {
            return;
        }
        let now = mirror.position();
        let is_near = |then: &&Position| now.touched_since(then) <= now.rows + SPARE_LOG_ROWS;
        let read = readers
            .positions
            .iter()
            .filter(is_near)
            .map(|it| it.sequence)
            .min();
        self.steps
            .extend(mirror.trim(read.unwrap_or(now.sequence)).map(Step::Write));
        let updated = added.min(removed);
        (mirror.progress).advance(
            now.f,
            &Summary {
                added,
                removed,
                updated,
                ..Summary::default()
            },
        );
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
        if mirror.progress.has_reshaped(then, columns) {
            return Changes::Unreadable("its mirror had other columns".into());
        } else if columns
            .iter()
            .all(|it| mirror.changed.get(&it.name) <= Some(&then.sequence))
        {
            return Changes::None;
        } else if let Some(reason) = mirror.progress.why_unreadable(then) {
            return Changes::Unreadable(reason.into());
        }
        let unread = format!("{SEQUENCE} > {} AND {SEQUENCE} <= {since}", then.sequence);
        let logged = (then.sequence < since).then(|| mirror.table("changes").rows().filter(unread));
        let items = format!("{}, {WEIGHT}", as_given(columns));
        let rows = Query::union_all(
            logged
                .iter()
                .chain(&self.change)
                .map(|it| it.select(&items)),
        );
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
            if self.change.is_some() {
                expect_rows(&table, mirror.rows, self.mirror.rows)?;
            }
        }
        if !self.is_logged {
            (mirror.progress).bar(mirror.progress.sequence, "its changes were not kept");
        }
        Ok(mirror)
    }
}
