//! Carries out a [`Decision`]: the stages in order, then the view's own table.

use super::strategy::Decision;
use crate::delta::{Delta, Home, Printer, Rules, Runner, SourceDelta};
use crate::error::Result;
use crate::query::Plan;
use crate::query::ir::{Operator, Rel, StageId};
use crate::session::{Scratch, Session};
use crate::sql::{Column, TableName, join};
use crate::store::{self, Strategy, Trickle, Writer, hidden};

impl Runner for Session {
    fn scratch(&self, select: &str) -> Result<Scratch> {
        Session::scratch(self, select)
    }

    fn execute(&self, statement: &str) -> Result<u64> {
        Session::execute(self, statement)
    }

    fn flags(&self, select: &str, count: usize) -> Result<Vec<bool>> {
        let row = self.query_row(select)?;
        Ok((0..count).map(|at| row.bool(at) == Some(true)).collect())
    }

    fn apply(
        &self,
        table: &str,
        columns: &[Column],
        key: &[Column],
        delta: &Scratch,
    ) -> Result<()> {
        let key: Vec<String> = key.iter().map(|column| column.name.clone()).collect();
        store::table::apply(self, table, columns, &key, delta)
    }
}

/// One plan, bound to the tables of one view.
pub struct Run<'a> {
    plan: &'a Plan,
    runner: &'a dyn Runner,
    table: String,
    /// Each stage's own table and its tail, whether or not it has them.
    stages: Vec<[TableName; 2]>,
}

/// What the view's table is to become.
pub enum Output {
    Unchanged,
    /// With whether it only inserts.
    Change(Scratch, bool),
    Rows(String),
}

impl Output {
    fn of(stored: Option<Delta>) -> Self {
        stored.map_or(Self::Unchanged, |change| {
            let table = change.table.expect("a view's own change is stored");
            Self::Change(table, change.inserts_only)
        })
    }
}

pub struct Outcome {
    pub output: Output,
    pub strategy: Strategy,
    pub reason: Option<String>,
}

impl<'a> Run<'a> {
    pub fn new(plan: &'a Plan, runner: &'a dyn Runner, view: &Trickle) -> Self {
        let tables = |at| {
            ["stage", "tail"]
                .map(|kind| hidden(&view.database, &format!("{kind}_{}_{at}", view.id)))
        };
        Self {
            plan,
            runner,
            table: view.table().to_string(),
            stages: (0..plan.graph.stages.len()).map(tables).collect(),
        }
    }

    /// The tables that hold the view's state.
    pub fn state_tables(&self) -> Vec<&TableName> {
        let tables = self.ids().flat_map(|id| {
            let [own, tail] = &self.stages[id.0];
            let has_tail = self.plan.graph.stages[id.0]
                .operator
                .resumable_order()
                .is_some();
            [
                (self.plan.shown_stage != Some(id)).then_some(own),
                has_tail.then_some(tail),
            ]
        });
        tables.flatten().collect()
    }

    pub fn carry_out(&self, decision: Decision) -> Result<Outcome> {
        let (output, strategy, reason) = match decision {
            Decision::Skip => (Output::Unchanged, Strategy::Skipped, None),
            Decision::Maintain(changes) => return self.maintain(changes),
            Decision::Recompute(reason) => (
                self.compute(|table| format!("DELETE FROM {table}; INSERT INTO {table}"))?,
                Strategy::Full,
                Some(reason),
            ),
            Decision::Rebuild(reason) => {
                let reason = reason.or_else(|| {
                    self.plan
                        .obstacles()
                        .first()
                        .map(|obstacle| obstacle.reason.clone())
                });
                (
                    self.compute(|table| format!("CREATE OR REPLACE TABLE {table} AS"))?,
                    Strategy::Full,
                    reason,
                )
            }
        };
        Ok(Outcome {
            output,
            strategy,
            reason,
        })
    }

