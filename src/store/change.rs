//! Stores a Z-set for a table, and finds out in the same statement what it does to that table.

use super::table::{Checksum, Table};
use crate::error::{Result, bail};
use crate::native::{StatsCollector, Totals, Wanted};
use crate::session::Scratch;
use crate::sql::{Column, ColumnStats, WEIGHT, find, list, names, zset};

/// Fingerprints are held outside DuckDB's buffer manager, in at most this part of `memory_limit`.
pub(super) const MEMORY_DIVISOR: u64 = 4;

/// A Z-set in a temp table, with exactly its table's types. No row that it retracts occurs twice.
#[derive(Clone, Debug)]
pub struct StoredChange {
    pub table: Scratch,
    pub summary: Summary,
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The sums of the positive and of the negative weights.
    pub(super) added: u64,
    pub(super) removed: u64,
    /// Keys that are both added and removed.
    pub(super) updated: u64,
    pub(super) checksum: Checksum,
    /// Whether a row has a weight above 1, or a key is added more than once.
    pub(super) repeats: bool,
    /// One for each of the table's columns.
    pub column_stats: Vec<ColumnStats>,
}

impl Summary {
    pub(super) fn of_new_rows((added, checksum): (u64, Checksum)) -> Self {
        Self {
            added,
            checksum,
            ..Self::default()
        }
    }
}

/// What is to be found out about a change, beyond its sums.
#[derive(Clone, Copy)]
pub(super) struct Checks {
    /// `updated`, and keys that repeat.
    pub keys: bool,
    /// Whether some rows cancel, which they then do.
    pub netting: bool,
}

impl Checks {
    pub fn of_keys(keys: bool) -> Self {
        Self {
            keys,
            netting: false,
        }
    }
}

impl Table<'_> {
    /// Stores the Z-set `select` under `name`, which is a name for a scratch table.
    pub(super) fn store_change(
        &self,
        name: String,
        select: &str,
        checks: Checks,
    ) -> Result<StoredChange> {
        let collector = self.collector(checks)?;
        let rows = collector.over(&self.columns, &format!("({select})"));
        self.settled(self.session.scratch_as(name, &rows)?, collector, checks)
    }

    /// [`Self::store_change`] for a consolidated Z-set that has the table's types.
    pub(super) fn store_as_is(
        &self,
        name: String,
        select: &str,
        by_key: bool,
    ) -> Result<StoredChange> {
        let collector = self.collector(Checks::of_keys(by_key))?;
        let rows = collector.over(&self.columns, &format!("({select})"));
        let table = self.session.scratch_as(name, &rows)?;
        let summary = self.summary(&table.name, collector.totals(), by_key)?;
        Ok(StoredChange { table, summary })
    }

    /// The change in `table`, all of whose rows have passed through `collector`.
    fn settled(
        &self,
        table: Scratch,
        collector: StatsCollector,
        checks: Checks,
    ) -> Result<StoredChange> {
        let totals = collector.totals();
        let may_net = totals.removed > 0 && totals.pairs.is_none_or(|pairs| pairs.may_net);
        let rows = match self.recast(&table)? {
            Some(rows) => rows,
            None if checks.netting && may_net => table.name,
            None => {
                let summary = self.summary(&table.name, totals, checks.keys)?;
                return Ok(StoredChange { table, summary });
            }
        };
        let net = zset::consolidate(&self.columns, &rows);
        self.store_as_is(self.session.scratch_prefix(), &net, checks.keys)
    }

    /// A consolidated Z-set that is already stored.
    pub(super) fn adopt_change(&self, table: &Scratch, by_key: bool) -> Result<StoredChange> {
        let checks = Checks::of_keys(by_key);
        self.settled(table.clone(), self.read(&table.name, checks)?, checks)
    }

    /// `relation` has exactly the table's types. `by_key` finds `updated` and repeated keys.
    pub(super) fn summarize(&self, relation: &str, by_key: bool) -> Result<Summary> {
        let collector = self.read(relation, Checks::of_keys(by_key))?;
        self.summary(relation, collector.totals(), by_key)
    }

    fn read(&self, relation: &str, checks: Checks) -> Result<StatsCollector> {
        let collector = self.collector(checks)?;
        let rows = collector.over(&self.columns, relation);
        self.session
            .query(&sql!("SELECT max({WEIGHT}) FROM ({rows})"))?;
        Ok(collector)
    }

    pub(super) fn collector(&self, checks: Checks) -> Result<StatsCollector> {
        let by_key = checks.keys && self.has_exact_key();
        let key = self.key.iter().filter(|_| by_key);
        let key = key.filter_map(|part| self.columns.iter().position(|it| it == part));
        let budget = self.session.memory_limit() / MEMORY_DIVISOR;
        let wanted = Wanted {
            ranges: self.session.needs_ranges(),
            checksum: true,
            pairs: (by_key || checks.netting).then(|| (key.collect(), budget)),
        };
        StatsCollector::new(&self.columns, wanted)
    }

    /// Whether it has a key whose values are equal in SQL only if they are stored alike.
    fn has_exact_key(&self) -> bool {
        let is_exact = |part: &Column| match part.is_text() {
            true => !self.may_collate,
            false => part.spelling("").is_none(),
        };
        !self.key.is_empty() && self.key.iter().all(is_exact)
    }

    pub(super) fn summary(&self, relation: &str, totals: Totals, by_key: bool) -> Result<Summary> {
        let [Ok(added), Ok(removed)] = [totals.added, totals.removed].map(i64::try_from) else {
            bail!("the weights add up to more rows than a table can hold");
        };
        let (updated, repeats) = match totals.pairs {
            _ if !by_key || self.key.is_empty() || added == 0 => (0, false),
            Some(pairs) if self.has_exact_key() => (pairs.updated, pairs.is_repeated),
            _ => {
                let row = self.session.query_row(&sql!(
                    "SELECT sum(least(added, removed)), \
                     max(added) > 1 FROM (\
                     SELECT sum(greatest({WEIGHT}, 0)), \
                     sum(greatest(-{WEIGHT}, 0)) \
                     FROM {relation} GROUP BY {}) AS keys(added, removed)",
                    names(&self.key)
                ))?;
                (row.count(0), row.bool(1) == Some(true))
            }
        };
        Ok(Summary {
            added: added as u64,
            removed: removed as u64,
            updated,
            checksum: Checksum(totals.checksum),
            repeats: repeats || totals.has_copies,
            column_stats: totals.column_stats,
        })
    }

    /// `change` in the table's types, on which fingerprints depend, unless it has them.
    fn recast(&self, change: &Scratch) -> Result<Option<String>> {
        if change.rows == 0 {
            return Ok(None);
        }
        let actual = self.session.columns(&change.table())?;
        let fits = |c: &Column| find(&actual, &c.name).is_some_and(|found| found.has_type_of(c));
        let cast = |c: &Column| match fits(c) {
            true => c.quoted(),
            false => format!("CAST({0} AS {1}) AS {0}", c.quoted(), c.ty),
        };
        let casts = list(self.columns.iter().map(cast));
        let rows = format!("(SELECT {casts}, {WEIGHT} FROM {})", change.name);
        Ok((!self.columns.iter().all(fits)).then_some(rows))
    }
}
