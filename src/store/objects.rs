//! The tables, views and macro that make up a Trickle, and their DDL.

use super::window::History;
use super::{Health, Mode, Trickle};
use crate::error::{Result, bail};
use crate::session::{MARK, RelationKind, Session};
use crate::sql::{Column, FRESHNESS, TableName, WEIGHT, fill, find, ident, list, literal, names};

/// The hidden schema of each database.
pub const SCHEMA: &str = "_duckstring";
/// The number of the write that logged a row.
pub(super) const SEQUENCE: &str = "_duckstring_sequence";

/// A table or view in the hidden schema.
pub fn hidden(database: &str, name: &str) -> TableName {
    TableName {
        database: database.into(),
        schema: SCHEMA.into(),
        name: name.into(),
    }
}

/// How a stored view or macro refers to `table`: with no database, since files get renamed.
pub(super) fn portable(table: &TableName) -> String {
    format!("{}.{}", ident(&table.schema), ident(&table.name))
}

impl Trickle {
    fn hidden(&self, kind: &str) -> TableName {
        hidden(&self.database, &format!("{kind}_{}", self.id))
    }

    fn companion(&self, suffix: &str) -> TableName {
        TableName {
            name: format!("{}__{suffix}", self.name),
            ..self.table()
        }
    }

    /// A merge Trickle's changes after its first run.
    pub(super) fn log(&self) -> TableName {
        self.hidden("log")
    }

    pub(super) fn surplus(&self) -> TableName {
        self.hidden("surplus")
    }

    pub(super) fn droplog(&self) -> TableName {
        self.companion("droplog")
    }

    /// The table under a unique name, which a macro cannot mistake for another on its caller's path.
    fn rows_view(&self) -> TableName {
        self.hidden("rows")
    }

    pub(super) fn floor_view(&self) -> TableName {
        self.hidden("floor")
    }

    /// The changelog or the droplog.
    pub(super) fn public_log(&self) -> TableName {
        match self.mode {
            Mode::Merge => self.companion("changelog"),
            Mode::Append => self.droplog(),
        }
    }

    /// The quoted names of its table's columns.
    pub(super) fn stored_names(&self) -> Vec<String> {
        let stamp = (self.mode == Mode::Append).then(|| FRESHNESS.into());
        self.columns
            .iter()
            .map(Column::quoted)
            .chain(stamp)
            .collect()
    }

    pub(super) fn refuse_taken_companion(&self, session: &Session) -> Result<()> {
        let log = self.public_log();
        if session.kind_of(&log)?.is_some() {
            bail!(
                "it needs the name {}, which is taken; drop or rename that",
                log.name
            );
        }
        Ok(())
    }

    pub(super) fn mark_table(&self, session: &Session) -> Result<()> {
        let column = match self.mode {
            Mode::Merge => self.columns[0].quoted(),
            Mode::Append => FRESHNESS.into(),
        };
        let table = self.table();
        session.execute(&format!(
            "ALTER TABLE {table} ALTER {column} SET DEFAULT {MARK})"
        ))?;
        Ok(())
    }

    /// Replaces the table, keeping its comment and those of the columns that stay.
    pub(super) fn rewrite_table(&self, session: &Session, select: &str) -> Result<()> {
        let table = self.table();
        let commented = format!(
            "WHERE {} AND comment IS NOT NULL",
            table.matches("table_name")
        );
        let comments = session.query(&format!(
            "SELECT comment, CAST(NULL AS VARCHAR) FROM system.main.duckdb_tables() {commented} \
             UNION ALL SELECT comment, column_name FROM system.main.duckdb_columns() {commented}"
        ))?;
        session.execute(&format!("CREATE OR REPLACE TABLE {table} AS {select}"))?;
        let columns = session.columns(&table)?;
        for row in comments {
            let subject = match row.text(1).map(|name| find(&columns, name)) {
                None => format!("TABLE {table}"),
                Some(Some(column)) => format!("COLUMN {table}.{}", column.quoted()),
                Some(None) => continue,
            };
            let comment = literal(row.text(0).unwrap_or_default());
            session.execute(&format!("COMMENT ON {subject} IS {comment}"))?;
        }
        Ok(())
    }

