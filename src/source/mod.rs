//! Where a view's changes come from.

mod clock;
mod compared;
mod mirrored;
mod observe;
mod placed;
mod trickle;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

pub use observe::Observation;

use crate::delta::Change;
use crate::error::{Error, Result};
use crate::ir::{self, Moment, Origin, Pace, SourceId};
use crate::physical::Plan;
use crate::session::{Session, Settings};
use crate::sql::TableName;
use crate::store::{self, Catalogs, Changes, Health, MirrorPosition};

pub trait Source {
    /// Its rows as they stand, fit to follow `FROM`.
    fn state(&self) -> String;
    fn position(&self) -> Result<Position>;
    /// A [`Position::Contents`] to keep as well, if the view depends on where its rows are stored.
    fn placement(&self) -> Result<Option<String>> {
        Ok(None)
    }
    /// How many rows it has, if that is known.
    fn rows(&self) -> u64 {
        0
    }
    /// `read` holds where the view left off in whatever had this source's name at its last run.
    fn change_since(&self, read: &[Position]) -> Result<Status>;
}

/// Says which table was read, and in which state.
#[derive(Clone, Debug, PartialEq)]
pub enum Position {
    /// A write in a Trickle's history.
    Write(store::Position),
    /// A change that a mirror took in.
    Mirror(MirrorPosition),
    /// A digest of a source's name and all its rows.
    Contents(String),
    Clock(Moment),
}

pub enum Status {
    Unchanged,
    Changed {
        change: Change,
        rows_touched: u64,
        rows: u64,
    },
    /// It changed, and nothing says how.
    Replaced(String),
    /// Its history no longer reaches back to the view.
    Severed(String),
    /// It is a Trickle that was changed behind our back.
    Altered(String),
}

impl Status {
    /// `rows` is the size of the source now.
    fn of(changes: Changes, rows: u64, unreadable: impl FnOnce(String) -> Self) -> Self {
        match changes {
            Changes::None => Self::Unchanged,
            Changes::Unreadable(why) => unreadable(why),
            Changes::Delta {
                relation,
                consolidated,
                inserts_only,
                has_updates,
                rows_touched,
                rows_before,
            } => Self::Changed {
                change: Change {
                    relation,
                    inserts_only,
                    consolidated,
                    has_updates,
                    tick: None,
                },
                rows_touched,
                rows: rows_before.max(rows),
            },
        }
    }
}

/// What observing a source may do to mirrors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Nothing: the database may be read-only.
    Look,
    CatchUp,
    /// Catch up, and trust no digest or listing.
    Reread,
}

/// Whether a mirror would let `plan` take in a change to `source`, were that not a Trickle.
pub fn is_worth_mirroring(plan: &Plan, source: &ir::Source) -> bool {
    let is_recomputed_daily = || plan.obstacles().all(|it| it.pace == Some(Pace::Daily));
    !matches!(source.origin, Origin::Constant | Origin::Lenient)
        && !source.placement.maintained.counts(false)
        && (!plan.is_recomputed_whole() || is_recomputed_daily())
}

/// What one transaction has found out about sources, so that it looks only once.
pub struct Sources<'a> {
    pub session: &'a Session,
    pub catalogs: Catalogs<'a>,
    /// By the relation that was read, and the settings that it was read under.
    contents: RefCell<HashMap<(String, Settings), String>>,
    /// By the id of each mirror.
    checked: RefCell<HashMap<String, mirrored::Checked>>,
    has_observed: Cell<bool>,
    /// Whether a mirror takes in only the columns of the view that is running.
    pub reads_alone: Cell<bool>,
}

impl<'a> Sources<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self {
            session,
            catalogs: Catalogs::new(session),
            contents: RefCell::default(),
            checked: RefCell::default(),
            has_observed: Cell::new(false),
            reads_alone: Cell::new(false),
        }
    }

    /// Notes that this transaction has just run a Trickle.
    pub fn written(&self, table: &TableName, may_have_changed: bool) {
        self.catalogs.written(table);
        if !may_have_changed {
            return;
        }
        self.contents.borrow_mut().clear();
        self.checked
            .borrow_mut()
            .retain(|_, it| !it.may_read_trickles);
    }

    /// The source that a view in `database` reads as `at`, and its id if it is a Trickle.
    fn open<'s>(
        &'s self,
        plan: &'s Plan,
        at: SourceId,
        database: &'s str,
        access: Access,
    ) -> Result<(Box<dyn Source + 's>, Option<String>)> {
        let source = &plan.symbols.sources[at.0];
        if source.origin == Origin::Clock {
            let readings = plan.symbols.readings(&plan.root);
            return Ok((
                Box::new(clock::Clock::read(self.session, source, readings)?),
                None,
            ));
        }
        let known = source.table.as_ref().map(|table| self.catalogs.live(table));
        let (trickle, health) = known.transpose()?.flatten().unzip();
        let id = trickle.as_ref().map(|trickle| trickle.id.clone());
        let compared = |alteration| compared::Compared {
            sources: self,
            source,
            database,
            alteration,
            is_trickle: id.is_some(),
        };
        let placed = |rows: Box<dyn Source + 's>| -> Box<dyn Source + 's> {
            let whole = compared(None);
            match source.placement.matters(whole.is_trickle) {
                true => Box::new(placed::Placed { rows, whole }),
                false => rows,
            }
        };
        let opened: Box<dyn Source> = match (trickle, health) {
            (_, Some(Health::Altered(how))) => Box::new(compared(Some(how))),
            (Some(trickle), _) => placed(Box::new(trickle::Logged {
                session: self.session,
                trickle,
                columns: plan.columns_read(at),
            })),
            (None, _) if is_worth_mirroring(plan, source) => {
                let columns = plan.columns_read(at);
                let opened = mirrored::Mirrored::open(compared(None), columns, access);
                let about = |error: Error| error.about(format!("source {}", source.label));
                placed(Box::new(opened.map_err(about)?))
            }
            (None, _) => Box::new(compared(None)),
        };
        Ok((opened, id))
    }
}
