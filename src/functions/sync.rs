//! `trickle_sync`.

use std::time::Instant;

use super::options::{EXISTING, STRATEGY};
use super::target;
use crate::error::Result;
use crate::session::{Arguments, Parameters, Row, Session, TableFunction, Type, Value};
use crate::sync::{Request, sync};

const COLUMNS: Parameters = &[
    ("name", Type::Text),
    ("target", Type::Text),
    ("strategy", Type::Text),
    ("inserted", Type::Int),
    ("updated", Type::Int),
    ("deleted", Type::Int),
    ("reason", Type::Text),
    ("elapsed_ms", Type::Double),
];

pub fn function() -> TableFunction {
    let positional = &[("name", Type::Text), ("target", Type::Text)];
    let options = [&[("partition_by", Type::Any)], STRATEGY, EXISTING];
    TableFunction::rows("trickle_sync", positional, &options, COLUMNS, run)
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let (started, name, place) = (
        Instant::now(),
        arguments.name()?,
        arguments.required_text("target")?,
    );
    let request = Request {
        partition_by: arguments.names("partition_by")?,
        is_full: arguments.choice("strategy", &[("auto", false), ("full", true)])? == Some(true),
        takes_over: arguments.choice("on_existing", &[("fail", false), ("take_over", true)])?
            == Some(true),
    };
    let (trickle, synced) = sync(session, place, &request, || {
        Ok(target::recorded(session, name)?.1)
    })?;
    Ok(vec![Row(vec![
        trickle.name.into(),
        place.into(),
        synced.strategy.as_str().into(),
        synced.counts.inserted.into(),
        synced.counts.updated.into(),
        synced.counts.deleted.into(),
        synced.reason.into(),
        Value::Double(started.elapsed().as_micros() as f64 / 1e3),
    ])])
}
