//! The tables, views and macro that make up a Trickle, and their DDL.

use super::fields::FeedTable;
use super::identity::{mark, tag};
use super::names::{hidden, portable};
use super::window::History;
use super::{Health, Mode, Trickle};
use crate::error::Result;
use crate::session::{RelationKind, Session};
use crate::sql::{
    Column, FRESHNESS, Query, SEQUENCE, TableName, WEIGHT, all, fill, ident, list, literal, names,
};

impl Trickle {
    /// The files that it has taken, and which of its rows came from which.
    pub fn file_tables(&self) -> [TableName; 2] {
        ["files", "owners"].map(|kind| self.hidden(kind))
    }

    pub(super) fn hidden(&self, kind: &str) -> TableName {
        hidden(&self.database, &format!("{kind}_{}", self.id))
    }

    fn companion(&self, suffix: &str) -> TableName {
        self.table_named(&format!("{}__{suffix}", self.name))
    }

    /// A merge Trickle's changes after its first run.
    pub fn log(&self) -> TableName {
        self.hidden("log")
    }

    pub(super) fn surplus(&self) -> TableName {
        self.hidden("surplus")
    }

    /// The rows of an append view with no key that have outlived their sources.
    pub(super) fn outlived(&self) -> TableName {
        self.hidden("outlived")
    }

    pub(super) fn feed_table(&self, kind: FeedTable) -> TableName {
        self.hidden(match kind {
            FeedTable::Deletions => "deletions",
            FeedTable::Truncations => "truncations",
            FeedTable::Markers => "markers",
        })
    }

    /// Some of them may not exist.
    pub(super) fn feed_tables(&self) -> Vec<TableName> {
        let kinds = [
            FeedTable::Deletions,
            FeedTable::Truncations,
            FeedTable::Markers,
        ];
        kinds.map(|it| self.feed_table(it)).into()
    }

    /// The digests of the keys that were erased from a follower.
    pub fn erased_keys(&self) -> TableName {
        self.hidden("erased")
    }

    pub(super) fn droplog(&self) -> TableName {
        self.companion("droplog")
    }

    /// The table under a unique name, which a macro cannot mistake for another on its caller's path.
    fn rows_view(&self) -> TableName {
        self.hidden("rows")
    }

    fn floor_view(&self) -> TableName {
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
        Vec::from_iter(self.columns.iter().map(Column::quoted).chain(stamp))
    }

    pub(super) fn refuse_taken_companion(&self, session: &Session) -> Result<()> {
        let log = self.public_log();
        if session.exists(&log)? {
            bail!(
                "it needs the name {}, which is taken; drop or rename that",
                log.name
            );
        }
        Ok(())
    }

    pub(super) fn mark_table(&self, session: &Session) -> Result<()> {
        mark(session, &self.table(), &self.id)
    }

    /// What the mark of its droplog says.
    pub(super) fn droplog_owner(&self) -> String {
        format!("{} droplog", self.id)
    }

    /// Creates an empty table of changes. Selecting from the Trickle keeps its collations.
    pub(super) fn create_log(&self, session: &Session, log: &TableName) -> Result<()> {
        let sequence = match self.mode {
            Mode::Merge => format!(", CAST(NULL AS BIGINT) AS {SEQUENCE}"),
            Mode::Append => String::new(),
        };
        let stamps =
            format!("CAST(NULL AS BIGINT) AS {WEIGHT}, CAST(NULL AS TIMESTAMPTZ) AS {FRESHNESS}");
        let items = format!("{}, {stamps}{sequence}", names(&self.columns));
        self.fill_log(session, log, &self.state().select(items).limit(0))
    }

    /// Replaces a table of changes.
    pub(super) fn fill_log(&self, session: &Session, log: &TableName, rows: &Query) -> Result<()> {
        session.execute(log.create(rows))?;
        match *log == self.droplog() {
            true => mark(session, log, &self.droplog_owner()),
            false => Ok(()),
        }
    }

    /// A condition that fails a stored reader if `rows` has come to mean another table.
    fn is_own_table(&self, rows: &str) -> String {
        let values = [("tag", &*literal(&tag(&self.id))), ("rows", rows)];
        fill(include_str!("../../sql/is_own_table.sql"), &values)
    }

