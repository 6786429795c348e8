//! Works out what a `source` argument is: a table or view, files, or a single SELECT.

use serde_json::Value as Json;

use super::csv;
use crate::error::{Result, bail};
use crate::frontend::ast;
use crate::frontend::parse::select_tree;
use crate::session::{RelationKind, Session, parse_name};
use crate::sql::{Column, join, literal, names};
use crate::store::Writer;

const FILE_TYPES: [&str; 11] = [
    "csv", "tsv", "txt", "parquet", "json", "jsonl", "ndjson", "gz", "zst", "xlsx", "avro",
];

pub enum Source {
    /// Anything that may follow FROM on our session.
    Relation(String),
    /// A table of `rows` that were read from the relation `origin`.
    Copy { rows: String, origin: String },
    /// A path or a glob.
    Files(String),
}

/// A source with its columns.
pub struct Input {
    pub relation: String,
    pub columns: Vec<Column>,
    /// Advice to add when its columns or values are not as expected; empty, or in brackets.
    pub hint: &'static str,
}

impl Input {
    pub fn of(session: &Session, relation: String) -> Result<Self> {
        let columns = session.describe(&format!("FROM {relation}"))?;
        Ok(Self {
            relation,
            columns,
            hint: "",
        })
    }

    pub fn select(&self, columns: &[Column]) -> String {
        format!("SELECT {} FROM {}", names(columns), self.relation)
    }
}

impl Source {
    pub fn parse(session: &Session, text: &str) -> Result<Self> {
        if let Ok(parts) = parse_name(text)
            && let Some((table, kind)) = session.resolve(&parts, &session.search_path())?
        {
            if kind == RelationKind::View {
                session.refuse_variables()?;
            }
            return Ok(Self::Relation(table.to_string()));
        }
        match select_tree(session, text) {
            Ok(tree) => {
                session.refuse_variables()?;
                refuse_unseen_tables(session, &tree, &[])?;
                Ok(Self::Relation(format!(
                    "system.main.query({})",
                    literal(text)
                )))
            }
            Err(_) if is_path(text) => Ok(Self::Files(text.into())),
            Err(_) if parse_name(text).is_ok() && !text.trim().contains(char::is_whitespace) => {
                bail!(
                    "there is no table or view named {text}; a data frame goes in with \
                 COPY … TO 'trickle:name' (FORMAT trickle_merge)"
                )
            }
            Err(error) => Err(error),
        }
    }

    /// What the Trickle of `writer` already holds guides the reading of text files.
    pub(super) fn open(self, session: &Session, writer: &Writer) -> Result<Input> {
        match self {
            Self::Relation(rows) | Self::Copy { rows, .. } => Input::of(session, rows),
            Self::Files(path) if csv::is_csv(&path) => csv::open(session, &path, writer),
            // DuckDB would cast every file to the first one's columns.
            Self::Files(path)
                if is_glob(&path) && path.to_ascii_lowercase().ends_with(".parquet") =>
            {
                let files = literal(&path);
                Input::of(
                    session,
                    format!("system.main.read_parquet({files}, union_by_name = true)"),
                )
            }
            Self::Files(path) => Input::of(session, literal(&path)),
        }
    }
}

pub(super) fn is_glob(path: &str) -> bool {
    path.contains(['*', '?', '['])
}

/// Whether a path stands for files, and not for a directory.
pub fn names_files(path: &str) -> bool {
    is_glob(path) || has_file_type(path)
}

fn has_file_type(text: &str) -> bool {
    text.rsplit_once('.')
        .is_some_and(|(_, end)| FILE_TYPES.contains(&&*end.to_ascii_lowercase()))
}

fn is_path(text: &str) -> bool {
    let is_one_word = !text.contains(char::is_whitespace);
    let is_statement = text.contains("; ") || text.contains(";\n");
    (has_file_type(text) && !is_statement) || (is_one_word && text.contains(['/', '\\', '*']))
}

/// On our connection, the name of a temp table could silently mean a stored one.
fn refuse_unseen_tables(session: &Session, tree: &Json, ctes: &[&str]) -> Result<()> {
    let mut ctes = ctes.to_vec();
    ctes.extend(ast::ctes(tree).iter().map(|cte| ast::text(cte, "key")));
    if ast::kind(tree) == "BASE_TABLE" {
        let parts = ast::table_path(tree);
        if !ctes
            .iter()
            .any(|cte| cte.eq_ignore_ascii_case(&join(&parts, ".")))
        {
            session.resolve(&parts, &session.search_path())?;
        }
    }
    let visit = |child| refuse_unseen_tables(session, child, &ctes);
    match tree {
        Json::Array(items) => items.iter().try_for_each(visit),
        Json::Object(fields) => fields.values().try_for_each(visit),
        _ => Ok(()),
    }
}
