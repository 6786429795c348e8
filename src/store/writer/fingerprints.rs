//! A table's fingerprints in memory. They find its diff about twice as fast as a join does.

use crate::collection::{Checksum, Collection, Executor};
use crate::error::Result;
use crate::native::RowSet;
use crate::session::Session;
use crate::sql::{Query, find, names, zset};

pub(super) struct Fingerprints<'a> {
    session: &'a Session,
    table: &'a Collection,
    set: RowSet,
}

impl<'a> Fingerprints<'a> {
    /// Reads the table, and also returns its checksum. There are none for a bag, whose copies would
    /// crowd one slot, or if they do not fit in memory.
    pub fn read(
        session: &'a Session,
        table: &'a Collection,
    ) -> Result<(Option<Self>, Option<Checksum>)> {
        let is_suited = !table.key.is_empty() && find(&table.columns, "rowid").is_none();
        let set = table
            .size
            .filter(|_| is_suited)
            .and_then(|rows| RowSet::new(rows, session.memory_for_fingerprints()));
        let (digest, checksum) = (
            zset::fingerprint(&table.columns),
            "_duckstring_checksum(digest, 1)",
        );
        let scan = match set.as_ref().map(RowSet::handle) {
            None => table
                .rows
                .select(format!("{digest} AS digest"))
                .select(checksum),
            Some(set) => (table
                .rows
                .select(format!("{digest} AS digest, rowid AS slot")))
            .select(sql!(
                "{checksum}, bool_and(_duckstring_row_add({set}, digest, slot))"
            )),
        };
        let checksum = session.ask(&scan)?.map(|row| Checksum::read(&row, 0));
        Ok((
            set.map(|set| Self {
                session,
                table,
                set,
            }),
            checksum,
        ))
    }

    /// The rows of `state` that the table lacks. It must be run once.
    pub fn added(&self, state: &Query) -> Query {
        let (set, columns) = (self.set.handle(), &self.table.columns);
        // As a filter, the call could be pushed below a join in `state`.
        let is_kept = format!(
            "_duckstring_row_take({set}, {})",
            zset::fingerprint(columns)
        );
        let marked = state.select(format!("{}, {is_kept} AS _duckstring_kept", names(columns)));
        marked.filter("NOT _duckstring_kept").weighted(columns, 1)
    }

    /// The rows that the state lacked, if any, once [`Self::added`] has run.
    pub fn removed(&self) -> Option<Query> {
        let left = self.table.rows.filter(format!(
            "_duckstring_row_left({}, rowid)",
            self.set.handle()
        ));
        (self.set.left() > 0 || self.session.is_recording())
            .then(|| left.weighted(&self.table.columns, -1))
    }
}
