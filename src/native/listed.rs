//! `_duckstring_is_listed(set, filename)`. DuckDB asks it once for each file of a glob, and skips
//! those that are not listed. Its own `IN` takes time in the square of their number.

use std::collections::HashSet;
use std::ffi::CStr;

use super::handles::{Handle, Handles};
use crate::error::Result;
use crate::ffi::{Output, Scalar, Type, Vector};

static OPEN: Handles<HashSet<Vec<u8>>> = Handles::new();

pub struct NameSet(Handle<HashSet<Vec<u8>>>);

impl NameSet {
    pub fn of<'a>(names: impl Iterator<Item = &'a str>) -> Result<Self> {
        OPEN.open(names.map(Into::into).collect()).map(Self)
    }

    /// SQL for whether it has `name`, which can be run until the set is dropped.
    pub fn has(&self, name: &str) -> String {
        format!("_duckstring_is_listed({}, {name})", self.0.number)
    }
}

pub struct IsListed;

impl Scalar for IsListed {
    const NAME: &CStr = c"_duckstring_is_listed";
    const PARAMETERS: &[Type] = &[Type::Int, Type::Text];
    const RETURNS: Type = Type::Bool;

    fn evaluate(arguments: &[Vector], output: &mut Output) -> Result<()> {
        let names = OPEN.named(&arguments[0])?;
        for row in 0..output.rows() {
            let name = arguments[1].bytes(row);
            output.set_bool(row, name.is_some_and(|it| names.contains(it)));
        }
        Ok(())
    }
}
