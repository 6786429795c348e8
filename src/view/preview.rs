//! What `trickle_preview` shows: how a query would be maintained, with nothing created.

use super::compile::compiled;
use super::cost::WORTH_ESTIMATING;
use super::definition::{Definition, Options};
use super::explain::{key_of, outlines};
use super::kept::foresee;
use super::tree;
use crate::error::Result;
use crate::session::Session;
use crate::source::{Access, Observer, Sources};
use crate::sql::row_count;
use crate::store::Level;

/// One line for each row. `with_plan` adds the logical plan and the stages.
pub fn preview(session: &Session, query: &str, with_plan: bool) -> Result<Vec<String>> {
    let (sources, path) = (Sources::new(session), session.search_path());
    let compiled = compiled(
        &sources.catalogs,
        &Definition::new(query, &Options::default(), session.settings()),
    )?;
    let plan = &compiled.plan;
    let observer = Observer {
        sources: &sources,
        plan,
        database: path.database(),
        view: None,
        access: Access {
            recounts: true,
            ..Access::default()
        },
    };
    let rows = observer.observe(|_, _| Level::Nothing)?.rows();
    let (is_large, mut described) = (rows >= WORTH_ESTIMATING, vec![]);
    for (at, trickle) in sources
        .catalogs
        .intact_sources(plan)?
        .into_iter()
        .enumerate()
    {
        described.push(match trickle {
            Some(trickle) => (trickle.kind().into(), None),
            None => foresee(&observer, at, is_large)?,
        });
    }
    let title = format!("The query: merge view, {}", key_of(&compiled.key));
    let refresh = match plan.obstacles().next() {
        None => "A refresh can be incremental.".into(),
        Some(it) if plan.is_recomputed_whole() => {
            format!("A refresh recomputes all of it: {}.", it.reason)
        }
        Some(it) => format!("A refresh recomputes a part of it: {}.", it.reason),
    };
    let state = match (plan.has_state_tables(), is_large) {
        (false, _) => "it needs no state beside its own table",
        (true, false) => "it would keep the state that is shown",
        (true, true) => "it would time its runs, and keep the state that is shown while that pays",
    };
    let summary = vec![
        refresh,
        format!("Its sources have about {}, and {state}.", row_count(rows)),
    ];
    let mut blocks = vec![tree::lines(title, plan, &described), summary];
    blocks.extend(with_plan.then(|| outlines(&compiled)).into_iter().flatten());
    Ok(blocks.join(&String::new()))
}
