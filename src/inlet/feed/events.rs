//! Writes a batch of events.
//!
//! A key's events, its stored row and its remembered deletions compete, and the highest sequence
//! wins. A maximum does not depend on order, batching or repetition.

use super::sequence::{self, KNOWN};
use super::truncation::Truncation;
use super::unchanged::{self, Markers};
use crate::collection::{Executor, key_match, refuse_duplicate_keys};
use crate::error::Result;
use crate::inlet::input::{DELETES, Input, TRUNCATES};
use crate::inlet::keyed::{self, with_keys};
use crate::session::Session;
use crate::sql::{Column, FRESHNESS, Join, Query, any, join, list, names, pick, shown, zset};
use crate::store::{FeedTable, Writer};

/// Writes a [`super::judged`] input, whose user columns are `columns`.
pub fn upsert(
    session: &Session,
    writer: &mut Writer,
    input: &Input,
    columns: Vec<Column>,
) -> Result<()> {
    let key = pick("pk", writer.wanted_key(), &columns)?;
    let sequence = pick("sequence_by", &writer.trickle().feed.sequence_by, &columns)?;
    let all = session.scratch(&input.relation)?.query();
    let mut batch = all.filter(format!("NOT {TRUNCATES}"));
    if sequence.is_empty() {
        session.run_all(refuse_duplicate_keys(&batch, &key))?;
        let rows = unchanged::over_stored(session, writer, &batch, &input.columns, &key)?;
        return write(session, writer, &batch, &rows, columns);
    }
    let mut identity = key.clone();
    identity.extend(sequence.iter().filter(|c| !key.contains(c)).cloned());
    refuse_null_sequence(session, &all, &columns, &sequence)?;
    let deletions = writer
        .trickle()
        .remembered(session, FeedTable::Deletions, &identity)?;
    // The event that brought an expired row is a repeat, and no rival of that row's deletion.
    if let Some(deletions) = deletions
        .as_ref()
        .filter(|_| writer.trickle().expiries.own > 0)
    {
        let expired = deletions.rows().filter(format!("{FRESHNESS} IS NULL"));
        batch = session
            .scratch(&batch.against(Join::Anti, &expired, zset::same_key(&identity, "t", "d")))?
            .query();
    }

    let truncation = Truncation::highest(session, writer.trickle(), &sequence, Some(&all))?;
    let (mut keys, state) = (
        batch.select(names(&key)),
        (!writer.is_new()).then(|| writer.state_before()),
    );
    let markers = writer
        .trickle()
        .remembered(session, FeedTable::Markers, &identity)?;
    if let Some(truncation) = &truncation {
        let stored = state
            .iter()
            .cloned()
            .chain(markers.iter().map(|it| it.rows()));
        let stored = Vec::from_iter(stored.filter(|_| truncation.is_new));
        truncation.refuse_unordered(session, [&stored[..], &[all]].concat())?;
        let reached = stored
            .iter()
            .map(|it| truncation.before(it).select(names(&key)));
        keys = session
            .scratch(&Query::union_all(reached.chain([keys])))?
            .query();
    }
    let stored = state
        .map(|_| with_keys(session, writer, &keys, &key))
        .transpose()?;
    let markers = Markers::of(
        session,
        markers,
        (&batch, &input.columns),
        &keys,
        [&key, &identity, &columns],
    )?;

    // A deletion is its key and sequence alone, since no more of it is remembered.
    let flagged = [&columns[..], &markers.flags()].concat();
    let part = |columns: &[Column], deletes: bool, known: bool, rows: Query| {
        let flags = format!("{deletes} AS {DELETES}, {known} AS {KNOWN}");
        rows.select(format!("{}, {flags}", names(columns)))
    };
    let mut parts = vec![
        part(
            &flagged,
            false,
            false,
            survivors_of(&markers.as_given(&batch)),
        ),
        part(&identity, true, false, batch.filter(DELETES)),
    ];
    parts.extend(
        stored
            .iter()
            .map(|it| part(&flagged, false, true, markers.as_received(it))),
    );
    if let Some(deletions) = deletions {
        let same = key_match(session, &keys, &key)?;
        let earlier = deletions.rows().against(Join::Semi, &keys, same);
        parts.push(part(&identity, true, true, earlier));
    }
    let event = format!("{}, {DELETES}", list(zset::identity(&flagged)));
    let items = sql!(
        "{}, {DELETES}, bool_or({KNOWN}) AS {KNOWN}",
        names(&flagged)
    );
    let standing = |rows: &Query| {
        truncation
            .as_ref()
            .map_or(rows.clone(), |it| it.not_before(rows))
    };
    let events = session.scratch(&standing(&Query::union_by_name(parts)).group_by(event, items))?;
    sequence::refuse_unordered_text(session, &events, &key, &sequence)?;
    let place = format!("{}, {}", names(&key), list(sequence::ranks(&sequence)));
    refuse_ties(session, &events, &columns, &identity, &place)?;

    let winners = session.scratch(&sequence::latest(&events, &key, &sequence))?;
    let values = markers.values(&events, &winners, stored.as_ref(), &sequence, standing)?;
    write(
        session,
        writer,
        &keys,
        &markers.filled(&winners, &values),
        columns.clone(),
    )?;
    if let Some(truncation) = truncation.as_ref().filter(|it| it.is_new) {
        writer.remember(FeedTable::Truncations, &sequence, &truncation.event)?;
    }
    markers.remember(writer, &winners, &values)?;
    let deletions = winners.filter(format!("{DELETES} AND NOT {KNOWN}"));
    writer.remember(FeedTable::Deletions, &identity, &deletions)
}

