//! What `freeze` adds to a view's run: the changes that are refused, the rows that are left unread,
//! and the region that the run ends with.

use super::compile::Compiled;
use super::definition::Definition;
use super::tables::tables;
use crate::error::Result;
use crate::inlet::schema::fits;
use crate::ir::{Expr, SourceId};
use crate::lookup::region;
use crate::physical::{Layout, Plan, Pruning};
use crate::session::Session;
use crate::source::{Observation, Status};
use crate::sql::{Query, find, list, same_names};
use crate::store::{Health, Mode, Trickle};

const THAW: &str = "freeze := '' thaws them, and computes them again from its sources";

/// Fails if a run under `definition` would lose frozen rows that it was not told to. Otherwise it
/// thaws `view` where that was asked for, or where it has no such rows and its region is in the way.
pub fn admit(
    session: &Session,
    view: &mut Trickle,
    definition: &Definition,
    compiled: &Compiled,
) -> Result<()> {
    if view.frozen.is_none() {
        return Ok(());
    }
    let is_readable = view.check(session)? == Health::Intact;
    let frozen = view.frozen_among(&view.state());
    let has_frozen_rows = || {
        if is_readable {
            session.has_rows(&frozen)
        } else {
            Ok(true)
        }
    };
    if definition.options.freeze.is_none() {
        session.require_autocommit(&format!("thawing {}", view.name))?;
        if view.expiries.has_lost_rows && has_frozen_rows()? {
            bail!(
                "rows have expired from its sources, so a thaw would lose what its frozen rows hold; \
                 on_existing := 'replace' starts it afresh without them"
            );
        }
        return view.thaw(session);
    }
    let (columns, key) = (&compiled.plan.columns, definition.key(&compiled.key));
    let removed = view
        .columns
        .iter()
        .find(|it| find(columns, &it.name).is_none());
    let named = |key: &[String]| {
        if key.is_empty() {
            "none".into()
        } else {
            list(key)
        }
    };
    let refusal = match removed {
        Some(column) => format!("the column {} cannot be removed", column.name),
        None if same_names(key, &view.key) => {
            for old in view.columns.iter().filter(|_| is_readable) {
                let new = find(columns, &old.name).filter(|new| !new.has_type_of(old));
                if let Some(new) = new
                    && session.has_rows(frozen.filter(format!("NOT {}", fits(old, new))))?
                {
                    bail!(
                        "the column {} cannot go from {} to {}, which would change frozen rows; {THAW}",
                        old.name,
                        old.ty,
                        new.ty
                    );
                }
            }
            return Ok(());
        }
        None => format!(
            "its pk cannot change from {} to {}",
            named(&view.key),
            named(key)
        ),
    };
    if has_frozen_rows()? {
        bail!("{refusal} while it has frozen rows; {THAW}");
    }
    view.thaw(session)
}

pub fn refuse_append_mode(definition: &Definition) -> Result<()> {
    if definition.options.freeze.is_some() && definition.options.mode == Mode::Append {
        bail!(
            "freeze is for mode 'merge'; an append view never changes a row, and keeps those that expire"
        );
    }
    Ok(())
}

/// What `plan` can leave out for the frozen region of `view`.
pub fn pruning<'a>(plan: &'a Plan, view: &Trickle) -> Option<Pruning<'a>> {
    plan.pruning(&view.frozen.as_ref()?.region.condition)
}

/// Those of `rows`, which are of `source` or a change to it, that are still needed.
pub fn needed(pruning: &Pruning, source: usize, rows: &Query) -> Query {
    match pruning.of_source(SourceId(source)) {
        Some(test) => rows.filter(format!("{test} IS NOT TRUE")),
        None => rows.clone(),
    }
}

/// Takes out of the sources' changes what only reaches frozen rows. Returns whether there may have
/// been any.
pub fn prune_changes(
    session: &Session,
    pruning: &Pruning,
    observed: &mut Observation,
) -> Result<bool> {
    let has_changed = !observed.is_idle();
    for (at, look) in observed.looks.iter_mut().enumerate() {
        match &mut look.status {
            _ if pruning.of_source(SourceId(at)).is_none() => {}
            Status::Rewritten(rewrite) => {
                rewrite.rows = rewrite.rows.as_ref().map(|it| needed(pruning, at, it))
            }
            Status::Changed(change) => {
                (change.rows, change.identity) = (needed(pruning, at, &change.rows), None);
                // Old rows go in great numbers, and must not count as a large change.
                if !change.inserts_only {
                    change.touched = change.touched.min(session.count(&change.rows)?);
                    if change.touched == 0 {
                        look.status = Status::Unchanged;
                    }
                }
            }
            _ => {}
        }
    }
    Ok(has_changed)
}

/// Freezes the rows of `view` for which its condition holds now, and drops the state for them.
pub fn advance(
    session: &Session,
    definition: &Definition,
    plan: &Plan,
    view: &mut Trickle,
) -> Result<()> {
    let Some(condition) = &definition.options.freeze else {
        return Ok(());
    };
    let now = region(session, "freeze", condition, &view.columns)?;
    let last = view.frozen.as_ref().map(|it| &it.region);
    let has_moved = last.is_none_or(|it| it.condition != now.condition);
    let is_growth = last.map_or(Ok(true), |it| {
        now.covers(session, it, plan.symbols.collated)
    })?;
    if has_moved {
        // A condition that fails on a stored row would fail every later run.
        session.count(view.state().filter(&now.condition))?;
    }
    view.freeze(session, now, is_growth)?;
    let pruning = pruning(plan, view).filter(|_| has_moved && is_growth && !definition.is_rebuilt);
    let names = tables(plan, view, vec![]).stages;
    for (stage, test) in pruning.iter().flat_map(|it| &it.stages) {
        let tail = stage.state.tail.as_ref().map(|it| &it.layout);
        let layouts = [&stage.state.rows].into_iter().chain(tail);
        for (table, layout) in names[stage.id.0].iter().zip(layouts) {
            if !definition.stateless.contains(&stage.id.0) {
                session.execute(table.delete(stored(test, layout)))?;
            }
        }
    }
    session.lap_if_long("freeze rows");
    Ok(())
}

/// `test` on the columns of a stage's table.
fn stored(test: &Expr, layout: &Layout) -> Expr {
    test.replaced(&mut |it| Some(Expr::constant(layout.column(it.as_column()?).quoted())))
}
