//! A call that defines or refreshes views: one transaction, begun again if a view must take
//! another way.

use super::definition::{Definition, Options, RunOptions};
use super::dependants::refuse_reading_itself;
use super::expire::expire_all;
use super::order::Order;
use super::profile::commit_key;
use super::retry::{Failed, Failures};
use super::run::Runner;
use crate::error::{Error, Result};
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
        let (table, failures) = (session.resolve_target(name)?, runner.failures.len());
        let is_view = |known: &Trickle| known.view.is_some();
        let mut catalog = runner.sources.catalogs.of(&table.database)?;
        let replaced = catalog.vacate(session, name, &table, run.on_existing, is_view)?;
        drop(catalog);
        let mut definition = Definition::new(&write_query()?, options, session.settings());
        let known = runner.sources.catalogs.live(&table)?;
        let known = known.and_then(|(known, _)| Definition::of(&known).ok());
        let freeze = options
            .freeze
            .clone()
            .or(known.as_ref().and_then(|it| it.options.freeze.clone()));
        definition.options.freeze = freeze.filter(|it| !it.trim().is_empty());
        if let Some(known) = known.filter(|known| known.query == definition.query) {
            (definition.sizes, definition.builtins) = (known.sizes, known.builtins);
            definition.bindings = known.bindings;
            (definition.accepted, definition.parts) = (known.accepted, known.parts);
        }
        let mut order = Order::new(runner, run, &table.database);
        let outcome = order
            .define(&table, definition)
            .and_then(|()| order.finish());
        outcome.map_err(|error| runner.note_fatal(failures, &table, Failed::Wholly, error))?;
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
        let (table, failures) = (session.resolve_target(name)?, runner.failures.len());
        let definition = follow::Definition {
            source: source.into(),
            depth: None,
            database: table.database.clone(),
            options: options.clone(),
            settings: session.settings(),
        };
        let mut order = Order::new(runner, run, &table.database);
        let outcome = order
            .pull(&table, &definition, own)
            .and_then(|()| order.finish());
        outcome.map_err(|error| runner.note_fatal(failures, &table, Failed::Wholly, error))?;
        Ok(table.database)
    })
}

/// Refreshes the views and followers that `find` gives for `names`, and all upstream of them.
pub fn refresh_named(
    session: &Session,
    run: &RunOptions,
    names: &[String],
    find: &dyn Fn(&str) -> Result<(Catalog, Trickle)>,
) -> Result<Vec<Report>> {
    let about = |name: &str, error: Error| {
        if names.len() > 1 {
            error.about(name)
        } else {
            error
        }
    };
    transaction(session, run, &|runner| {
        let (catalogs, mut targets) = (&runner.sources.catalogs, Vec::<Trickle>::new());
        for name in names {
            let (catalog, view) = find(name).map_err(|error| about(name, error))?;
            match targets.first() {
                None => {
                    catalog.refuse_cut_down_inputs(session)?;
                    catalogs.adopt(catalog);
                }
                Some(first) if first.database.eq_ignore_ascii_case(&view.database) => {}
                Some(first) => bail!(
                    "{} and {} are in different databases, and a call writes only one; refresh them apart",
                    first.name,
                    view.name
                ),
            }
            catalogs.examine_with_sources(&view)?;
            if view.follows.is_none() {
                Definition::of(&view).map_err(|error| about(name, error))?;
            } else if catalogs.live(&view.table())?.is_none() {
                return Err(about(
                    name,
                    error!("its table was dropped or replaced; call trickle_follow again"),
                ));
            }
            targets.push(view);
        }
        let database = targets
            .first()
            .map_or(session.search_path().database().into(), |it| {
                it.database.clone()
            });
        let mut order = Order::new(runner, run, &database);
        targets.iter().try_for_each(|view| order.refresh(view))?;
        order.finish()?;
        Ok(database)
    })
}

/// Refreshes every view and follower of the current database, and then lets its rows expire.
pub fn refresh_all(session: &Session, run: &RunOptions) -> Result<Vec<Report>> {
    transaction(session, run, &|runner| {
        let database = session.search_path().database().to_string();
        (runner.sources.catalogs.of(&database)?).refuse_cut_down_inputs(session)?;
        let trickles = runner.sources.catalogs.of(&database)?.trickles().to_vec();
        runner.sources.catalogs.examine_refreshed(&database)?;
        let mut order = Order::new(runner, run, &database);
        for trickle in trickles.iter().filter(|trickle| trickle.is_refreshed()) {
            order.visit(&trickle.table())?;
        }
        order.finish()?;
        expire_all(runner, &database)?;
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
        let known = failures.clone();
        let result = session.write(|| {
            let mut runner = Runner::new(session, options, &mut failures);
            let database = work(&mut runner)?;
            runner.sources.catalogs.of(&database)?.flush(session)?;
            Ok((database, runner.reports))
        });
        match result {
            Ok((database, reports)) => {
                let reports = Vec::from_iter(reports.into_iter().map(|it| it.1));
                if let Some(last) = reports.last() {
                    session.remember_commit(commit_key(&database, last.f));
                }
                return Ok(reports);
            }
            Err(error) => match failures.last().filter(|_| failures != known) {
                None => return Err(error),
                Some((table, how, _)) if how.is_fatal() && !options.continues => {
                    Catalog::record_failure(session, table, options.f, &error);
                    return Err(error);
                }
                Some(_) => session.apply(&callers)?,
            },
        }
    }
}
