//! `trickle_merge`, `trickle_append`, `trickle_upsert`, `trickle_delete` and `trickle_apply`.

use super::options::{self, CONFLICTS, EXISTING, KEY, RUN, SOURCE, STRATEGY, warned_rows, writer};
use crate::error::Result;
use crate::inlet::{FeedOptions, Inlet, Listing, OnSchemaChange, Request, Source};
use crate::session::Parameters;
use crate::session::{Arguments, Row, Session, TableFunction, Type};

pub const SCHEMA: Parameters = &[("on_schema_change", Type::Text)];
pub const FEED: Parameters = &[("sequence_by", Type::Any), ("delete_when", Type::Text)];

/// The first three are also formats of `COPY`.
pub fn functions() -> [TableFunction; 5] {
    let inlet = |name, own: &[Parameters], run| {
        let options = [&[RUN, KEY, EXISTING, SCHEMA], own].concat();
        writer(name, SOURCE, &options, run)
    };
    [
        inlet("trickle_merge", &[], |s, a| run(Inlet::Merge, s, a)),
        inlet("trickle_append", &[CONFLICTS, STRATEGY], |s, a| {
            run(Inlet::Append, s, a)
        }),
        inlet("trickle_upsert", &[FEED], |s, a| run(Inlet::Upsert, s, a)),
        inlet("trickle_apply", &[], |s, a| run(Inlet::Apply, s, a)),
        writer("trickle_delete", SOURCE, &[RUN], |s, a| {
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
    let name = arguments.name()?;
    let source = arguments.required_text("source")?;
    let request = request(inlet, session, arguments)?;
    let report = request.run(session, name, || Source::parse(session, source))?;
    Ok(warned_rows(session, [report]))
}
