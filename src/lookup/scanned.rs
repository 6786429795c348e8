//! Asks DuckDB's binder which tables a relation reads.

use serde_json::Value;

use crate::error::Result;
use crate::frontend::ast;
use crate::session::{Session, parse_name};
use crate::sql::{TableName, literal};

/// The tables that DuckDB binds for `relation`. The optimiser must not have seen the plan, since it
/// drops the scan of a table that has no matching rows today.
pub fn scanned(session: &Session, relation: &str) -> Result<Vec<TableName>> {
    let select = format!("SELECT * FROM {relation}");
    let explain = || session.query(&format!("EXPLAIN (FORMAT json) {select}"));
    let is_locked =
        session.query_row(qualified!("SELECT current_setting('lock_configuration')"))?;
    let rows = if is_locked.is_true(0) {
        // That plan is complete, but DuckDB cannot serialize every one.
        let bound = sql!(
            "json_serialize_plan({}, optimize := false)",
            literal(&select)
        );
        let mut rows = session.query(&format!("SELECT '', CAST({bound} AS VARCHAR)"))?;
        rows.extend(explain()?);
        rows
    } else {
        session.execute("SET explain_output = 'all'".to_string())?;
        let rows = explain()?;
        session.execute("RESET explain_output".to_string())?;
        rows
    };
    let mut tables = vec![];
    for text in rows.iter().filter_map(|row| row.text(1)) {
        let mut reader = serde_json::Deserializer::from_str(text);
        reader.disable_recursion_limit();
        let plan: Value = serde::Deserialize::deserialize(&mut reader).unwrap_or_default();
        tables.extend(ast::objects(&plan).into_iter().filter_map(scanned_by));
    }
    Ok(tables)
}

fn scanned_by(operator: &Value) -> Option<TableName> {
    let part = |name| Some(operator["function_data"][name].as_str()?.to_string());
    let [database, schema, name] = match operator["extra_info"]["Table"].as_str() {
        Some(name) => parse_name(name).ok()?.try_into().ok()?,
        None => [part("catalog")?, part("schema")?, part("table")?],
    };
    Some(TableName::new(database, schema, name))
}
