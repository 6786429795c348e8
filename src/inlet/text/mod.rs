//! CSV and JSON files. Values are read as text, and take a type only if none changes under it.

mod choice;
pub mod copy;
mod csv;
mod json;
pub mod last_line;
mod layout;
mod options;
mod reading;

use std::collections::HashMap;

use self::copy::Copies;
use self::reading::{Field, Syntax};
use super::input::{FILE, Input, has_values};
use crate::error::{Error, Result};
use crate::files::{TextReader, exactly, hive, is_glob, refuse_cut_off};
use crate::frontend::reader_of;
use crate::session::Session;
use crate::sql::{Column, TableName, find, ident, join, list, literal};
use crate::store::Writer;

pub use self::choice::Misfit;
pub use self::csv::is_csv;
pub use self::layout::Layout;
pub use self::options::ReaderOptions;

pub fn is_text(path: &str) -> bool {
    is_csv(path) || reader_of(path) == Some("read_json_auto")
}

/// Some or all of the files at a path.
pub struct Files<'a> {
    pub path: &'a str,
    pub names: Vec<String>,
    pub reader: &'a ReaderOptions,
    /// Whether the path has others.
    pub is_part: bool,
    /// Whether to add the column [`FILE`].
    pub shows_files: bool,
    /// By name, those that are known.
    pub layouts: HashMap<String, Layout>,
}

impl<'a> Files<'a> {
    pub fn new(path: &'a str, names: Vec<String>, reader: &'a ReaderOptions) -> Self {
        Self {
            reader,
            path,
            names,
            is_part: false,
            shows_files: false,
            layouts: HashMap::new(),
        }
    }

    /// `input` without the columns that DuckDB has taken from folders which the user did not name.
    pub fn without_outer_folders(&self, session: &Session, mut input: Input) -> Result<Input> {
        for (key, value) in hive::folders(&self.reader.prefix) {
            let Some(column) = find(&input.columns, key).cloned() else {
                continue;
            };
            // A file may have a column of that name.
            let differs = format!(
                "{} IS DISTINCT FROM {}",
                column.quoted(),
                hive::typed(&literal(value), &column)
            );
            if !session.has_rows(input.relation.filter(differs))? {
                input.columns.retain(|it| *it != column);
                input.relation = input.select(&input.columns);
            }
        }
        Ok(input)
    }

    /// What every reader is told.
    pub fn options(&self) -> String {
        match self.shows_files {
            true => format!(", filename = '{FILE}'"),
            false => String::new(),
        }
    }
}

/// The files of one load, and what has been found in them so far.
struct Load<'a> {
    session: &'a Session,
    /// SQL for each file's path.
    files: Vec<String>,
    /// By that SQL.
    layouts: HashMap<String, Layout>,
    /// What every reader is told.
    options: String,
    reader: &'a ReaderOptions,
    /// The Trickle's columns, less those whose type is only a default.
    stored: Vec<Column>,
    /// The table that is to hold the text.
    rows: TableName,
    fields: Vec<Field>,
    /// Each column's name and value, where a field's number between NULs stands for its value.
    columns: Vec<(String, String)>,
}

pub fn open(
    session: &Session,
    files: &Files,
    writer: &mut Writer,
    misfit: Misfit,
) -> Result<Input> {
    let mut refusal = match load(session, files, writer, misfit)? {
        Err(refusal) if is_glob(files.path) => refusal,
        outcome => return outcome,
    };
    // The rows do not say which file they are from, so a bisection finds one that is refused alone.
    let mut names = &files.names[..];
    while names.len() > 1 {
        let (first, second) = names.split_at(names.len() / 2);
        let refused = [first, second].into_iter().find_map(|half| {
            let mut part = Files::new(files.path, half.to_vec(), files.reader);
            part.is_part = true;
            Some((half, load(session, &part, writer, misfit).ok()?.err()?))
        });
        (names, refusal) = refused.ok_or(refusal)?;
    }
    for name in names {
        refusal.message = format!("in {name}, {}", refusal.message);
    }
    Err(refusal)
}

