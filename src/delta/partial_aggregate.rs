//! Counts and sums that may be spread over several rows of a group: `δ op(A) = fold(δA)`.
//!
//! New rows only add partial aggregates, so nothing is looked up, and a few are not even folded. A group
//! that loses a row is folded into one again, which leaves no trace of that row. Now and then every
//! group is.

use super::groups::folded;
use super::refresh::{Delta, Refresh};
use crate::ir::{Accumulator, Col, Op, Rel};
use crate::physical::Stage;
use crate::sql::{Column, Query, WEIGHT, any, list, names};

/// Among this many times as many partial aggregates, new rows seldom share a group.
const TOO_FEW_TO_FOLD: u64 = 4;

/// So few rows are read again in less time than it takes to store them.
const TOO_FEW_TO_STORE: u64 = 50;

impl Refresh<'_> {
    pub fn partials(&mut self, stage: &Stage) -> Option<Delta> {
        let change = self.delta(stage.rel.input())?;
        let (table, layout) = (self.collection(stage), &stage.state.rows);
        let (columns, keys, own) = (&layout.columns, stage.rel.op.keys(), names(&layout.columns));
        if self.hints.is_due_for_upkeep && self.is_scattered(stage) {
            let (rows, _) = self.temp(
                "fold all partial aggregates",
                &regrouped(stage, &table.rows),
            );
            self.fill("replace the partial aggregates", &table.table, &rows, false);
        }
        let folded = self.partials_of(stage, &change);
        let is_linear = |rel: &&Rel| {
            matches!(rel.op, Op::Scan { .. } | Op::Map(_) | Op::Filter(_)) && !self.is_ticked(rel)
        };
        let is_tiny = self.hints.changed_rows < TOO_FEW_TO_STORE
            && stage.rel.input().tree().iter().all(is_linear);
        if change.inserts_only && is_tiny {
            let size = self.write(
                "add the partial aggregates",
                [table.inserting(&folded.select(&own))],
            );
            // The limit tells DuckDB which side of a join is the small one.
            return (size > 0).then(|| Delta {
                size: Some(size),
                ..Delta::new(folded.limit(size), true)
            });
        } else if change.inserts_only {
            let added = self.summed("fold the change", columns, &folded);
            self.write(
                "add the partial aggregates",
                table.insert(&added.rows.select(&own), added.size),
            );
            return Delta::stored(added, true);
        }
        let moved = columns[keys.len()..]
            .iter()
            .map(|sum| format!("{} <> 0", sum.quoted()));
        let folded = Delta::stored(
            self.summed(
                "fold the change",
                &columns[..keys.len()],
                &folded.filter(any(moved)),
            ),
            false,
        )?;
        let touched = self
            .groups_in(&self.of_stage(&stage.rel, &folded), keys)
            .onto(layout);
        let old = touched.of_table(&table.rows.select("*, rowid AS slot"));
        let new = regrouped(
            stage,
            &Query::union_all([old.select(&own), folded.rows.select(&own)]),
        );
        let terms = [(1, "NULL", new), (-1, "slot", old)].map(|(weight, slot, rows)| {
            rows.select(format!(
                "{own}, CAST({weight} AS BIGINT) AS {WEIGHT}, {slot} AS slot"
            ))
        });
        self.pin_rowids(stage);
        let mut change = self.summed(
            "fold the changed groups",
            &[Column::new("slot", "")],
            &Query::union_all(terms),
        );
        change.has_slots = true;
        self.write("replace their partial aggregates", table.apply(&change));
        Some(Delta::new(change.rows, false))
    }

    /// What a change adds to the stage's table, as a change to that.
    fn partials_of(&self, stage: &Stage, change: &Delta) -> Query {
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
        let keys = Col::renaming(keys, &layout.columns);
        let sums = accumulators.iter().map(sum);
        let weight = format!("CAST(1 AS BIGINT) AS {WEIGHT}");
        let (sums, rows) = match is_folded {
            true => (
                names(&layout.columns[stage.rel.op.keys().len()..]),
                folded(stage, change, sums),
            ),
            false => (list(sums), change.rows.clone()),
        };
        rows.select(format!("{keys}, {sums}, {weight}"))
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
            &self.rows.table(stage).rows(),
        )[0]
    }
}

/// One partial aggregate for each group of `partials` that has rows.
fn regrouped(stage: &Stage, partials: &Query) -> Query {
    let (keys, sums) = stage.state.rows.columns.split_at(stage.rel.op.keys().len());
    let totals = sums
        .iter()
        .map(|sum| sql!("CAST(sum({0}) AS {1}) AS {0}", sum.quoted(), sum.ty));
    let groups = partials.group_by(names(keys), format!("{}, {}", names(keys), list(totals)));
    groups.having(sql!("sum({}) > 0", sums[0].quoted()))
}
