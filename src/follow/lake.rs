//! Follows a DuckLake table by its snapshots.

use super::bookmark::{self, Start};
use super::{Pull, require_key};
use crate::error::Result;
use crate::inlet::{Inlet, Request, Source};
use crate::source::{Lake, LakeChanges};
use crate::sql::{Column, Query, TableName};
use crate::store::{Outcome, Snapshot, Strategy, Writer};

pub fn pull(
    pull: &Pull,
    writer: &mut Writer,
    request: &Request,
    table: &TableName,
) -> Result<Outcome> {
    let session = pull.session;
    if request.inlet == Inlet::Append {
        require_key(writer, "mode := 'append'")?;
    }
    let (lake, columns) = (Lake { session, table }, session.describe(&table.rows())?);
    let start = bookmark::start::<Snapshot>(pull, writer, &columns);
    let now = lake.snapshot(match &start {
        Start::At(from) => Some(from),
        Start::Afresh(_) => None,
    })?;
    let start = match start {
        Start::At(from) => lake
            .changes([&from, &now], &columns, None)?
            .map_or_else(Start::Afresh, |it| Start::At((from, it))),
        Start::Afresh(reason) => Start::Afresh(reason),
    };
    let (from, outcome) = match start {
        Start::Afresh(reason) => {
            request.take(session, writer, Source::Relation(table.rows()))?;
            let reason = (!writer.is_first_run()).then(|| reason.into());
            (None, (Strategy::Full, reason))
        }
        Start::At((from, _)) if from == now && !writer.is_replay() => {
            (Some(from), (Strategy::Skipped, None))
        }
        Start::At((from, changes)) => {
            let (inlet, rows) = for_inlet(&changes, request.inlet, &columns);
            let source = Source::Relation(rows);
            request.with(inlet).take(session, writer, source)?;
            (Some(from), (Strategy::Incremental, None))
        }
    };
    bookmark::leave(pull, writer, &columns, from, now);
    Ok(outcome)
}

/// The inlet and its rows that bring up to date what the inlet `whole` wrote.
fn for_inlet(changes: &LakeChanges, whole: Inlet, columns: &[Column]) -> (Inlet, Query) {
    let (came, went) = (&changes.came.0, &changes.went.0);
    match whole {
        Inlet::Merge => (Inlet::Apply, came.minus(went, columns)),
        Inlet::Append => (whole, came.minus(went, columns).expanded(columns)),
        _ => (whole, came.clone()),
    }
}
