//! What has happened to a view's sources since it last ran. Finding that out writes nothing.

use std::rc::Rc;

use super::clock::Clock;
use super::compared::Compared;
use super::mirrored::{Access, Mirrored, Pending, is_worth_mirroring};
use super::placed::Placed;
use super::sources::Sources;
use super::status::{Source, Status};
use super::trickle::Logged;
use crate::error::{Error, Result};
use crate::ir::{Origin, Pace, SourceId};
use crate::physical::Plan;
use crate::sql::Query;
use crate::store::{Health, SourceRecord, Trickle};

/// A plan's sources as they stand, in the plan's order.
#[derive(Default)]
pub struct Observation {
    pub statuses: Vec<Status>,
    pub states: Vec<Query>,
    /// What the view's record keeps for the next run.
    pub records: Vec<SourceRecord>,
    /// What the mirrors have yet to take in, before `states` can be read.
    pending: Vec<Rc<Pending>>,
}

impl Observation {
    /// How many rows the sources have in all, as far as that is known.
    pub fn rows(&self) -> u64 {
        let positions = self.records.iter().flat_map(|it| &it.position);
        positions.map(|it| it.rows).sum()
    }

    pub fn is_idle(&self) -> bool {
        self.statuses
            .iter()
            .all(|status| matches!(status, Status::Unchanged))
    }

    /// Whether anything has changed but the time of day, which always has.
    pub fn has_news(&self) -> bool {
        self.statuses.iter().any(|status| match status {
            Status::Unchanged => false,
            Status::Ticked(tick) => tick.moved.iter().any(|it| it.reading.pace() == Pace::Daily),
            _ => true,
        })
    }

    /// Brings the mirrors in line with what was observed.
    pub fn catch_up(&mut self, sources: &Sources) -> Result<()> {
        for pending in self.pending.drain(..) {
            let now = pending.apply(sources)?;
            let positions = self.records.iter_mut().flat_map(|it| &mut it.position);
            positions
                .filter(|it| it.id == now.id)
                .for_each(|it| it.clone_from(&now));
        }
        Ok(())
    }
}

impl Sources<'_> {
    /// `view` is the record of the last run, in `database`, if there was one.
    pub fn observe(
        &self,
        plan: &Plan,
        database: &str,
        view: Option<&Trickle>,
        access: Access,
    ) -> Result<Observation> {
        self.session.take_test_clock()?;
        self.session.lap_if_long("compile the view");
        let (mut observed, sources) = (Observation::default(), &plan.symbols.sources);
        let records = view.into_iter().flat_map(Trickle::sources);
        for (at, planned) in sources.iter().enumerate() {
            let (session, table) = (self.session, planned.table.as_ref());
            let known = table.map_or(Ok(None), |table| self.catalogs.live(table))?;
            let elsewhere = table.map(|table| table.database.clone());
            let mut record = SourceRecord {
                id: known.as_ref().map(|(trickle, _)| trickle.id.clone()),
                database: elsewhere.filter(|own| !own.eq_ignore_ascii_case(database)),
                label: planned.label.clone(),
                ..SourceRecord::default()
            };
            let whole = Compared {
                sources: self,
                source: planned,
                database,
                alteration: None,
                is_trickle: known.is_some(),
            };
            let columns = plan.columns_read(SourceId(at));
            let source: Box<dyn Source> = match known {
                _ if planned.origin == Origin::Clock => {
                    let readings = plan.symbols.readings(&plan.root);
                    Box::new(Clock::read(session, planned, readings)?)
                }
                Some((_, Health::Altered(how))) => Box::new(Compared {
                    alteration: Some(how),
                    ..whole
                }),
                Some((trickle, _)) => {
                    let logged = Logged {
                        session,
                        trickle,
                        columns,
                    };
                    Placed::if_needed(logged, whole)
                }
                None if is_worth_mirroring(plan, planned) => {
                    // A query may name one source in two ways.
                    let pending = &mut observed.pending;
                    if pending.iter().all(|it| it.relation != planned.relation) {
                        let about_it = |it: Error| it.about(format!("source {}", planned.label));
                        let found = Pending::find(&whole, plan, view, access).map_err(about_it)?;
                        pending.push(found.into());
                    }
                    let pending = pending.iter().find(|it| it.relation == planned.relation);
                    let mirrored = Mirrored {
                        whole: whole.clone(),
                        pending: pending.expect("it was just put there").clone(),
                        columns,
                    };
                    Placed::if_needed(mirrored, whole)
                }
                None => Box::new(whole),
            };
            // Attached under other names, two files can make two sources one, or one two.
            let is_namesake = |label: &str| label.eq_ignore_ascii_case(&planned.label);
            let mut read = Vec::from_iter(records.clone().filter(|it| is_namesake(&it.label)));
            let now = sources.iter().filter(|it| is_namesake(&it.label)).count();
            let is_comparable = planned.table.is_none() || read.len() == now;
            read.retain(|it| is_comparable && (now == 1 || it.database == record.database));
            source.record(&mut record)?;
            observed.statuses.push(source.change_since(&read)?);
            session.lap_if_long(format_args!("find the change to {}", planned.label));
            observed.states.push(source.state());
            observed.records.push(record);
        }
        Ok(observed)
    }
}
