//! Applies Z-sets to plain tables. It knows nothing of logs, so hidden stages use it too.

use serde::{Deserialize, Serialize};

use super::change::{StoredChange, Summary};
use crate::error::{Error, Result, bail};
use crate::session::{Row, Scratch, Session};
use crate::sql::{Column, ColumnStats, WEIGHT, all, find, list, names, shown, zset};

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
    table.take_in(&StoredChange {
        summary: table.summarize(&delta.name, false)?,
        table: delta.clone(),
    })
}

/// Stores the consolidated Z-set `select` as the scratch table `name`, for [`apply_stored`].
pub fn store_change(
    session: &Session,
    columns: &[Column],
    name: String,
    select: &str,
) -> Result<StoredChange> {
    Table::new(session, "", columns, &[]).store_as_is(name, select, false)
}

/// [`apply`], with no statement to find out what the change holds.
pub fn apply_stored(
    session: &Session,
    table: &str,
    columns: &[Column],
    key: &[String],
    change: &StoredChange,
) -> Result<()> {
    Table::new(session, table, columns, key).take_in(change)
}

/// The consolidated Z-set that turns `table` into `select`, whose `key` is trusted to be unique.
pub fn diff(
    session: &Session,
    table: &str,
    columns: &[Column],
    key: &[String],
    select: &str,
) -> Result<Scratch> {
    let table = Table::new(session, table, columns, key);
    session.scratch(&table.diff(select, true))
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

/// Fails, so that nothing is committed, unless `table` was given the rows that were meant for it.
pub fn expect_rows(table: &impl std::fmt::Display, found: u64, expected: u64) -> Result<()> {
    if found != expected {
        bail!(
            "the write to {table} does not add up: DuckDB counts {found} rows where there should be \
             {expected}, so nothing was changed; call again, and report it if this repeats"
        );
    }
    Ok(())
}

/// Whether the names, their letter case, the types and the order all agree.
pub fn same_columns(left: &[Column], right: &[Column]) -> bool {
    let same = |(a, b): (&Column, &Column)| a.name == b.name && a.has_type_of(b);
    left.len() == right.len() && left.iter().zip(right).all(same)
}

pub(super) fn named(columns: &[Column], names: &[String]) -> Vec<Column> {
    let column = |name: &String| find(columns, name).cloned();
    names.iter().filter_map(column).collect()
}

pub(super) fn duplicate_key_error(key: &str) -> Error {
    Error::new(format!(
        "duplicate key {key}; each key must occur once, so remove the duplicates or choose another pk"
    ))
}

/// The sum of weight × fingerprint over some rows, modulo 2^128.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Checksum(pub(super) u128);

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

    pub fn minus(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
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

/// A relation with these columns. Only a table's name can be written to.
#[derive(Clone)]
pub(super) struct Table<'a> {
    pub session: &'a Session,
    pub name: String,
    pub columns: Vec<Column>,
    pub key: Vec<Column>,
    /// Unique columns that find a row of a table which has no key.
    pub inner_key: Vec<Column>,
    /// The columns that it is ordered by.
    pub cluster: Vec<Column>,
    /// Whether its text might compare under a collation.
    pub may_collate: bool,
}

impl<'a> Table<'a> {
    pub fn new(session: &'a Session, name: &str, columns: &[Column], key: &[String]) -> Self {
        Self {
            session,
            name: name.into(),
            columns: columns.into(),
            key: named(columns, key),
            inner_key: vec![],
            cluster: vec![],
            may_collate: true,
        }
    }

    fn of_keys(session: &'a Session, name: &str, key: &[Column]) -> Self {
        Self {
            key: key.into(),
            ..Self::new(session, name, key, &[])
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
            inner_key: Vec::new(),
            ..self.clone()
        }
    }

    pub fn fingerprint(&self) -> String {
        format!("_duckstring_fingerprint({})", names(&self.columns))
    }

    /// The number of rows and their checksum.
    pub fn measure(&self) -> Result<(u64, Checksum)> {
        let row = self.session.query_row(&self.measuring())?;
        Ok((row.count(0), Checksum::read(&row, 1)))
    }

    /// The query for [`Self::measure`].
    pub fn measuring(&self) -> String {
        let (fingerprint, name) = (self.fingerprint(), &self.name);
        sql!("SELECT count(*), _duckstring_checksum({fingerprint}, 1) FROM {name}")
    }

    /// The columns that tell its rows apart; none for a bag.
    fn unique(&self) -> &[Column] {
        match self.key.is_empty() {
            true => &self.inner_key,
            false => &self.key,
        }
    }

    fn stats<'s>(&self, summary: &'s Summary, column: &Column) -> &'s ColumnStats {
        let at = self.columns.iter().position(|own| own == column);
        &summary.column_stats[at.expect("it is matched on its own columns")]
    }

    /// Plain `=` lets DuckDB skip row groups, so it is used wherever there is no NULL.
    fn equal(&self, summary: &Summary, column: &Column) -> String {
        let equals = match self.stats(summary, column).has_null || column.is_nested() {
            true => "IS NOT DISTINCT FROM",
            false => "=",
        };
        format!("t.{0} {equals} d.{0}", column.quoted())
    }

    /// Matches the table's alias `t` with the alias `d` of the summarized Z-set: by key, or by every
    /// column of a bag.
    pub fn matching(&self, summary: &Summary) -> String {
        let equal = |column| self.equal(summary, column);
        if !self.unique().is_empty() {
            return all(self.unique().iter().map(equal));
        }
        let spellings = zset::same_spelling(&self.columns, "t", "d");
        all(self.columns.iter().map(equal).chain([spellings]))
    }

    pub fn take_in(&self, change: &StoredChange) -> Result<()> {
        self.retract(&change.table.name, &change.summary)?;
        self.insert(&change.table.name, &change.summary)
    }

    /// Deletes the rows of negative weight.
    pub fn retract(&self, delta: &str, summary: &Summary) -> Result<()> {
        if summary.removed == 0 {
            return Ok(());
        }
        let mut deleted = 0;
        for matching in self.searches(delta, summary) {
            deleted += self.delete(delta, &matching)?;
        }
        self.refuse_unmatched(summary, deleted)
    }

    pub fn refuse_unmatched(&self, summary: &Summary, matched: u64) -> Result<()> {
        if matched != summary.removed {
            bail!(
                "the change retracts {} rows, but {matched} stored rows match them; \
                 trickle_verify shows whether a table was changed by hand",
                summary.removed
            );
        }
        Ok(())
    }

    /// Conditions that each find some of the retracted rows, and let the scan skip the most.
    fn searches(&self, delta: &str, summary: &Summary) -> Vec<String> {
        let ordered = self.cluster.iter().filter(|column| !column.is_nested());
        let ordered = ordered.map(|column| self.equal(summary, column));
        let matching = [self.matching(summary)].into_iter().chain(ordered);
        let matching = all(self.sieve(delta, summary).into_iter().chain(matching));
        let leading = self.cluster.first().or(self.unique().first());
        let leading = leading.unwrap_or(&self.columns[0]);
        let ranges = self
            .stats(summary, leading)
            .clusters(leading, summary.removed);
        if ranges.is_empty() {
            return vec![matching];
        }
        let within = |range| format!("{matching} AND t.{} {range}", leading.quoted());
        ranges.iter().map(within).collect()
    }

    /// A condition on one column of a bag, which spares the scan hashing all of them in most rows.
    fn sieve(&self, delta: &str, summary: &Summary) -> Option<String> {
        let is_plain = |it: &&Column| !it.is_nested() && !self.stats(summary, it).has_null;
        let name = self.columns.iter().find(is_plain)?.quoted();
        (self.unique().is_empty() && self.columns.len() > 2)
            .then(|| format!("t.{name} IN (SELECT {name} FROM {delta} WHERE {WEIGHT} < 0)"))
    }

    fn delete(&self, delta: &str, matching: &str) -> Result<u64> {
        let table = &self.name;
        let gone = sql!(
            "(SELECT *, row_number() OVER () AS _duckstring_row FROM {delta} \
             WHERE {WEIGHT} < 0) AS d"
        );
        let delete_matches = format!(
            "DELETE FROM {table} AS t USING {delta} AS d WHERE d.{WEIGHT} < 0 AND {matching}"
        );
        if !self.unique().is_empty() {
            return self.session.execute(&delete_matches);
        } else if find(&self.columns, "rowid").is_none() {
            return self.session.execute(&sql!(
                "DELETE FROM {table} WHERE rowid IN (SELECT t.rowid FROM {table} AS t JOIN {gone} \
                 ON {matching} QUALIFY row_number() OVER (PARTITION BY \
                 d._duckstring_row) <= -d.{WEIGHT})"
            ));
        }
        // A column hides the real rowid, so delete every copy and put back those that stay.
        let stored = list(self.columns.iter().map(|c| format!("t.{}", c.quoted())));
        let staying = self.session.scratch(&sql!(
            "SELECT {stored} FROM {table} AS t JOIN {gone} ON {matching} \
             QUALIFY row_number() OVER (PARTITION BY d._duckstring_row) > -d.{WEIGHT}"
        ))?;
        let deleted = self.session.execute(&delete_matches)?;
        let names = names(&self.columns);
        self.session.execute(&format!(
            "INSERT INTO {table} ({names}) FROM {}",
            staying.name
        ))?;
        Ok(deleted - staying.rows)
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
            let insert = format!("INSERT INTO {} ({names}) {rows}", self.name);
            expect_rows(&self.name, self.session.execute(&insert)?, summary.added)?;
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
        self.example(&sql!(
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
        let twice = sql!("(SELECT * REPLACE (least({WEIGHT}, 2) AS {WEIGHT}) FROM {delta})");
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
