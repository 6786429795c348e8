//! `trickle_follow`.

use super::inlets::{FEED, READER, SCHEMA, request};
use super::options::{CONFLICTS, EXPIRE, KEY, RUN, SOURCE, mode, warned_rows, writer};
use crate::error::Result;
use crate::follow::{Options, Reconcile};
use crate::inlet::Inlet;
use crate::session::Parameters;
use crate::session::{Arguments, Row, Session, TableFunction, Type, Value, parse_name};
use crate::view::{self, RunOptions};

const OWN: Parameters = &[
    ("mode", Type::Text),
    ("cursor", Type::Text),
    ("lookback", Type::Any),
    ("reconcile", Type::Any),
];

pub fn function() -> TableFunction {
    let options = [OWN, RUN, KEY, EXPIRE, SCHEMA, CONFLICTS, FEED, READER];
    writer("trickle_follow", SOURCE, &options, run)
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let name = parse_name(arguments.name()?)?;
    let source = arguments.required_text("source")?;
    let inlet = request(Inlet::Upsert, session, arguments)?;

    let reconcile = arguments.value("reconcile");
    let options = Options {
        mode: mode(arguments)?,
        cursor: arguments.text("cursor")?.map(Into::into),
        lookback: arguments.value("lookback").map(lookback).transpose()?,
        reconcile: reconcile
            .map(|it| Reconcile::parse(session, it))
            .transpose()?,
        on_schema_change: inlet.on_schema_change,
        fail_on_conflict: inlet.spec.fail_on_conflict,
        log_drops: inlet.spec.log_drops,
        reader: inlet.reader,
        pk: inlet.spec.key.clone(),
        feed: inlet.feed.unwrap_or_default(),
    };
    let run = RunOptions::of(inlet.spec, None);
    let reports = view::follow(session, &name, source, &options, &run)?;
    Ok(warned_rows(session, reports))
}

fn lookback(value: &Value) -> Result<String> {
    Ok(match value {
        Value::Int(number) => number.to_string(),
        Value::Double(number) => number.to_string(),
        Value::Text(text) => text.clone(),
        _ => bail!("lookback must be a number or an interval"),
    })
}
