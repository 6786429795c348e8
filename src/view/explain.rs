//! What `trickle_explain` shows of a view and of each view or follower upstream.

use std::sync::Arc;

use super::choice::Choice;
use super::compile::{Compiled, compiled};
use super::definition::{Definition, RunOptions};
use super::freeze::pruning;
use super::job::{Job, Policy};
use super::kept::{PLACED, describe, summary};
use super::profile::profile;
use super::tree;
use crate::collection::Change;
use crate::delta::{Changes, Work};
use crate::error::Result;
use crate::ir::{Notation, Origin, Outline, SourceId, Tick};

use crate::session::Session;
use crate::source::{Access, Observer, Sources, Status};
use crate::sql::{Query, list, same_columns};
use crate::store::{Level, Mode, Trickle, Writer};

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
        let title = format!(
            "{}: {} view, {}",
            view.name,
            view.mode.as_str(),
            key_of(&view.key)
        );
        let plan = &compiled.plan;
        let observer = Observer {
            sources: &known,
            plan,
            database: &view.database,
            view: Some(&view),
            access: Access::default(),
        };
        let mut described = vec![];
        for (at, (source, trickle)) in plan.symbols.sources.iter().zip(&sources).enumerate() {
            let note = source.placement.matters(true).then(|| PLACED.into());
            described.push(match trickle {
                Some(trickle) => (trickle.kind().into(), note),
                None => describe(&observer, at)?,
            });
        }
        blocks.push(tree::lines(title, plan, &described));
        blocks
            .extend(Some(summary(session, &view, &definition, plan)?).filter(|it| !it.is_empty()));
        if let Some(condition) = &definition.options.freeze {
            let how = match pruning(plan, &view) {
                Some(_) => {
                    "The rows of its sources that only reach those are left out, and no state is kept for them."
                }
                None => {
                    "Its query cannot leave those out, so changes to them are computed and dropped."
                }
            };
            blocks.push(vec![
                format!("Rows are frozen where {condition}"),
                how.into(),
            ]);
        }
        if detail.plan {
            blocks.extend(outlines(&compiled));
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

pub fn key_of(key: &[String]) -> String {
    if key.is_empty() {
        "no key".into()
    } else {
        format!("key {}", list(key))
    }
}

/// The logical plan, and the stages.
pub fn outlines(compiled: &Compiled) -> [Vec<String>; 2] {
    let mut logical = Outline::new(&compiled.logical.symbols, Notation::Labelled);
    let outputs = logical.columns(&compiled.logical.outputs);
    logical.section("Logical plan", &outputs, &compiled.logical.root);
    [logical.lines, compiled.plan.outline(Notation::Labelled)]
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
    let observer = Observer {
        sources: &sources,
        plan,
        database: &view.database,
        view: Some(view),
        access: Access {
            will_write: true,
            ..Access::default()
        },
    };
    let mut heading = "-- A refresh in which each source has a change:";
    let statements = session.record(|| {
        let mut observed =
            observer.observe(|_, known| known.map_or(Level::Mirror, |it| it.level))?;
        let mut changes = Changes::default();
        let trickles = sources.catalogs.intact_sources(plan)?;
        for (at, trickle) in trickles.into_iter().enumerate() {
            if plan.symbols.sources[at].origin == Origin::Clock {
                changes.tick = Some(Tick::of_all(&plan.symbols, &plan.root));
            }
            changes
                .sources
                .push(match (trickle, &observed.looks[at].status) {
                    (Some(trickle), _) => Some(Change {
                        identity: None,
                        inserts_only: trickle.mode == Mode::Append,
                        consolidated: false,
                        has_updates: true,
                        ..trickle
                            .change_since(&trickle.position(), &plan.columns_read(SourceId(at)))
                    }),
                    (None, Status::Changed(change)) => Some(change.clone()),
                    (None, _) => None,
                });
        }
        let has_change = changes.tick.is_some() || changes.sources.iter().any(Option::is_some);
        let work = match has_change && !observed.is_in_doubt() {
            _ if definition.is_rebuilt => Work::AsWritten(Query::text(&compiled.whole)),
            true => Work::Maintain(changes),
            false => Work::Refill,
        };
        if !matches!(work, Work::Maintain(_)) {
            heading = "-- A refresh that computes everything:";
        }
        observed.catch_up(&sources)?;
        let job = Job {
            has_pruned: pruning(plan, view).is_some(),
            choice: Choice {
                work: Some(work),
                ..Choice::default()
            },
            missing: definition.stateless.clone(),
            had_state: !definition.is_rebuilt,
            definition,
            compiled: compiled.clone(),
            observed,
            costs: Default::default(),
            policy: Policy::Fixed,
        };
        let mut catalog = sources.catalogs.of(&view.database)?;
        let spec = job.spec(&RunOptions::default());
        let mut writer = Writer::new(session, &mut catalog, view.clone(), spec)?;
        let ((strategy, reason), _) = job.execute(session, &mut writer)?;
        writer
            .close(strategy, reason)?
            .record(session, &mut catalog, Some(job.record(view)))?;
        catalog.flush(session)
    })?;
    let statements = statements.into_iter().map(|it| it + ";");
    Ok([heading.into()].into_iter().chain(statements).collect())
}
