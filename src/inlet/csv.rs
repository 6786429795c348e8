//! Reads CSV files as people save them. DuckDB's sniffer guesses anew for each file; this settles
//! its guesses by the stored types and a sample of the text, and refuses what stays ambiguous.

use super::schema::{has_values, is_temporal};
use super::source::{FILE, Input, is_glob};
use crate::error::{Result, bail};
use crate::session::Session;
use crate::sql::{Column, any, find, list, literal, names};
use crate::store::Writer;

/// As many rows as the sniffer looks at.
const SAMPLE_ROWS: u32 = 20_480;
/// More lines than this above the header are data, not a title.
const TITLE_LINES: u64 = 8;
/// The sniffer would take a row that starts with `#N/A` for a comment.
const NO_COMMENTS: &str = "comment = ''";
const HINT: &str = " (if the file is misread, give the source as FROM read_csv(…) with skip, \
                    delim, decimal_separator, thousands, dateformat or nullstr)";

const NUMBER: &str = r"[-+]?(\d+|\d{1,3}([., \x{a0}\x{202f}]\d{3})+)([.,]\d+)?";
/// A comma that cannot be a thousands separator.
const DECIMAL_COMMA: &str = r"[-+]?([\d. \x{a0}\x{202f}]+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+)";
const GROUPED: &str = r"[-+]?[1-9]\d{0,2}([., \x{a0}\x{202f}]\d{3})+([.,]\d+)?";
const DAY_AND_MONTH: &str = r"^(\d{1,2})[-/](\d{1,2})[-/]\d{2,4}";
const NAMED_MONTH: &str = concat!(
    r"(?i)(\d{1,2}[ -])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?",
    r"([ -]\d{1,2},?)?[ -]\d{4}"
);

pub fn is_csv(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let path = path.trim_end_matches(".gz").trim_end_matches(".zst");
    [".csv", ".tsv", ".txt"]
        .iter()
        .any(|end| path.ends_with(end))
}

/// `paths` is SQL for the files at `path` to read. `filename` is the option that adds [`FILE`].
pub fn open(
    session: &Session,
    path: &str,
    paths: &str,
    filename: Option<&str>,
    writer: &Writer,
) -> Result<Input> {
    let mut file = File {
        session,
        paths,
        options: vec![NO_COMMENTS.into()],
        columns: Vec::new(),
    };
    if is_glob(path) {
        file.options.push("union_by_name = true".into());
    }
    file.sniff()?;
    file.refuse_false_header()?;
    let mut texts = file.sample()?;
    if file.strip_space_after_separator(&texts)? {
        texts = file.sample()?;
    }
    file.look_past_sample()?;
    let stored = &writer.trickle().columns;
    let mut as_text = Vec::new();
    for (column, text) in file.columns.iter().zip(&texts) {
        let keep = match find(stored, &column.name) {
            Some(stored) if stored.is_text() => {
                has_values(session, &writer.values_ever_held()?, stored)?
            }
            Some(stored) => column.is_float() && outgrows_double(stored),
            None => column.is_float() && text.long_integers,
        };
        as_text.push(keep);
    }
    file.settle_types(&texts, &as_text)?;
    file.into_input(stored, writer.wanted_key(), filename)
}

/// Whether the type holds numbers that a DOUBLE would round.
fn outgrows_double(column: &Column) -> bool {
    let width = column
        .ty
        .strip_prefix("DECIMAL(")
        .and_then(|rest| rest.split(',').next());
    width
        .and_then(|width| width.parse::<u32>().ok())
        .is_some_and(|width| width > 15)
        || ["HUGEINT", "UHUGEINT", "UBIGINT", "BIGNUM"].contains(&&*column.ty)
}

/// What the sampled text of one column looks like.
struct Text {
    /// Every value starts with a space; `None` when there is no value.
    indented: Option<bool>,
    long_integers: bool,
    numbers: bool,
    decimal_comma: bool,
    grouped: Option<String>,
    /// A date whose day and month could be swapped, and whether any date rules that out.
    swappable: Option<String>,
    settles_order: bool,
    /// An example, if every value is a date with the month's name.
    named_month: Option<String>,
}

struct File<'a> {
    session: &'a Session,
    paths: &'a str,
    options: Vec<String>,
    columns: Vec<Column>,
}

