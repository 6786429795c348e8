//! The session settings that alter what a query means.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::connection::Outcome;
use super::context::Context;
use super::instance::lock;
use super::names::{DEFAULT_SCHEMA, SearchPath, split_names};
use super::session::Session;
use crate::error::{Error, Result};
use crate::sql::literal;

/// A view keeps these as they were when it was defined. Not every DuckDB has all of them.
const MEANING: [&str; 17] = [
    "Calendar",
    "TimeZone",
    "binary_as_string",
    "default_collation",
    "default_null_order",
    "default_order",
    "deprecated_using_key_syntax",
    "dialect_compatibility_mode",
    "disable_timestamptz_casts",
    "enable_geoparquet_conversion",
    "file_search_path",
    "ieee_floating_point_ops",
    "integer_division",
    "lambda_syntax",
    "old_implicit_casting",
    "order_by_non_integer_literal",
    "scalar_subquery_error_on_multiple_rows",
];

/// These follow the caller on each call.
const CARRIED: [&str; 6] = [
    "home_directory",
    "max_execution_time",
    "max_expression_depth",
    "pivot_limit",
    "preserve_identifier_case",
    "preserve_insertion_order",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Settings {
    /// (database, schema) pairs. No database means the one that stores these settings.
    search_path: Vec<(Option<String>, String)>,
    values: BTreeMap<String, String>,
}

impl Settings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    pub fn values(&self) -> &BTreeMap<String, String> {
        &self.values
    }

    /// A copy to store in `database`, which may be attached under another name next time.
    pub fn relative_to(&self, database: &str) -> Self {
        let mut settings = self.clone();
        for (name, _) in &mut settings.search_path {
            name.take_if(|name| name.eq_ignore_ascii_case(database));
        }
        settings
    }

    /// Undoes [`Self::relative_to`].
    pub fn absolute(&self, database: &str) -> Self {
        let mut settings = self.clone();
        for (name, _) in &mut settings.search_path {
            name.get_or_insert_with(|| database.into());
        }
        settings
    }

    /// The search path of absolute settings.
    pub fn search_path(&self) -> SearchPath {
        let place = |(database, schema): &(Option<String>, String)| {
            Some((database.clone()?, schema.clone()))
        };
        SearchPath(self.search_path.iter().filter_map(place).collect())
    }

    pub fn with_search_path(mut self, path: &SearchPath) -> Self {
        let places = path.0.iter().cloned();
        self.search_path = places.map(|(db, schema)| (Some(db), schema)).collect();
        self
    }
}

impl Session {
    /// The settings in force: the caller's, until [`Self::apply`].
    pub fn settings(&self) -> Settings {
        self.settings.borrow().clone()
    }

    pub fn search_path(&self) -> SearchPath {
        self.settings.borrow().search_path()
    }

    /// Puts absolute `settings` in force, with a statement only for each that differs.
    pub fn apply(&self, settings: &Settings) -> Result<()> {
        for name in MEANING {
            if let Some(value) = settings.get(name) {
                self.set(name, value)?;
            }
        }
        let mut path = settings.search_path();
        if path != self.search_path() {
            path = self.existing(path)?;
            self.set_search_path(&path)?;
        }
        self.note_settings(&path);
        Ok(())
    }

    /// Makes `getvariable()` fail, also inside views and macros. It would give NULL, because the
    /// caller's variables cannot be read.
    pub fn refuse_variables(&self) -> Result<()> {
        let message =
            "getvariable() cannot see your variables here; concatenate the value into the query";
        let sql = format!("CREATE OR REPLACE TEMP MACRO getvariable(name) AS error('{message}')");
        self.execute(&sql).map(drop)
    }

    pub(super) fn adopt_callers_settings(&self) -> Result<()> {
        let path = self.path_of(&self.caller)?;
        if self.caller.setting("search_path") != self.context.setting("search_path") {
            self.set_search_path(&path)?;
        }
        for name in MEANING.into_iter().chain(CARRIED) {
            if let Some(value) = self.caller.setting(name) {
                self.set(name, &value)?;
            }
        }
        self.carry_extension_settings(&self.connection)?;
        // A locked configuration keeps its second progress bar, which harms nothing.
        self.set("enable_progress_bar", "false").ok();
        self.note_settings(&path);
        Ok(())
    }

    fn note_settings(&self, path: &SearchPath) {
        let value = |name: &str| Some((name.into(), self.context.setting(name)?));
        let settings = Settings {
            search_path: Vec::new(),
            values: MEANING.into_iter().filter_map(value).collect(),
        };
        self.settings.replace(settings.with_search_path(path));
    }

    fn set(&self, name: &str, value: &str) -> Result<()> {
        if self.context.setting(name).is_none_or(|now| now == value) {
            return Ok(());
        }
        let value = literal(value);
        match self.execute(&format!("SET SESSION {name} = {value}")) {
            Err(error) if error.message.contains("locked") => Err(Error::new(format!(
                "this call needs {name} = {value} on a connection of its own, which \
                 lock_configuration forbids; use SET GLOBAL {name} before locking"
            ))),
            other => other.map(drop),
        }
    }

    fn set_search_path(&self, path: &SearchPath) -> Result<()> {
        self.execute(&format!("SET search_path = {}", literal(&path.setting())))
            .map(drop)
    }

    /// Leaves out the schemas that are gone since `path` was stored, which DuckDB would refuse.
    fn existing(&self, mut path: SearchPath) -> Result<SearchPath> {
        let schemas = self.schemas()?;
        path.0.retain(|(database, schema)| {
            let same = |(d, s): &(String, String)| {
                d.eq_ignore_ascii_case(database) && s.eq_ignore_ascii_case(schema)
            };
            schemas.iter().any(same)
        });
        Ok(if path.0.is_empty() {
            self.search_path()
        } else {
            path
        })
    }

    pub(super) fn path_of(&self, context: &Context) -> Result<SearchPath> {
        let setting = context.setting("search_path").unwrap_or_default();
        let entries = split_names(&setting).unwrap_or_else(|| vec![vec![DEFAULT_SCHEMA.into()]]);
        let current = match entries.first().map(Vec::as_slice) {
            Some([database, _]) => database.clone(),
            _ => self.default_database()?,
        };
        let place = |entry: Vec<String>| match entry.as_slice() {
            [schema] => Some((current.clone(), schema.clone())),
            [database, schema] => Some((database.clone(), schema.clone())),
            _ => None,
        };
        Ok(SearchPath(entries.into_iter().filter_map(place).collect()))
    }

    /// The database of a connection that has not run `USE`.
    fn default_database(&self) -> Result<String> {
        if let Some(name) = lock(&self.instance.default_database).clone() {
            return Ok(name);
        }
        let connection = self.instance.connect()?;
        let outcome = connection.run("RESET search_path; SELECT system.main.current_database()");
        let rows = outcome.and_then(Outcome::rows);
        self.instance.release(connection, |_| ());
        let name = rows?
            .first()
            .and_then(|row| row.text(0))
            .unwrap_or_default()
            .to_string();
        *lock(&self.instance.default_database) = Some(name.clone());
        Ok(name)
    }
}
