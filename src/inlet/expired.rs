//! Keeps a follower from bringing back the rows that have expired from it.
//!
//! It remembers no key, which would grow for ever. A row stays out if it lies where rows have
//! expired, and its key is not stored. A change feed goes by its sequences instead.

use super::input::Input;
use crate::collection::Executor;
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Condition, Query, all, any, find};
use crate::store::{Trickle, Writer};

const EXPIRED: &str = "_duckstring_is_expired";

/// Whether the row `s`, which has `columns`, is to stay out. None if no row is.
fn is_expired(trickle: &Trickle, columns: &[Column]) -> Option<String> {
    let expiry = trickle
        .expiry
        .as_ref()
        .filter(|_| trickle.feed.sequence_by.is_empty())?;
    let as_stored = |name: &str| {
        let (given, stored) = (find(columns, name)?, find(&trickle.columns, name)?);
        let value = format!("s.{}", given.quoted());
        Some(if given.has_type_of(stored) {
            value
        } else {
            given.cast("TRY_CAST", &value, stored)
        })
    };
    let holds = |region: &Condition| {
        let is_known = region
            .columns()
            .iter()
            .all(|name| as_stored(name).is_some());
        is_known.then(|| {
            format!(
                "({}) IS TRUE",
                region.spelt(|name| as_stored(name).unwrap_or_default())
            )
        })
    };
    let regions = Vec::from_iter(expiry.regions.values().filter_map(holds));
    let same = |part: &Column| {
        Some(format!(
            "t.{} IS NOT DISTINCT FROM {}",
            part.quoted(),
            as_stored(&part.name)?
        ))
    };
    let same: Vec<_> = trickle
        .key_columns()
        .iter()
        .map(same)
        .collect::<Option<_>>()?;
    let is_new = (!same.is_empty()).then(|| {
        format!(
            "NOT EXISTS {}",
            trickle.state().alias("t").filter(all(same))
        )
    });
    (!regions.is_empty()).then(|| all([any(regions)].into_iter().chain(is_new)))
}

/// Whether rows may have to stay out.
pub fn has_expired(trickle: &Trickle) -> bool {
    is_expired(trickle, &trickle.columns).is_some()
}

/// Those of `rows` that have not expired.
pub fn unexpired(trickle: &Trickle, rows: &Query, columns: &[Column]) -> Query {
    match is_expired(trickle, columns) {
        Some(test) => rows.alias("s").filter(format!("NOT ({test})")).select("*"),
        None => rows.clone(),
    }
}

/// The same for a batch, whose other rows count as dropped.
pub fn keep_out(session: &Session, writer: &mut Writer, input: Input) -> Result<Input> {
    let Some(test) = is_expired(writer.trickle(), &input.columns) else {
        return Ok(input);
    };
    let rows = session.scratch(
        &input
            .relation
            .alias("s")
            .select(format!("*, {test} AS {EXPIRED}")),
    )?;
    writer.count_dropped(session.count(rows.filter(EXPIRED))?);
    let relation = rows
        .filter(format!("NOT {EXPIRED}"))
        .select(format!("* EXCLUDE ({EXPIRED})"));
    Ok(Input { relation, ..input })
}
