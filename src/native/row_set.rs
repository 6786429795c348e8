//! A table's row fingerprints in memory, to compare a snapshot with. It is a hash join on 24 bytes
//! a row, in three statements:
//!
//! 1. `_duckstring_row_add(set, fingerprint, rowid)` over the table.
//! 2. `_duckstring_row_take(set, fingerprint)` over the snapshot. It is false for a new row.
//! 3. `_duckstring_row_left(set, rowid)` over the table. It is true for a row that was not taken.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::handles::{Handle, Handles};
use crate::error::{Error, Result};
use crate::ffi::{Output, Scalar, Type, Vector, prefetch, zeroed_words};

/// A slot is a state and the two halves of a fingerprint. Any other state is a rowid plus one.
type Slot = [AtomicU64; 3];
const EMPTY: u64 = 0;
const TAKEN: u64 = u64::MAX;
/// How many rows ahead slots are fetched, so that their cache misses overlap.
const LOOKAHEAD: usize = 16;

static OPEN: Handles<Slots> = Handles::new();

pub struct RowSet(Handle<Slots>);

impl RowSet {
    /// `None` if a set of that many rows does not fit in `budget` bytes.
    pub fn new(rows: u64, budget: u64) -> Option<Self> {
        let count = usize::try_from(rows + rows / 2 + 16).ok()?;
        if count.checked_mul(size_of::<Slot>())? as u64 > budget {
            return None;
        }
        let slots = Slots {
            words: zeroed_words(3 * count)?,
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
    words: Box<[AtomicU64]>,
    left: OnceLock<Vec<u64>>,
}

impl Slots {
    fn all(&self) -> &[Slot] {
        self.words.as_chunks().0
    }

    /// Calls `visit` with each row's number and fingerprint, and its slots in probing order.
    #[inline(always)]
    fn probe<'a>(
        &'a self,
        fingerprints: &Vector,
        rows: usize,
        mut visit: impl FnMut(usize, [u64; 2], Probe<'a>) -> Result<()>,
    ) -> Result<()> {
        let slots = self.all();
        let fingerprint = |row| fingerprints.uhugeint(row).unwrap_or_default();
        let home = |row| (((fingerprint(row) >> 64) * slots.len() as u128) >> 64) as usize;
        for row in 0..rows {
            if row + LOOKAHEAD < rows {
                let coming = home(row + LOOKAHEAD);
                prefetch(&slots[coming][0]);
                prefetch(&slots[(coming + 2).min(slots.len() - 1)][2]);
            }
            let (before, after) = slots.split_at(home(row));
            let halves = [fingerprint(row) as u64, (fingerprint(row) >> 64) as u64];
            visit(row, halves, after.iter().chain(before))?;
        }
        Ok(())
    }

    /// The rowids that were not taken, in order.
    fn left(&self) -> &[u64] {
        self.left.get_or_init(|| {
            // One comparison, because a branch on EMPTY alone would be unpredictable.
            let rowids = self
                .all()
                .iter()
                .map(|s| s[0].load(Relaxed).wrapping_sub(1));
            let mut left: Vec<u64> = rowids.filter(|rowid| *rowid < TAKEN - 1).collect();
            left.sort_unstable();
            left
        })
    }
}

type Probe<'a> = std::iter::Chain<std::slice::Iter<'a, Slot>, std::slice::Iter<'a, Slot>>;

pub struct Add;

impl Scalar for Add {
    const NAME: &CStr = c"_duckstring_row_add";
    const PARAMETERS: &[Type] = &[Type::Int, Type::UHugeInt, Type::Int];
    const RETURNS: Type = Type::Bool;
    const HAS_EFFECTS: bool = true;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let slots = OPEN.named(&arguments[0])?;
        slots.probe(&arguments[1], output.rows(), |row, halves, mut probe| {
            let rowid = arguments[2].bigint(row).unwrap_or_default() as u64;
            let claim = |[state, ..]: &&Slot| {
                state.load(Relaxed) == EMPTY
                    && (state.compare_exchange(EMPTY, rowid.wrapping_add(1), Relaxed, Relaxed))
                        .is_ok()
            };
            let [_, low, high] = probe.find(claim).ok_or_else(|| {
                Error::new("its table has more rows than were written; see trickle_verify")
            })?;
            low.store(halves[0], Relaxed);
            high.store(halves[1], Relaxed);
            output.set_bool(row, true);
            Ok(())
        })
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
        slots.probe(&arguments[1], output.rows(), |row, halves, probe| {
            let mut used = probe.take_while(|[state, ..]| state.load(Relaxed) != EMPTY);
            let is_taken = used.any(|[state, low, high]| {
                [low.load(Relaxed), high.load(Relaxed)] == halves
                    && state.swap(TAKEN, Relaxed) != TAKEN
            });
            output.set_bool(row, is_taken);
            Ok(())
        })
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
