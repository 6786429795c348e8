//! Runs one view: compiles it, observes its sources, chooses the work, has it done, and reports.

use std::sync::Arc;

use std::time::Instant;

use super::arrange::arrange;
use super::compile::{Compiled, compiled};
use super::definition::{Definition, RunOptions, StrategyOption};
use super::job::{Job, Policy};
use super::keep::Keeper;
use super::retry::{Failed, Failures, note_failure, note_unread};
use crate::error::{Error, Result};
use crate::inlet::Corrected;
use crate::physical::Plan;
use crate::session::Session;
use crate::source::{Access, Observer, Sources};
use crate::sql::{TableName, join, pick};
use crate::store::{CORRECTED, Catalogs, Report, Trickle, Writer, refuse_unusable_name};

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
        definition: Definition,
        known: Option<Arc<Compiled>>,
    ) -> Result<()> {
        (self.sources.session).scoped(|| self.run_in_scope(table, definition, known))
    }

    fn run_in_scope(
        &mut self,
        table: &TableName,
        mut definition: Definition,
        known: Option<Arc<Compiled>>,
    ) -> Result<()> {
        let session = self.sources.session;
        let view = self.sources.catalogs.live(table)?.map(|(view, _)| view);
        if let Some(inlet) = view.as_ref().filter(|known| known.view.is_none()) {
            bail!(
                "{} is {}, not a view; choose another name, or trickle_drop it first",
                inlet.name,
                inlet.kind()
            );
        }
        let compiled = self.compile(table, &mut definition, known)?;
        let strategy = match definition.options.strategy {
            StrategyOption::Full => StrategyOption::Full,
            stored => self.options.strategy.unwrap_or(stored),
        };
        self.check(table, &definition, &compiled.plan, strategy)?;
        // Before a mirror is made for it.
        if view.is_none() {
            refuse_unusable_name(session, table, self.options.on_existing)?;
        }
        self.sources
            .catalogs
            .of(&table.database)?
            .prepare(session)?;
        let observer = Observer {
            sources: &self.sources,
            plan: &compiled.plan,
            database: &table.database,
            view: view.as_ref(),
            access: Access {
                will_write: true,
                rereads: strategy == StrategyOption::Full,
                is_alone: self.failure(table, Failed::Reading).is_some(),
                ..Access::default()
            },
        };
        let job = arrange(observer, definition, compiled.clone(), strategy);
        let mut job = job.map_err(|it| note_unread(self.failures, table, it))?;
        if let Some(message) = self.failure(table, Failed::Maintaining)
            && job.choice.work.is_some()
        {
            job.stop_maintaining(format!(
                "its incremental run failed, where a recompute did not ({message})"
            ));
        }
        let started = Instant::now();
        (job.observed.catch_up(&self.sources))
            .map_err(|it| note_unread(self.failures, table, it))?;
        let catching_up = started.elapsed().as_secs_f64() * 1e3;
        let corrected = Corrected::among(&self.sources, &job.compiled.plan, &job.observed)?;

        let mut catalog = self.sources.catalogs.of(&table.database)?;
        let spec = job.spec(self.options);
        let mut writer = Writer::open(session, &mut catalog, table.clone(), spec)?;
        if corrected.pass_to(&mut writer, &job.compiled.plan) {
            job.stop_maintaining(CORRECTED.into());
        }
        let done = job.execute(session, &mut writer);
        let note = |error| note_failure(self.failures, table, &job, strategy, error);
        let ((strategy, reason), done) = done.map_err(note)?;
        job.learn(session, writer.trickle(), &done, catching_up)?;
        let written = writer.close(strategy, reason)?;
        drop(catalog);
        if job.policy == Policy::FirstBuild {
            keep_after_first_build(&observer, &mut job)
                .map_err(|it| note_unread(self.failures, table, it))?;
        }
        self.sources.written(table, job.choice.work.is_some());
        job.definition.bindings = job.compiled.bindings(&self.sources.catalogs)?;
        let record = job.record(&written.trickle);
        let report = written.record(
            session,
            &mut *self.sources.catalogs.of(&table.database)?,
            Some(record),
        )?;
        session.log(|| {
            let (strategy, ms) = (report.strategy.as_str(), report.elapsed.as_secs_f64() * 1e3);
            format!("{}: {strategy}, {ms:.1} ms", report.name)
        })?;
        self.reports.push(report);
        Ok(())
    }

    fn compile(
        &self,
        table: &TableName,
        definition: &mut Definition,
        mut known: Option<Arc<Compiled>>,
    ) -> Result<Arc<Compiled>> {
        let catalogs = &self.sources.catalogs;
        if let Some(message) = self.failure(table, Failed::Computing) {
            definition.fallback = Some(format!(
                "it runs as written until it is defined again, since the form in which it would \
                 be maintained failed ({message})"
            ));
            known = None;
        }
        let first = known.map_or_else(|| compiled(catalogs, definition), Ok)?;
        let sources = first.plan.source_tables();
        match catalogs.adopt_edits(sources, &table.database, self.options.f)? {
            // Their keys can be relied on again.
            true => compiled(catalogs, definition),
            false => Ok(first),
        }
    }

    fn failure(&self, table: &TableName, failed: Failed) -> Option<&String> {
        let mut failures = self.failures.iter();
        let found = failures.find(|(view, what, _)| view == table && *what == failed);
        found.map(|(.., message)| message)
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
        pick("pk", &options.pk, &plan.columns)?;
        if let (StrategyOption::Incremental, Some(obstacle)) = (strategy, plan.obstacles().next()) {
            bail!(
                "it cannot be maintained incrementally: {}; strategy := 'auto' recomputes that part",
                obstacle.reason
            );
        }
        for source in plan.source_tables() {
            let catalog = self.sources.catalogs.of(&source.database)?;
            let logged = catalog.owner_of(source).filter(|it| it.log() == *source);
            logged.map_or(Ok(()), Trickle::refuse_unlogged)?;
        }
        refuse_cycle(&self.sources.catalogs, table, plan.source_tables())
    }
}

/// Only now is it known what a rebuild takes, and so what is worth keeping of the tables.
fn keep_after_first_build(observer: &Observer, job: &mut Job) -> Result<()> {
    let keeper = Keeper {
        plan: &job.compiled.plan,
        costs: &job.costs,
        observed: &job.observed,
        threads: observer.sources.session.threads(),
        logged_rows: 0,
    };
    let levels = keeper.levels_after_first_build(!job.definition.is_rebuilt);
    observer.switch(&mut job.observed, &levels)?;
    job.observed.catch_up(observer.sources)
}

/// Fails if one of `sources` was last made from `view`.
pub fn refuse_cycle<'t>(
    catalogs: &Catalogs,
    view: &TableName,
    sources: impl Iterator<Item = &'t TableName>,
) -> Result<()> {
    let mut seen = vec![];
    for source in sources {
        if let Some(chain) = catalogs.chain_to(view, source, &mut seen)? {
            return Err(cycle([view].into_iter().chain(&chain)));
        }
    }
    Ok(())
}

pub fn cycle<'t>(views: impl Iterator<Item = &'t TableName>) -> Error {
    error!(
        "the views would form a cycle: {}; a view cannot read its own result",
        join(views.map(|view| &view.name), " reads ")
    )
}
