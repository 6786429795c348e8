//! `trickle_follow`.

use super::inlets::{FEED, SCHEMA, request};
use super::options::{CONFLICTS, KEY, Parameters, REPORT_COLUMNS, RUN, warned_rows};
use crate::error::{Result, bail};
use crate::follow::{Options, Reconcile};
use crate::inlet::Inlet;
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type, Value, parse_name};
use crate::store::Mode;
use crate::view::{self, RunOptions};

const OWN: Parameters = &[
    ("mode", Type::Text),
    ("cursor", Type::Text),
    ("lookback", Type::Any),
    ("reconcile", Type::Any),
];

pub fn function() -> TableFunction {
    TableFunction {
        name: "trickle_follow",
        positional: &[("name", Type::Text), ("source", Type::Text)],
        named: [OWN, RUN, KEY, SCHEMA, CONFLICTS, FEED].concat(),
        body: Body::Rows {
            columns: REPORT_COLUMNS,
            run,
        },
    }
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let name = parse_name(arguments.required_text("name")?)?;
    let source = arguments.required_text("source")?;
    let inlet = request(Inlet::Upsert, session, arguments)?;
    let modes = [("merge", Mode::Merge), ("append", Mode::Append)];
    let reconcile = arguments.value("reconcile");
    let options = Options {
        mode: arguments.choice("mode", &modes)?.unwrap_or_default(),
        cursor: arguments.text("cursor")?.map(Into::into),
        lookback: arguments.value("lookback").map(lookback).transpose()?,
        reconcile: reconcile
            .map(|it| Reconcile::parse(session, it))
            .transpose()?,
        on_schema_change: inlet.on_schema_change,
        fail_on_conflict: inlet.spec.fail_on_conflict,
        log_drops: inlet.spec.log_drops,
        pk: inlet.spec.key,
        feed: inlet.feed.unwrap_or_default(),
    };
    let run = RunOptions {
        f: inlet.spec.f,
        ..RunOptions::default()
    };
    let own = RunOptions {
        retention: inlet.spec.retention,
        cluster_by: inlet.spec.cluster_by,
        ..run.clone()
    };
    let reports = view::follow(session, &name, source, &options, &own, &run)?;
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
