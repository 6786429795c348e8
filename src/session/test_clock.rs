//! A clock for tests, set by the environment variable `DUCKSTRING_CLOCK`.
//!
//! Temp macros hide DuckDB's own functions, so the SQL that runs is the same as without it.

use super::call::Session;
use crate::error::Result;
use crate::sql::{ident, join, literal};

/// Each function, and the casts that give its value from an instant.
const FUNCTIONS: [(&str, &str); 8] = [
    ("now", ""),
    ("get_current_timestamp", ""),
    ("transaction_timestamp", ""),
    ("current_date", "::DATE"),
    ("today", "::DATE"),
    ("current_localtimestamp", "::TIMESTAMP"),
    ("current_localtime", "::TIMESTAMP::TIME"),
    ("get_current_time", "::TIMETZ"),
];

/// Whether the test clock hides `function`, as a test then does on its own connection.
pub(super) fn is_stopped(function: &str) -> bool {
    let is_it = |(name, _): &(&str, &str)| name.eq_ignore_ascii_case(function);
    FUNCTIONS.iter().any(is_it) && std::env::var_os("DUCKSTRING_CLOCK").is_some()
}

impl Session {
    /// Stops this transaction's clock at the variable's timestamp, if it is set.
    pub fn take_test_clock(&self) -> Result<()> {
        let Ok(instant) = std::env::var("DUCKSTRING_CLOCK") else {
            return Ok(());
        };
        if std::mem::replace(&mut self.transaction.borrow_mut().is_clock_stopped, true) {
            return Ok(());
        }
        let (instant, mut macros) = (literal(&instant), vec![]);
        for (name, casts) in FUNCTIONS {
            let name = format!("temp.main.{}", ident(name));
            let undo = || format!("DROP MACRO IF EXISTS {name}");
            self.link.connection()?.undo_later(undo);
            macros.push(format!(
                "CREATE OR REPLACE TEMP MACRO {name}() AS {instant}::TIMESTAMPTZ{casts}"
            ));
        }
        self.execute(join(macros, "; ")).map(drop)
    }
}
