//! Applies Z-sets to plain tables. It knows nothing of logs, so hidden stages use it too.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, bail};
use crate::session::{Row, Scratch, Session};
use crate::sql::{Column, WEIGHT, all, find, list, names, shown, zset};

/// Applies a consolidated Z-set. An empty `key` is a bag; any other is trusted to stay unique.
pub fn apply(
    session: &Session,
    table: &str,
    columns: &[Column],
    key: &[String],
    delta: &Scratch,
) -> Result<()> {
    if delta.rows == 0 {
        return Ok(());
    }
    let table = Table::new(session, table, columns, key);
    let summary = table.summarize(&delta.name, false)?;
    table.retract(&delta.name, &summary)?;
    table.insert(&delta.name, &summary)
}

/// The consolidated Z-set that turns `table` into `select`, whose `key` is trusted to be unique.
pub fn diff(
    session: &Session,
    table: &str,
    columns: &[Column],
    key: &[String],
    select: &str,
) -> Result<Scratch> {
    Table::new(session, table, columns, key).diff(select, true)
}

/// Fails, showing the key, if `relation` repeats one.
pub fn refuse_duplicate_keys(session: &Session, relation: &str, key: &[Column]) -> Result<()> {
    Table::of_keys(session, relation, key).refuse_duplicate_keys()
}

/// The fastest condition that matches the key of an alias `t` with that of `keys` aliased as `d`.
pub fn key_match(session: &Session, keys: &str, key: &[Column]) -> Result<String> {
    let table = Table::of_keys(session, keys, key);
    let weighted = format!("({})", zset::weighted(key, keys, 1));
    Ok(table.matching(&table.summarize(&weighted, false)?))
}

/// Whether the names, their letter case, the types and the order all agree.
pub fn same_columns(left: &[Column], right: &[Column]) -> bool {
    let same = |(a, b): (&Column, &Column)| a.name == b.name && a.has_type_of(b);
    left.len() == right.len() && left.iter().zip(right).all(same)
}

pub(super) fn duplicate_key_error(key: &str) -> Error {
    Error::new(format!(
        "duplicate key {key}; each key must occur once, so remove the duplicates or choose another pk"
    ))
}

/// The sum of weight × fingerprint over some rows, modulo 2^128.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Checksum(u128);

impl Checksum {
    pub fn read(row: &Row, column: usize) -> Self {
        Self(
            row.text(column)
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
        )
    }

    pub fn add(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

impl From<Checksum> for String {
    fn from(checksum: Checksum) -> Self {
        format!("{:032x}", checksum.0)
    }
}

impl TryFrom<String> for Checksum {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text, 16).map(Self)
    }
}

/// What one statement finds out about a Z-set.
#[derive(Clone, Debug, Default)]
pub(super) struct Summary {
    /// The sums of the positive and of the negative weights.
    pub added: u64,
    pub removed: u64,
    /// Keys that are both added and removed.
    pub updated: u64,
    pub checksum: Checksum,
    /// Whether any key, or any row of a bag, is added more than once.
    pub repeats: bool,
    /// For each column that rows are matched on, whether it may hold a NULL.
    nullable: Vec<bool>,
}

impl Summary {
    pub fn of_new_rows((added, checksum): (u64, Checksum)) -> Self {
        Self {
            added,
            checksum,
            ..Self::default()
        }
    }
}

/// A relation with these columns. Only a table's name can be written to.
#[derive(Clone)]
pub(super) struct Table<'a> {
    pub session: &'a Session,
    pub name: String,
    pub columns: Vec<Column>,
    pub key: Vec<Column>,
}

impl<'a> Table<'a> {
    pub fn new(session: &'a Session, name: &str, columns: &[Column], key: &[String]) -> Self {
        Self {
            session,
            name: name.into(),
            columns: columns.into(),
            key: key
                .iter()
                .filter_map(|name| find(columns, name).cloned())
                .collect(),
        }
    }

    fn of_keys(session: &'a Session, name: &str, key: &[Column]) -> Self {
        Self {
            session,
            name: name.into(),
            columns: key.into(),
            key: key.into(),
        }
    }

    /// Another relation of the same shape.
    pub fn at(&self, relation: impl Into<String>) -> Self {
        Self {
            name: relation.into(),
            ..self.clone()
        }
    }

    pub fn without_key(&self) -> Self {
        Self {
            key: Vec::new(),
            ..self.clone()
        }
    }

