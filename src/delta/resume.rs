//! Running windows. Each partition's last rows are kept with their results. For rows that arrive
//! after them, the last result stands in for everything before:
//!
//! `δ op(A) = op(tail + δA) − tail`
//!
//! A partition with a late or retracted row is refolded by the [keyed](super::keyed) rule.

use super::restriction::Restriction;
use super::state::{renaming, select};
use super::{Delta, Home, Rules, union_all};
use crate::error::Result;
use crate::query::ir::{Col, Expr, Operator, Ordering, Resume, Stage, StageId, WindowCall, over};
use crate::sql::{Column, WEIGHT, clause, list, zset};

/// A row's number in its partition.
const POSITION: &str = "_duckstring_position";
/// In the tail: how many rows follow this one. NULL marks a new row.
const FOLLOWERS: &str = "_duckstring_followers";

/// The side table of a window stage that can resume.
pub(super) struct Tail<'a> {
    pub table: String,
    keys: &'a [Col],
    calls: &'a [(Col, WindowCall)],
    order: &'a [Ordering],
    /// The keys, what the calls read, and their results.
    columns: Vec<Col>,
}

/// The select item that numbers a resumable stage's rows.
pub(super) fn position(stage: &Stage) -> Option<String> {
    let order = stage.operator.resumable_order()?;
    Some(format!(
        "row_number() {} AS {POSITION}",
        over(stage.operator.keys(), order, "")
    ))
}

fn carried(col: Col) -> String {
    format!("_duckstring_carried_{}", col.0)
}

