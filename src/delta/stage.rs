//! A refresh, stage by stage: each is built, maintained by its rule, or recomputed and diffed.

use super::refresh::{Delta, Refresh, sized};
use super::resume::last_rows;
use super::rows::RowQueries;
use super::work::{Changes, Hints, Notes, Output, Tables, Work};
use crate::collection::{Checks, Executor};
use crate::error::{Error, Result};
use crate::ir::{MatchKind, Obstacle, Op, Rel};
use crate::physical::{Plan, Rule, Stage};
use crate::sql::{Query, TableName, large};

/// A table with more rows is made anew faster than it is emptied.
const WORTH_REPLACING: u64 = 100_000;

/// Takes the steps that do `work`.
pub fn refresh(
    plan: &Plan,
    tables: &Tables,
    work: &Work,
    hints: &Hints,
    executor: &dyn Executor,
    output: &mut dyn Output,
) -> Result<Notes> {
    let changes = match work {
        Work::Maintain(changes) => changes,
        _ => &Changes::default(),
    };
    let mut refresh = Refresh {
        rows: RowQueries::new(plan, tables),
        changes,
        hints,
        executor,
        output,
        at: 0,
        failure: None,
        notes: Notes::default(),
        known: Default::default(),
    };
    for stage in &plan.stages {
        match work {
            Work::Maintain(..) => refresh.maintain(stage),
            Work::AsWritten(_) => {}
            _ if tables.stateless.contains(&stage.id.0) => {}
            _ => refresh.build(stage, matches!(work, Work::Create)),
        }
        refresh.at += 1;
    }
    match work {
        Work::AsWritten(rows) => refresh.write_rows(rows),
        _ if plan.stages.last().is_some_and(|it| it.state.is_in_view) => {}
        Work::Maintain(..) => refresh.maintain_result(),
        _ => refresh.write_rows(&refresh.rows.result()),
    }
    refresh.failure.map_or(Ok(refresh.notes), Err)
}

