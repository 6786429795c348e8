//! Takes in what was done to a Trickle's table by hand, and keeps the history of all other rows.
//!
//! The state at any time is the table less the later changes in the log. So an edit to a row that
//! the log has is logged too, and any other edit shows in the whole history.

use super::fields::Baseline;
use super::rewrite::{LOCK, rewrite};
use super::trickle::random;
use super::window::as_compared;
use super::{Catalog, Counts, Mode, Report, Strategy, Trickle};
use crate::collection::{Checksum, Executor, Freshness, refuse_duplicate_keys};
use crate::error::Result;
use crate::session::is_duckdb_1;
use crate::session::{Lap, Session};
use crate::sql::{
    Column, FRESHNESS, Join, Query, SEQUENCE, TableName, WEIGHT, find, list, names, query,
    same_columns, user_columns, zset,
};

impl Catalog {
    /// [`Trickle::adopt_edits`] as a run of its own, for a call at `f` that only reads `table`.
    /// The inlet's next `f` is still free to be earlier.
    pub fn adopt_edits(
        &mut self,
        session: &Session,
        table: &TableName,
        how: &str,
        f: Option<Freshness>,
    ) -> Result<()> {
        self.settle(session)?;
        let mut trickle = self.get(table).expect("it was examined").clone();
        let previous_f = trickle.latest_f();
        let f = f.unwrap_or(self.next_f()).max(previous_f.next().next());
        trickle.progress.next_token = (random()? >> 1).max(1);
        let reason = trickle.adopt_edits(session, how, previous_f, f)?;
        let unique = refuse_duplicate_keys(&trickle.state(), &trickle.key_columns());
        session.run_all(unique).map_err(|error| error.about(how))?;
        let report = Report {
            name: trickle.name.clone(),
            strategy: Strategy::Full,
            reason: Some(reason),
            counts: Counts::default(),
            previous_f: Some(previous_f),
            f: trickle.latest_f(),
            elapsed: Lap::total(&session.take_laps()),
            steps: vec![],
        };
        self.record(session, trickle, report)
    }
}

impl Trickle {
    /// Accounts for the table as it stands, between runs at `previous_f` and `f`. Its readers start
    /// afresh. Returns what to report; `how` it was altered is the start of that.
    pub(super) fn adopt_edits(
        &mut self,
        session: &Session,
        how: &str,
        previous_f: Freshness,
        f: Freshness,
    ) -> Result<String> {
        let (recorded, had_columns) = (self.checksum, self.columns.clone());
        let just_before = Freshness(f.0 - 1);
        let is_replaced = self.mode == Mode::Append && self.stamp_inserted_rows(session)?;
        let has_log = self.mode == Mode::Append || session.exists(&self.log())?;
        self.adopt_columns(session, has_log)?;
        // Others see the table as it was until we commit, and cannot write one that we replaced.
        self.baseline = is_replaced.then(Baseline::default);
        self.baseline = Some(self.baseline());
        self.doubt = None;
        self.progress.sever(how);
        let mut logged = Checksum::default();
        if !has_log || (self.mode == Mode::Merge && self.is_unlogged) {
            self.create_log(session, &self.log())?;
            (self.floor_f, self.trimmed) = (self.f, false);
        } else if self.mode == Mode::Merge {
            logged = self.log_edits(session, previous_f, f)?;
        }
        self.edits
            .retain(|edit| *edit > self.floor_f && *edit <= previous_f);
        let is_between = just_before > previous_f;
        self.edits.push(if is_between { just_before } else { f });
        self.create_readers(session, true)?;
        let is_logged = self.checksum.minus(logged) == recorded || self.is_unlogged;
        Ok(match has_log {
            false => format!("{how}, so its history starts again"),
            true if is_logged || !same_columns(&had_columns, &self.columns) => how.into(),
            true => {
                format!("{how}; where the old row was never logged, its history shows the new one")
            }
        })
    }

    /// Readers find new rows by their freshness, so none may lie ahead or lack one. Nor may a
    /// replay of the last write take them for its own. Returns whether that replaced the table.
    fn stamp_inserted_rows(&self, session: &Session) -> Result<bool> {
        let (table, last) = (self.table(), self.progress.changed_f);
        if find(&session.columns(&table)?, FRESHNESS).is_none() {
            bail!("its column {FRESHNESS} was removed by hand; trickle_drop it and load it again");
        }
        let (stamp, last) = (Freshness(last.0 - 1).sql(), last.sql());
        let is_unstamped = format!("{FRESHNESS} IS NULL OR {FRESHNESS} > {last}");
        if !session.has_rows(table.rows().filter(&is_unstamped))? {
            return Ok(false);
        }
        if !self.is_plain(session)? {
            let update = format!("UPDATE {table} SET {FRESHNESS} = {stamp} WHERE {is_unstamped}");
            return session.execute(update).map(|_| false);
        }
        // An UPDATE would hold back checkpoints, and on DuckDB 1.5 a change of columns.
        let stamped = query!(
            "SELECT * EXCLUDE ({LOCK}) REPLACE (CASE WHEN {is_unstamped} THEN {stamp} \
             ELSE {FRESHNESS} END AS {FRESHNESS}) FROM {table}"
        );
        Baseline::measure(session, &table)?.exclude_writers(session, &table)?;
        rewrite(session, &table, &stamped)?;
        self.mark_table(session).map(|()| true)
    }

