//! `_duckstring_matches(text, pattern)`, which takes a fifth of the time of `regexp_full_match`.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::Mutex;

use regex::bytes::{Regex, RegexBuilder};

use crate::error::{Error, Result};
use crate::ffi::{Output, Scalar, Type, Vector, lock};

const REMEMBERED_PATTERNS: usize = 256;

/// Matches a whole text. Its classes are ASCII.
pub fn compiled_pattern(pattern: &str) -> Result<Regex> {
    static COMPILED: Mutex<BTreeMap<String, Regex>> = Mutex::new(BTreeMap::new());
    let mut compiled = lock(&COMPILED);
    if let Some(known) = compiled.get(pattern) {
        return Ok(known.clone());
    } else if compiled.len() >= REMEMBERED_PATTERNS {
        compiled.clear();
    }
    let whole = RegexBuilder::new(&format!("^(?:{pattern})$"))
        .unicode(false)
        .build();
    let whole = whole.map_err(|error| Error::new(error.to_string()))?;
    Ok(compiled.entry(pattern.into()).or_insert(whole).clone())
}

/// The pattern is that of the first row. NULL matches none.
pub struct Matches;

impl Scalar for Matches {
    const NAME: &CStr = c"_duckstring_matches";
    const PARAMETERS: &[Type] = &[Type::Text; 2];
    const RETURNS: Type = Type::Bool;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let pattern = String::from_utf8_lossy(arguments[1].bytes(0).unwrap_or_default());
        let pattern = compiled_pattern(&pattern)?;
        for row in 0..output.rows() {
            let text = arguments[0].bytes(row);
            output.set_bool(row, text.is_some_and(|text| pattern.is_match(text)));
        }
        Ok(())
    }
}
