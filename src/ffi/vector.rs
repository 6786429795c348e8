//! Safe views of the flat vectors of functions' arguments and queries' results.

use std::borrow::Cow;
use std::ffi::CStr;
use std::slice;

use libduckdb_sys as ffi;

use super::types::LogicalType;
use super::value::{Row, Value};
use crate::error::Result;

/// How a type's values lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Plain data of this many bytes.
    Fixed(usize),
    Float,
    Double,
    /// An index of this many bytes into the type's labels.
    Enum(usize),
    Bytes,
    /// Also MAP.
    List,
    Array(usize),
    /// Also UNION, whose first field is its tag.
    Struct,
    Variant,
    Unknown,
}

impl Layout {
    fn of(ty: &LogicalType) -> Self {
        // SAFETY: the type is alive, and each getter is called on its own kind of type.
        unsafe {
            match ffi::duckdb_get_type_id(ty.0) {
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_DECIMAL => {
                    Self::of_id(ffi::duckdb_decimal_internal_type(ty.0))
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_ENUM => {
                    Self::Enum(Self::of_id(ffi::duckdb_enum_internal_type(ty.0)).width())
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_ARRAY => {
                    Self::Array(ffi::duckdb_array_type_array_size(ty.0) as usize)
                }
                id => Self::of_id(id),
            }
        }
    }

    fn of_id(id: ffi::DUCKDB_TYPE) -> Self {
        use ffi::*;
        match id {
            DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN
            | DUCKDB_TYPE_DUCKDB_TYPE_TINYINT
            | DUCKDB_TYPE_DUCKDB_TYPE_UTINYINT => Self::Fixed(1),
            DUCKDB_TYPE_DUCKDB_TYPE_SMALLINT | DUCKDB_TYPE_DUCKDB_TYPE_USMALLINT => Self::Fixed(2),
            DUCKDB_TYPE_DUCKDB_TYPE_INTEGER
            | DUCKDB_TYPE_DUCKDB_TYPE_UINTEGER
            | DUCKDB_TYPE_DUCKDB_TYPE_DATE
            | DUCKDB_TYPE_DUCKDB_TYPE_SQLNULL => Self::Fixed(4),
            DUCKDB_TYPE_DUCKDB_TYPE_BIGINT
            | DUCKDB_TYPE_DUCKDB_TYPE_UBIGINT
            | DUCKDB_TYPE_DUCKDB_TYPE_TIME
            | DUCKDB_TYPE_DUCKDB_TYPE_TIME_NS
            | DUCKDB_TYPE_DUCKDB_TYPE_TIME_TZ
            | DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP
            | DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_S
            | DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_MS
            | DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_NS
            | DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ
            | DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ_NS => Self::Fixed(8),
            DUCKDB_TYPE_DUCKDB_TYPE_HUGEINT
            | DUCKDB_TYPE_DUCKDB_TYPE_UHUGEINT
            | DUCKDB_TYPE_DUCKDB_TYPE_UUID
            | DUCKDB_TYPE_DUCKDB_TYPE_INTERVAL => Self::Fixed(16),
            DUCKDB_TYPE_DUCKDB_TYPE_FLOAT => Self::Float,
            DUCKDB_TYPE_DUCKDB_TYPE_DOUBLE => Self::Double,
            DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR
            | DUCKDB_TYPE_DUCKDB_TYPE_BLOB
            | DUCKDB_TYPE_DUCKDB_TYPE_BIT
            | DUCKDB_TYPE_DUCKDB_TYPE_BIGNUM
            | DUCKDB_TYPE_DUCKDB_TYPE_GEOMETRY => Self::Bytes,
            DUCKDB_TYPE_DUCKDB_TYPE_LIST | DUCKDB_TYPE_DUCKDB_TYPE_MAP => Self::List,
            DUCKDB_TYPE_DUCKDB_TYPE_STRUCT | DUCKDB_TYPE_DUCKDB_TYPE_UNION => Self::Struct,
            DUCKDB_TYPE_DUCKDB_TYPE_VARIANT => Self::Variant,
            _ => Self::Unknown,
        }
    }

    /// Bytes per row in the vector's own buffer.
    fn width(self) -> usize {
        match self {
            Self::Fixed(width) | Self::Enum(width) => width,
            Self::Float => 4,
            Self::Double => 8,
            Self::Bytes | Self::List => 16,
            Self::Array(_) | Self::Struct | Self::Variant | Self::Unknown => 0,
        }
    }
}

/// The longest string that DuckDB keeps inside its 16-byte header.
pub const INLINE_BYTES: usize = 12;

/// One column of a batch of rows. Every getter gives `None` for NULL.
pub struct Vector<'a> {
    raw: ffi::duckdb_vector,
    ty: LogicalType,
    layout: Layout,
    rows: usize,
    data: &'a [u8],
    /// Empty when no row is NULL.
    validity: Cow<'a, [u64]>,
}

impl<'a> Vector<'a> {
    /// # Safety
    /// `raw` is a flat vector of at least `rows` rows, left alone for `'a`.
    unsafe fn new(raw: ffi::duckdb_vector, rows: usize) -> Self {
        unsafe {
            let ty = LogicalType(ffi::duckdb_vector_get_column_type(raw));
            let layout = Layout::of(&ty);
            let data = match rows * layout.width() {
                0 => &[][..],
                length => slice::from_raw_parts(ffi::duckdb_vector_get_data(raw).cast(), length),
            };
            let validity = match ffi::duckdb_vector_get_validity(raw) {
                mask if mask.is_null() => &[][..],
                mask => slice::from_raw_parts(mask, rows.div_ceil(64)),
            };
            Self {
                raw,
                ty,
                layout,
                rows,
                data,
                validity: validity.into(),
            }
        }
    }