    /// Creates an empty table of changes. Selecting from the Trickle keeps its collations.
    pub(super) fn create_log(&self, session: &Session, log: &TableName) -> Result<()> {
        let sequence = match self.mode {
            Mode::Merge => format!(", CAST(NULL AS BIGINT) AS {SEQUENCE}"),
            Mode::Append => String::new(),
        };
        session.execute(&format!(
            "CREATE OR REPLACE TABLE {log} AS SELECT {}, CAST(NULL AS BIGINT) AS {WEIGHT}, \
             CAST(NULL AS TIMESTAMPTZ) AS {FRESHNESS}{sequence} FROM {} LIMIT 0",
            names(&self.columns),
            self.table(),
        ))?;
        Ok(())
    }

    /// Creates the views and the macro for the present columns.
    pub(super) fn create_readers(&self, session: &Session, replace_macro: bool) -> Result<()> {
        let floor = [
            ("view", &*self.floor_view().to_string()),
            ("id", &literal(&self.id)),
        ];
        let mut statements = vec![fill(include_str!("../../sql/floor_view.sql"), &floor)];
        // No view outside it can refer to a schema that is named like its database.
        let (for_macro, for_view) = if self.schema.eq_ignore_ascii_case(&self.database) {
            (self.table().to_string(), ident(&self.name))
        } else {
            let columns = list(self.stored_names().iter().map(|name| format!("t.{name}")));
            let (view, table) = (self.rows_view(), portable(&self.table()));
            statements.push(format!(
                "CREATE OR REPLACE VIEW {view} AS SELECT {columns} FROM {table} AS t"
            ));
            (portable(&view), portable(&view))
        };
        statements.push(format!(
            "CREATE {} MACRO {}(previous_f, f) AS TABLE {}",
            if replace_macro { "OR REPLACE" } else { "" },
            self.companion("window"),
            History::portable(self, &for_macro).window_macro()
        ));
        if self.mode == Mode::Merge {
            let (view, select) = (
                self.public_log(),
                History::portable(self, &for_view).changelog(),
            );
            statements.push(format!("CREATE OR REPLACE VIEW {view} AS {select}"));
        }
        // DuckDB may bind a macro's body on the path of the connection that creates it.
        let settings = session.settings();
        let path = session.search_path();
        let elsewhere = !path.database().eq_ignore_ascii_case(&self.database);
        if elsewhere {
            let inside = path.inside(&self.database, &self.schema);
            session.apply(&settings.clone().with_search_path(&inside))?;
        }
        session.execute(&statements.join(";\n"))?;
        session.apply(&settings)
    }

    /// Drops the logs, the views and the macro.
    pub(super) fn drop_companions(&self, session: &Session) -> Result<()> {
        let ours = match self.mode {
            Mode::Merge => RelationKind::View,
            Mode::Append => RelationKind::Table,
        };
        if session.kind_of(&self.public_log())? == Some(ours) {
            session.drop_relation(&self.public_log())?;
        }
        session.execute(&format!(
            "DROP MACRO TABLE IF EXISTS {}",
            self.companion("window")
        ))?;
        let hidden = [
            self.rows_view(),
            self.floor_view(),
            self.log(),
            self.surplus(),
        ];
        hidden
            .iter()
            .try_for_each(|name| session.drop_relation(name))
    }

    /// Leaves alone a table that someone has put in its place.
    pub(super) fn drop_objects(&self, session: &Session) -> Result<()> {
        let has_table = self.check(session)? != Health::Missing;
        self.drop_companions(session)?;
        for stage in self.view.iter().flat_map(|view| &view.stages) {
            session.drop_relation(&hidden(&self.database, stage))?;
        }
        if has_table {
            session.drop_relation(&self.table())?;
        }
        Ok(())
    }
}
