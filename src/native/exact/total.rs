//! The value of an exact sum, and its BLOB.
//!
//! BLOBs are stored, so the encoding never changes, and equal values have equal bytes.
//! Integers are little-endian two's complement. Either part is left out when it is zero.
//!
//! | Part | Bytes |
//! |---|---|
//! | Non-finite | `FF 7F`, then the 64-bit counts of NaN, +∞ and −∞ |
//! | Finite | A 16-bit exponent `e`, then an odd `m` in as few bytes as hold it: `m × 2^e` |

use super::dyadic::Dyadic;
use crate::error::{Error, Result};

const NON_FINITE_MARK: [u8; 2] = [0xff, 0x7f];
/// Beyond any sum of products of doubles, in bits.
const MAX_MAGNITUDE: usize = 8192;

/// The summed weights of NaN, +∞ and −∞.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NonFinite([i64; 3]);

impl NonFinite {
    pub fn count(&mut self, x: f64, weight: i64) {
        let kind = if x.is_nan() {
            0
        } else {
            1 + usize::from(x < 0.0)
        };
        self.0[kind] = self.0[kind].wrapping_add(weight);
    }

    pub fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|kind| {
            self.0[kind].wrapping_add(other.0[kind])
        }))
    }

    fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// What IEEE addition makes of these values.
    fn value(self) -> f64 {
        let values = self
            .0
            .into_iter()
            .zip([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        let sum: f64 = values
            .filter(|(count, _)| *count != 0)
            .map(|(count, x)| count as f64 * x)
            .sum();
        // Some processors give ∞ − ∞ a sign, which would print as "-nan".
        if sum.is_nan() { f64::NAN } else { sum }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Total {
    pub finite: Dyadic,
    pub non_finite: NonFinite,
}

impl Total {
    pub fn times(self, weight: i64) -> Self {
        Self {
            finite: self.finite.times(Dyadic::new(weight.into(), 0)),
            non_finite: NonFinite(self.non_finite.0.map(|it| it.wrapping_mul(weight))),
        }
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self {
            finite: self.finite.plus(other.finite),
            non_finite: self.non_finite.plus(other.non_finite),
        }
    }

    pub fn value(&self) -> f64 {
        if self.non_finite.is_zero() {
            self.finite.rounded_over(1)
        } else {
            self.non_finite.value()
        }
    }

    /// `(n·Σxy − Σx·Σy) / n`, rounded once.
    pub fn comoment(n: i64, xy: Self, x: Self, y: Self) -> f64 {
        if [&xy, &x, &y].iter().any(|sum| !sum.non_finite.is_zero()) {
            return f64::NAN;
        }
        let scaled = xy.finite.times(Dyadic::new(n.into(), 0));
        scaled
            .plus(x.finite.times(y.finite).negated())
            .rounded_over(n)
    }

    #[inline]
    pub fn encode<'a>(&self, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        buffer.clear();
        if !self.non_finite.is_zero() {
            buffer.extend(NON_FINITE_MARK);
            buffer.extend(self.non_finite.0.map(i64::to_le_bytes).as_flattened());
        }
        self.finite.write(buffer);
        buffer
    }

    #[inline]
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::parse(bytes)
            .ok_or_else(|| Error::new("a stored sum is damaged; drop the view and define it again"))
    }

    #[inline]
    fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut total = Self::default();
        if let Some(rest) = bytes.strip_prefix(&NON_FINITE_MARK) {
            let (counts, rest) = rest.split_first_chunk::<24>()?;
            let counts = std::array::from_fn(|kind| i64::from_le_bytes(counts.as_chunks().0[kind]));
            total.non_finite = Some(NonFinite(counts)).filter(|counts| !counts.is_zero())?;
            bytes = rest;
        }
        if !bytes.is_empty() {
            let (exponent, mantissa) = bytes.split_first_chunk()?;
            let exponent = i16::from_le_bytes(*exponent);
            let padded = matches!(mantissa, [.., 0..0x80, 0] | [.., 0x80..=0xff, 0xff]);
            let magnitude = usize::from(exponent.unsigned_abs()) + 8 * mantissa.len();
            if mantissa.first()? & 1 == 0 || padded || magnitude > MAX_MAGNITUDE {
                return None;
            }
            total.finite = Dyadic::from_bytes(mantissa, exponent.into());
        }
        Some(total)
    }
}