    /// The columns of a chunk, and its number of rows.
    ///
    /// # Safety
    /// `chunk` is flat, and left alone for `'a`.
    pub(super) unsafe fn columns(chunk: ffi::duckdb_data_chunk) -> (Vec<Self>, usize) {
        unsafe {
            let rows = ffi::duckdb_data_chunk_get_size(chunk) as usize;
            let columns = (0..ffi::duckdb_data_chunk_get_column_count(chunk))
                .map(|column| Self::new(ffi::duckdb_data_chunk_get_vector(chunk, column), rows));
            (columns.collect(), rows)
        }
    }

    /// A chunk's rows as values.
    ///
    /// # Safety
    /// `chunk` is flat.
    pub(super) unsafe fn rows(chunk: ffi::duckdb_data_chunk) -> Result<Vec<Row>> {
        let (columns, count) = unsafe { Self::columns(chunk) };
        let row = |row| columns.iter().map(move |column| column.value(row));
        let row = |index| row(index).collect::<Result<_>>().map(Row);
        (0..count).map(row).collect()
    }

    fn value(&self, row: usize) -> Result<Value> {
        use ffi::*;
        if !self.is_valid(row) {
            return Ok(Value::Null);
        }
        let value = match self.ty.id() {
            DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN => self.index(row).map(|byte| Value::Bool(byte != 0)),
            DUCKDB_TYPE_DUCKDB_TYPE_INTEGER => self.index(row).map(|bits| integer(bits as i32)),
            DUCKDB_TYPE_DUCKDB_TYPE_BIGINT => self.bigint(row).map(Value::Int),
            DUCKDB_TYPE_DUCKDB_TYPE_UBIGINT => self.bigint(row).map(|bits| integer(bits as u64)),
            DUCKDB_TYPE_DUCKDB_TYPE_HUGEINT => self.uhugeint(row).map(|bits| integer(bits as i128)),
            DUCKDB_TYPE_DUCKDB_TYPE_UHUGEINT => self.uhugeint(row).map(|n| n.to_string().into()),
            DUCKDB_TYPE_DUCKDB_TYPE_DOUBLE => self.double(row).map(Value::Double),
            DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ => self.bigint(row).map(Value::Timestamp),
            DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR => {
                let text = self.bytes(row).map(|text| String::from_utf8(text.into()));
                let text = text
                    .transpose()
                    .map_err(|it| crate::error::Error::new(it.to_string()))?;
                text.map(Value::Text)
            }
            DUCKDB_TYPE_DUCKDB_TYPE_LIST => {
                let (elements, span) = (self.all_elements(), self.span(row).unwrap_or_default());
                let items = span.map(|item| elements.value(item));
                Some(Value::List(items.collect::<Result<_>>()?))
            }
            id => bail!("cannot read a value of DuckDB type number {id}"),
        };
        Ok(value.into())
    }

