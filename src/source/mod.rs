//! Where a view's changes come from.

mod compared;
mod survey;
mod trickle;

use std::cell::RefCell;
use std::collections::HashMap;

pub use survey::Survey;

use crate::delta::Change;
use crate::error::Result;
use crate::ir;
use crate::session::Session;
use crate::sql::TableName;
use crate::store::{self, Catalogs, Health};

pub trait Source {
    /// Its rows as they stand, fit to follow `FROM`.
    fn state(&self) -> String;
    fn position(&self) -> Result<Position>;
    /// `read` holds where the view left off in whatever had this source's name at its last run.
    fn change_since(&self, read: &[Position]) -> Result<Status>;
}

/// Says which table was read, and in which state.
#[derive(Clone, Debug, PartialEq)]
pub enum Position {
    /// A write in a Trickle's history.
    Write(store::Position),
    /// A digest of a source's name and all its rows.
    Contents(String),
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

/// What one transaction has found out about sources, so that it looks only once.
pub struct Sources<'a> {
    pub session: &'a Session,
    pub catalogs: Catalogs<'a>,
    /// By the relation that was read.
    contents: RefCell<HashMap<String, String>>,
}

impl<'a> Sources<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self {
            session,
            catalogs: Catalogs::new(session),
            contents: RefCell::default(),
        }
    }

    /// Notes that this transaction has just written a Trickle.
    pub fn written(&self, table: &TableName) {
        self.catalogs.written(table);
        self.contents.borrow_mut().clear();
    }

    /// The source that a view in `database` reads as `source`, and its id if it is a Trickle.
    fn open<'s>(
        &'s self,
        source: &'s ir::Source,
        database: &'s str,
    ) -> Result<(Box<dyn Source + 's>, Option<String>)> {
        let known = source.table.as_ref().map(|table| self.catalogs.live(table));
        let (trickle, health) = known.transpose()?.flatten().unzip();
        let id = trickle.as_ref().map(|trickle| trickle.id.clone());
        let compared = |alteration| compared::Compared {
            sources: self,
            source,
            database,
            alteration,
        };
        let opened: Box<dyn Source> = match (trickle, health) {
            (_, Some(Health::Altered(how))) => Box::new(compared(Some(how))),
            (Some(trickle), _) => Box::new(trickle::Logged {
                session: self.session,
                trickle,
            }),
            (None, _) => Box::new(compared(None)),
        };
        Ok((opened, id))
    }
}
