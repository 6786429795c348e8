//! Finds a CSV file's separator and header from its first lines. DuckDB's sniffer would pass over
//! the lines that it cannot explain, and take apostrophes for quotes.

use std::io::Read;

use csv::{Reader, ReaderBuilder, StringRecord};

use crate::sql::{Column, find, list, literal};

/// More lines than this above the header are data, not a title.
const TITLE_LINES: usize = 8;

#[derive(Clone, PartialEq)]
pub struct Layout {
    pub separator: char,
    /// Whether a space follows each separator.
    pub is_spaced: bool,
    pub quote: char,
    pub escape: char,
    pub skip: usize,
    pub has_header: bool,
    pub columns: Vec<Column>,
    /// Those whose field of the header is empty.
    pub unnamed: Vec<Column>,
}

impl Layout {
    /// `None` if `head` is blank. None of its lines may be empty.
    pub fn of(head: &str) -> Option<Self> {
        let first = head.lines().next()?;
        let is_quoted = first.len() > 2 && first.starts_with('\'') && first.ends_with('\'');
        let quote = if is_quoted { '\'' } else { '"' };
        let goes_on = |rest: &str| rest.starts_with(|c| !",;\t|\n\"".contains(c));
        let is_escaped = head.split("\\\"").skip(1).any(goes_on);
        let escape = if is_escaped { '\\' } else { quote };
        // The separator is the one that gives the largest share of rows one number of fields.
        let split = |separator: char| {
            let spaced = format!("{separator} {quote}");
            let text = head.replace(&spaced, &format!("{separator}{quote}"));
            let rows = records(text.as_bytes(), separator, quote, escape);
            let rows = rows.into_records().flatten();
            let rows = Vec::from_iter(rows.filter(|row| !row.as_slice().trim().is_empty()));
            let agreeing =
                |rows: &[StringRecord], width| rows.iter().filter(|row| row.len() == width).count();
            let later = &rows[rows.len() / 2..];
            let widths = later.iter().map(StringRecord::len);
            let width = widths.max_by_key(|width| (agreeing(later, *width), *width))?;
            let share = 1000 * agreeing(&rows, width) / rows.len();
            Some(((width > 1, share, width), separator, rows))
        };
        let splits = ['|', '\t', ';', ','].into_iter().filter_map(split);
        let ((.., width), separator, rows) = splits.max_by_key(|(score, ..)| *score)?;

        let line = |at: usize| rows[at].position().map_or(0, |it| it.line() as usize - 1);
        let mut top = rows.iter().position(|row| row.len() == width)?;
        let is_title = |row: &StringRecord| row.len() == 1 || row[0].starts_with('#');
        let is_titled = || rows[..top].iter().all(is_title) || line(top) > line(top - 1) + 1;
        if top > TITLE_LINES
            || top + 1 == rows.len()
            || !is_header(&rows[top..]).unwrap_or_else(is_titled)
        {
            top = 0;
        }
        let mut filled = rows[top].iter().skip(1).filter(|field| !field.is_empty());
        let mut layout = Self {
            separator,
            is_spaced: filled.clone().next().is_some()
                && filled.all(|field| field.starts_with(' ')),
            quote,
            escape,
            skip: line(top),
            has_header: is_header(&rows[top..]) != Some(false),
            columns: Vec::new(),
            unnamed: Vec::new(),
        };
        layout.name_columns(&rows[top]);
        Some(layout)
    }

    /// That of a file with only the rows.
    pub fn below_header(self) -> Self {
        Self {
            skip: 0,
            has_header: false,
            ..self
        }
    }

    pub fn records<R: Read>(&self, text: R) -> Reader<R> {
        records(text, self.separator, self.quote, self.escape)
    }

    /// As DuckDB names them.
    fn name_columns(&mut self, first: &StringRecord) {
        let digits = (first.len() - 1).to_string().len();
        for (at, name) in first.iter().map(str::trim).enumerate() {
            let mut column = Column::new(name, "VARCHAR");
            if !self.has_header || name.is_empty() {
                column.name = format!("column{at:0digits$}");
                self.unnamed.extend(self.has_header.then(|| column.clone()));
            }
            let mut repeats = 0;
            while find(&self.columns, &column.name).is_some() {
                repeats += 1;
                column.name = format!("{name}_{repeats}");
            }
            self.columns.push(column);
        }
    }

    /// The names that the reader is given, which no folder's can clash with.
    pub fn fields(&self) -> impl Iterator<Item = String> {
        (0..self.columns.len()).map(|at| format!("_duckstring_{at}"))
    }

    pub fn reader(&self, files: &str, options: &str) -> String {
        let types = list(self.fields().map(|field| field + " := 'VARCHAR'"));
        let marks = [self.separator, self.quote, self.escape];
        let [delim, quote, escape] = marks.map(|mark| literal(&mark.to_string()));
        sql!(
            "read_csv(list_value({files}), auto_detect = false, \
             columns = struct_pack({types}), \
             delim = {delim}, quote = {quote}, escape = {escape}, skip = {}, header = {}{options})",
            self.skip,
            self.has_header
        )
    }
}

/// Whether the first row names the others, by the columns that hold numbers or dates below it.
fn is_header(rows: &[StringRecord]) -> Option<bool> {
    let is_value = |text: &str| {
        ["true", "false"].contains(&&*text.trim().to_ascii_lowercase())
            || text.contains(|c: char| c.is_ascii_digit())
                && text.chars().all(|c| "0123456789+-.,:/ TZe".contains(c))
                && !text.trim().starts_with(char::is_alphabetic)
    };
    let named = rows[0].iter().enumerate().filter(|it| !it.1.is_empty());
    let verdicts = named.filter_map(|(at, name)| {
        let below = rows[1..].iter().filter_map(|row| row.get(at));
        let is_typed = below.filter(|text| !text.is_empty()).map(is_value).min();
        is_typed
            .unwrap_or(rows.len() == 1 && is_value(name))
            .then(|| !is_value(name))
    });
    verdicts.max()
}

fn records<R: Read>(text: R, separator: char, quote: char, escape: char) -> Reader<R> {
    let mut reader = ReaderBuilder::new();
    reader.has_headers(false).flexible(true);
    reader.delimiter(separator as u8).quote(quote as u8);
    reader.escape((escape != quote).then_some(escape as u8));
    reader.from_reader(text)
}
