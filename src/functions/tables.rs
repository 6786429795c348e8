//! `trickle_tables`.

use super::options::Parameters;
use crate::error::Result;
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type, Value};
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
];

pub fn function() -> TableFunction {
    TableFunction {
        name: "trickle_tables",
        positional: &[],
        named: Vec::new(),
        body: Body::Rows {
            columns: COLUMNS,
            run,
        },
    }
}

fn run(session: &Session, _: &Arguments) -> Result<Vec<Row>> {
    let trickles = session.read(|| {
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
    })?;
    let stale = staleness(session, &trickles);
    Ok(trickles
        .iter()
        .zip(stale)
        .map(|(it, stale)| row(it, stale))
        .collect())
}

fn row(trickle: &Trickle, stale: bool) -> Row {
    let view = trickle.view.as_ref();
    let sources = view.iter().flat_map(|view| &view.sources);
    let sources = sources.filter(|source| source.clock.is_none());
    Row(vec![
        trickle.database.as_str().into(),
        trickle.schema.as_str().into(),
        trickle.name.as_str().into(),
        trickle.mode.as_str().into(),
        Value::List(
            trickle
                .key
                .iter()
                .map(|name| name.as_str().into())
                .collect(),
        ),
        trickle.rows.into(),
        trickle.f.into(),
        trickle.floor_f.into(),
        stale.into(),
        Value::List(sources.map(|source| source.label.as_str().into()).collect()),
        view.map(|view| view.definition.as_str()).into(),
        trickle.follows.as_ref().map(|it| it.source.as_str()).into(),
        trickle.erasure.map(|it| it.f).into(),
    ])
}
