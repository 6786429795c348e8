//! Brings a database's objects in line with its records after an upgrade, an import or a rename.
//! The first write does this, in its own transaction.

use super::identity::{mark, marked_tables};
use super::import::seal;
use super::{Health, Mode, Trickle};
use crate::collection::{Executor, Scratch};
use crate::error::Result;
use crate::session::{RelationKind, Session};
use crate::sql::TableName;

/// Writes what earlier formats lack and what an export leaves out.
pub(super) fn upgrade(session: &Session, database: &str, trickles: &[Trickle]) -> Result<()> {
    seal(session, database)?;
    let (marked, _) = marked_tables(session, database)?;
    for trickle in trickles.iter().filter(|trickle| !trickle.is_lost) {
        trickle.mark_table(session)?;
        let (droplog, owner) = (trickle.as_formerly().droplog(), trickle.droplog_owner());
        if trickle.mode == Mode::Append && marked.iter().all(|it| it.owner != owner) {
            for log in [droplog, trickle.droplog()] {
                if session.shape(&log)?.is_some_and(|shape| !shape.is_marked) {
                    mark(session, &log, &owner)?;
                    break;
                }
            }
        }
        if trickle.former_name.is_none() && trickle.check(session)? == Health::Intact {
            trickle.create_readers(session, true)?;
        }
    }
    Ok(())
}

impl Trickle {
    fn as_formerly(&self) -> Self {
        let mut former = self.clone();
        former.name = self.former_name.clone().unwrap_or(former.name);
        former
    }

    /// Frees the names of a renamed Trickle's companions, which the user may have renamed too.
    /// Returns the rows of its droplog.
    pub(super) fn take_down_companions(&self, session: &Session) -> Result<Option<Scratch>> {
        let former = self.as_formerly();
        former.drop_window_macro(session)?;
        if self.mode == Mode::Merge {
            for view in [former.public_log(), self.public_log()] {
                if is_changelog(session, &view)? {
                    session.drop_relation(&view)?;
                }
            }
            return Ok(None);
        }
        let (marked, _) = marked_tables(session, &self.database)?;
        let Some(droplog) = marked.iter().find(|it| it.owner == self.droplog_owner()) else {
            return Ok(None);
        };
        let rows = session.scratch(&droplog.table.rows())?;
        session.drop_relation(&droplog.table)?;
        Ok(Some(rows))
    }

    pub(super) fn put_up_companions(
        &self,
        session: &Session,
        drops: Option<Scratch>,
    ) -> Result<()> {
        self.refuse_taken_companion(session)?;
        if let Some(rows) = drops {
            self.fill_log(session, &self.droplog(), &rows)?;
        }
        // The next run of an altered table makes its readers.
        match self.check(session)? {
            Health::Intact => self.create_readers(session, false),
            _ => Ok(()),
        }
    }
}

fn is_changelog(session: &Session, view: &TableName) -> Result<bool> {
    let its = session.listing_of("view", view)?;
    let found = sql!("duckdb_views() WHERE contains(sql, '_duckstring.log_') AND {its}");
    Ok(session.kind_of(view)? == Some(RelationKind::View) && session.has_rows(found)?)
}
