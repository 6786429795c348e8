//! `trickle_drop`.

use super::target;
use crate::error::{Result, bail};
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type};
use crate::sql::list;
use crate::store::{Catalog, Health, Trickle};

pub fn function() -> TableFunction {
    TableFunction {
        name: "trickle_drop",
        positional: &[("name", Type::Text)],
        named: vec![("cascade", Type::Bool), ("if_exists", Type::Bool)],
        body: Body::Rows {
            columns: &[("name", Type::Text)],
            run,
        },
    }
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let name = arguments.required_text("name")?;
    let cascade = arguments.bool("cascade")?.unwrap_or(false);
    let if_exists = arguments.bool("if_exists")?.unwrap_or(false);
    session.write(|| {
        let found = match if_exists {
            true => target::find(session, name)?,
            false => Some(target::recorded(session, name)?),
        };
        let Some((mut catalog, trickle)) = found else {
            return Ok(Vec::new());
        };
        let doomed = with_dependants(session, &catalog, trickle)?;
        if !cascade && doomed.len() > 1 {
            let names = list(doomed[1..].iter().map(|view| &view.name));
            bail!("these views depend on it: {names}; drop them first, or add cascade := true");
        }
        for trickle in &doomed {
            catalog.remove(session, &trickle.id)?;
        }
        catalog.flush(session)?;
        Ok(doomed
            .into_iter()
            .map(|trickle| Row(vec![trickle.name.into()]))
            .collect())
    })
}

/// `first`, then every view downstream of it that still has its table.
fn with_dependants(session: &Session, catalog: &Catalog, first: Trickle) -> Result<Vec<Trickle>> {
    let mut found = vec![first];
    let mut next = 0;
    while let Some(id) = found.get(next).map(|trickle| trickle.id.clone()) {
        for view in catalog.dependants(&id) {
            if found.iter().all(|known| known.id != view.id)
                && view.check(session)? != Health::Missing
            {
                found.push(view.clone());
            }
        }
        next += 1;
    }
    Ok(found)
}
