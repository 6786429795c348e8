//! What one transaction has found out about the Trickles of every database, so that it looks only once.

use std::cell::{RefCell, RefMut};
use std::collections::{HashMap, HashSet};

use super::provenance::Reference;
use super::{Catalog, Health, Trickle};
use crate::collection::Freshness;
use crate::error::Result;
use crate::session::Session;
use crate::sql::TableName;

pub struct Catalogs<'a> {
    pub session: &'a Session,
    loaded: RefCell<Vec<Catalog>>,
    health: RefCell<HashMap<TableName, Health>>,
}

impl<'a> Catalogs<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self {
            session,
            loaded: RefCell::default(),
            health: RefCell::default(),
        }
    }

    /// Saves reading a catalog again. It must be the first that this transaction reads.
    pub fn adopt(&self, catalog: Catalog) {
        self.loaded.replace(vec![catalog]);
    }

    pub fn of(&self, database: &str) -> Result<RefMut<'_, Catalog>> {
        let mut loaded = self.loaded.borrow_mut();
        let at = match loaded
            .iter()
            .position(|catalog| catalog.database().eq_ignore_ascii_case(database))
        {
            Some(at) => at,
            None => {
                loaded.push(Catalog::load(self.session, database)?);
                loaded.len() - 1
            }
        };
        Ok(RefMut::map(loaded, |loaded| &mut loaded[at]))
    }

    /// The Trickle at `table` and its health, unless its table is gone.
    pub fn live(&self, table: &TableName) -> Result<Option<(Trickle, Health)>> {
        let Some(trickle) = self.of(&table.database)?.get(table).cloned() else {
            return Ok(None);
        };
        let health = self.health(&trickle)?;
        Ok((health != Health::Missing).then_some((trickle, health)))
    }

    /// The Trickle at `table`, if there is one and nobody has edited it by hand.
    pub fn intact(&self, table: &TableName) -> Result<Option<Trickle>> {
        Ok(self
            .live(table)?
            .filter(|(_, health)| *health == Health::Intact)
            .map(|(trickle, _)| trickle))
    }

    pub fn health(&self, trickle: &Trickle) -> Result<Health> {
        self.examine(&[trickle])?;
        Ok(self.health.borrow()[&trickle.table()].clone())
    }

    /// Finds the health of many at once, which costs less than asking for each.
    pub fn examine(&self, trickles: &[&Trickle]) -> Result<()> {
        let mut known = self.health.borrow_mut();
        let mut unknown = HashMap::new();
        for trickle in trickles
            .iter()
            .filter(|it| !known.contains_key(&it.table()))
        {
            unknown.entry(trickle.table()).or_insert(*trickle);
        }
        let (tables, unknown): (Vec<_>, Vec<_>) = unknown.into_iter().unzip();
        known.extend(
            tables
                .into_iter()
                .zip(Trickle::health_of_all(self.session, &unknown)?),
        );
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
        let views = catalog.trickles().iter().flat_map(|it| &it.view);
        let read = HashSet::<_>::from_iter(views.flat_map(|it| &it.sources).flat_map(|it| &it.id));
        let is_refreshed =
            |it: &&Trickle| !it.is_lost && (it.is_refreshed() || read.contains(&it.id));
        self.examine(&Vec::from_iter(
            catalog.trickles().iter().filter(is_refreshed),
        ))
    }

    /// [`Self::examine`] for `view` and the Trickles that it read at its last run.
    pub fn examine_with_sources(&self, view: &Trickle) -> Result<()> {
        let mut all = vec![view.clone()];
        for source in self.recorded_sources(view)? {
            all.extend(self.of(&source.database)?.get(&source).cloned());
        }
        self.examine(&Vec::from_iter(&all))
    }

    /// Notes that this transaction has just written a Trickle.
    pub fn written(&self, table: &TableName) {
        self.health
            .borrow_mut()
            .insert(table.clone(), Health::Intact);
    }

    /// The Trickles that now have the names which `view` read at its last run.
    pub fn recorded_sources(&self, view: &Trickle) -> Result<Vec<TableName>> {
        let mut tables = vec![];
        for source in view.view.iter().flat_map(|record| &record.sources) {
            let catalog = self.of(source.database.as_ref().unwrap_or(&view.database))?;
            tables.extend(catalog.successor(source).map(Trickle::table));
        }
        for (schema, name) in view.follows.iter().flat_map(|record| &record.reads) {
            tables.push(TableName {
                schema: schema.clone(),
                ..view.table_named(name)
            });
        }
        for read in view.provenance.iter().flat_map(|it| &it.reads) {
            let found = self.find(read, &view.database)?.map(|it| it.table());
            tables.extend(found.filter(|it| !tables.contains(it)));
        }
        Ok(tables)
    }

    /// A chain of views by which `from` reads one of `targets`, with both ends.
    pub fn chain_to(
        &self,
        targets: &[TableName],
        from: &TableName,
        seen: &mut Vec<TableName>,
    ) -> Result<Option<Vec<TableName>>> {
        if targets.contains(from) {
            return Ok(Some(vec![from.clone()]));
        }
        let Some(trickle) = self
            .of(&from.database)?
            .get(from)
            .filter(|_| !seen.contains(from))
            .cloned()
        else {
            return Ok(None);
        };
        seen.push(from.clone());
        for source in self.recorded_sources(&trickle)? {
            if let Some(chain) = self.chain_to(targets, &source, seen)? {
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
