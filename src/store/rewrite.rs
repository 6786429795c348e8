//! Writes a table anew, with what the user has added to it.

use super::Trickle;
use super::fields::Baseline;
use crate::collection::{Checksum, Executor, expect_rows};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query, TableName, find, ident, list, literal};

/// Of a row of `duckdb_tables()`: it has no index, constraint, trigger or default but its mark,
/// which a new table would lack, and nothing forbids dropping it. DuckDB 1.5 lists no view
/// that depends on an altered table.
pub(super) const IS_PLAIN: &str = qualified!(
    "index_count = 0 AND NOT contains(sql, ' NOT NULL') \
    AND len(string_split(sql, ' DEFAULT(')) <= 2 \
    AND table_oid NOT IN (SELECT objid FROM duckdb_dependencies()) \
    AND NOT current_setting('enable_view_dependencies')"
);

/// The column that [`Baseline::exclude_writers`] adds.
pub(super) const LOCK: &str = "_duckstring_lock";

/// Replaces a table, keeping its comment and those of the columns that stay. Returns its rows.
pub(super) fn rewrite(session: &Session, table: &TableName, rows: &Query) -> Result<u64> {
    let its = table.matches("table_name");
    let commented = format!("WHERE {its} AND comment IS NOT NULL");
    let comments = session.query(&sql!(
        "SELECT comment, CAST(NULL AS VARCHAR) FROM duckdb_tables() {commented} \
             UNION ALL SELECT comment, column_name FROM duckdb_columns() {commented}"
    ))?;
    let rows = session.execute(table.create(rows))?;
    let columns = session.columns(table)?;
    for row in comments {
        let subject = match row.text(1).map(|name| find(&columns, name)) {
            None => format!("TABLE {table}"),
            Some(Some(column)) => format!("COLUMN {table}.{}", column.quoted()),
            Some(None) => continue,
        };
        let comment = literal(row.str(0));
        session.execute(format!("COMMENT ON {subject} IS {comment}"))?;
    }
    Ok(rows)
}

impl Baseline {
    pub fn measure(session: &Session, table: &TableName) -> Result<Self> {
        let columns = session.columns(table)?;
        let totals = session.measure(&table.rows(), &columns)?;
        Ok(Self { columns, totals })
    }

    /// Call it before `table` is replaced by one made of its rows, which would lose what others
    /// have committed since our snapshot. We fail if they have, and from now on they do.
    /// The table gains a column, so select the others by name.
    pub fn exclude_writers(&self, session: &Session, table: &TableName) -> Result<()> {
        if self.columns.is_empty() {
            return Ok(());
        }
        session.execute(format!("ALTER TABLE {table} ADD COLUMN {LOCK} BOOLEAN"))?;
        let measure = Checksum::totals(&table.rows(), &self.columns, "1").sql();
        let latest = session.query_latest(&table.database, &measure)?;
        if latest.map(|row| (row.count(0), Checksum::read(&row, 1))) != Some(self.totals) {
            bail!(
                "another connection changed {} during this call, which has to write that table \
                 anew; call again when nothing else writes to it",
                table.name
            );
        }
        Ok(())
    }
}

/// `rows`, which has `columns`, in the order of those named in `by`.
pub(super) fn sorted(rows: &Query, columns: &[Column], by: &[String]) -> Query {
    let term = |name: &String| find(columns, name).map_or(ident(name), Column::sort_key);
    match by {
        [] => rows.clone(),
        _ => rows.alias("t").order_by(list(by.iter().map(term))),
    }
}

impl Trickle {
    /// What its table held when this transaction began.
    pub(super) fn baseline(&self) -> Baseline {
        self.baseline.clone().unwrap_or_else(|| Baseline {
            columns: self.columns.to_vec(),
            totals: (self.rows, self.checksum),
        })
    }

    /// [`Baseline::exclude_writers`]. A view keeps no row that others write.
    pub(super) fn exclude_writers(&self, session: &Session) -> Result<()> {
        match self.view {
            None => self.baseline().exclude_writers(session, &self.table()),
            Some(_) => Ok(()),
        }
    }

    /// Writes its table anew, in its order and if possible without the rows that were deleted.
    pub(super) fn compact(&mut self, session: &Session) -> Result<()> {
        let is_safe = self.view.is_some() || session.can_alter(&self.table());
        let rows = self.state().select(list(self.stored_names()));
        let written = match is_safe && self.is_plain(session)? {
            true => {
                self.exclude_writers(session)?;
                self.replace_table(session, &rows)?
            }
            false => self.replace_rows(session, &rows)?,
        };
        expect_rows(&self.table(), written, self.rows)
    }

    pub(super) fn is_plain(&self, session: &Session) -> Result<bool> {
        let its = session.listing_of("table", &self.table())?;
        session.has_rows(sql!("duckdb_tables() WHERE {its} AND {IS_PLAIN}"))
    }

    /// Makes `rows` all of its table's rows, and returns how many they are. That may read the
    /// table, and must have its types and collations.
    pub(super) fn refill(&mut self, session: &Session, rows: &Query) -> Result<u64> {
        match self.is_plain(session)? {
            true => self.replace_table(session, rows),
            false => self.replace_rows(session, rows),
        }
    }

    fn replace_table(&mut self, session: &Session, rows: &Query) -> Result<u64> {
        let rows = rewrite(session, &self.table(), &self.in_order(rows))?;
        self.mark_table(session).map(|()| rows)
    }

    fn replace_rows(&mut self, session: &Session, rows: &Query) -> Result<u64> {
        let (table, rows) = (self.table(), session.scratch(&self.in_order(rows))?);
        session.execute(table.delete(true))?;
        session.execute(table.insert(&rows))
    }

    fn in_order(&mut self, rows: &Query) -> Query {
        self.cluster.unsorted = 0;
        sorted(rows, &self.columns, &self.cluster.by)
    }
}
