//! The work that was chosen for one run of a view: doing it, and what the view's record keeps of it.

use std::sync::Arc;

use serde_json::json;

use super::choice::Choice;
use super::compile::Compiled;
use super::cost::{Costs, Run, StepTime};
use super::definition::{Definition, RunOptions, StrategyOption};
use super::output::ViewOutput;
use super::sizing::{LARGE_ROWS, resize};
use super::tables::{state_tables, tables};
use crate::delta::{self, Notes, Work};
use crate::error::Result;
use crate::physical::Plan;
use crate::session::Session;
use crate::source::Observation;
use crate::sql::{join, large};
use crate::store::{Catalogs, Outcome, Spec, Strategy, Trickle, ViewRecord, Writer};

pub struct Job {
    pub definition: Definition,
    pub compiled: Arc<Compiled>,
    pub observed: Observation,
    pub choice: Choice,
    pub costs: Costs,
}

impl Job {
    /// Computes the view whole, unless it was going to be anyway.
    pub fn stop_maintaining(&mut self, reason: String) {
        if matches!(self.choice.work, None | Some(Work::Maintain(..))) {
            self.choice = Choice::whole(Work::Refill, reason);
        }
    }

    fn has_grown(&self) -> bool {
        self.observed.rows() > 2 * self.costs.input_rows
    }

    /// Measures what the passes go by, for a first build and again once the data has grown.
    pub fn resize(&mut self, catalogs: &Catalogs) -> Result<()> {
        let is_due = match self.choice.work {
            Some(Work::Create) => true,
            Some(Work::Refill) => self.has_grown(),
            _ => false,
        };
        if is_due && self.observed.rows() >= large(LARGE_ROWS) {
            let resized = resize(catalogs, &mut self.definition)?;
            if resized.signature != self.compiled.signature {
                self.choice.work = Some(Work::Create);
            }
            self.compiled = resized;
        }
        Ok(())
    }

    pub fn spec(&self, run: &RunOptions) -> Spec {
        let (definition, compiled) = (&self.definition, &self.compiled);
        let (options, key) = (&definition.options, definition.key(&compiled.key));
        Spec {
            mode: options.mode,
            key: key.to_vec(),
            key_is_proven: !key.is_empty() && (key == compiled.key || compiled.plan.is_unique(key)),
            inner_key: compiled.inner_key.clone(),
            is_view: true,
            is_follower: false,
            cluster_by: run.cluster_by.clone(),
            is_logged: !options.is_unlogged,
            f: run.f,
            retention: run.retention.clone(),
            fail_on_conflict: options.fail_on_conflict,
            log_drops: options.log_drops,
            on_existing: run.on_existing,
        }
    }

    /// Returns the strategy and the reason to report.
    pub fn execute(&mut self, session: &Session, writer: &mut Writer) -> Result<Outcome> {
        let (plan, Some(work)) = (&self.compiled.plan, &self.choice.work) else {
            return Ok((Strategy::Skipped, None));
        };
        if matches!(work, Work::Create) {
            writer.expect_other_collations();
        }
        let is_maintained = matches!(work, Work::Maintain(..));
        let verb = if is_maintained {
            "maintaining"
        } else {
            "computing"
        };
        session.log(|| format!("{}: {verb} it", writer.trickle().name))?;
        let states = std::mem::take(&mut self.observed.states);
        let tables = tables(plan, writer.trickle(), states);
        session.lap_if_long("choose the work");
        let mut output = ViewOutput {
            session,
            plan,
            writer,
            times: vec![],
        };
        let hints = &self.choice.hints;
        let notes = delta::refresh(plan, &tables, work, hints, session, &mut output)?;
        let reason = self.choice.reason.take();
        let outcome = match is_maintained {
            true => reported(plan, notes, reason),
            false => {
                let obstacle = || Some(plan.obstacles().next()?.reason);
                (Strategy::Full, reason.or_else(obstacle))
            }
        };
        self.learn(&output.times);
        Ok(outcome)
    }

    fn learn(&mut self, steps: &[StepTime]) {
        let (plan, choice, has_grown) = (&self.compiled.plan, &self.choice, self.has_grown());
        let run = Run {
            plan,
            shares: choice.shares.as_deref().unwrap_or_default(),
            input_rows: self.observed.rows(),
            is_logged: !self.definition.options.is_unlogged,
        };
        let (fits, costs) = (self.costs.fits(plan, run.input_rows), &mut self.costs);
        match choice.work {
            Some(Work::Create) => *costs = Costs::of_build(&run, steps),
            Some(Work::Refill) if has_grown || !fits => *costs = Costs::of_build(&run, steps),
            _ if choice.shares.is_none() || !fits => {}
            Some(Work::Refill) => costs.learn(&run, steps, |_| true),
            _ => costs.learn(&run, steps, |at| choice.hints.recomputed.contains_key(&at)),
        }
    }

    /// What the next run of `view` goes by.
    pub fn record(self, view: &Trickle) -> ViewRecord {
        let (mut definition, compiled) = (self.definition, self.compiled);
        let settings = definition
            .settings
            .completed_by(&compiled.signature.settings);
        definition.settings = settings.relative_to(&view.database);
        definition.signature = compiled.signature.clone();
        definition.builtins = compiled.builtins.clone();
        definition.accepted = compiled.accepted.clone();
        // A view that asks to be incremental falls back only for a call that allows it.
        let is_strict = definition.options.strategy == StrategyOption::Incremental;
        definition.fallback.take_if(|_| is_strict);
        ViewRecord {
            state: json!(definition),
            definition: definition.query,
            sources: self.observed.records,
            stages: state_tables(&compiled.plan, view),
            costs: json!(self.costs),
        }
    }
}

/// How a run that took in changes is reported.
fn reported(plan: &Plan, notes: Notes, why: Option<String>) -> Outcome {
    let (strategy, reasons) = match notes.recomputed.is_empty() {
        true => (Strategy::Incremental, notes.reread),
        false if plan.is_recomputed_whole() => (Strategy::Full, notes.recomputed),
        false => (Strategy::Partial, notes.recomputed),
    };
    let reasons = Vec::from_iter(why.into_iter().chain(reasons));
    (strategy, (!reasons.is_empty()).then(|| join(reasons, "; ")))
}
