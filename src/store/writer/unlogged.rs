//! A view with `changelog := false`. Its log holds only the last run's change, and what the views of
//! its database have yet to read.

use super::Writer;
use crate::collection::{Position, expect_rows};
use crate::error::Result;
use crate::sql::{FRESHNESS, Query, SEQUENCE, large};
use crate::store::{Mode, Trickle};

/// A table of fewer rows is compared and changed in place for little more than it is replaced.
pub(super) const WORTH_REPLACING: u64 = 100_000;
const UNLOGGED: &str = "it keeps no changelog";

impl Trickle {
    /// Fails unless it has a history to show.
    pub fn refuse_unlogged(&self) -> Result<()> {
        if self.is_unlogged {
            bail!(
                "{} keeps no history, only its last change; define it with changelog := true",
                self.name
            );
        }
        Ok(())
    }
}

impl Writer<'_> {
    /// Whether a whole new state is written with no look at what differs.
    pub(super) fn overwrites(&self) -> bool {
        let is_read = || !self.catalog.dependants(&self.trickle.id).is_empty();
        self.trickle.is_unlogged
            && self.trickle.frozen.is_none()
            && self.trickle.rows > large(WORTH_REPLACING)
            && !(self.spec.may_change_little && is_read())
    }

    pub(super) fn overwrite(&mut self, state: &Query) -> Result<()> {
        let written = self.trickle.refill(self.session, state)?;
        self.key_in_doubt = !self.spec.key_is_proven;
        self.settle_key()?;
        self.measure()?;
        let trickle = &mut self.trickle;
        expect_rows(&trickle.table(), trickle.rows, written)?;
        if trickle.progress.earliest() < trickle.progress.sequence {
            self.session.execute(trickle.log().delete(true))?;
        }
        (trickle.progress.changed_f, trickle.floor_f, trickle.trimmed) =
            (trickle.f, trickle.f, false);
        trickle.progress.sever(UNLOGGED);
        self.counts.is_unknown = true;
        Ok(())
    }

    /// Ends the history when the view stops keeping one.
    pub(super) fn take_logging(&mut self) -> Result<()> {
        let was_logged = !std::mem::replace(&mut self.trickle.is_unlogged, !self.spec.is_logged);
        match was_logged && !self.is_new() {
            true => self.forget_until(&self.trickle.position()),
            false => Ok(()),
        }
    }

    /// Ends the history at `last`, unless one is kept.
    pub(super) fn forget_until(&mut self, last: &Position) -> Result<()> {
        if !self.trickle.is_unlogged || self.trickle.mode != Mode::Merge {
            return Ok(());
        }
        let (now, readers) = (
            self.trickle.position(),
            self.catalog.dependants(&self.trickle.id),
        );
        let read = readers.into_iter().flat_map(Trickle::sources);
        let read = read.filter_map(|it| it.position_in(&now.id));
        let near = read.filter(|then| now.touched_since(then) <= now.rows);
        let read = near.map(|it| it.sequence).fold(last.sequence, u64::min);
        let trickle = &mut self.trickle;
        // A replay is part of the last run's change.
        if last.f > trickle.floor_f && (last.f < trickle.f || *last == now) {
            (trickle.floor_f, trickle.trimmed) = (last.f, false);
        }
        if read > trickle.progress.earliest() || *last == now {
            let is_spent = format!(
                "{SEQUENCE} <= {read} AND {FRESHNESS} <= {}",
                trickle.floor_f.sql()
            );
            self.session.execute(trickle.log().delete(is_spent))?;
            trickle.progress.bar(read, UNLOGGED);
        }
        Ok(())
    }
}
