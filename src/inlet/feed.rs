//! Change feeds: events that may repeat, come late or delete.
//!
//! A key's events, its stored row and its remembered deletions compete, and the highest sequence
//! wins. A maximum does not depend on order, batching or repetition.

pub mod sequence;

use super::input::Input;
use super::keyed::{self, with_keys};
use super::schema::{self, OnSchemaChange};
use super::source::Source;
use crate::collection::{Executor, key_match, refuse_duplicate_keys};
use crate::error::{Error, Result};
use crate::session::Session;
use crate::sql::{Column, Join, Query, any, join, list, names, pick, shown, user_columns, zset};
use crate::store::{Feed, Writer};

/// Whether an event is a deletion.
pub(super) const DELETES: &str = "_duckstring_deletes";
/// Whether an event is known from an earlier run.
const KNOWN: &str = "_duckstring_known";

/// What a call says about its feed. What it leaves out stays as remembered.
#[derive(Clone, Debug, Default)]
pub struct FeedOptions {
    pub sequence_by: Option<Vec<String>>,
    pub delete_when: Option<String>,
}

impl FeedOptions {
    pub fn or(&self, known: &Feed) -> Feed {
        let delete_when = self.delete_when.as_ref().or(known.delete_when.as_ref());
        Feed {
            sequence_by: (self.sequence_by.as_ref().unwrap_or(&known.sequence_by)).clone(),
            delete_when: delete_when.filter(|it| !it.is_empty()).cloned(),
        }
    }

    /// Records the feed in the Trickle, and returns it.
    pub(super) fn settle(&self, writer: &mut Writer, may_replace: bool) -> Result<Feed> {
        let known = &writer.trickle().feed;
        let feed = self.or(known);
        if !may_replace && !known.sequence_by.is_empty() && !feed.has_sequence(&known.sequence_by) {
            bail!(
                "sequence_by ({}) differs from the one it has ({}); leave sequence_by out, or \
                 change it with on_schema_change := 'replace', which forgets its deletions",
                list(&feed.sequence_by),
                list(&known.sequence_by)
            );
        }
        writer.set_feed(feed.clone())?;
        Ok(feed)
    }
}

/// The input with each row's verdict, reached before any cast to the stored types.
pub fn judged(session: &Session, input: Input, feed: &Feed) -> Result<Input> {
    let columns = names(&user_columns(input.columns.clone()));
    reshaped(session, input, feed, |deletes, relation| {
        relation.select(format!("{columns}, {deletes} AS {DELETES}"))
    })
}

/// The input without the rows that are deletions, for an inlet where absence deletes.
pub fn survivors(session: &Session, input: Input, feed: &Feed) -> Result<Input> {
    reshaped(session, input, feed, |deletes, relation| {
        relation.filter(format!("NOT {deletes}"))
    })
}

fn reshaped(
    session: &Session,
    input: Input,
    feed: &Feed,
    relation: impl FnOnce(&str, &Query) -> Query,
) -> Result<Input> {
    let about = |error: Error| error.about("delete_when must be a condition on the source's row");
    let condition = feed.delete_when.as_deref().unwrap_or("false");
    if feed.delete_when.is_some() {
        // Text that parses on its own cannot close the brackets that it is put in.
        let alone = Source::parse(session, &format!("SELECT {condition}")).map_err(about)?;
        if matches!(alone, Source::Files(_)) {
            return Err(about(Error::new("it does not parse")));
        }
    }
    let deletes = format!("coalesce(CAST(({condition}\n) AS BOOLEAN), false)");
    Input::of(session, relation(&deletes, &input.relation)).map_err(about)
}

