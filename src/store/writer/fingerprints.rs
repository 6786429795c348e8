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
        let size = table.size.filter(|_| is_suited);
        let set = size.and_then(|rows| RowSet::new(rows, session.memory_for_fingerprints()));
        let mut items = format!("{} AS digest", zset::fingerprint(&table.columns));
        let mut sums = "_duckstring_checksum(digest, 1)".to_string();
        if let Some(set) = set.as_ref().map(RowSet::handle) {
            items += ", rowid AS slot";
            sums += &sql!(", bool_and(_duckstring_row_add({set}, digest, slot))");
        }
        let row = session.ask(&table.rows.select(items).select(sums))?;
        let found = set.map(|set| Self {
            session,
            table,
            set,
        });
        Ok((found, row.map(|row| Checksum::read(&row, 0))))
    }

    /// The rows of `state` that the table lacks. It must be run once.
    pub fn added(&self, state: &Query) -> Query {
        let (set, columns) = (self.set.handle(), &self.table.columns);
        // As a filter, the call could be pushed below a join in `state`.
        let fingerprint = zset::fingerprint(columns);
        let is_kept = format!("_duckstring_row_take({set}, {fingerprint})");
        let marked = state.select(format!("{}, {is_kept} AS _duckstring_kept", names(columns)));
        marked.filter("NOT _duckstring_kept").weighted(columns, 1)
    }

    /// The rows that the state lacked, if any, once [`Self::added`] has run.
    pub fn removed(&self) -> Option<Query> {
        let is_left = format!("_duckstring_row_left({}, rowid)", self.set.handle());
        let left = self.table.rows.filter(is_left);
        (self.set.left() > 0 || self.session.is_recording())
            .then(|| left.weighted(&self.table.columns, -1))
    }
}
