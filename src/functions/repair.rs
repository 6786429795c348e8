//! `trickle_repair`.

use super::options::{self, REPORT_COLUMNS, RUN, report_row};
use super::target;
use crate::error::{Result, bail};
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type};
use crate::store::{Health, Spec, Writer};

pub fn function() -> TableFunction {
    TableFunction {
        name: "trickle_repair",
        positional: &[("name", Type::Text)],
        named: RUN[..1].into(),
        body: Body::Rows {
            columns: REPORT_COLUMNS,
            run,
        },
    }
}

fn run(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let spec = options::spec(session, arguments)?;
    session.write(|| {
        let (mut catalog, trickle) = target::recorded(session, arguments.required_text("name")?)?;
        if trickle.view.is_some() {
            bail!("it is a view, which trickle_refresh(strategy := 'full') repairs");
        } else if trickle.check(session)? == Health::Missing {
            bail!("its table was dropped or replaced; trickle_drop clears up after it");
        }
        let (table, mode, key) = (trickle.table(), trickle.mode, trickle.key);
        let report =
            Writer::open(session, &mut catalog, table, Spec { mode, key, ..spec })?.repair()?;
        catalog.flush(session)?;
        Ok(vec![report_row(report)])
    })
}
