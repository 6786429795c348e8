//! A table's fingerprints in memory. They find its diff several times as fast as a join does.

use crate::collection::{Checksum, Collection, Executor, Summary};
use crate::error::Result;
use crate::native::RowSet;
use crate::session::Session;
use crate::sql::{Query, find, names};

pub(super) struct Fingerprints<'a> {
    table: &'a Collection,
    set: RowSet,
    /// Whether [`Self::summary`] is all that there is to know of a change.
    pub is_complete: bool,
    is_recording: bool,
}

impl<'a> Fingerprints<'a> {
    /// Reads the table, and also returns its checksum. There are none if they do not fit in memory,
    /// or if a row has very many copies. `is_unique` says whether its rows keep its key.
    pub fn read(
        session: &Session,
        table: &'a Collection,
        is_unique: bool,
    ) -> Result<(Option<Self>, Option<Checksum>)> {
        let key = table
            .exact_key()
            .filter(|_| is_unique && table.key_is_proven);
        let (is_complete, is_recording) = (
            key.is_some() || table.key.is_empty(),
            session.is_recording(),
        );
        let size = table
            .size
            .filter(|_| find(&table.columns, "rowid").is_none());
        let budget = session.memory_for_fingerprints();
        let Some(set) = size.and_then(|rows| RowSet::new(rows, key.unwrap_or_default(), budget))
        else {
            let (_, checksum) = session.measure(&table.rows, &table.columns)?;
            return Ok((None, (!is_recording).then_some(checksum)));
        };
        let (handle, names) = (set.handle(), names(&table.columns));
        session.ask(&(table.rows).select(sql!(
            "bool_and(_duckstring_row_add({handle}, rowid, {names}))"
        )))?;
        let checksum = (!is_recording).then(|| set.checksum());
        let found = Self {
            table,
            set,
            is_complete,
            is_recording,
        };
        Ok((Some(found).filter(|it| !it.set.is_crowded()), checksum))
    }

    /// The rows of `state` that the table lacks. It must be run once.
    pub fn added(&self, state: &Query) -> Query {
        let (set, names) = (self.set.handle(), names(&self.table.columns));
        // As a filter, the call could be pushed below a join in `state`.
        let is_kept = format!("_duckstring_row_take({set}, {names}) AS _duckstring_kept");
        let marked = state.select(format!("{names}, {is_kept}"));
        marked
            .filter("NOT _duckstring_kept")
            .weighted(&self.table.columns, 1)
    }

    /// This and what follows tell what the state lacked, once [`Self::added`] has run.
    pub fn summary(&self) -> Summary {
        match self.is_recording {
            true => Summary {
                added: 1,
                removed: 1,
                updated: 1,
                ..Summary::default()
            },
            false => self.set.summary(),
        }
    }

    pub fn has_copies(&self) -> bool {
        self.set.has_copies()
    }

    /// A condition on the table's rows.
    pub fn is_removed(&self) -> String {
        format!("_duckstring_row_left({}, rowid)", self.set.handle())
    }

    pub fn removed(&self) -> Query {
        let columns = &self.table.columns;
        let rows = self
            .table
            .rows
            .filter(self.is_removed())
            .weighted(columns, -1);
        match self.set.has_copies() {
            true => rows.consolidated(columns),
            false => rows,
        }
    }
}