/// The inner error says why a value is refused, but not which file has it.
pub fn load(
    session: &Session,
    files: &Files,
    writer: &mut Writer,
    misfit: Misfit,
) -> Result<Result<Input>> {
    let path = files.path;
    if !is_csv(path) {
        files.reader.refuse_for("a JSON file", true)?;
    }
    let (reader, mut copies, mut paths) = (
        TextReader::of(reader_of(path).unwrap_or("read_csv"), false),
        Copies::default(),
        vec![],
    );
    for name in &files.names {
        let path = copies.as_utf8(session, name, files.reader)?;
        reader
            .map_or(Ok(()), |it| refuse_cut_off(session, &path, it))
            .map_err(|it| copies.explain(it))?;
        paths.push(exactly(&path));
    }
    if paths.is_empty() {
        // The reader says why.
        paths.push(literal(path));
    }
    let layouts = files.layouts.iter();
    let mut load = Load {
        session,
        files: paths,
        layouts: layouts
            .map(|(name, it)| (exactly(name), it.clone()))
            .collect(),
        options: files.options(),
        reader: files.reader,
        stored: Vec::new(),
        rows: session.scratch_name(),
        fields: Vec::new(),
        columns: Vec::new(),
    };
    for column in writer.trickle().columns.iter() {
        let may_be_default = ["VARCHAR", "INTEGER", "\"NULL\""].contains(&&*column.ty);
        if !may_be_default || has_values(session, &writer.values_ever_held()?, column)? {
            load.stored.push(column.clone());
        }
    }
    match is_csv(path) {
        true => csv::read(&mut load, writer),
        false => json::read(&mut load, writer, files.is_part && is_glob(path)),
    }
    .map_err(|error| copies.explain(explained(error)))?;
    let values = match choice::values(session, &load.fields, files.reader, writer, misfit) {
        Ok(values) => values,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let columns = load.columns.iter().map(|(name, value)| {
        let pieces = value.split('\0').enumerate();
        let pieces = pieces.map(|(at, piece)| match piece.parse::<usize>() {
            Ok(field) if at % 2 == 1 => &values[field],
            _ => piece,
        });
        let value = join(pieces, "");
        format!(
            "{} AS {}",
            if name == FILE {
                copies.original(&value)
            } else {
                value
            },
            ident(name)
        )
    });
    let input = Input::of(session, load.rows.rows().select(list(columns)))?;
    files.without_outer_folders(session, input).map(Ok)
}

/// The names by which the Trickle or the call knows some columns already.
pub fn known_names(writer: &Writer) -> Vec<String> {
    let stored = writer.trickle().columns.iter().map(|it| &it.name);
    stored.chain(writer.wanted_key()).cloned().collect()
}

/// DuckDB's messages about an encoding name the options of its own readers.
fn explained(error: Error) -> Error {
    let named = |start| {
        error
            .message
            .lines()
            .find_map(|it| Some(it.split_once(start)?.1))
    };
    let place = match named("file = ").zip(named("on Line: ")) {
        _ if !error.message.to_ascii_lowercase().contains("utf-8") => return error,
        Some((file, line)) => format!("line {line} of {file}"),
        None => named("in file \"")
            .and_then(|it| it.split('"').next())
            .unwrap_or("a file")
            .into(),
    };
    error!("{place} {}", copy::malformed(encoding_rs::UTF_8))
}

impl Load<'_> {
    /// The files, with commas, by how each is to be read; `how` gives `None` for an empty one.
    fn grouped<K: PartialEq>(
        &self,
        how: impl Fn(&str) -> Result<Option<K>>,
    ) -> Result<Vec<(K, String)>> {
        let mut groups: Vec<(K, String)> = Vec::new();
        for file in &self.files {
            let Some(key) = how(file)? else { continue };
            match groups.iter_mut().find(|(known, _)| *known == key) {
                Some((_, files)) => *files += &format!(", {file}"),
                None => groups.push((key, file.clone())),
            }
        }
        if groups.is_empty() {
            bail!("the file {} is empty", self.files[0]);
        }
        Ok(groups)
    }

    /// Adds the column `name` of [`Self::rows`].
    fn add_column(&mut self, name: &str, syntax: Syntax) {
        // A folder's value may have a type already.
        let text = format!("CAST({} AS VARCHAR)", ident(name));
        let stored = find(&self.stored, name).cloned();
        let values = format!("(SELECT {text} AS v FROM {})", self.rows);
        let value = match name == FILE {
            true => text,
            false => self.add(Field {
                name: name.into(),
                text,
                values,
                syntax,
                stored,
            }),
        };
        self.columns.push((name.into(), value));
    }

    /// Returns what stands for the field's value.
    fn add(&mut self, field: Field) -> String {
        self.fields.push(field);
        format!("\0{}\0", self.fields.len() - 1)
    }
}
