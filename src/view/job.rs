//! The work that was chosen for one run of a view: doing it, and what the view's record keeps of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::choice::Choice;
use super::compile::Compiled;
use super::cost::{Costs, StepTime};
use super::definition::{Definition, RunOptions, StrategyOption};
use super::freeze::{needed, pruning};
use super::keep::is_always_recomputed;
use super::output::ViewOutput;
use super::tables::{state_tables, tables};
use crate::delta::{self, CheckedKeys, Notes, Work};
use crate::error::Result;
use crate::physical::Plan;
use crate::session::Session;
use crate::source::Observation;
use crate::sql::{Query, join};
use crate::store::{Outcome, Spec, Strategy, Trickle, ViewRecord, Writer};

/// What decided how much the view keeps.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// Its options or its small size did.
    Fixed,
    /// It is large, and nothing is known of its times yet.
    FirstBuild,
    /// Its times did. Finding and taking in a change is `expected` to take that many milliseconds.
    Weighed { is_investment: bool, expected: f64 },
}

impl Policy {
    /// For a run that is skipped.
    pub fn skip(is_large: bool) -> Self {
        match is_large {
            true => Self::Weighed {
                is_investment: false,
                expected: 0.0,
            },
            false => Self::Fixed,
        }
    }
}

pub struct Job {
    pub definition: Definition,
    pub compiled: Arc<Compiled>,
    pub observed: Observation,
    pub choice: Choice,
    pub costs: Costs,
    pub policy: Policy,
    /// Whether the last run left any state, and the stages for which it left none.
    pub had_state: bool,
    pub missing: BTreeSet<usize>,
    /// Whether changes that only reach frozen rows may have been taken out of the sources'.
    pub has_pruned: bool,
}

/// What a run did, and how long that took.
#[derive(Default)]
pub struct Done {
    pub steps: Vec<StepTime>,
    /// The stages that were recomputed. The last step follows them.
    pub recomputed: BTreeSet<usize>,
    /// How many of the view's rows changed, if they were counted.
    pub changed_rows: Option<u64>,
    pub checked_keys: CheckedKeys,
}

impl Done {
    pub fn ms(&self) -> f64 {
        self.steps.iter().map(|it| it.micros as f64 / 1e3).sum()
    }
}

impl Job {
    /// Computes the view whole, unless it was going to be anyway.
    pub fn stop_maintaining(&mut self, reason: String) {
        if matches!(self.choice.work, None | Some(Work::Maintain(..))) {
            let work = match self.definition.is_rebuilt {
                true => Work::AsWritten(Query::text(&self.compiled.whole)),
                false => Work::Refill,
            };
            self.choice = Choice::whole(work, reason);
        }
    }

