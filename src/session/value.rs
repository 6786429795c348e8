//! The few values that pass through Rust: arguments, small query results and result rows.

use std::slice;

use duckdb::ffi;

use super::barrier::{handle, owned_text};
use super::connection::Chunk;
use super::types::TypeHandle;
use crate::error::{Result, bail};

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Double(f64),
    /// Text, or DuckDB's text for a value of a type that has no variant here.
    Text(String),
    /// A TIMESTAMPTZ in microseconds since 1970.
    Timestamp(i64),
    List(Vec<Value>),
    /// A STRUCT, or a MAP with text keys.
    Struct(Vec<(String, Value)>),
}

impl Value {
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

impl From<u64> for Value {
    fn from(value: u64) -> Self {
        Self::Int(value as i64)
    }
}

impl From<String> for Value {
    fn from(value: String) -> Self {
        Self::Text(value)
    }
}

impl From<&str> for Value {
    fn from(value: &str) -> Self {
        Self::Text(value.into())
    }
}

/// A row of a query. Each accessor gives `None` for NULL and for a value of another type.
#[derive(Clone, Debug, PartialEq)]
pub struct Row(pub Vec<Value>);

impl Row {
    /// Integers beyond BIGINT are text.
    pub fn text(&self, column: usize) -> Option<&str> {
        self.0.get(column)?.as_text()
    }

    /// An integer, or the microseconds of a TIMESTAMPTZ.
    pub fn int(&self, column: usize) -> Option<i64> {
        match self.0.get(column)? {
            Value::Int(number) | Value::Timestamp(number) => Some(*number),
            _ => None,
        }
    }

    /// A count or a sum of counts; NULL is 0.
    pub fn count(&self, column: usize) -> u64 {
        self.int(column).unwrap_or(0).max(0) as u64
    }

    pub fn bool(&self, column: usize) -> Option<bool> {
        match self.0.get(column)? {
            Value::Bool(value) => Some(*value),
            _ => None,
        }
    }
}

handle!(ValueHandle, duckdb_value, duckdb_destroy_value);

impl ValueHandle {
    pub fn is_null(&self) -> bool {
        // SAFETY: the value is live.
        self.0.is_null() || unsafe { ffi::duckdb_is_null_value(self.0) }
    }

