//! The values of a cursor column: which is the highest, and which rows lie at or past one.

use crate::error::Result;
use crate::inlet::feed::sequence::instant;
use crate::session::Session;
use crate::sql::{Column, Query, find, labels, literal};

/// The highest cursor seen, as text. `None` while there has been none.
pub type Highest = Option<String>;

pub struct Cursor<'a> {
    session: &'a Session,
    pub column: Column,
    /// As SQL that can be taken from the cursor.
    lookback: Option<String>,
}

impl<'a> Cursor<'a> {
    pub fn new(
        session: &'a Session,
        columns: &[Column],
        name: &str,
        lookback: Option<&str>,
    ) -> Result<Self> {
        let Some(column) = find(columns, name) else {
            let known = labels(columns);
            bail!("the cursor column {name} is not among the source's columns ({known})");
        };
        let lookback = lookback.map(|text| distance(session, column, text));
        Ok(Self {
            session,
            column: column.clone(),
            lookback: lookback.transpose()?,
        })
    }

    fn value(&self, text: &str) -> String {
        format!("CAST({} AS {})", literal(text), self.column.ty)
    }

    /// A query for the rows at or past `bound`, and for those with no cursor.
    pub fn rows_from(&self, relation: &Query, bound: &str) -> Query {
        let name = self.column.quoted();
        let (value, is_text) = (self.value(bound), self.column.ty == "VARCHAR");
        let mut ranges = vec![format!("{name} >= {value}")];
        if is_text && let Ok(number) = bound.parse::<u64>() {
            ranges[0] = format!(
                "{name} IS NOT NULL AND coalesce(TRY_CAST({name} AS UBIGINT) >= {number}, true)"
            );
        } else if is_text {
            // A counter that gains a digit sorts lower.
            ranges.push(sql!(
                "{name} < {value} AND length({name}) > length({value}) \
                 AND {} IS NULL",
                instant(&value)
            ));
        }
        ranges.push(format!("{name} IS NULL"));
        // Other databases' scanners are handed a plain comparison, but not one under an OR.
        Query::union_all(ranges.iter().map(|range| relation.filter(range)))
    }

    /// `seen` less the lookback, as a constant, so that the filter reaches the scan.
    pub fn lower_bound(&self, seen: &Highest) -> Result<Option<String>> {
        let Some((seen, lookback)) = seen.as_ref().zip(self.lookback.as_ref()) else {
            return Ok(seen.clone());
        };
        let bound = self.session.query_row(&format!(
            "SELECT CAST(TRY(CAST({} - {lookback} AS {})) AS VARCHAR)",
            self.value(seen),
            self.column.ty
        ))?;
        Ok(bound.text(0).map(Into::into))
    }

    /// Whether a value can be a position. No later row could pass an infinity or a future date.
    fn is_reached(&self, value: &str) -> String {
        let is_past = |moment: &str| sql!("{moment} <= now()");
        if is_moment(&self.column) {
            let moment = format!("TRY_CAST(TRY_CAST({value} AS TIMESTAMP) AS TIMESTAMPTZ)");
            let is_zoned = self.column.ty.ends_with("ZONE");
            is_past(if is_zoned { value } else { &moment })
        } else if self.column.is_float() {
            sql!("isfinite({value})")
        } else if self.column.ty == "VARCHAR" {
            format!("coalesce({}, true)", is_past(&instant(value)))
        } else {
            "true".into()
        }
    }

    /// The highest cursor in `rows` that is not in the future, and how it stands to `seen`.
    pub fn highest(&self, rows: &Query, seen: &Highest) -> Result<(Highest, Standing)> {
        let name = self.column.quoted();
        let rank = |value: &str| match self.column.ty == "VARCHAR" {
            true => format!("(coalesce(TRY_CAST({value} AS UBIGINT), 0), {value})"),
            false => value.into(),
        };
        let seen = seen.as_ref().map(|text| self.value(text));
        let seen = seen.unwrap_or(format!("CAST(NULL AS {})", self.column.ty));
        let highest = match self.column.ty == "VARCHAR" {
            true => sql!("arg_max({name}, {})", rank(&name)),
            false => sql!("max({name})"),
        };
        let found = self.session.query_row(&format!(
            "SELECT CAST(highest AS VARCHAR), {}, {seen} IS NULL OR (highest IS NOT NULL AND {} >= {}) \
             FROM (SELECT {highest} AS highest FROM {rows} WHERE {name} IS NOT NULL AND {})",
            self.is_reached(&seen),
            rank("highest"),
            rank(&seen),
            self.is_reached(&name),
        ))?;
        let standing = match [1, 2].map(|at| found.bool(at)) {
            [_, Some(true)] => Standing::AtOrPast,
            [Some(false), _] => Standing::SeenIsInTheFuture,
            _ => Standing::Behind,
        };
        Ok((found.text(0).map(Into::into), standing))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    AtOrPast,
    Behind,
    SeenIsInTheFuture,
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
        if is_valid.is_true(0) {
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
