//! `trickle_erase`, `trickle_repair` and `trickle_drop`.

use super::options::{NAME, RUN, SOURCE, report_row, warned_rows, writer};
use super::{options, target};
use crate::error::Result;
use crate::session::{Arguments, Parameters, Row, Session, TableFunction, Type};
use crate::sql::list;
use crate::store::{Catalogs, Health, Trickle, Writer};
use crate::view;

pub fn functions() -> [TableFunction; 3] {
    let dropping: Parameters = &[("cascade", Type::Bool), ("if_exists", Type::Bool)];
    [
        writer("trickle_erase", SOURCE, &[RUN], erase),
        writer("trickle_repair", NAME, &[&RUN[..1]], repair),
        TableFunction::rows("trickle_drop", NAME, &[dropping], NAME, drop),
    ]
}

fn erase(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let name = arguments.name()?;
    let source = arguments.required_text("source")?;
    let spec = options::spec(session, arguments)?;
    let reports = view::erase(session, &spec, source, &|| target::recorded(session, name))?;
    Ok(warned_rows(session, reports))
}

fn repair(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let spec = options::spec(session, arguments)?;
    session.write(|| {
        let (mut catalog, trickle) = target::recorded(session, arguments.name()?)?;
        if trickle.view.is_some() {
            bail!("it is a view, which trickle_refresh(strategy := 'full') repairs");
        } else if trickle.check(session)? == Health::Missing {
            bail!("its table was dropped or replaced; trickle_drop clears up after it");
        }
        let report = Writer::reopen(session, &mut catalog, &trickle, spec)?.repair()?;
        catalog.flush(session)?;
        Ok(vec![report_row(report)])
    })
}

fn drop(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let name = arguments.name()?;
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
        let mut doomed = vec![trickle.clone()];
        doomed.extend(view::dependants(&catalogs, &trickle)?);
        if !cascade && doomed.len() > 1 {
            let names = list(doomed[1..].iter().map(|view| &view.name));
            bail!("these views depend on it: {names}; drop them first, or add cascade := true");
        }
        let mut catalog = catalogs.of(&trickle.database)?;
        for trickle in &doomed {
            catalog.remove(session, &trickle.id)?;
        }
        catalog.flush(session)?;
        let row = |trickle: Trickle| Row(vec![trickle.name.into()]);
        Ok(doomed.into_iter().map(row).collect())
    })
}
