//! `trickle_history`, `trickle_runs`, `trickle_verify`, `trickle_verify_all`, `trickle_explain` and
//! `trickle_preview`.

use std::sync::LazyLock;

use super::options::{NAME, REPORT_COLUMNS, report_row, writer};
use super::target;
use crate::error::Result;
use crate::follow::against_source;
use crate::session::Parameters;
use crate::session::{Arguments, Row, Session, TableFunction, Type};
use crate::store::{Catalog, Trickle};
use crate::view::{self, Detail};

const LINES: Parameters = &[("plan", Type::Text)];
const VERDICT: Parameters = &[("ok", Type::Bool), ("detail", Type::Text)];
const PLACE: Parameters = &[("database", Type::Text), ("schema", Type::Text)];

static RUNS: LazyLock<Vec<(&str, Type)>> = LazyLock::new(|| [REPORT_COLUMNS, PLACE].concat());
static VERDICTS: LazyLock<Vec<(&str, Type)>> = LazyLock::new(|| [NAME, VERDICT, PLACE].concat());

pub fn functions() -> [TableFunction; 6] {
    let details: Parameters = &[
        ("plan", Type::Bool),
        ("sql", Type::Bool),
        ("profile", Type::Bool),
    ];
    let query = &[("query", Type::Text)];
    [
        writer("trickle_history", NAME, &[], history),
        TableFunction::rows("trickle_runs", &[], &[], &RUNS, runs),
        TableFunction::rows("trickle_verify", NAME, &[], VERDICT, verify),
        TableFunction::rows("trickle_verify_all", &[], &[], &VERDICTS, verify_all),
        TableFunction::rows("trickle_explain", NAME, &[details], LINES, explain),
        TableFunction::rows("trickle_preview", query, &[&details[..1]], LINES, preview),
    ]
}

fn history(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    session.read(|| {
        let (catalog, trickle) = target::recorded(session, arguments.name()?)?;
        let reports = catalog.history(session, &trickle.id)?;
        Ok(reports.into_iter().map(report_row).collect())
    })
}

fn placed(Row(mut values): Row, trickle: &Trickle) -> Row {
    values.extend([&trickle.database, &trickle.schema].map(|it| it.as_str().into()));
    Row(values)
}

fn runs(session: &Session, _: &Arguments) -> Result<Vec<Row>> {
    session.read(|| {
        let mut rows = vec![];
        for (catalog, live) in target::all(session)? {
            let mut runs = catalog.runs(session, None)?;
            for trickle in live {
                for mut run in runs.remove(&trickle.id).unwrap_or_default() {
                    // It may have been renamed since.
                    run.name.clone_from(&trickle.name);
                    rows.push((run.f, placed(report_row(run), &trickle)));
                }
            }
        }
        rows.sort_by_key(|it| it.0);
        Ok(rows.into_iter().map(|it| it.1).collect())
    })
}

fn verdict(session: &Session, trickle: &Trickle) -> Result<(bool, String)> {
    match trickle.verify(session)? {
        Some(problem) => Ok((false, problem)),
        None if trickle.view.is_some() => view::against_recompute(session, trickle),
        None => Ok(against_source(session, trickle)?
            .unwrap_or((true, "the table matches its history".into()))),
    }
}

fn verify(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let (ok, detail) =
        session.read(|| verdict(session, &target::recorded(session, arguments.name()?)?.1))?;
    Ok(vec![Row(vec![ok.into(), detail.into()])])
}

/// Each has a transaction of its own, which one that cannot be checked would abort.
fn verify_all(session: &Session, _: &Arguments) -> Result<Vec<Row>> {
    let (all, callers, mut rows) = (
        session.read(|| target::all(session))?,
        session.settings(),
        vec![],
    );
    for listed in all.into_iter().flat_map(|it| it.1) {
        let outcome = session.read(|| {
            let catalog = Catalog::load(session, &listed.database)?;
            verdict(session, catalog.get(&listed.table()).unwrap_or(&listed))
        });
        let (ok, detail) = match outcome {
            Err(error) if !session.is_interrupted() => (false, error.message),
            outcome => outcome?,
        };
        session.apply(&callers)?;
        rows.push(placed(
            Row(vec![listed.name.as_str().into(), ok.into(), detail.into()]),
            &listed,
        ));
    }
    Ok(rows)
}

fn rows(lines: Vec<String>) -> Vec<Row> {
    lines
        .into_iter()
        .map(|line| Row(vec![line.into()]))
        .collect()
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
    });
    lines.map(rows)
}

fn preview(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let (query, with_plan) = (
        arguments.required_text("query")?,
        arguments.bool("plan")? == Some(true),
    );
    session
        .read(|| view::preview(session, query, with_plan))
        .map(rows)
}
