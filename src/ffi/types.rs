//! DuckDB's logical types.

use libduckdb_sys as ffi;

use super::barrier::{handle, owned_text};

/// The type of a function's parameter or result column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// For parameters only: the value arrives as the caller wrote it.
    Any,
    Bool,
    Int,
    UHugeInt,
    Double,
    Blob,
    Text,
    TextList,
    /// TIMESTAMPTZ. Declare a parameter as `Any` instead: DuckDB would cast it in UTC.
    Timestamp,
    Interval,
}

impl Type {
    pub(super) const fn id(self) -> ffi::duckdb_type {
        match self {
            Self::Any => ffi::DUCKDB_TYPE_DUCKDB_TYPE_ANY,
            Self::Bool => ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN,
            Self::Int => ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIGINT,
            Self::UHugeInt => ffi::DUCKDB_TYPE_DUCKDB_TYPE_UHUGEINT,
            Self::Double => ffi::DUCKDB_TYPE_DUCKDB_TYPE_DOUBLE,
            Self::Blob => ffi::DUCKDB_TYPE_DUCKDB_TYPE_BLOB,
            Self::Text => ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR,
            Self::TextList => ffi::DUCKDB_TYPE_DUCKDB_TYPE_LIST,
            Self::Timestamp => ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ,
            Self::Interval => ffi::DUCKDB_TYPE_DUCKDB_TYPE_INTERVAL,
        }
    }
}

handle!(
    LogicalType,
    duckdb_logical_type,
    duckdb_destroy_logical_type
);

// SAFETY: a type is never changed, and DuckDB counts its shared parts atomically.
unsafe impl Send for LogicalType {}
unsafe impl Sync for LogicalType {}

/// Names and types.
pub type Columns = Vec<(String, LogicalType)>;

impl LogicalType {
    pub fn new(ty: Type) -> Self {
        // SAFETY: only a list takes a parameter, which DuckDB copies.
        Self(unsafe {
            match ty {
                Type::TextList => ffi::duckdb_create_list_type(Self::new(Type::Text).0),
                _ => ffi::duckdb_create_logical_type(ty.id()),
            }
        })
    }

    pub(super) fn id(&self) -> ffi::duckdb_type {
        // SAFETY: the type is live.
        unsafe { ffi::duckdb_get_type_id(self.0) }
    }

    /// Text that differs between any two types.
    pub fn signature(&self) -> String {
        let ty = self.0;
        let child = |child| Self(child).signature();
        // SAFETY: each accessor is used on its own kind of type, and returns a copy for us.
        unsafe {
            let named = |name, ty| format!("{:?} {}", owned_text(name), child(ty));
            let details = match self.id() {
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_DECIMAL => {
                    list([ffi::duckdb_decimal_width(ty), ffi::duckdb_decimal_scale(ty)])
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_ENUM => {
                    let label = |i| owned_text(ffi::duckdb_enum_dictionary_value(ty, u64::from(i)));
                    let labels = (0..ffi::duckdb_enum_dictionary_size(ty)).map(label);
                    format!("{:?}", labels.collect::<Vec<_>>())
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_LIST => child(ffi::duckdb_list_type_child_type(ty)),
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_ARRAY => {
                    let size = ffi::duckdb_array_type_array_size(ty);
                    format!("{size} {}", child(ffi::duckdb_array_type_child_type(ty)))
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_MAP => list([
                    child(ffi::duckdb_map_type_key_type(ty)),
                    child(ffi::duckdb_map_type_value_type(ty)),
                ]),
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_STRUCT => {
                    list((0..ffi::duckdb_struct_type_child_count(ty)).map(|i| {
                        let name = ffi::duckdb_struct_type_child_name(ty, i);
                        named(name, ffi::duckdb_struct_type_child_type(ty, i))
                    }))
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_UNION => {
                    list((0..ffi::duckdb_union_type_member_count(ty)).map(|i| {
                        let name = ffi::duckdb_union_type_member_name(ty, i);
                        named(name, ffi::duckdb_union_type_member_type(ty, i))
                    }))
                }
                ffi::DUCKDB_TYPE_DUCKDB_TYPE_GEOMETRY => {
                    owned_text(ffi::duckdb_geometry_type_get_crs(ty))
                }
                _ => String::new(),
            };
            let alias = owned_text(ffi::duckdb_logical_type_get_alias(ty));
            format!("{}{alias:?}({details})", self.id())
        }
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}