impl Refresh<'_> {
    pub fn fill(&mut self, what: &str, table: &TableName, rows: &Query, is_new: bool) {
        match is_new {
            true => self.write(what, [table.create(rows)]),
            false => self.write(what, [table.delete(true), table.insert(rows)]),
        };
    }

    /// The query for all of a stage's rows as they are stored. Its tail is filled on the way.
    fn compute(&mut self, stage: &Stage, is_new: bool) -> Query {
        let mut rows = self.rows.computed(stage);
        if stage.state.tail.is_some() {
            (rows, _) = self.temp("compute it whole", &rows);
            self.fill(
                "keep the tails",
                self.rows.tail(stage),
                &last_rows(stage, &rows),
                is_new,
            );
        }
        self.rows.as_stored(stage, &rows)
    }

    fn build(&mut self, stage: &Stage, is_new: bool) {
        let is_new = is_new
            || self.rows.tables.missing.contains(&stage.id.0)
            || self.hints.rows_of(stage) > large(WORTH_REPLACING);
        let rows = self.compute(stage, is_new);
        match stage.state.is_in_view {
            true => self.write_rows(&rows),
            false => self.fill("build it", self.rows.table(stage), &rows, is_new),
        }
    }

    /// Why the part in hand is to be recomputed, if it may have changed and has no rule or costs less so.
    fn due(&self, tree: &Rel, obstacle: Option<Obstacle>) -> Option<String> {
        let nodes = tree.tree();
        let unknown = nodes.iter().find_map(|it| self.why_unknown(it)).cloned();
        let inlined = nodes.iter().any(|it| self.is_inlined(it)) && self.is_reached(tree);
        let unknown = unknown.or(inlined.then(|| "a stage that it reads keeps no state".into()));
        match obstacle {
            Some(obstacle) if obstacle.pace.is_some() => {
                self.is_swept(tree).then_some(obstacle.reason).or(unknown)
            }
            Some(obstacle) if obstacle.volatile => Some(obstacle.reason),
            _ if !self.is_reached(tree) => None,
            Some(obstacle) => Some(obstacle.reason),
            None => unknown.or_else(|| self.hints.recomputed.get(&self.at).cloned()),
        }
    }

    fn recomputed(&mut self, stage: &Stage) -> Delta {
        let rows = self.compute(stage, false);
        Delta::new(self.collection(stage).without_key().diff(&rows), false)
    }

    fn maintain(&mut self, stage: &Stage) {
        let (id, input) = (stage.id, stage.rel.input());
        let (due, tables) = (self.due(input, stage.obstacle.clone()), self.rows.tables);
        let is_stateless = tables.stateless.contains(&id.0);
        if is_stateless || tables.missing.contains(&id.0) {
            let reason = match is_stateless {
                true if due.is_none() && !self.is_reached(input) => return,
                true => format!("stage {id} keeps no state"),
                false => format!("stage {id} kept no state so far"),
            };
            let note = due.map(|it| format!("stage {id} was recomputed: {it}"));
            self.notes.recomputed.extend(note.map(|it| (id.0, it)));
            self.known.unknown.insert(id, reason);
            if !is_stateless {
                self.build(stage, true);
            }
            return;
        }
        let change = if let Some(change) = self.by_parts() {
            self.note_parts(input);
            self.apply(stage, "compute the changed parts again", change)
        } else if let Some(reason) = due {
            self.recompute(stage, &reason)
        } else if self.is_reached(input) {
            if matches!(&stage.rel.op, Op::Aggregate { keys, .. } if keys.is_empty()) {
                let note = format!(
                    "stage {id} has a single group, which is read again whenever it changes"
                );
                self.notes.reread.push(note);
            }
            self.by_its_rule(stage)
        } else {
            None
        };
        self.known.changes.extend(change.map(|it| (id, it)));
    }

    fn recompute(&mut self, stage: &Stage, reason: &str) -> Option<Delta> {
        let note = format!("stage {} was recomputed: {reason}", stage.id);
        self.notes.recomputed.insert(stage.id.0, note);
        if stage.state.is_in_view {
            self.build(stage, false);
            return None;
        }
        let change = self.recomputed(stage);
        self.apply(stage, "recompute it", change)
    }

    fn note_parts(&mut self, tree: &Rel) {
        let reason = tree.tree().into_iter().find_map(|it| self.why_unknown(it));
        let note = reason.map(|it| format!("{it}, and only those parts were computed again"));
        let note = note.filter(|it| !self.notes.reread.contains(it));
        self.notes.reread.extend(note);
    }

    fn by_its_rule(&mut self, stage: &Stage) -> Option<Delta> {
        let columns = &stage.state.rows.columns;
        let (what, change) = match stage.rule {
            // These know where their groups are, and so write them themselves.
            Rule::Groups => return self.groups(stage),
            Rule::PartialAggregate => return self.partials(stage),
            Rule::Apply => {
                let change = self.named_delta(stage.rel.input(), &stage.rel.columns, columns)?;
                ("compute its change", change.net(columns))
            }
            Rule::Reread => ("read its row again", self.recomputed(stage)),
            Rule::Refold => ("refold the changed groups", self.refold(stage)?),
            Rule::Band => ("compute its bands again", self.band(stage)?),
            Rule::Resume => ("compute its change", self.resume(stage)?),
            Rule::GroupTopK => ("rank the new rows beside them", self.group_top_k(stage)?),
            Rule::Top => ("merge the first rows", self.top(stage)?),
            Rule::Recursion => match self.recursion(stage) {
                Ok(change) => ("compute its change", change?),
                Err(reason) => return self.recompute(stage, &reason),
            },
        };
        self.apply(stage, what, change)
    }

    /// Applies a change in which no rows cancel, and returns it for the stages that follow.
    fn apply(&mut self, stage: &Stage, what: &str, change: Delta) -> Option<Delta> {
        if stage.state.is_in_view {
            self.write_change(what, change, true);
            return None;
        }
        let (table, inserts_only) = (self.collection(stage), change.inserts_only);
        let checks = Checks {
            inserts_only,
            ..Checks::default()
        };
        let stored = self.step(what, |it| {
            table.store(it.executor, &change.rows, checks).map(sized)
        });
        let stored = stored.filter(|it| it.size > 0)?;
        self.step("apply it to the stage", |it| {
            it.executor
                .run_all(table.apply(&stored))
                .map_err(Error::without_cause)?;
            Ok(((), Some(stored.size)))
        });
        Delta::stored(stored, inserts_only)
    }

    fn maintain_result(&mut self) {
        let plan = self.rows.plan;
        if let Some(change) = self.by_parts() {
            self.note_parts(&plan.root);
            self.write_change("compute the changed parts again", change, true);
        } else if let Some(reason) = self.due(&plan.root, plan.root.obstacle()) {
            self.notes.recomputed.insert(
                self.at,
                match plan.stages.is_empty() {
                    true => reason,
                    false => format!("the last step was recomputed: {reason}"),
                },
            );
            self.write_rows(&self.rows.result());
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

    fn write_change(&mut self, what: &str, change: Delta, is_net: bool) {
        let stored = self.step(what, |it| {
            it.output
                .store(&change.rows, change.inserts_only, is_net)
                .map(sized)
        });
        if let Some(stored) = stored.filter(|it| it.size > 0) {
            self.step("write it to the view", |it| {
                it.output.apply(&stored).map_err(Error::without_cause)?;
                Ok(((), Some(stored.size)))
            });
        }
    }

    fn write_rows(&mut self, rows: &Query) {
        self.step("compute and write the view", |it| {
            Ok(((), Some(it.output.replace(rows)?)))
        });
    }
}
