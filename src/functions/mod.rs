//! One thin file per SQL function: arguments in, rows out.

use crate::error::Result;
use crate::host::Registry;

pub fn register(_registry: &Registry) -> Result<()> {
    Ok(())
}
