//! When facts come or go with their parents, the change to each table holds all that the change to
//! the other can match. A join then need not read the table.

use super::key_filter::KeyFilter;
use super::refresh::{Delta, Refresh, with_weight};
use crate::cache::Cache;
use crate::collection::Change;
use crate::ir::{
    Accumulator, Col, Columns, Comparison, Equality, Expr, Op, Rel, SourceId, equalities,
};
use crate::sql::{Query, all, is_all_large, large, list};

/// Fewer rows are scanned in about the time that the proof takes.
const MANY_ROWS: u64 = 1_000_000;

/// What was found out about changes. Other views ask the same.
static WHOLE_GROUPS: Cache<SharedChange, bool> = Cache::new(1024);
static SAME_KEYS: Cache<(SharedChange, SharedChange), bool> = Cache::new(1024);

/// Some columns of a change, in terms that are the same for each view that reads it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct SharedChange(u128, Vec<String>);

impl SharedChange {
    fn of(scan: &Rel, change: &Change, columns: &[Col]) -> Option<Self> {
        let Op::Scan { names, .. } = &scan.op else {
            return None;
        };
        let name = |col: &Col| Some(names.iter().find(|it| it.0 == *col)?.1.clone());
        let names = columns.iter().map(name).collect::<Option<_>>()?;
        Some(Self(change.identity?, names))
    }
}

