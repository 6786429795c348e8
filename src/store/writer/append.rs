//! Writes to an append Trickle. A change splits into rows that are accepted and a conflicting rest.
//!
//! For a view, table + dropped changes = query, whether it is maintained or recomputed. A keyless
//! view needs that sum to tell a new copy of a row from one that it already holds, so it keeps its
//! dropped changes in a surplus table too, which `log_drops` and retention leave alone.
//!
//! A replay is judged against the rows from before its freshness.

use super::Writer;
use crate::error::{Result, bail};
use crate::session::Scratch;
use crate::sql::{Column, FRESHNESS, TableName, WEIGHT, list, names, shown, zset};
use crate::store::change::{StoredChange, Summary};
use crate::store::table::Table;

impl<'a> Writer<'a> {
    /// Appends a batch that has exactly `columns`, which are the stored ones unless it is the first.
    pub fn append_described(&mut self, select: &str, columns: Vec<Column>) -> Result<()> {
        if self.is_new() {
            return self.create(select, columns);
        }
        self.take_key()?;
        self.settle_key()?;
        self.undo_drops()?;
        let base = self.base()?;
        // A batch may be only part of the source, so just a row with the same key casts doubt.
        let in_batch = |same| format!("EXISTS (FROM ({select}) AS d WHERE {same})");
        let differing = |explained: &str| {
            let is_repeated = in_batch(zset::same_row(&columns, "t", "d"));
            let rows = format!(
                "{} AS t WHERE ({explained}) AND NOT {is_repeated}",
                base.name
            );
            zset::weighted(&columns, &rows, -1)
        };
        let has_rival = in_batch(zset::same_key(&base.key, "t", "d"));
        let taken_back = self.take_back_corrected(differing, &has_rival)?;
        self.append_batch(select, &columns)?;
        taken_back.map_or(Ok(()), |rows| self.count_corrected(&rows))
    }

    fn append_batch(&mut self, select: &str, columns: &[Column]) -> Result<()> {
        let base = self.base()?;
        if base.key.is_empty() && !self.rewrites() {
            if self.stamp_and_insert(select)? > 0 {
                self.account(&Summary::of_new_rows(self.this_run()?.measure()?));
            }
            return Ok(());
        }
        let batch = zset::weighted(columns, &format!("({select})"), 1);
        let StoredChange {
            table: batch,
            summary,
        } = self.stored(&base, &batch)?;
        base.refuse_repeated_keys(&batch.name, &summary)?;
        if base.key.is_empty() || base.known_key(&batch.name, &summary)?.is_none() {
            return self.accept(&batch, &summary);
        }
        let (matching, same) = (base.matching(&summary), zset::same_row(columns, "t", "d"));
        let conflicts = format!(
            "SELECT d.* FROM {} AS t JOIN {} AS d ON {matching} WHERE NOT ({same})",
            base.name, batch.name
        );
        self.reject(&conflicts)?;
        let fresh = self.with_new_keys(&batch, &summary)?;
        self.accept(&fresh, &base.summarize(&fresh.name, false)?)
    }

    pub(super) fn append_state(&mut self, select: &str) -> Result<()> {
        self.settle_key()?;
        self.undo_drops()?;
        let base = self.base()?;
        let mut excess = self
            .session
            .scratch(&base.diff(select, self.spec.key_is_proven))?;
        let already_dropped = self.dropped_changes().map(|log| log.to_string());
        let (columns, same) = (&base.columns, zset::same_row(&base.columns, "t", "d"));
        let gone = |explained: &str| {
            let rows = zset::weighted(
                columns,
                &format!("{} AS t WHERE {explained}", base.name),
                -1,
            );
            sql!(
                "SELECT t.* REPLACE (greatest(t.{WEIGHT}, d.{WEIGHT}) AS {WEIGHT}) \
                 FROM ({}) AS t JOIN {} AS d ON {same} WHERE d.{WEIGHT} < 0",
                zset::consolidate(columns, &format!("({rows})")),
                excess.name
            )
        };
        // A row that has outlived a dropped change was not in the query's result before either.
        let was_current = already_dropped.as_ref().map_or("true".into(), |log| {
            format!("NOT EXISTS (FROM {log} AS d WHERE d.{WEIGHT} < 0 AND {same})")
        });
        let taken_back = self.take_back_corrected(gone, &was_current)?;
        if let Some(rows) = &taken_back {
            let rest = [
                zset::select(columns, &excess.name),
                zset::negated(columns, &rows.name),
            ];
            excess = self.session.scratch(&zset::sum(columns, &rest))?;
        }
        self.split(&excess, already_dropped)?;
        taken_back.map_or(Ok(()), |rows| self.count_corrected(&rows))
    }

