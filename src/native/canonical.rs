//! The bytes that stand for a value in a fingerprint.

use xxhash_rust::xxh3::xxh3_128;

#[inline]
pub fn digest(bytes: &[u8]) -> [u8; 16] {
    xxh3_128(bytes).to_le_bytes()
}

#[inline]
pub fn canonical_float(bytes: [u8; 4]) -> [u8; 4] {
    if f32::from_le_bytes(bytes).is_nan() {
        [0xff; 4]
    } else {
        bytes
    }
}

#[inline]
pub fn canonical_double(bytes: [u8; 8]) -> [u8; 8] {
    if f64::from_le_bytes(bytes).is_nan() {
        [0xff; 8]
    } else {
        bytes
    }
}
