//! The reports of past runs, and the record of those that failed.

use std::collections::HashMap;
use std::time::Duration;

use super::catalog::RUNS_KEPT;
use super::names::hidden;
use super::{Catalog, Counts, Report, Strategy, Trickle};
use crate::collection::Freshness;
use crate::error::{Cause, Error, Result};
use crate::session::Session;
use crate::sql::{TableName, literal};

/// By id, and oldest first.
type Runs = HashMap<String, Vec<Report>>;

impl Catalog {
    /// The reports of the recent runs of the Trickle `id`, or of all.
    pub fn runs(&self, session: &Session, id: Option<&str>) -> Result<Runs> {
        self.latest(
            session,
            id,
            qualified!(r#"contains(run, '"strategy":"failed"')"#),
            RUNS_KEPT,
        )
    }

    /// The same, but only `count` of each strategy.
    pub fn runs_by_strategy(
        &self,
        session: &Session,
        id: Option<&str>,
        count: usize,
    ) -> Result<Runs> {
        self.latest(
            session,
            id,
            qualified!(r#"regexp_extract(run, '"strategy":"[a-z]+"')"#),
            count,
        )
    }

    fn latest(
        &self,
        session: &Session,
        id: Option<&str>,
        kind: &str,
        count: usize,
    ) -> Result<Runs> {
        let mut found = Runs::new();
        if self.trickles().is_empty() {
            return Ok(found);
        }
        let [catalog, runs] = ["catalog", "runs"].map(|name| hidden(self.database(), name));
        let rows = session.query(&sql!(
            "SELECT id, run FROM (SELECT serial, id, run FROM {catalog} \
             UNION ALL SELECT serial, id, run FROM {runs}) WHERE run IS NOT NULL AND id = {} \
             QUALIFY row_number() OVER (PARTITION BY id, {kind} ORDER BY serial DESC) <= {count} \
             ORDER BY serial",
            id.map_or("id".into(), literal)
        ))?;
        for row in rows {
            found
                .entry(row.str(0).into())
                .or_default()
                .extend(serde_json::from_str(row.str(1)).ok());
        }
        Ok(found)
    }

    /// Those of one Trickle that succeeded.
    pub fn history(&self, session: &Session, id: &str) -> Result<Vec<Report>> {
        let mut runs = self.runs(session, Some(id))?.remove(id).unwrap_or_default();
        runs.retain(|run| run.strategy != Strategy::Failed);
        Ok(runs)
    }

    /// Records that a call at `f`, whose transaction is over, has failed for the Trickle at `table`.
    /// The error itself matters more than any in recording it.
    pub fn record_failure(
        session: &Session,
        table: &TableName,
        f: Option<Freshness>,
        error: &Error,
    ) {
        if error.is_the_runs(session) {
            let record = || {
                let mut catalog = Self::load(session, &table.database)?;
                let Some(trickle) = catalog.get_live(session, table)?.cloned() else {
                    return Ok(());
                };
                catalog.note_failure(session, &trickle, f, error.message.clone())?;
                catalog.flush(session)
            };
            session.write(record).ok();
        }
    }
}

impl Error {
    /// Whether a run has failed, and not just been stopped or refused for its caller's sake.
    pub fn is_the_runs(&self, session: &Session) -> bool {
        self.cause != Cause::Caller && !session.is_interrupted()
    }
}

impl Trickle {
    pub(super) fn failed_run(&self, f: Freshness, reason: String) -> Report {
        Report {
            name: self.name.clone(),
            strategy: Strategy::Failed,
            reason: Some(reason),
            counts: Counts::default(),
            previous_f: Some(self.f),
            f,
            elapsed: Duration::ZERO,
            steps: vec![],
        }
    }
}
