//! What kind of function a name in DuckDB's system catalog is.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::error::{Error, Result};
use crate::frontend::{Function, Macro};
use crate::session::{Session, lock};

/// SQL over `duckdb_functions()` for one [`Macro`] as JSON.
const MACRO_JSON: &str = "to_json({parameters: parameters, types: parameter_types, \
    body: macro_definition, is_table: function_type = 'table_macro'})";

fn read_macro(json: &str) -> Result<Macro> {
    serde_json::from_str(json)
        .map_err(|e| Error::new(format!("cannot read a macro's definition: {e}")))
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
    "unnest",
    "upper",
];

static KNOWN: Mutex<BTreeMap<String, Function>> = Mutex::new(BTreeMap::new());

/// Classifies a call of the system function `name`, given in lower case.
pub fn classify(session: &Session, name: &str, arguments: usize) -> Result<Function> {
    // It reads the clock, but not in a way that can be told apart from its argument.
    if name == "age" && arguments == 1 {
        return Ok(Function::Volatile);
    }
    if COMMON_AGGREGATES.contains(&name) {
        return Ok(Function::Aggregate);
    }
    let is_operator = !name.contains(|c: char| c.is_alphanumeric());
    // `error` is flagged volatile only so that DuckDB does not fold it.
    if is_operator || name == "error" || COMMON_SCALARS.contains(&name) {
        return Ok(Function::Scalar);
    }
    if let Some(function) = lock(&KNOWN).get(name) {
        return Ok(function.clone());
    }
    let listed = list(session)?;
    let mut known = lock(&KNOWN);
    known.extend(listed);
    Ok(known.get(name).cloned().unwrap_or(Function::Scalar))
}

fn list(session: &Session) -> Result<BTreeMap<String, Function>> {
    let rows = session.query(&format!(
        "SELECT DISTINCT lower(function_name), function_type, stability = 'VOLATILE', \
                CASE WHEN function_type = 'macro' THEN {MACRO_JSON}::VARCHAR END \
         FROM duckdb_functions() \
         WHERE database_name = 'system' AND schema_name = 'main' AND function_type IN ('scalar', 'aggregate', 'macro') \
         ORDER BY ALL"
    ))?;
    let mut functions = BTreeMap::new();
    for row in rows {
        let text = |at| row.text(at).unwrap_or_default();
        let function = functions
            .entry(text(0).to_string())
            .or_insert(Function::Scalar);
        match (text(1), function) {
            ("macro", Function::Macro(overloads)) => overloads.push(read_macro(text(3))?),
            ("macro", function) => *function = Function::Macro(vec![read_macro(text(3))?]),
            ("aggregate", function) => *function = Function::Aggregate,
            (_, function) if row.bool(2) == Some(true) => *function = Function::Volatile,
            _ => {}
        }
    }
    Ok(functions)
}
