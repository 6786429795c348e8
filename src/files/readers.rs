//! Finds the text files that a query names, to check them as a path's are.

use serde_json::Value;

use super::cut_off::TextReader;
use super::{glob, refuse_cut_off};
use crate::error::Result;
use crate::frontend::parse::select_tree;
use crate::frontend::{ast, reader_of};
use crate::session::Session;
use crate::sql::literal;

/// A query with none of these words reads no file that could be found cut off.
const SIGNS: [&str; 4] = ["json", ".gz", ".zst", "compression"];

/// Fails if `relation` reads, by a constant path, a file that is cut off.
pub fn refuse_cut_off_in(session: &Session, relation: &str) -> Result<()> {
    let lower = relation.to_ascii_lowercase();
    match SIGNS.iter().any(|sign| lower.contains(sign)) {
        true => check(session, &format!("FROM {relation}")),
        false => Ok(()),
    }
}

fn check(session: &Session, select: &str) -> Result<()> {
    // DuckDB gives no tree for some queries that it can run.
    let Ok(tree) = select_tree(session, select) else {
        return Ok(());
    };
    for node in ast::objects(&tree) {
        let (reader, paths) = match ast::kind(node) {
            "BASE_TABLE" => {
                let path = ast::table_path(node).join(".");
                let reader = reader_of(&path).and_then(|it| TextReader::of(it, false));
                (reader, vec![path])
            }
            "TABLE_FUNCTION" => called(session, &node["function"])?,
            _ => continue,
        };
        let Some(reader) = reader else { continue };
        for path in paths {
            for name in glob(session, &literal(&path))? {
                refuse_cut_off(session, &name, reader)?;
            }
        }
    }
    Ok(())
}

/// The reader that `call` is, unless it was told to pass over faults, and its paths.
fn called(session: &Session, call: &Value) -> Result<(Option<TextReader>, Vec<String>)> {
    let (function, arguments) = (ast::function_name(call), ast::named_arguments(call));
    let first = arguments.first().map_or(&Value::Null, |(_, value)| value);
    let texts = match ast::function_name(first).as_str() {
        "list_value" => ast::arguments(first),
        _ => vec![first],
    };
    let texts = Vec::from_iter(texts.into_iter().filter_map(ast::string).map(String::from));
    if let ("query", [select]) = (function.as_str(), &texts[..]) {
        check(session, select)?;
    }
    let has = |option: &str| {
        arguments.iter().any(|(name, value)| {
            let compared = ast::strings(&value["left"], "column_names").concat();
            name.eq_ignore_ascii_case(option) || compared.eq_ignore_ascii_case(option)
        })
    };
    let reader = TextReader::of(&function, has("compression"));
    Ok((reader.filter(|_| !has("ignore_errors")), texts))
}
