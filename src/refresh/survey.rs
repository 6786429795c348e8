//! What has happened to a view's sources since it last ran.

use std::cell::{RefCell, RefMut};
use std::collections::HashMap;

use super::definition::{State, digest};
use crate::delta::SourceDelta;
use crate::error::Result;
use crate::host::Session;
use crate::query::Plan;
use crate::query::ir::Source;
use crate::sql::{TableName, names};
use crate::store::{Audit, Catalog, Changes, Health, SourceRecord, Trickle};

/// A refresh looks at every table of every view, so each look may cost only a millisecond.
const AUDIT: Audit = Audit {
    checksummed_rows: 2_000,
    counted_rows: 50_000,
};

/// The catalogs that one transaction has read.
pub struct Catalogs<'a> {
    pub session: &'a Session,
    loaded: RefCell<Vec<Catalog>>,
    health: RefCell<HashMap<String, Health>>,
    fingerprints: RefCell<HashMap<String, String>>,
}

pub enum Status {
    Unchanged,
    Changed {
        delta: SourceDelta,
        rows_touched: u64,
        rows: u64,
    },
    /// It changed, and nothing says how.
    Replaced(String),
    /// Its history no longer reaches back to the view.
    Severed(String),
}

/// A plan's sources as they stand, in the plan's order.
#[derive(Default)]
pub struct Survey {
    pub statuses: Vec<Status>,
    pub records: Vec<SourceRecord>,
    pub fingerprints: Vec<String>,
}

impl Survey {
    pub fn is_idle(&self) -> bool {
        self.statuses
            .iter()
            .all(|status| matches!(status, Status::Unchanged))
    }

    pub fn why_severed(&self) -> Option<&String> {
        self.statuses.iter().find_map(|status| match status {
            Status::Severed(reason) => Some(reason),
            _ => None,
        })
    }
}

impl<'a> Catalogs<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self {
            session,
            loaded: RefCell::default(),
            health: RefCell::default(),
            fingerprints: RefCell::default(),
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
        if let Some(health) = self.health.borrow().get(&trickle.id) {
            return Ok(health.clone());
        }
        let health = match trickle.check(self.session)? {
            Health::Intact => trickle.audit(self.session, AUDIT)?,
            health => health,
        };
        self.health
            .borrow_mut()
            .insert(trickle.id.clone(), health.clone());
        Ok(health)
    }

    /// Notes that this transaction has just written a Trickle.
    pub fn written(&self, id: &str) {
        self.health.borrow_mut().insert(id.into(), Health::Intact);
        self.fingerprints.borrow_mut().clear();
    }

    /// `view` is the record of the last run, in `database`, if there was one.
    pub fn survey(&self, plan: &Plan, database: &str, view: Option<&Trickle>) -> Result<Survey> {
        let read = view
            .and_then(|view| view.view.as_ref())
            .map_or(&[][..], |record| &record.sources);
        let seen = view
            .map(State::of)
            .transpose()?
            .map(|(_, state)| state.fingerprints)
            .unwrap_or_default();
        let mut survey = Survey::default();
        for source in &plan.graph.sources {
            let known = source
                .table
                .as_ref()
                .map(|table| self.live(table))
                .transpose()?
                .flatten();
            let mut record = SourceRecord {
                id: known.as_ref().map(|(trickle, _)| trickle.id.clone()),
                database: source
                    .table
                    .as_ref()
                    .map(|table| table.database.clone())
                    .filter(|own| !own.eq_ignore_ascii_case(database)),
                label: source.label.clone(),
                position: None,
            };
            let status = if let Some((trickle, Health::Intact)) = &known {
                record.position = Some(trickle.position());
                trickle_status(trickle, read)
            } else {
                let fingerprint = self.fingerprint(source)?;
                let status = match known {
                    _ if seen.contains(&fingerprint) => Status::Unchanged,
                    Some((_, Health::Altered(how))) => {
                        Status::Severed(format!("source {}: {how}", source.label))
                    }
                    _ => {
                        Status::Replaced(format!("{} changed, and is not a Trickle", source.label))
                    }
                };
                survey.fingerprints.push(fingerprint);
                status
            };
            survey.statuses.push(status);
            survey.records.push(record);
        }
        Ok(survey)
    }

    /// Names a source and its whole contents.
    fn fingerprint(&self, source: &Source) -> Result<String> {
        if let Some(fingerprint) = self.fingerprints.borrow().get(&source.relation) {
            return Ok(fingerprint.clone());
        }
        let row = self.session.query_row(&format!(
            "SELECT count(*) || ':' || coalesce(_duckstring_checksum(_duckstring_fingerprint({}), 1)::VARCHAR, '') FROM {}",
            names(&source.columns),
            source.relation,
        ))?;
        let name = source
            .table
            .as_ref()
            .map_or(source.relation.clone(), |table| {
                format!("{}.{}", table.schema, table.name)
            });
        let fingerprint = format!("{}:{}", digest(&name), row.text(0).unwrap_or_default());
        self.fingerprints
            .borrow_mut()
            .insert(source.relation.clone(), fingerprint.clone());
        Ok(fingerprint)
    }
}

fn trickle_status(trickle: &Trickle, read: &[SourceRecord]) -> Status {
    let Some(position) = read
        .iter()
        .filter_map(|source| source.position.as_ref())
        .find(|position| position.id == trickle.id)
    else {
        return Status::Severed(format!("source {} was built afresh", trickle.name));
    };
    match trickle.changes_since(position) {
        Changes::None => Status::Unchanged,
        Changes::Unreadable(why) => Status::Severed(format!("source {}: {why}", trickle.name)),
        Changes::Delta {
            relation,
            consolidated,
            inserts_only,
            rows_touched,
            rows_before,
        } => Status::Changed {
            delta: SourceDelta {
                relation,
                inserts_only,
                consolidated,
            },
            rows_touched,
            rows: rows_before.max(trickle.rows),
        },
    }
}
