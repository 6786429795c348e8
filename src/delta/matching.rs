//! Outer, semi, anti and ASOF joins, and subqueries. Each treats left rows one by one, so with
//! `K` the keys of `δR`:
//!
//! `δ op(L, R) = op(δL outside K, R') + op(L' | K, R') − op(L | K, R)`
//!
//! A full join is a left join plus the anti join from the right.

use super::key_filter::KeyFilter;
use super::operators::Matching;
use super::refresh::{Delta, Refresh, with_weight};
use crate::ir::{Col, Expr, MatchKind, Rel, equalities};
use crate::sql::{Column, ColumnStats, Query, WEIGHT, all, list};

#[derive(Clone, Copy)]
struct Side<'a> {
    rel: &'a Rel,
    change: Option<&'a Delta>,
}

/// `K`: the left rows that have a changed key, and lie in the range that the change reaches.
struct Reached {
    keys: KeyFilter,
    range: Option<String>,
}

impl Reached {
    fn ranged(&self, rows: Query) -> Query {
        self.range
            .iter()
            .fold(rows, |rows, range| rows.filter(range))
    }

    fn inside(&self, rows: &Query) -> Query {
        self.ranged(self.keys.inside(rows))
    }

    fn outside(&self, rows: &Query) -> Query {
        let Some(range) = &self.range else {
            return self.keys.outside(rows);
        };
        let beyond = self
            .keys
            .inside(rows)
            .filter(format!("({range}) IS NOT TRUE"));
        Query::union_all([self.keys.outside(rows), beyond])
    }
}

impl Refresh<'_> {
    pub fn matching(&mut self, rel: &Rel, kind: &MatchKind, conditions: &[Expr]) -> Option<Delta> {
        let symbols = &self.rows.plan.symbols;
        let known = rel.input().columns.iter().copied().collect();
        // With at most one match for each left row, it is an inner join, which costs less.
        if *kind == MatchKind::Semi && symbols.is_unique_join(&rel.inputs[1..], conditions, &known)
        {
            return self.unique_semi_join(rel, conditions);
        }
        let changes = [0, 1].map(|at| self.stored_delta(&rel.inputs[at]));
        let [left, right] = [0, 1].map(|at| Side {
            rel: &rel.inputs[at],
            change: changes[at].as_ref(),
        });
        let columns = list(&rel.columns);
        if *kind != MatchKind::Full {
            return self.per_left_row(kind, left, right, conditions, (&rel.columns, &columns));
        }
        let padded = list(rel.columns.iter().map(
            |col: &Col| match left.rel.columns.contains(col) {
                true => format!("{} AS {col}", symbols.cast("NULL", *col)),
                false => col.to_string(),
            },
        ));
        let matched = self.per_left_row(
            &MatchKind::Left,
            left,
            right,
            conditions,
            (&rel.columns, &columns),
        );
        let unmatched = self.per_left_row(
            &MatchKind::Anti,
            right,
            left,
            conditions,
            (&rel.columns, &padded),
        );
        self.united(rel, &Vec::from_iter(matched.into_iter().chain(unmatched)))
    }

    fn per_left_row(
        &mut self,
        kind: &MatchKind,
        left: Side,
        right: Side,
        conditions: &[Expr],
        (outputs, columns): (&[Col], &str),
    ) -> Option<Delta> {
        let matching = Matching {
            symbols: &self.rows.plan.symbols,
            kind,
            conditions,
            left: left.rel,
            right: right.rel,
        };
        let partners_of = |rules: &mut Self, change: &Delta| {
            let keys = equalities(conditions, &right.rel.columns, &left.rel.columns);
            let keys = rules.key_filter(change, keys);
            let partners = rules.restricted(right.rel, &keys);
            let sides = [left.rel, right.rel];
            let nearest = matches!(kind, MatchKind::Asof { .. })
                .then(|| rules.nearest(sides, conditions, change, right.change, &partners));
            nearest.flatten().unwrap_or(partners)
        };
        let weighted = format!("{columns}, {WEIGHT}");
        let Some(right_change) = right.change else {
            let change = left.change?;
            let rows = matching.query(&weighted, &change.rows, &partners_of(self, change));
            return Some(Delta::new(rows, change.inserts_only));
        };

        let keys = equalities(conditions, &left.rel.columns, &right.rel.columns);
        let keys = self.key_filter(right_change, keys);
        // What a match gives, or picks a row by, tells the right rows apart.
        let mut shown = right.rel.columns.clone();
        shown.retain(|col| match kind {
            MatchKind::Left => outputs.contains(col),
            MatchKind::Single(_) | MatchKind::Asof { .. } => true,
            _ => false,
        });
        let tests = Vec::from_iter(conditions);
        let reached = self.within_reach(left.rel, right_change, &right.rel.columns, &tests, &shown);
        let keys = Reached {
            keys,
            range: (!reached.is_empty()).then(|| all(reached)),
        };
        let typed = self.typed(&left.rel.columns);
        let touched = keys.ranged(self.restricted(left.rel, &keys.keys));
        let touched = Delta::new(touched.weighted(&typed, 1), true);
        let touched = self.shared("find the rows whose matches changed", &typed, touched);
        let (new_left, old_left, any_left) = self.left_rows(left, touched, &keys)?;
        let typed = self.typed(&right.rel.columns);
        let partners = partners_of(self, &any_left);
        let new_right = self.shared_rows("find their matches", partners);
        let old_right = [
            new_right.weighted(&typed, 1),
            right_change.rows.negated(&typed),
        ];
        let old_right = Query::sum(&typed, old_right).expanded(&typed);
        let new = matching.query(&weighted, &new_left, &new_right);
        let old = matching.query(&format!("{columns}, -{WEIGHT}"), &old_left, &old_right);
        Some(Delta::new(Query::union_all([new, old]), false))
    }

    /// The weighted left rows to join to the new right side, those to join to the old, and both.
    fn left_rows(
        &self,
        left: Side,
        touched: Option<Delta>,
        keys: &Reached,
    ) -> Option<(Query, Query, Delta)> {
        let Some(change) = left.change else {
            return touched.map(|it| (it.rows.clone(), it.rows.clone(), it));
        };
        let typed = self.typed(&left.rel.columns);
        let columns = with_weight(&left.rel.columns);
        let plus = |rows: Query| {
            Query::union_all(
                touched
                    .iter()
                    .map(|it| it.rows.select(&columns))
                    .chain([rows]),
            )
        };
        let old = plus(keys.inside(&change.rows).negated(&typed)).consolidated(&typed);
        let parts = || touched.iter().chain([change]);
        let united = |(column, _): &(Column, ColumnStats)| {
            let of = |part: &'_ Delta| {
                Some((
                    part.stats.iter().find(|it| it.0 == *column)?.1.clone(),
                    part.size?,
                ))
            };
            let parts: Option<Vec<_>> = parts().map(of).collect();
            Some((column.clone(), ColumnStats::united(parts?)))
        };
        let both = Delta {
            rows: plus(change.rows.select(&columns)),
            inserts_only: false,
            size: parts().map(|it| it.size).sum(),
            stats: change.stats.iter().filter_map(united).collect(),
        };
        Some((plus(keys.outside(&change.rows).select(&columns)), old, both))
    }
}
