//! A typed column, and what it takes to tell its values apart exactly.

use serde::{Deserialize, Serialize};

use super::ident;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// The type as `DESCRIBE` prints it.
    #[serde(rename = "type")]
    pub ty: String,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ty: ty.into(),
        }
    }

    pub fn quoted(&self) -> String {
        ident(&self.name)
    }

    /// `value` as a select item with this column's name.
    pub fn item(&self, value: impl std::fmt::Display) -> String {
        format!("{value} AS {}", self.quoted())
    }

    /// DuckDB versions differ in which field names they quote.
    pub fn has_type_of(&self, other: &Self) -> bool {
        self.ty == other.ty || self.ty.replace('"', "") == other.ty.replace('"', "")
    }

    pub fn is_float(&self) -> bool {
        matches!(self.ty.as_str(), "FLOAT" | "DOUBLE")
    }

    pub fn holds_floats(&self) -> bool {
        self.ty.contains("FLOAT") || self.ty.contains("DOUBLE")
    }

    pub fn is_text(&self) -> bool {
        matches!(self.ty.as_str(), "VARCHAR" | "JSON")
    }

    pub fn is_integer(&self) -> bool {
        let signed = self.ty.strip_prefix('U').unwrap_or(&self.ty);
        ["TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"].contains(&signed)
    }

    /// An integer, a float or a DECIMAL.
    pub fn is_number(&self) -> bool {
        self.is_integer() || self.is_float() || self.decimal_scale().is_some()
    }

    pub fn is_nested(&self) -> bool {
        let opens = |kind| self.ty.starts_with(kind);
        self.ty.ends_with(']')
            || ["STRUCT", "TUPLE", "MAP", "UNION", "VARIANT"]
                .into_iter()
                .any(opens)
    }

    /// The scale of a DECIMAL column.
    pub fn decimal_scale(&self) -> Option<u32> {
        let digits = self.ty.strip_prefix("DECIMAL(")?.strip_suffix(')')?;
        digits.split_once(',')?.1.trim().parse().ok()
    }

    /// `value`, of this column's type, as the type of `to`. `cast` is `CAST` or `TRY_CAST`.
    /// Between a DECIMAL and a float, only the way through text gives the nearest value.
    pub fn cast(&self, cast: &str, value: &str, to: &Self) -> String {
        let is_inexact = |a: &Self, b: &Self| a.decimal_scale().is_some() && b.is_float();
        match is_inexact(self, to) || is_inexact(to, self) {
            true => format!("{cast}(CAST({value} AS VARCHAR) AS {})", to.ty),
            false => format!("{cast}({value} AS {})", to.ty),
        }
    }

    /// The column as a term of `ORDER BY` or `PARTITION BY`. DuckDB 1.5 rebuilds a bare column from
    /// its sort key, which loses the sign of a zero.
    pub fn sort_key(&self) -> String {
        match self.holds_floats() {
            true => sql!("create_sort_key({}, 'asc nulls last')", self.quoted()),
            false => self.quoted(),
        }
    }

    /// An expression that separates values which SQL calls equal though they are stored
    /// differently: by collation, the sign of zero, or the form of an interval.
    /// `value` is SQL for a value of this column.
    pub fn spelling(&self, value: &str) -> Option<String> {
        if self.ty == "VARIANT" {
            Some(sql!(
                "encode(variant_typeof({value}) || CAST({value} AS VARCHAR))"
            ))
        } else if self.is_nested() {
            Some(sql!(
                "encode(replace(CAST({value} AS VARCHAR), '-nan', 'nan'))"
            ))
        } else if self.is_text() {
            Some(sql!("encode({value})"))
        } else if self.is_float() {
            Some(sql!("({value} = 0 AND signbit({value}))"))
        } else if matches!(self.ty.as_str(), "INTERVAL" | "TIME WITH TIME ZONE") {
            Some(format!("CAST({value} AS VARCHAR)"))
        } else {
            None
        }
    }
}
