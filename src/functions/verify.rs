//! `trickle_verify`.

use super::target;
use crate::error::Result;
use crate::follow::against_source;
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type};
use crate::view::against_recompute;

pub fn function() -> TableFunction {
    TableFunction {
        name: "trickle_verify",
        positional: &[("name", Type::Text)],
        named: Vec::new(),
        body: Body::Rows {
            columns: &[("ok", Type::Bool), ("detail", Type::Text)],
            run,
        },
    }
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let (ok, detail) = session.read(|| {
        let (_, trickle) = target::recorded(session, arguments.required_text("name")?)?;
        match trickle.verify(session)? {
            Some(problem) => Ok((false, problem)),
            None if trickle.view.is_some() => against_recompute(session, &trickle),
            None => Ok(against_source(session, &trickle)?
                .unwrap_or((true, "the table matches its history".into()))),
        }
    })?;
    Ok(vec![Row(vec![ok.into(), detail.into()])])
}