    /// A condition that fails a macro that would read another database than its own.
    fn is_own_database(&self, names_database: bool) -> String {
        let [schema, name] =
            [&self.schema, &self.companion("window").name].map(|name| literal(name));
        let call = sql!(r"'\.(' || regexp_escape({schema}) || '\.)?' || regexp_escape({name})");
        let named = literal(if names_database { &self.database } else { "" });
        let values = [("schema", &*schema), ("call", &call), ("named", &named)];
        fill(include_str!("../../sql/is_own_database.sql"), &values)
    }

    pub(super) fn drop_window_macro(&self, session: &Session) -> Result<()> {
        let sql = format!("DROP MACRO TABLE IF EXISTS {}", self.companion("window"));
        session.execute(sql).map(drop)
    }

    /// Creates the views and the macro for the present columns.
    pub(super) fn create_readers(&self, session: &Session, replace_macro: bool) -> Result<()> {
        let (id, floor_view) = (literal(&self.id), self.floor_view());
        let floor = fill(include_str!("../../sql/floor.sql"), &[("id", &id)]);
        let mut statements = vec![format!("CREATE OR REPLACE VIEW {floor_view} AS {floor}")];
        // No view outside it can refer to a schema that is named like its database.
        let is_namesake = self.schema.eq_ignore_ascii_case(&self.database);
        let (for_macro, for_view) = if is_namesake {
            (self.table().to_string(), ident(&self.name))
        } else {
            let columns = list(self.stored_names().iter().map(|name| format!("t.{name}")));
            let (view, table) = (self.rows_view(), portable(&self.table()));
            statements.push(format!(
                "CREATE OR REPLACE VIEW {view} AS SELECT {columns} FROM {table} AS t"
            ));
            (portable(&view), table)
        };
        // An import creates macros before views, and views in any order. So the changelog reads only
        // tables, and the macro's first table is a parameter, which puts off binding its body.
        let floor_view = portable(&floor_view);
        let checks = [
            self.is_own_table(&for_macro),
            self.is_own_database(is_namesake),
        ];
        statements.push(sql!(
            "CREATE {} MACRO {}(previous_f, f, _duckstring_floor := {}) AS TABLE \
             SELECT w.* FROM query_table(_duckstring_floor), ({}) AS w",
            if replace_macro { "OR REPLACE" } else { "" },
            self.companion("window"),
            literal(&floor_view),
            History::portable(self, &for_macro)
                .window_macro(&format!("(FROM {floor_view} WHERE {})", all(checks)))
        ));
        if self.mode == Mode::Merge {
            let floor = format!("FROM ({floor}) WHERE {}", self.is_own_table(&for_view));
            let select = History::portable(self, &for_view).changelog(&floor);
            let changelog = self.public_log();
            statements.push(format!("CREATE OR REPLACE VIEW {changelog} AS {select}"));
        }
        // DuckDB may bind a macro's body on the path of the connection that creates it.
        let settings = session.settings();
        let path = session.search_path();
        let elsewhere = !path.database().eq_ignore_ascii_case(&self.database);
        if elsewhere {
            let inside = path.inside(&self.database, &self.schema);
            session.apply(&settings.clone().with_search_path(&inside))?;
        }
        session.execute(statements.join(";\n"))?;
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
        self.drop_window_macro(session)?;
        let hidden = ["rows", "floor", "log", "surplus"].map(|kind| self.hidden(kind));
        hidden.iter().try_for_each(|it| session.drop_relation(it))
    }

    /// What it keeps beside its rows and its history. Some of them may not exist.
    pub(super) fn state_tables(&self) -> Vec<TableName> {
        let mut tables = vec![self.token_table(), self.erased_keys(), self.frozen_keys()];
        tables.extend(self.feed_tables());
        tables.extend(self.file_tables().into_iter().chain(self.stages()));
        tables
    }

    /// Leaves alone a table that someone has put in its place.
    pub(super) fn drop_objects(&self, session: &Session) -> Result<()> {
        let has_table = self.check(session)? != Health::Missing;
        self.drop_companions(session)?;
        let mut tables = self.state_tables();
        tables.push(self.outlived());
        tables.extend(has_table.then(|| self.table()));
        tables.iter().try_for_each(|it| session.drop_relation(it))
    }
}
