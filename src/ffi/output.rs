//! Writes the rows of a result vector.

use std::marker::PhantomData;

use libduckdb_sys as ffi;

use super::exceptions::attempt;
use super::types::{LogicalType, Type};
use super::value::Value;
use super::vector::INLINE_BYTES;
use crate::error::Result;

/// The rows of a result vector that a function is to fill.
pub struct Output<'a> {
    raw: ffi::duckdb_vector,
    ty: ffi::duckdb_type,
    data: *mut u8,
    offset: usize,
    rows: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

impl Output<'_> {
    /// # Safety
    /// `raw` is a flat vector with room for `offset + rows` rows, ours for the lifetime.
    pub(super) unsafe fn new(raw: ffi::duckdb_vector, offset: usize, rows: usize) -> Self {
        Self {
            raw,
            ty: LogicalType(unsafe { ffi::duckdb_vector_get_column_type(raw) }).id(),
            data: unsafe { ffi::duckdb_vector_get_data(raw).cast() },
            offset,
            rows,
            borrow: PhantomData,
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    fn position(&self, row: usize) -> usize {
        assert!(row < self.rows);
        self.offset + row
    }

    /// # Safety
    /// `T` is how DuckDB stores a value of type `ty`.
    #[inline(always)]
    unsafe fn write<T>(&mut self, ty: Type, row: usize, value: T) {
        assert!(self.ty == ty.id(), "a value does not fit its result column");
        let position = self.position(row);
        unsafe { self.data.cast::<T>().add(position).write_unaligned(value) }
    }

    pub fn set_null(&mut self, row: usize) {
        let position = self.position(row);
        // SAFETY: the row is checked, and the mask is made before it is read.
        unsafe {
            ffi::duckdb_vector_ensure_validity_writable(self.raw);
            let mask = ffi::duckdb_vector_get_validity(self.raw);
            *mask.add(position / 64) &= !(1 << (position % 64));
        }
    }

    #[inline(always)]
    pub fn set_bool(&mut self, row: usize, value: bool) {
        // SAFETY: a BOOLEAN is a byte.
        unsafe { self.write(Type::Bool, row, value) }
    }

    #[inline(always)]
    pub fn set_bigint(&mut self, row: usize, value: i64) {
        // SAFETY: a BIGINT is an `i64`.
        unsafe { self.write(Type::Int, row, value) }
    }

    #[inline(always)]
    pub fn set_uhugeint(&mut self, row: usize, value: u128) {
        // SAFETY: a UHUGEINT has its lower half first.
        unsafe { self.write(Type::UHugeInt, row, value) }
    }

    #[inline(always)]
    pub fn set_double(&mut self, row: usize, value: Option<f64>) {
        match value {
            // SAFETY: a DOUBLE is an `f64`.
            Some(value) => unsafe { self.write(Type::Double, row, value) },
            None => self.set_null(row),
        }
    }

    /// Fails when memory is short.
    #[inline]
    pub fn set_blob(&mut self, row: usize, value: &[u8]) -> Result<()> {
        self.set_string(Type::Blob, row, value)
    }

    #[inline]
    fn set_string(&mut self, ty: Type, row: usize, value: &[u8]) -> Result<()> {
        let mut header = [0_u8; 16];
        if value.len() <= INLINE_BYTES {
            header[0] = value.len() as u8;
            header[4..4 + value.len()].copy_from_slice(value);
        }
        // SAFETY: `write` checks the type and the row, and DuckDB copies a long value.
        unsafe {
            self.write(ty, row, header);
            if value.len() <= INLINE_BYTES {
                return Ok(());
            }
            let (vector, row) = (self.raw, self.position(row) as u64);
            let (bytes, length) = (value.as_ptr().cast(), value.len() as u64);
            attempt!(duckdb_vector_assign_string_element_len(
                vector, row, bytes, length
            ))
        }
    }

    pub(super) fn set(&mut self, row: usize, value: &Value) -> Result<()> {
        // SAFETY: each type is written as DuckDB stores it, and a list's elements get room first.
        unsafe {
            match value {
                Value::Null => self.set_null(row),
                Value::Bool(value) => self.set_bool(row, *value),
                Value::Int(value) => self.write(Type::Int, row, *value),
                Value::Timestamp(value) => self.write(Type::Timestamp, row, *value),
                Value::Double(value) => self.set_double(row, Some(*value)),
                Value::Text(text) => self.set_string(Type::Text, row, text.as_bytes())?,
                Value::List(items) if self.ty == Type::TextList.id() => {
                    let offset = ffi::duckdb_list_vector_get_size(self.raw);
                    let length = items.len() as u64;
                    attempt!(duckdb_list_vector_reserve(self.raw, offset + length))?;
                    ffi::duckdb_list_vector_set_size(self.raw, offset + length);
                    let child = ffi::duckdb_list_vector_get_child(self.raw);
                    let mut elements = Output::new(child, offset as usize, items.len());
                    for (position, item) in items.iter().enumerate() {
                        elements.set(position, item)?;
                    }
                    self.write(Type::TextList, row, [offset, length]);
                }
                _ => bail!("the value {value:?} does not fit its result column"),
            }
        }
        Ok(())
    }
}
