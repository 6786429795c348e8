//! `_duckstring_fingerprint(value, …)`: 128 bits that identify a row's stored values exactly.
//!
//! Fingerprints are stored, so this definition never changes. A row's is the XXH3-128 of its
//! cells, end to end. A cell is a tag and a payload whose width depends only on the type, and is
//! all zeros for NULL. The tag is the type's number in the C API, or 128 plus a DECIMAL's scale.
//!
//! | Type | Payload |
//! |---|---|
//! | Fixed width | The little-endian value, with one spelling of NaN |
//! | Strings, ENUM | The XXH3-128 of the bytes or the label |
//! | LIST, ARRAY, MAP, STRUCT, UNION | The XXH3-128 of the cells of its elements or fields |
//! | VARIANT | See [`super::variant`] |
//!
//! So only fingerprints of rows with the same column types can be compared.

use std::ffi::CStr;

use xxhash_rust::xxh3::xxh3_128;

use super::canonical::{canonical_double, canonical_float, digest};
use super::variant::Variants;
use crate::error::Result;
use crate::ffi::{Layout, Output, Scalar, Type, Vector};

pub struct Fingerprint;

impl Scalar for Fingerprint {
    const NAME: &CStr = c"_duckstring_fingerprint";
    const PARAMETERS: &[Type] = &[];
    const REST: Option<Type> = Some(Type::Any);
    const RETURNS: Type = Type::UHugeInt;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let rows = fingerprints(&Vec::from_iter(arguments), output.rows())?;
        for (row, fingerprint) in rows.into_iter().enumerate() {
            output.set_uhugeint(row, fingerprint);
        }
        Ok(())
    }
}

/// The fingerprint of each of the first `count` rows.
pub fn fingerprints(columns: &[&Vector], count: usize) -> Result<Vec<u128>> {
    let cells = Cells::of(columns, 0..count)?;
    Ok((0..count).map(|row| xxh3_128(cells.rows(row, 1))).collect())
}

/// Row numbers in a vector. Only these are read: the others may hold no value at all.
trait Rows: ExactSizeIterator<Item = usize> + Clone {}
impl<T: ExactSizeIterator<Item = usize> + Clone> Rows for T {}

/// The cells of some columns, row after row.
struct Cells {
    bytes: Vec<u8>,
    row_width: usize,
}

impl Cells {
    fn of(columns: &[&Vector], rows: impl Rows) -> Result<Self> {
        let row_width = columns.iter().copied().map(cell_width).sum();
        let mut cells = Self {
            bytes: vec![0; row_width * rows.len()],
            row_width,
        };
        let mut offset = 0;
        for column in columns {
            let tag = column
                .decimal_scale()
                .map_or(column.type_id(), |scale| 128 + scale);
            let writer = ColumnWriter {
                cells: &mut cells,
                offset,
                tag,
                rows: rows.clone(),
            };
            writer.write(column)?;
            offset += cell_width(column);
        }
        Ok(cells)
    }

    #[inline]
    fn rows(&self, first: usize, count: usize) -> &[u8] {
        &self.bytes[first * self.row_width..][..count * self.row_width]
    }
}

fn cell_width(column: &Vector) -> usize {
    1 + match column.layout() {
        Layout::Fixed(width) => width,
        Layout::Float => 4,
        Layout::Double => 8,
        _ => 16,
    }
}

/// Fills in one column of [`Cells`].
struct ColumnWriter<'a, R> {
    cells: &'a mut Cells,
    offset: usize,
    tag: u8,
    rows: R,
}

impl<R: Rows> ColumnWriter<'_, R> {
    fn write(self, column: &Vector) -> Result<()> {
        match column.layout() {
            Layout::Fixed(1) => self.copy::<1>(column),
            Layout::Fixed(2) => self.copy::<2>(column),
            Layout::Fixed(4) => self.copy::<4>(column),
            Layout::Fixed(8) => self.copy::<8>(column),
            Layout::Fixed(_) => self.copy::<16>(column),
            Layout::Float => self.fill(|row| column.fixed(row).copied().map(canonical_float)),
            Layout::Double => self.fill(|row| column.fixed(row).copied().map(canonical_double)),
            Layout::Bytes => self.fill(|row| column.bytes(row).map(digest)),
            Layout::Enum(_) => {
                let mut digests = vec![None; column.label_count()];
                self.fill(|row| {
                    let index = column.index(row)?;
                    Some(*digests[index].get_or_insert_with(|| digest(&column.label(index))))
                });
            }
            Layout::Struct => {
                let present: Vec<usize> = self
                    .rows
                    .clone()
                    .filter(|&row| column.is_valid(row))
                    .collect();
                let fields = column.fields();
                let fields = Cells::of(&Vec::from_iter(&fields), present.iter().copied())?;
                self.fill_nested(&fields, |row| column.is_valid(row).then_some(1));
            }
            Layout::List | Layout::Array(_) => {
                let spans = self.rows.clone().filter_map(|row| column.span(row));
                let present: Vec<usize> = spans.flatten().collect();
                let elements = Cells::of(&[&column.elements()], present.iter().copied())?;
                self.fill_nested(&elements, |row| column.span(row).map(|span| span.len()));
            }
            Layout::Variant => {
                let variants = Variants::new(column)?;
                let digests = self.rows.clone().map(|row| variants.digest(row));
                let mut digests = digests.collect::<Result<Vec<_>>>()?.into_iter();
                self.fill(|_| digests.next().flatten());
            }
            Layout::Unknown => {
                bail!(
                    "a column has a type whose values cannot be compared; cast it to another type"
                )
            }
        }
        Ok(())
    }

    fn copy<const WIDTH: usize>(self, column: &Vector) {
        match column.without_nulls::<WIDTH>() {
            Some(values) => self.fill(|row| Some(values[row])),
            None => self.fill::<WIDTH>(|row| column.fixed(row).copied()),
        }
    }

    #[inline]
    fn fill<const WIDTH: usize>(self, mut payload: impl FnMut(usize) -> Option<[u8; WIDTH]>) {
        let targets = self.cells.bytes.chunks_exact_mut(self.cells.row_width);
        for (target, row) in targets.zip(self.rows) {
            if let Some(payload) = payload(row) {
                let cell = &mut target[self.offset..][..=WIDTH];
                cell[0] = self.tag;
                cell[1..].copy_from_slice(&payload);
            }
        }
    }

    /// Each value owns the next `count(row)` rows of `children`.
    fn fill_nested(self, children: &Cells, count: impl Fn(usize) -> Option<usize>) {
        let mut next = 0;
        self.fill(|row| {
            let count = count(row)?;
            next += count;
            Some(digest(children.rows(next - count, count)))
        });
    }
}
