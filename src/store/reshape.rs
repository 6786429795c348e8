//! Gives a Trickle's table and its logs other columns.

use super::rewrite::rewrite;
use super::{Mode, Trickle};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query, TableName, find, is_reserved, list};

impl Trickle {
    /// Writes the table anew with these `columns`, whatever that loses.
    pub(super) fn reshape_table(&self, session: &Session, columns: &[Column]) -> Result<()> {
        let is_derived = self.view.is_some() && self.mode == Mode::Merge;
        let cast = if is_derived { "TRY_CAST" } else { "CAST" };
        let select = recast(session, &self.table(), columns, cast)?;
        self.exclude_writers(session)?;
        rewrite(session, &self.table(), &select)?;
        self.mark_table(session)
    }

    /// Gives its logs the columns that its record has.
    pub(super) fn reshape_logs(&self, session: &Session) -> Result<()> {
        for log in self.logs() {
            if session.exists(&log)? {
                let rows = recast(session, &log, &self.columns, "TRY_CAST")?;
                self.fill_log(session, &log, &rows)?;
            }
        }
        Ok(())
    }
}

/// Selects `columns` from `table`, NULL where it lacks one, and then its reserved columns.
pub(super) fn recast(
    session: &Session,
    table: &TableName,
    columns: &[Column],
    cast: &str,
) -> Result<Query> {
    let stored = session.columns(table)?;
    Ok(recast_rows(&table.rows(), &stored, columns, cast))
}

/// The same for `rows` that have the columns `stored`.
pub(super) fn recast_rows(
    rows: &Query,
    stored: &[Column],
    columns: &[Column],
    cast: &str,
) -> Query {
    let values = columns.iter().map(|column| {
        let (name, ty) = (column.quoted(), &column.ty);
        match find(stored, &column.name) {
            None => format!("CAST(NULL AS {ty}) AS {name}"),
            Some(old) if old.has_type_of(column) => format!("{name} AS {name}"),
            Some(old) => format!("{} AS {name}", old.cast(cast, &name, column)),
        }
    });
    let reserved = stored.iter().filter(|c| is_reserved(&c.name));
    let items = values.chain(reserved.map(Column::quoted));
    rows.select(list(items))
}
