//! The exact change from a stored table to a complete new state.

use super::change::MEMORY_DIVISOR;
use super::table::{Checksum, Table};
use crate::error::Result;
use crate::native::{RowSet, StatsCollector};
use crate::sql::{WEIGHT, find, list, names, zset};

impl Table<'_> {
    /// The query for it, which evaluates `select` once. Unless `key_is_proven`, a key that it
    /// repeats is repeated among the inserted rows of the result, where applying it will notice.
    pub(super) fn diff(&self, select: &str, key_is_proven: bool) -> String {
        match self.key.is_empty() {
            true => zset::difference(&self.columns, &format!("({select})"), &self.name),
            false => self.keyed_diff(select, key_is_proven),
        }
    }

    /// Reads the fingerprints of a stored table of `rows` rows, and their checksum. `None` for a
    /// bag, whose copies would crowd one slot, or if they do not fit in memory.
    pub(super) fn fingerprints(&self, rows: u64) -> Result<Option<(RowSet, Checksum)>> {
        let budget = self.session.memory_limit() / MEMORY_DIVISOR;
        let is_suited = !self.key.is_empty() && find(&self.columns, "rowid").is_none();
        let Some(set) = is_suited.then(|| RowSet::new(rows, budget)).flatten() else {
            return Ok(None);
        };
        let row = self.session.query_row(&sql!(
            "SELECT _duckstring_checksum(digest, 1), \
             bool_and(_duckstring_row_add({}, digest, slot)) \
             FROM (SELECT {} AS digest, rowid AS slot FROM {})",
            set.handle(),
            self.fingerprint(),
            self.name
        ))?;
        Ok(Some((set, Checksum::read(&row, 0))))
    }

    /// [`Self::diff`] by the table's fingerprints, about twice as fast. `write` is given queries
    /// for the change, of which it must run each once, in order, and say how many rows it had.
    pub(super) fn diff_in_memory(
        &self,
        select: &str,
        set: RowSet,
        collector: &StatsCollector,
        mut write: impl FnMut(&str) -> Result<u64>,
    ) -> Result<u64> {
        let (handle, columns) = (set.handle(), &self.columns);
        let mut write = |rows: &str, weight| {
            write(&collector.over(
                columns,
                &format!("({})", zset::weighted(columns, rows, weight)),
            ))
        };
        // As a filter, the call could be pushed below a join in `select`.
        let marked = format!(
            "(SELECT {}, _duckstring_row_take({handle}, {}) AS _duckstring_kept \
             FROM ({select})) WHERE NOT _duckstring_kept",
            names(columns),
            self.fingerprint()
        );
        let mut rows = write(&marked, 1)?;
        if set.left() > 0 {
            rows += write(
                &format!("{} WHERE _duckstring_row_left({handle}, rowid)", self.name),
                -1,
            )?;
        }
        Ok(rows)
    }

    fn keyed_diff(&self, select: &str, key_is_proven: bool) -> String {
        let (table, columns) = (&self.name, &self.columns);
        let names = names(columns);
        let numbered = || columns.iter().map(|column| column.quoted()).enumerate();
        let both = list(numbered().map(|(i, name)| format!("n.{name} AS n{i}, o.{name} AS o{i}")));
        let side = |side: &str, weight: i64| {
            let values = list(numbered().map(|(i, name)| format!("{side}{i} AS {name}")));
            format!(
                "SELECT {values}, CAST({weight} AS BIGINT) AS {WEIGHT} \
                 FROM (FROM _duckstring_pairs WHERE has_{side})"
            )
        };
        let materialized = if key_is_proven { "" } else { "MATERIALIZED" };
        let diff = format!(
            "WITH _duckstring_new AS {materialized} (SELECT {names} FROM ({select})), \
             _duckstring_pairs AS MATERIALIZED (\
             SELECT {both}, n._duckstring_is AS has_n, o._duckstring_is AS has_o \
             FROM (SELECT {names}, true AS _duckstring_is FROM _duckstring_new) AS n \
             FULL JOIN (SELECT {names}, true AS _duckstring_is FROM {table}) AS o ON {} \
             WHERE n._duckstring_is IS NULL OR o._duckstring_is IS NULL OR NOT ({})) \
             {} UNION ALL {}",
            zset::same_key(&self.key, "n", "o"),
            zset::same_row(columns, "n", "o"),
            side("n", 1),
            side("o", -1),
        );
        if key_is_proven {
            return diff;
        }
        // The counts balance unless a stored key is repeated, and only then is it searched for.
        sql!(
            "{diff} UNION ALL SELECT {names}, 1 FROM _duckstring_new \
             WHERE (SELECT count(has_n) - count(has_o) + (SELECT \
             count(*) FROM {table}) \
             <> (SELECT count(*) FROM _duckstring_new) FROM _duckstring_pairs) \
             QUALIFY count(*) OVER (PARTITION BY {}) > 1",
            crate::sql::names(&self.key),
        )
    }
}
