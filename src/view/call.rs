//! A call that defines or refreshes views: one transaction, begun again if a view must take
//! another way.

use super::definition::{Definition, Options, RunOptions};
use super::dependants::refuse_reading_itself;
use super::order::Order;
use super::profile::commit_key;
use super::retry::Failures;
use super::run::Runner;
use crate::error::Result;
use crate::follow;
use crate::session::Session;
use crate::store::{Catalog, Report, Trickle};

/// Stores the query that `write_query` gives under `name`, and brings that view up to date.
pub fn define(
    session: &Session,
    name: &[String],
    options: &Options,
    run: &RunOptions,
    write_query: &dyn Fn() -> Result<String>,
) -> Result<Vec<Report>> {
    transaction(session, run, &|runner| {
        let table = session.resolve_target(name)?;
        let is_view = |known: &Trickle| known.view.is_some();
        let mut catalog = runner.sources.catalogs.of(&table.database)?;
        let replaced = catalog.vacate(session, name, &table, run.on_existing, is_view)?;
        drop(catalog);
        let mut definition = Definition::new(&write_query()?, options, session.settings());
        let known = runner.sources.catalogs.live(&table)?;
        let known = known.and_then(|(known, _)| Definition::of(&known).ok());
        if let Some(known) = known.filter(|known| known.query == definition.query) {
            (definition.sizes, definition.builtins) = (known.sizes, known.builtins);
            definition.bindings = known.bindings;
            (definition.accepted, definition.parts) = (known.accepted, known.parts);
        }
        let mut order = Order::new(runner, run, &table.database);
        order.define(&table, definition)?;
        order.finish()?;
        if replaced.is_some() {
            refuse_reading_itself(&runner.sources.catalogs, &table)?;
        }
        Ok(table.database)
    })
}

/// Makes the Trickle `name` follow `source`, and runs it under `own` after all upstream of it.
pub fn follow(
    session: &Session,
    name: &[String],
    source: &str,
    options: &follow::Options,
    own: &RunOptions,
) -> Result<Vec<Report>> {
    let run = &own.shared();
    transaction(session, run, &|runner| {
        let table = session.resolve_target(name)?;
        let definition = follow::Definition {
            source: source.into(),
            options: options.clone(),
            settings: session.settings(),
        };
        let mut order = Order::new(runner, run, &table.database);
        order.pull(&table, &definition, own)?;
        order.finish()?;
        Ok(table.database)
    })
}

/// Refreshes the view or follower that `target` finds and all upstream of it, or else every one
/// of the current database.
pub fn refresh(
    session: &Session,
    run: &RunOptions,
    target: &dyn Fn() -> Result<Option<(Catalog, Trickle)>>,
) -> Result<Vec<Report>> {
    transaction(session, run, &|runner| {
        if let Some((catalog, view)) = target()? {
            catalog.refuse_cut_down_inputs(session)?;
            runner.sources.catalogs.adopt(catalog);
            runner.sources.catalogs.examine_with_sources(&view)?;
            if view.follows.is_none() {
                Definition::of(&view)?;
            } else if runner.sources.catalogs.live(&view.table())?.is_none() {
                bail!("its table was dropped or replaced; call trickle_follow again");
            }
            let mut order = Order::new(runner, run, &view.database);
            order.run_with_upstream(&view)?;
            order.finish()?;
            return Ok(view.database);
        }
        let database = session.search_path().database().to_string();
        (runner.sources.catalogs.of(&database)?).refuse_cut_down_inputs(session)?;
        let trickles = runner.sources.catalogs.of(&database)?.trickles().to_vec();
        runner.sources.catalogs.examine_refreshed(&database)?;
        let mut order = Order::new(runner, run, &database);
        for trickle in trickles.iter().filter(|trickle| trickle.is_refreshed()) {
            order.visit(&trickle.table())?;
        }
        order.finish()?;
        Ok(database)
    })
}

/// Runs `work`, which returns the database it wrote. A failed statement ends DuckDB's transaction,
/// so each new failure starts it again.
pub fn transaction(
    session: &Session,
    options: &RunOptions,
    work: &dyn Fn(&mut Runner) -> Result<String>,
) -> Result<Vec<Report>> {
    let (callers, mut failures) = (session.settings(), Failures::new());
    loop {
        let known = failures.len();
        let result = session.write(|| {
            let mut runner = Runner::new(session, options, &mut failures);
            let database = work(&mut runner)?;
            runner.sources.catalogs.of(&database)?.flush(session)?;
            Ok((database, runner.reports))
        });
        match result {
            Ok((database, reports)) => {
                if let Some(last) = reports.last() {
                    session.remember_commit(commit_key(&database, last.f));
                }
                return Ok(reports);
            }
            Err(error) if failures.len() == known => return Err(error),
            Err(_) => session.apply(&callers)?,
        }
    }
}
