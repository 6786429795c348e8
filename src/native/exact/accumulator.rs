//! The running state of an exact sum: a few 128-bit lanes, and the heap for what they cannot hold.

use super::dyadic::Dyadic;
use super::total::{NonFinite, Total};

const MANTISSA_BITS: i32 = 53;

#[derive(Clone, Debug)]
pub struct Accumulator<const LANES: usize> {
    lanes: [Lane; LANES],
    overflow: Option<Box<Overflow>>,
}

impl<const LANES: usize> Default for Accumulator<LANES> {
    fn default() -> Self {
        Self {
            lanes: [Lane::default(); LANES],
            overflow: None,
        }
    }
}

impl Accumulator<1> {
    #[inline(always)]
    pub fn add(&mut self, x: f64, weight: i64) {
        if !x.is_finite() {
            return self.overflow().non_finite.count(x, weight);
        }
        let (mantissa, exponent) = split(x);
        self.add_term(0, i128::from(mantissa) * i128::from(weight), exponent);
    }
}

impl Accumulator<2> {
    /// The two halves of the 106-bit product each have a lane, which leaves both room to grow.
    #[inline(always)]
    pub fn add_product(&mut self, x: f64, y: f64, weight: i64) {
        if !(x.is_finite() && y.is_finite()) {
            return self.overflow().non_finite.count(x * y, weight);
        }
        let ((x, x_exponent), (y, y_exponent)) = (split(x), split(y));
        let (product, exponent) = (i128::from(x) * i128::from(y), x_exponent + y_exponent);
        let low = product as i64 & ((1 << MANTISSA_BITS) - 1);
        let high = (product >> MANTISSA_BITS) as i64;
        self.add_term(0, i128::from(low) * i128::from(weight), exponent);
        self.add_term(
            1,
            i128::from(high) * i128::from(weight),
            exponent + MANTISSA_BITS,
        );
    }
}

impl<const LANES: usize> Accumulator<LANES> {
    pub fn merge(&mut self, other: &Self) {
        for (lane, term) in other.lanes.iter().enumerate() {
            self.add_term(lane, term.mantissa, term.exponent);
        }
        if let Some(other) = &other.overflow {
            let overflow = self.overflow();
            overflow.non_finite = overflow.non_finite.plus(other.non_finite);
            other
                .terms()
                .for_each(|(mantissa, exponent)| overflow.add(mantissa, exponent));
        }
    }

    pub fn total(&self) -> Total {
        let lanes = self.lanes.iter().map(|lane| (lane.mantissa, lane.exponent));
        let terms = lanes.chain(self.overflow.iter().flat_map(|overflow| overflow.terms()));
        let terms = terms.map(|(mantissa, exponent)| Dyadic::new(mantissa, exponent));
        Total {
            finite: terms.reduce(Dyadic::plus).unwrap_or_default(),
            non_finite: self
                .overflow
                .as_ref()
                .map(|o| o.non_finite)
                .unwrap_or_default(),
        }
    }

    #[inline(always)]
    fn add_term(&mut self, lane: usize, mantissa: i128, exponent: i32) {
        if mantissa == 0 {
            return;
        }
        match self.lanes[lane].plus(mantissa, exponent) {
            Some(sum) => self.lanes[lane] = sum,
            None => self.spill(lane, Lane { mantissa, exponent }),
        }
    }

    /// Starts the lane afresh, so that one outlier does not send every later term to the heap.
    #[cold]
    fn spill(&mut self, lane: usize, term: Lane) {
        let full = std::mem::replace(&mut self.lanes[lane], term);
        self.overflow().add(full.mantissa, full.exponent);
    }

    #[cold]
    fn overflow(&mut self) -> &mut Overflow {
        self.overflow.get_or_insert_default()
    }
}

/// A finite double as `mantissa × 2^exponent`.
#[inline(always)]
fn split(x: f64) -> (i64, i32) {
    let bits = x.to_bits();
    let biased = (bits >> 52 & 0x7ff) as i32;
    let magnitude = (bits & ((1 << 52) - 1) | u64::from(biased != 0) << 52) as i64;
    let sign = bits as i64 >> 63;
    ((magnitude ^ sign) - sign, biased.max(1) - 1075)
}

/// `mantissa × 2^exponent`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(8))]
struct Lane {
    mantissa: i128,
    exponent: i32,
}

impl Lane {
    #[inline(always)]
    fn plus(self, mantissa: i128, exponent: i32) -> Option<Self> {
        if self.mantissa == 0 {
            return Some(Self { mantissa, exponent });
        }
        let (sum, exponent) = if exponent >= self.exponent {
            (
                shifted(mantissa, exponent - self.exponent)?.checked_add(self.mantissa),
                self.exponent,
            )
        } else {
            (
                shifted(self.mantissa, self.exponent - exponent)?.checked_add(mantissa),
                exponent,
            )
        };
        Some(Self {
            mantissa: sum?,
            exponent,
        })
    }
}

#[inline(always)]
fn shifted(mantissa: i128, bits: i32) -> Option<i128> {
    let result = mantissa.checked_shl(bits as u32)?;
    (result >> bits == mantissa).then_some(result)
}

/// A sum of any range, in base 2^64. A digit has 63 spare bits, so carries can wait.
#[derive(Clone, Debug, Default)]
struct Overflow {
    digits: Vec<i128>,
    /// The power of 2^64 that the first digit counts.
    lowest: i32,
    non_finite: NonFinite,
}

impl Overflow {
    fn add(&mut self, mantissa: i128, exponent: i32) {
        let (place, shift) = (exponent.div_euclid(64), exponent.rem_euclid(64));
        if self.digits.is_empty() {
            self.lowest = place;
        } else if place < self.lowest {
            self.digits.splice(..0, (place..self.lowest).map(|_| 0));
            self.lowest = place;
        }
        let first = (place - self.lowest) as usize;
        if self.digits.len() < first + 3 {
            self.digits.resize(first + 3, 0);
        }
        let upper = mantissa >> (64 - shift);
        self.digits[first] += i128::from((mantissa as u64) << shift);
        self.digits[first + 1] += i128::from(upper as u64);
        self.digits[first + 2] += upper >> 64;
    }

    fn terms(&self) -> impl Iterator<Item = (i128, i32)> {
        let digits = self.digits.iter().zip(self.lowest..);
        digits
            .filter(|(digit, _)| **digit != 0)
            .map(|(digit, place)| (*digit, place * 64))
    }
}
