//! The end of a refresh of a whole database: rows expire, and the views downstream take that in.
//!
//! Rows wait while a view with `freeze` still needs them. Where its region can be moved down to the
//! expiring Trickle, that tells them apart. Otherwise all are removed on trial, and if the view then
//! changes, the call starts again without that.

use std::collections::BTreeSet;

use super::definition::Definition;
use super::dependants::dependants;
use super::order::Order;
use super::provenance::keeps_rows;
use super::reads::Reads;
use super::retry::Failed;
use super::run::Runner;
use crate::error::Result;
use crate::ir::SourceId;
use crate::lookup::region;
use crate::session::Settings;
use crate::sql::{Condition, TableName, all, any, digest, join, list, row_count};
use crate::store::{Catalogs, Trickle};

pub fn expire_all(runner: &mut Runner, database: &str) -> Result<()> {
    let trickles = runner.sources.catalogs.of(database)?.trickles().to_vec();
    runner.options = runner.options.shared();
    for table in trickles
        .iter()
        .filter(|it| it.expiry.is_some())
        .map(Trickle::table)
    {
        let Some((trickle, _)) = runner.sources.catalogs.live(&table)? else {
            continue;
        };
        if runner.failed.contains(&table) {
            continue;
        } else if let Some(message) = runner.failure(&table, Failed::Expiring).cloned() {
            runner.report_failure(&trickle, message)?;
            continue;
        }
        let known = runner.failures.len();
        let outcome = expire(runner, &table).map_err(|error| error.about(&table.name));
        outcome.map_err(|error| runner.note_fatal(known, &table, Failed::Expiring, error))?;
    }
    Ok(())
}

/// The rows that a view lets go, unless it has to be tried; and the view.
type Guard = (Option<String>, Trickle);

fn expire(runner: &mut Runner, table: &TableName) -> Result<()> {
    let (catalogs, session, f) = (
        &runner.sources.catalogs,
        runner.sources.session,
        runner.options.f,
    );
    catalogs.adopt_edits([table].into_iter(), &table.database, f)?;
    let trickle = catalogs.recorded(table)?.expect("it is live");
    let expiry = trickle.expiry.as_ref().expect("it has an expiry");
    let settings = expiry.settings.absolute(&table.database);
    session.apply(&settings)?;
    let due = region(
        session,
        "expire",
        &expiry.condition,
        &trickle.stored_columns(),
    )?
    .condition;
    let rows = trickle.state().filter(&due);
    if !session.has_rows(&rows)? {
        return Ok(());
    }
    session.require_autocommit("expiring rows")?;

    let readers = dependants(catalogs, &trickle)?;
    let mut guards = guards(catalogs, &trickle, &settings)?;
    let mut held_by = Vec::from_iter(
        readers
            .iter()
            .filter(|it| keeps_rows(it) && runner.failed.contains(&it.table()))
            .map(|it| format!("{} has failed", it.name)),
    );
    held_by.extend(runner.failure(table, Failed::Waiting).cloned());
    let is_foreign = |(test, view): &&Guard| {
        test.is_none() && !view.database.eq_ignore_ascii_case(&table.database)
    };
    held_by.extend(guards.iter().filter(is_foreign).map(|(_, view)| {
        format!(
            "{} is in another database, and may need them for rows that are not yet frozen",
            view.name
        )
    }));
    if !held_by.is_empty() {
        guards.clear();
    }

    session.apply(&settings)?;
    let tests = Vec::from_iter(
        guards
            .iter()
            .filter_map(|(test, view)| Some((test.as_ref()?, view))),
    );
    let free = all(tests
        .iter()
        .map(|it| it.0.clone())
        .chain((!held_by.is_empty()).then(|| "false".into())));
    let counted = [&"true".to_string(), &free]
        .map(Clone::clone)
        .into_iter()
        .chain(tests.iter().map(|it| it.0.clone()));
    let counted = counted.map(|test| sql!("count(*) FILTER ({})", Condition::parse(&test)));
    let counts = session.query_row(&rows.select(list(counted)).sql())?;
    let (due_rows, free_rows) = (counts.count(0), counts.count(1));
    let needing = (2..)
        .zip(&tests)
        .filter(|(at, _)| counts.count(*at) < due_rows);
    held_by.extend(needing.map(|(_, (_, view))| needed_by(view)));

    let mut reasons =
        Vec::from_iter((free_rows > 0).then(|| format!("{} expired", row_count(free_rows))));
    if free_rows < due_rows {
        reasons.push(format!(
            "{} could not expire yet, because {}",
            row_count(due_rows - free_rows),
            join(held_by, " and ")
        ));
    }
    let basis = digest(&list(
        [&expiry.condition]
            .into_iter()
            .chain(tests.iter().map(|it| &it.1.id)),
    ));
    let doomed = Condition::parse(&all([due.spelt(Condition::marker), free]));
    let mut catalog = catalogs.of(&table.database)?;
    let (f, doomed) = (
        f.unwrap_or(catalog.next_f()),
        (free_rows > 0).then_some((basis, doomed)),
    );
    let report = catalog.expire(session, &trickle.id, doomed, f, Some(join(reasons, "; ")))?;
    drop(catalog);
    runner.sources.written(table, free_rows > 0);
    runner.add_report(table, report);
    if free_rows == 0 {
        return Ok(());
    }
    let on_trial = Vec::from_iter(
        guards
            .into_iter()
            .filter(|it| it.0.is_none())
            .map(|it| it.1),
    );
    pass_on(runner, &trickle, &readers, &on_trial)
}

