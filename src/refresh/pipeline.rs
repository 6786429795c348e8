//! Runs one view, or many in dependency order, in one transaction.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::catalogs::Catalogs;
use super::definition::{Definition, Options, Policy, Signature, State};
use super::run::Run;
use super::strategy::{Decision, Situation};
use crate::error::{Cause, Error, Result, bail};
use crate::query::Plan;
use crate::session::Session;
use crate::sql::{TableName, find, join, list, mentions};
use crate::store::{
    Catalog, Freshness, Health, Report, Retention, Spec, Trickle, ViewRecord, Writer,
};

/// The arguments that hold for one call only.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub f: Option<Freshness>,
    pub retention: Retention,
    pub strategy: Option<Policy>,
}

/// Stores the query that `write_query` gives under `name`, and brings that view up to date.
pub fn define(
    session: &Session,
    name: &[String],
    options: &Options,
    run: &RunOptions,
    write_query: &dyn Fn() -> Result<String>,
) -> Result<Vec<Report>> {
    transaction(session, run, &|pipeline| {
        let table = session.resolve_target(name)?;
        let mut definition = Definition {
            query: write_query()?,
            options: options.clone(),
            settings: session.settings(),
        };
        // The same query keeps the time zone and the like that it was defined under.
        let known = pipeline
            .catalogs
            .live(&table)?
            .and_then(|(known, _)| Definition::of(&known).ok());
        if let Some(known) = known.filter(|known| known.query == definition.query) {
            definition.settings = known.settings.with_search_path(&session.search_path());
        }
        pipeline.run(&table, &definition, None)?;
        Ok(table.database)
    })
}

/// Refreshes the view that `target` finds and all upstream of it, or else every view of the
/// current database.
pub fn refresh(
    session: &Session,
    run: &RunOptions,
    target: &dyn Fn() -> Result<Option<(Catalog, Trickle)>>,
) -> Result<Vec<Report>> {
    transaction(session, run, &|pipeline| {
        if let Some((catalog, view)) = target()? {
            pipeline.catalogs.adopt(catalog);
            State::of(&view)?;
            pipeline.run_with_upstream(&view, &mut vec![])?;
            return Ok(view.database);
        }
        let database = session.search_path().database().to_string();
        let trickles = pipeline.catalogs.of(&database)?.trickles().to_vec();
        for view in trickles.iter().filter(|trickle| trickle.view.is_some()) {
            pipeline.run_if_view(&view.table(), &database, &mut vec![])?;
        }
        Ok(database)
    })
}

/// Runs `work`, which returns the database it wrote. DuckDB may evaluate an expression on rows
/// that a recompute would have filtered out first; a view that fails so is recomputed instead.
fn transaction(
    session: &Session,
    run: &RunOptions,
    work: &dyn Fn(&mut Pipeline) -> Result<String>,
) -> Result<Vec<Report>> {
    let (callers, mut setbacks) = (session.settings(), HashMap::new());
    loop {
        let known = setbacks.len();
        let result = session.write(|| {
            let mut pipeline = Pipeline {
                catalogs: Catalogs::new(session),
                run,
                setbacks: &mut setbacks,
                done: vec![],
                reports: vec![],
            };
            let database = work(&mut pipeline)?;
            pipeline.catalogs.of(&database)?.flush(session)?;
            Ok(pipeline.reports)
        });
        if result.is_ok() || setbacks.len() == known {
            return result;
        }
        session.apply(&callers)?;
    }
}

struct Pipeline<'a> {
    catalogs: Catalogs<'a>,
    run: &'a RunOptions,
    /// The views whose incremental run failed on a value in an earlier attempt, and how.
    setbacks: &'a mut HashMap<TableName, String>,
    done: Vec<TableName>,
    reports: Vec<Report>,
}

