//! `trickle_join` and `trickle_accumulate`: views whose query is written from the arguments.

use super::accumulate_query::Scan;
use super::join_query::{Join, Operand};
use super::options::SOURCE;
use super::view::{declare, define};
use crate::error::Result;
use crate::frontend::parse::parenthesised;
use crate::inlet::Source;
use crate::session::Parameters;
use crate::session::{Arguments, Session, TableFunction, Type, Value, parse_name};
use crate::sql::{TableName, ident, join, list, literal};
use crate::store::Catalog;

const JOIN: Parameters = &[
    ("keys", Type::Any),
    ("how", Type::Text),
    ("mutate", Type::Any),
    ("filter", Type::Text),
    ("columns", Type::Any),
];
const ACCUMULATE: Parameters = &[
    ("along", Type::Any),
    ("by", Type::Any),
    ("metrics", Type::Any),
];

pub fn functions() -> [TableFunction; 2] {
    let sides = &[
        ("name", Type::Text),
        ("left", Type::Text),
        ("right", Type::Text),
    ];
    [
        declare("trickle_join", sides, JOIN, |s, a| {
            define(s, a, &|| join_query(s, a))
        }),
        declare("trickle_accumulate", SOURCE, ACCUMULATE, |s, a| {
            define(s, a, &|| accumulate_query(s, a))
        }),
    ]
}

fn join_query(session: &Session, arguments: &Arguments) -> Result<String> {
    let keys = match arguments.value("keys") {
        Some(Value::Struct(_)) => arguments.mapping("keys")?,
        _ => arguments
            .names("keys")?
            .map(|names| names.into_iter().map(|name| (name.clone(), name)).collect()),
    };
    let Some(keys) = keys.filter(|keys| !keys.is_empty()) else {
        bail!(
            "keys is required: a column name, a list of names, or a mapping like {{sku: 'product_id'}}"
        );
    };
    let kinds = [
        ("inner", "INNER"),
        ("left", "LEFT"),
        ("right", "RIGHT"),
        ("full", "FULL"),
        ("semi", "SEMI"),
        ("anti", "ANTI"),
    ];
    let join = Join {
        left: operand(session, arguments.required_text("left")?, "s0")?,
        right: operand(session, arguments.required_text("right")?, "s1")?,
        keys,
        how: arguments.choice("how", &kinds)?.unwrap_or("INNER"),
        mutate: arguments.mapping("mutate")?.unwrap_or_default(),
        filter: arguments.text("filter")?,
        columns: arguments.names("columns")?.map(list),
    };
    join.query(session)
}

fn accumulate_query(session: &Session, arguments: &Arguments) -> Result<String> {
    let text = arguments.required_text("source")?;
    let Some(along) = arguments.names("along")?.filter(|along| !along.is_empty()) else {
        bail!("along is required: the column that orders the rows");
    };
    let Some(metrics) = arguments.mapping("metrics")?.filter(|it| !it.is_empty()) else {
        bail!("metrics is required, as in metrics := {{total: 'sum(amount)'}}");
    };
    let key = match arguments.names("pk")? {
        Some(key) => key,
        None => source_key(session, text)?,
    };
    Scan {
        source: relation(session, text)?,
        along,
        by: arguments.names("by")?.unwrap_or_default(),
        key,
        metrics,
    }
    .query(session)
}

fn operand(session: &Session, text: &str, default_alias: &str) -> Result<Operand> {
    if stored_table(session, text)?.is_none()
        && let Some(operand) = Operand::aliased(session, text)
    {
        return Ok(operand);
    }
    Ok(Operand::new(&relation(session, text)?, default_alias))
}

/// A `source` argument, fit to follow `FROM`. A name stays as qualified as the user wrote it.
fn relation(session: &Session, text: &str) -> Result<String> {
    if stored_table(session, text)?.is_some() {
        return Ok(join(parse_name(text)?.iter().map(|part| ident(part)), "."));
    }
    Ok(match Source::parse(session, text)? {
        Source::Files(path) => literal(&path),
        Source::Relation(_) => parenthesised(session, text)?,
    })
}

fn stored_table(session: &Session, text: &str) -> Result<Option<TableName>> {
    let Ok(parts) = parse_name(text) else {
        return Ok(None);
    };
    Ok(session.find(&parts)?.map(|(table, _)| table))
}

fn source_key(session: &Session, text: &str) -> Result<Vec<String>> {
    let Some(table) = stored_table(session, text)? else {
        return Ok(vec![]);
    };
    let catalog = Catalog::load(session, &table.database)?;
    let trickle = catalog.get_live(session, &table)?;
    Ok(trickle.map_or(vec![], |it| it.key.clone()))
}
