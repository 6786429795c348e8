//! `_duckstring_block_digest(block, value, …)`: the first of the neighbouring rows of one block
//! gets a fingerprint of them all, and the others get 0. That leaves few rows to group.
//!
//! A block's sum also depends on the order of its rows, and on where DuckDB's batches cut it. So
//! equal sums mean equal rows, but equal rows need not have equal sums.

use std::ffi::CStr;
use std::ops::Range;

use super::fingerprint::of_stretches;
use crate::error::Result;
use crate::ffi::{Output, Scalar, Type, Vector};

pub struct BlockDigest;

impl Scalar for BlockDigest {
    const NAME: &CStr = c"_duckstring_block_digest";
    const PARAMETERS: &[Type] = &[Type::Int];
    const REST: Option<Type> = Some(Type::Any);
    const RETURNS: Type = Type::UHugeInt;
    // Else DuckDB would call it again on the rows that a filter on its result has left.
    const HAS_EFFECTS: bool = true;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let (blocks, values, count) = (&arguments[0], &arguments[1..], output.rows());
        let mut stretches: Vec<Range<usize>> = vec![];
        let mut start = 0;
        for row in 0..count {
            output.set_uhugeint(row, 0);
            if row + 1 == count || blocks.bigint(row + 1) != blocks.bigint(row) {
                stretches.push(start..row + 1);
                start = row + 1;
            }
        }
        let digests = of_stretches(&Vec::from_iter(values), count, &stretches)?;
        for (rows, digest) in stretches.iter().zip(digests) {
            output.set_uhugeint(rows.start, digest);
        }
        Ok(())
    }
}
