//! A refresh, stage by stage: each is built, maintained by its rule, or recomputed and diffed.

use std::collections::BTreeMap;

use super::rows::{RowQueries, Tables};
use super::rules::{Carryover, Change, Delta, Outcome, StepBuilder};
use super::select::select;
use super::step::{Action, Found, Step};
use crate::ir::{MatchKind, Obstacle, Op, Rel};
use crate::physical::{Plan, Rule, Stage};
use crate::sql::{large, zset};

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

/// What is known of the data. It changes which steps are taken, and never their result.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// How many rows of the sources have changed.
    pub changed_rows: u64,
    /// About how many rows each stage has.
    pub stage_rows: Vec<u64>,
    /// The stages that cost less to recompute, each with the reason. The last step follows them.
    pub recomputed: BTreeMap<usize, String>,
    /// True for one run in a few.
    pub is_due_for_upkeep: bool,
}

impl Hints {
    pub(super) fn rows_of(&self, stage: &Stage) -> u64 {
        self.stage_rows.get(stage.id.0).copied().unwrap_or(0)
    }
}

/// A table with more rows is made anew faster than it is emptied.
const WORTH_REPLACING: u64 = 100_000;

/// A refresh that has done the stages before `next`.
#[derive(Clone)]
pub struct Refresh<'a> {
    rows: RowQueries<'a>,
    work: &'a Work,
    hints: &'a Hints,
    pub next: usize,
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
            Some(Found::Rows(rows, _)) => *rows > 0,
            Some(Found::Answers(answers)) => !answers.contains(&false),
            Some(Found::Nothing) | None => true,
        };
        is_as_assumed && !self.sized_at.contains(&found.len())
    }
}

impl<'a> Refresh<'a> {
    pub fn new(plan: &'a Plan, tables: &'a Tables, work: &'a Work, hints: &'a Hints) -> Self {
        Self {
            rows: RowQueries::new(plan, tables),
            work,
            hints,
            next: 0,
            carryover: Carryover::default(),
        }
    }

