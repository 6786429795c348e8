//! A refresh, stage by stage: each is built, maintained by its rule, or recomputed and diffed.

use super::rows::{RowQueries, Tables};
use super::rules::{Carryover, Change, Delta, StepBuilder};
use super::select::select;
use super::step::{Found, Step};
use crate::ir::{Obstacle, Op, Rel};
use crate::physical::{Plan, Rule, Stage};
use crate::sql::zset;

/// What a refresh is to do.
#[derive(Clone, Debug)]
pub enum Work {
    /// Take in these changes, one for each source of the plan.
    Maintain(Vec<Option<Change>>),
    /// Compute everything, into the stages' tables.
    Refill,
    /// Compute everything, into new tables.
    Create,
}

/// A refresh that has done the stages before `next`.
#[derive(Clone)]
pub struct Refresh<'a> {
    rows: RowQueries<'a>,
    work: &'a Work,
    next: usize,
    pub carryover: Carryover,
}

/// The steps of one stage, or of the view's last step, and the refresh that is left after them.
pub struct Program<'a> {
    pub steps: Vec<Step>,
    /// After these numbers of steps, the next depend on the sizes of the tables so far.
    sized_at: Vec<usize>,
    pub rest: Refresh<'a>,
}

impl Program<'_> {
    /// Whether its later steps still hold, now that one more has been added to `found`.
    pub fn holds_after(&self, found: &[Found]) -> bool {
        let is_as_assumed = match found.last() {
            Some(Found::Rows(rows)) => *rows > 0,
            Some(Found::Answers(answers)) => !answers.contains(&false),
            Some(Found::Nothing) | None => true,
        };
        is_as_assumed && !self.sized_at.contains(&found.len())
    }
}

impl<'a> Refresh<'a> {
    pub fn new(plan: &'a Plan, tables: &'a Tables, work: &'a Work) -> Self {
        Self {
            rows: RowQueries::new(plan, tables),
            work,
            next: 0,
            carryover: Carryover::default(),
        }
    }

    /// The next program, given what its first steps have found; none at the end. More findings
    /// change only the steps after them.
    pub fn program(&self, found: &[Found]) -> Option<Program<'a>> {
        let stages = &self.rows.plan.stages;
        let mut rules = StepBuilder {
            rows: self.rows,
            sources: match self.work {
                Work::Maintain(changes) => changes,
                _ => &[],
            },
            found,
            carryover: self.carryover.clone(),
            steps: vec![],
            sized_at: vec![],
        };
        match (stages.get(self.next), self.work) {
            _ if self.next > stages.len() => return None,
            (Some(stage), Work::Maintain(_)) => rules.maintain(stage),
            (Some(stage), work) => rules.build(stage, matches!(work, Work::Create)),
            (None, _) if stages.last().is_some_and(|stage| stage.state.is_in_view) => {}
            (None, Work::Maintain(_)) => rules.maintain_result(),
            (None, _) => rules.write_result(),
        }
        let rest = Self {
            next: self.next + 1,
            carryover: rules.carryover,
            ..*self
        };
        Some(Program {
            steps: rules.steps,
            sized_at: rules.sized_at,
            rest,
        })
    }

    /// Every step that is left, if none of them finds a short cut.
    pub fn steps(&self) -> Vec<Step> {
        let programs = std::iter::successors(self.program(&[]), |last| last.rest.program(&[]));
        programs.flat_map(|program| program.steps).collect()
    }
}

impl StepBuilder<'_> {
    fn fill(&mut self, table: &str, rows: &str, is_new: bool) {
        self.execute(match is_new {
            true => format!("CREATE OR REPLACE TABLE {table} AS {rows}"),
            false => format!("DELETE FROM {table}; INSERT INTO {table} {rows}"),
        });
    }

    /// The query for all of a stage's rows as they are stored. Its tail is filled on the way.
    fn compute(&mut self, stage: &Stage, is_new: bool) -> String {
        let mut rows = self.rows.of_stage(stage, &self.rows.all(stage.rel.input()));
        if stage.state.tail.is_some() {
            rows = self.temp(select("*", &rows)).name;
            self.fill(
                self.rows.tail(stage),
                &super::resume::last_rows(stage, &rows),
                is_new,
            );
        }
        self.rows.as_stored(stage, &rows)
    }

    fn build(&mut self, stage: &Stage, is_new: bool) {
        let select = self.compute(stage, is_new);
        match stage.state.is_in_view {
            true => _ = self.add(Step::WriteRows { select }),
            false => self.fill(self.rows.table(stage), &select, is_new),
        }
    }

    /// Why a tree is to be recomputed, if it has no delta rule and may have changed.
    fn due(&self, tree: &Rel, obstacle: Option<Obstacle>) -> Option<String> {
        let due = obstacle.filter(|obstacle| match obstacle.pace {
            Some(_) => self.is_swept(tree),
            None => obstacle.volatile || self.is_reached(tree),
        });
        due.map(|obstacle| obstacle.reason)
    }

    fn maintain(&mut self, stage: &Stage) {
        let (id, input, layout) = (stage.id, stage.rel.input(), &stage.state.rows);
        let change = if let Some(reason) = self.due(input, stage.obstacle.clone()) {
            self.carryover
                .recomputed
                .push(format!("stage {id} was recomputed: {reason}"));
            let rows = format!("({})", self.compute(stage, false));
            let change = zset::difference(&layout.columns, &rows, self.rows.table(stage));
            Delta::stored(self.temp(change), false)
        } else if self.is_reached(input) {
            if matches!(&stage.rel.op, Op::Aggregate { keys, .. } if keys.is_empty()) {
                let note = format!(
                    "stage {id} has a single group, which is read again whenever it changes"
                );
                self.carryover.reread.push(note);
            }
            match stage.rule {
                Rule::Apply => self.named_delta(input, &stage.rel.columns, &layout.columns),
                Rule::Refold => self.refold(stage),
                Rule::Resume => self.resume(stage),
                Rule::Top => self.top(stage),
                // It knows where its groups are, and so writes them itself.
                Rule::Groups => {
                    let change = self.groups(stage);
                    return self
                        .carryover
                        .changes
                        .extend(change.map(|change| (id, change)));
                }
            }
        } else {
            None
        };
        match change {
            None => {}
            Some(change) if stage.state.is_in_view => self.write_change(change),
            Some(change) => {
                self.add(Step::Apply {
                    change: change.relation.clone(),
                    table: self.rows.table(stage).into(),
                    columns: layout.columns.clone(),
                    key: stage.state.key.clone(),
                });
                self.carryover.changes.insert(id, change);
            }
        }
    }

    fn maintain_result(&mut self) {
        let plan = self.rows.plan;
        if let Some(reason) = self.due(&plan.root, plan.root.obstacle()) {
            self.carryover
                .recomputed
                .push(match plan.stages.is_empty() {
                    true => reason,
                    false => format!("the last step was recomputed: {reason}"),
                });
            self.write_result();
        } else if self.is_reached(&plan.root)
            && let Some(change) = self.named_delta(&plan.root, &plan.outputs, &plan.columns)
        {
            self.write_change(change);
        }
    }

    fn write_change(
        &mut self,
        Delta {
            relation,
            inserts_only,
            ..
        }: Delta,
    ) {
        self.add(Step::WriteChange {
            change: relation,
            inserts_only,
        });
    }

    fn write_result(&mut self) {
        self.add(Step::WriteRows {
            select: self.rows.result(),
        });
    }
}
