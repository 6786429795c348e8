//! Runs one view: compiles it, observes its sources, chooses the work, has it done, and reports.

use std::sync::Arc;

use std::time::Instant;

use super::arrange::arrange;
use super::compile::{Compiled, compiled};
use super::definition::{Definition, RunOptions, StrategyOption};
use super::freeze;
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
    pub options: RunOptions,
    pub failures: &'a mut Failures,
    pub reports: Vec<(TableName, Report)>,
    /// The Trickles that this attempt has reported as failed.
    pub failed: Vec<TableName>,
}

impl<'a> Runner<'a> {
    pub fn new(session: &'a Session, options: &RunOptions, failures: &'a mut Failures) -> Self {
        Self {
            sources: Sources::new(session),
            options: options.clone(),
            failures,
            reports: vec![],
            failed: vec![],
        }
    }

    /// A call reports each Trickle once, however often it has run it.
    pub fn add_report(&mut self, table: &TableName, report: Report) {
        match self.reports.iter_mut().find(|it| it.0 == *table) {
            Some((_, earlier)) => earlier.add(report),
            None => self.reports.push((table.clone(), report)),
        }
    }

    pub fn report_failure(&mut self, trickle: &Trickle, reason: String) -> Result<()> {
        let mut catalog = self.sources.catalogs.of(&trickle.database)?;
        let report = catalog.note_failure(self.sources.session, trickle, self.options.f, reason)?;
        drop(catalog);
        self.add_report(&trickle.table(), report);
        Ok(())
    }

    /// Notes that `table` has failed for good, unless `error` has been noted since there were `known` failures.
    pub fn note_fatal(
        &mut self,
        known: usize,
        table: &TableName,
        how: Failed,
        error: Error,
    ) -> Error {
        if self.failures.len() == known
            && self.failure(table, how).is_none()
            && error.is_the_runs(self.sources.session)
        {
            self.failures
                .push((table.clone(), how, error.message.clone()));
        }
        error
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
        let mut view = self.sources.catalogs.live(table)?.map(|(view, _)| view);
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
        if let Some(view) = view.as_mut().filter(|it| it.frozen.is_some()) {
            let mut catalog = self.sources.catalogs.of(&table.database)?;
            let record = catalog.record_mut(&view.id);
            freeze::admit(session, record, &definition, &compiled)?;
            view.clone_from(record);
        }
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
        let spec = job.spec(&self.options);
        let mut writer = Writer::open(session, &mut catalog, table.clone(), spec)?;
        if corrected.pass_to(&mut writer, &job.compiled.plan) {
            job.stop_maintaining(CORRECTED.into());
        }
        let done = job.execute(session, &mut writer);
        let note = |error| note_failure(session, self.failures, table, &job, strategy, error);
        let ((strategy, reason), done) = done.map_err(note)?;
        job.learn(session, writer.trickle(), &done, catching_up)?;
        let mut written = writer.close(strategy, reason)?;
        drop(catalog);
        // Its state is sound again, whatever its last run left in doubt.
        written.trickle.trust_state();
        freeze::advance(
            session,
            &job.definition,
            &job.compiled.plan,
            &mut written.trickle,
        )?;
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
        self.add_report(table, report);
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

    pub fn failure(&self, table: &TableName, failed: Failed) -> Option<&String> {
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
        freeze::refuse_append_mode(definition)?;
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