    /// The stored rows that this run leaves, as a relation. A replay replaces its own.
    pub fn rows_that_stay(&self) -> Result<String> {
        Ok(self.base()?.name)
    }

    pub(super) fn append_change(&mut self, change: &StoredChange) -> Result<()> {
        let (table, delta) = (self.table()?, &change.table);
        let columns = &table.columns;
        let equals_query = self.spec.fail_on_conflict && self.trickle.dropped_f.is_none();
        let cannot_conflict = match table.key.is_empty() {
            true => !self.trickle.has_surplus,
            false => self.spec.key_is_proven && equals_query,
        };
        if change.summary.removed == 0 && cannot_conflict && !self.rewrites() {
            return self.accept(delta, &change.summary);
        }
        let mut terms = vec![zset::select(columns, &delta.name)];
        if self.rewrites() {
            terms.push(zset::weighted(columns, &self.this_run()?.name, 1));
        }
        let surplus = self.dropped_changes().filter(|_| table.key.is_empty());
        if let Some(surplus) = &surplus {
            terms.push(zset::select(columns, &surplus.to_string()));
        } else if let Some(droplog) = self.dropped_changes().filter(|_| self.is_replay()) {
            terms.push(zset::select(
                columns,
                &format!("{droplog} WHERE {}", self.at_this_f()),
            ));
        }
        let change = match terms.len() {
            1 => delta.clone(),
            _ => self.session.scratch(&zset::sum(columns, &terms))?,
        };
        self.undo_drops()?;
        self.split(&change, surplus.map(|surplus| surplus.to_string()))
    }

    /// Accepts what it can of `change` and rejects the rest, less what was `already_dropped`.
    fn split(&mut self, change: &Scratch, already_dropped: Option<String>) -> Result<()> {
        let base = self.base()?;
        let columns = &base.columns;
        let summary = base.summarize(&change.name, true)?;
        base.refuse_repeated_keys(&change.name, &summary)?;
        let fresh = match base.key.is_empty() {
            true => self
                .session
                .scratch(&format!("FROM {} WHERE {WEIGHT} > 0", change.name))?,
            false => self.with_new_keys(change, &summary)?,
        };
        if fresh.rows < change.rows || already_dropped.is_some() {
            let mut rest = vec![
                zset::select(columns, &change.name),
                zset::negated(columns, &fresh.name),
            ];
            rest.extend(already_dropped.map(|log| zset::negated(columns, &log)));
            self.reject(&zset::sum(columns, &rest))?;
        }
        self.accept(&fresh, &base.summarize(&fresh.name, false)?)
    }

    fn with_new_keys(&self, change: &Scratch, summary: &Summary) -> Result<Scratch> {
        let base = self.base()?;
        self.session.scratch(&format!(
            "SELECT * FROM {} AS d WHERE {WEIGHT} > 0 AND NOT EXISTS (FROM {} AS t WHERE {})",
            change.name,
            base.name,
            base.matching(summary)
        ))
    }

    /// Makes these the rows of this freshness.
    fn accept(&mut self, fresh: &Scratch, summary: &Summary) -> Result<()> {
        let table = self.table()?;
        let rows = table.added_rows(&fresh.name, summary);
        if !self.rewrites() {
            if summary.added > 0 {
                self.stamp_and_insert(&rows)?;
                self.account(summary);
            }
            return Ok(());
        }
        let difference = self.this_run()?.without_key().diff(&rows, true);
        let difference = self.session.scratch(&difference)?;
        if difference.rows > 0 {
            let delete = format!("DELETE FROM {} WHERE {}", table.name, self.at_this_f());
            self.session.execute(&delete)?;
            self.stamp_and_insert(&rows)?;
            self.account(&table.summarize(&difference.name, true)?);
            self.trickle.progress.note_rewrite();
        }
        Ok(())
    }

