//! Digests of VARIANT values.
//!
//! One value has many encodings, and storage reorders an object's keys, so the digest walks the
//! value: it is the XXH3-128 of the kind, then a scalar's bytes, an array's element digests, or
//! the sorted pairs of an object's key and value digests.

use super::canonical::{canonical_double, canonical_float, digest};
use crate::error::{Error, Result};
use crate::ffi::Vector;

const MAX_DEPTH: usize = 500;

// DuckDB's numbers for the kinds of value, which are part of its storage format.
const FLOAT: u8 = 13;
const DOUBLE: u8 = 14;
const DECIMAL: u8 = 15;
const OBJECT: u8 = 29;
const ARRAY: u8 = 30;

/// A VARIANT vector, taken apart. Each row has its own lists of keys, children and values.
pub struct Variants<'a> {
    column: &'a Vector<'a>,
    keys: Vector<'a>,
    key_text: Vector<'a>,
    children: Vector<'a>,
    child_key: Vector<'a>,
    child_value: Vector<'a>,
    values: Vector<'a>,
    value_kind: Vector<'a>,
    value_offset: Vector<'a>,
    data: Vector<'a>,
}

impl<'a> Variants<'a> {
    pub fn new(column: &'a Vector<'a>) -> Result<Self> {
        let [keys, children, values, data] = fields(column)?;
        let [child_key, child_value] = fields(&children.elements())?;
        let [value_kind, value_offset] = fields(&values.elements())?;
        let key_text = keys.elements();
        Ok(Self {
            column,
            keys,
            key_text,
            children,
            child_key,
            child_value,
            values,
            value_kind,
            value_offset,
            data,
        })
    }

    pub fn digest(&self, row: usize) -> Result<Option<[u8; 16]>> {
        if !self.column.is_valid(row) {
            return Ok(None);
        }
        match self.digest_value(row, 0, 0) {
            Some(digest) => Ok(Some(digest)),
            None => bail!(
                "a VARIANT value is nested more than {MAX_DEPTH} deep or is of an unknown kind; \
                 cast it to JSON"
            ),
        }
    }

    fn digest_value(&self, row: usize, value: usize, depth: usize) -> Option<[u8; 16]> {
        let value = self.values.span(row)?.nth(value)?;
        let kind = self.value_kind.index(value)? as u8;
        let mut data = self
            .data
            .bytes(row)?
            .get(self.value_offset.index(value)?..)?;
        let mut content = vec![kind];
        match kind {
            FLOAT => content.extend(canonical_float(*data.first_chunk()?)),
            DOUBLE => content.extend(canonical_double(*data.first_chunk()?)),
            OBJECT | ARRAY if depth < MAX_DEPTH => {
                let count = varint(&mut data)?;
                let first = if count == 0 { 0 } else { varint(&mut data)? };
                let mut members = Vec::new();
                for child in self.children.span(row)?.skip(first).take(count) {
                    let key = if kind == OBJECT {
                        self.digest_key(row, child)?
                    } else {
                        [0; 16]
                    };
                    let value = self.child_value.index(child)?;
                    members.push([key, self.digest_value(row, value, depth + 1)?]);
                }
                if kind == OBJECT {
                    members.sort_unstable();
                }
                content.extend(members.as_flattened().as_flattened());
            }
            _ => content.extend(data.get(..scalar_length(kind, data)?)?),
        }
        Some(digest(&content))
    }

    fn digest_key(&self, row: usize, child: usize) -> Option<[u8; 16]> {
        let key = self.keys.span(row)?.nth(self.child_key.index(child)?)?;
        self.key_text.bytes(key).map(digest)
    }
}

fn fields<'a, const COUNT: usize>(vector: &Vector<'a>) -> Result<[Vector<'a>; COUNT]> {
    let unknown = |_| Error::new("this DuckDB's VARIANT is not supported; cast it to JSON");
    vector.fields().try_into().map_err(unknown)
}

/// The number of bytes that the scalar at the start of `data` takes.
fn scalar_length(kind: u8, data: &[u8]) -> Option<usize> {
    let mut rest = data;
    let payload = match kind {
        // NULL, true and false.
        0..=2 => 0,
        // Signed, then unsigned, integers of 1 to 16 bytes.
        3..=7 => 1 << (kind - 3),
        8..=12 => 1 << (kind - 8),
        DECIMAL => match (varint(&mut rest)?, varint(&mut rest)?) {
            (..=4, _scale) => 2,
            (5..=9, _) => 4,
            (10..=18, _) => 8,
            _ => 16,
        },
        // VARCHAR, BLOB, BIGNUM, BIT and GEOMETRY.
        16 | 17 | 31..=33 => varint(&mut rest)?,
        // UUID and INTERVAL.
        18 | 28 => 16,
        // DATE.
        19 => 4,
        // Times and timestamps.
        20..=27 | 34 => 8,
        _ => return None,
    };
    Some(data.len() - rest.len() + payload)
}

fn varint(data: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *data.split_off_first()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
