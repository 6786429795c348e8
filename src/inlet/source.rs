//! Works out what a `source` argument is: a table or view, files, or a single SELECT.

use serde_json::Value as Json;

use super::input::{FILE, Input};
use super::text::{self, Misfit, ReaderOptions};
use crate::error::Result;
use crate::files::{self, exactly, is_glob, refuse_cut_off_in, unaliased, without_hidden};
use crate::frontend::parse::select_tree;
use crate::frontend::{ast, reader_of};
use crate::session::{RelationKind, Session, parse_name};
use crate::sql::{Query, join, list, literal};
use crate::store::Writer;

const FILE_TYPES: [&str; 11] = [
    "csv", "tsv", "txt", "parquet", "json", "jsonl", "ndjson", "gz", "zst", "xlsx", "avro",
];

pub enum Source {
    Relation(Query),
    /// A path or a glob.
    Files(String),
}

impl Source {
    pub fn parse(session: &Session, text: &str) -> Result<Self> {
        if let Ok(parts) = parse_name(text)
            && let Some((table, kind)) = session.find(&parts)?
        {
            if kind == RelationKind::View {
                session.refuse_variables()?;
            }
            return Ok(Self::Relation(table.rows()));
        }
        match select_tree(session, text) {
            Ok(tree) => {
                session.refuse_variables()?;
                refuse_unseen_tables(session, &tree, &[])?;
                let call = sql!("query({})", literal(text));
                Ok(Self::Relation(Query::relation(call)))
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
        options: &ReaderOptions,
        misfit: Misfit,
    ) -> Result<Input> {
        match self {
            Self::Relation(rows) => {
                refuse_cut_off_in(session, &rows.to_string())?;
                Input::of(session, rows)
            }
            Self::Files(path) if !can_list(&path) => {
                Input::of(session, Query::relation(literal(&path)))
            }
            Self::Files(path) => {
                let all = files::glob(session, &literal(&path))?;
                let names = without_hidden(session, &path, all.clone(), String::as_str)?;
                if let Some(hidden) = all.first().filter(|_| names.is_empty()) {
                    bail!(
                        "{path} matches only files like {hidden}; wildcards leave out names that start with \
                         a dot and _temporary folders, so name that one in the path to read it"
                    );
                }
                open_files(
                    session,
                    &text::Files::new(&path, names, options),
                    writer,
                    misfit,
                )
            }
        }
    }

    /// Its path, if that has a wildcard and matches no file.
    pub(super) fn as_empty_glob(&self, session: &Session) -> Result<Option<&str>> {
        match self {
            Self::Files(path) if is_glob(path) => {
                let all = files::glob(session, &literal(path))?;
                Ok(without_hidden(session, path, all, String::as_str)?
                    .is_empty()
                    .then_some(path))
            }
            _ => Ok(None),
        }
    }
}

pub(super) fn open_files(
    session: &Session,
    files: &text::Files,
    writer: &mut Writer,
    misfit: Misfit,
) -> Result<Input> {
    if text::is_text(files.path) {
        return text::open(session, files, writer, misfit);
    }
    let aliases = files::uncached(session, files.names.iter().map(String::as_str))?;
    let path = |name: &String| exactly(aliases.get(name.as_str()).unwrap_or(name));
    let paths = match files.names.is_empty() {
        // The reader says why.
        true => literal(files.path),
        false => list(files.names.iter().map(path)),
    };
    // DuckDB would cast every file to the first one's columns.
    let options = files.options();
    let mut rows = Query::relation(sql!(
        "read_parquet(list_value({paths}), union_by_name = true{options})"
    ));
    if files.shows_files && !aliases.is_empty() {
        rows = rows.select(format!("* REPLACE ({} AS {FILE})", unaliased(FILE)));
    }
    files.without_outer_folders(session, Input::of(session, rows)?)
}

/// Whether the files at `path` can be read one by one.
pub fn can_list(path: &str) -> bool {
    text::is_text(path) || reader_of(path).is_some()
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
        let name = join(&parts, ".");
        if !ctes.iter().any(|cte| cte.eq_ignore_ascii_case(&name)) {
            session.find(&parts)?;
        }
    }
    let visit = |child| refuse_unseen_tables(session, child, &ctes);
    match tree {
        Json::Array(items) => items.iter().try_for_each(visit),
        Json::Object(fields) => fields.values().try_for_each(visit),
        _ => Ok(()),
    }
}
