//! Counts and sums that may be spread over several rows of a group: `δ op(A) = fold(δA)`.
//!
//! New rows only add partial aggregates, so nothing is looked up, and a few are not even folded. A group
//! that loses a row is folded into one again, which leaves no trace of that row. Now and then every
//! group is.

use super::groups::folded;
use super::rules::{Delta, StepBuilder};
use super::select::{renaming, select, union_all};
use crate::ir::{Accumulator, Col, Op};
use crate::physical::Stage;
use crate::sql::{WEIGHT, any, list, names};

/// Among this many times as many partial aggregates, new rows seldom share a group.
const TOO_FEW_TO_FOLD: u64 = 4;

impl StepBuilder<'_> {
    pub fn partials(&mut self, stage: &Stage) -> Option<Delta> {
        let change = self.delta(stage.rel.input())?;
        let (table, layout) = (self.rows.table(stage), &stage.state.rows);
        let (columns, keys) = (&layout.columns, stage.rel.op.keys());
        if self.hints.is_due_for_upkeep && self.is_scattered(stage) {
            let rows = self
                .temp("fold all partial aggregates", regrouped(stage, table))
                .name;
            let refill = format!("DELETE FROM {table}; INSERT INTO {table} FROM {rows}");
            self.execute("replace the partial aggregates", refill);
        }
        let mut folded = self.partials_of(stage, &change);
        if change.inserts_only {
            let added = Delta::stored(self.change_temp("fold the change", columns, folded), true)?;
            let rows = select(&names(columns), &added.relation);
            self.insert("add the partial aggregates", table, rows, &added.relation);
            return Some(added);
        }
        let sums = &columns[keys.len()..];
        let moved = sums.iter().map(|sum| format!("{} <> 0", sum.quoted()));
        folded = format!("FROM ({folded}) WHERE {}", any(moved));
        let folded = Delta::stored(self.temp("fold the change", folded), false)?.relation;
        let keyed = select(&self.rows.leaf_columns(&stage.rel), &folded);
        let touched = self.groups_in(&format!("({keyed})"), keys).onto(layout);
        let old = touched.of_table(&format!("(SELECT *, rowid AS slot FROM {table})"));
        let both = union_all([&old, &folded].map(|rows| select(&names(columns), rows)));
        let new = format!("({})", regrouped(stage, &format!("({both})")));
        let terms = [(1, "NULL", new), (-1, "slot", old)].map(|(weight, slot, rows)| {
            let own = names(columns);
            select(
                &format!("{own}, CAST({weight} AS BIGINT) AS {WEIGHT}, {slot} AS slot"),
                &rows,
            )
        });
        let own = columns.iter().map(|column| column.name.clone());
        let own = Vec::from_iter(own.chain(["slot".into()]));
        let change = self.counted("fold the changed groups", &own, union_all(terms));
        let change = change.name;
        self.delete("delete their partial aggregates", table, &change);
        let rows = format!("{} WHERE {WEIGHT} > 0", select(&names(columns), &change));
        self.insert("insert their new ones", table, rows, &change);
        Some(Delta::query(select("*", &change), false))
    }

    /// What a change adds to the stage's table, as a change to that.
    fn partials_of(&self, stage: &Stage, change: &Delta) -> String {
        let Op::Accumulate {
            keys, accumulators, ..
        } = &stage.rel.op
        else {
            unreachable!("partials are accumulators");
        };
        let (symbols, layout) = (&self.rows.plan.symbols, &stage.state.rows);
        let is_few = TOO_FEW_TO_FOLD * self.hints.changed_rows < self.hints.rows_of(stage);
        let is_folded = !change.inserts_only || !is_few;
        let sum = |(col, accumulator): &(Col, Accumulator)| {
            let term = format!("coalesce({}, 0)", self.term_of(*col, *accumulator));
            let sum = match is_folded {
                true => symbols.cast(&sql!("sum({term})"), *col),
                false => term,
            };
            format!("{sum} AS {}", layout.column(*col).quoted())
        };
        let (keys, sums) = (
            renaming(keys, &layout.columns),
            accumulators.iter().map(sum),
        );
        let weight = format!("CAST(1 AS BIGINT) AS {WEIGHT}");
        let (sums, rows) = match is_folded {
            true => (
                names(&layout.columns[stage.rel.op.keys().len()..]),
                format!("({})", folded(stage, change, sums)),
            ),
            false => (list(sums), change.relation.clone()),
        };
        select(&format!("{keys}, {sums}, {weight}"), &rows)
    }

    fn is_scattered(&mut self, stage: &Stage) -> bool {
        let keys = &stage.state.rows.columns[..stage.rel.op.keys().len()];
        let test = sql!(
            "count(*) > 2 * approx_count_distinct(hash({}))",
            names(keys)
        );
        self.ask(
            "count the partial aggregates",
            &[test],
            self.rows.table(stage),
        )[0]
    }
}

/// One partial aggregate for each group of `partials` that has rows.
fn regrouped(stage: &Stage, partials: &str) -> String {
    let (keys, sums) = stage.state.rows.columns.split_at(stage.rel.op.keys().len());
    let totals = sums
        .iter()
        .map(|sum| sql!("CAST(sum({0}) AS {1}) AS {0}", sum.quoted(), sum.ty));
    sql!(
        "SELECT {keys}, {} FROM {partials} GROUP BY {keys} HAVING sum({}) > 0",
        list(totals),
        sums[0].quoted(),
        keys = names(keys),
    )
}
