//! The few values that pass through Rust: arguments, small query results and result rows.

use libduckdb_sys as ffi;

use super::barrier::{handle, owned_text};
use super::exceptions::attempt;
use crate::error::Result;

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

    /// Empty for NULL.
    pub fn str(&self, column: usize) -> &str {
        self.text(column).unwrap_or_default()
    }

    pub fn is_true(&self, column: usize) -> bool {
        self.bool(column) == Some(true)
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

    /// DuckDB's text for the value; `None` for NULL.
    pub fn text(&self) -> Result<Option<String>> {
        if self.is_null() {
            return Ok(None);
        }
        // SAFETY: the value is live, and the text is ours.
        unsafe { Ok(Some(owned_text(attempt!(duckdb_get_varchar(self.0))?))) }
    }

    pub fn read(&self) -> Result<Value> {
        if self.is_null() {
            return Ok(Value::Null);
        }
        let value = self.0;
        // SAFETY: each accessor is used on its own kind of value. The value owns its type.
        unsafe {
            let ty = ffi::duckdb_get_value_type(value);
            Ok(match ffi::duckdb_get_type_id(ty) {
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
                    Value::List(
                        (0..ffi::duckdb_get_list_size(value))
                            .map(item)
                            .collect::<Result<_>>()?,
                    )
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_STRUCT => {
                    let field = |i| {
                        let name = owned_text(ffi::duckdb_struct_type_child_name(ty, i));
                        Ok((name, Self(ffi::duckdb_get_struct_child(value, i)).read()?))
                    };
                    let count = ffi::duckdb_struct_type_child_count(ty);
                    Value::Struct((0..count).map(field).collect::<Result<_>>()?)
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_MAP => {
                    let entry = |i| {
                        let key = Self(ffi::duckdb_get_map_key(value, i)).text()?;
                        let value = Self(ffi::duckdb_get_map_value(value, i)).read()?;
                        Ok((key.unwrap_or_default(), value))
                    };
                    Value::Struct(
                        (0..ffi::duckdb_get_map_size(value))
                            .map(entry)
                            .collect::<Result<_>>()?,
                    )
                }
                _ => self.text()?.into(),
            })
        }
    }
}
