//! Frees a name that a table, a view or another Trickle has.

use super::{Catalog, Trickle};
use crate::error::Result;
use crate::session::{RelationKind, Session};
use crate::sql::TableName;

/// What a writer does about something else that has its Trickle's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnExisting {
    #[default]
    Fail,
    TakeOver,
    /// Even a Trickle that the writer could go on with.
    Replace,
}

impl Catalog {
    /// Unless `policy` is to fail, leaves at `table` only a Trickle that `suits` the writer, or a
    /// plain table or view for its first run to replace. Says which of those two it is. `given` is
    /// the name as the caller wrote it.
    pub fn vacate(
        &mut self,
        session: &Session,
        given: &[String],
        table: &TableName,
        policy: OnExisting,
        suits: impl Fn(&Trickle) -> bool,
    ) -> Result<Option<RelationKind>> {
        if policy == OnExisting::Fail {
            return Ok(None);
        }
        let known = self.get_live(session, table)?;
        let goes_on = policy == OnExisting::TakeOver && known.is_some_and(suits);
        let Some(kind) = session.kind_of(table)?.filter(|_| !goes_on) else {
            return Ok(None);
        };
        let is_it = |it: TableName| it.is(table);
        if !session.intended_name(given)?.is_some_and(is_it) {
            bail!(
                "it would replace {table}, which is not first on the search path; \
                 give that full name, or the one to create"
            );
        }
        if let Some(owner) = (self.trickles().iter()).find(|it| is_it(it.public_log())) {
            bail!("it is the log of {}; choose another name", owner.name);
        }
        if policy == OnExisting::TakeOver && known.is_some_and(|it| it.frozen.is_some()) {
            bail!(
                "it is a view with frozen rows, which exist nowhere else; on_existing := 'replace' gives them up"
            );
        }
        session.require_autocommit(&format!("replacing {}", table.name))?;
        if let Some(id) = known.map(|trickle| trickle.id.clone()) {
            self.settle(session)?;
            // A Trickle that has lost its table is removed without it.
            self.amend(&id).0.is_lost = true;
            self.remove(session, &id)?;
        }
        Ok(Some(kind))
    }
}
