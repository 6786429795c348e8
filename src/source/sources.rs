//! What one transaction has found out about sources, so that it looks only once.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::session::{Session, Settings};
use crate::sql::{Column, Query, TableName};
use crate::store::Catalogs;

pub struct Sources<'a> {
    pub session: &'a Session,
    pub catalogs: Catalogs<'a>,
    /// By what was read, and the settings that it was read under.
    pub(super) contents: RefCell<HashMap<(Query, Settings), String>>,
    /// By the id of each mirror, the columns that are up to date, and whether our own writes may
    /// outdate them.
    pub(super) checked: RefCell<HashMap<String, (Vec<Column>, bool)>>,
}

impl<'a> Sources<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self {
            session,
            catalogs: Catalogs::new(session),
            contents: RefCell::default(),
            checked: RefCell::default(),
        }
    }

    /// Notes that this transaction has just run a Trickle.
    pub fn written(&self, table: &TableName, may_have_changed: bool) {
        self.catalogs.written(table);
        if may_have_changed {
            self.contents.borrow_mut().clear();
            (self.checked.borrow_mut()).retain(|_, (_, may_read_trickles)| !*may_read_trickles);
        }
    }
}
