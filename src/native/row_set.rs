//! A table's row fingerprints in memory, to compare a snapshot with. It is a hash join on 32 or 40
//! bytes a row, in three statements:
//!
//! 1. `_duckstring_row_add(set, rowid, value, …)` over the table.
//! 2. `_duckstring_row_take(set, value, …)` over the snapshot. It is false for a new row.
//! 3. `_duckstring_row_left(set, rowid)` over the table. It is true for a row that was not taken.
//!
//! A snapshot mostly has its rows in the table's order. So they are kept in that order, and one is
//! looked up only if it is not the next.

use std::ffi::CStr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

use super::fingerprint::fingerprints;
use super::handles::{Handle, Handles};
use crate::collection::{Checksum, Summary};
use crate::error::{Error, Result};
use crate::ffi::{Output, Scalar, Type, Vector, lock, prefetch, zeroed};

/// A slot is a row's rowid, or else [`TAKEN`], and the two halves of its fingerprint.
type Slot = [AtomicU64; 3];
const TAKEN: u64 = u64::MAX;
/// How many rows ahead memory is fetched, so that cache misses overlap.
const LOOKAHEAD: usize = 32;
/// Each copy of a row is probed past the others, so the set gives up on more than this many.
const MAX_COPIES: usize = 32;

static OPEN: Handles<Slots> = Handles::new();

pub struct RowSet(Handle<Slots>);

impl RowSet {
    /// `None` if a set of that many rows does not fit in `budget` bytes. With the positions of a
    /// `key` that is unique on both sides, it also counts the rows that were updated.
    pub fn new(rows: u64, key: Vec<usize>, budget: u64) -> Option<Self> {
        let count = u32::try_from(rows + 16).ok()? as usize;
        if (rows + 16) * if key.is_empty() { 32 } else { 40 } > budget {
            return None;
        }
        let slots = Slots {
            slots: zeroed(count)?,
            keys: zeroed(if key.is_empty() { 1 } else { count })?,
            key,
            used: AtomicUsize::new(0),
            index: zeroed(2 * count)?,
            number_mask: u32::MAX >> (count as u32).leading_zeros(),
            has_copies: AtomicBool::new(false),
            is_crowded: AtomicBool::new(false),
            sums: Mutex::default(),
            left: OnceLock::new(),
        };
        OPEN.open(slots).ok().map(Self)
    }

    /// SQL can name the set by this until it is dropped.
    pub fn handle(&self) -> i64 {
        self.0.number
    }

    /// That of the rows that were added.
    pub fn checksum(&self) -> Checksum {
        Checksum(lock(&self.0.sums).stored)
    }

    pub fn has_copies(&self) -> bool {
        self.0.has_copies.load(Relaxed)
    }

    /// Whether some row has too many copies, so that the set is of no use.
    pub fn is_crowded(&self) -> bool {
        self.0.is_crowded.load(Relaxed)
    }

    /// The change from the table to the snapshot. No row may be taken after this.
    pub fn summary(&self) -> Summary {
        let (sums, (left, removed)) = (lock(&self.0.sums), self.0.left());
        Summary {
            added: sums.new_rows,
            removed: left.len() as u64,
            updated: sums.updated.min(left.len() as u64),
            checksum: Checksum(sums.new.wrapping_sub(*removed)),
            ..Summary::default()
        }
    }
}

struct Slots {
    slots: Box<[Slot]>,
    /// The positions of the key's columns, and for each slot half the fingerprint of those.
    key: Vec<usize>,
    keys: Box<[AtomicU64]>,
    used: AtomicUsize,
    /// A hash table, by the fingerprint of the key or else of the row. An entry is 0, or a slot's
    /// number plus one under more bits of that fingerprint.
    index: Box<[AtomicU32]>,
    number_mask: u32,
    has_copies: AtomicBool,
    is_crowded: AtomicBool,
    sums: Mutex<Sums>,
    /// The rowids that were not taken, in order, and the checksum of their rows.
    left: OnceLock<(Vec<u64>, u128)>,
}

#[derive(Default)]
struct Sums {
    /// The checksums of the table's rows, and of the snapshot's that it lacks.
    stored: u128,
    new: u128,
    new_rows: u64,
    updated: u64,
}

