//! Builds stages, and dispatches a change to the rule of each stage's operator.

use super::restriction::Restriction;
use super::state::{renaming, select};
use super::{Delta, Printer, Rules};
use crate::error::Result;
use crate::query::ir::{Col, Expr, Operator, Rel, Stage, StageId};
use crate::sql::{Column, clause, list, zset};

/// Where a stage's rows are kept.
#[derive(Clone, Copy)]
pub enum Home<'a> {
    /// In a table of its own.
    Own,
    /// In the view's table, after the maps and filters of `root`. That saves a second copy.
    View {
        table: &'a str,
        root: &'a Rel,
        outputs: &'a [Col],
        columns: &'a [Column],
    },
}

impl Printer<'_> {
    /// The stage's operator applied to `input`, by its definition.
    pub(super) fn operate(&self, stage: &Stage, input: &str) -> String {
        let grouped = |keys: &[Col], results: Vec<String>| {
            let columns = keys
                .iter()
                .map(Col::to_string)
                .chain(results)
                .chain(["count(*) AS _duckstring_rows".into()]);
            format!(
                "{} {}",
                select(&list(columns), input),
                clause("GROUP BY", keys)
            )
        };
        let sql = match &stage.operator {
            Operator::Keep => return input.into(),
            Operator::Accumulate { keys, accumulators } => grouped(
                keys,
                accumulators
                    .iter()
                    .map(|(col, accumulator)| format!("{} AS {col}", accumulator.sql()))
                    .collect(),
            ),
            Operator::Regroup { keys, calls } => grouped(
                keys,
                calls
                    .iter()
                    .map(|(col, call)| format!("{call} AS {col}"))
                    .collect(),
            ),
            Operator::Window { keys, calls } => {
                let results = calls
                    .iter()
                    .map(|(col, call)| format!("{} AS {col}", call.sql(keys)));
                select(
                    &list(
                        ["*".into()]
                            .into_iter()
                            .chain(results)
                            .chain(super::resume::position(stage)),
                    ),
                    input,
                )
            }
            Operator::Top { order, limit } => {
                // Ties go by the other columns, so that the same rows stay in from run to run.
                let terms = order
                    .iter()
                    .map(ToString::to_string)
                    .chain(stage.columns.iter().map(Col::to_string));
                format!(
                    "{} ORDER BY {} LIMIT {limit}",
                    select("*", input),
                    list(terms)
                )
            }
        };
        format!("({sql})")
    }

    /// The operator's `rows` as `home` stores them.
    pub(super) fn housed(&self, id: StageId, home: Home, rows: &str) -> String {
        let own = select(
            &renaming(&self.graph.stages[id.0].columns, &self.stored_columns(id)),
            rows,
        );
        let Home::View {
            root,
            outputs,
            columns,
            ..
        } = home
        else {
            return own;
        };
        let mut printer = self.clone();
        printer.tables[id.0] = format!("({own})");
        printer.named(root, outputs, columns)
    }

    pub(super) fn home_columns(&self, id: StageId, home: Home) -> Vec<Column> {
        match home {
            Home::Own => self.stored_columns(id),
            Home::View { columns, .. } => columns.to_vec(),
        }
    }

    /// The rows that `home` has in the groups of `within`.
    pub(super) fn at_home(&self, id: StageId, home: Home, within: &Restriction) -> String {
        let (table, within) = match home {
            Home::Own => (self.tables[id.0].as_str(), self.onto_stored(id, within)),
            Home::View {
                table,
                root,
                outputs,
                columns,
            } => {
                let shown = |key| {
                    outputs
                        .iter()
                        .position(|output| root.stage_column(*output) == key)
                };
                (
                    table,
                    within.moved(|near| {
                        Some(Expr::constant(columns[shown(near.as_column())?].quoted()))
                    }),
                )
            }
        };
        within.inside(table)
    }

    /// A restriction on a stage's keys, under their stored names.
    pub(super) fn onto_stored(&self, id: StageId, within: &Restriction) -> Restriction {
        within.moved(|near| Some(Expr::constant(self.stored_name(id, near.as_column()?))))
    }
}

impl Rules<'_> {
    /// Computes a stage whole, and returns the query for the rows to put in `home`. The rows of
    /// any side table go to `fill`, with that table's name.
    pub fn build(
        &mut self,
        id: StageId,
        home: Home,
        fill: &dyn Fn(&str, &str) -> Result<()>,
    ) -> Result<String> {
        let stage = &self.printer.graph.stages[id.0];
        let mut rows = self
            .printer
            .operate(stage, &self.printer.state(&stage.input));
        if let Some(tail) = self.tail(id) {
            rows = self.runner.scratch(&select("*", &rows))?.name;
            fill(&tail.table, &tail.last_rows(&rows))?;
        }
        Ok(self.printer.housed(id, home, &rows))
    }

    /// Brings a stage up to date from its inputs' changes. A view's table is left to its writer,
    /// which gets the change returned.
    pub fn maintain(&mut self, id: StageId, home: Home) -> Result<Option<Delta>> {
        let stage = &self.printer.graph.stages[id.0];
        let change = match &stage.operator {
            Operator::Accumulate { keys, accumulators } => {
                let change = self.accumulate(id, keys, accumulators)?;
                self.stages.extend(change.map(|change| (id, change)));
                return Ok(None);
            }
            Operator::Keep => self.named_delta(
                &stage.input,
                &stage.columns,
                &self.printer.stored_columns(id),
            )?,
            Operator::Top { .. } => self.top(id)?,
            Operator::Regroup { .. } | Operator::Window { .. } => self.keyed(id, home)?,
        };
        match home {
            Home::Own => self.commit(id, change).map(|()| None),
            Home::View { .. } => Ok(change),
        }
    }

    /// Computes a stage whole and passes on only what differs.
    pub fn recompute(&mut self, id: StageId) -> Result<()> {
        let runner = self.runner;
        let refill = |table: &str, rows: &str| {
            runner
                .execute(&format!("DELETE FROM {table}; INSERT INTO {table} {rows}"))
                .map(drop)
        };
        let rows = format!("({})", self.build(id, Home::Own, &refill)?);
        let change = runner.scratch(&zset::difference(
            &self.printer.stored_columns(id),
            &rows,
            &self.printer.tables[id.0],
        ))?;
        self.commit(id, Delta::stored(change, false))
    }

    fn commit(&mut self, id: StageId, change: Option<Delta>) -> Result<()> {
        let Some((change, table)) = change.and_then(|change| Some((change.clone(), change.table?)))
        else {
            return Ok(());
        };
        let (graph, columns) = (self.printer.graph, self.printer.stored_columns(id));
        let key = graph
            .infer_key(&graph.reader(id), &graph.stages[id.0].columns)
            .unwrap_or_default();
        let key: Vec<Column> = key
            .into_iter()
            .map(|col| Column::new(self.printer.stored_name(id, col), graph.ty(col)))
            .collect();
        self.runner
            .apply(&self.printer.tables[id.0], &columns, &key, &table)?;
        self.stages.insert(id, change);
        Ok(())
    }
}
