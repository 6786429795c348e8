//! Running windows. Each partition's last rows are kept with their results. For rows that arrive
//! after them, the last result stands in for everything before:
//!
//! `δ op(A) = op(tail + δA) − tail`
//!
//! A partition with a late or retracted row goes to the [refold](super::refold) rule.

use super::key_filter::KeyFilter;
use super::operators::POSITION;
use super::refresh::{Delta, Refresh};
use crate::ir::{Col, Expr, Frame, Op, Resume, WindowCall, over};
use crate::physical::{Stage, Tail};
use crate::sql::{Query, TableName, WEIGHT, built_in, list};

/// In the tail: how many rows follow this one. NULL marks a new row.
const FOLLOWERS: &str = "_duckstring_followers";

/// A window stage that can resume.
struct Running<'a> {
    keys: &'a [Col],
    calls: &'a [(Col, WindowCall)],
    tail: &'a Tail,
}

/// The rows for a stage's tail, out of `rows`, which have the operator's columns and a position.
pub fn last_rows(stage: &Stage, rows: &Query) -> Query {
    let Running { keys, tail, .. } = Running::of(stage);
    let cols = tail.layout.cols();
    let from_end = over(keys, &[format!("{POSITION} DESC")], &Frame::default());
    let numbered = rows.select(sql!(
        "{}, {POSITION}, row_number() {from_end} AS from_end",
        list(&cols)
    ));
    let columns = format!(
        "{}, {POSITION}, from_end - 1 AS {FOLLOWERS}",
        Col::renaming(&cols, &tail.layout.columns)
    );
    numbered
        .filter(format!("from_end <= {}", tail.rows))
        .select(columns)
}

fn carried(col: Col) -> String {
    format!("_duckstring_carried_{}", col.0)
}

impl<'a> Running<'a> {
    fn of(stage: &'a Stage) -> Self {
        let (Op::Window { keys, calls }, Some(tail)) = (&stage.rel.op, &stage.state.tail) else {
            unreachable!("only a window with a tail resumes");
        };
        Self { keys, calls, tail }
    }

    /// The kept rows of the partitions in `within`, with their results under [`carried`] names.
    fn seeds(&self, table: &TableName, within: &KeyFilter) -> Query {
        let is_result = |col: &Col| self.calls.iter().any(|(result, _)| result == col);
        let (layout, cols) = (&self.tail.layout, self.tail.layout.cols());
        let columns = cols.iter().map(|col| {
            format!(
                "{} AS {}",
                layout.column(*col).quoted(),
                if is_result(col) {
                    carried(*col)
                } else {
                    col.to_string()
                }
            )
        });
        let columns = format!(
            "{}, {POSITION} AS _duckstring_seed, {FOLLOWERS}",
            list(columns)
        );
        within.onto(layout).of_table(&table.rows()).select(columns)
    }

    /// The keys of the partitions in which `change` retracts a row or has one that is not
    /// strictly after the last. Ranking them with it leaves the order's rules to DuckDB.
    fn disturbed(&self, seeds: &Query, change: &Query) -> Query {
        let rows = Query::union_by_name([seeds.filter(format!("{FOLLOWERS} = 0")), change.clone()]);
        let place = over(self.keys, &self.tail.order, &Frame::default());
        let ranked = rows.select(sql!("*, rank() {place} AS place"));
        let items = list(self.keys.iter().map(Col::to_string).chain(["1".into()]));
        ranked.group_by(list(self.keys), items).having(sql!(
"min({WEIGHT}) < 0 OR min(place) FILTER ({FOLLOWERS} IS NULL) <= min(place) FILTER ({FOLLOWERS} = 0)"
))
    }

