//! Notices what was done to a Trickle behind our back.

use super::fields::Invalidated;
use super::window::History;
use super::{Mode, Trickle};
use crate::collection::{Checksum, Executor, duplicate_key};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{FRESHNESS, find, same_columns, user_columns, zset};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Intact,
    /// Its table is gone, or another stands in its place.
    Missing,
    /// How, as a clause: "its columns were altered by hand".
    Altered(String),
}

impl Trickle {
    /// Looks at the catalog only, so it runs no SQL and does not notice edited rows.
    pub fn check(&self, session: &Session) -> Result<Health> {
        let shape = session.shape(&self.table())?;
        let Some(shape) = shape.filter(|it| it.is_marked && !self.is_lost) else {
            return Ok(Health::Missing);
        };
        let unstamped = self.mode == Mode::Append && find(&shape.columns, FRESHNESS).is_none();
        let how = if unstamped || !same_columns(&user_columns(shape.columns), &self.columns) {
            "its columns were altered by hand"
        } else if self.mode == Mode::Merge && !session.exists(&self.log())? {
            "its changelog was dropped by hand"
        } else if self.doubt == Some(Invalidated::Rows) {
            "an export changed some of its values"
        } else {
            return Ok(Health::Intact);
        };
        Ok(Health::Altered(how.into()))
    }

    /// Notices any row edited by hand, by reading the whole table.
    pub fn check_contents(&self, session: &Session) -> Result<Health> {
        let (checksum, table) = (self.checksum_sql(), self.table());
        let row = session.query_row(&sql!("SELECT count(*), {checksum} FROM {table}"))?;
        Ok(self.judge((row.count(0), Checksum::read(&row, 1))))
    }

    /// A row's fingerprint; 1 for an appended row with a freshness that no run can have given it.
    /// With 0, such a row could stand in for one that was deleted from a sealed row group.
    pub(super) fn digest_sql(&self) -> String {
        let fingerprint = zset::fingerprint(&self.columns);
        match self.mode {
            Mode::Merge => fingerprint,
            Mode::Append => format!(
                "CASE WHEN {FRESHNESS} <= {} THEN {fingerprint} ELSE 1 END",
                self.progress.changed_f.sql()
            ),
        }
    }

    pub(super) fn checksum_sql(&self) -> String {
        format!("_duckstring_checksum({}, 1)", self.digest_sql())
    }

    /// Given the number of rows in its table, and their checksum.
    pub(super) fn judge(&self, (rows, checksum): (u64, Checksum)) -> Health {
        if rows != self.rows {
            Health::Altered(format!(
                "its rows were changed by hand (the table has {rows}, its history accounts for {})",
                self.rows
            ))
        } else if checksum != self.checksum {
            Health::Altered("its rows were changed by hand".into())
        } else {
            Health::Intact
        }
    }

    /// What is wrong with the table or its changelog, if anything.
    pub fn verify(&self, session: &Session) -> Result<Option<String>> {
        for check in [Self::check, Self::check_contents] {
            match check(self, session)? {
                Health::Intact => {}
                Health::Missing => return Ok(Some("its table was dropped or replaced".into())),
                Health::Altered(how) => return Ok(Some(how)),
            }
        }
        let repeated = duplicate_key(&self.state(), &self.key_columns());
        if !self.key.is_empty()
            && let Some(row) = session.ask(&repeated.limit(1))?
        {
            let key = row.str(0);
            return Ok(Some(format!("it has the duplicate key {key}")));
        }
        if self.mode == Mode::Merge {
            let first = History::direct(self).touched_state(&self.floor_f.sql());
            if session.count(first.removed())? > 0 {
                return Ok(Some("its changelog adds rows that the table lacks".into()));
            }
        }
        Ok(None)
    }
}
