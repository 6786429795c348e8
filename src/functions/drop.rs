//! `trickle_drop`.

use super::target;
use crate::error::{Result, bail};
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type};
use crate::sql::list;
use crate::store::Catalogs;
use crate::view::dependants;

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
        let Some((catalog, trickle)) = found else {
            return Ok(Vec::new());
        };
        let catalogs = Catalogs::new(session);
        catalogs.adopt(catalog);
        let doomed = [vec![trickle.clone()], dependants(&catalogs, &trickle)?].concat();
        if !cascade && doomed.len() > 1 {
            let names = list(doomed[1..].iter().map(|view| &view.name));
            bail!("these views depend on it: {names}; drop them first, or add cascade := true");
        }
        let mut catalog = catalogs.of(&trickle.database)?;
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
