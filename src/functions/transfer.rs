//! `trickle_publish` and `trickle_draw`.

use super::options::{RUN, warned_rows, writer};
use super::{options, target};
use crate::error::Result;
use crate::session::Parameters;
use crate::session::{Arguments, Row, Session, TableFunction, Type, Value};
use crate::store::Health;
use crate::transfer::{self, Directory};

const DIRECTORY: Parameters = &[("name", Type::Text), ("directory", Type::Text)];

pub fn publish() -> TableFunction {
    TableFunction::rows("trickle_publish", DIRECTORY, &[], COLUMNS, run_publish)
}

pub fn draw() -> TableFunction {
    writer("trickle_draw", DIRECTORY, &[RUN], run_draw)
}

const COLUMNS: Parameters = &[
    ("name", Type::Text),
    ("strategy", Type::Text),
    ("reason", Type::Text),
    ("files", Type::TextList),
    ("rows", Type::Int),
    ("bytes", Type::Int),
    ("f", Type::Timestamp),
];

fn run_publish(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let name = arguments.name()?;
    let directory = Directory::new(session, arguments.required_text("directory")?)?;
    take_in_edits(session, name)?;
    let find = || Ok(target::intact(session, name)?.1);
    let (trickle, published) = transfer::publish(session, &directory, find)?;
    let parts = &published.parts;
    Ok(vec![Row(vec![
        trickle.name.into(),
        published.strategy.as_str().into(),
        published.reason.into(),
        Value::List(parts.iter().map(|part| part.file.as_str().into()).collect()),
        parts.iter().map(|part| part.rows).sum::<u64>().into(),
        parts.iter().map(|part| part.bytes).sum::<u64>().into(),
        trickle.f.into(),
    ])])
}

/// Publishing writes to the database only if an inlet was changed by hand.
fn take_in_edits(session: &Session, name: &str) -> Result<()> {
    let health = session.read(|| target::recorded(session, name)?.1.health(session))?;
    if !matches!(health, Health::Altered(_)) {
        return Ok(());
    }
    session.write(|| {
        let (mut catalog, trickle) = target::recorded(session, name)?;
        let Health::Altered(how) = trickle.health(session)? else {
            return Ok(());
        };
        if trickle.view.is_some() {
            bail!("{how}; trickle_refresh it first");
        }
        let adopted = catalog.adopt_edits(session, &trickle.table(), &how, None);
        adopted
            .and_then(|()| catalog.flush(session))
            .map_err(|error| error.about(format!("{how}, which could not be taken in")))
    })
}

fn run_draw(session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let name = arguments.name()?;
    let directory = Directory::new(session, arguments.required_text("directory")?)?;
    let spec = options::spec(session, arguments)?;
    let report = transfer::draw(session, &directory, name, &spec)?;
    Ok(warned_rows(session, [report]))
}
