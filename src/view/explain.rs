//! What `trickle_explain` shows of a view and of each view or follower upstream.

use std::sync::Arc;

use super::choice::Choice;
use super::compile::{Compiled, compiled};
use super::definition::{Definition, RunOptions};
use super::job::Job;
use super::profile::profile;
use super::tree;
use crate::collection::Change;
use crate::delta::Work;
use crate::error::Result;
use crate::ir::{Notation, Origin, Outline, Source, SourceId, Tick};
use crate::physical::Plan;
use crate::session::Session;
use crate::source::{Access, Sources, Status, is_worth_mirroring};
use crate::sql::{labels, list, row_count, same_columns};
use crate::store::{Mode, Trickle, Writer};

const PLACED: &str = "each refresh reads it whole, to see whether its rows moved";

/// What to show besides the tree.
#[derive(Clone, Copy)]
pub struct Detail {
    /// The logical plan and the stages, with nothing left out.
    pub plan: bool,
    /// The steps that a change to every source would run.
    pub sql: bool,
    /// The rows and the time of each step of the last run.
    pub profile: bool,
}

/// One line for each row.
pub fn explain(session: &Session, view: &Trickle, detail: Detail) -> Result<Vec<String>> {
    let (known, mut views) = (Sources::new(session), vec![view.clone()]);
    let catalogs = &known.catalogs;
    let mut blocks = vec![];
    let mut next = 0;
    while let Some(view) = views.get(next).cloned() {
        next += 1;
        if let Some(follows) = &view.follows {
            let (name, kind, source) = (&view.name, view.kind(), &follows.source);
            blocks.push(vec![format!("{name}: {kind} that follows {source}")]);
            if detail.profile {
                blocks.push(profile(catalogs, &view)?);
            }
            continue;
        }
        let definition = Definition::of(&view)?;
        let compiled = compiled(catalogs, &definition)?;
        let sources = catalogs.intact_sources(&compiled.plan)?;
        let key = if view.key.is_empty() {
            "no key".into()
        } else {
            format!("key {}", list(&view.key))
        };
        let title = format!("{}: {} view, {key}", view.name, view.mode.as_str());
        let plan = &compiled.plan;
        let mut described = vec![];
        for (source, trickle) in plan.symbols.sources.iter().zip(&sources) {
            let note = source.placement.matters(true).then(|| PLACED.into());
            described.push(match trickle {
                Some(trickle) => (trickle.kind().into(), note),
                None => describe(&known, plan, source, &view.database)?,
            });
        }
        blocks.push(tree::lines(title, plan, &described));
        if detail.plan {
            let mut logical = Outline::new(&compiled.logical.symbols, Notation::Labelled);
            let outputs = logical.columns(&compiled.logical.outputs);
            logical.section("Logical plan", &outputs, &compiled.logical.root);
            blocks.extend([logical.lines, compiled.plan.outline(Notation::Labelled)]);
        }
        if detail.sql {
            blocks.push(steps(session, &view, definition, compiled.clone())?);
        }
        if detail.profile {
            blocks.push(profile(catalogs, &view)?);
        }
        for source in sources.into_iter().flatten() {
            if source.is_refreshed() && views.iter().all(|known| known.table() != source.table()) {
                views.push(source);
            }
        }
    }
    Ok(blocks.join(&String::new()))
}

/// A source that is not a Trickle.
fn describe(
    known: &Sources,
    plan: &Plan,
    source: &Source,
    database: &str,
) -> Result<tree::Described> {
    let (kind, how) = match (&source.origin, &source.table) {
        (Origin::Constant, _) => return Ok(("constant".into(), None)),
        (Origin::Clock, _) => return Ok(("the clock".into(), None)),
        (Origin::Files(_), _) => ("files", "new and changed files are"),
        (_, Some(table)) if known.session.is_native(&table.database)? => {
            ("a plain table", "changed blocks are")
        }
        _ => ("not a Trickle", "all its rows are"),
    };
    let mirror = known.mirror_of(source, database)?;
    let columns = &mirror.columns;
    let note = if !is_worth_mirroring(plan, source) {
        "any change to it recomputes the view".into()
    } else if source.placement.matters(false) {
        format!("{how} compared with a mirror; {PLACED}")
    } else if columns.is_empty() {
        "the next refresh makes a mirror of it".into()
    } else {
        let size = match mirror.stored_bytes(known.session)? {
            0 => String::new(),
            bytes => format!(", {:.1} MB on disk", bytes as f64 / 1e6),
        };
        let (names, rows) = (labels(columns), row_count(mirror.rows));
        format!("{how} compared with a mirror of {names} ({rows}{size})")
    };
    Ok((kind.into(), Some(note)))
}

/// The statements of a refresh in which each source has a change. They are recorded, and not run.
fn steps(
    session: &Session,
    view: &Trickle,
    definition: Definition,
    compiled: Arc<Compiled>,
) -> Result<Vec<String>> {
    let (sources, plan) = (Sources::new(session), &compiled.plan);
    if !same_columns(&plan.columns, &view.columns) {
        return Ok(vec![
            "-- Its columns have changed, so the next refresh builds it afresh.".into(),
        ]);
    }
    let access = Access {
        will_write: true,
        ..Access::default()
    };
    let mut heading = "-- A refresh in which each source has a change:";
    let statements = session.record(|| {
        let mut observed = sources.observe(plan, &view.database, Some(view), access)?;
        let (mut changes, mut tick) = (vec![], None);
        let trickles = sources.catalogs.intact_sources(plan)?;
        for (at, trickle) in trickles.into_iter().enumerate() {
            if plan.symbols.sources[at].origin == Origin::Clock {
                tick = Some(Tick::of_all(&plan.symbols, &plan.root));
            }
            changes.push(match (trickle, &observed.statuses[at]) {
                (Some(trickle), _) => Some(Change {
                    inserts_only: trickle.mode == Mode::Append,
                    consolidated: false,
                    has_updates: true,
                    ..trickle.change_since(&trickle.position(), &plan.columns_read(SourceId(at)))
                }),
                (None, Status::Changed(change)) => Some(change.clone()),
                (None, _) => None,
            });
        }
        let mut work = Work::Refill;
        match tick.is_some() || changes.iter().any(Option::is_some) {
            true => work = Work::Maintain(changes, tick),
            false => heading = "-- A refresh that computes everything:",
        }
        observed.catch_up(&sources)?;
        let choice = Choice {
            work: Some(work),
            ..Choice::default()
        };
        let mut job = Job {
            definition,
            compiled: compiled.clone(),
            observed,
            choice,
            costs: Default::default(),
        };
        let mut catalog = sources.catalogs.of(&view.database)?;
        let spec = job.spec(&RunOptions::default());
        let mut writer = Writer::new(session, &mut catalog, view.clone(), spec)?;
        let (strategy, reason) = job.execute(session, &mut writer)?;
        writer.finish(strategy, reason, Some(job.record(view)))?;
        catalog.flush(session)
    })?;
    let statements = statements.into_iter().map(|it| it + ";");
    Ok([heading.into()].into_iter().chain(statements).collect())
}
