//! The order of a feed's events.
//!
//! Text sorts as it is meant only at one length, so ISO timestamps are ranked by their instant and
//! other text of two lengths is refused.

use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query, clause, list, literal, names, shown};

/// Whether an event is known from an earlier run.
pub(super) const KNOWN: &str = "_duckstring_known";
const ISO_TIMESTAMP: &str =
    r"^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d)?(?:[.,](\d+))? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$";

/// A part of the ISO timestamp in the text `value`; empty if there is none.
fn part(value: &str, name: &str) -> String {
    sql!(
        "struct_extract(regexp_extract(CAST({value} AS VARCHAR), {}, \
         ['day', 'minute', 'second', 'fraction', 'zone']), '{name}')",
        literal(ISO_TIMESTAMP)
    )
}

/// The whole second of an ISO timestamp in the text `value`, or NULL. One with no zone is UTC, so
/// that its rank depends neither on the session nor on daylight saving.
pub fn instant(value: &str) -> String {
    let or = |name, default| {
        let part = part(value, name);
        format!("CASE WHEN {part} = '' THEN '{default}' ELSE {part} END")
    };
    sql!(
        "TRY_CAST(concat({}, ' ', {}, {}, \
         replace({}, 'UTC', 'Z')) AS TIMESTAMPTZ)",
        part(value, "day"),
        or("minute", "00:00"),
        or("second", ":00"),
        or("zone", "Z")
    )
}

/// The expressions by which events are ordered, the most significant first.
pub fn ranks(sequence: &[Column]) -> Vec<String> {
    let of = |column: &Column| {
        let name = column.quoted();
        if !column.is_text() {
            return vec![name];
        }
        let (instant, fraction) = (instant(&name), part(&name, "fraction"));
        vec![
            format!("coalesce({instant}, TIMESTAMPTZ '-infinity')"),
            sql!(
                "CASE WHEN {instant} IS NULL THEN CAST({name} AS VARCHAR) \
                 ELSE rtrim({fraction}, '0') END"
            ),
        ]
    };
    sequence.iter().flat_map(of).collect()
}

/// The latest of `events` for each key. A row from before the feed may have no sequence, and loses to any.
pub fn latest(events: &Query, key: &[Column], sequence: &[Column]) -> Query {
    let partition = clause(
        "PARTITION BY",
        &Vec::from_iter(key.iter().map(Column::quoted)),
    );
    let order = list(
        ranks(sequence)
            .iter()
            .map(|rank| format!("{rank} DESC NULLS LAST")),
    );
    events.select("*").qualify(sql!(
        "row_number() OVER ({partition} ORDER BY {order}, {KNOWN} DESC) = 1"
    ))
}

/// Refuses two values of a text column for one key that differ in length, unless both are instants.
/// With no `key`, all are compared.
pub fn refuse_unordered_text(
    session: &Session,
    events: &Query,
    key: &[Column],
    sequence: &[Column],
) -> Result<()> {
    for column in sequence.iter().filter(|column| column.is_text()) {
        let value = format!("CAST({} AS VARCHAR)", column.quoted());
        let length = sql!("length({value})");
        let other = sql!("max({value}) FILTER ({} IS NULL)", instant(&value));
        let shortest = sql!("arg_min({value}, {length})");
        let longest = sql!("arg_max({value}, {length})");
        let (whose, group) = match key {
            [] => ("'beside a truncation'".into(), "ALL".into()),
            _ => (
                format!("'for the key (' || {} || ')'", shown(key, "e")),
                names(key),
            ),
        };
        let rows = session.query(&sql!(
            "SELECT {whose}, {other}, {shortest}, {longest} FROM {events} AS e GROUP BY {group} \
             HAVING min({length}) < max({length}) AND {other} IS NOT NULL \
             ORDER BY 1 LIMIT 1",
        ))?;
        let Some(row) = rows.first() else { continue };
        let [whose, other, shortest, longest] = [0, 1, 2, 3].map(|at| row.text(at).unwrap_or(""));
        let (short, long) = match other.chars().count() == shortest.chars().count() {
            true => (other, longest),
            false => (shortest, other),
        };
        bail!(
            "the sequence_by column {} is text, and '{short}' and '{long}' {whose} \
             differ in length, so their order is not known; cast it to a number or a timestamp \
             in the source, with on_schema_change := 'replace' if it is already stored as text",
            column.name
        );
    }
    Ok(())
}