/// A large table or stage that has changed, and the columns that it is joined on.
struct Keyed {
    leaf: Rel,
    columns: Vec<Col>,
    shared: Option<SharedChange>,
    /// Whether its change is known to hold every row that has one of the change's keys.
    is_proven: bool,
    /// The source and the names of the columns, if the proof pays for this view alone.
    own_check: Option<(SourceId, Vec<String>)>,
}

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
            let rows = self.added_rows(leaf, keys, is_filtered);
            (rows.or_else(|| self.added_groups(leaf, keys))).inspect(|_| is_any = true)
        });
        is_any.then_some(rows)
    }

    /// Whether both only map and filter a large table, and the rows of each change match none but
    /// those of the other.
    pub fn match_only_each_other(&mut self, [a, b]: [&Rel; 2], conditions: &[Expr]) -> bool {
        if !self.is_scanned_as_is(a) || !self.is_scanned_as_is(b) {
            return false;
        }
        let keys = equalities(conditions, &a.columns, &b.columns);
        let origins = keys.iter().filter_map(|key| {
            let (near, far) = self.plain_columns(key)?;
            Some((a.origin(near)?, b.origin(far)?))
        });
        let (of_a, of_b): (Vec<_>, Vec<_>) = origins.unzip();
        let keyed = |input: &Rel, columns| self.keyed(input.core(), columns, input.is_filtered());
        let (Some(a), Some(b)) = (keyed(a, of_a), keyed(b, of_b)) else {
            return false;
        };
        self.have_same_keys(&a, &b) == Some(true) && self.is_whole(&a) && self.is_whole(&b)
    }

    /// The rows that were added to the source or the groups that `leaf` reads, if no other passes `within`.
    fn added_rows(&mut self, leaf: &Rel, within: &KeyFilter, is_filtered: bool) -> Option<Query> {
        let keys = within.keys.iter().filter_map(|key| self.plain_columns(key));
        let (columns, theirs): (Vec<_>, Vec<_>) = keys.unzip();
        let keyed = self.keyed(leaf, columns, is_filtered)?;
        let (wanted, own) = (within.rows.as_ref()?, self.delta(leaf)?.rows);
        let unmatched = unmatched((wanted, &theirs), (&own, &keyed.columns));
        (!self.has_rows("look for matches outside the change", &unmatched) && self.is_whole(&keyed))
            .then(|| own.added().select(list(&leaf.columns)))
    }

    /// The groups of a large stage that pass `within`, if all their rows were just added to its
    /// table. Unlike the stage's own change, this also tells which keys have no group.
    fn added_groups(&mut self, leaf: &Rel, within: &KeyFilter) -> Option<Query> {
        let (queries, op) = (self.rows, &leaf.op);
        let Op::Accumulate { accumulators, .. } = op else {
            return None;
        };
        // Any other could come out differently from the stored value.
        let is_exact = |(_, it): &(Col, Accumulator)| {
            matches!(
                it,
                Accumulator::Rows | Accumulator::Count(_) | Accumulator::Sum(_)
            )
        };
        let has_spellings = |key: &Col| queries.plan.symbols.has_spellings(*key);
        if !accumulators.iter().all(is_exact)
            || op.keys().iter().any(has_spellings)
            || op.mask().is_some()
            || self.size_of(leaf) < large(MANY_ROWS)
            || !self.is_scanned_as_is(leaf.input())
        {
            return None;
        }
        let key = |near: &Expr| near.as_column().filter(|it| op.keys().contains(it));
        let groups = within.moved(|near| key(near).map(Expr::from));
        // The table is larger than the stage, so a proof does not pay for this alone.
        let (is_filtered, mut is_added) = (!is_all_large(), false);
        let mut added = |scan: &Rel, keys: &KeyFilter, is_filtered| {
            (self.added_rows(scan, keys, is_filtered)).inspect(|_| is_added = true)
        };
        let rows = queries.restricted_with(leaf.input(), &groups, is_filtered, &mut added);
        let stage = queries.plan.stage_of(leaf).filter(|_| is_added)?;
        self.step("take the new groups from the change", |_| Ok(((), None)))?;
        Some(queries.of_stage(stage, &rows).select(list(&leaf.columns)))
    }

    /// The near and far side, if they are columns in which a value equals no other.
    fn plain_columns(&self, key: &Equality) -> Option<(Col, Col)> {
        let (near, far) = (key.near.as_column()?, key.far.as_column()?);
        (key.how == Comparison::Equal && self.rows.plan.symbols.is_alike(near, far))
            .then_some((near, far))
    }

    /// None if the change to `leaf` does not hold whole groups, or it is not worth finding out.
    fn keyed(&self, leaf: &Rel, columns: Vec<Col>, is_filtered: bool) -> Option<Keyed> {
        let changes = &self.changes.sources;
        let change = match &leaf.op {
            _ if columns.is_empty() || self.size_of(leaf) < large(MANY_ROWS) => return None,
            Op::Scan { source, .. } => {
                Some(changes[source.0].as_ref().filter(|it| !it.has_updates)?)
            }
            Op::Accumulate { .. } => None,
            _ => return None,
        };
        let shared = change.and_then(|it| SharedChange::of(leaf, it, &columns));
        let key = Columns::from_iter(columns.clone());
        let is_unique = self.rows.plan.symbols.is_unique(leaf, &key);
        let known = match is_unique {
            true => Some(true),
            false => WHOLE_GROUPS.get(shared.as_ref()?),
        };
        let check = match (&leaf.op, &shared) {
            (Op::Scan { source, .. }, Some(it)) if !is_unique => Some((*source, it.1.clone())),
            _ => None,
        };
        // A proof reads all of the key, so it is made only if some view would do that anyway.
        let pays = !is_filtered && !changes.iter().flatten().any(|it| it.has_updates);
        let is_due = (check.as_ref()).is_some_and(|it| self.hints.checked_keys.contains(it));
        known.unwrap_or(pays || is_due).then(|| Keyed {
            leaf: leaf.clone(),
            columns,
            shared,
            is_proven: known.is_some(),
            own_check: check.filter(|_| pays),
        })
    }

    fn have_same_keys(&mut self, a: &Keyed, b: &Keyed) -> Option<bool> {
        let pair = a.shared.clone().zip(b.shared.clone());
        let pair = pair.map(|(a, b)| if a < b { (a, b) } else { (b, a) });
        if let Some(known) = pair.as_ref().and_then(|it| SAME_KEYS.get(it)) {
            return Some(known);
        }
        let rows = [self.delta(&a.leaf)?.rows, self.delta(&b.leaf)?.rows];
        let (a, b) = ((&rows[0], &a.columns[..]), (&rows[1], &b.columns[..]));
        let lone = Query::union_all([unmatched(a, b), unmatched(b, a)].map(|it| it.select(1)));
        let found = self.look("compare the keys of the changes", &lone.limit(1).count())?;
        let is_same = found.count(0) == 0;
        if let Some(pair) = pair {
            SAME_KEYS.insert(pair, is_same);
        }
        Some(is_same)
    }

    fn is_whole(&mut self, keyed: &Keyed) -> bool {
        let is_whole = keyed.is_proven || self.has_whole_groups(keyed) == Some(true);
        let check = keyed.own_check.clone().filter(|_| is_whole);
        self.notes.checked_keys.extend(check);
        is_whole
    }

    /// Whether no row that the change left alone has the same key as one that it added or removed.
    fn has_whole_groups(&mut self, keyed: &Keyed) -> Option<bool> {
        let (scan, columns) = (&keyed.leaf, &keyed.columns);
        let keys = without_nulls(&self.delta(scan)?.rows, columns).select(with_weight(columns));
        let keys = self.summed("store the changed keys", &self.typed(columns), &keys);
        let added = keys.summary.added;
        let groups = self.groups_in(&Delta::stored(keys, false)?, columns);
        let rows = self.rows.restricted(scan, &groups).limit(added + 1);
        let found = self.look("count the rows with those keys", &rows.count())?;
        let is_whole = found.count(0) == added;
        WHOLE_GROUPS.insert(keyed.shared.clone()?, is_whole);
        Some(is_whole)
    }
}

fn without_nulls(rows: &Query, columns: &[Col]) -> Query {
    rows.filter(all(columns.iter().map(|it| format!("{it} IS NOT NULL"))))
}

/// Those of `rows` whose key could have a match, and has none among `others`.
fn unmatched((rows, key): (&Query, &[Col]), (others, theirs): (&Query, &[Col])) -> Query {
    let equal = |(near, far): (&Col, &Col)| Equality {
        near: (*near).into(),
        how: Comparison::Equal,
        far: (*far).into(),
    };
    let matched = KeyFilter {
        rows: Some(others.clone()),
        keys: key.iter().zip(theirs).map(equal).collect(),
        clusters: None,
    };
    matched.outside(&without_nulls(rows, key))
}