    /// Computes every stage whole. `fill` starts the statement that puts rows in a table.
    fn compute(&self, fill: impl Fn(&str) -> String) -> Result<Output> {
        let fill = |table: &str, rows: &str| {
            self.runner
                .execute(&format!("{} {rows}", fill(table)))
                .map(drop)
        };
        let mut rules = self.rules(vec![None; self.plan.graph.sources.len()]);
        for id in self.ids() {
            let rows = rules.build(id, self.home(id), &fill)?;
            if self.plan.shown_stage == Some(id) {
                return Ok(Output::Rows(rows));
            }
            fill(&rules.printer.tables[id.0], &rows)?;
        }
        Ok(self.all_rows(&rules))
    }

    fn maintain(&self, changes: Vec<Option<SourceDelta>>) -> Result<Outcome> {
        let plan = self.plan;
        let mut rules = self.rules(changes);
        let (mut recomputed, mut notes, mut shown) = (vec![], vec![], None);
        // The reason to recompute a tree, if it has no delta rule and is due.
        let due = |rules: &Rules, rel: &Rel| {
            rel.obstacle()
                .filter(|obstacle| obstacle.volatile || rules.is_reached(rel))
        };
        for id in self.ids() {
            let stage = &plan.graph.stages[id.0];
            if let Some(obstacle) = due(&rules, &stage.input) {
                rules.recompute(id)?;
                recomputed.push(format!(
                    "stage {} was recomputed: {}",
                    id.0 + 1,
                    obstacle.reason
                ));
            } else if rules.is_reached(&stage.input) {
                shown = rules.maintain(id, self.home(id))?;
                if matches!(stage.operator, Operator::Regroup { .. })
                    && stage.operator.keys().is_empty()
                {
                    notes.push(format!(
                        "stage {} has a single group, which is read again whenever it changes",
                        id.0 + 1
                    ));
                }
            }
        }
        let output = if let Some(obstacle) = due(&rules, &plan.root) {
            recomputed.push(if self.stages.is_empty() {
                obstacle.reason
            } else {
                format!("the last step was recomputed: {}", obstacle.reason)
            });
            self.all_rows(&rules)
        } else if plan.shown_stage.is_some() {
            Output::of(shown)
        } else {
            Output::of(rules.named_delta(&plan.root, &plan.outputs, &plan.columns)?)
        };
        let (strategy, reasons) = match (recomputed.is_empty(), plan.is_recomputed_whole()) {
            (true, _) => (Strategy::Incremental, notes),
            (false, false) => (Strategy::Partial, recomputed),
            (false, true) => (Strategy::Full, recomputed),
        };
        Ok(Outcome {
            output,
            strategy,
            reason: (!reasons.is_empty()).then(|| join(reasons, "; ")),
        })
    }

    pub fn write(&self, output: Output, writer: &mut Writer) -> Result<()> {
        match output {
            Output::Change(change, inserts_only) => writer.apply(&change, inserts_only),
            Output::Rows(rows) => writer.replace_described(&rows, self.plan.columns.clone()),
            Output::Unchanged => Ok(()),
        }
    }

    fn all_rows(&self, rules: &Rules) -> Output {
        Output::Rows(
            rules
                .printer
                .named(&self.plan.root, &self.plan.outputs, &self.plan.columns),
        )
    }

    fn ids(&self) -> impl Iterator<Item = StageId> {
        (0..self.stages.len()).map(StageId)
    }

    fn home(&self, id: StageId) -> Home<'_> {
        let Plan {
            root,
            outputs,
            columns,
            shown_stage,
            ..
        } = self.plan;
        if *shown_stage == Some(id) {
            Home::View {
                table: &self.table,
                root,
                outputs,
                columns,
            }
        } else {
            Home::Own
        }
    }

    fn rules(&self, changes: Vec<Option<SourceDelta>>) -> Rules<'a> {
        let names = |which: usize| {
            self.stages
                .iter()
                .map(|tables| tables[which].to_string())
                .collect()
        };
        Rules::new(
            self.runner,
            Printer {
                graph: &self.plan.graph,
                tables: names(0),
                tails: names(1),
            },
            changes,
        )
    }
}
