//! `trickle_history`.

use super::options::{REPORT_COLUMNS, report_row};
use super::target;
use crate::error::Result;
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type};

pub fn function() -> TableFunction {
    TableFunction {
        name: "trickle_history",
        positional: &[("name", Type::Text)],
        named: Vec::new(),
        body: Body::Rows {
            columns: REPORT_COLUMNS,
            run,
        },
    }
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    session.read(|| {
        let (catalog, trickle) = target::recorded(session, arguments.required_text("name")?)?;
        let reports = catalog.history(session, &trickle.id)?;
        Ok(reports.into_iter().map(report_row).collect())
    })
}
