//! Erases keys from an inlet, and then from each of its dependants in turn.
//!
//! A view is computed afresh, so nothing here depends on what its stages store. Where its rows show
//! the key that they came from, its history is cleaned by that key; otherwise it is trimmed.

use std::cell::RefCell;

use super::call::transaction;
use super::compile::Compiled;
use super::definition::Definition;
use super::dependants::{Dependant, dependants, exposes, plan_of};
use super::run::{RunOptions, Runner};
use super::tables::tables;
use crate::delta::{Action, Advice, Refresh, Step, Work};
use crate::error::{Result, bail};
use crate::follow::{self, Origin, Pull};
use crate::inlet;
use crate::ir::{MatchKind, Op, Rel, Source, Trace};
use crate::session::Session;
use crate::sql::{find, join};
use crate::store::table::same_columns;
use crate::store::{
    Catalog, Health, Keys, Mode, Report, Retention, Spec, Strategy, Trickle, Writer,
};

const TRIMMED: &str = "its rows do not show the erased keys, so its history was trimmed";

/// A Trickle that is clean, and the columns in which it shows the erased keys.
type Cleaned = (Trickle, Trace<String>);

/// What the transactions so far have done.
#[derive(Clone)]
struct Progress {
    keys: Keys,
    cleaned: Vec<Cleaned>,
    is_finished: bool,
}

/// Erases the keys in `source` from the Trickle that `target` finds. That takes one transaction,
/// and one more for each level of views that read only what is committed.
pub fn erase(
    session: &Session,
    spec: &Spec,
    source: &str,
    target: &dyn Fn() -> Result<(Catalog, Trickle)>,
) -> Result<Vec<Report>> {
    let options = RunOptions {
        f: spec.f,
        ..RunOptions::default()
    };
    let (mut reports, mut committed) = (vec![], None::<Progress>);
    while !committed.as_ref().is_some_and(|it| it.is_finished) {
        let reached = RefCell::new(None);
        reports.extend(transaction(session, &options, &|runner| {
            let mut progress = match committed.clone() {
                Some(progress) => progress,
                None => erase_from_inlet(runner, spec, source, target()?)?,
            };
            let database = progress.cleaned[0].0.database.clone();
            if !progress.is_finished {
                let before = committed.as_ref().map_or(0, |it| it.cleaned.len());
                erase_from_dependants(runner, &options, &mut progress, before)?;
            }
            reached.replace(Some(progress));
            Ok(database)
        })?);
        committed = reached.take();
    }
    Ok(reports)
}

fn erase_from_inlet(
    runner: &mut Runner,
    spec: &Spec,
    source: &str,
    (catalog, trickle): (Catalog, Trickle),
) -> Result<Progress> {
    let (session, catalogs) = (runner.sources.session, &runner.sources.catalogs);
    if trickle.view.is_some() {
        bail!("it is a view; erase from the Trickle that its rows come from, and it follows");
    } else if trickle.check(session)? == Health::Missing {
        bail!("its table was dropped or replaced; trickle_drop removes its history");
    } else if trickle.key.is_empty() {
        bail!(
            "it has no pk to erase by; write it once with pk := and on_schema_change := 'replace'"
        );
    }
    catalogs.adopt(catalog);
    let (table, mode, key) = (trickle.table(), trickle.mode, trickle.key.clone());
    let mut catalog = catalogs.of(&table.database)?;
    let spec = Spec {
        mode,
        key,
        ..spec.clone()
    };
    let mut writer = Writer::open(session, &mut catalog, table, spec)?;
    writer.audit(false)?;
    let keys = Keys {
        table: inlet::keys_to_erase(session, &mut writer, source)?,
        columns: writer.key()?,
    };
    let is_finished = keys.table.rows == 0;
    let strategy = if is_finished {
        Strategy::Skipped
    } else {
        Strategy::Incremental
    };
    runner.reports.push(writer.finish(strategy, None, None)?);
    drop(catalog);
    let trace = Trace::Shown(trickle.key.clone());
    if !is_finished {
        clean(runner, &trickle, &keys, &trace, 0)?;
    }
    Ok(Progress {
        keys,
        cleaned: vec![(trickle, trace)],
        is_finished,
    })
}