    pub fn has_grown(&self) -> bool {
        self.observed.rows() > 2 * self.costs.input_rows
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
            expire: None,
            cluster_by: run.cluster_by.clone(),
            is_logged: !options.is_unlogged,
            may_change_little: matches!(self.policy, Policy::Weighed { .. })
                && run.strategy.is_none_or(|it| it == StrategyOption::Auto)
                && self.costs.account.overwrites == 0
                && !self.choice.is_large
                && !is_always_recomputed(&compiled.plan),
            f: run.f,
            retention: run.retention.clone(),
            fail_on_conflict: options.fail_on_conflict,
            log_drops: options.log_drops,
            on_existing: run.on_existing,
        }
    }

    /// Returns the strategy and the reason to report.
    pub fn execute(&self, session: &Session, writer: &mut Writer) -> Result<(Outcome, Done)> {
        if self.has_pruned {
            writer.leave_dropped_uncounted();
        }
        let (plan, Some(work)) = (&self.compiled.plan, &self.choice.work) else {
            return Ok(((Strategy::Skipped, None), Done::default()));
        };
        if self.choice.is_void {
            writer.expect_other_collations();
        }
        let is_maintained = matches!(work, Work::Maintain(..));
        let verb = if is_maintained {
            "maintaining"
        } else {
            "computing"
        };
        session.log(|| format!("{}: {verb} it", writer.trickle().name))?;
        let pruning = pruning(plan, writer.trickle()).unwrap_or_default();
        let states = self.observed.looks.iter().enumerate();
        let states = states.map(|(at, it)| needed(&pruning, at, &it.state));
        let mut tables = tables(plan, writer.trickle(), states.collect());
        (tables.stateless, tables.missing) =
            (self.definition.stateless.clone(), self.missing.clone());
        tables.view = (self.definition.options.equals_query()).then(|| writer.trickle().table());
        session.lap_if_long("choose the work");
        let mut output = ViewOutput {
            session,
            plan,
            writer,
            times: vec![],
            setup_micros: 0,
        };
        let notes = delta::refresh(
            plan,
            &tables,
            work,
            &self.choice.hints,
            session,
            &mut output,
        )?;
        let done = Done {
            steps: output.times,
            recomputed: notes.recomputed.keys().copied().collect(),
            changed_rows: writer.changed_rows(),
            checked_keys: notes.checked_keys.clone(),
        };
        let outcome = match is_maintained {
            true => reported(plan, notes, self.reason()),
            false => {
                let obstacle = || Some(plan.obstacles().next()?.reason);
                (Strategy::Full, self.reason().or_else(obstacle))
            }
        };
        Ok((outcome, done))
    }

    /// Why the work was chosen, with the estimates if they made the view keep more or nothing.
    fn reason(&self) -> Option<String> {
        let reason = self.choice.reason.clone();
        let Policy::Weighed {
            is_investment,
            expected,
        } = self.policy
        else {
            return reason;
        };
        let choice = match (is_investment, self.definition.is_rebuilt) {
            (_, true) if self.compiled.plan.is_recomputed_whole() => {
                return self
                    .compiled
                    .plan
                    .obstacles()
                    .next()
                    .map(|it| it.reason)
                    .or(reason);
            }
            (_, true) => "it keeps no state",
            (true, _) => "it now keeps what it needs to be maintained",
            _ => return reason,
        };
        let rebuild = self.costs.rebuild(self.observed.rows());
        let estimates =
            format!("an estimated {expected:.0} ms to maintain and {rebuild:.0} ms to rebuild");
        let reasons = reason
            .into_iter()
            .chain([format!("{choice}, as it takes {estimates}")]);
        Some(join(reasons, "; "))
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
        let stages = compiled.plan.stages.iter();
        let stages =
            stages.filter(|it| !definition.is_rebuilt && !definition.stateless.contains(&it.id.0));
        ViewRecord {
            state: json!(definition),
            stages: stages.flat_map(|it| state_tables(view, it)).collect(),
            definition: definition.query,
            sources: self
                .observed
                .looks
                .into_iter()
                .map(|it| it.record)
                .collect(),
            costs: json!(self.costs),
            ..ViewRecord::default()
        }
    }
}

/// How a run that took in changes is reported.
fn reported(plan: &Plan, notes: Notes, why: Option<String>) -> Outcome {
    let is_recomputed = |at| notes.recomputed.contains_key(&at);
    let is_whole = (0..plan.stages.len()).all(is_recomputed)
        && (plan.root.core().op.keeps_state() || is_recomputed(plan.stages.len()));
    let (strategy, reasons) = match notes.recomputed.is_empty() {
        true => (Strategy::Incremental, notes.reread),
        false if is_whole || plan.is_recomputed_whole() => {
            (Strategy::Full, notes.recomputed.into_values().collect())
        }
        false => (Strategy::Partial, notes.recomputed.into_values().collect()),
    };
    let reasons = Vec::from_iter(why.into_iter().chain(reasons));
    (strategy, (!reasons.is_empty()).then(|| join(reasons, "; ")))
}
