//! `trickle_verify`.

use super::tables::is_stale;
use super::target;
use crate::error::Result;
use crate::host::{Arguments, Body, Row, Session, TableFunction, Type};
use crate::sql::{literal, zset};
use crate::store::{Catalog, Mode, Trickle};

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
        let (catalog, trickle) = target::recorded(session, arguments.required_text("name")?)?;
        match trickle.verify(session)? {
            Some(problem) => Ok((false, problem)),
            None if trickle.view.is_some() => against_recompute(session, &catalog, &trickle),
            None => Ok((true, "the table matches its history".into())),
        }
    })?;
    Ok(vec![Row(vec![ok.into(), detail.into()])])
}

/// The verdict on a view whose table matches its history.
fn against_recompute(
    session: &Session,
    catalog: &Catalog,
    trickle: &Trickle,
) -> Result<(bool, String)> {
    let comparable = trickle.mode == Mode::Merge && !is_stale(session, catalog, trickle)?;
    let Some(view) = trickle.view.as_ref().filter(|_| comparable) else {
        return Ok((
            true,
            "the table matches its history; it was not recomputed".into(),
        ));
    };
    let fresh = format!("query({})", literal(&view.definition));
    let difference = zset::difference(&trickle.columns, &fresh, &trickle.table().to_string());
    Ok(
        match session
            .query_row(&format!("SELECT count(*) FROM ({difference})"))?
            .count(0)
        {
            0 => (true, "the table matches its history and a recompute".into()),
            rows => (false, format!("{rows} rows differ from a recompute")),
        },
    )
}
