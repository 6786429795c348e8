//! `trickle_tables`.

use super::options::NAME;
use crate::error::Result;
use crate::session::Parameters;
use crate::session::{Arguments, Row, Session, TableFunction, Type, Value, parse_name};
use crate::store::{Catalog, Health, Trickle};
use crate::view::staleness;

const COLUMNS: Parameters = &[
    ("database", Type::Text),
    ("schema", Type::Text),
    ("name", Type::Text),
    ("mode", Type::Text),
    ("pk", Type::TextList),
    ("rows", Type::Int),
    ("f", Type::Timestamp),
    ("floor_f", Type::Timestamp),
    ("stale", Type::Bool),
    ("sources", Type::TextList),
    ("definition", Type::Text),
    ("follows", Type::Text),
    ("erased_f", Type::Timestamp),
    ("edited_f", Type::Timestamp),
    ("token", Type::Text),
    ("changelog", Type::Bool),
];

pub fn function() -> TableFunction {
    let options = [NAME, &[("check_stale", Type::Bool)]];
    TableFunction::rows("trickle_tables", &[], &options, COLUMNS, run)
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let name = arguments.text("name")?;
    let trickles = session.read(|| match name {
        Some(name) => named(session, name),
        None => all(session),
    })?;
    let mut stale = match arguments.bool("check_stale")? {
        Some(false) => vec![],
        _ => staleness(session, &trickles),
    }
    .into_iter();
    Ok(trickles.iter().map(|it| row(it, stale.next())).collect())
}

fn named(session: &Session, name: &str) -> Result<Vec<Trickle>> {
    let Some((table, _)) = session.find(&parse_name(name)?)? else {
        return Ok(vec![]);
    };
    let catalog = Catalog::load(session, &table.database)?;
    Ok(Vec::from_iter(catalog.get_live(session, &table)?.cloned()))
}

fn all(session: &Session) -> Result<Vec<Trickle>> {
    let mut live = Vec::new();
    for database in session.databases()? {
        let catalog = Catalog::load(session, &database)?;
        for trickle in catalog.trickles() {
            if trickle.check(session)? != Health::Missing {
                live.push(trickle.clone());
            }
        }
    }
    Ok(live)
}

fn row(trickle: &Trickle, stale: Option<bool>) -> Row {
    let view = trickle.view.as_ref();
    let sources = trickle.sources().iter().filter(|it| it.clock.is_none());
    Row(vec![
        trickle.database.as_str().into(),
        trickle.schema.as_str().into(),
        trickle.name.as_str().into(),
        trickle.mode.as_str().into(),
        Value::List(trickle.key.iter().cloned().map(Value::Text).collect()),
        trickle.rows.into(),
        trickle.latest_f().into(),
        trickle.floor_f.into(),
        stale.into(),
        Value::List(sources.map(|source| source.label.as_str().into()).collect()),
        view.map(|view| view.definition.as_str()).into(),
        trickle.follows.as_ref().map(|it| it.source.as_str()).into(),
        trickle.erasure.map(|it| it.f).into(),
        trickle.edits.last().copied().into(),
        serde_json::json!(trickle.position()).to_string().into(),
        (!trickle.is_unlogged).into(),
    ])
}
