//! Finds every view and follower of a database that holds anything of one Trickle's rows.

use std::sync::Arc;

use super::compile::{Compiled, compiled};
use super::definition::{Definition, StrategyOption};
use super::order::as_view;
use super::run::cycle;
use crate::error::Result;
use crate::follow::{self, Origin};
use crate::ir::{self, Source};
use crate::sql::{TableName, mentions};
use crate::store::{Catalogs, Health, SourceRecord, Trickle};

pub struct Dependant {
    pub trickle: Trickle,
    /// The ids of the Trickles that it reads, of those found.
    pub reads: Vec<String>,
    /// The ids of those that it reads through a `trickle_` function, which sees only what is committed.
    pub reads_committed: Vec<String>,
}

/// Those that were dropped by hand are among them, since their history and state remain.
pub fn dependants(catalogs: &Catalogs, first: &Trickle) -> Result<Vec<Dependant>> {
    let catalog = catalogs.of(&first.database)?;
    let all = Vec::from_iter(
        catalog
            .trickles()
            .iter()
            .filter(|it| it.id != first.id)
            .cloned(),
    );
    drop(catalog);
    let (mut found, mut waiting) = (Vec::<Dependant>::new(), vec![first.clone()]);
    while let Some(read) = waiting.pop() {
        for reader in all.iter().filter(|it| it.id != read.id) {
            let Some(is_by_function) = reading(catalogs, reader, &read)? else {
                continue;
            };
            let known = found.iter().position(|it| it.trickle.id == reader.id);
            let at = known.unwrap_or_else(|| {
                waiting.push(reader.clone());
                found.push(Dependant {
                    trickle: reader.clone(),
                    reads: vec![],
                    reads_committed: vec![],
                });
                found.len() - 1
            });
            found[at].reads.push(read.id.clone());
            found[at]
                .reads_committed
                .extend(is_by_function.then(|| read.id.clone()));
        }
    }
    Ok(found)
}

/// For a view that has just replaced a relation. The views upstream have no record yet of reading
/// it, so their queries are asked.
pub fn refuse_reading_itself(catalogs: &Catalogs, view: &TableName) -> Result<()> {
    let Some((itself, _)) = catalogs.live(view)? else {
        return Ok(());
    };
    let (mut seen, mut waiting) = (vec![], vec![(itself.clone(), vec![view.clone()])]);
    while let Some((reader, chain)) = waiting.pop() {
        let plan = plan_of(catalogs, &reader).map_err(|error| error.about(&reader.name))?;
        for source in plan.iter().flat_map(|it| &it.plan.symbols.sources) {
            if exposes(source, &itself) {
                return Err(cycle(chain.iter().chain([view])));
            }
            if let Some(table) = source.table.as_ref().filter(|it| !seen.contains(*it))
                && let Some((next, _)) = catalogs.live(table)?
                && next.is_refreshed()
            {
                seen.push(table.clone());
                waiting.push((next, [chain.clone(), vec![table.clone()]].concat()));
            }
        }
    }
    Ok(())
}

/// If `reader` reads `read`, whether it does so through a `trickle_` function.
fn reading(catalogs: &Catalogs, reader: &Trickle, read: &Trickle) -> Result<Option<bool>> {
    let own = || {
        let sources = reader.view.iter().flat_map(|view| &view.sources);
        sources.filter(|source| source.database.is_none())
    };
    let mut tables = read.logs();
    tables.push(read.table());
    let is_followed = |(schema, name): &(String, String)| {
        (tables.iter()).any(|table| table.schema == *schema && table.name == *name)
    };
    let is_recorded = own().any(|source| source.id.as_ref() == Some(&read.id))
        || (reader.follows.iter()).any(|record| record.reads.iter().any(is_followed));
    // Only these are compiled, so that an unrelated view whose source is gone stops nothing.
    let may_hide_it = |source: &SourceRecord| {
        tables.iter().any(|table| table.name == source.label) || hides_tables(&source.label)
    };
    let may_call = |text: &str| text.to_lowercase().contains(OURS) && names(text, read);
    if !is_recorded
        && !own().any(may_hide_it)
        && !reader.follows.iter().any(|record| may_call(&record.source))
    {
        return Ok(None);
    }
    let plan = match catalogs.health(reader)? {
        Health::Missing => None,
        _ => plan_of(catalogs, reader).map_err(|error| error.about(&reader.name))?,
    };
    let sources = plan.iter().flat_map(|it| &it.plan.symbols.sources);
    let sources = Vec::from_iter(sources.filter(|source| exposes(source, read)));
    let is_call = |source: &&Source| source.table.is_none() && source.label.starts_with(OURS);
    Ok((is_recorded || !sources.is_empty()).then(|| sources.iter().any(is_call)))
}

const OURS: &str = "trickle_";

/// Whether the source of this label is a query whose tables the compiler cannot see.
fn hides_tables(label: &str) -> bool {
    [OURS, "query(", "query_table(", "the query's result"]
        .iter()
        .any(|start| label.starts_with(start))
}

fn names(text: &str, trickle: &Trickle) -> bool {
    ["", "__changelog", "__droplog", "__window"]
        .iter()
        .any(|suffix| mentions(text, &format!("{}{suffix}", trickle.name)))
}

/// Whether reading `source` may show a row or a change of `trickle`.
pub fn exposes(source: &Source, trickle: &Trickle) -> bool {
    match &source.table {
        Some(table) => *table == trickle.table() || trickle.logs().contains(table),
        None => {
            source.origin == ir::Origin::Other
                && hides_tables(&source.label)
                && names(&source.relation, trickle)
        }
    }
}

/// Puts its settings in force, and returns the plan of a view or of what a follower reads.
pub fn plan_of(catalogs: &Catalogs, reader: &Trickle) -> Result<Option<Arc<Compiled>>> {
    let Some(follower) = follow::Definition::of(reader)? else {
        return compiled(catalogs, &Definition::of(reader)?).map(Some);
    };
    catalogs.session.apply(&follower.settings)?;
    let mut definition = match Origin::of(catalogs.session, &follower.source)? {
        Origin::Table(table) => as_view(&follower, &format!("FROM {table}")),
        Origin::Query { select, .. } => as_view(&follower, &select),
        Origin::Files(_) | Origin::Published(_) => return Ok(None),
    };
    definition.options.strategy = StrategyOption::Auto;
    compiled(catalogs, &definition).map(Some)
}
