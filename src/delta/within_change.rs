//! When facts come or go with their parents, the change to each table holds all that the change to
//! the other can match. A join then need not read the table.

use super::key_filter::KeyFilter;
use super::refresh::{Delta, Refresh};
use crate::cache::Cache;
use crate::collection::Change;
use crate::ir::{Col, Columns, Comparison, Equality, Op, Rel};
use crate::sql::{Query, WEIGHT, all, large, list};

/// Fewer rows are scanned in about the time that the proof takes.
const MANY_ROWS: u64 = 1_000_000;

/// What [`Refresh::has_whole_groups`] found, by the change and its columns. Other views ask the same.
static PROOFS: Cache<(u128, Vec<String>), bool> = Cache::new(1024);

impl Refresh<'_> {
    /// The rows of `rel` that pass `within`.
    pub fn restricted(&mut self, rel: &Rel, within: &KeyFilter) -> Query {
        let rows = self.within_change(rel, within);
        rows.unwrap_or_else(|| self.rows.restricted(rel, within))
    }
    /// The same, if a large table's own change holds all of its rows that do.
    pub fn within_change(&mut self, rel: &Rel, within: &KeyFilter) -> Option<Query> {
        let (queries, mut is_any) = (self.rows, false);
        let rows = queries.restricted_with(rel, within, false, &mut |leaf, keys, is_filtered| {
            (self.added_rows(leaf, keys, is_filtered)).inspect(|_| is_any = true)
        });
        is_any.then_some(rows)
    }

    /// The rows that were added to the source or the groups that `leaf` reads, if no other passes `within`.
    fn added_rows(&mut self, leaf: &Rel, within: &KeyFilter, is_filtered: bool) -> Option<Query> {
        let symbols = &self.rows.plan.symbols;
        let change = match &leaf.op {
            _ if self.size_of(leaf) < large(MANY_ROWS) => return None,
            Op::Scan { source, .. } => Some(
                self.changes.sources[source.0]
                    .as_ref()
                    .filter(|it| !it.has_updates)?,
            ),
            Op::Accumulate { .. } => None,
            _ => return None,
        };
        let flipped = |key: &Equality| {
            let (own, theirs) = (key.near.as_column()?, key.far.as_column()?);
            (key.how == Comparison::Equal && symbols.is_alike(own, theirs)).then(|| Equality {
                near: theirs.into(),
                how: key.how,
                far: own.into(),
            })
        };
        let keys = Vec::from_iter(within.keys.iter().filter_map(flipped));
        let columns = Vec::from_iter(keys.iter().flat_map(|it| it.far.as_column()));
        let wanted = within.rows.as_ref().filter(|_| !keys.is_empty())?;
        let known = match symbols.is_unique(leaf, &Columns::from_iter(columns.clone())) {
            true => Some(true),
            false => PROOFS.get(&proof_key(leaf, change?, &columns)?),
        };
        // A proof reads all of the key, so it is left to a view that would do that anyway.
        let is_updated = self
            .changes
            .sources
            .iter()
            .flatten()
            .any(|it| it.has_updates);
        if !known.unwrap_or(!is_filtered && !is_updated) {
            return None;
        }
        let wanted = wanted.filter(all(keys
            .iter()
            .map(|it| format!("{} IS NOT NULL", it.near))));
        let own = self.delta(leaf)?.rows;
        let changed = KeyFilter {
            rows: Some(own.clone()),
            keys,
            clusters: None,
        };
        if self.has_rows(
            "look for matches outside the change",
            &changed.outside(&wanted),
        ) {
            return None;
        }
        (known.is_some() || self.has_whole_groups(leaf, change?, &columns)?)
            .then(|| own.added().select(list(&leaf.columns)))
    }

    /// Whether no row that `change` left alone has the same `columns` as one that it added or removed.
    fn has_whole_groups(&mut self, scan: &Rel, change: &Change, columns: &[Col]) -> Option<bool> {
        let mut keys = self.delta(scan)?;
        let is_known = all(columns.iter().map(|it| format!("{it} IS NOT NULL")));
        keys.rows = (keys.rows.filter(is_known)).select(format!("{}, {WEIGHT}", list(columns)));
        let keys = self.summed("store the changed keys", &self.typed(columns), &keys.rows);
        let added = keys.summary.added;
        let groups = self.groups_in(&Delta::stored(keys, false)?, columns);
        let rows = self.rows.restricted(scan, &groups).limit(added + 1);
        let found = self.look("count the rows with those keys", &rows.count())?;
        let is_whole = found.count(0) == added;
        PROOFS.insert(proof_key(scan, change, columns)?, is_whole);
        Some(is_whole)
    }
}

fn proof_key(scan: &Rel, change: &Change, columns: &[Col]) -> Option<(u128, Vec<String>)> {
    let Op::Scan { names, .. } = &scan.op else {
        return None;
    };
    let named = names.iter().filter(|(col, _)| columns.contains(col));
    Some((change.identity?, named.map(|it| it.1.clone()).collect()))
}
