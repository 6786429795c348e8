//! `trickle_merge`, `trickle_append`, `trickle_upsert`, `trickle_replace`, `trickle_delete` and `trickle_apply`.

use super::options::{
    self, CONFLICTS, EXISTING, EXPIRE, KEY, RUN, SOURCE, STRATEGY, warned_rows, writer,
};
use crate::error::Result;
use crate::inlet::{FeedOptions, Inlet, Listing, OnSchemaChange, ReaderOptions, Request, Source};
use crate::session::Parameters;
use crate::session::{Arguments, Row, Session, TableFunction, Type};

pub const SCHEMA: Parameters = &[("on_schema_change", Type::Text)];
pub const FEED: Parameters = &[
    ("sequence_by", Type::Any),
    ("delete_when", Type::Text),
    ("truncate_when", Type::Text),
    ("unchanged", Type::Text),
];
pub const READER: Parameters = &[
    ("dateformat", Type::Text),
    ("timestampformat", Type::Text),
    ("thousands", Type::Text),
    ("decimal_separator", Type::Text),
    ("skip", Type::Int),
    ("header", Type::Bool),
    ("encoding", Type::Text),
];
const BY: Parameters = &[("by", Type::Any)];

/// The first four are also formats of `COPY`.
pub fn functions() -> [TableFunction; 6] {
    let inlet = |name, own: &[Parameters], run| {
        let options = [&[RUN, KEY, EXPIRE, EXISTING, SCHEMA, READER], own].concat();
        writer(name, SOURCE, &options, run)
    };
    [
        inlet("trickle_merge", &[], |s, a| run(Inlet::Merge, s, a)),
        inlet("trickle_append", &[CONFLICTS, STRATEGY], |s, a| {
            run(Inlet::Append, s, a)
        }),
        inlet("trickle_upsert", &[FEED], |s, a| run(Inlet::Upsert, s, a)),
        inlet("trickle_replace", &[BY], |s, a| run(Inlet::Replace, s, a)),
        inlet("trickle_apply", &[], |s, a| run(Inlet::Apply, s, a)),
        writer("trickle_delete", SOURCE, &[RUN, READER], |s, a| {
            run(Inlet::Delete, s, a)
        }),
    ]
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
        truncate_when: arguments.text("truncate_when")?.map(Into::into),
        unchanged: arguments.text("unchanged")?.map(Into::into),
    };
    let strategies = [("auto", Listing::Trusted), ("full", Listing::Distrusted)];
    Ok(Request {
        listing: match inlet {
            Inlet::Append => arguments
                .choice("strategy", &strategies)?
                .unwrap_or(Listing::Trusted),
            _ => Listing::None,
        },
        reader: ReaderOptions::parse(session, arguments)?,
        by: arguments.names("by")?.unwrap_or_default(),
        feed: (inlet == Inlet::Upsert).then_some(feed),
        inlet,
        spec: options::spec(session, arguments)?,
        on_schema_change: policy.unwrap_or(OnSchemaChange::Evolve),
    })
}

fn run(inlet: Inlet, session: &Session, arguments: &Arguments) -> Result<Vec<Row>> {
    let name = arguments.name()?;
    let source = arguments.required_text("source")?;
    let request = request(inlet, session, arguments)?;
    let report = request.run(session, name, || Source::parse(session, source))?;
    Ok(warned_rows(session, [report]))
}
