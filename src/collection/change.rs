//! Stores a Z-set for a collection, and finds out in the same statement what it does to that.

use super::checksum::Checksum;
use super::stats::{Collector, StoredChange, Summary, Totals, Wanted};
use super::step::{Executor, Scratch};
use super::table::Collection;
use crate::error::Result;
use crate::sql::{Column, Query, WEIGHT, all, find, list, names};

/// What is to be found out about a change, beyond its sums.
#[derive(Clone, Copy, Default)]
pub struct Checks {
    /// `updated`, and keys that repeat.
    pub keys: bool,
    /// Whether some rows cancel, which they then do.
    pub netting: bool,
    pub inserts_only: bool,
}

impl Checks {
    pub const KEYS: Self = Self {
        keys: true,
        netting: false,
        inserts_only: false,
    };
}

impl Summary {
    /// Without a look at keys.
    pub fn of(collector: Collector) -> Result<Self> {
        Self::of_totals(&collector.columns, (collector.totals)())
    }

    fn of_totals(columns: &[Column], totals: Totals) -> Result<Self> {
        let [Ok(added), Ok(removed)] = [totals.added, totals.removed].map(i64::try_from) else {
            bail!("the weights add up to more rows than a table can hold");
        };
        Ok(Self {
            added: added as u64,
            removed: removed as u64,
            updated: 0,
            checksum: Checksum(totals.checksum),
            repeats: totals.has_copies,
            column_stats: columns.iter().cloned().zip(totals.column_stats).collect(),
        })
    }
}

impl StoredChange {
    /// Stores the Z-set `rows`, with no more than its sums and what is `wanted`.
    pub fn of(executor: &dyn Executor, rows: &Query, wanted: Wanted) -> Result<Self> {
        let collector = executor.collector(wanted)?;
        let table = executor.scratch(&collector.over(rows))?;
        Ok(Self::new(&table, Summary::of(collector)?))
    }

    fn new(table: &Scratch, summary: Summary) -> Self {
        Self {
            rows: table.query(),
            size: table.rows,
            summary,
            has_slots: false,
        }
    }
}

/// The fastest condition that matches the key of an alias `t` with that of `keys` aliased as `d`.
pub fn key_match(executor: &dyn Executor, keys: &Query, key: &[Column]) -> Result<String> {
    let collector = executor.collector(Wanted::of(key))?;
    let noted = collector.over(&keys.weighted(key, 1));
    executor.ask(&noted.select(sql!("max({WEIGHT})")))?;
    let summary = Summary::of(collector)?;
    Ok(all(key.iter().map(|column| summary.equal(column))))
}

impl Collection {
    /// Stores the Z-set `rows`, which is consolidated unless `checks` asks for netting.
    pub fn store(
        &self,
        executor: &dyn Executor,
        rows: &Query,
        checks: Checks,
    ) -> Result<StoredChange> {
        let collector = executor.collector(self.wanted(checks))?;
        let mut table = executor.scratch(&collector.over(&rows.zset(&self.columns)))?;
        let mut totals = (collector.totals)();
        let may_net = totals.removed > 0 && totals.pairs.is_none_or(|pairs| pairs.may_net);
        let redone = self.recast(executor, &table)?;
        if let Some(rows) = redone.or((checks.netting && may_net).then(|| table.query())) {
            let collector = executor.collector(self.wanted(Checks {
                netting: false,
                ..checks
            }))?;
            table = executor.scratch(&collector.over(&rows.consolidated(&self.columns)))?;
            totals = (collector.totals)();
        }
        let summary = self.summary(executor, &table, totals, checks.keys)?;
        Ok(StoredChange::new(&table, summary))
    }

    pub fn wanted(&self, checks: Checks) -> Wanted {
        let key = self.exact_key().filter(|_| checks.keys);
        Wanted {
            checksum: true,
            pairs: key.or(checks.netting.then(Vec::new)),
            inserts_only: checks.inserts_only,
            ..Wanted::of(&self.columns)
        }
    }

    /// The positions of its key's columns, if it has one whose values are equal in SQL only if they are stored alike.
    pub fn exact_key(&self) -> Option<Vec<usize>> {
        let is_exact = |part: &Column| match part.is_text() {
            true => !self.may_collate,
            false => part.spelling("").is_none(),
        };
        let position = |part| {
            self.columns
                .iter()
                .position(|it| it == part && is_exact(it))
        };
        let key: Vec<_> = self.key.iter().map(position).collect::<Option<_>>()?;
        (!key.is_empty()).then_some(key)
    }

    /// `by_key` finds `updated` and repeated keys, by reading `rows` if the totals do not tell.
    pub fn summary(
        &self,
        executor: &dyn Executor,
        rows: &Query,
        totals: Totals,
        by_key: bool,
    ) -> Result<Summary> {
        let pairs = totals.pairs.filter(|_| self.exact_key().is_some());
        let mut summary = Summary::of_totals(&self.columns, totals)?;
        if !by_key || self.key.is_empty() || summary.added == 0 {
            return Ok(summary);
        }
        let sums =
            sql!("sum(greatest({WEIGHT}, 0)) AS added, sum(greatest(-{WEIGHT}, 0)) AS removed");
        let keys = rows
            .group_by(names(&self.key), sums)
            .select(sql!("sum(least(added, removed)), max(added) > 1"));
        if let Some(pairs) = pairs {
            (summary.updated, summary.repeats) =
                (pairs.updated, summary.repeats || pairs.is_repeated);
        } else if let Some(row) = executor.ask(&keys)? {
            (summary.updated, summary.repeats) = (row.count(0), row.is_true(1));
        }
        Ok(summary)
    }

    /// `change` in the collection's types, on which fingerprints depend, unless it has them.
    fn recast(&self, executor: &dyn Executor, change: &Scratch) -> Result<Option<Query>> {
        if change.rows == 0 {
            return Ok(None);
        }
        let actual = executor.columns_of(change)?;
        let fits = |c: &Column| find(&actual, &c.name).is_none_or(|found| found.has_type_of(c));
        let cast = |c: &Column| match fits(c) {
            true => c.quoted(),
            false => format!("CAST({0} AS {1}) AS {0}", c.quoted(), c.ty),
        };
        let casts = list(self.columns.iter().map(cast));
        Ok((!self.columns.iter().all(fits)).then(|| change.select(format!("{casts}, {WEIGHT}"))))
    }
}
