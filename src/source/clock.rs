//! The clock as a source. Its one row is a plan's readings, and it has changed when any of them has.

use super::status::{Source, Status};
use crate::collection::Freshness;
use crate::error::{Result, unless_refused};
use crate::ir::{self, Expr, Moment, Moved, Tick};
use crate::session::Session;
use crate::sql::{Column, Query, list, literal};
use crate::store::SourceRecord;

/// The functions that give a TIMESTAMPTZ, whose text depends on the calendar.
const INSTANTS: [&str; 4] = [
    "now",
    "current_timestamp",
    "get_current_timestamp",
    "transaction_timestamp",
];

pub(super) struct Clock<'a> {
    session: &'a Session,
    source: &'a ir::Source,
    readings: Vec<Expr>,
    now: Moment,
}

impl<'a> Clock<'a> {
    /// DuckDB's clock stands still within a transaction, so every statement of the run sees this.
    pub fn read(session: &'a Session, source: &'a ir::Source, readings: Vec<Expr>) -> Result<Self> {
        let terms = Vec::from_iter(readings.iter().flat_map(Expr::clock_terms));
        let is_instant = |name: &str| INSTANTS.contains(&name.trim_end_matches("()"));
        let items = terms.iter().map(|(name, term)| match is_instant(name) {
            true => format!("{term}, ''"),
            false => sql!("CAST({term} AS VARCHAR), typeof({term})"),
        });
        let mut now = Moment::new();
        if !terms.is_empty() {
            let row = session.query_row(&format!("SELECT {}", list(items)))?;
            for (at, (name, _)) in terms.iter().enumerate() {
                let [value, ty] = [0, 1].map(|next| row.str(2 * at + next));
                let value = match row.int(2 * at) {
                    Some(micros) => format!("({})", Freshness(micros).sql()),
                    None => format!("CAST({} AS {ty})", literal(value)),
                };
                now.insert(name.to_string(), value);
            }
        }
        Ok(Self {
            session,
            source,
            readings,
            now,
        })
    }

    /// Those of `readings` that were otherwise `before`. One that fails, which a query may never
    /// get to, counts as moved.
    fn moved(&self, readings: &[Expr], before: &Moment) -> Result<Vec<Moved>> {
        let items = readings.iter().map(|reading| {
            let (old, new) = (reading.at(before), reading.at(&self.now));
            sql!(
                "_duckstring_fingerprint({old}) <> _duckstring_fingerprint({new}), \
                 {old} IS NULL OR {new} IS NULL, typeof({new})"
            )
        });
        let select = format!("SELECT {}", list(items));
        let row = unless_refused(self.session.probe_query(&select))?.and_then(|mut it| it.pop());
        if row.is_none() && readings.len() > 1 {
            let each = readings.chunks(1).map(|it| self.moved(it, before));
            return Ok(each.collect::<Result<Vec<_>>>()?.concat());
        }
        let is_gregorian = (self.session.settings().get("Calendar"))
            .is_none_or(|calendar| calendar.eq_ignore_ascii_case("gregorian"));
        let moved = readings.iter().enumerate().filter_map(|(at, reading)| {
            let is = |next| row.iter().all(|row| row.bool(3 * at + next) != Some(false));
            let ty = row.as_ref().map_or("", |row| row.str(3 * at + 2));
            let is_temporal = ["DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"].contains(&ty);
            is(0).then(|| Moved {
                reading: reading.clone(),
                is_bound: !is(1) && !Column::new("", ty).is_nested(),
                temporal_type: (is_temporal && is_gregorian).then(|| ty.into()),
            })
        });
        Ok(moved.collect())
    }
}

impl Source for Clock<'_> {
    fn state(&self) -> Query {
        Query::relation(&self.source.relation)
    }

    fn record(&self, record: &mut SourceRecord) -> Result<()> {
        record.clock = Some(self.now.clone());
        Ok(())
    }

    fn change_since(&self, read: &[&SourceRecord]) -> Result<Status> {
        let mut moments = read.iter().flat_map(|it| &it.clock);
        let before = moments.find(|then| self.now.keys().all(|it| then.contains_key(it)));
        let tick = match before {
            _ if self.now.is_empty() || before == Some(&self.now) => return Ok(Status::Unchanged),
            None => {
                return Ok(Status::Replaced(
                    "its last run did not record the clock".into(),
                ));
            }
            Some(before) => Tick {
                moved: self.moved(&self.readings, before)?,
                before: before.clone(),
            },
        };
        Ok(if tick.moved.is_empty() {
            Status::Unchanged
        } else {
            Status::Ticked(tick)
        })
    }
}
