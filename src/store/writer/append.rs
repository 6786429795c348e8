//! Writes to an append Trickle. A change splits into rows that are accepted and a conflicting rest.
//!
//! For a view, table + dropped changes = query, whether it is maintained or recomputed. A keyless
//! view needs that sum to tell a new copy of a row from one that it already holds, so it keeps its
//! dropped changes in a surplus table too, which `log_drops` and retention leave alone.
//!
//! A replay is judged against the rows from before its freshness.

use super::Writer;
use crate::collection::{Checks, Collection, Executor, Step, StoredChange, Summary};
use crate::error::{Error, Result};
use crate::sql::{Column, FRESHNESS, Join, Query, Statement, WEIGHT, names, shown, zset};

impl Writer<'_> {
    /// Appends a batch that has exactly `columns`, which are the stored ones unless it is the first.
    pub fn append(&mut self, batch: &Query, columns: Vec<Column>) -> Result<()> {
        if self.is_new() {
            return self.create(batch, columns);
        }
        self.take_key()?;
        self.settle_key()?;
        self.undo_drops()?;
        let base = self.base()?;
        // A batch may be only part of the source, so just a row with the same key casts doubt.
        let in_batch = |same| format!("EXISTS {}", batch.alias("d").filter(same));
        let differing = |explained: &str| {
            let is_repeated = in_batch(zset::same_row(&columns, "t", "d"));
            let rows = base.rows.alias("t").filter(explained);
            let rows = rows.filter(format!("NOT {is_repeated}"));
            rows.weighted(&columns, -1)
        };
        let has_rival = in_batch(zset::same_key(&base.key, "t", "d"));
        let taken_back = self.take_back_corrected(differing, &has_rival)?;
        self.append_batch(batch, &columns)?;
        taken_back.map_or(Ok(()), |rows| self.count_corrected(&rows))
    }

    fn append_batch(&mut self, batch: &Query, columns: &[Column]) -> Result<()> {
        let (session, base) = (self.session, self.base()?);
        if base.key.is_empty() && !self.rewrites() {
            if session.execute(self.stamping(batch))? > 0 {
                let totals = session.measure(&self.this_run()?.rows, columns)?;
                self.account(&Summary::of_new_rows(totals));
            }
            return Ok(());
        }
        let batch = base.store(session, &batch.weighted(columns, 1), Checks::KEYS)?;
        session.run_all(base.refuse_repeated_keys(&batch))?;
        if base.key.is_empty() || session.ask(&base.known_keys(&batch).limit(1))?.is_none() {
            return self.accept(&batch);
        }
        let same_key = base.matching(&batch.summary);
        let pairs = base.rows.against(Join::Inner, &batch.rows, same_key);
        let differs = format!("NOT ({})", zset::same_row(columns, "t", "d"));
        self.reject(&pairs.filter(differs).select("d.*"))?;
        self.accept(&self.acceptable(&batch)?)
    }

    pub(super) fn append_state(&mut self, state: &Query) -> Result<()> {
        self.settle_key()?;
        self.undo_drops()?;
        let (session, base) = (self.session, self.base()?);
        let mut excess = base.store(session, &base.diff(state), Checks::KEYS)?;
        let (columns, same) = (&base.columns, zset::same_row(&base.columns, "t", "d"));
        let gone = |explained: &str| {
            let rows = base.rows.alias("t").filter(explained).weighted(columns, -1);
            let pairs =
                rows.consolidated(columns)
                    .against(Join::Inner, &excess.rows.removed(), &same);
            pairs.select(sql!(
                "t.* REPLACE (greatest(t.{WEIGHT}, d.{WEIGHT}) AS {WEIGHT})"
            ))
        };
        // A row that has outlived a dropped change was not in the query's result before either.
        let dropped = self.dropped_changes();
        let was_current = dropped.as_ref().map_or("true".into(), |log| {
            format!("NOT EXISTS {}", log.removed().alias("d").filter(&same))
        });
        let taken_back = self.take_back_corrected(gone, &was_current)?;
        if let Some(rows) = &taken_back {
            let rest = Query::sum(columns, [excess.rows, rows.negated(columns)]);
            excess = base.store(session, &rest, Checks::KEYS)?;
        }
        self.split(&excess, dropped)?;
        taken_back.map_or(Ok(()), |rows| self.count_corrected(&rows))
    }

    /// The stored rows that this run leaves. A replay replaces its own.
    pub fn rows_that_stay(&self) -> Result<Query> {
        Ok(self.base()?.rows)
    }

    pub(super) fn append_change(&mut self, change: &StoredChange) -> Result<()> {
        let table = self.table()?;
        let (columns, is_bag) = (&table.columns, table.key.is_empty());
        let equals_query = self.spec.fail_on_conflict && self.trickle.dropped_f.is_none();
        let cannot_conflict = match is_bag {
            true => !self.trickle.has_surplus,
            false => self.spec.key_is_proven && equals_query && !self.outlives_sources(),
        };
        if change.summary.removed == 0 && cannot_conflict && !self.rewrites() {
            return self.accept(change);
        }
        let mut terms = vec![change.rows.zset(columns)];
        if self.rewrites() {
            terms.push(self.this_run()?.rows.weighted(columns, 1));
        }
        let dropped = self.dropped_changes();
        match &dropped {
            Some(surplus) if is_bag => terms.push(surplus.zset(columns)),
            Some(log) if self.is_replay() => terms.push(log.filter(self.at_this_f()).zset(columns)),
            _ => {}
        }
        let change = match terms.len() {
            1 => change.clone(),
            _ => table.store(self.session, &Query::sum(columns, terms), Checks::KEYS)?,
        };
        self.undo_drops()?;
        self.split(&change, dropped.filter(|_| is_bag))
    }

    /// Accepts what it can of `change` and rejects the rest, less what was `already_dropped`.
    fn split(&mut self, change: &StoredChange, already_dropped: Option<Query>) -> Result<()> {
        let (base, columns) = (self.base()?, &self.trickle.columns.clone());
        self.session.run_all(base.refuse_repeated_keys(change))?;
        let fresh = self.acceptable(change)?;
        if fresh.size < change.size || already_dropped.is_some() {
            let mut rest = vec![change.rows.zset(columns), fresh.rows.negated(columns)];
            rest.extend(already_dropped.map(|it| it.negated(columns)));
            self.reject(&Query::sum(columns, rest))?;
        }
        self.accept(&fresh)
    }

    /// The rows that `change` adds, but for those with a stored key.
    fn acceptable(&self, change: &StoredChange) -> Result<StoredChange> {
        let (base, mut rows) = (self.base()?, change.rows.added());
        if !base.key.is_empty() {
            let stored = base.rows.alias("t").filter(base.matching(&change.summary));
            rows = rows.alias("d").filter(format!("NOT EXISTS {stored}"));
        }
        let checks = Checks {
            inserts_only: true,
            ..Checks::default()
        };
        base.store(self.session, &rows, checks)
    }

    /// Makes these the rows of this freshness.
    fn accept(&mut self, fresh: &StoredChange) -> Result<()> {
        let (session, table) = (self.session, self.table()?);
        let rows = table.added_rows(fresh);
        let insert = Step::Counted(vec![self.stamping(&rows)], fresh.summary.added);
        if !self.rewrites() {
            if fresh.size > 0 {
                session.run(insert)?;
                self.account(&fresh.summary);
            }
            return Ok(());
        }
        let difference = self.this_run()?.without_key().diff(&rows);
        let difference = table.store(session, &difference, Checks::KEYS)?;
        if difference.size > 0 {
            session.run_all(vec![table.table.delete(self.at_this_f()).into(), insert])?;
            self.account(&difference.summary);
            self.trickle.progress.note_rewrite();
        }
        Ok(())
    }

    /// Fails on the Z-set `conflicts`, or drops it.
    fn reject(&mut self, conflicts: &Query) -> Result<()> {
        let (session, table) = (self.session, self.table()?);
        let conflicts = table.store(session, conflicts, Checks::KEYS)?;
        let (rows, summary, is_bag) = (conflicts.rows, conflicts.summary, table.key.is_empty());
        if conflicts.size == 0 {
            return Ok(());
        } else if self.spec.fail_on_conflict {
            let named = if is_bag { &table.columns } else { &table.key };
            let example = rows.alias("d").select(shown(named, "d")).order_by(1);
            return session.run(Step::Refuse(example, conflict)).map(drop);
        }
        let trickle = &mut self.trickle;
        self.counts.dropped += summary.added + summary.removed - summary.updated;
        trickle.dropped_f = Some(trickle.f);
        let mut logs = Vec::from_iter(self.spec.log_drops.then(|| trickle.droplog()));
        if is_bag {
            if !std::mem::replace(&mut trickle.has_surplus, true) {
                trickle.create_log(session, &trickle.surplus())?;
            }
            logs.push(trickle.surplus());
        }
        let stamped = rows.select(format!("*, {}", trickle.f.stamp()));
        session.run_all(logs.iter().map(|log| log.insert(&stamped).into()).collect())
    }

    /// Where a view's dropped changes are kept, if it has any and they are.
    fn dropped_changes(&self) -> Option<Query> {
        let trickle = &self.trickle;
        match trickle.key.is_empty() {
            true => trickle.has_surplus.then(|| trickle.surplus().rows()),
            false => trickle.dropped_f.map(|_| trickle.droplog().rows()),
        }
    }

    fn undo_drops(&self) -> Result<()> {
        let trickle = &self.trickle;
        if trickle.dropped_f == Some(trickle.f) {
            let surplus = trickle.has_surplus.then(|| trickle.surplus());
            for log in surplus.into_iter().chain([trickle.droplog()]) {
                self.session.execute(log.delete(self.at_this_f()))?;
            }
        }
        Ok(())
    }

    fn stamping(&self, rows: &Query) -> Statement {
        self.trickle
            .table()
            .insert(&self.stamped(rows, &self.trickle.columns))
    }

    pub(super) fn stamped(&self, rows: &Query, columns: &[Column]) -> Query {
        rows.select(format!("{}, {}", names(columns), self.trickle.f.stamp()))
    }

    /// Whether an earlier call has appended rows at this freshness.
    fn rewrites(&self) -> bool {
        self.is_replay() && self.trickle.progress.changed_f == self.trickle.f
    }

    pub(super) fn at_this_f(&self) -> String {
        format!("{FRESHNESS} = {}", self.trickle.f.sql())
    }

    fn this_run(&self) -> Result<Collection> {
        Ok(self.table()?.within(&self.at_this_f()))
    }

    /// The rows from before this freshness.
    fn base(&self) -> Result<Collection> {
        match self.rewrites() {
            true => Ok(self.table()?.within(&format!("NOT {}", self.at_this_f()))),
            false => self.table(),
        }
    }
}

fn conflict(row: &str) -> Error {
    error!(
        "conflict on {row}: the row is already written, and an append Trickle never changes or \
         removes one; fail_on_conflict := false drops such changes"
    )
}
