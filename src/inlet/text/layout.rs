//! Finds a CSV file's separator and header from its first lines. DuckDB's sniffer would pass over
//! the lines that it cannot explain, and take apostrophes for quotes.

use std::io::Read;

use csv::{Reader, ReaderBuilder, StringRecord};

use super::ReaderOptions;
use crate::sql::{Column, find, join, list, literal};

/// How many lines it is found from.
pub const HEAD_LINES: usize = 200;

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
    /// DuckDB counts the lines of `skip` by their records. None if a quote in them is left open.
    pub skipped_records: Option<usize>,
    /// Whether the header may as well be a row.
    pub is_in_doubt: bool,
    pub columns: Vec<Column>,
    /// Those whose field of the header is empty.
    pub unnamed: Vec<Column>,
}

impl Layout {
    /// `None` if `head` is blank. None of its lines may be empty. `known` are names that columns have so far.
    pub fn of(head: &str, options: &ReaderOptions, known: &[String]) -> Option<Self> {
        let skipped = options.skip.unwrap_or(0);
        let all = head;
        let head = join(all.lines().skip(skipped).take(HEAD_LINES), "\n");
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
        let first = rows.iter().position(|row| row.len() == width)?;
        let full = rows
            .iter()
            .filter(|row| row.len() == width)
            .map(filled_width)
            .max()?;
        // A spreadsheet pads a title with separators.
        let padded = rows
            .iter()
            .position(|row| row.len() == width && filled_width(row) == full)?;
        let is_below_title = |top: usize| {
            let is_title = |row: &StringRecord| filled_width(row) == 1 || row[0].starts_with('#');
            let (are_titles, has_gap) = (
                rows[..top].iter().all(is_title),
                line(top) > line(top - 1) + 1,
            );
            let verdict = is_header(&rows[top..]).map(|it| it || names_periods(&rows[top..]));
            match top == first {
                true => options.header.or(verdict).unwrap_or(are_titles || has_gap),
                false => (are_titles || has_gap) && verdict.unwrap_or(has_gap || full > 2),
            }
        };
        let may_be_titled = |top: &usize| (1..=TITLE_LINES).contains(top) && top + 1 < rows.len();
        let tops = [padded, first].into_iter().filter(may_be_titled);
        let mut tops = tops.filter(|_| options.skip.is_none() && options.header != Some(false));
        let top = tops.find(|top| is_below_title(*top)).unwrap_or(0);

        let is_known = |name: &str| known.iter().any(|it| it.eq_ignore_ascii_case(name.trim()));
        let has_header = options.header.or(match is_header(&rows[top..]) {
            Some(false) if !names_periods(&rows[top..]) => Some(false),
            Some(false) if rows[top].iter().any(is_known) => Some(true),
            Some(false) => (1..width)
                .any(|at| made_up(known, at).is_some())
                .then_some(false),
            _ => Some(true),
        });
        let mut filled = rows[top].iter().skip(1).filter(|field| !field.is_empty());
        let above = join(all.lines().take(skipped + line(top)).chain(["\x01"]), "\n");
        let above = Vec::from_iter(
            records(above.as_bytes(), separator, quote, escape)
                .into_records()
                .flatten(),
        );
        let mut layout = Self {
            skipped_records: above.iter().position(|it| it.as_slice() == "\x01"),
            separator,
            is_spaced: filled.clone().next().is_some()
                && filled.all(|field| field.starts_with(' ')),
            quote,
            escape,
            skip: skipped + line(top),
            has_header: has_header != Some(false),
            is_in_doubt: has_header.is_none(),
            columns: Vec::new(),
            unnamed: Vec::new(),
        };
        layout.name_columns(&rows[top], known);
        Some(layout)
    }

    /// That of a file with only the rows.
    pub fn below_header(self) -> Self {
        Self {
            skip: 0,
            skipped_records: Some(0),
            has_header: false,
            ..self
        }
    }

    pub fn records<R: Read>(&self, text: R) -> Reader<R> {
        records(text, self.separator, self.quote, self.escape)
    }

    fn name_columns(&mut self, first: &StringRecord, known: &[String]) {
        for (at, name) in first.iter().map(str::trim).enumerate() {
            let mut column = Column::new(name, "VARCHAR");
            if !self.has_header || name.is_empty() {
                column.name = made_up(known, at).map_or(format!("column{at}"), String::clone);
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
            self.skipped_records.unwrap_or(self.skip),
            self.has_header
        )
    }
}

/// The name among `known` that was made up for the column `at`, with any leading zeros.
fn made_up(known: &[String], at: usize) -> Option<&String> {
    known.iter().find(|it| {
        it.strip_prefix("column")
            .is_some_and(|it| it.parse() == Ok(at))
    })
}

/// The number of fields, less the empty ones at the end.
fn filled_width(row: &StringRecord) -> usize {
    row.len()
        - row
            .iter()
            .rev()
            .take_while(|it| it.trim().is_empty())
            .count()
}

fn is_value(text: &str) -> bool {
    ["true", "false"].contains(&&*text.trim().to_ascii_lowercase())
        || text.contains(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| "0123456789+-.,:/ TZe".contains(c))
            && !text.trim().starts_with(char::is_alphabetic)
}

/// Whether the values of the first row, unlike those of most others, are years, dates or 1, 2, 3.
fn names_periods(rows: &[StringRecord]) -> bool {
    let are_periods = |row: &StringRecord| {
        let values = Vec::from_iter(row.iter().map(str::trim).filter(|it| is_value(it)));
        let numbers = Vec::from_iter(values.iter().flat_map(|it| it.parse::<i32>()));
        let is_period = |it: &&str| match it.parse::<i32>() {
            Ok(year) => (1900..2100).contains(&year),
            Err(_) => it[1..].contains(['-', '/']) || it.matches('.').count() == 2,
        };
        let is_count = numbers
            .windows(2)
            .all(|it| it[0].checked_add(1) == Some(it[1]));
        (!values.is_empty() && values.iter().all(is_period))
            || (numbers.len() > 2 && is_count && !is_value(&row[0]))
    };
    let others = rows[1..].iter().filter(|it| are_periods(it)).count();
    are_periods(&rows[0]) && 2 * others < rows.len() - 1
}

/// Whether the first row names the others, by the columns that hold numbers or dates below it.
fn is_header(rows: &[StringRecord]) -> Option<bool> {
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
