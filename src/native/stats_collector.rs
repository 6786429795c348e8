//! `_duckstring_collect(collector, weight, value, …)` gives back the weight, and takes note of the row.
//! So the statement that stores a change also finds out all that the next ones need to know of it.

use std::collections::HashMap;
use std::ffi::CStr;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Mutex;

use super::fingerprint::fingerprints;
use super::handles::Handles;
use crate::collection::{Collector, Pairs, Totals, Wanted};
use crate::error::Result;
use crate::ffi::{Output, Scalar, Type, Vector, lock};
use crate::sql::ColumnStats;

/// The keys of a larger change lie everywhere.
const RANGED_ROWS: u64 = 200_000;
/// Rows are paired within buckets, each small enough to stay in the processor's cache.
const BUCKETS: usize = 256;

static OPEN: Handles<Shared> = Handles::new();

struct Shared {
    wanted: Wanted,
    budget: u64,
    is_ranged: Vec<bool>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    totals: Totals,
    rows: u64,
    buckets: Option<Vec<Vec<Entry>>>,
}

/// The halves of its key's fingerprint, and its own with the lowest bit set if it is added.
type Entry = ([u64; 2], u64);

/// Rows are paired only within `budget` bytes.
pub fn open_collector(wanted: Wanted, budget: u64) -> Result<Collector> {
    let (mut notes, columns) = (Notes::default(), wanted.columns.clone());
    notes.totals.column_stats = vec![ColumnStats::default(); columns.len()];
    notes.buckets = wanted.pairs.as_ref().map(|_| vec![vec![]; BUCKETS]);
    let is_ranged = columns
        .iter()
        .map(|it| wanted.ranges && ColumnStats::can_range(it));
    let shared = OPEN.open(Shared {
        is_ranged: is_ranged.collect(),
        wanted,
        budget,
        notes: Mutex::new(notes),
    })?;
    let number = shared.number;
    let totals = move || {
        let mut notes = std::mem::take(&mut *lock(&shared.notes));
        if notes.rows > RANGED_ROWS {
            let column_stats = notes.totals.column_stats.iter_mut();
            column_stats.for_each(ColumnStats::forget_ranges);
        }
        notes.totals.pairs = notes.buckets.map(paired);
        notes.totals
    };
    Ok(Collector {
        number,
        columns,
        totals: Box::new(totals),
    })
}

/// A fingerprint is its own hash.
#[derive(Default)]
struct Unhashed(u64);

impl Hasher for Unhashed {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = u64::from_ne_bytes(*bytes.first_chunk().expect("a fingerprint is long"));
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

fn paired(buckets: Vec<Vec<Entry>>) -> Pairs {
    let mut pairs = Pairs::default();
    // For each key, the row that is removed and the row that is added.
    let mut seen = HashMap::<u128, [Option<u64>; 2], BuildHasherDefault<Unhashed>>::default();
    for bucket in buckets {
        seen.clear();
        for ([low, high], row) in bucket {
            let sides = seen
                .entry(u128::from(high) << 64 | u128::from(low))
                .or_default();
            let side = (row & 1) as usize;
            if sides[side].replace(row >> 1).is_some() {
                pairs.is_repeated |= side == 1;
                pairs.may_net = true;
            } else if let Some(other) = sides[1 - side] {
                pairs.updated += 1;
                pairs.may_net |= other == row >> 1;
            }
        }
    }
    pairs
}

pub struct Note;

impl Scalar for Note {
    const NAME: &CStr = c"_duckstring_collect";
    const PARAMETERS: &[Type] = &[Type::Int, Type::Int];
    const REST: Option<Type> = Some(Type::Any);
    const RETURNS: Type = Type::Int;
    const HAS_EFFECTS: bool = true;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let (shared, count) = (OPEN.named(&arguments[0])?, output.rows());
        let (weights, values, wanted) = (&arguments[1], &arguments[2..], &shared.wanted);
        if values.len() != shared.is_ranged.len() {
            bail!("these are not the columns of that set of rows");
        }
        let rows = match wanted.checksum || wanted.pairs.is_some() {
            true => fingerprints(&Vec::from_iter(values), count)?,
            false => vec![0; count],
        };
        let key = wanted.pairs.iter().flatten();
        let key = Vec::from_iter(key.map(|at| &values[*at]));
        let keys = (!key.is_empty()).then(|| fingerprints(&key, count));
        let keys = keys.transpose()?;

        let notes = &mut *lock(&shared.notes);
        notes.rows += count as u64;

        // A vector may hold twice what it needs.
        if notes.rows * 2 * size_of::<Entry>() as u64 > shared.budget {
            notes.buckets = None;
        }
        let totals = &mut notes.totals;
        for (at, (row, key)) in rows.iter().zip(keys.as_ref().unwrap_or(&rows)).enumerate() {
            let weight = weights.bigint(at).unwrap_or_default();
            output.set_bigint(at, weight);
            totals.added += weight.max(0) as u128;
            totals.removed += u128::from(weight.min(0).unsigned_abs());
            totals.has_copies |= weight > 1;
            totals.checksum = totals
                .checksum
                .wrapping_add(row.wrapping_mul(weight as u128));
            if let Some(buckets) = &mut notes.buckets {
                let (low, high) = (*key as u64, (key >> 64) as u64);
                let row = *row as u64 & !1 | u64::from(weight > 0);
                buckets[high as usize % BUCKETS].push(([low, high], row));
            }
        }
        for ((stats, column), is_ranged) in totals
            .column_stats
            .iter_mut()
            .zip(values)
            .zip(&shared.is_ranged)
        {
            stats.has_null = stats.has_null || (0..count).any(|row| !column.is_valid(row));
            if *is_ranged && notes.rows <= RANGED_ROWS {
                let values = (0..count).filter_map(|row| column.signed(row));
                values.for_each(|value| stats.include(value));
            }
        }
        Ok(())
    }
}
