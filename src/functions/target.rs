//! Finds the existing Trickle that a `name` argument means.

use crate::error::Result;
use crate::session::{Session, parse_name};
use crate::store::{Catalog, Health, Trickle};

/// The record that `name` means, even if its table was dropped or replaced by hand.
pub fn find(session: &Session, name: &str) -> Result<Option<(Catalog, Trickle)>> {
    let parts = parse_name(name)?;
    let table = match session.find(&parts)? {
        Some((table, _)) => table,
        None => match session.intended_name(&parts)? {
            Some(table) => table,
            None => return Ok(None),
        },
    };
    let catalog = Catalog::load(session, &table.database)?;
    let trickle = catalog.get(&table).cloned();
    if trickle.is_none() && session.exists(&table)? {
        bail!(
            "{} is not a Trickle; trickle_tables() lists those that are",
            table.name
        );
    }
    Ok(trickle.map(|trickle| (catalog, trickle)))
}

/// [`find`] for a name that must have a record.
pub fn recorded(session: &Session, name: &str) -> Result<(Catalog, Trickle)> {
    match find(session, name)? {
        Some(found) => Ok(found),
        None => bail!("there is no Trickle of that name; trickle_tables() lists them"),
    }
}

/// The Trickle that `name` means, with its table as we left it.
pub fn intact(session: &Session, name: &str) -> Result<(Catalog, Trickle)> {
    let (catalog, trickle) = recorded(session, name)?;
    match trickle.check(session)? {
        Health::Intact => Ok((catalog, trickle)),
        Health::Missing => bail!("its table was dropped or replaced, so it is no longer a Trickle"),
        Health::Altered(how) => bail!("{how}; its next write or trickle_repair takes that in"),
    }
}

/// The catalog of each attached database, with those of its Trickles that have their table.
pub fn all(session: &Session) -> Result<Vec<(Catalog, Vec<Trickle>)>> {
    let mut found = vec![];
    for database in session.databases()? {
        let (catalog, mut live) = (Catalog::load(session, &database)?, vec![]);
        for trickle in catalog.trickles() {
            if trickle.check(session)? != Health::Missing {
                live.push(trickle.clone());
            }
        }
        found.push((catalog, live));
    }
    Ok(found)
}