impl Pipeline<'_> {
    /// `path` holds the views that are waiting for this one.
    fn run_with_upstream(&mut self, view: &Trickle, path: &mut Vec<TableName>) -> Result<()> {
        let table = view.table();
        if path.contains(&table) {
            return Err(cycle(
                path.iter()
                    .skip_while(|step| **step != table)
                    .chain([&table])
                    .map(|step| step.name.clone())
                    .collect(),
            ));
        }
        let about_it = |error: Error| error.about(format!("view {}", view.name));
        let definition = Definition::of(view).map_err(about_it)?;
        path.push(table.clone());
        // The sources it had come first, as its query may only bind to their new columns.
        for source in self.recorded_sources(view)? {
            self.run_if_view(&source, &table.database, path)?;
        }
        let plan = self.catalogs.plan(&definition).map_err(about_it)?;
        let runs = self.done.len();
        for source in plan.source_tables() {
            self.run_if_view(source, &table.database, path)?;
        }
        for source in self.mentioned_views(&plan, path)? {
            self.run_if_view(&source, &table.database, path)?;
        }
        path.pop();
        let plan = (self.done.len() == runs).then_some(plan);
        self.run(&table, &definition, plan).map_err(about_it)
    }

    /// One transaction writes one database, so a view in another is read as it stands.
    fn run_if_view(
        &mut self,
        table: &TableName,
        database: &str,
        path: &mut Vec<TableName>,
    ) -> Result<()> {
        if self.done.contains(table) || !table.database.eq_ignore_ascii_case(database) {
            return Ok(());
        }
        match self.catalogs.live(table)? {
            Some((view, _)) if view.view.is_some() => self.run_with_upstream(&view, path),
            _ => Ok(()),
        }
    }

    /// A `PIVOT` or `query_table` hides what it reads, so the views that its text names go first,
    /// unless they wait for one on `path`. A false match only changes the order.
    fn mentioned_views(&self, plan: &Plan, path: &[TableName]) -> Result<Vec<TableName>> {
        let hidden = plan
            .graph
            .sources
            .iter()
            .filter(|source| source.table.is_none());
        let text = join(hidden.map(|source| &source.relation), " ");
        let is_mentioned = |view: &&Trickle| mentions(&text, &view.name);
        let catalog = self.catalogs.of(&path[0].database)?;
        let named: Vec<_> = catalog
            .trickles()
            .iter()
            .filter(is_mentioned)
            .map(Trickle::table)
            .collect();
        drop(catalog);
        let mut free = vec![];
        for view in named {
            let routes = path
                .iter()
                .map(|waiting| self.path_to(waiting, &view, &mut vec![]));
            if routes
                .collect::<Result<Vec<_>>>()?
                .iter()
                .all(Option::is_none)
            {
                free.push(view);
            }
        }
        Ok(free)
    }

    fn recorded_sources(&self, view: &Trickle) -> Result<Vec<TableName>> {
        let mut tables = vec![];
        for source in view.view.iter().flat_map(|record| &record.sources) {
            let catalog = self
                .catalogs
                .of(source.database.as_ref().unwrap_or(&view.database))?;
            tables.extend(catalog.successor(source).map(Trickle::table));
        }
        Ok(tables)
    }

    /// `plan` is the definition's, if nothing has run since it was checked.
    fn run(
        &mut self,
        table: &TableName,
        definition: &Definition,
        plan: Option<Arc<Plan>>,
    ) -> Result<()> {
        let (started, session) = (Instant::now(), self.catalogs.session);
        let (view, health) = self.catalogs.live(table)?.unzip();
        if let Some(inlet) = view.as_ref().filter(|known| known.view.is_none()) {
            bail!(
                "{} is {}, not a view; choose another name, or trickle_drop it first",
                inlet.name,
                inlet.kind()
            );
        }
        let mut plan = plan.map_or_else(|| self.catalogs.plan(definition), Ok)?;
        let mut survey = self
            .catalogs
            .survey(&plan, &table.database, view.as_ref())?;
        // A rebuilt source may have a collation that it lacked, which no assumption records.
        if view.is_some() && survey.why_severed().is_some() {
            plan = self.catalogs.fresh_plan(definition)?;
            survey = self
                .catalogs
                .survey(&plan, &table.database, view.as_ref())?;
        }
        let stored_policy = definition.options.strategy;
        let policy = self
            .run
            .strategy
            .filter(|_| stored_policy != Policy::Full)
            .unwrap_or(stored_policy);
        self.check(table, definition, &plan, policy)?;
        let mut decision = Situation {
            catalogs: &self.catalogs,
            definition,
            plan: &plan,
            survey: &survey,
        }
        .decide(view.as_ref(), policy)?;
        if let (Decision::Maintain(_), Some(setback)) = (&decision, self.setbacks.get(table)) {
            decision = Decision::Recompute(format!(
                "the incremental run failed on a row that the query leaves out ({setback})"
            ));
        }

        let mut catalog = self.catalogs.of(&table.database)?;
        let mut writer = Writer::open(
            session,
            &mut catalog,
            table.clone(),
            self.spec(definition, &plan),
        )?;
        if matches!(health, Some(Health::Altered(_))) {
            writer.audit(true)?;
        }
        if matches!(decision, Decision::Rebuild(_)) {
            writer.expect_other_collations();
        }
        let (run, is_incremental) = (
            Run::new(&plan, session, writer.trickle()),
            matches!(decision, Decision::Maintain(_)),
        );
        let result = session.scoped(|| {
            let outcome = run.carry_out(decision)?;
            run.write(outcome.output, &mut writer)
                .map(|()| (outcome.strategy, outcome.reason))
        });
        let (strategy, reason) = result.inspect_err(|error| {
            if is_incremental && error.cause == Cause::Value {
                self.setbacks.insert(
                    table.clone(),
                    error.message.lines().next().unwrap_or_default().into(),
                );
            }
        })?;
        let state = State {
            options: definition.options.clone(),
            settings: definition.settings.relative_to(&table.database),
            signature: Signature::of(&plan),
            fingerprints: survey.fingerprints,
        };
        let record = ViewRecord {
            definition: definition.query.clone(),
            sources: survey.records,
            stages: run
                .state_tables()
                .into_iter()
                .map(|table| table.name.clone())
                .collect(),
            state: serde_json::to_value(state).map_err(|error| Error::new(error.to_string()))?,
        };
        self.catalogs.written(table);
        self.reports.push(
            writer
                .started_at(started)
                .finish(strategy, reason, Some(record))?,
        );
        self.done.push(table.clone());
        Ok(())
    }

    fn spec(&self, definition: &Definition, plan: &Plan) -> Spec {
        let (options, key) = (&definition.options, definition.key(plan));
        Spec {
            mode: options.mode,
            key: key.to_vec(),
            key_is_proven: plan.is_unique(key),
            is_view: true,
            f: self.run.f,
            retention: self.run.retention.clone(),
            fail_on_conflict: options.fail_on_conflict,
            log_drops: options.log_drops,
        }
    }

    fn check(
        &self,
        table: &TableName,
        definition: &Definition,
        plan: &Plan,
        policy: Policy,
    ) -> Result<()> {
        definition.options.p.check(&plan.graph.sources)?;
        if let Some(missing) = definition
            .options
            .pk
            .iter()
            .find(|name| find(&plan.columns, name).is_none())
        {
            bail!(
                "the pk column {missing} is not among its columns ({})",
                list(plan.columns.iter().map(|c| &c.name))
            );
        }
        if let (Policy::Incremental, Some(obstacle)) = (policy, plan.obstacles().first()) {
            bail!(
                "it cannot be maintained incrementally: {}; strategy := 'auto' recomputes that part",
                obstacle.reason
            );
        }
        let mut seen = vec![];
        for source in plan.source_tables() {
            if let Some(path) = self.path_to(table, source, &mut seen)? {
                return Err(cycle([vec![table.name.clone()], path].concat()));
            }
        }
        Ok(())
    }

    /// The names along a chain of views by which `from` reads `target`.
    fn path_to(
        &self,
        target: &TableName,
        from: &TableName,
        seen: &mut Vec<TableName>,
    ) -> Result<Option<Vec<String>>> {
        if from == target {
            return Ok(Some(vec![from.name.clone()]));
        }
        let Some(trickle) = self
            .catalogs
            .of(&from.database)?
            .get(from)
            .filter(|_| !seen.contains(from))
            .cloned()
        else {
            return Ok(None);
        };
        seen.push(from.clone());
        for source in self.recorded_sources(&trickle)? {
            if let Some(path) = self.path_to(target, &source, seen)? {
                return Ok(Some([vec![from.name.clone()], path].concat()));
            }
        }
        Ok(None)
    }
}

fn cycle(names: Vec<String>) -> Error {
    Error::new(format!(
        "the views would form a cycle: {}; a view cannot read its own result",
        join(names, " reads ")
    ))
}
