//! What kind of function a name in DuckDB's system catalog is.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::frontend::{Function, Macro};
use crate::session::{Session, duckdb_version, lock};

/// SQL over `duckdb_functions()` for one [`Macro`] as JSON.
const MACRO_JSON: &str = qualified!(
    "json_object('parameters', parameters, \
    'types', parameter_types, 'body', macro_definition, 'is_table', function_type = 'table_macro')"
);

fn read_macro(json: &str) -> Result<Macro> {
    serde_json::from_str(json).map_err(|e| error!("cannot read a macro's definition: {e}"))
}

/// The commonest aggregates, so that most queries do without listing the catalog (40 to 100 ms).
const COMMON_AGGREGATES: &[&str] = &[
    "avg",
    "count",
    "count_star",
    "max",
    "min",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "sum",
    "var_pop",
    "var_samp",
    "variance",
];
const COMMON_SCALARS: &[&str] = &[
    "abs",
    "date_part",
    "date_trunc",
    "lower",
    "round",
    "to_days",
    "to_hours",
    "to_minutes",
    "to_months",
    "to_years",
    "trunc",
    "unnest",
    "upper",
];

static KNOWN: Mutex<BTreeMap<String, Function>> = Mutex::new(BTreeMap::new());

/// What one DuckDB version's catalog said of the functions in a query. A view stores them, so that
/// a new process need not list that catalog.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Builtins {
    version: String,
    functions: BTreeMap<String, Function>,
}

impl Builtins {
    pub(super) fn none() -> Self {
        Self {
            version: duckdb_version(),
            functions: BTreeMap::new(),
        }
    }

    /// Classifies a call of the system function `name`, given in lower case.
    pub(super) fn classify(
        &mut self,
        session: &Session,
        stored: &Self,
        name: &str,
        arguments: usize,
    ) -> Result<Function> {
        if let Some(function) = common(name, arguments) {
            return Ok(function);
        }
        let function = match stored.functions.get(name) {
            Some(function) if stored.version == self.version => Some(function.clone()),
            _ => listed(session, name)?,
        };
        self.functions
            .extend(function.clone().map(|it| (name.into(), it)));
        Ok(function.unwrap_or(Function::Scalar))
    }
}

fn common(name: &str, arguments: usize) -> Option<Function> {
    // It reads the clock, but not in a way that can be told apart from its argument.
    if name == "age" && arguments == 1 {
        return Some(Function::Volatile);
    }
    if COMMON_AGGREGATES.contains(&name) {
        return Some(Function::Aggregate);
    }
    let is_operator = !name.contains(|c: char| c.is_alphanumeric());
    // `error` is flagged volatile only so that DuckDB does not fold it.
    (is_operator || name == "error" || COMMON_SCALARS.contains(&name)).then_some(Function::Scalar)
}

fn listed(session: &Session, name: &str) -> Result<Option<Function>> {
    if let Some(function) = lock(&KNOWN).get(name) {
        return Ok(Some(function.clone()));
    }
    let listed = list(session)?;
    let mut known = lock(&KNOWN);
    known.extend(listed);
    Ok(known.get(name).cloned())
}

fn list(session: &Session) -> Result<BTreeMap<String, Function>> {
    let rows = session.query(&sql!(
        "SELECT DISTINCT lower(function_name), function_type, stability = 'VOLATILE', \
                CASE WHEN function_type = 'macro' THEN {MACRO_JSON}::VARCHAR END \
         FROM duckdb_functions() \
         WHERE database_name = 'system' AND schema_name = 'main' AND function_type IN ('scalar', \
         'aggregate', 'macro') \
         ORDER BY ALL"
    ))?;
    let mut functions = BTreeMap::new();
    for row in rows {
        let text = |at| row.str(at);
        let function = functions
            .entry(text(0).to_string())
            .or_insert(Function::Scalar);
        match (text(1), function) {
            ("macro", Function::Macro(overloads)) => overloads.push(read_macro(text(3))?),
            ("macro", function) => *function = Function::Macro(vec![read_macro(text(3))?]),
            ("aggregate", function) => *function = Function::Aggregate,
            (_, function) if row.is_true(2) => *function = Function::Volatile,
            _ => {}
        }
    }
    Ok(functions)
}