    /// Gives the record and the logs the table's columns. A view's table gets its own back.
    fn adopt_columns(&mut self, session: &Session, has_log: bool) -> Result<()> {
        let table = self.table();
        let mut columns = user_columns(session.columns(&table)?);
        let is_same = same_columns(&columns, &self.columns);
        let mut totals = session.measure(&table.rows(), &columns)?;
        // Only its values tell a renamed column from one that was put in another's place.
        let is_renamed =
            !is_same && totals == (self.rows, self.checksum) && columns.len() == self.columns.len();
        if self.view.is_some() && !is_same {
            if is_renamed {
                rename_columns(session, &table, &columns, &self.columns)?;
            }
            columns = self.columns.to_vec();
            self.reshape_table(session, &columns)?;
            totals = session.measure(&table.rows(), &columns)?;
        } else if is_renamed {
            for log in self.logs().iter().chain(&self.feed_tables()) {
                rename_columns(session, log, &self.columns, &columns)?;
            }
            let (by, sequence) = (&mut self.cluster.by, &mut self.feed.sequence_by);
            for name in self.key.iter_mut().chain(by).chain(sequence) {
                let mut pairs = self.columns.iter().zip(&columns);
                if let Some((_, new)) = pairs.find(|it| it.0.name.eq_ignore_ascii_case(name)) {
                    name.clone_from(&new.name);
                }
            }
        }
        self.key.retain(|name| find(&columns, name).is_some());
        self.columns = columns.into();
        (self.rows, self.checksum) = totals;
        if !is_same && has_log {
            self.reshape_logs(session)?;
        }
        Ok(())
    }

    /// Logs what the table has or lacks against the log's account of it, and returns the checksum
    /// of that.
    fn log_edits(
        &mut self,
        session: &Session,
        previous_f: Freshness,
        f: Freshness,
    ) -> Result<Checksum> {
        let (table, log) = (self.table(), self.log());
        // A zero whose sign a checkpoint flipped would pass for an edit.
        let columns = &match is_duckdb_1() {
            true => as_compared(self, &self.columns),
            false => self.columns.to_vec(),
        };
        // An edit that a view took in at a later freshness than this run's is logged again.
        let after = |f: Freshness| format!("{FRESHNESS} > {}", f.sql());
        session.execute(log.delete(after(previous_f)))?;
        let (history, names) = (log.rows().filter(after(self.floor_f)), names(columns));
        let partition = zset::partition(&self.columns, columns);
        // A row must be there at least as often as any of its last changes add up to.
        let sum = sql!("sum({WEIGHT}) OVER (PARTITION BY {partition} ORDER BY {FRESHNESS} DESC)");
        let sums = history.select(format!("{names}, CAST({sum} AS BIGINT) AS {WEIGHT}"));
        let owed = sums.group_by(
            list(zset::identity(columns)),
            sql!("{names}, max({WEIGHT}) AS {WEIGHT}"),
        );
        let owed = session.scratch(&owed.having(sql!("max({WEIGHT}) > 0")))?;
        let key = self.key_columns();
        let same = match key.is_empty() {
            true => zset::same_row(columns, "t", "d"),
            false => zset::same_key(&key, "t", "d"),
        };
        let held = table.rows().against(Join::Semi, &history, &same);
        let excess = Query::sum(columns, [held.weighted(columns, 1), owed.negated(columns)]);
        // A bag may have had more copies from the start.
        let lacking = key.is_empty().then(|| excess.removed());
        let edits = session.scratch(&lacking.unwrap_or(excess))?;
        // Only an edit to a row of this freshness is part of what a replay takes back.
        let (now, just_before) = (f.sql(), Freshness(f.0 - 1));
        session.execute(log.insert(&edits.alias("t").select(format!(
"{names}, {WEIGHT}, CASE WHEN EXISTS (FROM {history} AS d WHERE {FRESHNESS} = {now} AND {same}) \
             THEN {now} ELSE {} END AS {FRESHNESS}, {} AS {SEQUENCE}",
just_before.sql(), self.progress.sequence))))?;
        self.progress.changed_f = previous_f.max(just_before);
        session.checksum(&edits, &self.columns)
    }
}

/// Gives each column of `table` that is among `from` the name at its place in `to`.
fn rename_columns(
    session: &Session,
    table: &TableName,
    from: &[Column],
    to: &[Column],
) -> Result<()> {
    let Some(shape) = session.shape(table)? else {
        return Ok(());
    };
    let (mut away, mut back) = (vec![], vec![]);
    for (at, (old, new)) in from.iter().zip(to).enumerate() {
        if old.name != new.name && find(&shape.columns, &old.name).is_some() {
            // Two may have traded names.
            let passing = format!("_duckstring_{at}");
            away.push((old.quoted(), passing.clone()));
            back.push((passing, new.quoted()));
        }
    }
    for (old, new) in [away, back].concat() {
        session.execute(format!("ALTER TABLE {table} RENAME {old} TO {new}"))?;
    }
    Ok(())
}
