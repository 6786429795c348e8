//! Sums of doubles with no rounding, so that order does not matter and a retracted value leaves
//! no trace. They travel as BLOBs (see [`total`]), and NULL is read as zero.

mod accumulator;
mod dyadic;
#[cfg(test)]
mod tests;
mod total;

use std::ffi::CStr;

use accumulator::Accumulator;
use total::Total;

use crate::error::Result;
use crate::ffi::{Aggregate, Output, Scalar, Type, Vector};

/// `_duckstring_exact_sum(x, weight)`: Σ weight·x.
#[derive(Default)]
pub struct Sum(Accumulator<1>);

impl Aggregate for Sum {
    const NAME: &CStr = c"_duckstring_exact_sum";
    const PARAMETERS: &[Type] = &[Type::Double, Type::Int];
    const RETURNS: Type = Type::Blob;

    #[inline(always)]
    fn update(&mut self, arguments: &[Vector], row: usize) {
        if let (Some(x), Some(weight)) = (arguments[0].double(row), arguments[1].bigint(row)) {
            self.0.add(x, weight);
        }
    }

    fn combine(&mut self, later: &Self) {
        self.0.merge(&later.0);
    }

    fn finish(&self, output: &mut Output, row: usize, scratch: &mut Vec<u8>) -> Result<()> {
        output.set_blob(row, self.0.total().encode(scratch))
    }
}

/// `_duckstring_exact_dot(x, y, weight)`: Σ weight·x·y.
#[derive(Default)]
pub struct Dot(Accumulator<2>);

impl Aggregate for Dot {
    const NAME: &CStr = c"_duckstring_exact_dot";
    const PARAMETERS: &[Type] = &[Type::Double, Type::Double, Type::Int];
    const RETURNS: Type = Type::Blob;

    #[inline(always)]
    fn update(&mut self, arguments: &[Vector], row: usize) {
        let (x, y) = (arguments[0].double(row), arguments[1].double(row));
        if let (Some(x), Some(y), Some(weight)) = (x, y, arguments[2].bigint(row)) {
            self.0.add_product(x, y, weight);
        }
    }

    fn combine(&mut self, later: &Self) {
        self.0.merge(&later.0);
    }

    fn finish(&self, output: &mut Output, row: usize, scratch: &mut Vec<u8>) -> Result<()> {
        output.set_blob(row, self.0.total().encode(scratch))
    }
}

fn total(column: &Vector, row: usize) -> Result<Total> {
    Total::decode(column.bytes(row).unwrap_or_default())
}

/// `_duckstring_exact_total(sum, weight)`: Σ weight·sum.
#[derive(Default)]
pub struct Totals(Option<Box<Result<Total>>>);

impl Totals {
    fn add(&mut self, term: Result<Total>) {
        let sum = self.0.take().map_or(Ok(Total::default()), |sum| *sum);
        self.0 = Some(Box::new(sum.and_then(|sum| Ok(sum.plus(term?)))));
    }
}

impl Aggregate for Totals {
    const NAME: &CStr = c"_duckstring_exact_total";
    const PARAMETERS: &[Type] = &[Type::Blob, Type::Int];
    const RETURNS: Type = Type::Blob;

    fn update(&mut self, arguments: &[Vector], row: usize) {
        let weight = arguments[1].bigint(row).unwrap_or(0);
        self.add(total(&arguments[0], row).map(|it| it.times(weight)));
    }

    fn combine(&mut self, later: &Self) {
        later.0.iter().for_each(|sum| self.add(*sum.clone()));
    }

    fn finish(&self, output: &mut Output, row: usize, scratch: &mut Vec<u8>) -> Result<()> {
        let sum = self.0.clone().map_or(Ok(Total::default()), |sum| *sum)?;
        output.set_blob(row, sum.encode(scratch))
    }
}

/// `_duckstring_exact_add(a, b)`.
pub struct Add;

impl Scalar for Add {
    const NAME: &CStr = c"_duckstring_exact_add";
    const PARAMETERS: &[Type] = &[Type::Blob; 2];
    const RETURNS: Type = Type::Blob;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let mut scratch = Vec::new();
        for row in 0..output.rows() {
            let sum = total(&arguments[0], row)?.plus(total(&arguments[1], row)?);
            output.set_blob(row, sum.encode(&mut scratch))?;
        }
        Ok(())
    }
}

/// `_duckstring_exact_value(a)`: the nearest double.
pub struct Value;

impl Scalar for Value {
    const NAME: &CStr = c"_duckstring_exact_value";
    const PARAMETERS: &[Type] = &[Type::Blob];
    const RETURNS: Type = Type::Double;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        for row in 0..output.rows() {
            output.set_double(row, Some(total(&arguments[0], row)?.value()));
        }
        Ok(())
    }
}

/// `_duckstring_exact_comoment(n, sum_xy, sum_x, sum_y)`: Σ (x − x̄)(y − ȳ), NULL on no rows.
pub struct Comoment;

impl Scalar for Comoment {
    const NAME: &CStr = c"_duckstring_exact_comoment";
    const PARAMETERS: &[Type] = &[Type::Int, Type::Blob, Type::Blob, Type::Blob];
    const RETURNS: Type = Type::Double;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        for row in 0..output.rows() {
            let sum = |argument: usize| total(&arguments[argument], row);
            let comoment = match arguments[0].bigint(row) {
                None | Some(0) => None,
                Some(n) => Some(Total::comoment(n, sum(1)?, sum(2)?, sum(3)?)),
            };
            output.set_double(row, comoment);
        }
        Ok(())
    }
}
