//! The inlets that change part of a merge Trickle: upsert, delete and apply.
//!
//! Each works out its change against the state before this freshness, and a replay then takes
//! back what the earlier call wrote.

pub mod erased;

use super::schema::{collated_like, fits};
use super::source::{Input, Source};
use super::text::Misfit;
use crate::error::{Result, bail};
use crate::session::{Scratch, Session};
use crate::sql::{Column, WEIGHT, find, list, names, shown, zset};
use crate::store::{Trickle, Writer};

pub fn upsert(session: &Session, writer: &mut Writer, rows: &str) -> Result<()> {
    let key = writer.key()?;
    let rows = session.scratch(rows)?.name;
    crate::store::table::refuse_duplicate_keys(session, &rows, &key)?;
    replace_keys(session, writer, &rows, &rows)
}

/// Puts `rows` in place of the stored rows that have a key of `keys`.
pub fn replace_keys(session: &Session, writer: &mut Writer, keys: &str, rows: &str) -> Result<()> {
    let key = writer.key()?;
    let columns = writer.trickle().columns.clone();
    let old = with_keys(session, writer, keys, &key)?;
    let terms = vec![
        zset::weighted(&columns, rows, 1),
        zset::weighted(&columns, &old, -1),
    ];
    commit(writer, terms)
}

pub fn delete(session: &Session, writer: &mut Writer, input: &Input) -> Result<()> {
    let (key, keys) = (writer.key()?, stored_keys(session, writer, input)?);
    let old = with_keys(session, writer, &keys.name, &key)?;
    let terms = vec![zset::weighted(&writer.trickle().columns, &old, -1)];
    commit(writer, terms)
}

/// The keys in the text `source`, as the Trickle stores them.
pub fn keys_to_erase(session: &Session, writer: &mut Writer, source: &str) -> Result<Scratch> {
    let source = Source::parse(session, source)?;
    let (input, key) = (
        source.open(session, writer, Misfit::KeepText)?,
        writer.key()?,
    );
    if let Some(missing) = key.iter().find(|c| find(&input.columns, &c.name).is_none()) {
        bail!(
            "the source lacks the key column {}; to erase by another column, look its keys up: \
             SELECT {} FROM trickle_versions({}) WHERE …",
            missing.name,
            list(key.iter().map(|column| &column.name)),
            crate::sql::literal(&writer.trickle().name)
        );
    }
    stored_keys(session, writer, &input)
}

fn stored_keys(session: &Session, writer: &mut Writer, input: &Input) -> Result<Scratch> {
    writer.key()?;
    session.scratch(&format!(
        "FROM {}",
        as_stored_keys(writer.trickle(), input)?
    ))
}

/// The keys of `input` as the Trickle stores them, as a relation.
pub fn as_stored_keys(trickle: &Trickle, input: &Input) -> Result<String> {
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
            let name = column.quoted();
            casts.push(format!(
                "{} AS {name}",
                given.cast("TRY_CAST", &name, column)
            ));
            exact.push(fits(given, column));
        }
    }
    // A key that its stored type cannot hold is not there, and must not be rounded to one that is.
    let candidates = format!("(FROM {} WHERE {})", input.relation, crate::sql::all(exact));
    let keys = format!("(SELECT {} FROM {candidates})", list(casts));
    Ok(collated_like(trickle, &keys))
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
    let given = format!(
        "(SELECT {}, {weight} AS {WEIGHT} FROM {})",
        names(&columns),
        input.relation
    );
    let change = session.scratch(&zset::consolidate(&columns, &given))?.name;
    let retracted = format!("(FROM {change} WHERE {WEIGHT} < 0)");
    let mut left = vec![zset::select(&columns, &retracted)];
    if !writer.is_new() {
        let same = zset::same_row(&columns, "t", "d");
        let stored = format!(
            "{} AS t SEMI JOIN {retracted} AS d ON {same}",
            writer.state_before()
        );
        left.push(zset::weighted(&columns, &stored, 1));
    }
    let absent = session.query(&format!(
        "SELECT {} FROM ({}) AS d WHERE {WEIGHT} < 0 ORDER BY 1 LIMIT 1",
        shown(&columns, "d"),
        zset::sum(&columns, &left)
    ))?;
    if let Some(row) = absent.first().and_then(|row| row.text(0)) {
        bail!(
            "it retracts a row that is not there ({row}); a retraction must match a stored row in \
             every column"
        );
    }
    if writer.is_new() {
        return writer.replace_described(&zset::expand(&columns, &change), columns);
    }
    commit(writer, vec![zset::select(&columns, &change)])
}

/// The rows from before this freshness that have a key of `keys`, as a relation.
pub fn with_keys(session: &Session, writer: &Writer, keys: &str, key: &[Column]) -> Result<String> {
    let matching = crate::store::table::key_match(session, keys, key)?;
    Ok(format!(
        "{} AS t SEMI JOIN {keys} AS d ON {matching}",
        writer.state_before()
    ))
}

fn commit(writer: &mut Writer, mut terms: Vec<String>) -> Result<()> {
    let columns = &writer.trickle().columns;
    let earlier = writer.replayed_change();
    terms.extend(earlier.map(|change| zset::negated(columns, &format!("({change})"))));
    let change = writer.store(&zset::sum(columns, &terms), false, true)?;
    writer.apply_stored(&change)
}
