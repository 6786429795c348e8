//! `trickle_history`, `trickle_verify` and `trickle_explain`.

use super::options::{NAME, report_row, writer};
use super::target;
use crate::error::Result;
use crate::follow::against_source;
use crate::session::Parameters;
use crate::session::{Arguments, Row, Session, TableFunction, Type};
use crate::view::{self, Detail};

pub fn functions() -> [TableFunction; 3] {
    let details: Parameters = &[
        ("sql", Type::Bool),
        ("plan", Type::Bool),
        ("profile", Type::Bool),
    ];
    let lines = &[("plan", Type::Text)];
    let verdict = &[("ok", Type::Bool), ("detail", Type::Text)];
    [
        writer("trickle_history", NAME, &[], history),
        TableFunction::rows("trickle_verify", NAME, &[], verdict, verify),
        TableFunction::rows("trickle_explain", NAME, &[details], lines, explain),
    ]
}

fn history(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    session.read(|| {
        let (catalog, trickle) = target::recorded(session, arguments.name()?)?;
        let reports = catalog.history(session, &trickle.id)?;
        Ok(reports.into_iter().map(report_row).collect())
    })
}

fn verify(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let (ok, detail) = session.read(|| {
        let (_, trickle) = target::recorded(session, arguments.name()?)?;
        match trickle.verify(session)? {
            Some(problem) => Ok((false, problem)),
            None if trickle.view.is_some() => view::against_recompute(session, &trickle),
            None => Ok(against_source(session, &trickle)?
                .unwrap_or((true, "the table matches its history".into()))),
        }
    })?;
    Ok(vec![Row(vec![ok.into(), detail.into()])])
}

fn explain(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let is_on = |name| arguments.bool(name).map(Option::unwrap_or_default);
    let detail = Detail {
        plan: is_on("plan")?,
        sql: is_on("sql")?,
        profile: is_on("profile")?,
    };
    let lines = session.read(|| {
        let (_, trickle) = target::intact(session, arguments.name()?)?;
        match trickle.is_refreshed() {
            true => view::explain(session, &trickle, detail),
            false => Ok(vec![format!(
                "{}: {}, written by calls and not by a query",
                trickle.name,
                trickle.kind()
            )]),
        }
    })?;
    let row = |line: String| Row(vec![line.into()]);
    Ok(lines.into_iter().map(row).collect())
}
