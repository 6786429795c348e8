//! The session settings that alter what a query means.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::names::SearchPath;

/// A view keeps these as they were when it was defined. Not every DuckDB has all of them.
pub const MEANING: [&str; 17] = [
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
pub const CARRIED: [&str; 6] = [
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
    pub(super) values: BTreeMap<String, String>,
}

impl Settings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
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
