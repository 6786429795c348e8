//! Aggregates over trailing frames, for a few rows of each partition. DuckDB's window would compute
//! them for all the rows that it reads, so each wanted row is joined to its frame instead.

use super::key_filter::KeyFilter;
use super::operators::order_with_ties;
use crate::ir::{Extent, Frame, Op, Symbols, over};
use crate::physical::Stage;
use crate::sql::{Join, Query, all, large, list, query};

/// A shorter frame costs less in a window.
const LONG_FRAME: u64 = 16;
const PLACE: &str = "_duckstring_place";

/// The operator of `stage` over `rows`, for just those that `wanted` picks. None unless all its calls
/// are such aggregates over one frame. `touched` says how its keys compare. `are_frames` says that
/// the `rows` of each partition are just the frame of its one wanted row, so none need be numbered.
pub fn by_join(
    symbols: &Symbols,
    stage: &Stage,
    touched: &KeyFilter,
    (rows, are_frames): (&Query, bool),
    wanted: impl Fn(&Query) -> Query,
) -> Option<Query> {
    let Op::Window { keys, calls } = &stage.rel.op else {
        return None;
    };
    let (first, band) = (&calls[0].1, stage.state.band.as_ref()?);
    let mut all_calls = calls.iter().map(|(_, call)| call);
    if !all_calls
        .all(|it| it.ignores_order && (&it.order, &it.frame) == (&first.order, &first.frame))
        || band.reach[1] != Default::default()
    {
        return None;
    }
    let (read, picked, along) = (
        Query::relation("_duckstring_read"),
        Query::relation("_duckstring_picked"),
        band.along,
    );
    let (rows, ends, within) = match first.frame.extent {
        Extent::Preceding(_) if are_frames => {
            (format!("NOT MATERIALIZED {rows}"), None, along.to_string())
        }
        Extent::Preceding(count) if count as u64 >= large(LONG_FRAME) => {
            let place = over(
                keys,
                &order_with_ties(symbols, stage, first),
                &Frame::default(),
            );
            let numbered = rows.select(sql!("*, row_number() {place} AS {PLACE}"));
            (
                format!("MATERIALIZED {numbered}"),
                Some(format!("{PLACE} - {count}")),
                PLACE.to_string(),
            )
        }
        Extent::Within => {
            let offset = &first.frame.clause.operands()[0];
            (
                format!("NOT MATERIALIZED {rows}"),
                Some(format!("{along} - {offset}")),
                along.to_string(),
            )
        }
        _ => return None,
    };

    let numbered = wanted(&read).select(sql!("*, row_number() OVER () AS _duckstring_row"));
    let renamed = keys
        .iter()
        .enumerate()
        .map(|(at, key)| format!("{key} AS _duckstring_k{at}"));
    let low = ends.iter().map(|it| format!("{it} AS low"));
    let frames = picked.select(list(
        renamed
            .chain(low)
            .chain([format!("_duckstring_row, {within} AS high")]),
    ));
    let between = ends.map(|_| format!("{within} >= low AND {within} <= high"));
    let same = touched
        .keys
        .iter()
        .enumerate()
        .map(|(at, key)| format!("{} {} _duckstring_k{at}", key.near, key.how));
    let results = calls
        .iter()
        .map(|(col, call)| format!("{} AS {col}", call.head));
    let results = read
        .join(Join::Inner, &frames, all(same.chain(between)))
        .group_by(
            "_duckstring_row",
            format!("_duckstring_row, {}", list(results)),
        );
    let joined = picked.against(
        Join::Inner,
        &results,
        "t._duckstring_row = d._duckstring_row",
    );
    Some(query!(
        "WITH {read} AS {rows}, {picked} AS MATERIALIZED {numbered} {}",
        joined.select(list(&stage.rel.columns)).sql()
    ))
}