    pub fn read(&self) -> Value {
        if self.is_null() {
            return Value::Null;
        }
        let value = self.0;
        // SAFETY: each accessor is used on its own kind of value. The value owns its type.
        unsafe {
            let text = |value| owned_text(ffi::duckdb_get_varchar(value));
            let ty = ffi::duckdb_get_value_type(value);
            match ffi::duckdb_get_type_id(ty) {
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN => Value::Bool(ffi::duckdb_get_bool(value)),
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_TINYINT..=ffi::DUCKDB_TYPE_DUCKDB_TYPE_UINTEGER => {
                    Value::Int(ffi::duckdb_get_int64(value))
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_FLOAT
                | ffi::DUCKDB_TYPE_DUCKDB_TYPE_DOUBLE
                | ffi::DUCKDB_TYPE_DUCKDB_TYPE_DECIMAL => {
                    Value::Double(ffi::duckdb_get_double(value))
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ => {
                    Value::Timestamp(ffi::duckdb_get_timestamp_tz(value).micros)
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_LIST => {
                    let item = |i| Self(ffi::duckdb_get_list_child(value, i)).read();
                    Value::List((0..ffi::duckdb_get_list_size(value)).map(item).collect())
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_STRUCT => {
                    let field = |i| {
                        let name = owned_text(ffi::duckdb_struct_type_child_name(ty, i));
                        (name, Self(ffi::duckdb_get_struct_child(value, i)).read())
                    };
                    let count = ffi::duckdb_struct_type_child_count(ty);
                    Value::Struct((0..count).map(field).collect())
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_MAP => {
                    let entry = |i| {
                        let key = Self(ffi::duckdb_get_map_key(value, i));
                        (
                            text(key.0),
                            Self(ffi::duckdb_get_map_value(value, i)).read(),
                        )
                    };
                    Value::Struct((0..ffi::duckdb_get_map_size(value)).map(entry).collect())
                }
                _ => Value::Text(text(value)),
            }
        }
    }
}

pub(super) fn read_chunk(chunk: &Chunk) -> Result<Vec<Row>> {
    // SAFETY: a fetched chunk is flat, and all indices are within its size.
    unsafe {
        let mut rows = vec![Row(Vec::new()); ffi::duckdb_data_chunk_get_size(chunk.0) as usize];
        for column in 0..ffi::duckdb_data_chunk_get_column_count(chunk.0) {
            let vector = ffi::duckdb_data_chunk_get_vector(chunk.0, column);
            for (index, row) in rows.iter_mut().enumerate() {
                row.0.push(read_cell(vector, index)?);
            }
        }
        Ok(rows)
    }
}

/// # Safety
/// `vector` is flat and has a row at `index`.
unsafe fn read_cell(vector: ffi::duckdb_vector, index: usize) -> Result<Value> {
    unsafe {
        if !ffi::duckdb_validity_row_is_valid(ffi::duckdb_vector_get_validity(vector), index as u64)
        {
            return Ok(Value::Null);
        }
        let data = ffi::duckdb_vector_get_data(vector);
        macro_rules! cell {
            ($ty:ty) => {
                *data.cast::<$ty>().add(index)
            };
        }
        let id = TypeHandle(ffi::duckdb_vector_get_column_type(vector)).id();
        Ok(match id {
            ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN => Value::Bool(cell!(u8) != 0),
            ffi::DUCKDB_TYPE_DUCKDB_TYPE_INTEGER => integer(cell!(i32)),
            ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIGINT => integer(cell!(i64)),
            ffi::DUCKDB_TYPE_DUCKDB_TYPE_UBIGINT => integer(cell!(u64)),
            ffi::DUCKDB_TYPE_DUCKDB_TYPE_HUGEINT => {
                let halves = cell!(ffi::duckdb_hugeint);
                integer(i128::from(halves.upper) << 64 | i128::from(halves.lower))
            }
            ffi::DUCKDB_TYPE_DUCKDB_TYPE_UHUGEINT => {
                let halves = cell!(ffi::duckdb_uhugeint);
                Value::Text((u128::from(halves.upper) << 64 | u128::from(halves.lower)).to_string())
            }
            ffi::DUCKDB_TYPE_DUCKDB_TYPE_DOUBLE => Value::Double(cell!(f64)),
            ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ => Value::Timestamp(cell!(i64)),
            ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR => {
                let string = data.cast::<ffi::duckdb_string_t>().add(index);
                let length = ffi::duckdb_string_t_length(*string) as usize;
                let bytes = slice::from_raw_parts(ffi::duckdb_string_t_data(string).cast(), length);
                Value::Text(String::from_utf8_lossy(bytes).into())
            }
            ffi::DUCKDB_TYPE_DUCKDB_TYPE_LIST => {
                let entry = cell!(ffi::duckdb_list_entry);
                let items = ffi::duckdb_list_vector_get_child(vector);
                let item = |i| read_cell(items, (entry.offset + i) as usize);
                Value::List((0..entry.length).map(item).collect::<Result<_>>()?)
            }
            _ => bail!("cannot read a value of DuckDB type number {id}"),
        })
    }
}

fn integer<T: Copy + ToString + TryInto<i64>>(number: T) -> Value {
    let fitted = number.try_into();
    fitted.map_or_else(|_| Value::Text(number.to_string()), Value::Int)
}

/// # Safety
/// `vector` is a flat output vector with room for a row at `index`.
pub(super) unsafe fn write_cell(
    vector: ffi::duckdb_vector,
    index: usize,
    value: &Value,
) -> Result<()> {
    unsafe {
        let data = ffi::duckdb_vector_get_data(vector);
        match (
            value,
            TypeHandle(ffi::duckdb_vector_get_column_type(vector)).id(),
        ) {
            (Value::Null, _) => {
                ffi::duckdb_vector_ensure_validity_writable(vector);
                let validity = ffi::duckdb_vector_get_validity(vector);
                ffi::duckdb_validity_set_row_invalid(validity, index as u64);
            }
            (Value::Bool(value), ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN) => {
                data.cast::<bool>().add(index).write(*value);
            }
            (Value::Int(value), ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIGINT)
            | (Value::Timestamp(value), ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ) => {
                data.cast::<i64>().add(index).write(*value);
            }
            (Value::Double(value), ffi::DUCKDB_TYPE_DUCKDB_TYPE_DOUBLE) => {
                data.cast::<f64>().add(index).write(*value);
            }
            (Value::Text(text), ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR) => {
                let (bytes, length) = (text.as_ptr().cast(), text.len() as u64);
                ffi::duckdb_vector_assign_string_element_len(vector, index as u64, bytes, length);
            }
            (Value::List(items), ffi::DUCKDB_TYPE_DUCKDB_TYPE_LIST) => {
                let (offset, length) =
                    (ffi::duckdb_list_vector_get_size(vector), items.len() as u64);
                ffi::duckdb_list_vector_reserve(vector, offset + length);
                ffi::duckdb_list_vector_set_size(vector, offset + length);
                let child = ffi::duckdb_list_vector_get_child(vector);
                for (position, item) in items.iter().enumerate() {
                    write_cell(child, offset as usize + position, item)?;
                }
                let entries = data.cast::<ffi::duckdb_list_entry>();
                entries
                    .add(index)
                    .write(ffi::duckdb_list_entry { offset, length });
            }
            _ => bail!("the value {value:?} does not fit its result column"),
        }
    }
    Ok(())
}
