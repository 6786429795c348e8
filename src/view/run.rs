//! Runs one view: surveys its sources, chooses the work, has it done, and records the run.

use std::sync::Arc;
use std::time::Instant;

use super::choice::{Choice, Situation};
use super::compile::{Compiled, compiled};
use super::definition::{Definition, Record, StrategyOption};
use crate::delta::{Progress, Refresh, Tables, Work};
use crate::error::{Cause, Error, Result, bail};
use crate::physical::Plan;
use crate::session::Session;
use crate::source::Sources;
use crate::sql::{TableName, find, join, list};
use crate::store::{
    Freshness, Health, Report, Retention, Spec, Strategy, Trickle, ViewRecord, Writer, hidden,
};

/// The arguments that hold for one call only.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub f: Option<Freshness>,
    pub retention: Retention,
    pub strategy: Option<StrategyOption>,
}

/// What failed for a view in an earlier attempt of this call, with DuckDB's message.
pub type Setbacks = Vec<(TableName, Failed, String)>;

/// DuckDB may evaluate an expression of ours on a row that the user's own query never gets to. If
/// the next way succeeds, that was so; if not, its error is the user's.
#[derive(Clone, Copy, PartialEq)]
pub enum Failed {
    /// Its stages are computed whole instead.
    Maintaining,
    /// The query is run as it is written instead, until the view is defined again.
    Computing,
}

pub struct Runner<'a> {
    pub sources: Sources<'a>,
    options: &'a RunOptions,
    setbacks: &'a mut Setbacks,
    pub reports: Vec<Report>,
}