impl Tail<'_> {
    fn stored_name(&self, col: Col) -> String {
        format!(
            "t{}",
            self.columns
                .iter()
                .position(|own| *own == col)
                .unwrap_or_default()
        )
    }

    /// The rows to keep of `rows`, which have the operator's columns and a position.
    pub fn last_rows(&self, rows: &str) -> String {
        let lookbacks = self.calls.iter().filter_map(|(_, call)| match call.resume {
            Some(Resume::Lookback(rows)) => Some(rows),
            _ => None,
        });
        let stored: Vec<Column> = self
            .columns
            .iter()
            .map(|col| Column::new(self.stored_name(*col), ""))
            .collect();
        let from_end = format!(
            "row_number() {}",
            over(self.keys, &[format!("{POSITION} DESC")], "")
        );
        let numbered = format!(
            "(SELECT {}, {POSITION}, {from_end} AS from_end FROM {rows})",
            list(&self.columns)
        );
        let columns = format!(
            "{}, {POSITION}, from_end - 1 AS {FOLLOWERS}",
            renaming(&self.columns, &stored)
        );
        format!(
            "{} WHERE from_end <= {}",
            select(&columns, &numbered),
            lookbacks.max().unwrap_or(0).max(1)
        )
    }

    fn onto_stored(&self, within: &Restriction) -> Restriction {
        within.moved(|near| Some(Expr::constant(self.stored_name(near.as_column()?))))
    }

    /// The kept rows of the partitions in `within`, with their results under [`carried`] names.
    fn seeds(&self, within: &Restriction) -> String {
        let is_result = |col: &Col| self.calls.iter().any(|(result, _)| result == col);
        let columns = self.columns.iter().map(|col| {
            format!(
                "{} AS {}",
                self.stored_name(*col),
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
        select(&columns, &self.onto_stored(within).inside(&self.table))
    }

    /// The keys of the partitions in which `change` retracts a row or has one that is not
    /// strictly after the last. Ranking them with it leaves the order's rules to DuckDB.
    fn disturbed(&self, seeds: &str, change: &str) -> String {
        let rows =
            format!("(({seeds} WHERE {FOLLOWERS} = 0) UNION ALL BY NAME (SELECT * FROM {change}))");
        let ranked = format!(
            "(SELECT *, rank() {} AS place FROM {rows})",
            over(self.keys, self.order, "")
        );
        format!(
            "SELECT {} FROM {ranked} {} HAVING min({WEIGHT}) < 0 OR min(place) FILTER ({FOLLOWERS} IS NULL) <= min(place) FILTER ({FOLLOWERS} = 0)",
            list(self.keys.iter().map(Col::to_string).chain(["1".into()])),
            clause("GROUP BY", self.keys),
        )
    }

    /// A call's value over seeds followed by new rows.
    fn continued(&self, col: Col, call: &WindowCall) -> String {
        // Seeds that tie keep their old order; new rows have no seed number, so they still tie.
        let order: Vec<String> = self
            .order
            .iter()
            .map(ToString::to_string)
            .chain(["_duckstring_seed".into()])
            .collect();
        let (framed, running) = (
            over(self.keys, &order, &call.frame.sql),
            over(self.keys, &order, ""),
        );
        let seeded = |last: String, new: &str| {
            format!("CASE WHEN {FOLLOWERS} = 0 THEN {last} WHEN {FOLLOWERS} IS NULL THEN {new} END")
        };
        let shifted = |last: &str| {
            format!(
                "{}() {running} + coalesce(max({last}) {running} - count(_duckstring_seed) {running}, 0)",
                call.function
            )
        };
        let mut arguments: Vec<String> = call.arguments.iter().map(Expr::to_string).collect();
        match call.resume {
            Some(Resume::Rank) => shifted("_duckstring_seed"),
            Some(Resume::DenseRank) => shifted(&seeded(carried(col), "NULL")),
            Some(Resume::Count) => {
                let one = arguments
                    .first()
                    .map_or("1".into(), |x| format!("CAST(({x}) IS NOT NULL AS BIGINT)"));
                format!("sum({}) {framed}", seeded(carried(col), &one))
            }
            Some(Resume::Fold | Resume::TimedFold(_)) => {
                arguments[0] = seeded(carried(col), &arguments[0]);
                if let Some(Resume::TimedFold(time)) = call.resume {
                    arguments[1] = seeded(carried(time), &arguments[1]);
                }
                let nulls = if call.function.starts_with("first") {
                    " IGNORE NULLS"
                } else {
                    ""
                };
                format!("{}({}{nulls}) {framed}", call.function, list(arguments))
            }
            Some(Resume::Lookback(_)) | None => format!("{} {framed}", call.head),
        }
    }
}

impl<'a> Rules<'a> {
    pub(super) fn tail(&self, id: StageId) -> Option<Tail<'a>> {
        let operator = &self.printer.graph.stages[id.0].operator;
        let (Operator::Window { keys, calls }, Some(order)) =
            (operator, operator.resumable_order())
        else {
            return None;
        };
        let is_read = |col: &&Col| {
            keys.contains(col)
                || calls
                    .iter()
                    .any(|(_, call)| call.reads().any(|read| read == **col))
        };
        let inputs = self.printer.graph.stages[id.0]
            .input
            .columns
            .iter()
            .filter(is_read);
        let columns = inputs
            .copied()
            .chain(calls.iter().map(|(col, _)| *col))
            .collect();
        Some(Tail {
            table: self.printer.tails[id.0].clone(),
            keys,
            calls,
            order,
            columns,
        })
    }

    pub(super) fn resume(
        &mut self,
        id: StageId,
        home: Home,
        tail: &Tail,
        change: &Delta,
        touched: &Restriction,
    ) -> Result<Option<Delta>> {
        let graph = self.printer.graph;
        let inputs = &graph.stages[id.0].input.columns;
        let seeds = tail.seeds(touched);
        let disturbed = self
            .runner
            .scratch(&tail.disturbed(&seeds, &change.relation))?;
        let late = Restriction {
            relation: disturbed.name.clone(),
            ..touched.clone()
        };

        let arrivals = zset::expand(&self.typed(inputs), &change.relation);
        let mut rows = format!("(({seeds}) UNION ALL BY NAME ({arrivals}))");
        if disturbed.rows > 0 {
            rows = late.outside(&rows);
        }
        let numbering = WindowCall::new(
            "row_number",
            vec![],
            vec![],
            Expr::default(),
            Some(Resume::Rank),
        );
        let results = tail.calls.iter().map(|(col, call)| {
            graph.cast(&tail.continued(*col, call), *col) + &format!(" AS {col}")
        });
        let columns = format!(
            "{}, {}, {} AS {POSITION}, {FOLLOWERS}",
            list(inputs),
            list(results),
            tail.continued(inputs[0], &numbering)
        );
        let resumed = self.runner.scratch(&select(&columns, &rows))?.name;

        let added = self.printer.housed(
            id,
            home,
            &format!("(SELECT * FROM {resumed} WHERE {FOLLOWERS} IS NULL)"),
        );
        let mut changes = vec![zset::weighted(
            &self.printer.home_columns(id, home),
            &format!("({added})"),
            1,
        )];
        let mut tails = vec![tail.last_rows(&resumed)];
        if disturbed.rows > 0 {
            let refolded = self
                .runner
                .scratch(&select("*", &self.refolded(id, &late)))?
                .name;
            changes.push(self.against_stored(id, home, &refolded, &late));
            tails.push(tail.last_rows(&refolded));
        }
        let mut change = union_all(changes);
        if disturbed.rows > 0 {
            change =
                zset::consolidate(&self.printer.home_columns(id, home), &format!("({change})"));
        }
        let change = self.runner.scratch(&change)?;
        self.runner
            .execute(&tail.onto_stored(touched).delete_from(&tail.table))?;
        self.runner
            .execute(&format!("INSERT INTO {} {}", tail.table, union_all(tails)))?;
        Ok(Delta::stored(change, disturbed.rows == 0))
    }
}
