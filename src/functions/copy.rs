//! `COPY … TO 'trickle:name' (FORMAT trickle_merge | trickle_append | trickle_upsert | trickle_replace)`.

use super::inlets::{self, READER, request};
use crate::error::Result;
use crate::inlet::{Inlet, Source};
use crate::session::{Arguments, CopyFunction, Session, TableFunction, parse_name};
use crate::sql::Query;

/// Without it, DuckDB would replace a file that has the Trickle's name.
const PREFIX: &str = "trickle:";

pub fn formats() -> [CopyFunction; 4] {
    let [merge, append, upsert, replace, ..] = inlets::functions();
    [
        format(merge, |s, p, a, rows| run(Inlet::Merge, s, p, a, rows)),
        format(append, |s, p, a, rows| run(Inlet::Append, s, p, a, rows)),
        format(upsert, |s, p, a, rows| run(Inlet::Upsert, s, p, a, rows)),
        format(replace, |s, p, a, rows| run(Inlet::Replace, s, p, a, rows)),
    ]
}

/// The format with the name and the options of `inlet`.
fn format(
    inlet: TableFunction,
    finish: fn(&Session, &str, &Arguments, &Query) -> Result<()>,
) -> CopyFunction {
    CopyFunction {
        format: inlet.name,
        options: inlet
            .named
            .iter()
            .filter(|it| !READER.iter().any(|own| own.0 == it.0))
            .map(|(name, _)| *name)
            .collect(),
        check,
        finish,
    }
}

fn check(session: &Session, path: &str, arguments: &Arguments) -> Result<()> {
    session.require_autocommit("this")?;
    target(path)?;
    request(Inlet::Merge, session, arguments).map(drop)
}

fn run(
    inlet: Inlet,
    session: &Session,
    path: &str,
    arguments: &Arguments,
    rows: &Query,
) -> Result<()> {
    let source = || Ok(Source::Relation(rows.clone()));
    request(inlet, session, arguments)?
        .run(session, target(path)?, source)
        .map(drop)
}

fn target(path: &str) -> Result<&str> {
    let Some(name) = path.strip_prefix(PREFIX) else {
        bail!("the target must be '{PREFIX}name', and no file may have that name");
    };
    // Each of those files would be taken for the complete state.
    let after_quotes = name.rsplit('"').next().unwrap_or(name);
    if after_quotes.contains(['/', '\\']) {
        bail!(
            "a Trickle is not a directory; leave out PARTITION_BY, PER_THREAD_OUTPUT and the like"
        );
    }
    parse_name(name).map(|_| name)
}
