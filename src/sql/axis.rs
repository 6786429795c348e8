//! A type whose values can be numbered in order, so that distances between them can be reckoned.

use std::fmt::Display;

use super::Column;

/// Positions stay within this, so that a few distances can be added to one.
const LIMIT: i64 = 1 << 62;
const DAY_MICROS: i64 = 86_400_000_000;
/// From 1970 to the year 10000.
const DAYS_LIMIT: i64 = 2_932_896;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    Integer,
    Date,
    Timestamp,
    Nanoseconds,
    Zoned,
}

impl Axis {
    /// The longest distance that may be added to a position, twice.
    pub const FARTHEST: i64 = LIMIT / 4;

    pub fn of(column: &Column) -> Option<Self> {
        Some(match &*column.ty {
            "TINYINT" | "SMALLINT" | "INTEGER" | "BIGINT" => Self::Integer,
            "UTINYINT" | "USMALLINT" | "UINTEGER" => Self::Integer,
            "DATE" => Self::Date,
            "TIMESTAMP" => Self::Timestamp,
            "TIMESTAMP_NS" => Self::Nanoseconds,
            "TIMESTAMP WITH TIME ZONE" => Self::Zoned,
            _ => return None,
        })
    }

    /// Values at or beyond this position, or its negative, have none. The infinite ones are such.
    pub fn limit(self) -> i64 {
        match self {
            Self::Integer | Self::Nanoseconds => LIMIT,
            Self::Date => DAYS_LIMIT,
            Self::Timestamp | Self::Zoned => DAYS_LIMIT * DAY_MICROS,
        }
    }

    /// The position of a value as a BIGINT, or NULL.
    pub fn position(self, value: impl Display) -> String {
        let position = match self {
            Self::Integer => format!("CAST({value} AS BIGINT)"),
            Self::Date => format!("{value} - DATE '1970-01-01'"),
            Self::Timestamp | Self::Zoned => sql!("epoch_us({value})"),
            Self::Nanoseconds => sql!("epoch_ns({value})"),
        };
        let [low, high] = [-self.limit(), self.limit()].map(|it| self.value(it));
        format!("CASE WHEN {value} > {low} AND {value} < {high} THEN {position} END")
    }

    /// The same, but a value beyond the limit has that for its position.
    pub fn clamped(self, value: impl Display) -> String {
        let (zero, limit) = (self.value(0), self.limit());
        format!(
            "coalesce({}, CASE WHEN {value} > {zero} THEN {limit} WHEN {value} < {zero} THEN -{limit} END)",
            self.position(&value)
        )
    }

    /// The value at a position.
    pub fn value(self, position: impl Display) -> String {
        let position = format!("CAST({position} AS BIGINT)");
        match self {
            Self::Integer => position,
            Self::Date => format!("(DATE '1970-01-01' + CAST({position} AS INTEGER))"),
            Self::Timestamp => sql!("make_timestamp({position})"),
            Self::Nanoseconds => sql!("make_timestamp_ns({position})"),
            Self::Zoned => sql!("make_timestamptz({position})"),
        }
    }

    /// A DOUBLE for the most positions that adding an `interval` can move a time by.
    pub fn distance(self, interval: impl Display) -> String {
        let part = |name: &str| sql!("abs(CAST(date_part('{name}', {interval}) AS DOUBLE))");
        let days = format!(
            "(366 * {} + 31 * {} + {})",
            part("year"),
            part("month"),
            part("day")
        );
        let time = format!(
            "(3600e6 * {} + 60e6 * {} + {})",
            part("hour"),
            part("minute"),
            part("microsecond")
        );
        match self {
            Self::Integer | Self::Date => format!("{days} + {time} / {DAY_MICROS}"),
            Self::Timestamp => format!("{days} * {DAY_MICROS} + {time}"),
            // DuckDB may round such a value to microseconds first.
            Self::Nanoseconds => format!("1000 * ({days} * {DAY_MICROS} + {time} + 1)"),
            // A time zone has been known to skip a whole day.
            Self::Zoned => sql!("({days} + 1.1 * sign({days})) * {DAY_MICROS} + {time}"),
        }
    }
}
