//! A followed path or glob.

use super::{Outcome, Pull};
use crate::error::Result;
use crate::inlet::{Request, Source};
use crate::store::Writer;

/// `request` is the inlet that takes all the files.
pub fn pull_files(
    pull: &Pull,
    writer: &mut Writer,
    request: &Request,
    path: &str,
) -> Result<Outcome> {
    pull.take_whole(writer, request, Source::Files(path.into()))
}