    /// Makes NULL every row that is not `present`. What lies under a NULL parent is left over from
    /// earlier rows, and its pointers dangle.
    fn only(mut self, present: impl FnOnce(&mut [u64])) -> Self {
        if !matches!(
            self.layout,
            Layout::Fixed(_) | Layout::Float | Layout::Double | Layout::Enum(_)
        ) {
            let mut mask = vec![0; self.rows.div_ceil(64)];
            present(&mut mask);
            let own = self.validity.iter();
            mask.iter_mut()
                .zip(own)
                .for_each(|(word, own)| *word &= own);
            self.validity = mask.into();
        }
        self
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The type's number in the C API, which DuckDB never reassigns.
    pub fn type_id(&self) -> u8 {
        self.ty.id() as u8
    }

    pub fn decimal_scale(&self) -> Option<u8> {
        let is_decimal = self.type_id() == ffi::DUCKDB_TYPE_DUCKDB_TYPE_DECIMAL as u8;
        // SAFETY: the type is a live DECIMAL.
        is_decimal.then(|| unsafe { ffi::duckdb_decimal_scale(self.ty.0) })
    }

    #[inline(always)]
    pub fn is_valid(&self, row: usize) -> bool {
        self.validity
            .get(row / 64)
            .is_none_or(|word| word >> (row % 64) & 1 == 1)
    }

    /// The little-endian bytes of a value in a column that is `WIDTH` bytes wide.
    #[inline(always)]
    pub fn fixed<const WIDTH: usize>(&self, row: usize) -> Option<&'a [u8; WIDTH]> {
        debug_assert_eq!(self.layout.width(), WIDTH);
        self.is_valid(row).then(|| &self.data.as_chunks().0[row])
    }

    /// [`Self::fixed`] of every row, unless one is NULL.
    pub fn without_nulls<const WIDTH: usize>(&self) -> Option<&'a [[u8; WIDTH]]> {
        debug_assert_eq!(self.layout.width(), WIDTH);
        let (full, rest) = (self.rows / 64, self.rows / 64 * 64..self.rows);
        let is_whole = self
            .validity
            .iter()
            .take(full)
            .all(|word| *word == u64::MAX)
            && rest.into_iter().all(|row| self.is_valid(row));
        is_whole.then_some(self.data.as_chunks().0)
    }

    #[inline(always)]
    pub fn double(&self, row: usize) -> Option<f64> {
        self.fixed(row).copied().map(f64::from_le_bytes)
    }

    #[inline(always)]
    pub fn bigint(&self, row: usize) -> Option<i64> {
        self.fixed(row).copied().map(i64::from_le_bytes)
    }

