//! What all writers share: their options and their result row.

use crate::collection::Freshness;
use crate::error::Result;
use crate::session::{Arguments, Row, Session, TableFunction, Type, Value};
use crate::session::{Parameters, Run};
use crate::sql::literal;
use crate::store::{Mode, OnExisting, Report, Retention, Spec};

pub const NAME: Parameters = &[("name", Type::Text)];
pub const SOURCE: Parameters = &[("name", Type::Text), ("source", Type::Text)];

/// The options of every writer.
pub const RUN: Parameters = &[
    ("f", Type::Any),
    ("retain_t", Type::Interval),
    ("retain_n", Type::Int),
    ("cluster_by", Type::Any),
];
pub const KEY: Parameters = &[("pk", Type::Any)];
pub const EXPIRE: Parameters = &[("expire", Type::Text)];
pub const EXISTING: Parameters = &[("on_existing", Type::Text)];
pub const CONFLICTS: Parameters = &[("fail_on_conflict", Type::Bool), ("log_drops", Type::Bool)];

pub const REPORT_COLUMNS: Parameters = &[
    ("name", Type::Text),
    ("strategy", Type::Text),
    ("reason", Type::Text),
    ("changed", Type::Bool),
    ("inserted", Type::Int),
    ("updated", Type::Int),
    ("deleted", Type::Int),
    ("dropped", Type::Int),
    ("previous_f", Type::Timestamp),
    ("f", Type::Timestamp),
    ("elapsed_ms", Type::Double),
];

pub fn report_row(report: Report) -> Row {
    let counts = report.counts;
    let counted = |rows: u64| (!counts.is_unknown).then_some(rows).into();
    Row(vec![
        report.name.into(),
        report.strategy.as_str().into(),
        report.reason.into(),
        counts.changed().into(),
        counted(counts.inserted),
        counted(counts.updated),
        counted(counts.deleted),
        (!counts.is_dropped_unknown)
            .then_some(counts.dropped)
            .into(),
        report.previous_f.into(),
        report.f.into(),
        Value::Double(report.elapsed.as_micros() as f64 / 1e3),
    ])
}

/// The rows of runs that this call made, with what the session has to warn of.
pub fn warned_rows(session: &Session, reports: impl IntoIterator<Item = Report>) -> Vec<Row> {
    let row = |mut report: Report| {
        let reasons = Vec::from_iter(report.reason.into_iter().chain(session.warnings()));
        report.reason = (!reasons.is_empty()).then(|| reasons.join("; "));
        report_row(report)
    };
    reports.into_iter().map(row).collect()
}

/// Reads [`RUN`], [`KEY`], [`EXPIRE`], [`EXISTING`] and [`CONFLICTS`] into the spec of a merge-mode inlet.
pub fn spec(session: &Session, arguments: &Arguments) -> Result<Spec> {
    let f = freshness(session, arguments, "f")?;
    if f.is_some_and(|f| !f.is_finite()) {
        bail!("f must lie in the years 1 to 9999");
    }
    let policies = [
        ("fail", OnExisting::Fail),
        ("take_over", OnExisting::TakeOver),
        ("replace", OnExisting::Replace),
    ];
    Ok(Spec {
        on_existing: arguments
            .choice("on_existing", &policies)?
            .unwrap_or_default(),
        key: arguments.names("pk")?.unwrap_or_default(),
        f,
        retention: retention(session, arguments)?,
        fail_on_conflict: arguments.bool("fail_on_conflict")?.unwrap_or(true),
        log_drops: arguments.bool("log_drops")?.unwrap_or(true),
        cluster_by: arguments.names("cluster_by")?,
        expire: arguments.text("expire")?.map(Into::into),
        ..Spec::default()
    })
}

/// Text, dates and plain timestamps are read in the session's time zone.
pub fn freshness(
    session: &Session,
    arguments: &Arguments,
    name: &str,
) -> Result<Option<Freshness>> {
    let micros = match arguments.value(name) {
        None => return Ok(None),
        Some(Value::Timestamp(micros)) => Some(*micros),
        Some(Value::Text(text)) => {
            let cast = format!("SELECT TRY_CAST({} AS TIMESTAMPTZ)", literal(text));
            session.query_row(&cast)?.int(0)
        }
        Some(_) => None,
    };
    match micros {
        Some(micros) => Ok(Some(Freshness(micros))),
        None => bail!("{name} must be a timestamp, like '2026-03-01 12:00:00+00'"),
    }
}

fn retention(session: &Session, arguments: &Arguments) -> Result<Retention> {
    let runs = arguments.int("retain_n")?;
    if runs.is_some_and(|runs| runs < 1) {
        bail!("retain_n must be at least 1");
    }
    let time = arguments.text("retain_t")?;
    if let Some(time) = time {
        let valid = format!(
            "SELECT TRY_CAST({} AS INTERVAL) BETWEEN INTERVAL 0 DAY AND INTERVAL 100000 YEAR",
            literal(time)
        );
        if session.query_row(&valid)?.bool(0) != Some(true) {
            bail!("retain_t must be an interval from 0 to 100,000 years, like INTERVAL 30 DAY");
        }
    }
    Ok(Retention {
        time: time.map(Into::into),
        runs: runs.map(i64::unsigned_abs),
    })
}

/// A function that returns the writer row.
pub fn writer(
    name: &'static str,
    positional: Parameters,
    named: &[Parameters],
    run: Run,
) -> TableFunction {
    TableFunction::rows(name, positional, named, REPORT_COLUMNS, run)
}

pub fn mode(arguments: &Arguments) -> Result<Mode> {
    let modes = [("merge", Mode::Merge), ("append", Mode::Append)];
    Ok(arguments.choice("mode", &modes)?.unwrap_or_default())
}

pub(super) const STRATEGY: Parameters = &[("strategy", Type::Text)];