fn sum<'a>(fingerprints: impl Iterator<Item = &'a u128>) -> u128 {
    fingerprints.fold(0, |sum, it| sum.wrapping_add(*it))
}

#[inline(always)]
fn fingerprint_in([_, low, high]: &Slot) -> u128 {
    u128::from(high.load(Relaxed)) << 64 | u128::from(low.load(Relaxed))
}

impl Slots {
    /// What the rows are indexed by, unless that is their own fingerprints.
    fn keys_of(&self, values: &[Vector], count: usize) -> Result<Option<Vec<u128>>> {
        let key: Option<Vec<_>> = self.key.iter().map(|at| values.get(*at)).collect();
        let key = key.ok_or_else(|| Error::new("these are not the columns of that set of rows"))?;
        (!key.is_empty())
            .then(|| fingerprints(&key, count))
            .transpose()
    }

    #[inline(always)]
    fn home(&self, hash: u128) -> usize {
        (((hash >> 64) * self.index.len() as u128) >> 64) as usize
    }

    /// The entries of the index in probing order.
    #[inline(always)]
    fn probe(&self, hash: u128) -> impl Iterator<Item = &AtomicU32> {
        let (before, after) = self.index.split_at(self.home(hash));
        after.iter().chain(before)
    }

    /// The number of the slot that `entry` stands for, if that may have `hash`.
    #[inline(always)]
    fn candidate(&self, entry: u32, hash: u128) -> Option<usize> {
        ((entry ^ hash as u32) & !self.number_mask == 0)
            .then(|| (entry & self.number_mask) as usize - 1)
    }

    #[inline(always)]
    fn candidates(&self, hash: u128) -> impl Iterator<Item = usize> {
        let entries = self.probe(hash).map(|entry| entry.load(Relaxed));
        let entries = entries.take_while(|entry| *entry != 0);
        entries.filter_map(move |entry| self.candidate(entry, hash))
    }

    #[inline(always)]
    fn enter(&self, number: usize, hash: u128) {
        let (entry, mut copies) = (hash as u32 & !self.number_mask | (number + 1) as u32, 0);
        for place in self.probe(hash) {
            let other = match place.load(Acquire) {
                0 => place
                    .compare_exchange(0, entry, AcqRel, Acquire)
                    .unwrap_or_else(|it| it),
                other => other,
            };
            if other == 0 || copies > MAX_COPIES {
                break;
            }
            let other = self.candidate(other, hash);
            copies += usize::from(other.is_some_and(|it| fingerprint_in(&self.slots[it]) == hash));
        }
        if copies > 0 {
            self.has_copies.store(true, Relaxed);
            self.is_crowded.fetch_or(copies > MAX_COPIES, Relaxed);
        }
    }

    #[inline(always)]
    fn take(&self, number: usize, fingerprint: u128) -> bool {
        let slot = self.slots.get(number);
        slot.is_some_and(|it| {
            fingerprint_in(it) == fingerprint && it[0].swap(TAKEN, Relaxed) != TAKEN
        })
    }

    #[inline(always)]
    fn has_key(&self, number: usize, key: u128) -> bool {
        (self.keys.get(number)).is_some_and(|it| it.load(Relaxed) == (key >> 32) as u64)
    }

    fn left(&self) -> &(Vec<u64>, u128) {
        self.left.get_or_init(|| {
            let (mut left, mut checksum) = (vec![], 0u128);
            for slot in self.slots.iter().take(self.used.load(Relaxed)) {
                let rowid = slot[0].load(Relaxed);
                if rowid != TAKEN {
                    left.push(rowid);
                    checksum = checksum.wrapping_add(fingerprint_in(slot));
                }
            }
            // They come in long runs that are in order, which this sort makes use of.
            left.sort();
            (left, checksum)
        })
    }
}

pub struct Add;

