//! The rare runs that need DDL: the first, a change of columns, and a repair.

use std::time::Instant;

use super::{Writer, spell_key};
use crate::collection::{COLUMNS_CHANGED, Executor, Summary, expect_rows};
use crate::error::Result;
use crate::session::RelationKind;
use crate::sql::{Column, Query, find, list, literal, names, same_columns, user_columns};
use crate::store::Mode;
use crate::store::fields::Baseline;
use crate::store::rewrite::{rewrite, sorted};

impl Writer<'_> {
    /// Makes `rows` the whole table, with no history before it.
    pub(super) fn create(&mut self, rows: &Query, columns: Vec<Column>) -> Result<()> {
        if columns.is_empty() {
            bail!("it has no columns; those named _duckstring_… do not count");
        }
        let is_new = self.is_new();
        let former = self.former(&columns)?;
        self.trickle.key = spell_key(&self.spec.key, &columns)?;
        let rows = match self.spec.mode {
            Mode::Merge => rows.clone(),
            Mode::Append => self.stamped(rows, &columns),
        };
        self.take_cluster(&columns)?;
        let (session, table) = (self.session, self.trickle.table());
        let rows = sorted(&rows, &columns, &self.trickle.cluster.by);
        (self.trickle.cluster.unsorted, self.is_sorted) = (0, true);
        let written = match session.kind_of(&table)? {
            None => session.execute(table.create(&rows))?,
            Some(RelationKind::Table) => rewrite(session, &table, &rows)?,
            // The rows may come from the view that they replace.
            Some(RelationKind::View) => {
                let rows = session.scratch(&rows)?;
                session.drop_relation(&table)?;
                session.execute(table.create(&rows))?
            }
        };
        let started = Instant::now();
        if !is_new {
            self.trickle.drop_companions(self.session)?;
        }
        let trickle = &mut self.trickle;
        if std::mem::replace(&mut trickle.mode, self.spec.mode) != self.spec.mode {
            session.drop_relation(&trickle.outlived())?;
        }
        trickle.columns = user_columns(self.session.columns(&table)?).into();
        trickle.refuse_taken_companion(self.session)?;
        trickle.mark_table(self.session)?;
        (trickle.dropped_f, trickle.has_surplus) = (None, false);
        trickle.checksum = Default::default();
        self.counts.deleted += std::mem::take(&mut trickle.rows);
        self.setup_time = started.elapsed();
        self.key_in_doubt = !self.spec.key_is_proven;
        self.settle_key()?;
        let totals = session.measure(&table.rows(), &self.trickle.columns)?;
        let started = Instant::now();
        self.account(&Summary::of_new_rows(totals));
        expect_rows(&table, self.trickle.rows, written)?;
        if self.spec.mode == Mode::Append {
            self.trickle.create_log(session, &self.trickle.droplog())?;
        }
        self.reshape_feed_tables()?;
        self.restart_history(COLUMNS_CHANGED)?;
        self.hand_over(former)?;
        self.trickle.create_readers(self.session, false)?;
        self.setup_time += started.elapsed();
        Ok(())
    }

    /// Makes the rows of the plain table that has its name its first run.
    pub fn take_over(&mut self) -> Result<()> {
        let table = self.trickle.table();
        let columns = user_columns(self.session.columns(&table)?);
        Baseline::measure(self.session, &table)?.exclude_writers(self.session, &table)?;
        self.replace(&table.rows(), columns)
    }

    /// Starts again from `rows`, even in append mode. Its readers are told `reason`.
    pub fn rebuild(&mut self, rows: &Query, columns: Vec<Column>, reason: &str) -> Result<()> {
        self.create(rows, columns)?;
        self.trickle.progress.sever(reason);
        Ok(())
    }

    /// Adds columns and widens types in place. `columns` starts with the stored ones, in order.
    pub fn evolve(&mut self, columns: Vec<Column>) -> Result<()> {
        if same_columns(&columns, &self.trickle.columns) {
            return Ok(());
        }
        let (table, trickle) = (self.trickle.table(), &mut self.trickle);
        trickle.progress.reshape(&trickle.columns, &columns);
        for column in &columns {
            let (name, ty) = (column.quoted(), &column.ty);
            match find(&self.trickle.columns, &column.name) {
                Some(stored) if stored.has_type_of(column) => {}
                Some(stored) => self.widen(stored, column)?,
                None => {
                    self.session
                        .execute(format!("ALTER TABLE {table} ADD COLUMN {name} {ty}"))?;
                }
            }
        }
        self.take_columns()?;
        self.reshape_feed_tables()?;
        self.trickle.create_readers(self.session, true)
    }

    /// DuckDB retypes no column under an index, and does not say which is in the way.
    fn widen(&self, stored: &Column, wider: &Column) -> Result<()> {
        let (table, name) = (self.trickle.table(), stored.quoted());
        let its = table.matches("table_name");
        let indexes = self.session.texts(&sql!(
            "SELECT 'the index ' || index_name FROM duckdb_indexes() WHERE {its} \
             UNION ALL SELECT constraint_text FROM duckdb_constraints() WHERE {its} \
             AND constraint_type = 'PRIMARY KEY' AND \
             list_contains(constraint_column_names, {})",
            literal(&stored.name)
        ))?;
        let value = stored.cast("CAST", &name, wider);
        let (was, ty) = (&stored.ty, &wider.ty);
        let alter = format!("ALTER TABLE {table} ALTER {name} TYPE {ty} USING {value}");
        let is_in_the_way = |cause: &str| cause.contains("depend") || cause.contains("constraint");
        match self.session.execute(alter) {
            Err(error) if !indexes.is_empty() && is_in_the_way(&error.message) => {
                bail!(
                    "the column {} must be widened from {was} to {ty}, which DuckDB refuses under {}; drop \
                 that, call again and create it anew, or cast the source",
                    stored.name,
                    list(indexes)
                )
            }
            result => result.map(drop),
        }
    }

    /// Gives the stored rows these columns, whatever that loses. A merge Trickle's history restarts.
    pub fn reshape(&mut self, columns: Vec<Column>) -> Result<()> {
        if same_columns(&columns, &self.trickle.columns) {
            return Ok(());
        }
        let former = self.former(&columns)?;
        let trickle = &mut self.trickle;
        trickle.progress.reshape(&trickle.columns, &columns);
        trickle.reshape_table(self.session, &columns)?;
        self.take_columns()?;
        self.reshape_feed_tables()?;
        self.key_in_doubt = true;
        if self.trickle.mode == Mode::Merge {
            self.restart_history(COLUMNS_CHANGED)?;
            self.hand_over(former)?;
        }
        self.trickle.create_readers(self.session, true)
    }

    /// The values that the Trickle, its changelog and its feed's tables hold.
    pub fn values_ever_held(&self) -> Result<Query> {
        let trickle = &self.trickle;
        if trickle.mode == Mode::Append {
            return Ok(trickle.state());
        }
        let held =
            [trickle.table(), trickle.log()].map(|it| it.rows().select(names(&trickle.columns)));
        let deleted = self.feed_tables()?.into_iter().map(|it| it.rows());
        Ok(Query::union_by_name(held.into_iter().chain(deleted)))
    }

    /// Puts back a changelog view or a droplog that was dropped by hand.
    pub(super) fn restore_public_log(&self) -> Result<()> {
        let (trickle, log) = (&self.trickle, self.trickle.public_log());
        match (self.session.kind_of(&log)?, trickle.mode) {
            (Some(_), _) => Ok(()),
            (None, Mode::Merge) => trickle.create_readers(self.session, true),
            (None, Mode::Append) => trickle.create_log(self.session, &log),
        }
    }

    fn restart_history(&mut self, reason: &str) -> Result<()> {
        let trickle = &mut self.trickle;
        if trickle.mode == Mode::Merge {
            trickle.create_log(self.session, &trickle.log())?;
        }
        (trickle.floor_f, trickle.trimmed) = (trickle.f, false);
        trickle.progress.sever(reason);
        Ok(())
    }

    /// Brings the record and the logs in line with the table.
    fn take_columns(&mut self) -> Result<()> {
        self.trickle.columns = user_columns(self.session.columns(&self.trickle.table())?).into();
        self.measure()?;
        self.trickle.reshape_logs(self.session)
    }
}
