//! The one error type: a message for the user, and what a caller may do about it.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// DuckDB could not evaluate an expression on some value: a cast, an overflow, `error()`.
    Value,
    /// DuckDB does not accept a statement: it does not parse, bind or plan.
    Statement,
    /// The query is valid, but the compiler has no rule for this part of it.
    NoRule,
    /// The call is not allowed where its caller stands, as inside a transaction.
    Caller,
    /// A change retracts rows that are not stored.
    Unmatched,
    Other,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub cause: Cause,
    pub message: String,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self::caused_by(Cause::Other, message)
    }

    pub fn caused_by(cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause,
            message: message.into(),
        }
    }

    /// For a step that evaluates no part of the query, so that no other way to run that can mend it.
    pub fn without_cause(self) -> Self {
        match self.cause {
            Cause::Unmatched => self,
            _ => Self::new(self.message),
        }
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self.cause, Cause::Statement | Cause::Value)
    }

    /// Puts `subject` in front of the message.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self::caused_by(self.cause, format!("{subject}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Says why a valid query can only be recomputed. The reason reaches the user.
pub fn no_rule(reason: impl Into<String>) -> Error {
    Error::caused_by(Cause::NoRule, reason)
}

/// `None` in place of [`Cause::NoRule`], and of no other failure.
pub fn or_no_rule<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.cause == Cause::NoRule => Ok(None),
        result => result.map(Some),
    }
}

/// `None` if DuckDB refuses the statement or one of its values, and not for an interrupt, a missing
/// file or the like, which may pass.
pub fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_refusal() => Ok(None),
        result => result.map(Some),
    }
}

/// A formatted [`Error`].
macro_rules! error {
    ($($format:tt)*) => { $crate::error::Error::new(format!($($format)*)) };
}

/// Returns early with a formatted [`Error`].
macro_rules! bail {
    ($($format:tt)*) => { return Err(error!($($format)*)) };
}

/// Returns early with a formatted [`no_rule`].
macro_rules! bail_no_rule {
    ($($format:tt)*) => { return Err($crate::error::no_rule(format!($($format)*))) };
}