fn needed_by(view: &Trickle) -> String {
    format!(
        "that would change rows of {} that are not yet frozen",
        view.name
    )
}

/// Runs the `readers` of `root` again. Those `on_trial` must not change.
fn pass_on(
    runner: &mut Runner,
    root: &Trickle,
    readers: &[Trickle],
    on_trial: &[Trickle],
) -> Result<()> {
    let (first, known, options) = (
        std::mem::take(&mut runner.reports),
        runner.failures.len(),
        runner.options.clone(),
    );
    let due = BTreeSet::from_iter(
        readers
            .iter()
            .filter(|it| !runner.failed.contains(&it.table()))
            .map(|it| it.id.clone()),
    );
    let mut order = Order::new(runner, &options, &root.database).after_expiring(root, due);
    let outcome = readers
        .iter()
        .try_for_each(|it| order.visit(&it.table()))
        .and_then(|()| order.finish());
    // A view that fails only without those rows is sound as long as they stay.
    if let Err(error) = &outcome
        && runner.failures[known..]
            .iter()
            .any(|it| it.1 == Failed::Wholly)
    {
        runner.failures.truncate(known);
        runner.failures.retain(|(_, how, _)| !how.has_another_way());
        runner.failures.push((
            root.table(),
            Failed::Expiring,
            error.clone().about(&root.name).message,
        ));
    }
    outcome?;
    for (table, mut report) in std::mem::replace(&mut runner.reports, first) {
        if let Some(view) = on_trial
            .iter()
            .find(|it| it.table() == table && report.counts.changed())
        {
            runner
                .failures
                .push((root.table(), Failed::Waiting, needed_by(view)));
            bail!("{}", needed_by(view));
        }
        // Leaving frozen rows as they are is what an expiry is meant to do.
        (report.counts.dropped, report.counts.is_dropped_unknown) = (0, false);
        runner.add_report(&table, report);
    }
    runner
        .sources
        .catalogs
        .of(&root.database)?
        .record_mut(&root.id)
        .expiries
        .latest = None;
    Ok(())
}

/// The views with `freeze`, in any attached database, that a change to `root` can reach.
fn guards(catalogs: &Catalogs, root: &Trickle, settings: &Settings) -> Result<Vec<Guard>> {
    let (trace, mut guards) = (
        Trace {
            catalogs,
            root,
            settings,
        },
        vec![],
    );
    for database in catalogs.session.databases()? {
        let trickles = catalogs.of(&database)?.trickles().to_vec();
        for view in trickles {
            if let Some(frozen) = &view.frozen
                && trace.feeds(&view, &mut vec![])?
                && catalogs.live(&view.table())?.is_some()
            {
                guards.push((trace.unneeded(&view, &frozen.region.condition)?, view));
            }
        }
    }
    Ok(guards)
}

/// Follows the sources of views up to the Trickle whose rows expire.
struct Trace<'a> {
    catalogs: &'a Catalogs<'a>,
    root: &'a Trickle,
    /// Those under which its condition is evaluated.
    settings: &'a Settings,
}

impl Trace<'_> {
    /// Whether a deletion from the root can reach a source of `view`.
    fn feeds(&self, view: &Trickle, seen: &mut Vec<TableName>) -> Result<bool> {
        for source in self.catalogs.recorded_sources(view)? {
            if self.reaches(&source, seen)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether it can reach `table`.
    fn reaches(&self, table: &TableName, seen: &mut Vec<TableName>) -> Result<bool> {
        if table.is(&self.root.table()) || seen.contains(table) {
            return Ok(table.is(&self.root.table()));
        }
        seen.push(table.clone());
        match self.catalogs.recorded(table)? {
            Some(reader) if !keeps_rows(&reader) => self.feeds(&reader, seen),
            _ => Ok(false),
        }
    }

    /// A condition on the root's rows, for [`Condition::parse`], that holds for those which can only
    /// reach `region` of `view`. None if that cannot be told.
    fn unneeded(&self, view: &Trickle, region: &Condition) -> Result<Option<String>> {
        let definition = view
            .view
            .as_ref()
            .map(|_| Definition::of(view))
            .transpose()?;
        let Some(definition) = definition.filter(|it| !it.settings.disagrees_with(self.settings))
        else {
            return Ok(None);
        };
        let reads = Reads::of_view(self.catalogs, &definition)?;
        for table in &reads.indirect {
            if self.reaches(table, &mut vec![])? {
                return Ok(None);
            }
        }
        let plan = &reads.compiled.as_ref().expect("a view is compiled").plan;
        let (pruning, mut tests) = (plan.pruning(region), vec![]);
        for (at, source) in plan.symbols.sources.iter().enumerate() {
            let Some(table) = &source.table else { continue };
            if !self.reaches(table, &mut vec![])? {
                continue;
            }
            let Some(test) = pruning.as_ref().and_then(|it| it.of_source(SourceId(at))) else {
                return Ok(None);
            };
            tests.push(
                match self
                    .catalogs
                    .recorded(table)?
                    .filter(|_| !table.is(&self.root.table()))
                {
                    Some(upstream) => self.unneeded(&upstream, test)?,
                    None => {
                        let is_read = plan.filter_on(
                            &source.relation,
                            &|name| Some(Condition::marker(name)),
                            false,
                        );
                        let frozen = format!("{} IS TRUE", test.spelt(Condition::marker));
                        Some(any([frozen]
                            .into_iter()
                            .chain(is_read.map(|it| format!("NOT ({it})")))))
                    }
                },
            );
        }
        Ok(tests.into_iter().collect::<Option<Vec<_>>>().map(all))
    }
}