fn survivors_of(events: &Query) -> Query {
    events.filter(format!("NOT {DELETES}"))
}

/// Upserts the prepared `events` into a Trickle with no sequence, and in the same change deletes the
/// other keys of `stale`, a table of stored keys.
pub fn upsert_and_delete(
    session: &Session,
    writer: &mut Writer,
    events: &Query,
    stale: &Input,
) -> Result<()> {
    let (events, key) = (session.scratch(events)?, writer.key()?);
    session.run_all(refuse_duplicate_keys(&events, &key))?;
    let keys = session.scratch(&Query::union_all([
        events.select(names(&key)),
        keyed::as_stored_keys(writer.trickle(), stale)?,
    ]))?;
    keyed::replace_keys(session, writer, &keys, &survivors_of(&events))
}

/// Gives each of `keys` the row of its one event, or none.
fn write(
    session: &Session,
    writer: &mut Writer,
    keys: &Query,
    events: &Query,
    columns: Vec<Column>,
) -> Result<()> {
    let rows = survivors_of(events);
    match writer.is_new() {
        true => writer.replace(&rows, columns),
        false => keyed::replace_keys(session, writer, keys, &rows),
    }
}

fn refuse_null_sequence(
    session: &Session,
    batch: &Query,
    columns: &[Column],
    sequence: &[Column],
) -> Result<()> {
    let lacks_one = any(sequence.iter().map(|c| c.quoted() + " IS NULL"));
    let example = batch
        .alias("e")
        .filter(lacks_one)
        .select(shown(columns, "e"));
    match session.text(&example.limit(1).sql())? {
        Some(row) => bail!("an event has a NULL sequence ({row}); give it one, or leave it out"),
        None => Ok(()),
    }
}

/// `place` lists the expressions in which two events must not agree.
fn refuse_ties(
    session: &Session,
    events: &Query,
    columns: &[Column],
    identity: &[Column],
    place: &str,
) -> Result<()> {
    let rows = session.texts(&sql!(
        "SELECT CASE WHEN {KNOWN} THEN 'the stored ' ELSE 'the ' END || \
         CASE WHEN {DELETES} THEN 'deletion (' || {} ELSE 'row (' || {} END || ')' \
         FROM (FROM {events} WINDOW same AS (PARTITION BY {place}) \
         QUALIFY count(*) OVER same > 1 \
         AND NOT bool_and({DELETES}) OVER same) AS e ORDER BY {place}, 1 LIMIT 2",
        shown(identity, "e"),
        shown(columns, "e"),
    ))?;
    if rows.is_empty() {
        return Ok(());
    }
    bail!(
        "two different events have one key and sequence: {}; correct one, or add a column to \
         sequence_by that orders them",
        join(rows, " and ")
    )
}
