//! A table's row fingerprints in memory, to compare a snapshot with. It is a hash join on 32 bytes
//! a row, in three statements:
//!
//! 1. `_duckstring_row_add(set, fingerprint, rowid)` over the table.
//! 2. `_duckstring_row_take(set, fingerprint)` over the snapshot. It is false for a new row.
//! 3. `_duckstring_row_left(set, rowid)` over the table. It is true for a row that was not taken.
//!
//! A snapshot mostly has its rows in the table's order. So they are kept in that order, and one is
//! looked up only if it is not the next.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::handles::{Handle, Handles};
use crate::error::{Error, Result};
use crate::ffi::{Output, Scalar, Type, Vector, prefetch, zeroed};

/// A slot is a row's rowid, or else [`TAKEN`], and the two halves of its fingerprint.
type Slot = [AtomicU64; 3];
const TAKEN: u64 = u64::MAX;
/// How many rows ahead memory is fetched, so that cache misses overlap.
const LOOKAHEAD: usize = 32;

static OPEN: Handles<Slots> = Handles::new();

pub struct RowSet(Handle<Slots>);

impl RowSet {
    /// `None` if a set of that many rows does not fit in `budget` bytes.
    pub fn new(rows: u64, budget: u64) -> Option<Self> {
        let count = u32::try_from(rows + 16).ok()? as usize;
        if (rows + 16) * 32 > budget {
            return None;
        }
        let slots = Slots {
            slots: zeroed(count)?,
            used: AtomicUsize::new(0),
            index: zeroed(2 * count)?,
            number_mask: u32::MAX >> (count as u32).leading_zeros(),
            left: OnceLock::new(),
        };
        OPEN.open(slots).ok().map(Self)
    }

    /// SQL can name the set by this until it is dropped.
    pub fn handle(&self) -> i64 {
        self.0.number
    }

    /// How many rows were not taken. No row may be taken after this.
    pub fn left(&self) -> usize {
        self.0.left().len()
    }
}

struct Slots {
    slots: Box<[Slot]>,
    used: AtomicUsize,
    /// A hash table. An entry is 0, or a slot's number plus one under more bits of its fingerprint.
    index: Box<[AtomicU32]>,
    number_mask: u32,
    left: OnceLock<Vec<u64>>,
}

fn halves(fingerprint: u128) -> [u64; 2] {
    [fingerprint as u64, (fingerprint >> 64) as u64]
}

impl Slots {
    #[inline(always)]
    fn home(&self, fingerprint: u128) -> usize {
        (((fingerprint >> 64) * self.index.len() as u128) >> 64) as usize
    }

    /// The entries of the index in probing order.
    #[inline(always)]
    fn probe(&self, fingerprint: u128) -> impl Iterator<Item = &AtomicU32> {
        let (before, after) = self.index.split_at(self.home(fingerprint));
        after.iter().chain(before)
    }

    /// The numbers of the slots that may hold it.
    #[inline(always)]
    fn candidates(&self, fingerprint: u128) -> impl Iterator<Item = usize> {
        let entries = self.probe(fingerprint).map(|entry| entry.load(Relaxed));
        entries
            .take_while(|entry| *entry != 0)
            .filter(move |entry| (entry ^ fingerprint as u32) & !self.number_mask == 0)
            .map(|entry| (entry & self.number_mask) as usize - 1)
    }

    #[inline(always)]
    fn take(&self, number: usize, fingerprint: u128) -> bool {
        self.slots.get(number).is_some_and(|[state, low, high]| {
            [low.load(Relaxed), high.load(Relaxed)] == halves(fingerprint)
                && state.swap(TAKEN, Relaxed) != TAKEN
        })
    }

    /// The rowids that were not taken, in order.
    fn left(&self) -> &[u64] {
        self.left.get_or_init(|| {
            let used = self.slots.iter().take(self.used.load(Relaxed));
            let rowids = used.map(|[state, ..]| state.load(Relaxed));
            let mut left = Vec::from_iter(rowids.filter(|rowid| *rowid != TAKEN));
            left.sort_unstable();
            left
        })
    }
}

pub struct Add;

impl Scalar for Add {
    const NAME: &CStr = c"_duckstring_row_add";
    const PARAMETERS: &[Type] = &[Type::Int, Type::UHugeInt, Type::Int];
    const RETURNS: Type = Type::Bool;
    const HAS_EFFECTS: bool = true;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let slots = OPEN.named(&arguments[0])?;
        let (count, fingerprints) = (output.rows(), &arguments[1]);
        let fingerprint = |row| fingerprints.uhugeint(row).unwrap_or_default();
        let first = slots.used.fetch_add(count, Relaxed);
        let own = slots.slots.get(first..first + count).ok_or_else(|| {
            Error::new("its table has more rows than were written; see trickle_verify")
        })?;
        for (row, slot) in own.iter().enumerate() {
            let ([low, high], rowid) = (halves(fingerprint(row)), arguments[2].bigint(row));
            for (word, value) in slot.iter().zip([rowid.unwrap_or(0) as u64, low, high]) {
                word.store(value, Relaxed);
            }
        }
        for row in 0..count {
            if row + LOOKAHEAD < count {
                prefetch(&slots.index[slots.home(fingerprint(row + LOOKAHEAD))]);
            }
            let fingerprint = fingerprint(row);
            let entry = fingerprint as u32 & !slots.number_mask | (first + row + 1) as u32;
            let is_placed = slots.probe(fingerprint).any(|place| {
                place.load(Relaxed) == 0
                    && place.compare_exchange(0, entry, Relaxed, Relaxed).is_ok()
            });
            output.set_bool(row, is_placed);
        }
        Ok(())
    }
}

pub struct Take;

impl Scalar for Take {
    const NAME: &CStr = c"_duckstring_row_take";
    const PARAMETERS: &[Type] = &[Type::Int, Type::UHugeInt];
    const RETURNS: Type = Type::Bool;
    const HAS_EFFECTS: bool = true;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let slots = OPEN.named(&arguments[0])?;
        let (count, fingerprints) = (output.rows(), &arguments[1]);
        let fingerprint = |row| fingerprints.uhugeint(row).unwrap_or_default();
        let (mut next, mut misses) = (0, 0);
        for row in 0..count {
            let wanted = fingerprint(row);
            let mut taken = slots.take(next, wanted).then_some(next);
            misses = if taken.is_some() { 0 } else { misses + 1 };
            if misses > 2 && row + LOOKAHEAD < count {
                prefetch(&slots.index[slots.home(fingerprint(row + LOOKAHEAD))]);
                if let Some(soon) = slots.candidates(fingerprint(row + LOOKAHEAD / 2)).next() {
                    prefetch(&slots.slots[soon]);
                }
            }
            taken = taken.or_else(|| slots.candidates(wanted).find(|it| slots.take(*it, wanted)));
            next = taken.map_or(next, |number| number + 1);
            output.set_bool(row, taken.is_some());
        }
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
        let left = slots.left();
        // A scan gives rowids in order, so most fall between the same two that are left.
        let mut gap = 0..0;
        for row in 0..output.rows() {
            let rowid = arguments[1].bigint(row).unwrap_or_default() as u64;
            if !gap.contains(&rowid) {
                let next = left.get(left.partition_point(|known| *known < rowid));
                gap = rowid..next.copied().unwrap_or(u64::MAX);
            }
            output.set_bool(row, gap.is_empty());
        }
        Ok(())
    }
}