    /// A value that is stored as a signed integer of up to eight bytes.
    #[inline(always)]
    pub fn signed(&self, row: usize) -> Option<i64> {
        match self.layout {
            Layout::Fixed(1) => self.fixed(row).map(|it| i8::from_le_bytes(*it).into()),
            Layout::Fixed(2) => self.fixed(row).map(|it| i16::from_le_bytes(*it).into()),
            Layout::Fixed(4) => self.fixed(row).map(|it| i32::from_le_bytes(*it).into()),
            Layout::Fixed(8) => self.bigint(row),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn uhugeint(&self, row: usize) -> Option<u128> {
        self.fixed(row).copied().map(u128::from_le_bytes)
    }

    /// A value of an unsigned type of up to four bytes, or the index of an ENUM's label.
    #[inline]
    pub fn index(&self, row: usize) -> Option<usize> {
        match self.layout.width() {
            1 => self.fixed::<1>(row).map(|bytes| bytes[0].into()),
            2 => self
                .fixed(row)
                .map(|bytes| u16::from_le_bytes(*bytes).into()),
            _ => self
                .fixed(row)
                .map(|bytes| u32::from_le_bytes(*bytes) as usize),
        }
    }

    /// The content of a string.
    #[inline(always)]
    pub fn bytes(&self, row: usize) -> Option<&'a [u8]> {
        assert!(self.layout == Layout::Bytes);
        let header = self.fixed::<16>(row)?;
        let length = u32::from_le_bytes(header.as_chunks().0[0]) as usize;
        if length <= INLINE_BYTES {
            return Some(&header[4..4 + length]);
        }
        // SAFETY: the second half of a long string's header points to its content.
        Some(unsafe {
            let content = header[8..].as_ptr().cast::<*const u8>().read_unaligned();
            slice::from_raw_parts(content, length)
        })
    }

    /// The rows of [`Self::elements`] that make up a list or an array.
    #[inline]
    pub fn span(&self, row: usize) -> Option<std::ops::Range<usize>> {
        if let Layout::Array(size) = self.layout {
            return self.is_valid(row).then_some(row * size..(row + 1) * size);
        }
        let entry = self.uhugeint(row)?;
        let (offset, length) = (entry as u64 as usize, (entry >> 64) as usize);
        Some(offset..offset + length)
    }

    /// The elements of all the lists or arrays.
    pub fn elements(&self) -> Self {
        self.all_elements().only(|mask| {
            let present = (0..self.rows).filter_map(|row| self.span(row)).flatten();
            present.for_each(|row| mask[row / 64] |= 1 << (row % 64));
        })
    }

    /// Only rows in the span of a valid row may be read.
    fn all_elements(&self) -> Self {
        // SAFETY: the layout is checked, and the children of a flat vector are flat.
        unsafe {
            match self.layout {
                Layout::Array(size) => Self::new(
                    ffi::duckdb_array_vector_get_child(self.raw),
                    self.rows * size,
                ),
                Layout::List => Self::new(
                    ffi::duckdb_list_vector_get_child(self.raw),
                    ffi::duckdb_list_vector_get_size(self.raw) as usize,
                ),
                other => panic!("{other:?} has no elements"),
            }
        }
    }

    pub fn fields(&self) -> Vec<Self> {
        // SAFETY: a type that is not stored as a struct has a child count of zero.
        unsafe {
            (0..ffi::duckdb_struct_type_child_count(self.ty.0))
                .map(|field| ffi::duckdb_struct_vector_get_child(self.raw, field))
                .map(|field| match &*self.validity {
                    [] => Self::new(field, self.rows),
                    present => Self::new(field, self.rows).only(|m| m.copy_from_slice(present)),
                })
                .collect()
        }
    }

    pub fn label_count(&self) -> usize {
        // SAFETY: a type that is not an ENUM has a size of zero.
        unsafe { ffi::duckdb_enum_dictionary_size(self.ty.0) as usize }
    }

    pub fn label(&self, index: usize) -> Vec<u8> {
        assert!(index < self.label_count());
        // SAFETY: the index is in range, and the copy that DuckDB returns is ours to free.
        unsafe {
            let text = ffi::duckdb_enum_dictionary_value(self.ty.0, index as u64);
            let label = CStr::from_ptr(text).to_bytes().to_vec();
            ffi::duckdb_free(text.cast());
            label
        }
    }
}

fn integer<T: Copy + ToString + TryInto<i64>>(number: T) -> Value {
    let fitted = number.try_into();
    fitted.map_or_else(|_| Value::Text(number.to_string()), Value::Int)
}
