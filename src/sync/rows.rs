//! Writes rows to a table in any database. Values are matched in that table's types.

use crate::collection::{Executor, Step, StoredChange, key_match};
use crate::error::Result;
use crate::inlet::schema::fits;
use crate::session::{Session, System};
use crate::sql::{Column, Join, Query, Statement, TableName, all, find, list, literal, names};
use crate::store::Trickle;

/// Up to this many values are listed in a `DELETE`, since only a list reaches PostgreSQL.
const MAX_LISTED: u64 = 50_000;

pub(super) struct Target<'a> {
    pub session: &'a Session,
    pub system: System,
    pub table: TableName,
    /// As DuckDB reads them; none if the table does not exist.
    pub columns: Vec<Column>,
    /// Whether a sync chose their types. Any others must hold each value as it is.
    pub is_created: bool,
}

impl Target<'_> {
    pub fn count(&self) -> Result<u64> {
        let inside = self.count_inside(&format!("FROM {}", self.system.name_of(&self.table)))?;
        inside.map_or_else(|| self.session.count(&self.table), Ok)
    }

    /// Has PostgreSQL or SQLite count the `rows` of a `FROM` clause.
    fn count_inside(&self, rows: &str) -> Result<Option<u64>> {
        let (session, select) = (self.session, format!("SELECT count(*) {rows}"));
        let count = session.query_inside(self.system, &self.table.database, &select)?;
        count
            .map(|(it, _)| {
                Ok(session
                    .query_row(&it.select("CAST(#1 AS BIGINT)").sql())?
                    .count(0))
            })
            .transpose()
    }

    fn stored(&self, column: &Column) -> Column {
        find(&self.columns, &column.name).unwrap_or(column).clone()
    }

    /// The first of `columns` whose values are worth listing to PostgreSQL.
    pub fn listed_column(&self, columns: &[Column]) -> Option<Column> {
        let is_exact = |it: &Column| it.is_integer() || ["VARCHAR", "UUID"].contains(&&*it.ty);
        let mut stored = columns.iter().map(|it| self.stored(it));
        stored
            .find(is_exact)
            .filter(|_| self.system == System::Postgres)
    }

    pub fn refill(&self, trickle: &Trickle, rows: &Query) -> Result<()> {
        self.session.execute(self.table.delete(true))?;
        self.insert(trickle, rows, trickle.rows)
    }

    fn insert(&self, trickle: &Trickle, rows: &Query, count: u64) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        for column in trickle.columns.iter().filter(|_| !self.is_created) {
            let stored = self.stored(column);
            let misfit = rows.filter(format!("NOT {}", fits(column, &stored)));
            let misfit = misfit
                .select(format!("CAST({} AS VARCHAR)", column.quoted()))
                .limit(1);
            if !stored.has_type_of(column)
                && let Some(value) = self.session.text(&misfit.sql())?
            {
                bail!(
                    "the target's column {} is {}, which cannot hold the {} value '{value:.100}'; change its \
                     type, or drop the table so that the sync creates it",
                    stored.name,
                    stored.ty,
                    column.ty
                );
            }
        }
        let insert = Statement::Insert(
            self.table.clone(),
            Some(names(&trickle.columns)),
            rows.clone(),
        );
        self.session
            .run(Step::Counted(vec![insert], count))
            .map(drop)
    }

    /// Returns false if it has deleted other rows than it meant to, so that all have to be written.
    ///
    /// Not every database can delete one of several equal rows. So without a key all that are alike
    /// go, and the Trickle gives back those that it still has.
    pub fn apply(&self, trickle: &Trickle, change: &StoredChange) -> Result<bool> {
        let (session, summary) = (self.session, &change.summary);
        let (mut added, mut count) = (trickle.collection().added_rows(change), summary.added);
        if summary.removed > 0 {
            let by = matched_by(trickle);
            let stored = Vec::from_iter(by.iter().map(|it| self.stored(it)));
            let cast = |it: &Column| format!("CAST(t.{} AS {})", it.quoted(), it.ty);
            let gone = change.rows.removed().alias("t").select(format!(
                "DISTINCT {}",
                list(stored.iter().map(|it| it.item(cast(it))))
            ));
            let (gone, mut expected) = (session.scratch(&gone)?, summary.removed);
            if trickle.key.is_empty() {
                let alike = all(stored
                    .iter()
                    .map(|it| format!("{} IS NOT DISTINCT FROM d.{}", cast(it), it.quoted())));
                let those = |rows: &Query, how| {
                    rows.against(how, &gone, &alike)
                        .select(names(&trickle.columns))
                };
                let rows = session.scratch(&Query::union_all([
                    those(&trickle.state(), Join::Semi),
                    those(&added, Join::Anti),
                ]))?;
                expected += rows.rows - summary.added;
                (added, count) = (rows.query(), rows.rows);
            }
            let mut known = by.clone();
            known.retain(|it| !summary.stats(it).has_null && gone.rows <= MAX_LISTED);
            if !self.delete(&gone, &stored, self.listed_column(&known), expected)? {
                return Ok(false);
            }
        }
        self.insert(trickle, &added, count).map(|()| true)
    }

    /// Deletes the rows that match `gone` in the columns `by`, and returns whether they were as many as `expected`.
    fn delete(
        &self,
        gone: &Query,
        by: &[Column],
        listed: Option<Column>,
        expected: u64,
    ) -> Result<bool> {
        let (session, mut conditions) = (self.session, vec![key_match(self.session, gone, by)?]);
        if let Some(column) = listed {
            let values = session.texts(
                &gone
                    .select(format!("DISTINCT CAST({} AS VARCHAR)", column.quoted()))
                    .sql(),
            )?;
            let is_listed = format!(
                "{} IN ({})",
                column.quoted(),
                list(values.iter().map(|it| literal(it)))
            );
            // The scanner would not use the index. Numbers and UUIDs are spelt alike on both sides.
            let rows = format!(
                "FROM {} WHERE {is_listed}",
                self.system.name_of(&self.table)
            );
            if by.len() == 1
                && !column.is_text()
                && let Some(count) = self.count_inside(&rows)?
            {
                session.execute_in_postgres(&self.table.database, &format!("DELETE {rows}"))?;
                return Ok(count == expected);
            }
            conditions.push(format!("t.{is_listed}"));
        }
        Ok(session.execute(self.table.delete_matches(gone, all(conditions)))? == expected)
    }
}

/// Its key, or else the columns that every database compares alike, if it has any.
fn matched_by(trickle: &Trickle) -> Vec<Column> {
    let mut plain = trickle.columns.to_vec();
    plain.retain(|it| !it.is_nested() && !["JSON", "INTERVAL", "GEOMETRY"].contains(&&*it.ty));
    [trickle.key_columns(), plain]
        .into_iter()
        .find(|it| !it.is_empty())
        .unwrap_or(trickle.columns.to_vec())
}
