//! Runs one view: observes its sources, chooses the work, has it done, and records the run.

use std::sync::Arc;
use std::time::Instant;

use super::choice::{Choice, Situation};
use super::compile::{Compiled, compiled};
use super::cost::{Costs, Run};
use super::definition::{Definition, Record, StrategyOption};
use super::retry::{Failed, Failures, note_failure, note_unread};
use super::sizing::{LARGE_ROWS, resize};
use super::tables::{state_tables, tables};
use crate::delta::{Carryover, Refresh, Work};
use crate::error::{Error, Result, bail};
use crate::inlet::Corrected;
use crate::physical::Plan;
use crate::session::Session;
use crate::source::{Access, Sources};
use crate::sql::{TableName, find, join, large, list};
use crate::store::{
    CORRECTED, Freshness, OnExisting, Report, Retention, Spec, Strategy, ViewRecord, Writer,
    refuse_unusable_name,
};

/// The arguments that hold for one call only.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub f: Option<Freshness>,
    pub retention: Retention,
    pub cluster_by: Option<Vec<String>>,
    pub strategy: Option<StrategyOption>,
    pub on_existing: OnExisting,
}

pub struct Runner<'a> {
    pub sources: Sources<'a>,
    options: &'a RunOptions,
    failures: &'a mut Failures,
    pub reports: Vec<Report>,
}

impl<'a> Runner<'a> {
    pub fn new(session: &'a Session, options: &'a RunOptions, failures: &'a mut Failures) -> Self {
        Self {
            sources: Sources::new(session),
            options,
            failures,
            reports: vec![],
        }
    }

    /// `known` is the definition's plan, if nothing has run since it was checked.
    pub fn run(
        &mut self,
        table: &TableName,
        mut definition: Definition,
        mut known: Option<Arc<Compiled>>,
    ) -> Result<()> {
        let (started, session, catalogs) =
            (Instant::now(), self.sources.session, &self.sources.catalogs);
        let view = catalogs.live(table)?.map(|(view, _)| view);
        if let Some(inlet) = view.as_ref().filter(|known| known.view.is_none()) {
            bail!(
                "{} is {}, not a view; choose another name, or trickle_drop it first",
                inlet.name,
                inlet.kind()
            );
        }
        if let Some(message) = self.failure(table, Failed::Computing) {
            definition.fallback = Some(format!(
                "it runs as written until it is defined again, since the form in which it would be maintained failed ({message})"
            ));
            known = None;
        }
        let mut compiled = known.map_or_else(|| compiled(catalogs, &definition), Ok)?;
        if catalogs.adopt_edits(
            compiled.plan.source_tables(),
            &table.database,
            self.options.f,
        )? {
            // Their keys can be relied on again.
            compiled = super::compile::compiled(catalogs, &definition)?;
        }
        let stored = definition.options.strategy;
        let strategy = self
            .options
            .strategy
            .filter(|_| stored != StrategyOption::Full)
            .unwrap_or(stored);
        self.check(table, &definition, &compiled.plan, strategy)?;
        // Before a mirror is made for it.
        if view.is_none() {
            refuse_unusable_name(session, table, self.options.on_existing)?;
        }
        let reads_alone = self.failure(table, Failed::Reading).is_some();
        self.sources.reads_alone.set(reads_alone);
        let situation = Situation::new(
            &self.sources,
            &definition,
            &compiled,
            &table.database,
            view.as_ref(),
            match strategy {
                StrategyOption::Full => Access::Reread,
                _ => Access::CatchUp,
            },
        )
        .map_err(|error| note_unread(self.failures, table, error))?;
        let mut choice = situation.choose(strategy)?;
        if let Some(message) = self.failure(table, Failed::Maintaining)
            && matches!(choice.work, Some(Work::Maintain(_)))
        {
            let reason =
                format!("its incremental run failed, where a recompute did not ({message})");
            choice = Choice::whole(Work::Refill, reason);
        }

        let corrected = Corrected::among(&self.sources, &compiled.plan, &situation.observed)?;
        let Situation {
            observed,
            mut costs,
            ..
        } = situation;
        // What the passes go by is measured again once the data has grown.
        let has_grown = observed.rows > 2 * costs.input_rows;
        if matches!(
            (&choice.work, has_grown),
            (Some(Work::Create), _) | (Some(Work::Refill), true)
        ) && observed.rows >= large(LARGE_ROWS)
        {
            let before = std::mem::replace(&mut compiled, resize(catalogs, &mut definition)?);
            if compiled.signature != before.signature {
                choice.work = Some(Work::Create);
            }
        }

        let (plan, mut catalog) = (&compiled.plan, catalogs.of(&table.database)?);
        let mut writer = Writer::open(
            session,
            &mut catalog,
            table.clone(),
            self.spec(&definition, &compiled),
        )?;

        if matches!(choice.work, Some(Work::Create)) {
            writer.expect_other_collations();
        }
        if corrected.pass_to(&mut writer, plan)
            && matches!(choice.work, None | Some(Work::Maintain(_)))
        {
            choice = Choice::whole(Work::Refill, CORRECTED.into());
        }
        let tables = tables(
            plan,
            writer.trickle(),
            observed.states,
            session.scratch_prefix(),
        );
        let stages = state_tables(plan, writer.trickle());
        let (strategy, reason) = match &choice.work {
            None => (Strategy::Skipped, None),
            Some(work) => {
                let verb = match work {
                    Work::Maintain(_) => "maintaining",
                    _ => "computing",
                };
                session.log(|| format!("{}: {verb} it", table.name))?;
                let refresh = Refresh::new(plan, &tables, work, &choice.hints);
                let done = session
                    .scoped(|| crate::exec::run(session, refresh, &mut writer, &plan.columns));
                let note =
                    |error| note_failure(self.failures, table, &compiled, work, strategy, error);
                let (carryover, steps) = done.map_err(note)?;
                let run = Run {
                    plan,
                    shares: choice.shares.as_deref().unwrap_or_default(),
                    input_rows: observed.rows,
                    is_logged: !definition.options.is_unlogged,
                };
                match work {
                    Work::Create => costs = Costs::of_build(&run, &steps),
                    Work::Refill if has_grown || !costs.fits(plan, observed.rows) => {
                        costs = Costs::of_build(&run, &steps)
                    }
                    _ if choice.shares.is_none() || !costs.fits(plan, observed.rows) => {}
                    Work::Refill => costs.learn(&run, &steps, |_| true),
                    _ => costs.learn(&run, &steps, |at| choice.hints.recomputed.contains_key(&at)),
                }
                writer.set_steps(steps);
                match work {
                    Work::Maintain(_) => reported(plan, carryover, choice.reason),
                    _ => (
                        Strategy::Full,
                        choice
                            .reason
                            .or_else(|| Some(plan.obstacles().next()?.reason)),
                    ),
                }
            }
        };
        let settings = definition
            .settings
            .completed_by(&compiled.signature.settings);
        let record = Record {
            options: definition.options,
            settings: settings.relative_to(&table.database),
            signature: compiled.signature.clone(),
            fingerprints: observed.contents,
            sizes: definition.sizes,
            builtins: compiled.builtins.clone(),
            accepted: compiled.accepted.clone(),
            // A view that asks to be incremental falls back only for a call that allows it.
            fallback: definition
                .fallback
                .filter(|_| stored != StrategyOption::Incremental),
        };
        let record = ViewRecord {
            definition: definition.query,
            sources: observed.records,
            stages,
            state: json(record)?,
            costs: json(costs)?,
        };
        self.sources.written(table, choice.work.is_some());
        let report = writer
            .started_at(started)
            .finish(strategy, reason, Some(record))?;
        session.log(|| {
            let (strategy, ms) = (report.strategy.as_str(), report.elapsed.as_secs_f64() * 1e3);
            format!("{}: {strategy}, {ms:.1} ms", report.name)
        })?;
        self.reports.push(report);
        Ok(())
    }

