//! Exponential moving averages, as aggregates for a running window frame.
//!
//! Each value after the first maps the average `y` to `alpha·x + (1 − alpha)·y`. Such maps
//! compose, so DuckDB's segment tree can join runs of rows in any grouping that keeps their order.

use std::ffi::CStr;

use crate::error::Result;
use crate::ffi::{Aggregate, Output, Type, Vector};

/// The map `y → scale·y + offset`.
#[derive(Clone, Copy)]
struct Affine {
    scale: f64,
    /// The sign that `scale` would have had it not underflowed: an infinity never decays.
    sign: f64,
    offset: f64,
}

impl Affine {
    const IDENTITY: Self = Self {
        scale: 1.0,
        sign: 1.0,
        offset: -0.0,
    };

    #[inline(always)]
    fn step(x: f64, alpha: f64) -> Self {
        let scale = 1.0 - alpha;
        let sign = if scale == 0.0 {
            0.0
        } else {
            1f64.copysign(scale)
        };
        Self {
            scale,
            sign,
            offset: alpha * x,
        }
    }

    #[inline(always)]
    fn apply(self, y: f64) -> f64 {
        let factor = if y.is_finite() { self.scale } else { self.sign };
        factor * y + self.offset
    }

    #[inline(always)]
    fn then(self, next: Self) -> Self {
        Self {
            scale: self.scale * next.scale,
            sign: self.sign * next.sign,
            offset: next.apply(self.offset),
        }
    }
}

/// A run of non-NULL values: the first, which either seeds the average or moves it, and the rest.
#[derive(Clone, Copy)]
struct Run {
    first: f64,
    rest: Affine,
}

impl Run {
    #[inline(always)]
    fn of(x: f64) -> Self {
        Self {
            first: x,
            rest: Affine::IDENTITY,
        }
    }

    /// `alpha` is the weight of the first value of `later`.
    #[inline(always)]
    fn extend(&mut self, later: Self, alpha: f64) {
        self.rest = self
            .rest
            .then(Affine::step(later.first, alpha).then(later.rest));
    }

    fn average(self) -> f64 {
        self.rest.apply(self.first)
    }
}

/// `_duckstring_ema(x, alpha)`. Holds a run and the `alpha` of its first row.
#[derive(Default)]
pub struct Ema(Option<(Run, f64)>);

impl Aggregate for Ema {
    const NAME: &CStr = c"_duckstring_ema";
    const PARAMETERS: &[Type] = &[Type::Double; 2];
    const RETURNS: Type = Type::Double;

    #[inline(always)]
    fn update(&mut self, arguments: &[Vector], row: usize) {
        if let (Some(x), Some(alpha)) = (arguments[0].double(row), arguments[1].double(row)) {
            self.combine(&Self(Some((Run::of(x), alpha))));
        }
    }

    #[inline(always)]
    fn combine(&mut self, later: &Self) {
        match (&mut self.0, later.0) {
            (Some((run, _)), Some((later, alpha))) => run.extend(later, alpha),
            (None, later) => self.0 = later,
            (Some(_), None) => {}
        }
    }

    fn finish(&self, output: &mut Output, row: usize, _: &mut Vec<u8>) -> Result<()> {
        output.set_double(row, self.0.map(|(run, _)| run.average()));
        Ok(())
    }
}

/// `_duckstring_tema(x, t, lambda)`, where `alpha = 1 − exp(−lambda·gap)`.
/// The gap to or from a NULL `t` is 0.
#[derive(Default)]
pub struct TimedEma(Option<TimedRun>);

#[derive(Clone, Copy)]
struct TimedRun {
    run: Run,
    lambda: f64,
    first_t: Option<f64>,
    last_t: Option<f64>,
}

impl Aggregate for TimedEma {
    const NAME: &CStr = c"_duckstring_tema";
    const PARAMETERS: &[Type] = &[Type::Double; 3];
    const RETURNS: Type = Type::Double;

    #[inline(always)]
    fn update(&mut self, arguments: &[Vector], row: usize) {
        if let (Some(x), Some(lambda)) = (arguments[0].double(row), arguments[2].double(row)) {
            let t = arguments[1].double(row);
            self.combine(&Self(Some(TimedRun {
                run: Run::of(x),
                lambda,
                first_t: t,
                last_t: t,
            })));
        }
    }

    #[inline(always)]
    fn combine(&mut self, later: &Self) {
        match (&mut self.0, later.0) {
            (Some(earlier), Some(later)) => {
                let gap = later
                    .first_t
                    .zip(earlier.last_t)
                    .map_or(0.0, |(to, from)| to - from);
                earlier
                    .run
                    .extend(later.run, 1.0 - (-later.lambda * gap).exp());
                earlier.last_t = later.last_t;
            }
            (None, later) => self.0 = later,
            (Some(_), None) => {}
        }
    }

    fn finish(&self, output: &mut Output, row: usize, _: &mut Vec<u8>) -> Result<()> {
        output.set_double(row, self.0.map(|timed| timed.run.average()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The run of `values`, joined by halves as a segment tree would.
    fn halved(values: &[f64], alpha: f64) -> Run {
        if let [x] = values {
            return Run::of(*x);
        }
        let (left, right) = values.split_at(values.len() / 2);
        let mut run = halved(left, alpha);
        run.extend(halved(right, alpha), alpha);
        run
    }

    #[test]
    fn any_grouping_gives_the_sequential_fold() {
        let values: Vec<f64> = (0..999).map(|i| f64::from(i * 37 % 101)).collect();
        for alpha in [0.0, 0.001, 0.3, 1.0] {
            let folded = values
                .iter()
                .copied()
                .reduce(|y, x| alpha * x + (1.0 - alpha) * y);
            assert!((halved(&values, alpha).average() - folded.unwrap()).abs() < 1e-10);
        }
    }

    #[test]
    fn an_infinity_outlives_an_underflowed_scale() {
        let mut values = vec![1.0; 10_000];
        values[3] = f64::NEG_INFINITY;
        assert_eq!(halved(&values, 0.5).average(), f64::NEG_INFINITY);
    }
}
