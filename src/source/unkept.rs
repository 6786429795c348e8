//! A source of which nothing is kept. It counts as changed, unless this process knows that nobody
//! has written to it.

use super::context::Context;
use super::status::{Source, Status};
use crate::error::Result;
use crate::sql::Query;
use crate::store::{SourceRecord, random_id};

pub(super) struct Unkept {
    state: Query,
    status: Status,
    mark: Option<String>,
}

impl Unkept {
    pub fn of(context: &Context, state: Query) -> Result<Self> {
        let (mut status, mut mark) = (context.unknown(), None);
        if let Some(table) = context.table {
            mark = context.known.and_then(|it| it.mark.clone());
            match &mark {
                Some(mark) if context.is_unwritten(table, mark.clone())? => {
                    status = Status::Unchanged
                }
                _ => context.note_unwritten(table, mark.insert(random_id()?).clone())?,
            }
        }
        Ok(Self {
            state,
            status,
            mark,
        })
    }
}

impl Source for Unkept {
    fn state(&self) -> Query {
        self.state.clone()
    }

    fn record(&self, record: &mut SourceRecord) -> Result<()> {
        record.mark.clone_from(&self.mark);
        Ok(())
    }

    fn change_since(&self, _: &[&SourceRecord]) -> Result<Status> {
        Ok(self.status.clone())
    }
}
