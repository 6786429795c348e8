//! Notices what was done to a Trickle behind our back.

use super::import::Doubt;
use super::table::{Checksum, Table, same_columns};
use super::window::History;
use super::{Mode, Trickle};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{FRESHNESS, WEIGHT, find, user_columns};

/// DuckDB's time to plan a union grows faster than its length.
const AUDITS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Intact,
    /// Its table is gone, or another stands in its place.
    Missing,
    /// How, as a clause: "its columns were altered by hand".
    Altered(String),
}

/// The sizes up to which a table is read whole, or only counted, to notice edits by hand.
#[derive(Clone, Copy)]
pub struct Audit {
    pub checksummed_rows: u64,
    pub counted_rows: u64,
}

impl Trickle {
    /// Looks at the catalog only, so it runs no SQL and does not notice edited rows.
    pub fn check(&self, session: &Session) -> Result<Health> {
        let Some(shape) = session
            .shape(&self.table())?
            .filter(|shape| shape.is_marked && !self.is_lost)
        else {
            return Ok(Health::Missing);
        };
        let unstamped = self.mode == Mode::Append && find(&shape.columns, FRESHNESS).is_none();
        if unstamped || !same_columns(&user_columns(shape.columns), &self.columns) {
            return Ok(Health::Altered("its columns were altered by hand".into()));
        }
        if self.mode == Mode::Merge && session.kind_of(&self.log())?.is_none() {
            return Ok(Health::Altered("its changelog was dropped by hand".into()));
        }
        if self.doubt == Some(Doubt::Rows) {
            return Ok(Health::Altered(
                "an export changed some of its values".into(),
            ));
        }
        Ok(Health::Intact)
    }

    /// Looks for rows edited by hand. Counting takes up to 2 ms per million rows.
    pub fn audit(&self, session: &Session, audit: Audit) -> Result<Health> {
        Ok(Self::audit_all(session, &[self], audit)?.remove(0))
    }

    /// [`Self::audit`] for each, in few statements.
    pub fn audit_all(session: &Session, trickles: &[&Self], audit: Audit) -> Result<Vec<Health>> {
        let measure = |(at, trickle): (usize, &&Self)| {
            let checksum = match trickle.rows {
                rows if rows <= audit.checksummed_rows => {
                    format!(
                        "_duckstring_checksum({}, 1)",
                        trickle.stored(session).fingerprint()
                    )
                }
                rows if rows <= audit.counted_rows => "NULL".into(),
                _ => return None,
            };
            Some(format!(
                "SELECT {at}, count(*), {checksum} FROM {}",
                trickle.table()
            ))
        };
        let measures = Vec::from_iter(trickles.iter().enumerate().filter_map(measure));
        let mut healths = vec![Health::Intact; trickles.len()];
        for measures in measures.chunks(AUDITS_AT_ONCE) {
            for row in session.query(&measures.join(" UNION ALL "))? {
                let (at, rows) = (row.count(0) as usize, row.count(1));
                let trickle = trickles[at];
                let differs = trickle.rows <= audit.checksummed_rows
                    && Checksum::read(&row, 2) != trickle.checksum;
                healths[at] = match rows == trickle.rows && differs {
                    true => Health::Altered("its rows were changed by hand".into()),
                    false => trickle.judge_row_count(rows),
                };
            }
        }
        Ok(healths)
    }

    /// Notices any row edited by hand, by reading the whole table.
    pub fn check_contents(&self, session: &Session) -> Result<Health> {
        let whole = Audit {
            checksummed_rows: u64::MAX,
            counted_rows: u64::MAX,
        };
        self.audit(session, whole)
    }

    fn judge_row_count(&self, rows: u64) -> Health {
        if rows == self.rows {
            return Health::Intact;
        }
        Health::Altered(format!(
            "its rows were changed by hand (the table has {rows}, its history accounts for {})",
            self.rows
        ))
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
        if let Some(key) = self.stored(session).duplicate_key()? {
            return Ok(Some(format!("it has the duplicate key {key}")));
        }
        if self.mode == Mode::Merge {
            let first = History::direct(self).touched_state(&self.floor_f.sql());
            let owed = format!("SELECT count(*) FROM ({first}) WHERE {WEIGHT} < 0");
            if session.query_row(&owed)?.count(0) > 0 {
                return Ok(Some("its changelog adds rows that the table lacks".into()));
            }
        }
        Ok(None)
    }

    pub(super) fn stored<'a>(&self, session: &'a Session) -> Table<'a> {
        Table::new(session, &self.table().to_string(), &self.columns, &self.key)
    }
}