    /// A call's value over seeds followed by new rows.
    fn continued(&self, col: Col, call: &WindowCall) -> String {
        // Seeds that tie keep their old order; new rows have no seed number, so they still tie.
        let order: Vec<String> = self
            .tail
            .order
            .iter()
            .map(ToString::to_string)
            .chain(["_duckstring_seed".into()])
            .collect();
        let framed = over(self.keys, &order, &call.frame);
        let running = over(self.keys, &order, &Frame::default());
        let seeded = |last: String, new: &str| {
            format!("CASE WHEN {FOLLOWERS} = 0 THEN {last} WHEN {FOLLOWERS} IS NULL THEN {new} END")
        };
        let shifted = |last: &str| {
            sql!(
                "{}() {running} + coalesce(max({last}) {running} \
                 - count(_duckstring_seed) {running}, 0)",
                built_in(&call.function)
            )
        };
        let mut arguments: Vec<String> = call.arguments.iter().map(Expr::to_string).collect();
        match call
            .resume
            .expect("each call of a window with a tail resumes")
        {
            Resume::Rank => shifted("_duckstring_seed"),
            Resume::DenseRank => shifted(&seeded(carried(col), "NULL")),
            Resume::Count => {
                let one = arguments
                    .first()
                    .map_or("1".into(), |x| format!("CAST(({x}) IS NOT NULL AS BIGINT)"));
                sql!("sum({}) {framed}", seeded(carried(col), &one))
            }
            Resume::Fold | Resume::TimedFold(_) => {
                arguments[0] = seeded(carried(col), &arguments[0]);
                if let Some(Resume::TimedFold(time)) = call.resume {
                    arguments[1] = seeded(carried(time), &arguments[1]);
                }
                let nulls = if call.modifiers.ignores_nulls {
                    " IGNORE NULLS"
                } else {
                    ""
                };
                let function = built_in(&call.function);
                format!("{function}({}{nulls}) {framed}", list(arguments))
            }
            Resume::Lookback(_) => format!("{} {framed}", call.head),
        }
    }
}

impl Refresh<'_> {
    pub fn resume(&mut self, stage: &Stage) -> Option<Delta> {
        let (running, table) = (Running::of(stage), self.rows.tail(stage));
        let (inputs, stored) = (&stage.rel.input().columns, &stage.state.rows.columns);
        let change = self.stored_delta(stage.rel.input())?;
        let touched = self.groups_in(&change, running.keys);
        let seeds = running.seeds(table, &touched);
        let (late, is_any) = self.temp("find late rows", &running.disturbed(&seeds, &change.rows));
        let late = is_any.then(|| touched.over(late));

        let mut rows = Query::union_by_name([seeds, change.rows.expanded(&self.typed(inputs))]);
        if let Some(late) = &late {
            rows = late.outside(&rows);
        }
        let numbering = WindowCall {
            resume: Some(Resume::Rank),
            ..WindowCall::new("row_number", vec![], &[], Frame::default())
        };
        let results = running.calls.iter().map(|(col, call)| {
            format!(
                "{} AS {col}",
                self.rows
                    .plan
                    .symbols
                    .cast(&running.continued(*col, call), *col)
            )
        });
        let position = running.continued(inputs[0], &numbering);
        let columns = format!(
            "{}, {}, {position} AS {POSITION}, {FOLLOWERS}",
            list(inputs),
            list(results)
        );
        let (resumed, _) = self.temp("resume the partitions", &rows.select(columns));

        let added = resumed.filter(format!("{FOLLOWERS} IS NULL"));
        let mut change = self.rows.as_stored(stage, &added).weighted(stored, 1);
        let mut tails = vec![last_rows(stage, &resumed)];
        if let Some(late) = &late {
            let (refolded, _) = self.temp("refold the late ones", &self.refolded(stage, late));
            change = Query::sum(
                stored,
                [change, self.against_stored(stage, &refolded, late).rows],
            );
            tails.push(last_rows(stage, &refolded));
        }
        self.write(
            "delete their tails",
            [touched.onto(&running.tail.layout).delete_from(table)],
        );
        self.write(
            "insert their new tails",
            [table.insert(&Query::union_all(tails))],
        );
        Some(Delta::new(change, late.is_none()))
    }
}
