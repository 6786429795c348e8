//! SQL building. The only place that quotes.

mod axis;
mod column;
mod column_stats;
mod condition;
mod query;
mod scale;
mod statement;
pub mod zset;

use std::fmt;

use crate::error::Result;

pub use axis::Axis;
pub use column::Column;
pub use column_stats::ColumnStats;
pub use condition::Condition;
pub(crate) use query::query;
pub use query::{Join, Query};
pub use scale::{is_all_large, large};
pub use statement::Statement;

/// Columns with this prefix are bookkeeping, never data.
const RESERVED_PREFIX: &str = "_duckstring_";
/// The weight of a row in a Z-set, a BIGINT.
pub const WEIGHT: &str = "_duckstring_d";
/// The freshness of the run that wrote a row.
pub const FRESHNESS: &str = "_duckstring_f";

/// The part of its source that a row lies in: a file, or a range of rowids.
pub const PART: &str = "_duckstring_part";
/// The number of the write that logged a row.
pub const SEQUENCE: &str = "_duckstring_sequence";

/// Where the built-in functions are. A user's macro comes before one that is called by its bare name.
pub const BUILT_IN: &str = "system.main.";

/// The name by which to call one of DuckDB's functions, or of ours.
pub fn built_in(function: &str) -> String {
    match is_reserved(function) {
        true => function.into(),
        false => format!("{BUILT_IN}{function}"),
    }
}

pub fn is_reserved(column: &str) -> bool {
    column.to_ascii_lowercase().starts_with(RESERVED_PREFIX)
}

pub fn ident(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Joins the items with `separator`.
pub fn join<T: fmt::Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(separator)
}

/// Joins the items with commas.
pub fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    join(items, ", ")
}

/// The conjunction of `conditions`; true when there are none.
pub fn all<T: fmt::Display>(conditions: impl IntoIterator<Item = T>) -> String {
    let text = join(conditions.into_iter().map(|c| format!("({c})")), " AND ");
    if text.is_empty() { "true".into() } else { text }
}

/// The disjunction of `conditions`; false when there are none.
pub fn any<T: fmt::Display>(conditions: impl IntoIterator<Item = T>) -> String {
    let text = join(conditions.into_iter().map(|c| format!("({c})")), " OR ");
    if text.is_empty() {
        "false".into()
    } else {
        text
    }
}

/// `keyword` and the items, or nothing when there are none.
pub fn clause<T: fmt::Display>(keyword: &str, items: &[T]) -> String {
    if items.is_empty() {
        String::new()
    } else {
        format!("{keyword} {}", list(items))
    }
}

/// The quoted names of `columns`, with commas.
pub fn names(columns: &[Column]) -> String {
    list(columns.iter().map(Column::quoted))
}

/// Their names for a message.
pub fn labels(columns: &[Column]) -> String {
    list(columns.iter().map(|column| &column.name))
}

pub fn row_count(rows: u64) -> String {
    format!("{rows} {}", if rows == 1 { "row" } else { "rows" })
}

/// The full name of a table, view or macro. Displays as quoted SQL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableName {
    pub database: String,
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(
        database: impl Into<String>,
        schema: impl Into<String>,
        name: impl Into<String>,
    ) -> Self {
        Self {
            database: database.into(),
            schema: schema.into(),
            name: name.into(),
        }
    }

    /// Whether DuckDB takes the two for one.
    pub fn is(&self, other: &Self) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
            && self.schema.eq_ignore_ascii_case(&other.schema)
            && self.database.eq_ignore_ascii_case(&other.database)
    }

    /// Another name in its schema.
    pub fn sibling(&self, name: impl Into<String>) -> Self {
        Self::new(&self.database, &self.schema, name)
    }

    /// A temp table of ours.
    pub fn temp(number: u64) -> Self {
        Self::new("temp", "main", format!("{RESERVED_PREFIX}{number}"))
    }

    /// The condition that keeps `duckdb_tables()` and the like to its database. Without one, a
    /// process's first listing parses all of DuckDB's own views.
    pub fn in_database(&self) -> String {
        sql!("lower(database_name) = lower({})", literal(&self.database))
    }

    /// The condition that finds it in `duckdb_tables()` and the like, whose name column differs.
    pub fn matches(&self, name_column: &str) -> String {
        let [database, schema, name] =
            [&self.database, &self.schema, &self.name].map(|part| literal(part));
        format!("database_name = {database} AND schema_name = {schema} AND {name_column} = {name}")
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = self.name.strip_prefix(RESERVED_PREFIX);
        if self.database == "temp" && number.is_some_and(|it| it.parse::<u64>().is_ok()) {
            return write!(f, "temp.main.{}", self.name);
        }
        let parts = [&self.database, &self.schema, &self.name];
        f.write_str(&join(parts.map(|part| ident(part)), "."))
    }
}

/// Fills in each `{name}` of a template, in one pass, so that values stay as they are.
pub fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_string();
    for piece in pieces {
        let filled = piece.split_once('}').and_then(|(name, rest)| {
            let (_, value) = values.iter().find(|(known, _)| *known == name)?;
            Some(format!("{value}{rest}"))
        });
        text += &filled.unwrap_or_else(|| format!("{{{piece}"));
    }
    text
}

/// The column of this name, in any letter case.
pub fn find<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    columns.iter().find(|c| c.name.eq_ignore_ascii_case(name))
}

/// Those of `columns` that `names` lists, in its order.
pub fn named(columns: &[Column], names: &[String]) -> Vec<Column> {
    let column = |name: &String| find(columns, name).cloned();
    names.iter().filter_map(column).collect()
}

/// The same for the names that a user gave as `option`, each of which must be there.
pub fn pick(option: &str, names: &[String], columns: &[Column]) -> Result<Vec<Column>> {
    let mut picked = vec![];
    for name in names {
        let Some(column) = find(columns, name) else {
            let hint = name
                .contains(',')
                .then_some("; write several as a list, like ['a', 'b']");
            let (known, hint) = (labels(columns), hint.unwrap_or_default());
            bail!("the {option} column {name} is not among its columns ({known}){hint}");
        };
        if picked.contains(column) {
            bail!("{option} names the column {name} twice");
        }
        picked.push(column.clone());
    }
    Ok(picked)
}

/// Whether two keys have the same columns, in any order and letter case.
pub fn same_names(left: &[String], right: &[String]) -> bool {
    let is_left = |name: &String| left.iter().any(|it| it.eq_ignore_ascii_case(name));
    left.len() == right.len() && right.iter().all(is_left)
}

/// Whether the names, their letter case, the types and the order all agree.
pub fn same_columns(left: &[Column], right: &[Column]) -> bool {
    let same = |(a, b): (&Column, &Column)| a.name == b.name && a.has_type_of(b);
    left.len() == right.len() && left.iter().zip(right).all(same)
}

/// The columns that are data.
pub fn user_columns(mut columns: Vec<Column>) -> Vec<Column> {
    columns.retain(|column| !is_reserved(&column.name));
    columns
}

/// An expression that shows the values of `columns` under `alias` to a user: `id = 5, day = NULL`.
pub fn shown(columns: &[Column], alias: &str) -> String {
    let pair = |column: &Column| {
        let (label, name) = (literal(&format!("{} = ", column.name)), column.quoted());
        sql!("{label} || coalesce(left(CAST({alias}.{name} AS VARCHAR), 100), 'NULL')")
    };
    sql!("concat_ws(', ', {})", list(columns.iter().map(pair)))
}

/// A short text that differs for any other `text`.
pub fn digest(text: &str) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}
