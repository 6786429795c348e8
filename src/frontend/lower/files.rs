//! Recognises the sources that are constants or files.

use serde_json::{Value, json};

use super::Lowering;
use crate::error::{Result, or_no_rule};
use crate::frontend::ast;
use crate::frontend::parse::render_expression;
use crate::ir::{Files, Origin, Shared};
use crate::sql::{Column, digest, find, ident, list, literal};

const CONSTANT: [&str; 5] = ["generate_series", "range", "repeat", "repeat_row", "unnest"];
/// DuckDB's default `maximum_sample_files`.
const JSON_SAMPLE_FILES: u32 = 32;
/// Options that have no bearing on how one file's text is read.
const OF_THE_GLOB: [&str; 4] = [
    "filename",
    "hive_partitioning",
    "hive_types",
    "hive_types_autocast",
];

#[derive(Clone, Copy)]
enum Format {
    Parquet,
    Csv,
    Json,
}

fn format_of(function: &str) -> Option<Format> {
    match function.trim_end_matches("_auto") {
        "read_parquet" | "parquet_scan" => Some(Format::Parquet),
        "read_csv" => Some(Format::Csv),
        "read_json" | "read_ndjson" => Some(Format::Json),
        _ => None,
    }
}

/// The function that DuckDB calls for a path in place of a table's name.
pub fn reader_of(path: &str) -> Option<&'static str> {
    let path = path.to_ascii_lowercase();
    let path = path.trim_end_matches(".gz").trim_end_matches(".zst");
    match path.rsplit_once('.')?.1 {
        "parquet" => Some("read_parquet"),
        "csv" | "tsv" => Some("read_csv_auto"),
        "json" | "jsonl" | "ndjson" => Some("read_json_auto"),
        _ => None,
    }
}

/// A call of a reader: its paths and its options, as SQL.
struct Call {
    function: String,
    paths: String,
    options: Vec<(String, String)>,
}

impl Lowering<'_> {
    /// `columns` are those of `table`.
    pub(super) fn origin(&mut self, table: &Value, columns: &[Column]) -> Result<Origin> {
        let function = ast::function_name(&table["function"]);
        if ast::kind(table) == "EXPRESSION_LIST" || CONSTANT.contains(&&*function) {
            return Ok(Origin::Constant);
        }
        let is_lenient =
            |(name, _): &(String, String)| name == "ignore_errors" || name == "store_rejects";
        let mut files = match or_no_rule(self.reader_call(table))?.flatten() {
            Some(call) if call.options.iter().any(is_lenient) => return Ok(Origin::Lenient),
            Some(call) => self.files(call, columns)?,
            None => None,
        };
        if let Some(files) = &mut files {
            let macros = self
                .reads(&mut json!(ast::arguments(&table["function"])))?
                .macros;
            if !macros.is_empty() {
                files.macros = digest(&json!(macros).to_string());
            }
        }
        Ok(files.map_or(Origin::Other, Origin::Files))
    }

    fn reader_call(&self, table: &Value) -> Result<Option<Call>> {
        if ast::kind(table) == "BASE_TABLE" {
            let path = ast::table_path(table).join(".");
            return Ok(reader_of(&path).map(|function| Call {
                function: function.into(),
                paths: literal(&path),
                options: vec![],
            }));
        }
        let function = ast::function_name(&table["function"]);
        let arguments = ast::named_arguments(&table["function"]);
        let (Some(_), [("", paths), given @ ..]) = (format_of(&function), &arguments[..]) else {
            return Ok(None);
        };
        let mut options = vec![];
        for (name, value) in given {
            let (name, value) = match (*name, &ast::strings(&value["left"], "column_names")[..]) {
                ("", [name]) if ast::kind(value) == "COMPARE_EQUAL" => {
                    (name.clone(), &value["right"])
                }
                ("", _) => return Ok(None),
                _ => (name.to_string(), *value),
            };
            options.push((
                name.to_ascii_lowercase(),
                render_expression(self.parser, value)?,
            ));
        }
        Ok(Some(Call {
            function,
            paths: render_expression(self.parser, paths)?,
            options,
        }))
    }

    fn files(&self, mut call: Call, columns: &[Column]) -> Result<Option<Files>> {
        let is_true = |value: &str| ["true", "1", "CAST('t' AS BOOLEAN)"].contains(&value);
        let is_on = |wanted: &str| {
            call.options
                .iter()
                .any(|(name, value)| name == wanted && is_true(value))
        };
        let has = |wanted: &str| call.options.iter().any(|(name, _)| name == wanted);
        let (shows_paths, is_by_name) = (is_on("filename"), is_on("union_by_name"));
        if !shows_paths && (has("filename") || find(columns, "filename").is_some()) {
            return Ok(None);
        }
        let has_dates = columns
            .iter()
            .any(|it| it.ty.contains("DATE") || it.ty.contains("TIME"));
        let is_plain = call
            .options
            .iter()
            .all(|(name, _)| OF_THE_GLOB.contains(&&**name));
        let shared = match format_of(&call.function) {
            Some(Format::Csv) if is_plain => Shared::Dialect,
            Some(Format::Csv) if !is_by_name => Shared::FirstFiles(1),
            Some(Format::Json)
                if has_dates && (has("maximum_sample_files") || has("union_by_name")) =>
            {
                Shared::FirstFiles(u32::MAX)
            }
            Some(Format::Json) if has_dates => Shared::FirstFiles(JSON_SAMPLE_FILES),
            _ => Shared::Nothing,
        };
        let may_be_hive = is_on("hive_partitioning") || !has("hive_partitioning");
        if !shows_paths {
            call.options.push(("filename".into(), "true".into()));
        }
        let options = call
            .options
            .iter()
            .map(|(name, value)| format!("{} := {value}", ident(name)));
        let reader = format!(
            "system.main.{}({}, {})",
            call.function,
            call.paths,
            list(options)
        );
        let mut found = self
            .catalog
            .probe(&format!("FROM {reader}"))?
            .unwrap_or_default();
        found.retain(|column| shows_paths || column.name != "filename");
        Ok((found == columns).then_some(Files {
            is_csv: matches!(format_of(&call.function), Some(Format::Csv)),
            may_be_hive,
            paths: call.paths,
            reader,
            shared,
            macros: String::new(),
        }))
    }
}
