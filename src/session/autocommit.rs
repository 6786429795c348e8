//! A call cannot join its caller's transaction, so it refuses what would seem to be part of one.

use super::call::Session;
use crate::error::{Cause, Error, Result};

const REMEDY: &str = "COMMIT first, or use autocommit";

impl Session {
    /// Fails between `BEGIN` and `COMMIT`. `act` is what a `ROLLBACK` would not undo.
    pub fn require_autocommit(&self, act: &str) -> Result<()> {
        self.refuse_nesting()?;
        if self.caller.transaction()?.is_explicit {
            return Err(Error::caused_by(
                Cause::Caller,
                format!(
                    "{act} cannot be done inside a transaction, because a call commits by itself and \
                 your ROLLBACK would not undo it; {REMEDY}"
                ),
            ));
        }
        Ok(())
    }

    /// Fails between `BEGIN` and `COMMIT`, once that transaction has written.
    pub fn refuse_uncommitted_writes(&self) -> Result<()> {
        self.refuse_nesting()?;
        let transaction = self.caller.transaction()?;
        if let Some(database) = transaction.written.filter(|_| transaction.is_explicit) {
            bail!(
                "your transaction has uncommitted writes to {database}, which this call cannot \
                 see; {REMEDY}"
            );
        }
        Ok(())
    }

    /// Fails if the caller is one of our own connections, whose transaction is another call's.
    pub(super) fn refuse_nesting(&self) -> Result<()> {
        if self.caller.is_leased()? {
            bail!(
                "a writer cannot run inside the source of another call; call it on its own first"
            );
        }
        Ok(())
    }
}
