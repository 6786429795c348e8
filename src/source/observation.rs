//! A plan's sources as they stand, and the writes that bring what is kept of them up to date.

use std::rc::Rc;

use super::finding::{Finding, Pattern};
use super::listed::InFiles;
use super::mirrored::Pending;
use super::sources::Sources;
use super::status::Status;
use crate::collection::Executor;
use crate::error::{Error, Result};
use crate::files::FileSet;
use crate::ir::{self, Pace};
use crate::sql::Query;
use crate::store::{Level, SourceRecord};

#[derive(Default)]
pub struct Observation {
    /// In the plan's order.
    pub looks: Vec<Look>,
}

/// One source.
pub struct Look {
    pub status: Status,
    /// Its rows, which can be read after [`Observation::catch_up`].
    pub state: Query,
    /// What the view's record keeps for the next run.
    pub record: SourceRecord,
    pub finding: Finding,
    pub(super) files: Option<Rc<FileSet>>,
    pub(super) mirror: Option<Rc<Pending>>,
    pub(super) listing: Option<Rc<InFiles>>,
    is_caught_up: bool,
}

impl Look {
    pub(super) fn new(record: SourceRecord) -> Self {
        Self {
            status: Status::Unchanged,
            state: Query::relation(""),
            record,
            finding: Finding::default(),
            files: None,
            mirror: None,
            listing: None,
            is_caught_up: false,
        }
    }

    /// Draws the consequences of its status.
    pub(super) fn settle(&mut self, source: &ir::Source) {
        self.finding.pattern = match &self.status {
            _ if self.finding.pattern != Pattern::Unknown => self.finding.pattern,
            Status::Unchanged => Pattern::Idle,
            Status::Changed(change) if change.inserts_only => Pattern::Appended,
            Status::Unknown(_) => Pattern::Unknown,
            _ => Pattern::Rewritten,
        };
        // No rule keeps an order, and a mirror's own check for that is left out.
        if self.record.level != Level::Mirror && source.placement.matters(false) {
            self.status = match std::mem::replace(&mut self.status, Status::Unchanged) {
                Status::Changed(_) | Status::Rewritten(_) => Status::Replaced(format!(
                    "{} changed, and the query reads where its rows lie",
                    source.label
                )),
                Status::Unknown(reason) => Status::Replaced(reason),
                status => status,
            };
        }
        if let Status::Changed(change) = &mut self.status
            && self.mirror.is_some()
        {
            change.out_of = change.out_of.max(self.record.rows);
        }
    }

    fn catch_up(&mut self, sources: &Sources, is_first_of_mirror: bool) -> Result<()> {
        let session = sources.session;
        if let Some(pending) = &self.mirror {
            if is_first_of_mirror {
                pending.apply(sources)?;
            }
            let position = pending.position(sources)?;
            if pending.is_whole_source() {
                self.record.rows = position.rows;
            }
            self.record.position = Some(position);
        } else if let Some(listing) = &self.listing {
            session.run_all(listing.steps(session)?)?;
            session.lap_if_long(format_args!("update the listing of {}", self.record.label));
        } else if let Some(set) = self
            .files
            .as_ref()
            .filter(|_| self.record.level == Level::Nothing)
        {
            set.refuse_cut_off(session, &set.names())?;
        }
        Ok(())
    }
}

impl Observation {
    /// How many rows the sources have in all, as far as that is known.
    pub fn rows(&self) -> u64 {
        self.looks.iter().map(|it| it.record.rows).sum()
    }

    pub fn statuses(&self) -> impl DoubleEndedIterator<Item = &Status> {
        self.looks.iter().map(|it| &it.status)
    }

    pub fn is_idle(&self) -> bool {
        self.statuses().all(|it| matches!(it, Status::Unchanged))
    }

    /// Whether anything is known to have changed but the time of day, which always has.
    pub fn has_news(&self) -> bool {
        self.looks.iter().any(|look| match &look.status {
            Status::Unchanged => false,
            Status::Ticked(tick) => tick.moved.iter().any(|it| it.reading.pace() == Pace::Daily),
            _ => look.record.level != Level::Nothing,
        })
    }

    /// Whether a source may have changed of which nothing is kept.
    pub fn is_in_doubt(&self) -> bool {
        let is_unkept = |it: &&Look| it.record.level == Level::Nothing;
        let mut unkept = self.looks.iter().filter(is_unkept);
        unkept.any(|it| !matches!(it.status, Status::Unchanged))
    }

    /// Brings the mirrors and listings in line with what was observed.
    pub fn catch_up(&mut self, sources: &Sources) -> Result<()> {
        let mut applied: Vec<Rc<Pending>> = vec![];
        for look in &mut self.looks {
            let is_same = |it: &Rc<Pending>| look.mirror.iter().any(|own| Rc::ptr_eq(own, it));
            let is_first = !applied.iter().any(is_same);
            applied.extend(look.mirror.clone());
            if !std::mem::replace(&mut look.is_caught_up, true) {
                let subject = format!("source {}", look.record.label);
                look.catch_up(sources, is_first)
                    .map_err(|it: Error| it.about(subject))?;
            }
        }
        Ok(())
    }
}
