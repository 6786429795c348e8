//! What one transaction has found out about the Trickles of every database, and about files, so
//! that it looks only once.

use std::cell::{RefCell, RefMut};
use std::collections::{HashMap, HashSet};

use super::provenance::Reference;
use super::{Catalog, Health, Trickle};
use crate::collection::Freshness;
use crate::error::Result;
use crate::files::Listings;
use crate::ir::Source;
use crate::physical::Plan;
use crate::session::Session;
use crate::sql::TableName;

pub struct Catalogs<'a> {
    pub session: &'a Session,
    /// By database, in lower case.
    loaded: RefCell<HashMap<String, Catalog>>,
    health: RefCell<HashMap<TableName, Health>>,
    pub listings: Listings,
}

impl<'a> Catalogs<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self {
            session,
            loaded: RefCell::default(),
            health: RefCell::default(),
            listings: Listings::default(),
        }
    }

    /// Saves reading a catalog again. It must be the first that this transaction reads.
    pub fn adopt(&self, catalog: Catalog) {
        let key = catalog.database().to_ascii_lowercase();
        self.loaded.replace([(key, catalog)].into());
    }

    pub fn of(&self, database: &str) -> Result<RefMut<'_, Catalog>> {
        let mut loaded = self.loaded.borrow_mut();
        let key = database.to_ascii_lowercase();
        if !loaded.contains_key(&key) {
            loaded.insert(key.clone(), Catalog::load(self.session, database)?);
        }
        Ok(RefMut::map(loaded, |it| it.get_mut(&key).expect("loaded")))
    }

    /// The record at `table`, whatever has become of its table.
    pub fn recorded(&self, table: &TableName) -> Result<Option<Trickle>> {
        Ok(self.of(&table.database)?.get(table).cloned())
    }

    /// The Trickle at `table` and its health, unless its table is gone.
    pub fn live(&self, table: &TableName) -> Result<Option<(Trickle, Health)>> {
        let Some(trickle) = self.recorded(table)? else {
            return Ok(None);
        };
        let health = self.health(&trickle)?;
        Ok((health != Health::Missing).then_some((trickle, health)))
    }

    /// The Trickle at `table`, if there is one and nobody has edited it by hand.
    pub fn intact(&self, table: &TableName) -> Result<Option<Trickle>> {
        let live = self.live(table)?.filter(|it| it.1 == Health::Intact);
        Ok(live.map(|(trickle, _)| trickle))
    }

    /// [`Self::intact`] for each source of `plan`.
    pub fn intact_sources(&self, plan: &Plan) -> Result<Vec<Option<Trickle>>> {
        let intact = |it: &Source| it.table.as_ref().map_or(Ok(None), |it| self.intact(it));
        plan.symbols.sources.iter().map(intact).collect()
    }

    pub fn health(&self, trickle: &Trickle) -> Result<Health> {
        self.examine(&[trickle])?;
        Ok(self.health.borrow()[&trickle.table()].clone())
    }

    /// Finds the health of many at once, which costs less than asking for each.
    pub fn examine(&self, trickles: &[&Trickle]) -> Result<()> {
        let mut known = self.health.borrow_mut();
        let named = trickles.iter().rev().map(|it| (it.table(), *it));
        let mut unknown = HashMap::<_, _>::from_iter(named);
        unknown.retain(|table, _| !known.contains_key(table));
        let (tables, unknown): (Vec<_>, Vec<_>) = unknown.into_iter().unzip();
        let healths = Trickle::health_of_all(self.session, &unknown)?;
        known.extend(tables.into_iter().zip(healths));
        Ok(())
    }

    /// Takes in what was done by hand to the inlets and followers among `tables`, for a run at `f`
    /// that writes to `database`. Returns whether there was anything.
    pub fn adopt_edits<'t>(
        &self,
        tables: impl Iterator<Item = &'t TableName>,
        database: &str,
        f: Option<Freshness>,
    ) -> Result<bool> {
        let mut has_adopted = false;
        for table in tables.filter(|it| it.database.eq_ignore_ascii_case(database)) {
            if let Some((trickle, Health::Altered(how))) = self.live(table)?
                && trickle.view.is_none()
            {
                let adopted = self.of(database)?.adopt_edits(self.session, table, &how, f);
                adopted.map_err(|error| error.about(format!("source {}", table.name)))?;
                self.written(table);
                has_adopted = true;
            }
        }
        Ok(has_adopted)
    }

    /// [`Self::examine`] for the views and followers of `database`, and the Trickles that they read there.
    pub fn examine_refreshed(&self, database: &str) -> Result<()> {
        let catalog = self.of(database)?;
        let all = catalog.trickles().iter();
        let read =
            HashSet::<_>::from_iter(all.clone().flat_map(Trickle::sources).flat_map(|it| &it.id));
        let is_refreshed =
            |it: &&Trickle| !it.is_lost && (it.is_refreshed() || read.contains(&it.id));
        self.examine(&Vec::from_iter(all.filter(is_refreshed)))
    }

    /// [`Self::examine`] for `view` and the Trickles that it read at its last run.
    pub fn examine_with_sources(&self, view: &Trickle) -> Result<()> {
        let mut all = vec![view.clone()];
        for source in self.recorded_sources(view)? {
            all.extend(self.recorded(&source)?);
        }
        self.examine(&Vec::from_iter(&all))
    }

    /// Notes that this transaction has just written a Trickle.
    pub fn written(&self, table: &TableName) {
        let mut health = self.health.borrow_mut();
        health.insert(table.clone(), Health::Intact);
    }

    /// The Trickles that now have the names which `view` read at its last run.
    pub fn recorded_sources(&self, view: &Trickle) -> Result<Vec<TableName>> {
        let mut tables = vec![];
        for source in view.sources() {
            let catalog = self.of(source.database.as_ref().unwrap_or(&view.database))?;
            tables.extend(catalog.successor(source).map(Trickle::table));
        }
        for (schema, name) in view.follows.iter().flat_map(|record| &record.reads) {
            tables.push(TableName::new(&view.database, schema, name));
        }
        for read in view.provenance.iter().flat_map(|it| &it.reads) {
            let found = self.find(read, &view.database)?.map(|it| it.table());
            tables.extend(found.filter(|it| !tables.contains(it)));
        }
        Ok(tables)
    }

    /// A chain of views by which `from` reads `target`, with both ends.
    pub fn chain_to(
        &self,
        target: &TableName,
        from: &TableName,
        seen: &mut Vec<TableName>,
    ) -> Result<Option<Vec<TableName>>> {
        if target == from {
            return Ok(Some(vec![from.clone()]));
        }
        let Some(trickle) = self.recorded(from)?.filter(|_| !seen.contains(from)) else {
            return Ok(None);
        };
        seen.push(from.clone());
        for source in self.recorded_sources(&trickle)? {
            if let Some(chain) = self.chain_to(target, &source, seen)? {
                return Ok(Some([vec![from.clone()], chain].concat()));
            }
        }
        Ok(None)
    }

    /// What `reference` means in a record of the database `from`, if that is there and attached.
    pub fn find(&self, reference: &Reference, from: &str) -> Result<Option<Trickle>> {
        let catalog = self.of(reference.database.as_deref().unwrap_or(from))?;
        let mut trickles = catalog.trickles().iter();
        Ok(trickles.find(|it| it.id == reference.id).cloned())
    }
}
