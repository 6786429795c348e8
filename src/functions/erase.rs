//! `trickle_erase`.

use super::options::{self, REPORT_COLUMNS, RUN, warned_rows};
use super::target;
use crate::error::Result;
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type};
use crate::view;

pub fn function() -> TableFunction {
    TableFunction {
        name: "trickle_erase",
        positional: &[("name", Type::Text), ("source", Type::Text)],
        named: RUN.into(),
        body: Body::Rows {
            columns: REPORT_COLUMNS,
            run,
        },
    }
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let (name, source) = (
        arguments.required_text("name")?,
        arguments.required_text("source")?,
    );
    let spec = options::spec(session, arguments)?;
    let reports = view::erase(session, &spec, source, &|| target::recorded(session, name))?;
    Ok(warned_rows(session, reports))
}
