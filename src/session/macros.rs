//! Finds users' macros.
//!
//! The C API cannot look up a function, and `duckdb_functions()` takes tens of milliseconds. So
//! built-in names are ruled out first, and only a query that uses a macro pays for the list.

use std::sync::OnceLock;

use super::call::Session;
use super::names::{DEFAULT_SCHEMA, Macro, SearchPath};
use super::test_clock::is_stopped;
use crate::error::Result;
use crate::ffi::{Row, TempMacros, Value};
use crate::sql::{TableName, ident, join};

impl Session {
    /// The stored macro that `parts` names on `path`. An error if the caller would get a temp macro.
    pub fn find_function(&self, parts: &[String], path: &SearchPath) -> Result<Option<TableName>> {
        let Some(name) = parts.last() else {
            return Ok(None);
        };
        self.refuse_temp_macro(parts)?;
        if self.is_built_in(parts, path)? {
            return Ok(None);
        }
        let places = self.read(|| self.places(parts, &path.searched()))?;
        let macros = self.macros()?;
        let found = places.iter().find_map(|(database, schema)| {
            let wanted = TableName::new(database, schema, name);
            macros.iter().map(|it| &it.name).find(|it| it.is(&wanted))
        });
        // The list does not tell a nested schema from an outer one of the same name.
        if let Some(found) = found.filter(|it| it.schema != DEFAULT_SCHEMA) {
            self.refuse_nested(&found.schema)?;
        }
        Ok(found.cloned())
    }

    /// The names of the caller's temp macros; none on a DuckDB whose layout is not known.
    pub fn temp_macros(&self) -> Result<Vec<String>> {
        static LAYOUT: OnceLock<Option<TempMacros>> = OnceLock::new();
        if LAYOUT.get().is_none() {
            let prober = self.prober()?;
            let found = prober.transaction(|| TempMacros::find(&*prober.connection()?))?;
            LAYOUT.get_or_init(|| found);
        }
        match LAYOUT.get() {
            // Those of a connection of ours are our own.
            Some(Some(layout)) if !self.caller.is_leased()? => {
                self.caller.read(|context| layout.names(context))
            }
            _ => Ok(vec![]),
        }
    }

    fn refuse_temp_macro(&self, parts: &[String]) -> Result<()> {
        let Some((name, qualifier)) = parts.split_last() else {
            return Ok(());
        };
        let is_it = |temp: &String| temp.eq_ignore_ascii_case(name);
        if !self.temp_macros()?.iter().any(is_it) || is_stopped(name) {
            return Ok(());
        }
        // A qualifier that names no schema is the first argument, as in `x.f()`.
        let is_stored = |part: &String| {
            let schemas = self.schemas()?;
            let mut names = schemas.iter().flat_map(|(db, schema)| [db, schema]);
            let is = |other: &str| other.eq_ignore_ascii_case(part);
            Ok(is("system") || !is("temp") && names.any(|it| is(it)))
        };
        let is_elsewhere: Result<bool> = match qualifier {
            [] => Ok(false),
            [only] if only.eq_ignore_ascii_case(DEFAULT_SCHEMA) => Ok(false),
            [first, ..] => is_stored(first),
        };
        if !is_elsewhere? {
            bail!(
                "{name} is a temporary macro, which only your own connection can see; \
                 create it without TEMP, or drop it"
            );
        }
        Ok(())
    }

    /// Every stored macro. Slow on its first use in a session.
    pub fn macros(&self) -> Result<&[Macro]> {
        if let Some(macros) = self.macros.get() {
            return Ok(macros);
        }
        let rows = self.query(qualified!(
            "SELECT database_name, schema_name, function_name, function_type = 'table_macro', \
             parameters, macro_definition, parameter_types FROM duckdb_functions() \
             WHERE NOT internal AND database_name <> 'system'"
        ))?;
        let macros = rows.iter().filter_map(read_macro).collect();
        Ok(self.macros.get_or_init(|| macros))
    }

    /// Binds, and never runs, a statement that DuckDB refuses at once for a built-in function.
    fn is_built_in(&self, parts: &[String], path: &SearchPath) -> Result<bool> {
        let asked = (parts.to_vec(), path.clone());
        if let Some(known) = self.with_memo(|memo| memo.is_built_in.get(&asked).copied()) {
            return Ok(known);
        }
        let prober = self.prober()?;
        if self.follow_path(prober, path).is_err() {
            return Ok(false);
        }
        let name = join(parts.iter().map(|part| ident(part)), ".");
        let is_built_in = ["MACRO", "MACRO TABLE"].iter().any(|kind| {
            let bound = prober.statement(|on| on.bind(&format!("DROP {kind} IF EXISTS {name}")));
            bound.is_err_and(|error| error.message.contains("internal catalog entry"))
        });
        self.with_memo(|memo| memo.is_built_in.insert(asked, is_built_in));
        Ok(is_built_in)
    }
}

fn read_macro(row: &Row) -> Option<Macro> {
    let (Value::List(parameters), Value::List(types)) = (&row.0[4], &row.0[6]) else {
        return None;
    };
    let text = |value: &Value| value.as_text().map(String::from);
    Some(Macro {
        name: TableName::new(row.text(0)?, row.text(1)?, row.text(2)?),
        is_table: row.bool(3)?,
        parameters: parameters.iter().filter_map(text).collect(),
        types: types.iter().map(text).collect(),
        definition: row.text(5)?.into(),
    })
}
