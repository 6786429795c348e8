//! A source of which a view reads virtual columns or the order. Its log or mirror has neither, so
//! it is also read whole.

use super::compared::Compared;
use super::{Position, Source, Status};
use crate::error::Result;

pub(super) struct Placed<'a> {
    pub rows: Box<dyn Source + 'a>,
    pub whole: Compared<'a>,
}

impl Source for Placed<'_> {
    fn state(&self) -> String {
        self.rows.state()
    }

    fn position(&self) -> Result<Position> {
        self.rows.position()
    }

    fn placement(&self) -> Result<Option<String>> {
        self.whole.digest().map(Some)
    }

    fn rows(&self) -> u64 {
        self.rows.rows()
    }

    fn change_since(&self, read: &[Position]) -> Result<Status> {
        let (source, status) = (self.whole.source, self.rows.change_since(read)?);
        let has_moved = !read.contains(&self.whole.position()?);
        Ok(match status {
            Status::Unchanged if has_moved => {
                Status::Replaced(format!("the rows of {} moved", source.label))
            }
            Status::Changed { .. }
                if has_moved && source.placement.maintained.counts(self.whole.is_trickle) =>
            {
                self.whole.change_since(read)?
            }
            // A part that is recomputed is so after any change.
            status => status,
        })
    }
}
