//! A source of which a view reads virtual columns or the order. Its log or mirror has neither, so
//! it is also read whole.

use super::compared::Compared;
use super::status::{Source, Status};
use super::trickle::Logged;
use crate::error::Result;
use crate::sql::Query;
use crate::store::SourceRecord;

pub(super) struct Placed<'a, S> {
    rows: S,
    whole: Compared<'a>,
}

impl<'a, S: Source + 'a> Placed<'a, S> {
    pub fn if_needed(rows: S, whole: Compared<'a>) -> Box<dyn Source + 'a> {
        match whole.source.placement.matters(whole.is_trickle) {
            true => Box::new(Self { rows, whole }),
            false => Box::new(rows),
        }
    }
}

impl<S: Source> Source for Placed<'_, S> {
    fn state(&self) -> Query {
        self.rows.state()
    }

    fn record(&self, record: &mut SourceRecord) -> Result<()> {
        self.rows.record(record)?;
        self.whole.record(record)
    }

    fn change_since(&self, read: &[&SourceRecord]) -> Result<Status> {
        let (source, status) = (self.whole.source, self.rows.change_since(read)?);
        let has_moved = !self.whole.is_as_in(read)?;
        Ok(match status {
            Status::Unchanged if has_moved => {
                Status::Replaced(format!("the rows of {} moved", source.label))
            }
            Status::Changed(_)
                if has_moved && source.placement.maintained.counts(self.whole.is_trickle) =>
            {
                self.whole.change_since(read)?
            }
            // A part that is recomputed is so after any change.
            status => status,
        })
    }
}

/// A Trickle that would be [`Placed`], were it worth reading whole. It always counts as changed.
pub(super) struct Unplaced<'a>(pub Logged<'a>);

impl Source for Unplaced<'_> {
    fn state(&self) -> Query {
        self.0.state()
    }

    fn record(&self, record: &mut SourceRecord) -> Result<()> {
        self.0.record(record)
    }

    fn change_since(&self, read: &[&SourceRecord]) -> Result<Status> {
        let name = &self.0.trickle.name;
        Ok(match self.0.change_since(read)? {
            Status::Unchanged => Status::Unknown(format!("the rows of {name} may have moved")),
            status => status,
        })
    }
}