    pub fn fingerprint(&self) -> String {
        format!("_duckstring_fingerprint({})", names(&self.columns))
    }

    /// The number of rows and their checksum.
    pub fn measure(&self) -> Result<(u64, Checksum)> {
        let (fingerprint, name) = (self.fingerprint(), &self.name);
        let sql = format!("SELECT count(*), _duckstring_checksum({fingerprint}, 1) FROM {name}");
        let row = self.session.query_row(&sql)?;
        Ok((row.count(0), Checksum::read(&row, 1)))
    }

    /// `delta`, or a copy with exactly the table's types, on which fingerprints depend.
    pub fn conform(&self, delta: &Scratch) -> Result<Scratch> {
        let actual = self.session.columns(&delta.table())?;
        let fits = |c: &Column| find(&actual, &c.name).is_some_and(|found| found.has_type_of(c));
        if self.columns.iter().all(fits) {
            return Ok(delta.clone());
        }
        let cast = |c: &Column| match fits(c) {
            true => c.quoted(),
            false => format!("CAST({0} AS {1}) AS {0}", c.quoted(), c.ty),
        };
        let casts = list(self.columns.iter().map(cast));
        let select = format!("(SELECT {casts}, {WEIGHT} FROM {})", delta.name);
        self.session
            .scratch(&zset::consolidate(&self.columns, &select))
    }

    /// The key, or every column of a bag.
    fn matched(&self) -> &[Column] {
        if self.key.is_empty() {
            &self.columns
        } else {
            &self.key
        }
    }

    /// `by_key` costs a grouping, and finds `updated` and repeated keys.
    pub fn summarize(&self, delta: &str, by_key: bool) -> Result<Summary> {
        let (matched, fingerprint) = (names(self.matched()), self.fingerprint());
        let [added, removed] = ["", "-"].map(|sign| format!("greatest({sign}{WEIGHT}, 0)"));
        let groups = if by_key && !self.key.is_empty() {
            format!(
                "SELECT {matched}, sum({added}) AS _duckstring_in, sum({removed}) AS _duckstring_out, \
                 _duckstring_checksum({fingerprint}, {WEIGHT}) AS _duckstring_sum, \
                 1 AS _duckstring_times FROM {delta} GROUP BY {matched}"
            )
        } else {
            format!(
                "SELECT {matched}, {added} AS _duckstring_in, {removed} AS _duckstring_out, \
                 {fingerprint} AS _duckstring_sum, {WEIGHT} AS _duckstring_times FROM {delta}"
            )
        };
        let nulls = self
            .matched()
            .iter()
            .map(|c| format!("bool_or({} IS NULL)", c.quoted()));
        let row = self.session.query_row(&format!(
            "SELECT sum(_duckstring_in), sum(_duckstring_out), \
             sum(least(_duckstring_in, _duckstring_out)), max(_duckstring_in), \
             _duckstring_checksum(_duckstring_sum, _duckstring_times), {} FROM ({groups})",
            list(nulls)
        ))?;
        if row.text(0).or(row.text(1)).is_some() {
            bail!("the weights add up to more rows than a table can hold");
        }
        Ok(Summary {
            added: row.count(0),
            removed: row.count(1),
            updated: row.count(2),
            repeats: row.count(3) > 1,
            checksum: Checksum::read(&row, 4),
            nullable: (5..row.0.len())
                .map(|i| row.bool(i) == Some(true))
                .collect(),
        })
    }

    /// Matches the table's alias `t` with the alias `d` of the summarized Z-set. Plain `=` lets
    /// DuckDB skip row groups, so it is used wherever there is no NULL.
    pub fn matching(&self, summary: &Summary) -> String {
        let conditions = self
            .matched()
            .iter()
            .zip(&summary.nullable)
            .map(|(column, &nullable)| {
                let equals = if nullable || column.is_nested() {
                    "IS NOT DISTINCT FROM"
                } else {
                    "="
                };
                format!("t.{0} {equals} d.{0}", column.quoted())
            });
        let spellings = self
            .key
            .is_empty()
            .then(|| zset::same_spelling(&self.columns, "t", "d"));
        all(conditions.chain(spellings))
    }

