//! Bounds changelogs and droplogs. The run at the Trickle's last `f` always stays, for replays.

use super::fields::Retention;
use super::{Mode, Trickle};
use crate::collection::Freshness;
use crate::error::Result;
use crate::session::Session;
use crate::sql::{FRESHNESS, SEQUENCE, any, literal};

impl Trickle {
    pub(super) fn trim(&mut self, session: &Session) -> Result<()> {
        if self.retention == Retention::default() {
            return Ok(());
        }
        // What is kept for views from before the floor goes with the run at the floor.
        let floored = sql!("greatest({FRESHNESS}, {})", self.floor_f.sql());
        let (log, f, sequence) = match self.mode {
            Mode::Merge => (self.log(), &*floored, SEQUENCE),
            Mode::Append if self.dropped_f.is_some() => (self.droplog(), FRESHNESS, "0"),
            Mode::Append => return Ok(()),
        };
        let mut entries = format!("SELECT {f} AS f, {sequence} AS sequence FROM {log}");
        if self.mode == Mode::Merge && !self.trimmed {
            entries += &format!(" UNION ALL SELECT {}, 0", self.floor_f.sql());
        }
        let now = self.f.sql();
        let Retention { time, runs } = &self.retention;
        let time = time.iter().map(|time| literal(time));
        let too_old = time.map(|time| format!("f < {now} - CAST({time} AS INTERVAL)"));
        let too_many = runs.iter().map(|runs| format!("age > {runs}"));
        let last = session.query_row(&sql!(
            "SELECT max(f), max(sequence) FROM (SELECT f, \
             max(sequence) AS sequence, \
             row_number() OVER (ORDER BY f DESC) AS age FROM ({entries}) GROUP BY f) \
             WHERE f < {now} AND ({})",
            any(too_old.chain(too_many))
        ))?;
        let Some(cut) = last.int(0).map(Freshness) else {
            return Ok(());
        };
        session.execute(log.delete(format!("{FRESHNESS} <= {}", cut.sql())))?;
        if self.mode == Mode::Merge {
            (self.floor_f, self.trimmed) = (cut, true);
            let reason = "retention has removed changes that were not yet read";
            self.progress.bar(last.count(1), reason);
        }
        Ok(())
    }
}
