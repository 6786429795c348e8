//! Digests of a table's blocks of 128 rowids, column by column.
//!
//! A column's digest is the sum over the block's rows of the universal hash NH, under a key for
//! each place in the block. So it does not depend on where DuckDB's batches cut the block, and a
//! change leaves it as it was with a chance of 2^-64. Digests are stored, so the keys never change.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::LazyLock;

use xxhash_rust::xxh3::xxh3_128;

use super::fingerprint::fingerprints;
use crate::error::Result;
use crate::ffi::{INLINE_BYTES, Layout, Output, Scalar, Type, Vector};

/// Rows to a block, as a power of two.
pub const BLOCK_BITS: u32 = 7;
const PLACES: usize = 1 << BLOCK_BITS;

static KEYS: LazyLock<[u128; PLACES]> =
    LazyLock::new(|| std::array::from_fn(|place| random(0, place)));

fn random(purpose: u64, number: usize) -> u128 {
    xxh3_128(
        [purpose, number as u64]
            .map(u64::to_le_bytes)
            .as_flattened(),
    )
}

/// What the digest of the column at this position is multiplied by in a blend.
fn factor(position: usize) -> u128 {
    match position {
        0 => 1,
        _ => random(1, position) | 1,
    }
}

/// `_duckstring_block_digest(rowid, value, …)`: of the neighbouring rows of one block, the first
/// gets the blend of their columns' digests and the others get 0. That leaves few rows to sum.
pub struct BlockDigest;

impl Scalar for BlockDigest {
    const NAME: &CStr = c"_duckstring_block_digest";
    const PARAMETERS: &[Type] = &[Type::Int];
    const REST: Option<Type> = Some(Type::Any);
    const RETURNS: Type = Type::UHugeInt;
    // Else DuckDB would call it again on the rows that a filter on its result has left.
    const HAS_EFFECTS: bool = true;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let mut batch = Batch::of(&arguments[0])?;
        for (position, column) in arguments[1..].iter().enumerate() {
            batch.take_in(column, factor(position))?;
        }
        (0..output.rows()).for_each(|row| output.set_uhugeint(row, 0));
        for (rows, digest) in batch.stretches {
            output.set_uhugeint(rows.start, digest);
        }
        Ok(())
    }
}

/// `_duckstring_blend(digest, …)`: the digest of several columns, from that of each.
pub struct Blend;

impl Scalar for Blend {
    const NAME: &CStr = c"_duckstring_blend";
    const PARAMETERS: &[Type] = &[];
    const REST: Option<Type> = Some(Type::UHugeInt);
    const RETURNS: Type = Type::UHugeInt;

    fn evaluate(digests: &[Vector], output: &mut Output) -> Result<()> {
        let factors = Vec::from_iter((0..digests.len()).map(factor));
        for row in 0..output.rows() {
            let mut terms = digests.iter().zip(&factors);
            let blend = terms.try_fold(0u128, |sum, (digest, factor)| {
                Some(sum.wrapping_add(digest.uhugeint(row)?.wrapping_mul(*factor)))
            });
            match blend {
                Some(blend) => output.set_uhugeint(row, blend),
                None => output.set_null(row),
            }
        }
        Ok(())
    }
}

struct Batch {
    /// That of each row's place in its block.
    keys: Vec<u128>,
    /// Neighbouring rows of one block, and their digest so far.
    stretches: Vec<(Range<usize>, u128)>,
}

impl Batch {
    fn of(rowids: &Vector) -> Result<Self> {
        let Some(rowids) = rowids.without_nulls() else {
            bail!("a row has no rowid");
        };
        let (rowid, keys) = (|bytes: &[u8; 8]| u64::from_le_bytes(*bytes), &*KEYS);
        let blocks = rowids.chunk_by(|a, b| (rowid(a) ^ rowid(b)) >> BLOCK_BITS == 0);
        let mut end = 0;
        let stretches = blocks.map(|rows| {
            end += rows.len();
            (end - rows.len()..end, 0)
        });
        Ok(Self {
            stretches: stretches.collect(),
            keys: Vec::from_iter(rowids.iter().map(|it| keys[rowid(it) as usize % PLACES])),
        })
    }

    fn take_in(&mut self, column: &Vector, factor: u128) -> Result<()> {
        match column.layout() {
            Layout::Fixed(1) => self.add_fixed::<1>(column, factor),
            Layout::Fixed(2) => self.add_fixed::<2>(column, factor),
            Layout::Fixed(4) | Layout::Float => self.add_fixed::<4>(column, factor),
            Layout::Fixed(8) | Layout::Double => self.add_fixed::<8>(column, factor),
            Layout::Fixed(_) => self.add_fixed::<16>(column, factor),
            // A short string's header is its length and all its bytes.
            Layout::Bytes => self.add(factor, |rows| {
                rows.map(|row| match column.bytes(row)? {
                    long if long.len() > INLINE_BYTES => Some(xxh3_128(long)),
                    _ => column.uhugeint(row),
                })
            }),
            _ => {
                let values = fingerprints(&[column], self.keys.len())?;
                self.add(factor, |rows| values[rows].iter().copied().map(Some));
            }
        }
        Ok(())
    }

    fn add_fixed<const WIDTH: usize>(&mut self, column: &Vector, factor: u128) {
        let widened = |value: &[u8; WIDTH]| {
            let mut bytes = [0; 16];
            bytes[..WIDTH].copy_from_slice(value);
            u128::from_le_bytes(bytes)
        };
        match column.without_nulls() {
            Some(values) => self.add(factor, |rows| values[rows].iter().map(widened).map(Some)),
            None => self.add(factor, |rows| {
                rows.map(|row| column.fixed(row).map(widened))
            }),
        }
    }

    #[inline(always)]
    fn add<I: Iterator<Item = Option<u128>>>(
        &mut self,
        factor: u128,
        values: impl Fn(Range<usize>) -> I,
    ) {
        for (rows, digest) in &mut self.stretches {
            let mut sum = 0u128;
            for (value, key) in values(rows.clone()).zip(&self.keys[rows.clone()]) {
                sum = sum.wrapping_add(value.map_or(*key, |value| {
                    let low = (value as u64).wrapping_add(*key as u64);
                    let high = ((value >> 64) as u64).wrapping_add((key >> 64) as u64);
                    u128::from(low) * u128::from(high)
                }));
            }
            *digest = digest.wrapping_add(sum.wrapping_mul(factor));
        }
    }
}
