//! DuckDB's logical types.

use duckdb::ffi;

use super::barrier::{handle, owned_text};
use crate::sql::list;

/// The type of a table function's parameter or result column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// For parameters only: the value arrives as the caller wrote it.
    Any,
    Bool,
    Int,
    Double,
    Text,
    TextList,
    /// TIMESTAMPTZ. Declare a parameter as `Any` instead: DuckDB would cast it in UTC.
    Timestamp,
    Interval,
}

handle!(TypeHandle, duckdb_logical_type, duckdb_destroy_logical_type);

impl TypeHandle {
    pub fn new(ty: Type) -> Self {
        let id = match ty {
            Type::Any => ffi::DUCKDB_TYPE_DUCKDB_TYPE_ANY,
            Type::Bool => ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN,
            Type::Int => ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIGINT,
            Type::Double => ffi::DUCKDB_TYPE_DUCKDB_TYPE_DOUBLE,
            Type::Text => ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR,
            Type::Timestamp => ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ,
            Type::Interval => ffi::DUCKDB_TYPE_DUCKDB_TYPE_INTERVAL,
            Type::TextList => {
                let element = Self::new(Type::Text);
                // SAFETY: DuckDB copies the element type.
                return Self(unsafe { ffi::duckdb_create_list_type(element.0) });
            }
        };
        // SAFETY: none of these types takes parameters.
        Self(unsafe { ffi::duckdb_create_logical_type(id) })
    }

    pub fn id(&self) -> ffi::duckdb_type {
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