    /// Deletes the rows of negative weight.
    pub fn retract(&self, delta: &str, summary: &Summary) -> Result<()> {
        if summary.removed == 0 {
            return Ok(());
        }
        let (table, matching) = (&self.name, self.matching(summary));
        let gone = format!(
            "(SELECT *, row_number() OVER () AS _duckstring_row FROM {delta} WHERE {WEIGHT} < 0) AS d"
        );
        let delete_matches = format!(
            "DELETE FROM {table} AS t USING {delta} AS d WHERE d.{WEIGHT} < 0 AND {matching}"
        );
        let deleted = if !self.key.is_empty() {
            self.session.execute(&delete_matches)?
        } else if find(&self.columns, "rowid").is_none() {
            self.session.execute(&format!(
                "DELETE FROM {table} WHERE rowid IN (SELECT t.rowid FROM {table} AS t JOIN {gone} \
                 ON {matching} QUALIFY row_number() OVER (PARTITION BY d._duckstring_row) <= -d.{WEIGHT})"
            ))?
        } else {
            // A column hides the real rowid, so delete every copy and put back those that stay.
            let stored = list(self.columns.iter().map(|c| format!("t.{}", c.quoted())));
            let staying = self.session.scratch(&format!(
                "SELECT {stored} FROM {table} AS t JOIN {gone} ON {matching} \
                 QUALIFY row_number() OVER (PARTITION BY d._duckstring_row) > -d.{WEIGHT}"
            ))?;
            let deleted = self.session.execute(&delete_matches)?;
            let names = names(&self.columns);
            self.session.execute(&format!(
                "INSERT INTO {table} ({names}) FROM {}",
                staying.name
            ))?;
            deleted - staying.rows
        };
        if deleted != summary.removed {
            bail!(
                "the change retracts {} rows, but {deleted} stored rows match them; \
                 trickle_verify shows whether a table was changed by hand",
                summary.removed
            );
        }
        Ok(())
    }

    /// The rows of positive weight, each as many times as its weight.
    pub fn added_rows(&self, delta: &str, summary: &Summary) -> String {
        match summary.repeats {
            true => zset::expand(&self.columns, delta),
            false => format!(
                "SELECT {} FROM {delta} WHERE {WEIGHT} > 0",
                names(&self.columns)
            ),
        }
    }

    pub fn insert(&self, delta: &str, summary: &Summary) -> Result<()> {
        if summary.added > 0 {
            let (names, rows) = (names(&self.columns), self.added_rows(delta, summary));
            self.session
                .execute(&format!("INSERT INTO {} ({names}) {rows}", self.name))?;
        }
        Ok(())
    }

    /// The first text that `sql` returns, if any.
    pub fn example(&self, sql: &str) -> Result<Option<String>> {
        let rows = self.session.query(&format!("{sql} LIMIT 1"))?;
        Ok(rows.first().and_then(|row| row.text(0)).map(Into::into))
    }

    pub fn duplicate_key(&self) -> Result<Option<String>> {
        if self.key.is_empty() {
            return Ok(None);
        }
        let (key, shown) = (names(&self.key), shown(&self.key, "t"));
        // A window sorts, and so gets by on less memory than a GROUP BY of distinct keys.
        self.example(&format!(
            "SELECT {shown} FROM (SELECT {key} FROM {} \
             QUALIFY row_number() OVER (PARTITION BY {key}) > 1) AS t ORDER BY 1",
            self.name
        ))
    }

    pub fn refuse_duplicate_keys(&self) -> Result<()> {
        self.duplicate_key()?
            .map_or(Ok(()), |key| Err(duplicate_key_error(&key)))
    }

    /// Refuses a key that the summarized Z-set adds more than once.
    pub fn refuse_repeated_keys(&self, delta: &str, summary: &Summary) -> Result<()> {
        if !summary.repeats {
            return Ok(());
        }
        let twice = format!("(SELECT * REPLACE (least({WEIGHT}, 2) AS {WEIGHT}) FROM {delta})");
        self.at(format!("({})", zset::expand(&self.columns, &twice)))
            .refuse_duplicate_keys()
    }

    /// A stored key that the summarized Z-set adds again.
    pub fn known_key(&self, delta: &str, summary: &Summary) -> Result<Option<String>> {
        let (shown, matching) = (shown(&self.key, "d"), self.matching(summary));
        self.example(&format!(
            "SELECT {shown} FROM {} AS t JOIN {delta} AS d ON {matching} WHERE d.{WEIGHT} > 0",
            self.name
        ))
    }
}