    fn failure(&self, table: &TableName, failed: Failed) -> Option<&String> {
        let found = self
            .failures
            .iter()
            .find(|(view, what, _)| view == table && *what == failed);
        found.map(|(.., message)| message)
    }

    fn spec(&self, definition: &Definition, compiled: &Compiled) -> Spec {
        let (options, key) = (&definition.options, definition.key(&compiled.key));
        Spec {
            mode: options.mode,
            key: key.to_vec(),
            key_is_proven: !key.is_empty() && (key == compiled.key || compiled.plan.is_unique(key)),
            inner_key: compiled.inner_key.clone(),
            is_view: true,
            is_follower: false,
            cluster_by: self.options.cluster_by.clone(),
            is_logged: !options.is_unlogged,
            f: self.options.f,
            retention: self.options.retention.clone(),
            fail_on_conflict: options.fail_on_conflict,
            log_drops: options.log_drops,
            on_existing: self.options.on_existing,
        }
    }

    fn check(
        &self,
        table: &TableName,
        definition: &Definition,
        plan: &Plan,
        strategy: StrategyOption,
    ) -> Result<()> {
        let options = &definition.options;
        options.p.check(&plan.symbols.sources)?;
        if let Some(missing) = options
            .pk
            .iter()
            .find(|name| find(&plan.columns, name).is_none())
        {
            let columns = list(plan.columns.iter().map(|column| &column.name));
            bail!("the pk column {missing} is not among its columns ({columns})");
        }
        if let (StrategyOption::Incremental, Some(obstacle)) = (strategy, plan.obstacles().next()) {
            bail!(
                "it cannot be maintained incrementally: {}; strategy := 'auto' recomputes that part",
                obstacle.reason
            );
        }
        let (itself, mut seen) = (std::slice::from_ref(table), vec![]);
        for source in plan.source_tables() {
            if let Some(chain) = self.sources.catalogs.chain_to(itself, source, &mut seen)? {
                return Err(cycle(itself.iter().chain(&chain)));
            }
        }
        Ok(())
    }
}

fn json(value: impl serde::Serialize) -> Result<serde_json::Value> {
    serde_json::to_value(value).map_err(|error| Error::new(error.to_string()))
}

/// How a run that took in changes is reported.
fn reported(plan: &Plan, carryover: Carryover, why: Option<String>) -> (Strategy, Option<String>) {
    let (strategy, reasons) = match carryover.recomputed.is_empty() {
        true => (Strategy::Incremental, carryover.reread),
        false if plan.is_recomputed_whole() => (Strategy::Full, carryover.recomputed),
        false => (Strategy::Partial, carryover.recomputed),
    };
    let reasons = Vec::from_iter(why.into_iter().chain(reasons));
    (strategy, (!reasons.is_empty()).then(|| join(reasons, "; ")))
}

pub fn cycle<'t>(views: impl Iterator<Item = &'t TableName>) -> Error {
    Error::new(format!(
        "the views would form a cycle: {}; a view cannot read its own result",
        join(views.map(|view| &view.name), " reads ")
    ))
}
