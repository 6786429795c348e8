//! Finds the views and followers of a database that depend on one Trickle.

use super::provenance::recorded;
use super::reads::Reads;
use super::run::cycle;
use crate::error::Result;
use crate::sql::TableName;
use crate::store::{Catalogs, Health, Trickle};

/// Those that read it at their last run, directly or by way of others, and still have their table.
pub fn dependants(catalogs: &Catalogs, first: &Trickle) -> Result<Vec<Trickle>> {
    let mut readers = vec![];
    for mut reader in refreshed(catalogs, &first.database)? {
        if reader.id != first.id && reader.check(catalogs.session)? != Health::Missing {
            reader.provenance = Some(recorded(catalogs, &reader)?);
            readers.push((catalogs.recorded_sources(&reader)?, reader));
        }
    }
    let (mut found, mut next) = (vec![first.clone()], 0);
    while let Some(read) = found.get(next) {
        // Another Trickle may have taken the name of one that lost its table.
        let table = read.table();
        if catalogs
            .recorded(&table)?
            .is_some_and(|it| it.id == read.id)
        {
            let direct = readers.extract_if(.., |(sources, _)| sources.contains(&table));
            found.extend(direct.map(|(_, reader)| reader));
        }
        next += 1;
    }
    Ok(found.split_off(1))
}

/// Those that may hold anything of the rows of `root`, which is no view: also those that have
/// stopped reading it, those that were dropped by hand, whose history remains, and those that read
/// it or one of the others when that was still a plain table.
pub fn holders(catalogs: &Catalogs, root: &Trickle) -> Result<Vec<Trickle>> {
    let (database, mut readers) = (&root.database, vec![]);
    for reader in refreshed(catalogs, database)? {
        if reader.id != root.id {
            readers.push((recorded(catalogs, &reader)?, reader));
        }
    }
    let (reference, mut found, mut next) = (root.reference(database), vec![root.clone()], 0);
    while let Some(table) = found.get(next).map(Trickle::table) {
        let holding = readers.extract_if(.., |(provenance, _)| {
            provenance.root(&reference).is_some() || provenance.has_read_plain(&table, database)
        });
        found.extend(holding.map(|(_, reader)| reader));
        next += 1;
    }
    Ok(found.split_off(1))
}

fn refreshed(catalogs: &Catalogs, database: &str) -> Result<Vec<Trickle>> {
    let catalog = catalogs.of(database)?;
    let all = catalog.trickles().iter();
    Ok(all.filter(|it| it.is_refreshed()).cloned().collect())
}

/// For a view that has just replaced a relation. The views upstream have no record yet of reading
/// it, so their queries are asked.
pub fn refuse_reading_itself(catalogs: &Catalogs, view: &TableName) -> Result<()> {
    let (mut seen, mut waiting) = (vec![], vec![vec![view.clone()]]);
    while let Some(chain) = waiting.pop() {
        let last = chain.last().expect("a chain starts at the view");
        let Some((reader, _)) = catalogs.live(last)?.filter(|(it, _)| it.is_refreshed()) else {
            continue;
        };
        let reads = Reads::of(catalogs, &reader).map_err(|error| error.about(&reader.name))?;
        for table in reads.trickles() {
            if table == view {
                return Err(cycle(chain.iter().chain([view])));
            } else if !seen.contains(table) {
                seen.push(table.clone());
                waiting.push([chain.clone(), vec![table.clone()]].concat());
            }
        }
    }
    Ok(())
}
