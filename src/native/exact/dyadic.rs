//! Exact arithmetic on `integer × 2^exponent`, and rounding to a double.

use ethnum::I256;
use num_bigint::{BigInt, Sign};

/// The widest magnitude kept off the heap. Everyday sums of squares need about 170 bits.
const INLINE_BITS: u32 = 254;

#[derive(Clone, Debug)]
enum Integer {
    Inline(I256),
    Heap(BigInt),
}

impl Integer {
    fn into_heap(self) -> BigInt {
        match self {
            Self::Inline(value) => BigInt::from_signed_bytes_le(&value.to_le_bytes()),
            Self::Heap(value) => value,
        }
    }
}

#[inline]
fn bits(value: I256) -> u32 {
    256 - value.unsigned_abs().leading_zeros()
}

#[derive(Clone, Debug)]
pub struct Dyadic {
    mantissa: Integer,
    exponent: i32,
}

impl Default for Dyadic {
    fn default() -> Self {
        Self::new(0, 0)
    }
}

impl Dyadic {
    #[inline]
    pub fn new(mantissa: i128, exponent: i32) -> Self {
        Self {
            mantissa: Integer::Inline(mantissa.into()),
            exponent,
        }
    }

    /// `mantissa` is in little-endian two's complement.
    #[inline]
    pub fn from_bytes(mantissa: &[u8], exponent: i32) -> Self {
        let mantissa = if mantissa.len() < 32 {
            let negative = mantissa.last().is_some_and(|byte| *byte >= 0x80);
            let mut extended = [if negative { 0xff } else { 0 }; 32];
            extended[..mantissa.len()].copy_from_slice(mantissa);
            Integer::Inline(I256::from_le_bytes(extended))
        } else {
            Integer::Heap(BigInt::from_signed_bytes_le(mantissa))
        };
        Self { mantissa, exponent }
    }

    /// Appends the exponent, then the odd mantissa in as few bytes as hold it. Nothing for zero.
    #[inline]
    pub fn write(&self, bytes: &mut Vec<u8>) {
        let exponent = |zeros: i32| ((self.exponent + zeros) as i16).to_le_bytes();
        match &self.mantissa {
            _ if self.is_zero() => {}
            Integer::Inline(value) => {
                let zeros = value.trailing_zeros();
                let odd = *value >> zeros;
                let length = bits(odd ^ (odd >> 255u32)) as usize / 8 + 1;
                bytes.extend(exponent(zeros as i32));
                bytes.extend(&odd.to_le_bytes()[..length]);
            }
            Integer::Heap(value) => {
                let zeros = value.trailing_zeros().unwrap_or(0);
                bytes.extend(exponent(zeros as i32));
                bytes.extend((value >> zeros).to_signed_bytes_le());
            }
        }
    }

    #[inline]
    fn is_zero(&self) -> bool {
        match &self.mantissa {
            Integer::Inline(value) => *value == 0,
            Integer::Heap(value) => value.sign() == Sign::NoSign,
        }
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        let (fine, coarse) = if self.exponent <= other.exponent {
            (self, other)
        } else {
            (other, self)
        };
        if fine.is_zero() {
            return coarse;
        } else if coarse.is_zero() {
            return fine;
        }
        let shift = coarse.exponent.abs_diff(fine.exponent);
        let mantissa = match (fine.mantissa, coarse.mantissa) {
            (Integer::Inline(a), Integer::Inline(b))
                if bits(a).max(bits(b) + shift) < INLINE_BITS =>
            {
                Integer::Inline(a + (b << shift))
            }
            (a, b) => Integer::Heap(a.into_heap() + (b.into_heap() << shift)),
        };
        Self {
            mantissa,
            exponent: fine.exponent,
        }
    }

    #[inline]
    pub fn times(self, other: Self) -> Self {
        let mantissa = match (self.mantissa, other.mantissa) {
            (Integer::Inline(a), Integer::Inline(b)) if bits(a) + bits(b) <= INLINE_BITS => {
                Integer::Inline(a.wrapping_mul(b))
            }
            (a, b) => Integer::Heap(a.into_heap() * b.into_heap()),
        };
        Self {
            mantissa,
            exponent: self.exponent + other.exponent,
        }
    }

    #[inline]
    pub fn negated(self) -> Self {
        let mantissa = match self.mantissa {
            Integer::Inline(value) => Integer::Inline(-value),
            Integer::Heap(value) => Integer::Heap(-value),
        };
        Self { mantissa, ..self }
    }

    /// The double nearest to this number over `divisor`, ties to even.
    #[inline]
    pub fn rounded_over(&self, divisor: i64) -> f64 {
        if self.is_zero() {
            return 0.0;
        }
        // The magnitude's leading 128 bits, its length, and whether any further bit is set.
        let (negative, mut leading, length, mut inexact) = match &self.mantissa {
            Integer::Inline(value) => {
                let length = bits(*value);
                let (leading, rest) = (value.unsigned_abs() << (256 - length)).into_words();
                (value.is_negative(), leading, length as i32, rest != 0)
            }
            Integer::Heap(value) => {
                let length = value.bits();
                let leading = (value.magnitude() << 128u32) >> length;
                let leading = u128::try_from(leading).expect("all but 128 bits were shifted out");
                let inexact = value.trailing_zeros().unwrap_or(0) + 128 < length;
                (value.sign() == Sign::Minus, leading, length as i32, inexact)
            }
        };
        if divisor != 1 {
            let divisor = u128::from(divisor.unsigned_abs());
            let quotient = leading / divisor;
            inexact |= quotient * divisor != leading;
            leading = quotient;
        }
        let magnitude = round(leading | u128::from(inexact), self.exponent + length - 128);
        if negative == (divisor < 0) {
            magnitude
        } else {
            -magnitude
        }
    }
}

/// The double nearest to `mantissa × 2^exponent`, for a mantissa of at least 64 bits.
fn round(mantissa: u128, exponent: i32) -> f64 {
    const SMALLEST_EXPONENT: i32 = -1074;
    const LARGEST_EXPONENT: i32 = 971;
    let length = 128 - mantissa.leading_zeros() as i32;
    let last_place = (exponent + length - 53).max(SMALLEST_EXPONENT);
    let dropped = (last_place - exponent) as u32;
    if last_place > LARGEST_EXPONENT {
        return f64::INFINITY;
    } else if dropped > 128 {
        return 0.0;
    }
    let kept = mantissa.unbounded_shr(dropped) as u64;
    let (remainder, half) = (mantissa << (128 - dropped), 1 << 127);
    let up = remainder > half || (remainder == half && kept & 1 == 1);
    // The leading bit, and any carry out of it, add to the exponent field as they should.
    f64::from_bits((((last_place - SMALLEST_EXPONENT) as u64) << 52) + kept + u64::from(up))
}
