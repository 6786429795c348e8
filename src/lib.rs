//! Keeps DuckDB tables up to date from the changes to their inputs.

mod error;
mod sql;