impl<'a> Runner<'a> {
    pub fn new(session: &'a Session, options: &'a RunOptions, setbacks: &'a mut Setbacks) -> Self {
        Self {
            sources: Sources::new(session),
            options,
            setbacks,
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
        let (view, health) = catalogs.live(table)?.unzip();
        if let Some(inlet) = view.as_ref().filter(|known| known.view.is_none()) {
            bail!(
                "{} is {}, not a view; choose another name, or trickle_drop it first",
                inlet.name,
                inlet.kind()
            );
        }
        if let Some(message) = self.setback(table, Failed::Computing) {
            definition.fallback = Some(format!(
                "it runs as written until it is defined again, since the form in which it would be maintained failed ({message})"
            ));
            known = None;
        }
        let compiled = known.map_or_else(|| compiled(catalogs, &definition), Ok)?;
        let (plan, stored) = (&compiled.plan, definition.options.strategy);
        let strategy = self
            .options
            .strategy
            .filter(|_| stored != StrategyOption::Full)
            .unwrap_or(stored);
        self.check(table, &definition, plan, strategy)?;
        let situation = Situation::new(
            &self.sources,
            &definition,
            &compiled,
            &table.database,
            view.as_ref(),
        )?;
        let mut choice = situation.choose(strategy)?;
        if let Some(message) = self.setback(table, Failed::Maintaining)
            && matches!(choice.work, Some(Work::Maintain(_)))
        {
            let reason =
                format!("its incremental run failed, where a recompute did not ({message})");
            choice = Choice::whole(Work::Refill, reason);
        }

        let (survey, mut catalog) = (situation.survey, catalogs.of(&table.database)?);
        let mut writer = Writer::open(
            session,
            &mut catalog,
            table.clone(),
            self.spec(&definition, &compiled),
        )?;
        if matches!(health, Some(Health::Altered(_))) {
            writer.audit(true)?;
        }
        if matches!(choice.work, Some(Work::Create)) {
            writer.expect_other_collations();
        }
        let tables = tables(
            plan,
            writer.trickle(),
            survey.states,
            session.scratch_prefix(),
        );
        let stages = state_tables(plan, writer.trickle());
        let (strategy, reason) = match &choice.work {
            None => (Strategy::Skipped, None),
            Some(work) => {
                let refresh = Refresh::new(plan, &tables, work);
                let progress = session
                    .scoped(|| crate::exec::run(session, refresh, &mut writer, &plan.columns));
                let note =
                    |error| note_setback(self.setbacks, table, &compiled, work, strategy, error);
                let progress = progress.map_err(note)?;
                match work {
                    Work::Maintain(_) => reported(plan, progress),
                    _ => (
                        Strategy::Full,
                        choice
                            .reason
                            .or_else(|| Some(plan.obstacles().next()?.reason)),
                    ),
                }
            }
        };
        let record = Record {
            options: definition.options,
            settings: definition.settings.relative_to(&table.database),
            signature: compiled.signature.clone(),
            fingerprints: survey.contents,
            fallback: definition.fallback,
        };
        let record = ViewRecord {
            definition: definition.query,
            sources: survey.records,
            stages,
            state: serde_json::to_value(record).map_err(|error| Error::new(error.to_string()))?,
        };
        self.sources.written(table);
        self.reports.push(
            writer
                .started_at(started)
                .finish(strategy, reason, Some(record))?,
        );
        Ok(())
    }

    fn setback(&self, table: &TableName, failed: Failed) -> Option<&String> {
        let found = self
            .setbacks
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
            is_view: true,
            f: self.options.f,
            retention: self.options.retention.clone(),
            fail_on_conflict: options.fail_on_conflict,
            log_drops: options.log_drops,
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

/// Notes a failure that another way of running the view may avoid, if the caller allows one.
fn note_setback(
    setbacks: &mut Setbacks,
    table: &TableName,
    compiled: &Compiled,
    work: &Work,
    strategy: StrategyOption,
    error: Error,
) -> Error {
    let failed = match work {
        _ if compiled.is_as_written || !matches!(error.cause, Cause::Value | Cause::Statement) => {
            return error;
        }
        Work::Maintain(_) => Failed::Maintaining,
        _ => Failed::Computing,
    };
    if strategy == StrategyOption::Incremental {
        let hint = "if the query runs by itself, strategy := 'auto' recomputes it";
        return Error::new(format!("{}; {hint}", error.message));
    }
    setbacks.push((
        table.clone(),
        failed,
        error.message.lines().next().unwrap_or_default().into(),
    ));
    error
}

/// How a run that took in changes is reported.
fn reported(plan: &Plan, progress: Progress) -> (Strategy, Option<String>) {
    let (strategy, reasons) = match progress.recomputed.is_empty() {
        true => (Strategy::Incremental, progress.reread),
        false if plan.is_recomputed_whole() => (Strategy::Full, progress.recomputed),
        false => (Strategy::Partial, progress.recomputed),
    };
    (strategy, (!reasons.is_empty()).then(|| join(reasons, "; ")))
}

fn stage_tables(view: &Trickle, at: usize) -> [String; 2] {
    ["stage", "tail"].map(|kind| format!("{kind}_{}_{at}", view.id))
}

pub fn tables(plan: &Plan, view: &Trickle, sources: Vec<String>, temp_prefix: String) -> Tables {
    let qualified =
        |at| stage_tables(view, at).map(|name| hidden(&view.database, &name).to_string());
    Tables {
        view: view.table().to_string(),
        sources,
        stages: (0..plan.stages.len()).map(qualified).collect(),
        temp_prefix,
    }
}

/// The names of the tables that hold the view's state.
fn state_tables(plan: &Plan, view: &Trickle) -> Vec<String> {
    let tables = plan.stages.iter().flat_map(|stage| {
        let exists = [!stage.state.is_in_view, stage.state.tail.is_some()];
        stage_tables(view, stage.id.0).into_iter().zip(exists)
    });
    tables
        .filter_map(|(name, exists)| exists.then_some(name))
        .collect()
}

pub fn cycle<'t>(views: impl Iterator<Item = &'t TableName>) -> Error {
    Error::new(format!(
        "the views would form a cycle: {}; a view cannot read its own result",
        join(views.map(|view| &view.name), " reads ")
    ))
}
