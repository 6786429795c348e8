//! The session settings that alter what a query means.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::names::SearchPath;
use crate::sql::digest;

/// A view keeps these as they were when it was defined. Not every DuckDB has all of them.
pub const MEANING: [&str; 25] = [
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
    "error_on_division_by_zero",
    "file_search_path",
    "ieee_floating_point_ops",
    "ignore_unknown_crs",
    "integer_division",
    "json_geometry_format",
    "lambda_syntax",
    "legacy_disable_null_type",
    "old_implicit_casting",
    "order_by_non_integer_literal",
    "preserve_identifier_case",
    "regex_match_operator_semantics",
    "scalar_subquery_error_on_multiple_rows",
    "show_behavior",
    "table_function_identifier_conversion",
];

/// These follow the caller on each call.
pub const CARRIED: [&str; 5] = [
    "home_directory",
    "max_execution_time",
    "max_expression_depth",
    "pivot_limit",
    "preserve_insertion_order",
];

/// A setting's value in a form that every supported DuckDB accepts.
pub(super) fn portable(name: &str, value: String) -> String {
    match (name, value.as_str()) {
        ("preserve_identifier_case", "preserve_case") => "true".into(),
        ("preserve_identifier_case", "lowercase") => "false".into(),
        _ => value,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Settings {
    /// (database, schema) pairs. No database means the one that stores these settings.
    search_path: Vec<(Option<String>, String)>,
    pub(super) values: BTreeMap<String, String>,
}

impl Settings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// Whether a setting that both have differs.
    pub fn disagrees_with(&self, other: &Self) -> bool {
        let differs = |(name, value): (&String, &String)| {
            other.get(name).is_some_and(|theirs| theirs != value)
        };
        self.values.iter().any(differs)
    }

    /// A copy that takes the values it lacks from `other`.
    pub fn completed_by(&self, other: &Self) -> Self {
        let mut settings = self.clone();
        settings.values.clone_from(&other.values);
        settings.values.extend(self.values.clone());
        settings
    }

    pub fn digest(&self) -> String {
        digest(&serde_json::json!(self).to_string())
    }

    pub fn digest_of_values(&self) -> String {
        self.clone().with_search_path(&SearchPath(vec![])).digest()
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