    pub fn stages(&self) -> usize {
        self.rows.plan.stages.len()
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
            hints: self.hints,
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
            (None, _) => rules.write_rows(self.rows.result()),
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
    fn fill(&mut self, what: &'static str, table: &str, rows: &str, is_new: bool) {
        let statement = match is_new {
            true => format!("CREATE OR REPLACE TABLE {table} AS {rows}"),
            false => format!("DELETE FROM {table}; INSERT INTO {table} {rows}"),
        };
        self.execute(what, statement);
    }

    /// The query for all of a stage's rows as they are stored. Its tail is filled on the way.
    fn compute(&mut self, stage: &Stage, is_new: bool) -> String {
        let mut rows = self.rows.of_stage(stage, &self.rows.all(stage.rel.input()));
        if stage.state.tail.is_some() {
            rows = self.temp("compute it whole", select("*", &rows)).name;
            let last = super::resume::last_rows(stage, &rows);
            self.fill("keep the tails", self.rows.tail(stage), &last, is_new);
        }
        self.rows.as_stored(stage, &rows)
    }

    fn build(&mut self, stage: &Stage, is_new: bool) {
        let is_new = is_new || self.hints.rows_of(stage) > large(WORTH_REPLACING);
        let select = self.compute(stage, is_new);
        match stage.state.is_in_view {
            true => self.write_rows(select),
            false => self.fill("build it", self.rows.table(stage), &select, is_new),
        }
    }

    /// Why the part `at` is to be recomputed, if it may have changed and has no rule or costs less so.
    fn due(&self, at: usize, tree: &Rel, obstacle: Option<Obstacle>) -> Option<String> {
        match obstacle {
            Some(obstacle) if obstacle.pace.is_some() => {
                self.is_swept(tree).then_some(obstacle.reason)
            }
            Some(obstacle) if obstacle.volatile => Some(obstacle.reason),
            _ if !self.is_reached(tree) => None,
            Some(obstacle) => Some(obstacle.reason),
            None => self.hints.recomputed.get(&at).cloned(),
        }
    }

    fn recomputed(&mut self, stage: &Stage) -> Outcome {
        let (rows, table) = (
            format!("({})", self.compute(stage, false)),
            self.rows.table(stage),
        );
        Outcome::of(zset::difference(&stage.state.rows.columns, &rows, table))
    }

    fn maintain(&mut self, stage: &Stage) {
        let (id, input) = (stage.id, stage.rel.input());
        let change = if let Some(reason) = self.due(id.0, input, stage.obstacle.clone()) {
            let note = format!("stage {id} was recomputed: {reason}");
            self.carryover.recomputed.push(note);
            if stage.state.is_in_view {
                return self.build(stage, false);
            }
            let change = self.recomputed(stage);
            self.apply(stage, "recompute it", Some(change))
        } else if self.is_reached(input) {
            if matches!(&stage.rel.op, Op::Aggregate { keys, .. } if keys.is_empty()) {
                let note = format!(
                    "stage {id} has a single group, which is read again whenever it changes"
                );
                self.carryover.reread.push(note);
            }
            self.by_its_rule(stage)
        } else {
            None
        };
        self.carryover.changes.extend(change.map(|it| (id, it)));
    }

    fn by_its_rule(&mut self, stage: &Stage) -> Option<Delta> {
        let columns = &stage.state.rows.columns;
        let (what, change) = match stage.rule {
            // These know where their groups are, and so write them themselves.
            Rule::Groups => return self.groups(stage),
            Rule::PartialAggregate => return self.partials(stage),
            Rule::Apply => {
                let change = self.named_delta(stage.rel.input(), &stage.rel.columns, columns);
                ("compute its change", change.map(|it| it.net(columns)))
            }
            Rule::Reread => ("read its row again", Some(self.recomputed(stage))),
            Rule::Refold => ("refold the changed groups", self.refold(stage)),
            Rule::Resume => ("compute its change", self.resume(stage)),
            Rule::GroupTopK => ("rank the new rows beside them", self.group_top_k(stage)),
            Rule::Top => ("merge the first rows", self.top(stage)),
        };
        self.apply(stage, what, change)
    }

    /// Applies a change in which no rows cancel, and returns it for the stages that follow.
    fn apply(
        &mut self,
        stage: &Stage,
        what: &'static str,
        change: Option<Outcome>,
    ) -> Option<Delta> {
        let (change, columns) = (change?, &stage.state.rows.columns);
        if stage.state.is_in_view {
            self.write_change(what, change, true);
            return None;
        }
        let table = self.rows.table(stage).into();
        let stored = self.stored_by(what, columns, |name| Action::Apply {
            change: name,
            select: change.select,
            table,
            columns: columns.clone(),
            key: stage.state.key.clone(),
        });
        Delta::stored(stored, change.inserts_only)
    }

    fn maintain_result(&mut self) {
        let plan = self.rows.plan;
        if let Some(reason) = self.due(plan.stages.len(), &plan.root, plan.root.obstacle()) {
            self.carryover
                .recomputed
                .push(match plan.stages.is_empty() {
                    true => reason,
                    false => format!("the last step was recomputed: {reason}"),
                });
            self.write_rows(self.rows.result());
        } else if self.is_reached(&plan.root)
            && let Some(change) = self.named_delta(&plan.root, &plan.outputs, &plan.columns)
        {
            // These give new rows minus old ones, most of which cancel. Elsewhere few ever do, and
            // it costs less to find that out than to sum them all.
            let cancels =
                |rel: &&Rel| matches!(&rel.op, Op::Match(kind, _) if *kind != MatchKind::Semi);
            match plan.root.tree().iter().any(cancels) {
                true => self.write_change("compute its change", change.net(&plan.columns), true),
                false => self.write_change("compute its change", change, false),
            }
        }
    }

    fn write_change(&mut self, what: &'static str, change: Outcome, is_net: bool) {
        let action = Action::WriteChange {
            select: change.select,
            inserts_only: change.inserts_only,
            is_net,
        };
        self.add(what, action);
    }

    fn write_rows(&mut self, select: String) {
        self.add("compute and write the view", Action::WriteRows { select });
    }
}
