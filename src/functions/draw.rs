//! `trickle_draw`.

use super::options::{self, REPORT_COLUMNS, RUN, warned_rows};
use crate::error::Result;
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type};
use crate::transfer::{self, Directory};

pub fn function() -> TableFunction {
    TableFunction {
        name: "trickle_draw",
        positional: &[("name", Type::Text), ("directory", Type::Text)],
        named: RUN.into(),
        body: Body::Rows {
            columns: REPORT_COLUMNS,
            run,
        },
    }
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let name = arguments.required_text("name")?;
    let directory = Directory::new(session, arguments.required_text("directory")?)?;
    let spec = options::spec(session, arguments)?;
    let report = transfer::draw(session, &directory, name, &spec)?;
    Ok(warned_rows(session, [report]))
}
