//! When facts come or go with their parents, the change to the parents holds all that they match.
//! A join then need not read the parents' table.

use super::key_filter::KeyFilter;
use super::refresh::{Delta, Refresh};
use crate::ir::{Columns, Comparison, Equality, Rel};
use crate::sql::{all, large};

/// Fewer rows are scanned in about the time that the proof takes.
const MANY_ROWS: u64 = 1_000_000;

impl Refresh<'_> {
    /// Whether every row of `input`, old or new, that `keys` pair with one of `facts` is in the stored
    /// change to `input`. That is so if its source's key has changed for each of them.
    pub fn is_within_change(&mut self, input: &Rel, facts: &Delta, keys: &[Equality]) -> bool {
        let (scan, symbols) = (input.core(), &self.rows.plan.symbols);
        if !self.is_scanned_as_is(input) || self.size_of(input) < large(MANY_ROWS) {
            return false;
        }
        // The source's own change still has the rows that a filter leaves out.
        let from_facts = |key: &Equality| {
            let (own, theirs) = (input.origin(key.near.as_column()?)?, key.far.as_column()?);
            let flipped = Equality {
                near: theirs.into(),
                how: key.how,
                far: own.into(),
            };
            (key.how == Comparison::Equal && symbols.is_alike(own, theirs)).then_some(flipped)
        };
        let keys = Vec::from_iter(keys.iter().filter_map(from_facts));
        let is_key = symbols.is_unique(
            scan,
            &Columns::from_iter(keys.iter().flat_map(|it| it.far.as_column())),
        );
        let Some(parents) = is_key.then(|| self.delta(scan)).flatten() else {
            return false;
        };
        let keyed = facts.rows.filter(all(keys
            .iter()
            .map(|it| format!("{} IS NOT NULL", it.near))));
        let changed = KeyFilter {
            rows: Some(parents.rows),
            keys,
            clusters: None,
        };
        !self.has_rows(
            "look for matches outside the change",
            &changed.outside(&keyed),
        )
    }
}
