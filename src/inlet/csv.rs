//! Reads CSV files.

use super::source::Input;
use crate::error::Result;
use crate::host::Session;
use crate::sql::{Column, literal};

pub fn is_csv(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let path = path.trim_end_matches(".gz").trim_end_matches(".zst");
    [".csv", ".tsv", ".txt"]
        .iter()
        .any(|end| path.ends_with(end))
}

pub fn open(session: &Session, path: &str, _: &[Column], _: &[String]) -> Result<Input> {
    Input::of(session, format!("read_csv({})", literal(path)))
}
