//! Notices when DuckDB 1.5 has changed the sign of a zero in a log, a mirror or a stage.
//!
//! It compresses a `0.0` and a `-0.0` that lie next to each other in a file as one value. No choice
//! of compression prevents that, since a segment of nothing but zeros is always a constant.

use super::fields::NegativeZeros;
use super::storage::Storage;
use super::{Mode, Trickle};
use crate::collection::{Checksum, Executor, Position};
use crate::error::Result;
use crate::session::{Session, is_duckdb_1};
use crate::sql::{Column, TableName, join};

/// Whether a table of `database` with these `columns` may not keep what is written to it.
pub fn may_lose_signs(session: &Session, database: &str, columns: &[Column]) -> Result<bool> {
    Ok(is_duckdb_1()
        && !session.is_recording()
        && columns.iter().any(Column::holds_floats)
        && !matches!(Storage::of(session, database)?, Storage::Memory))
}

pub fn lost_signs(place: &str) -> String {
    format!("DuckDB 1.5 may have changed the sign of a zero in {place}")
}

impl NegativeZeros {
    /// For tables that were just written.
    pub fn note(session: &Session, tables: &[TableName]) -> Result<Self> {
        let mut at_risk = vec![];
        for table in tables.iter().filter(|_| is_duckdb_1()) {
            let columns = session.shape(table)?.map(|it| it.columns);
            if may_lose_signs(session, &table.database, &columns.unwrap_or_default())? {
                at_risk.push(table.clone());
            }
        }
        Self::find(session, &at_risk)
    }

    pub fn are_still_in(self, session: &Session, tables: &[TableName]) -> Result<bool> {
        Ok(self.is_none() || session.is_recording() || Self::find(session, tables)? == self)
    }

    fn find(session: &Session, tables: &[TableName]) -> Result<Self> {
        let mut sum = Checksum::default();
        for table in tables {
            let columns = session.shape(table)?.map_or(vec![], |it| it.columns);
            // A scan for each column, so that it skips the row groups that have no zero.
            for name in columns
                .iter()
                .filter(|it| it.is_float())
                .map(Column::quoted)
            {
                let rows = table.rows().filter(sql!("{name} = 0 AND signbit({name})"));
                let totals = session.ask(&Checksum::totals(&rows, &columns, "1"))?;
                sum.add(totals.map(|it| Checksum::read(&it, 1)).unwrap_or_default());
            }
        }
        Ok(Self(sum))
    }
}

impl Trickle {
    /// What a reader of `columns` keeps for [`Self::has_logged_since`].
    pub fn checksum_for(&self, session: &Session, columns: &[Column]) -> Result<Option<Checksum>> {
        let is_needed =
            self.mode == Mode::Merge && may_lose_signs(session, &self.database, columns)?;
        Ok(is_needed.then_some(self.checksum))
    }

    /// Whether the zeros in `columns` of the log are as they were written since `then`, when the
    /// table had that `checksum`.
    pub fn has_logged_since(
        &self,
        session: &Session,
        (then, checksum): (&Position, Checksum),
        columns: &[Column],
    ) -> Result<bool> {
        let floats = Vec::from_iter(columns.iter().filter(|it| it.holds_floats()));
        // Rows that expire are not logged.
        let is_expiry = self.expiries.latest.iter().any(|it| it.0 == *then);
        if floats.is_empty() || is_expiry || session.is_recording() {
            return Ok(true);
        }
        let may_be_zero = floats.iter().map(|it| match it.is_float() {
            true => format!("{} = 0", it.quoted()),
            false => sql!("contains(CAST({} AS VARCHAR), '0.0')", it.quoted()),
        });
        let logged = self.written_since(then);
        Ok(!session.has_rows(logged.filter(join(may_be_zero, " OR ")))?
            || session.checksum(&logged, &self.columns)? == self.checksum.minus(checksum))
    }
}