impl File<'_> {
    fn reader(&self, more: &[&str]) -> String {
        let options = self
            .options
            .iter()
            .map(String::as_str)
            .chain(more.iter().copied());
        format!(
            "system.main.read_csv({})",
            list([self.paths].into_iter().chain(options))
        )
    }

    fn sniff(&mut self) -> Result<()> {
        self.columns = self
            .session
            .describe(&format!("FROM {}", self.reader(&[])))?;
        Ok(())
    }

    /// One of the sniffer's findings about the first file. It takes no glob.
    fn dialect(&self, finding: &str) -> Result<String> {
        let text = |sql: String| {
            let row = self.session.query_row(&sql)?;
            Ok(row.text(0).unwrap_or_default().to_string())
        };
        let path = self.paths;
        let first: Result<String> = text(format!("SELECT min(file) FROM glob({path})"));
        text(format!(
            "SELECT CAST({finding} AS VARCHAR) FROM sniff_csv({}, {NO_COMMENTS})",
            literal(&first?)
        ))
    }

    /// Faced with uneven lines, the sniffer may read each as one value, or skip past the header.
    fn refuse_false_header(&self) -> Result<()> {
        let found = list(self.columns.iter().map(|column| &column.name));
        if self.columns.len() == 1 && found.contains([',', ';', '\t', '|']) {
            bail!(
                "the lines of the file differ in their number of fields, so it reads as the one \
                 column '{found}'; give the source as FROM read_csv(…) with delim, and skip or null_padding"
            );
        }
        let skipped: u64 = self.dialect("SkipRows")?.parse().unwrap_or_default();
        let is_number = |column: &Column| column.name.parse::<f64>().is_ok();
        let first_row = format!(
            "SELECT 1 FROM {} LIMIT 1",
            self.reader(&["all_varchar = true"])
        );
        if skipped > 0
            && (skipped > TITLE_LINES
                || self.columns.iter().any(is_number)
                || self.dialect("HasHeader")? != "true"
                || self.session.query(&first_row)?.is_empty())
        {
            bail!(
                "line {} has another number of fields than those above it, and does not look like \
                 the header; correct it, or give the source as FROM read_csv(…) with skip or null_padding",
                skipped + 1
            );
        }
        Ok(())
    }

    fn sample(&self) -> Result<Vec<Text>> {
        let facts = self.columns.iter().map(|column| {
            let value = column.quoted();
            let is = |pattern: &str| format!("regexp_full_match(trim({value}), '{pattern}')");
            let part =
                |n| format!("TRY_CAST(regexp_extract({value}, '{DAY_AND_MONTH}', {n}) AS INTEGER)");
            let (first, second) = (part(1), part(2));
            list([
                format!("bool_and(starts_with({value}, ' '))"),
                format!(
                    "bool_and({}) AND bool_or({})",
                    is(r"[-+]?\d+"),
                    is(r"[-+]?\d{16,}")
                ),
                format!("bool_and({})", is(NUMBER)),
                format!("bool_or({})", is(DECIMAL_COMMA)),
                format!("min({value}) FILTER ({})", is(GROUPED)),
                format!("min({value}) FILTER ({first} <> {second})"),
                format!("bool_or(greatest({first}, {second}) > 12)"),
                format!(
                    "CASE WHEN bool_and({} AND {}) THEN min({value}) END",
                    is(NAMED_MONTH),
                    is(r"\D*\d+\D+\d+")
                ),
            ])
        });

        let reader = self.reader(&["all_varchar = true"]);
        let sql = format!(
            "SELECT {} FROM (FROM {reader} LIMIT {SAMPLE_ROWS})",
            list(facts)
        );
        let row = self.session.query_row(&sql)?;
        let holds = |i| row.bool(i) == Some(true);
        let text = |i| Text {
            indented: row.bool(i),
            long_integers: holds(i + 1),
            numbers: holds(i + 2),
            decimal_comma: holds(i + 3),
            grouped: row.text(i + 4).map(Into::into),
            swappable: row.text(i + 5).map(Into::into),
            settles_order: holds(i + 6),
            named_month: row.text(i + 7).map(Into::into),
        };
        Ok((0..row.0.len()).step_by(8).map(text).collect())
    }

    /// For `a, b, c`. Returns whether the file is like that.
    fn strip_space_after_separator(&mut self, texts: &[Text]) -> Result<bool> {
        let indented: Vec<bool> = texts
            .iter()
            .skip(1)
            .filter_map(|text| text.indented)
            .collect();
        if indented.is_empty() || indented.contains(&false) {
            return Ok(false);
        }
        let separator = format!("{} ", self.dialect("Delimiter")?);
        self.options
            .push(format!("delim = {}", literal(&separator)));
        let before = self.columns.clone();
        self.sniff()?;
        // A header without the spaces does not split, so they belong to the values.
        if !before
            .iter()
            .map(|c| &c.name)
            .eq(self.columns.iter().map(|c| &c.name))
        {
            self.options.pop();
            self.columns = before;
            return Ok(false);
        }
        Ok(true)
    }

    /// Past its sample, DuckDB would read 2.6 as 3 and 007 as 7. Sniffing everything is slow, so
    /// a quick pass decides whether that is needed.
    fn look_past_sample(&mut self) -> Result<()> {
        let irregular = self.columns.iter().filter_map(|column| {
            let value = format!("trim({})", column.quoted());
            match column.ty.as_str() {
                "BIGINT" => Some(format!(
                    "CAST(TRY_CAST({value} AS BIGINT) AS VARCHAR) IS DISTINCT FROM {value}"
                )),
                "DATE" => Some(format!("strlen({value}) > 10")),
                _ => None,
            }
        });
        let reader = self.reader(&["all_varchar = true"]);
        let search = format!("SELECT 1 FROM {reader} WHERE {} LIMIT 1", any(irregular));
        if self.session.query(&search)?.is_empty() {
            return Ok(());
        }
        self.options
            .push("sample_size = -1, files_to_sniff = -1".into());
        self.sniff()
    }

    fn settle_types(&mut self, texts: &[Text], as_text: &[bool]) -> Result<()> {
        let all = || self.columns.iter().zip(texts).zip(as_text);
        let free = || all().filter(|(_, kept)| !**kept).map(|(pair, _)| pair);
        let numbers = || free().filter(|(_, text)| text.numbers);
        let decimal_comma = numbers().any(|(column, text)| column.is_text() && text.decimal_comma);
        for (column, text) in numbers().filter(|(column, _)| column.is_text() || decimal_comma) {
            let is_fraction = |value: &&String| {
                decimal_comma
                    && !value.contains(|c: char| !"+-,".contains(c) && !c.is_ascii_digit())
            };
            if let Some(value) = text.grouped.as_ref().filter(|value| !is_fraction(value)) {
                bail!(
                    "the value '{value}' in the column {} can be read in more than one way; give \
                     the source as FROM read_csv(…) with thousands, decimal_separator or types",
                    column.name
                );
            }
        }
        if let Some((column, value)) = free().find_map(|(c, t)| Some((c, t.named_month.as_ref()?)))
        {
            bail!(
                "the date '{value}' in the column {} would be read as text; give the source as \
                 FROM read_csv(…) with dateformat",
                column.name
            );
        }
        let dates = || free().filter(|(column, _)| is_temporal(column));
        if !dates().any(|(_, text)| text.settles_order)
            && let Some((column, value)) =
                dates().find_map(|(c, t)| Some((c, t.swappable.as_ref()?)))
        {
            bail!(
                "the date '{value}' in the column {} could have its day or its month first; give \
                 the source as FROM read_csv(…) with dateformat or timestampformat",
                column.name
            );
        }
        let kept =
            all().filter(|((column, _), kept)| **kept && (decimal_comma || !column.is_text()));
        let types =
            list(kept.map(|((column, _), _)| format!("{}: 'VARCHAR'", literal(&column.name))));
        let before = self.options.len();
        self.options
            .extend(decimal_comma.then(|| "decimal_separator = ','".into()));
        self.options
            .extend((!types.is_empty()).then(|| format!("types = {{{types}}}")));
        if self.options.len() > before {
            self.sniff()
        } else {
            Ok(())
        }
    }

    /// Leaves out empty rows, and empty columns that have no name.
    fn into_input(
        self,
        stored: &[Column],
        key: &[String],
        filename: Option<&str>,
    ) -> Result<Input> {
        let reader = self.reader(&[]);
        let is_unnamed = |column: &Column| {
            let number = column.name.strip_prefix("column");
            number.is_some_and(|n| n.parse::<u32>().is_ok()) && find(stored, &column.name).is_none()
        };
        let has_header = !self.columns.iter().all(is_unnamed);
        let (mut columns, mut has_unnamed) = (Vec::new(), false);
        for (at, column) in self.columns.iter().enumerate() {
            let lacks_name = has_header && is_unnamed(column);
            if !lacks_name || has_values(self.session, &reader, column)? {
                columns.push(column.clone());
                // Data frames write their index first, with no name.
                has_unnamed |= lacks_name && at > 0;
            }
        }
        let found = list(columns.iter().map(|column| &column.name));
        if has_unnamed {
            bail!("the first line of the file does not name all its columns: {found}{HINT}");
        }
        if let Some(name) = key.iter().find(|name| find(&columns, name).is_none()) {
            bail!("the pk column {name} is not among the file's columns: {found}{HINT}");
        }
        let filled = any(columns
            .iter()
            .map(|column| format!("{} IS NOT NULL", column.quoted())));
        let filled = if columns.len() > 1 { &filled } else { "true" };
        columns.extend(filename.map(|_| Column::new(FILE, "VARCHAR")));
        let reader = self.reader(filename.as_slice());
        let relation = format!("(SELECT {} FROM {reader} WHERE {filled})", names(&columns));
        Ok(Input {
            relation,
            columns,
            hint: HINT,
        })
    }
}
