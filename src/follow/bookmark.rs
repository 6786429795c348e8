//! How far a follower has read, and whether that still says what its Trickle holds.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ASKED_FOR_ALL, Pull};
use crate::collection::{Freshness, Position};
use crate::sql::{Column, digest};
use crate::store::Writer;

/// `T` is a place in the source.
#[derive(Serialize, Deserialize)]
struct Bookmark<T> {
    /// Digests of what was followed, and of its columns.
    basis: String,
    columns: String,
    /// The run that left it, and where that left the Trickle.
    f: Freshness,
    local: Position,
    /// Where that run began, unless it read everything, and where it ended.
    from: Option<T>,
    to: T,
}

/// Where a run begins.
pub enum Start<T> {
    At(T),
    /// Why everything is read.
    Afresh(&'static str),
}

/// `columns` are the source's.
pub fn start<T: DeserializeOwned>(pull: &Pull, writer: &Writer, columns: &[Column]) -> Start<T> {
    let trickle = writer.trickle();
    let Ok(bookmark) = Bookmark::<T>::deserialize(&trickle.bookmark) else {
        return Start::Afresh("it has no position in this source yet");
    };
    Start::Afresh(if pull.reads_all {
        ASKED_FOR_ALL
    } else if bookmark.basis != basis(pull, writer) {
        "its source or its options changed"
    } else if bookmark.columns != shape(columns) {
        "its source's columns changed"
    } else if bookmark.local != trickle.position() {
        "it was written by another call since its source was last read"
    } else if bookmark.f != trickle.f {
        return Start::At(bookmark.to);
    } else if let Some(from) = bookmark.from {
        return Start::At(from);
    } else {
        "it replays a run that read everything"
    })
}

/// Call it after the run's last write.
pub fn leave<T: Serialize>(
    pull: &Pull,
    writer: &mut Writer,
    columns: &[Column],
    from: Option<T>,
    to: T,
) {
    writer.set_bookmark(json!(Bookmark {
        basis: basis(pull, writer),
        columns: shape(columns),
        f: writer.trickle().f,
        local: writer.trickle().position(),
        from,
        to,
    }));
}

fn basis(pull: &Pull, writer: &Writer) -> String {
    let (definition, trickle) = (pull.definition, writer.trickle());
    let key = writer.wanted_key().iter().map(|name| name.to_lowercase());
    let basis = json!([
        definition.source,
        definition.settings.relative_to(&trickle.database),
        definition.options.cursor,
        definition.options.feed.or(&trickle.feed),
        Vec::from_iter(key),
    ]);
    digest(&basis.to_string())
}

fn shape(columns: &[Column]) -> String {
    // DuckDB versions differ in which field names they quote.
    let column = |column: &Column| (column.name.clone(), column.ty.replace('"', ""));
    digest(&json!(Vec::from_iter(columns.iter().map(column))).to_string())
}
