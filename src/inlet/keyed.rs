//! The inlets that change part of a merge Trickle: upsert, replace, delete and apply.
//!
//! Each works out its change against the state before this freshness, and a replay then takes
//! back what the earlier call wrote.

pub mod erased;

use super::input::Input;
use super::schema::{collated_like, fits};
use super::source::Source;
use super::text::Misfit;
use crate::collection::{Executor, Scratch, key_match, refuse_duplicate_keys};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Join, Query, WEIGHT, all, find, labels, list, names, shown, zset};
use crate::store::{Trickle, Writer};

pub fn upsert(session: &Session, writer: &mut Writer, rows: &Query) -> Result<()> {
    let key = writer.key()?;
    let rows = session.scratch(rows)?;
    session.run_all(refuse_duplicate_keys(&rows, &key))?;
    replace_keys(session, writer, &rows, &rows)
}

/// Puts `rows` in place of the stored rows that have a key of `keys`.
pub fn replace_keys(
    session: &Session,
    writer: &mut Writer,
    keys: &Query,
    rows: &Query,
) -> Result<()> {
    let key = writer.key()?;
    let columns = writer.trickle().columns.clone();
    let old = with_keys(session, writer, keys, &key)?;
    let terms = vec![rows.weighted(&columns, 1), old.weighted(&columns, -1)];
    commit(writer, terms)
}

/// Puts `rows` in place of the stored rows that have their values in the columns `by`, or their key.
pub fn replace_partitions(
    session: &Session,
    writer: &mut Writer,
    rows: &Query,
    by: &[Column],
) -> Result<()> {
    let (key, columns) = (writer.key()?, writer.trickle().columns.clone());
    let rows = session.scratch(rows)?;
    session.run_all(refuse_duplicate_keys(&rows, &key))?;
    let partitions = session.scratch(&rows.group_by(list(zset::identity(by)), names(by)))?;
    let mut old = vec![with_keys(session, writer, &partitions, by)?];
    if !key.is_empty() && !by.iter().all(|it| key.contains(it)) {
        let moved = with_keys(session, writer, &rows, &key)?;
        old.push(moved.against(Join::Anti, &partitions, zset::same_key(by, "t", "d")));
    }
    let old = old.iter().map(|it| it.weighted(&columns, -1));
    commit(writer, old.chain([rows.weighted(&columns, 1)]).collect())
}

pub fn delete(session: &Session, writer: &mut Writer, input: &Input) -> Result<()> {
    let key = writer.key()?;
    let keys = session.scratch(&as_stored_keys(writer.trickle(), input)?)?;
    let old = with_keys(session, writer, &keys, &key)?;
    let terms = vec![old.weighted(&writer.trickle().columns, -1)];
    commit(writer, terms)
}

/// The keys in the text `source`, as the Trickle stores them.
pub fn keys_to_erase(session: &Session, writer: &mut Writer, source: &str) -> Result<Scratch> {
    let source = Source::parse(session, source)?;
    let input = source.open(session, writer, &Default::default(), Misfit::KeepText)?;
    let key = writer.key()?;
    if let Some(missing) = key.iter().find(|c| find(&input.columns, &c.name).is_none()) {
        bail!(
            "the source lacks the key column {}; to erase by another column, look its keys up: \
             SELECT {} FROM trickle_versions({}) WHERE …",
            missing.name,
            labels(&key),
            crate::sql::literal(&writer.trickle().name)
        );
    }
    session.scratch(&as_stored_keys(writer.trickle(), &input)?)
}

/// The keys of `input` as the Trickle stores them.
pub fn as_stored_keys(trickle: &Trickle, input: &Input) -> Result<Query> {
    let key = trickle.key_columns();
    let mut casts = Vec::new();
    let mut exact = Vec::new();
    for column in &key {
        let Some(given) = find(&input.columns, &column.name) else {
            bail!("the source lacks the key column {}", column.name);
        };
        if given.has_type_of(column) {
            casts.push(column.quoted());
        } else {
            casts.push(column.item(given.cast("TRY_CAST", &column.quoted(), column)));
            exact.push(fits(given, column));
        }
    }
    // A key that its stored type cannot hold is not there, and must not be rounded to one that is.
    let fitting = input.relation.filter(all(exact)).select("*");
    Ok(collated_like(trickle, &fitting.select(list(casts))))
}

pub fn require_weights(input: &Input) -> Result<()> {
    match find(&input.columns, WEIGHT) {
        Some(weight) if weight.is_integer() => Ok(()),
        Some(weight) => bail!("{WEIGHT} must be an integer, and is {}; cast it", weight.ty),
        None => bail!("the source needs the column {WEIGHT}: 1 adds a row and -1 retracts it"),
    }
}

pub fn apply(
    session: &Session,
    writer: &mut Writer,
    input: &Input,
    columns: Vec<Column>,
) -> Result<()> {
    let weight = sql!("coalesce({WEIGHT}, error('{WEIGHT} must not be NULL'))");
    let given = input
        .relation
        .select(format!("{}, {weight} AS {WEIGHT}", names(&columns)));
    let change = session.scratch(&given.consolidated(&columns))?;
    let mut left = vec![change.removed()];
    if !writer.is_new() {
        let same = zset::same_row(&columns, "t", "d");
        let stored = writer
            .state_before()
            .against(Join::Semi, &change.removed(), same);
        left.push(stored.weighted(&columns, 1));
    }
    let absent = Query::sum(&columns, left).removed().alias("d");
    let example = absent.select(shown(&columns, "d")).order_by(1).limit(1);
    if let Some(row) = session.text(&example.sql())? {
        bail!(
            "it retracts a row that is not there ({row}); a retraction must match a stored row in \
             every column"
        );
    }
    if writer.is_new() {
        return writer.replace(&change.expanded(&columns), columns);
    }
    commit(writer, vec![change.query()])
}

/// The rows from before this freshness that have a key of `keys`.
pub fn with_keys(
    session: &Session,
    writer: &Writer,
    keys: &Query,
    key: &[Column],
) -> Result<Query> {
    let matching = key_match(session, keys, key)?;
    Ok(writer.state_before().against(Join::Semi, keys, matching))
}

fn commit(writer: &mut Writer, mut terms: Vec<Query>) -> Result<()> {
    let columns = &writer.trickle().columns;
    let earlier = writer.replayed_change();
    terms.extend(earlier.map(|change| change.negated(columns)));
    writer.write(&Query::sum(columns, terms), false)
}
