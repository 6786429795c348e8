//! `_duckstring_checksum(fingerprint, weight)`: Σ weight × fingerprint modulo 2^128, which
//! identifies a Z-set whatever the order of its rows. It is 0 on no rows.

use std::ffi::CStr;

use crate::error::Result;
use crate::ffi::{Aggregate, Output, Type, Vector};

#[derive(Default)]
#[repr(Rust, packed(8))]
pub struct Checksum(u128);

impl Aggregate for Checksum {
    const NAME: &CStr = c"_duckstring_checksum";
    const PARAMETERS: &[Type] = &[Type::UHugeInt, Type::Int];
    const RETURNS: Type = Type::UHugeInt;

    #[inline(always)]
    fn update(&mut self, arguments: &[Vector], row: usize) {
        if let (Some(fingerprint), Some(weight)) =
            (arguments[0].uhugeint(row), arguments[1].bigint(row))
        {
            self.0 = self
                .0
                .wrapping_add(fingerprint.wrapping_mul(weight as u128));
        }
    }

    fn combine(&mut self, later: &Self) {
        self.0 = self.0.wrapping_add(later.0);
    }

    fn finish(&self, output: &mut Output, row: usize, _: &mut Vec<u8>) -> Result<()> {
        output.set_uhugeint(row, self.0);
        Ok(())
    }
}