    /// Fails on the Z-set `conflicts`, or drops it.
    fn reject(&mut self, conflicts: &str) -> Result<()> {
        let conflicts = self.session.scratch(conflicts)?;
        if conflicts.rows == 0 {
            return Ok(());
        }
        let table = self.table()?;
        if self.spec.fail_on_conflict {
            let named = if table.key.is_empty() {
                &table.columns
            } else {
                &table.key
            };
            let example = format!(
                "SELECT {} FROM {} AS d ORDER BY 1",
                shown(named, "d"),
                conflicts.name
            );
            bail!(
                "conflict on {}: the row is already written, and an append Trickle never changes or \
                 removes one; fail_on_conflict := false drops such changes",
                table.example(&example)?.unwrap_or_default()
            );
        }
        let summary = table.summarize(&conflicts.name, true)?;
        self.counts.dropped += summary.added + summary.removed - summary.updated;
        self.trickle.dropped_f = Some(self.trickle.f);
        let mut logs = Vec::from_iter(self.spec.log_drops.then(|| self.trickle.droplog()));
        if table.key.is_empty() {
            if !std::mem::replace(&mut self.trickle.has_surplus, true) {
                self.trickle
                    .create_log(self.session, &self.trickle.surplus())?;
            }
            logs.push(self.trickle.surplus());
        }
        let (names, f) = (names(&table.columns), self.trickle.f.sql());
        for log in logs {
            self.session.execute(&format!(
                "INSERT INTO {log} ({names}, {WEIGHT}, {FRESHNESS}) SELECT {names}, {WEIGHT}, \
                 {f} FROM {}",
                conflicts.name
            ))?;
        }
        Ok(())
    }

    /// Where a view's dropped changes are kept, if it has any and they are.
    fn dropped_changes(&self) -> Option<TableName> {
        let trickle = &self.trickle;
        match trickle.key.is_empty() {
            true => trickle.has_surplus.then(|| trickle.surplus()),
            false => trickle.dropped_f.map(|_| trickle.droplog()),
        }
    }

    fn undo_drops(&self) -> Result<()> {
        let trickle = &self.trickle;
        if trickle.dropped_f == Some(trickle.f) {
            let surplus = trickle.has_surplus.then(|| trickle.surplus());
            for log in surplus.into_iter().chain([trickle.droplog()]) {
                self.session
                    .execute(&format!("DELETE FROM {log} WHERE {}", self.at_this_f()))?;
            }
        }
        Ok(())
    }

    fn stamp_and_insert(&self, rows: &str) -> Result<u64> {
        let trickle = &self.trickle;
        self.session.execute(&format!(
            "INSERT INTO {} ({}) SELECT {}, {} FROM ({rows})",
            trickle.table(),
            list(trickle.stored_names()),
            names(&trickle.columns),
            trickle.f.sql()
        ))
    }

    /// Whether an earlier call has appended rows at this freshness.
    fn rewrites(&self) -> bool {
        self.is_replay() && self.trickle.progress.changed_f == self.trickle.f
    }

    fn at_this_f(&self) -> String {
        format!("{FRESHNESS} = {}", self.trickle.f.sql())
    }

    fn this_run(&self) -> Result<Table<'a>> {
        let table = self.table()?;
        Ok(table.at(format!("(FROM {} WHERE {})", table.name, self.at_this_f())))
    }

    /// The rows from before this freshness.
    fn base(&self) -> Result<Table<'a>> {
        let table = self.table()?;
        Ok(match self.rewrites() {
            true => table.at(format!(
                "(FROM {} WHERE NOT {})",
                table.name,
                self.at_this_f()
            )),
            false => table,
        })
    }
}
