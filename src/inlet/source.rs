//! Works out what a `source` argument is: a table or view, files, or a single SELECT.

use serde_json::Value as Json;

use super::text::{self, Misfit};
use crate::error::{Result, bail};
use crate::frontend::parse::select_tree;
use crate::frontend::{ast, reader_of};
use crate::session::{RelationKind, Session, parse_name};
use crate::sql::{Column, join, list, literal, names};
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
}

impl Input {
    pub fn of(session: &Session, relation: String) -> Result<Self> {
        let columns = session.describe(&format!("FROM {relation}"))?;
        Ok(Self { relation, columns })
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
    pub(super) fn open(
        self,
        session: &Session,
        writer: &mut Writer,
        misfit: Misfit,
    ) -> Result<Input> {
        match self {
            Self::Relation(rows) | Self::Copy { rows, .. } => Input::of(session, rows),
            Self::Files(path) => open_files(session, &path, None, false, writer, misfit),
        }
    }
}

/// The column for the path of each row's file.
pub(super) const FILE: &str = "_duckstring_file";

/// The files at `path`, or `only` some of them, with the column [`FILE`] if `shows_files`.
pub(super) fn open_files(
    session: &Session,
    path: &str,
    only: Option<&Vec<String>>,
    shows_files: bool,
    writer: &mut Writer,
    misfit: Misfit,
) -> Result<Input> {
    let file = match shows_files {
        true => format!(", filename = '{FILE}'"),
        false => String::new(),
    };
    if text::is_text(path) {
        return text::open(session, path, only, &file, writer, misfit);
    }
    if !can_list(path) {
        return Input::of(session, literal(path));
    }
    let listed = only.map(|files| list(files.iter().map(|file| one_file(file, path))));
    let paths = listed.unwrap_or(literal(path));
    // DuckDB would cast every file to the first one's columns.
    Input::of(
        session,
        format!("system.main.read_parquet([{paths}], union_by_name = true{file})"),
    )
}

/// SQL that names just `file`, a match of `path`, to a reader, which takes any path for a glob.
pub(super) fn one_file(file: &str, path: &str) -> String {
    match file == path {
        true => literal(file),
        false => literal(
            &file
                .replace('[', "[[]")
                .replace('*', "[*]")
                .replace('?', "[?]"),
        ),
    }
}

/// Whether the files at `path` can be read one by one.
pub fn can_list(path: &str) -> bool {
    text::is_text(path) || reader_of(path).is_some()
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
