//! What has happened to a view's sources since it last ran.

use super::{Access, Position, Sources, Status};
use crate::error::Result;
use crate::ir::{Pace, SourceId};
use crate::physical::Plan;
use crate::store::SourceRecord;

/// A plan's sources as they stand, in the plan's order.
#[derive(Default)]
pub struct Observation {
    pub statuses: Vec<Status>,
    pub states: Vec<String>,
    /// How many rows they have in all.
    pub rows: u64,
    /// With `contents`, what the view's record keeps for the next run.
    pub records: Vec<SourceRecord>,
    pub contents: Vec<String>,
}

impl Observation {
    pub fn is_idle(&self) -> bool {
        self.statuses
            .iter()
            .all(|status| matches!(status, Status::Unchanged))
    }

    /// Whether anything has changed but the time of day, which always has.
    pub fn has_news(&self) -> bool {
        self.statuses.iter().any(|status| match status {
            Status::Unchanged => false,
            Status::Changed { change, .. } => change
                .tick
                .as_ref()
                .is_none_or(|tick| tick.moved.iter().any(|it| it.reading.pace() == Pace::Daily)),
            _ => true,
        })
    }
}

impl Sources<'_> {
    /// `records` and `contents` are from the last observation of this view, which is in `database`.
    pub fn observe(
        &self,
        plan: &Plan,
        database: &str,
        access: Access,
        records: &[SourceRecord],
        contents: &[String],
    ) -> Result<Observation> {
        if !self.has_observed.replace(true) {
            self.session.take_test_clock()?;
        }
        self.session.lap_if_long("compile the view");
        let mut observed = Observation::default();
        let sources = &plan.symbols.sources;
        for (at, planned) in sources.iter().enumerate() {
            let (source, id) = self.open(plan, SourceId(at), database, access)?;
            let elsewhere = planned.table.as_ref().map(|table| table.database.clone());
            let mut record = SourceRecord {
                id,
                database: elsewhere.filter(|own| !own.eq_ignore_ascii_case(database)),
                label: planned.label.clone(),
                position: None,
                mirror: None,
                clock: None,
            };
            // Attached under other names, two files can make two sources one, or one two.
            let is_namesake = |label: &str| label.eq_ignore_ascii_case(&planned.label);
            let before = Vec::from_iter(records.iter().filter(|it| is_namesake(&it.label)));
            let now = sources.iter().filter(|it| is_namesake(&it.label)).count();
            let mut read = vec![];
            if planned.table.is_none() || before.len() == now {
                let same = before
                    .iter()
                    .filter(|it| now == 1 || it.database == record.database);
                read.extend(
                    same.filter_map(|it| it.position.clone())
                        .map(Position::Write),
                );
                let mirrored = before.iter().filter_map(|it| it.mirror.clone());
                read.extend(mirrored.map(Position::Mirror));
                read.extend(
                    before
                        .iter()
                        .filter_map(|it| it.clock.clone())
                        .map(Position::Clock),
                );
                read.extend(contents.iter().cloned().map(Position::Contents));
            }
            match source.position()? {
                Position::Write(position) => record.position = Some(position),
                Position::Mirror(position) => record.mirror = Some(position),
                Position::Clock(moment) => record.clock = Some(moment),
                Position::Contents(contents) => observed.contents.push(contents),
            }
            observed.contents.extend(source.placement()?);
            observed.statuses.push(source.change_since(&read)?);
            observed.rows += source.rows();
            self.session
                .lap_if_long(format_args!("find the change to {}", planned.label));
            observed.states.push(source.state());
            observed.records.push(record);
        }
        Ok(observed)
    }
}
