//! The rare runs that need DDL: the first, a change of columns, and a repair.

use super::{Writer, spell_key};
use crate::error::{Result, bail};
use crate::session::RelationKind;
use crate::sql::{Column, FRESHNESS, TableName, find, list, literal, names, user_columns};
use crate::store::Mode;
use crate::store::change::Summary;
use crate::store::position::COLUMNS_CHANGED;
use crate::store::reshape::recast;
use crate::store::rewrite::{Baseline, rewrite, sorted};
use crate::store::table::{expect_rows, same_columns};

impl Writer<'_> {
    /// Makes `select` the whole table, with no history before it.
    pub(super) fn create(&mut self, select: &str, columns: Vec<Column>) -> Result<()> {
        if columns.is_empty() {
            bail!("it has no columns; those named _duckstring_… do not count");
        }
        let is_new = self.is_new();
        let former = self.former(&columns)?;
        self.trickle.key = spell_key(&self.spec.key, &columns)?;
        let select = match self.spec.mode {
            Mode::Merge => select.into(),
            Mode::Append => {
                let (names, f) = (names(&columns), self.trickle.f.sql());
                format!("SELECT {names}, {f} AS {FRESHNESS} FROM ({select})")
            }
        };
        self.take_cluster(&columns)?;
        let (table, select) = (
            self.trickle.table(),
            sorted(&select, &columns, &self.trickle.cluster.by),
        );
        (self.trickle.cluster.unsorted, self.is_sorted) = (0, true);
        let written = match self.session.kind_of(&table)? {
            None => self.session.create_table(&table, &select)?,
            Some(RelationKind::Table) => rewrite(self.session, &table, &select)?,
            // The rows may come from the view that they replace.
            Some(RelationKind::View) => {
                let rows = self.session.scratch(&select)?.name;
                self.session.drop_relation(&table)?;
                self.session.create_table(&table, &format!("FROM {rows}"))?
            }
        };
        if !is_new {
            self.trickle.drop_companions(self.session)?;
        }
        let trickle = &mut self.trickle;
        trickle.mode = self.spec.mode;
        trickle.columns = user_columns(self.session.columns(&table)?);
        trickle.refuse_taken_companion(self.session)?;
        trickle.mark_table(self.session)?;
        (trickle.dropped_f, trickle.has_surplus) = (None, false);
        trickle.checksum = Default::default();
        self.counts.deleted += std::mem::take(&mut trickle.rows);
        self.key_in_doubt = !self.spec.key_is_proven;
        self.settle_key()?;
        self.account(&Summary::of_new_rows(
            self.trickle.stored(self.session).measure()?,
        ));
        expect_rows(&table, self.trickle.rows, written)?;
        if self.spec.mode == Mode::Append {
            self.trickle
                .create_log(self.session, &self.trickle.droplog())?;
        }
        self.reshape_deletions()?;
        self.restart_history(COLUMNS_CHANGED)?;
        self.hand_over(former)?;
        self.trickle.create_readers(self.session, false)
    }

    /// Makes the rows of the plain table that has its name its first run.
    pub fn take_over(&mut self) -> Result<()> {
        let table = self.trickle.table();
        let columns = user_columns(self.session.columns(&table)?);
        Baseline::measure(self.session, &table)?.exclude_writers(self.session, &table)?;
        self.replace_described(&format!("FROM {table}"), columns)
    }

    /// Starts again from `select`, even in append mode. Its readers are told `reason`.
    pub fn rebuild(&mut self, select: &str, columns: Vec<Column>, reason: &str) -> Result<()> {
        self.create(select, columns)?;
        self.trickle.progress.sever(reason);
        Ok(())
    }

    /// Adds columns and widens types in place. `columns` starts with the stored ones, in order.
    pub fn evolve(&mut self, columns: Vec<Column>) -> Result<()> {
        if same_columns(&columns, &self.trickle.columns) {
            return Ok(());
        }
        let table = self.trickle.table();
        self.trickle
            .progress
            .reshape(&self.trickle.columns, &columns);
        for column in &columns {
            let (name, ty) = (column.quoted(), &column.ty);
            match find(&self.trickle.columns, &column.name) {
                Some(stored) if stored.has_type_of(column) => {}
                Some(stored) => self.widen(stored, column)?,
                None => {
                    self.session
                        .execute(&format!("ALTER TABLE {table} ADD COLUMN {name} {ty}"))?;
                }
            }
        }
        self.take_columns()?;
        self.reshape_deletions()?;
        self.trickle.create_readers(self.session, true)
    }

    /// DuckDB retypes no column under an index, and does not say which is in the way.
    fn widen(&self, stored: &Column, wider: &Column) -> Result<()> {
        let (table, name) = (self.trickle.table(), stored.quoted());
        let its = table.matches("table_name");
        let indexes = self.session.query(&sql!(
            "SELECT 'the index ' || index_name FROM duckdb_indexes() WHERE {its} \
             UNION ALL SELECT constraint_text FROM duckdb_constraints() WHERE {its} \
             AND constraint_type = 'PRIMARY KEY' AND \
             list_contains(constraint_column_names, {})",
            literal(&stored.name)
        ))?;
        let value = stored.cast("CAST", &name, wider);
        let alter = format!(
            "ALTER TABLE {table} ALTER {name} TYPE {} USING {value}",
            wider.ty
        );
        match self.session.execute(&alter) {
            Err(error)
                if !indexes.is_empty()
                    && ["depend", "constraint"]
                        .iter()
                        .any(|word| error.message.contains(word)) =>
            {
                bail!(
                    "the column {} must be widened from {} to {}, which DuckDB refuses under {}; drop \
                 that, call again and create it anew, or cast the source",
                    stored.name,
                    stored.ty,
                    wider.ty,
                    list(indexes.iter().filter_map(|row| row.text(0)))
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
        self.trickle
            .progress
            .reshape(&self.trickle.columns, &columns);
        self.trickle.reshape_table(self.session, &columns)?;
        self.take_columns()?;
        self.reshape_deletions()?;
        self.key_in_doubt = true;
        if self.trickle.mode == Mode::Merge {
            self.restart_history(COLUMNS_CHANGED)?;
            self.hand_over(former)?;
        }
        self.trickle.create_readers(self.session, true)
    }

    /// The values that the Trickle, its changelog and its deletions hold, as a relation.
    pub fn values_ever_held(&self) -> Result<String> {
        let trickle = &self.trickle;
        let (names, table) = (names(&trickle.columns), trickle.table());
        let deleted = match self.deletion_columns()? {
            Some(_) => format!(" UNION ALL BY NAME FROM {}", trickle.deletions()),
            None => String::new(),
        };
        Ok(match trickle.mode {
            Mode::Merge => format!(
                "(SELECT {names} FROM {table} UNION ALL SELECT {names} FROM {}{deleted})",
                trickle.log()
            ),
            Mode::Append => table.to_string(),
        })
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
        self.trickle.columns = user_columns(self.session.columns(&self.trickle.table())?);
        (self.trickle.rows, self.trickle.checksum) = self.trickle.stored(self.session).measure()?;
        self.trickle.reshape_logs(self.session)
    }

    pub(super) fn recast(
        &self,
        table: &TableName,
        columns: &[Column],
        cast: &str,
    ) -> Result<String> {
        recast(self.session, table, columns, cast)
    }
}
