//! Outer, semi, anti and ASOF joins, and subqueries. Each treats left rows one by one, so with
//! `K` the keys of `δR`:
//!
//! `δ op(L, R) = op(δL outside K, R') + op(L' | K, R') − op(L | K, R)`
//!
//! A full join is a left join plus the anti join from the right.

use super::key_filter::KeyFilter;
use super::operators::Matching;
use super::rules::{Delta, StatsByColumn, StepBuilder, with_weight};
use super::select::{select, union_all};
use crate::ir::{Col, Expr, MatchKind, Rel, equalities};
use crate::sql::{Column, ColumnStats, WEIGHT, list, zset};

#[derive(Clone, Copy)]
struct Side<'a> {
    rel: &'a Rel,
    change: Option<&'a Delta>,
}

impl StepBuilder<'_> {
    pub fn matching(&mut self, rel: &Rel, kind: &MatchKind, conditions: &[Expr]) -> Option<Delta> {
        let (symbols, known) = (
            &self.rows.plan.symbols,
            rel.input().columns.iter().copied().collect(),
        );
        // With at most one match for each left row, it is an inner join, which costs less.
        if *kind == MatchKind::Semi && symbols.is_unique_join(&rel.inputs[1..], conditions, &known)
        {
            return self.join(rel, conditions);
        }
        let changes = [0, 1].map(|at| self.stored_delta(&rel.inputs[at]));
        let [left, right] = [0, 1].map(|at| Side {
            rel: &rel.inputs[at],
            change: changes[at].as_ref(),
        });
        let columns = list(&rel.columns);
        if *kind != MatchKind::Full {
            return self.per_left_row(kind, left, right, conditions, &columns);
        }
        let padded = list(rel.columns.iter().map(
            |col: &Col| match left.rel.columns.contains(col) {
                true => format!("{} AS {col}", symbols.cast("NULL", *col)),
                false => col.to_string(),
            },
        ));
        let matched = self.per_left_row(&MatchKind::Left, left, right, conditions, &columns);
        let unmatched = self.per_left_row(&MatchKind::Anti, right, left, conditions, &padded);
        self.united(rel, &Vec::from_iter(matched.into_iter().chain(unmatched)))
    }

    fn per_left_row(
        &mut self,
        kind: &MatchKind,
        left: Side,
        right: Side,
        conditions: &[Expr],
        columns: &str,
    ) -> Option<Delta> {
        let matching = Matching {
            symbols: &self.rows.plan.symbols,
            kind,
            conditions,
            left: left.rel,
            right: right.rel,
        };
        let partners_of = |rules: &mut Self, rows: &str| {
            let keys = equalities(conditions, &right.rel.columns, &left.rel.columns);
            let keys = rules.key_filter(rows, keys);
            rules.rows.restricted(right.rel, &keys)
        };
        let weighted = format!("{columns}, {WEIGHT}");
        let Some(right_change) = right.change else {
            let change = left.change?;
            let sql = matching.sql(
                &weighted,
                &change.relation,
                &partners_of(self, &change.relation),
            );
            return Some(Delta::query(sql, change.inserts_only));
        };

        let keys = self.key_filter(
            &right_change.relation,
            equalities(conditions, &left.rel.columns, &right.rel.columns),
        );
        let touched = self.rows.restricted(left.rel, &keys);
        let typed = self.typed(&left.rel.columns);
        let touched = zset::weighted(&typed, &touched, 1);
        let touched = self.shared_change("find the rows whose matches changed", &typed, touched);
        if touched.rows == 0 && left.change.is_none() {
            return None;
        }
        let [new_left, old_left, any_left] = self.left_rows(left, &touched.name, &keys);
        if let Some(change) = left.change {
            self.unite_stats(&any_left, [&touched.name, &change.relation]);
        }
        let typed = self.typed(&right.rel.columns);
        let new_right = select("*", &partners_of(self, &any_left));
        let new_right = self
            .shared(new_right, |rules, rows| {
                rules.temp("find their matches", rows)
            })
            .name;
        let old_right = union_all([
            zset::weighted(&typed, &new_right, 1),
            zset::negated(&typed, &right_change.relation),
        ]);
        let old_right = zset::expand(
            &typed,
            &format!("({})", zset::consolidate(&typed, &format!("({old_right})"))),
        );
        let new = matching.sql(&weighted, &new_left, &new_right);
        let old = matching.sql(
            &format!("{columns}, -{WEIGHT}"),
            &old_left,
            &format!("({old_right})"),
        );
        Some(Delta::query(union_all([new, old]), false))
    }

    /// Notes the column statistics of `both`, which has the rows of two stored changes.
    fn unite_stats(&mut self, both: &str, parts: [&String; 2]) {
        let column_stats = &mut self.carryover.column_stats;
        if let [Some(one), Some(other)] = parts.map(|part| column_stats.get(part)) {
            let united = |(column, stats): &(Column, ColumnStats)| {
                let (_, theirs) = other.columns.iter().find(|(own, _)| own == column)?;
                let parts = [(stats, one.rows), (theirs, other.rows)];
                Some((column.clone(), ColumnStats::united(parts)))
            };
            let united = StatsByColumn {
                rows: one.rows + other.rows,
                columns: one.columns.iter().filter_map(united).collect(),
            };
            column_stats.insert(both.into(), united.into());
        }
    }

    /// The weighted left rows to join to the new right side, those to join to the old, and both.
    fn left_rows(&self, left: Side, touched: &str, keys: &KeyFilter) -> [String; 3] {
        let Some(change) = left.change else {
            return [touched.into(), touched.into(), touched.into()];
        };
        let (typed, columns) = (
            self.typed(&left.rel.columns),
            with_weight(&left.rel.columns),
        );
        let plus = |rows: String| format!("({})", union_all([select(&columns, touched), rows]));
        let old = zset::consolidate(
            &typed,
            &plus(zset::negated(&typed, &keys.inside(&change.relation))),
        );
        [
            plus(select(&columns, &keys.outside(&change.relation))),
            format!("({old})"),
            plus(select(&columns, &change.relation)),
        ]
    }
}
