//! `trickle_merge`, `trickle_append`, `trickle_upsert`, `trickle_delete` and `trickle_apply`.

use super::options::{
    self, CONFLICTS, EXISTING, KEY, Parameters, REPORT_COLUMNS, RUN, warned_rows,
};
use crate::error::Result;
use crate::inlet::{FeedOptions, Inlet, Listing, OnSchemaChange, Request, Source};
use crate::session::{Arguments, Body, Row, Session, TableFunction, Type};

pub const SCHEMA: Parameters = &[("on_schema_change", Type::Text)];
pub const FEED: Parameters = &[("sequence_by", Type::Any), ("delete_when", Type::Text)];

pub fn merge() -> TableFunction {
    declare("trickle_merge", &[RUN, KEY, EXISTING, SCHEMA], |s, a| {
        run(Inlet::Merge, s, a)
    })
}

pub fn append() -> TableFunction {
    declare(
        "trickle_append",
        &[
            RUN,
            KEY,
            EXISTING,
            SCHEMA,
            CONFLICTS,
            &[("strategy", Type::Text)],
        ],
        |s, a| run(Inlet::Append, s, a),
    )
}

pub fn upsert() -> TableFunction {
    declare(
        "trickle_upsert",
        &[RUN, KEY, EXISTING, SCHEMA, FEED],
        |s, a| run(Inlet::Upsert, s, a),
    )
}

pub fn delete() -> TableFunction {
    declare("trickle_delete", &[RUN], |s, a| run(Inlet::Delete, s, a))
}

pub fn apply() -> TableFunction {
    declare("trickle_apply", &[RUN, KEY, EXISTING, SCHEMA], |s, a| {
        run(Inlet::Apply, s, a)
    })
}

fn declare(
    name: &'static str,
    named: &[Parameters],
    run: fn(&Session, &Arguments) -> Result<Vec<Row>>,
) -> TableFunction {
    TableFunction {
        name,
        positional: &[("name", Type::Text), ("source", Type::Text)],
        named: named.concat(),
        body: Body::Rows {
            columns: REPORT_COLUMNS,
            run,
        },
    }
}

pub fn request(inlet: Inlet, session: &Session, arguments: &Arguments) -> Result<Request> {
    let policies = [
        ("evolve", OnSchemaChange::Evolve),
        ("replace", OnSchemaChange::Replace),
        ("fail", OnSchemaChange::Fail),
        ("fill", OnSchemaChange::Fill),
    ];
    let policy = arguments.choice("on_schema_change", &policies)?;
    let feed = FeedOptions {
        sequence_by: arguments.names("sequence_by")?,
        delete_when: arguments.text("delete_when")?.map(Into::into),
    };
    let strategies = [("auto", Listing::Trusted), ("full", Listing::Distrusted)];
    Ok(Request {
        listing: match inlet {
            Inlet::Append => arguments
                .choice("strategy", &strategies)?
                .unwrap_or(Listing::Trusted),
            _ => Listing::None,
        },
        feed: (inlet == Inlet::Upsert).then_some(feed),
        inlet,
        spec: options::spec(session, arguments)?,
        on_schema_change: policy.unwrap_or(OnSchemaChange::Evolve),
    })
}

fn run(inlet: Inlet, session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let (name, source) = (
        arguments.required_text("name")?,
        arguments.required_text("source")?,
    );
    let request = request(inlet, session, arguments)?;
    let report = request.run(session, name, || Source::parse(session, source))?;
    Ok(warned_rows(session, [report]))
}