impl Scalar for Add {
    const NAME: &CStr = c"_duckstring_row_add";
    const PARAMETERS: &[Type] = &[Type::Int, Type::Int];
    const REST: Option<Type> = Some(Type::Any);
    const RETURNS: Type = Type::Bool;
    const HAS_EFFECTS: bool = true;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let (slots, count, values) = (OPEN.named(&arguments[0])?, output.rows(), &arguments[2..]);
        let rows = fingerprints(&Vec::from_iter(values), count)?;
        let keys = slots.keys_of(values, count)?;
        let first = slots.used.fetch_add(count, Relaxed);
        let own = slots.slots.get(first..first + count).ok_or_else(|| {
            Error::new("its table has more rows than were written; see trickle_verify")
        })?;
        for (row, slot) in own.iter().enumerate() {
            let rowid = arguments[1].bigint(row).unwrap_or(0) as u64;
            for (word, value) in
                slot.iter()
                    .zip([rowid, rows[row] as u64, (rows[row] >> 64) as u64])
            {
                word.store(value, Relaxed);
            }
            output.set_bool(row, true);
        }
        for (row, key) in keys.iter().flatten().enumerate() {
            slots.keys[first + row].store((key >> 32) as u64, Relaxed);
        }
        let hashes = keys.as_ref().unwrap_or(&rows);
        for (row, hash) in hashes
            .iter()
            .enumerate()
            .filter(|_| !slots.is_crowded.load(Relaxed))
        {
            if let Some(soon) = hashes.get(row + LOOKAHEAD) {
                prefetch(&slots.index[slots.home(*soon)]);
            }
            slots.enter(first + row, *hash);
        }
        let sums = &mut lock(&slots.sums);
        sums.stored = sums.stored.wrapping_add(sum(rows.iter()));
        Ok(())
    }
}

pub struct Take;

impl Scalar for Take {
    const NAME: &CStr = c"_duckstring_row_take";
    const PARAMETERS: &[Type] = &[Type::Int];
    const REST: Option<Type> = Some(Type::Any);
    const RETURNS: Type = Type::Bool;
    const HAS_EFFECTS: bool = true;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let (slots, count, values) = (OPEN.named(&arguments[0])?, output.rows(), &arguments[1..]);
        let rows = fingerprints(&Vec::from_iter(values), count)?;
        let keys = slots.keys_of(values, count)?;
        let hashes = keys.as_ref().unwrap_or(&rows);
        let (mut next, mut misses, mut new, mut updated) = (0, 0, vec![], 0);
        for (row, (wanted, hash)) in rows.iter().zip(hashes).enumerate() {
            // A slot with the row's key is its match, whether or not the rest is the same.
            let mut is_kept = false;
            let mut is_match = |number: &usize| {
                is_kept = slots.take(*number, *wanted);
                is_kept || (keys.is_some() && slots.has_key(*number, *hash))
            };
            let mut found = Some(next).filter(&mut is_match);
            misses = if found.is_some() { 0 } else { misses + 1 };
            if misses > 2 && row + LOOKAHEAD < count {
                prefetch(&slots.index[slots.home(hashes[row + LOOKAHEAD])]);
                if let Some(soon) = slots.candidates(hashes[row + LOOKAHEAD / 2]).next() {
                    prefetch(&slots.slots[soon]);
                }
            }
            found = found.or_else(|| slots.candidates(*hash).find(&mut is_match));
            next = found.map_or(next, |number| number + 1);
            new.extend((!is_kept).then_some(*wanted));
            updated += u64::from(!is_kept && found.is_some());
            output.set_bool(row, is_kept);
        }
        let sums = &mut lock(&slots.sums);
        sums.new = sums.new.wrapping_add(sum(new.iter()));
        sums.new_rows += new.len() as u64;
        sums.updated += updated;
        Ok(())
    }
}

pub struct Left;

impl Scalar for Left {
    const NAME: &CStr = c"_duckstring_row_left";
    const PARAMETERS: &[Type] = &[Type::Int, Type::Int];
    const RETURNS: Type = Type::Bool;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let slots = OPEN.named(&arguments[0])?;
        let (left, _) = slots.left();
        // A scan gives rowids in order, so most are, or lie before, the next one that is left.
        let mut next = 0;
        for row in 0..output.rows() {
            let rowid = arguments[1].bigint(row).unwrap_or_default() as u64;
            let is_passed = left.get(next).is_some_and(|it| *it < rowid);
            if is_passed || (next > 0 && left[next - 1] >= rowid) {
                next = left.partition_point(|known| *known < rowid);
            }
            let is_left = left.get(next) == Some(&rowid);
            next += usize::from(is_left);
            output.set_bool(row, is_left);
        }
        Ok(())
    }
}