/// Takes each dependant after those that it reads. `committed` of the cleaned Trickles are from
/// earlier transactions.
fn erase_from_dependants(
    runner: &mut Runner,
    options: &RunOptions,
    progress: &mut Progress,
    committed: usize,
) -> Result<()> {
    let (session, first) = (runner.sources.session, progress.cleaned[0].0.clone());
    let mut waiting = dependants(&runner.sources.catalogs, &first)?;
    let is_among = |id: &String, cleaned: &[Cleaned]| cleaned.iter().any(|(it, _)| it.id == *id);
    waiting.retain(|it| !is_among(&it.trickle.id, &progress.cleaned));
    while !waiting.is_empty() {
        let cleaned = &progress.cleaned;
        let is_ready = |it: &Dependant| {
            it.reads.iter().all(|id| is_among(id, cleaned))
                && (it.reads_committed.iter()).all(|id| is_among(id, &cleaned[..committed]))
        };
        // A name that a query only happens to mention can make a cycle.
        let stuck = (cleaned.len() == committed).then_some(0);
        let Some(next) = waiting.iter().position(is_ready).or(stuck) else {
            break;
        };
        let trickle = waiting.remove(next).trickle;
        let trace = erase_from_dependant(runner, options, &trickle, progress);
        let trace = trace.map_err(|error| error.about(&trickle.name))?;
        progress.cleaned.push((trickle, trace));
    }
    progress.is_finished = waiting.is_empty();
    let ids = Vec::from_iter(
        progress.cleaned[committed..]
            .iter()
            .map(|(it, _)| it.id.clone()),
    );
    let catalog = runner.sources.catalogs.of(&first.database)?;
    catalog.erase_traces(session, &ids)
}

fn erase_from_dependant(
    runner: &mut Runner,
    options: &RunOptions,
    trickle: &Trickle,
    Progress { keys, cleaned, .. }: &Progress,
) -> Result<Trace<String>> {
    let (session, catalogs) = (runner.sources.session, &runner.sources.catalogs);
    let health = catalogs.health(trickle)?;
    if health == Health::Missing {
        catalogs
            .of(&trickle.database)?
            .remove(session, &trickle.id)?;
        return Ok(Trace::Mixed);
    }
    let compiled = plan_of(catalogs, trickle)?;
    let trace = (compiled.as_ref()).map_or(Trace::Mixed, |it| trace(it, trickle, cleaned));
    let mut removed = 0;
    if let Some(follower) = follow::Definition::of(trickle)? {
        run_follower(runner, options, trickle, &follower, &trace)?;
    } else {
        let mut definition = Definition::of(trickle)?;
        if let Some(compiled) = compiled.filter(|_| trickle.mode == Mode::Append) {
            if health != Health::Intact || !same_columns(&compiled.plan.columns, &trickle.columns) {
                bail!("its table or its query has changed; trickle_refresh it first");
            }
            let derivable = derivable(runner, trickle, &definition, &compiled)?;
            let mut catalog = catalogs.of(&trickle.database)?;
            let (record, _) = catalog.amend(&trickle.id);
            removed = match &trace {
                Trace::Shown(held_in) => record.erase_keys(session, keys, held_in)?,
                _ => {
                    record.erase_history(session)?;
                    record.erase_all_but(session, &derivable)?
                }
            };
        }
        // It quotes an error, which may quote a row.
        definition.fallback = None;
        runner.run(&trickle.table(), definition, None)?;
    }
    clean(runner, trickle, keys, &trace, removed)?;
    Ok(trace)
}

/// The columns of `reader` that show the erased key, if each of its rows derives from one key.
fn trace(compiled: &Compiled, reader: &Trickle, cleaned: &[Cleaned]) -> Trace<String> {
    let plan = &compiled.plan;
    let of_source = |source: &Source| match cleaned.iter().find(|(it, _)| exposes(source, it)) {
        None => Trace::Apart,
        Some((it, trace)) if source.table == Some(it.table()) => trace.clone(),
        Some(_) => Trace::Mixed,
    };
    let sources = Vec::from_iter(plan.symbols.sources.iter().map(of_source));
    let Trace::Shown(key) = plan.symbols.trace(&plan.root, &sources) else {
        return Trace::Mixed;
    };
    let names = key.iter().map(|copies| {
        let column = &plan.columns[plan.outputs.iter().position(|col| copies.contains(col))?];
        let stored = find(&reader.columns, &column.name).filter(|it| it.has_type_of(column))?;
        Some(stored.name.clone())
    });
    names
        .collect::<Option<_>>()
        .map_or(Trace::Mixed, Trace::Shown)
}

