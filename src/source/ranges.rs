//! A plain table that is read in place. A digest for each range of rowids shows whether rows were
//! only added, and if not, which ranges changed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::context::Context;
use super::status::{Source, Status};
use crate::collection::{Change, Executor};
use crate::delta::Rewrite;
use crate::error::Result;
use crate::native::BLOCK_BITS;
use crate::session::{Session, Value};
use crate::sql::{PART, Query, TableName, WEIGHT, digest, list, names};
use crate::store::{Ranges, SourceRecord, range_rows};

/// Each stretch of changed ranges is a scan of its own, unless they are more.
const MAX_STRETCHES: usize = 16;

pub(super) struct Ranged {
    state: Query,
    status: Status,
    ranges: Ranges,
    rows: u64,
}

/// For each range, the digest of its rows before some rowid, and that of the others. They add up.
type Digests = BTreeMap<u64, [Option<u128>; 2]>;

fn shortened(digest: u128) -> u64 {
    xxh3_64(&digest.to_le_bytes())
}

impl Ranged {
    pub fn read(context: &Context, table: &TableName) -> Result<Self> {
        let (session, known) = (context.session(), context.known);
        let before = known.and_then(|it| it.ranges.as_ref());
        let fact = |it: &Ranges| digest(&json!([it.digests, context.columns]).to_string());
        let mut ranged = Self {
            state: with_part(context, &table.rows()),
            status: Status::Unchanged,
            ranges: before.cloned().unwrap_or_default(),
            rows: known.map_or(0, |it| it.rows),
        };
        if before.is_some() && context.is_unwritten(table, fact(&ranged.ranges))? {
            return Ok(ranged);
        }
        context.pin_rowids(table)?;
        let sealing = context.sealing(table, &context.columns, ranged.ranges.seal.as_ref())?;
        let (first, end) = (sealing.first, ranged.ranges.end.max(sealing.first));
        let rest = table.rows().filter(format!("rowid >= {first}"));
        let counts = sql!("count(*), max(rowid) + 1, count(*) FILTER (rowid >= {end})");
        let counts = session.ask(&rest.select(counts))?;
        let [rows, new_end, added] =
            [0, 1, 2].map(|at| counts.as_ref().map_or(1, |it| it.count(at)));

        let mut old = BTreeMap::from_iter(std::mem::take(&mut ranged.ranges.digests));
        let mut unsealed = old.split_off(&(first / range_rows()));
        let (mut changed, mut grown) = (BTreeSet::new(), BTreeSet::new());
        for (range, [kept, new]) in digests(context, &rest, end)? {
            changed.extend((unsealed.remove(&range) != kept.map(shortened)).then_some(range));
            grown.extend(new.map(|_| range));
            old.insert(
                range,
                shortened(kept.unwrap_or(0).wrapping_add(new.unwrap_or(0))),
            );
        }
        changed.extend(unsealed.into_keys());
        ranged.rows = sealing.rows_before + rows;
        ranged.ranges = Ranges {
            end: new_end.max(first),
            digests: old.into_iter().collect(),
            seal: sealing.next,
        };
        ranged.status = match changed.is_empty() || session.is_recording() {
            _ if before.is_none() => context.unknown(),
            true if added == 0 => Status::Unchanged,
            true => {
                let new = with_part(context, &table.rows().filter(format!("rowid >= {end}")));
                appended(&new, added, ranged.rows)
            }
            false => ranged.rewritten(context, table, &changed | &grown),
        };
        context.note_unwritten(table, fact(&ranged.ranges))?;
        Ok(ranged)
    }

    fn rewritten(&self, context: &Context, table: &TableName, changed: BTreeSet<u64>) -> Status {
        let (changed, size) = (Vec::from_iter(changed), range_rows());
        let all = self.ranges.digests.len().max(changed.len());
        let stretches = Vec::from_iter(changed.chunk_by(|a, b| a + 1 == *b));
        let within = |it: &&[u64]| {
            let (low, high) = (it[0] * size, (it[it.len() - 1] + 1) * size);
            let rows = table
                .rows()
                .filter(format!("rowid >= {low} AND rowid < {high}"));
            with_part(context, &rows)
        };
        let rows = match stretches.len() {
            ..=MAX_STRETCHES => Query::union_all(stretches.iter().map(within)),
            _ => self.state.filter(format!("{PART} IN ({})", list(&changed))),
        };
        let (count, label) = (changed.len(), &context.source.label);
        context.rewritten(Rewrite {
            reason: format!("{label} was rewritten in {count} of its {all} ranges of rows"),
            share: count as f64 / all as f64,
            parts: vec![(PART.into(), list(&changed))],
            rows: Some(rows),
        })
    }
}

/// The change to a source that has gained `added` of its `rows`.
pub(super) fn appended(new: &Query, added: u64, rows: u64) -> Status {
    Status::Changed(Change {
        identity: None,
        rows: new.select(format!("*, CAST(1 AS BIGINT) AS {WEIGHT}")),
        inserts_only: true,
        consolidated: false,
        has_updates: false,
        touched: added,
        out_of: rows,
    })
}

fn with_part(context: &Context, rows: &Query) -> Query {
    let (names, size) = (names(&context.columns), range_rows());
    rows.select(format!("{names}, rowid // {size} AS {PART}"))
}

fn digests(context: &Context, rows: &Query, end: u64) -> Result<Digests> {
    let piece = format!(
        "_duckstring_block_digest(rowid, {})",
        names(&context.columns)
    );
    let pieces = [(0, "<"), (1, ">=")].map(|(side, how)| {
        let rows = rows.filter(format!("rowid {how} {end}"));
        rows.select(format!("rowid AS slot, {side} AS side, {piece} AS piece"))
    });
    // Without a factor for each block, two blocks could trade values unseen.
    let factor = sql!("CAST(hash(slot >> {BLOCK_BITS}) >> 1 AS BIGINT) | 1");
    let range = format!("slot // {}", range_rows());
    let sums = Query::union_all(pieces).filter("piece <> 0").group_by(
        format!("{range}, side"),
        sql!("concat_ws(' ', {range}, side, _duckstring_checksum(piece, {factor})) AS line"),
    );
    parsed(context.session(), &sums)
}

fn parsed(session: &Session, lines: &Query) -> Result<Digests> {
    let (row, mut digests) = (
        session.ask(&lines.select(sql!("list(line)")))?,
        Digests::new(),
    );
    if let Some(Value::List(lines)) = row.as_ref().map(|it| &it.0[0]) {
        for line in lines.iter().filter_map(Value::as_text) {
            let numbers = Vec::from_iter(line.split(' ').flat_map(str::parse::<u128>));
            let [range, side @ 0..=1, digest] = numbers[..] else {
                bail!("a digest cannot be read: {line}");
            };
            digests.entry(range as u64).or_default()[side as usize] = Some(digest);
        }
    }
    Ok(digests)
}

impl Source for Ranged {
    fn state(&self) -> Query {
        self.state.clone()
    }

    fn record(&self, record: &mut SourceRecord) -> Result<()> {
        (record.ranges, record.rows) = (Some(self.ranges.clone()), self.rows);
        Ok(())
    }

    fn change_since(&self, _: &[&SourceRecord]) -> Result<Status> {
        Ok(self.status.clone())
    }
}
