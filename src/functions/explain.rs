//! `trickle_explain`.

use super::target;
use crate::error::Result;
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type};
use crate::view::{Detail, explain};

pub fn function() -> TableFunction {
    TableFunction {
        name: "trickle_explain",
        positional: &[("name", Type::Text)],
        named: vec![
            ("sql", Type::Bool),
            ("plan", Type::Bool),
            ("profile", Type::Bool),
        ],
        body: Body::Rows {
            columns: &[("plan", Type::Text)],
            run,
        },
    }
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let is_on = |name| arguments.bool(name).map(Option::unwrap_or_default);
    let detail = Detail {
        plan: is_on("plan")?,
        sql: is_on("sql")?,
        profile: is_on("profile")?,
    };
    let lines = session.read(|| {
        let (_, trickle) = target::intact(session, arguments.required_text("name")?)?;
        match trickle.is_refreshed() {
            true => explain(session, &trickle, detail),
            false => Ok(vec![format!(
                "{}: {}, written by calls and not by a query",
                trickle.name,
                trickle.kind()
            )]),
        }
    })?;
    Ok(lines
        .into_iter()
        .map(|line| Row(vec![line.into()]))
        .collect())
}
