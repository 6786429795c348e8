//! `trickle_window` and `trickle_as_of`.

use super::options::freshness;
use super::target;
use crate::error::{Result, bail};
use crate::session::{Arguments, Body, Session, TableFunction, Type};
use crate::store::window::{self, Shape};

pub fn window() -> TableFunction {
    TableFunction {
        name: "trickle_window",
        positional: &[("name", Type::Text)],
        named: vec![
            ("previous_f", Type::Any),
            ("f", Type::Any),
            ("shape", Type::Text),
        ],
        body: Body::Query(select_window),
    }
}

pub fn as_of() -> TableFunction {
    TableFunction {
        name: "trickle_as_of",
        positional: &[("name", Type::Text), ("f", Type::Any)],
        named: Vec::new(),
        body: Body::Query(select_as_of),
    }
}

fn select_window(session: &Session, arguments: &Arguments) -> Result<String> {
    let (_, trickle) = target::intact(session, arguments.required_text("name")?)?;
    let shapes = [
        ("zset", Shape::ZSet),
        ("upserts", Shape::Upserts),
        ("deletes", Shape::Deletes),
    ];
    window::window(
        &trickle,
        freshness(session, arguments, "previous_f")?,
        freshness(session, arguments, "f")?,
        arguments.choice("shape", &shapes)?.unwrap_or(Shape::ZSet),
    )
}

fn select_as_of(session: &Session, arguments: &Arguments) -> Result<String> {
    let (_, trickle) = target::intact(session, arguments.required_text("name")?)?;
    match freshness(session, arguments, "f")? {
        Some(f) => window::as_of(&trickle, f),
        None => bail!("f must not be NULL"),
    }
}
