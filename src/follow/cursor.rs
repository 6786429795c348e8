//! A table or SELECT with a column that rises whenever a row is written.

use super::bookmark::{self, Start};
use super::{Outcome, Pull, require_key};
use crate::error::{Result, bail};
use crate::inlet::{Inlet, Request, Source};
use crate::session::Session;
use crate::sql::{Column, find, list, literal};
use crate::store::{Strategy, Writer};

/// The highest cursor seen, as text. `None` while there has been none.
type Highest = Option<String>;

pub fn pull(
    pull: &Pull,
    writer: &mut Writer,
    request: &Request,
    relation: &str,
    cursor: &str,
) -> Result<Outcome> {
    let session = pull.session;
    require_key(writer, "cursor")?;
    let columns = session.describe(&format!("FROM {relation}"))?;
    let Some(cursor) = find(&columns, cursor) else {
        let known = list(columns.iter().map(|column| &column.name));
        bail!("the cursor column {cursor} is not among the source's columns ({known})");
    };
    let lookback = pull.definition.options.lookback.as_deref();
    let lookback = lookback.map(|text| distance(session, cursor, text));
    let lookback = lookback.transpose()?;

    let (from, reason) = match bookmark::start::<Highest>(pull, writer, &columns) {
        Start::At(highest) => (Some(highest), None),
        Start::Afresh(reason) => (None, Some(reason.to_string())),
    };
    let seen = from.clone().flatten().map(|text| value(cursor, &text));
    let rows = match lower_bound(session, cursor, seen.as_deref(), lookback.as_deref())? {
        None => format!("FROM {relation}"),
        // Other databases' scanners are handed a plain comparison, but not one under an OR.
        Some(bound) => format!(
            "FROM {relation} WHERE {name} >= {bound} UNION ALL FROM {relation} WHERE {name} IS NULL",
            name = cursor.quoted()
        ),
    };
    // The position must come from the very rows that are written.
    let rows = session.scratch(&rows)?.name;
    let to = highest(session, cursor, &rows, seen.as_deref())?;
    let inlet = match request.inlet {
        Inlet::Merge if from.is_some() => Inlet::Upsert,
        whole => whole,
    };
    let origin = relation.into();
    let source = Source::Copy { rows, origin };
    request.with(inlet).take(session, writer, source)?;
    bookmark::leave(pull, writer, &columns, from, to);
    Ok(match reason {
        None => (Strategy::Incremental, None),
        reason => (Strategy::Full, reason.filter(|_| !writer.is_first_run())),
    })
}

fn value(cursor: &Column, text: &str) -> String {
    format!("CAST({} AS {})", literal(text), cursor.ty)
}

fn is_moment(cursor: &Column) -> bool {
    !cursor.is_nested() && (cursor.ty == "DATE" || cursor.ty.starts_with("TIMESTAMP"))
}

/// `lookback` as SQL that can be taken from the cursor.
fn distance(session: &Session, cursor: &Column, lookback: &str) -> Result<String> {
    let (text, is_number) = (literal(lookback), lookback.trim().parse::<f64>());
    if cursor.is_number() && is_number.as_ref().is_ok_and(|n| n.is_finite() && *n >= 0.0) {
        return Ok(format!("TRY_CAST({text} AS {})", cursor.ty));
    }
    let interval = format!("TRY_CAST({text} AS INTERVAL)");
    if is_moment(cursor) && is_number.is_err() {
        let is_valid = session.query_row(&format!("SELECT {interval} >= INTERVAL 0 DAY"))?;
        if is_valid.bool(0) == Some(true) {
            return Ok(interval);
        }
    }
    bail!(
        "lookback ({lookback}) does not suit the cursor {}, which is {}; give a number for a \
         number, or an interval like '1 hour' for a date or timestamp, and not below zero",
        cursor.name,
        cursor.ty
    )
}

/// A constant of the cursor's own type, so that the filter reaches the scan. `None` for no bound.
fn lower_bound(
    session: &Session,
    cursor: &Column,
    seen: Option<&str>,
    lookback: Option<&str>,
) -> Result<Option<String>> {
    let Some((seen, lookback)) = seen.zip(lookback) else {
        return Ok(seen.map(Into::into));
    };
    let bound = session.query_row(&format!(
        "SELECT CAST(TRY(CAST({seen} - {lookback} AS {})) AS VARCHAR)",
        cursor.ty
    ))?;
    Ok(bound.text(0).map(|text| value(cursor, text)))
}

fn highest(session: &Session, cursor: &Column, rows: &str, seen: Option<&str>) -> Result<Highest> {
    let name = cursor.quoted();
    // No later row could pass an infinity.
    let counts = match cursor.is_float() || is_moment(cursor) {
        true => format!("isfinite({name})"),
        false => "true".into(),
    };
    let earlier = seen.map(|seen| format!(" UNION ALL SELECT {seen}"));
    let found = session.query_row(&format!(
        "SELECT CAST(max({name}) AS VARCHAR) FROM (SELECT {name} FROM {rows} WHERE {counts}{})",
        earlier.unwrap_or_default()
    ))?;
    Ok(found.text(0).map(Into::into))
}
