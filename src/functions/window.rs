//! `trickle_window`, `trickle_as_of` and `trickle_versions`.

use super::options::{NAME, freshness};
use super::target;
use crate::error::Result;
use crate::session::{Arguments, Body, Session, TableFunction, Type};

use crate::store::Reader;
use crate::store::window::Shape;

/// The two columns of `trickle_versions`, and the options that rename them.
const VALIDITY: [&str; 2] = ["valid_from", "valid_to"];

pub fn functions() -> [TableFunction; 3] {
    let reader = |name, positional, named: &[(&'static str, Type)], select| TableFunction {
        name,
        positional,
        named: named.into(),
        body: Body::Query(select),
    };
    let (f, since) = (("f", Type::Any), ("previous_f", Type::Any));
    let window = [since, f, ("shape", Type::Text), ("token", Type::Text)];
    let [from, to] = VALIDITY.map(|option| (option, Type::Text));
    let moment = &[("name", Type::Text), ("f", Type::Any)];
    [
        reader("trickle_window", NAME, &window, select_window),
        reader("trickle_as_of", moment, &[], select_as_of),
        reader(
            "trickle_versions",
            NAME,
            &[from, to, ("columns", Type::Any)],
            select_versions,
        ),
    ]
}

fn select_window(session: &Session, arguments: &Arguments) -> Result<String> {
    let (_, trickle) = target::intact(session, arguments.name()?)?;
    let shapes = [
        ("zset", Shape::ZSet),
        ("upserts", Shape::Upserts),
        ("deletes", Shape::Deletes),
    ];
    let mut previous_f = freshness(session, arguments, "previous_f")?;
    if let Some((f, token)) = previous_f.zip(arguments.text("token")?) {
        let Ok(then) = serde_json::from_str(token) else {
            bail!("token must be one that trickle_tables() gave");
        };
        previous_f = trickle.was_at(session, &then, f)?.then_some(f);
    }
    let reader = Reader::Window {
        previous_f,
        f: freshness(session, arguments, "f")?,
        shape: arguments.choice("shape", &shapes)?.unwrap_or(Shape::ZSet),
    };
    reader.bind(arguments.name()?, &trickle)
}

fn select_as_of(session: &Session, arguments: &Arguments) -> Result<String> {
    let (_, trickle) = target::intact(session, arguments.name()?)?;
    match freshness(session, arguments, "f")? {
        Some(f) => Reader::AsOf(f).bind(arguments.name()?, &trickle),
        None => bail!("f must not be NULL"),
    }
}

fn select_versions(session: &Session, arguments: &Arguments) -> Result<String> {
    let (_, trickle) = target::intact(session, arguments.name()?)?;
    let mut named = VALIDITY;
    for (option, name) in VALIDITY.iter().zip(&mut named) {
        *name = arguments.text(option)?.unwrap_or(option);
        if name.is_empty() {
            bail!("{option} must be the name of a column");
        }
    }
    if named[0].eq_ignore_ascii_case(named[1]) {
        bail!("valid_from and valid_to must differ");
    }
    let reader = Reader::Versions {
        validity: named.map(Into::into),
        columns: arguments.names("columns")?,
    };
    reader.bind(arguments.name()?, &trickle)
}