/// Writes a [`judged`] input, whose user columns are `columns`.
pub fn upsert(
    session: &Session,
    writer: &mut Writer,
    input: &Input,
    columns: Vec<Column>,
) -> Result<()> {
    let key = pick("pk", writer.wanted_key(), &columns)?;
    let sequence = pick("sequence_by", &writer.trickle().feed.sequence_by, &columns)?;
    let batch = session.scratch(&input.relation)?.query();
    if sequence.is_empty() {
        return write(session, writer, &batch, &key, columns);
    }
    let mut identity = key.clone();
    identity.extend(sequence.iter().filter(|c| !key.contains(c)).cloned());
    refuse_null_sequence(session, &batch, &columns, &sequence)?;

    // A deletion is its key and sequence alone, since no more of it is remembered.
    let part = |columns: &[Column], deletes: bool, known: bool, rows: Query| {
        let flags = format!("{deletes} AS {DELETES}, {known} AS {KNOWN}");
        rows.select(format!("{}, {flags}", names(columns)))
    };
    let mut parts = vec![
        part(&columns, false, false, survivors_of(&batch)),
        part(&identity, true, false, batch.filter(DELETES)),
    ];
    if !writer.is_new() {
        let stored = with_keys(session, writer, &batch, &key)?;
        parts.push(part(&columns, false, true, stored));
    }
    if let Some(deletions) = writer.deletions(&identity)? {
        let same = key_match(session, &batch, &key)?;
        let earlier = deletions.rows().against(Join::Semi, &batch, same);
        parts.push(part(&identity, true, true, earlier));
    }
    let event = format!("{}, {DELETES}", list(zset::identity(&columns)));
    let items = sql!(
        "{}, {DELETES}, bool_or({KNOWN}) AS {KNOWN}",
        names(&columns)
    );
    let events = session.scratch(&Query::union_by_name(parts).group_by(event, items))?;
    sequence::refuse_unordered_text(session, &events, &key, &sequence)?;
    let ranks = sequence::ranks(&sequence);
    let place = format!("{}, {}", names(&key), list(&ranks));
    refuse_ties(session, &events, &columns, &identity, &place)?;

    // A row from before the feed may have no sequence, and loses to any event.
    let latest_first = ranks.iter().map(|rank| format!("{rank} DESC NULLS LAST"));
    let (partition, order) = (names(&key), list(latest_first));
    let order = format!("PARTITION BY {partition} ORDER BY {order}, {KNOWN} DESC");
    let winners = session.scratch(&events.qualify(sql!("row_number() OVER ({order}) = 1")))?;
    write(session, writer, &winners, &key, columns)?;
    let deletions = winners.filter(format!("{DELETES} AND NOT {KNOWN}"));
    writer.remember_deletions(&identity, &deletions)
}

fn survivors_of(events: &Query) -> Query {
    events.filter(format!("NOT {DELETES}"))
}

/// Upserts `rows` into a Trickle with no sequence, and in the same change deletes the other keys of
/// `stale`, a table of stored keys.
pub fn upsert_and_delete(
    session: &Session,
    writer: &mut Writer,
    rows: Input,
    stale: &Query,
    policy: OnSchemaChange,
) -> Result<()> {
    let stale = Input {
        relation: stale.clone(),
        columns: writer.key()?,
    };
    let rows = judged(session, rows, &writer.trickle().feed)?;
    let rows = schema::reconcile(session, writer, rows, policy)?;
    let events = session.scratch(&rows.relation)?;
    let key = writer.key()?;
    session.run_all(refuse_duplicate_keys(&events, &key))?;
    let keys = session.scratch(&Query::union_all([
        events.select(names(&key)),
        keyed::as_stored_keys(writer.trickle(), &stale)?,
    ]))?;
    let rows = survivors_of(&events);
    keyed::replace_keys(session, writer, &keys, &rows)
}

/// Gives each key of `events` the row of its one event, or none.
fn write(
    session: &Session,
    writer: &mut Writer,
    events: &Query,
    key: &[Column],
    columns: Vec<Column>,
) -> Result<()> {
    session.run_all(refuse_duplicate_keys(events, key))?;
    let rows = survivors_of(events);
    match writer.is_new() {
        true => writer.replace(&rows, columns),
        false => keyed::replace_keys(session, writer, events, &rows),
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