/// Queries for the rows of an append view that need none of what was erased: those of its query,
/// and for one that drops conflicts, those that earlier versions of its sources' rows give.
fn derivable(
    runner: &Runner,
    view: &Trickle,
    definition: &Definition,
    Compiled { plan, whole, .. }: &Compiled,
) -> Result<Vec<String>> {
    let (session, mut queries) = (runner.sources.session, vec![whole.clone()]);
    let needs_one_version = |rel: &&Rel| matches!(rel.op, Op::Match(MatchKind::Single(_), _));
    if definition.options.fail_on_conflict
        || !plan.stages.is_empty()
        || plan.root.graph().iter().any(needs_one_version)
    {
        return Ok(queries);
    }
    let mut versions = vec![];
    for source in &plan.symbols.sources {
        let known = source
            .table
            .as_ref()
            .map(|it| runner.sources.catalogs.intact(it));
        versions.push(match known.transpose()?.flatten() {
            Some(trickle) => trickle.rows_ever_held(session)?,
            None => source.relation.clone(),
        });
    }
    let tables = tables(plan, view, versions, session.scratch_prefix());
    let steps = Refresh::new(plan, &tables, &Work::Refill, &Advice::default()).steps();
    if let [
        Step {
            action: Action::WriteRows { select },
            ..
        },
    ] = &steps[..]
    {
        queries.push(select.clone());
    }
    Ok(queries)
}

/// One that shows the key needs only a run to record. Any other must read its whole source.
fn run_follower(
    runner: &mut Runner,
    options: &RunOptions,
    trickle: &Trickle,
    definition: &follow::Definition,
    trace: &Trace<String>,
) -> Result<()> {
    let (session, table) = (runner.sources.session, trickle.table());
    let reads = runner.sources.catalogs.recorded_sources(trickle)?;
    let mut catalog = runner.sources.catalogs.of(&table.database)?;
    let report = if matches!(trace, Trace::Shown(_)) {
        let spec = Spec {
            mode: trickle.mode,
            key: trickle.key.clone(),
            f: options.f,
            ..Spec::default()
        };
        let mut writer = Writer::open(session, &mut catalog, table, spec)?;
        writer.audit(false)?;
        writer.finish(Strategy::Incremental, None, None)?
    } else if trickle.mode == Mode::Merge && trickle.feed.sequence_by.is_empty() {
        let pull = Pull {
            session,
            definition,
            f: options.f,
            retention: Retention::default(),
            cluster_by: None,
            reads_all: true,
        };
        let origin = Origin::of(session, &definition.source)?;
        pull.run(&mut catalog, &table, &origin, &reads)?
    } else {
        bail!(
            "it keeps rows that its source has lost, and they do not show the erased keys; \
             trickle_drop it, erase, and follow again"
        );
    };
    drop(catalog);
    runner.reports.push(report);
    Ok(())
}

/// Cleans a Trickle that has just run, and adds to its report. `removed` rows went before the run.
fn clean(
    runner: &mut Runner,
    trickle: &Trickle,
    keys: &Keys,
    trace: &Trace<String>,
    mut removed: u64,
) -> Result<()> {
    let session = runner.sources.session;
    let mut catalog = runner.sources.catalogs.of(&trickle.database)?;
    let (record, report) = catalog.amend(&trickle.id);
    let report = report.expect("it has just run");
    match trace {
        Trace::Shown(held_in) => removed += record.erase_keys(session, keys, held_in)?,
        _ => {
            // What an append view has dropped since is from the rows that are left.
            if record.mode == Mode::Merge {
                record.erase_history(session)?;
            }
            let reasons = report.reason.take().into_iter().chain([TRIMMED.into()]);
            report.reason = Some(join(reasons, "; "));
        }
    }
    record.seal_erasure(session, true)?;
    report.counts.deleted += removed;
    *runner.reports.last_mut().expect("it has just run") = report.clone();
    drop(catalog);
    runner.sources.written(&trickle.table(), true);
    Ok(())
}
