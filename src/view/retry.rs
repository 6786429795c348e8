//! Which failures of a view's run are met by running it another way.

use super::definition::StrategyOption;
use super::job::Job;
use crate::delta::Work;
use crate::error::{Cause, Error};
use crate::ir::SourceId;
use crate::session::Session;
use crate::sql::{Query, TableName};
use crate::store::{lost_signs, may_lose_signs};

/// What failed for a view in an earlier attempt of this call, with DuckDB's message.
pub type Failures = Vec<(TableName, Failed, String)>;

/// DuckDB may evaluate an expression of ours on a row that the user's own query never gets to. If
/// the next way succeeds, that was so; if not, its error is the user's.
#[derive(Clone, Copy, PartialEq)]
pub enum Failed {
    /// Its mirrors leave out the columns that only other views read, where the bad value may be.
    Reading,
    /// Its stages are computed whole instead.
    Maintaining,
    /// The query is run as it is written instead, until the view is defined again.
    Computing,
    /// No other way is left. It stays as it is, and the call ends unless it is to go on.
    Wholly,
    /// The same for the removal of its expired rows.
    Expiring,
    /// Its expired rows stay, since a view has shown that it needs them.
    Waiting,
}

impl Failed {
    pub fn has_another_way(self) -> bool {
        matches!(self, Self::Reading | Self::Maintaining | Self::Computing)
    }
    pub fn is_fatal(self) -> bool {
        matches!(self, Self::Wholly | Self::Expiring)
    }
}

/// Notes a source's failure to be read, unless it has failed before.
pub fn note_unread(failures: &mut Failures, table: &TableName, error: Error) -> Error {
    let is_known = |(view, what, _): &(_, _, _)| view == table && *what == Failed::Reading;
    if error.cause == Cause::Value && !failures.iter().any(is_known) {
        failures.push((table.clone(), Failed::Reading, String::new()));
    }
    error
}

/// Notes a failure that another way of running the view may avoid, if the caller allows one.
pub fn note_failure(
    session: &Session,
    failures: &mut Failures,
    table: &TableName,
    job: &Job,
    strategy: StrategyOption,
    error: Error,
) -> Error {
    let mut message = error.message.lines().next().unwrap_or_default().to_string();
    let failed = match job.choice.work {
        Some(Work::Maintain(..))
            if error.cause == Cause::Unmatched && may_have_lost_signs(session, table, job) =>
        {
            message = lost_signs("what it keeps");
            Failed::Maintaining
        }
        _ if job.compiled.is_as_written || !error.is_refusal() => return error,
        Some(Work::AsWritten(ref rows)) if *rows == Query::text(&job.compiled.whole) => {
            return error;
        }
        Some(Work::Maintain(..)) => Failed::Maintaining,
        _ => Failed::Computing,
    };
    if strategy == StrategyOption::Incremental {
        let hint = "if the query runs by itself, strategy := 'auto' recomputes it";
        return error!("{}; {hint}", error.message);
    }
    failures.push((table.clone(), failed, message));
    error
}

/// A large write is compressed at once, before its zeros can be noted.
fn may_have_lost_signs(session: &Session, table: &TableName, job: &Job) -> bool {
    let plan = &job.compiled.plan;
    let stored = plan.stages.iter().flat_map(|it| &it.rel.columns);
    let stored = stored.map(|it| plan.symbols.column(*it));
    let read = (0..plan.symbols.sources.len()).flat_map(|at| plan.columns_read(SourceId(at)));
    let columns = Vec::from_iter(stored.chain(read).chain(plan.columns.clone()));
    may_lose_signs(session, &table.database, &columns).unwrap_or(false)
}
