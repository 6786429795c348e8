//! A Trickle as a source: its change is read from its log.

use super::{Position, Source, Status};
use crate::error::Result;
use crate::session::Session;
use crate::sql::Column;
use crate::store::Trickle;

pub(super) struct Logged<'a> {
    pub session: &'a Session,
    pub trickle: Trickle,
    /// Those that the view reads.
    pub columns: Vec<Column>,
}

impl Source for Logged<'_> {
    fn state(&self) -> String {
        self.trickle.table().to_string()
    }

    fn position(&self) -> Result<Position> {
        Ok(Position::Write(self.trickle.position()))
    }

    fn rows(&self) -> u64 {
        self.trickle.rows
    }

    fn change_since(&self, read: &[Position]) -> Result<Status> {
        let (trickle, name) = (&self.trickle, &self.trickle.name);
        let own = read.iter().find_map(|position| match position {
            Position::Write(position) if position.id == trickle.id => Some(position),
            _ => None,
        });
        let Some(position) = own else {
            return Ok(Status::Severed(format!(
                "source {name} was built afresh, or is another table now"
            )));
        };
        let changes = trickle.changes_since(self.session, position, &self.columns)?;
        Ok(Status::of(changes, trickle.rows, |why| {
            Status::Severed(format!("source {name}: {why}"))
        }))
    }
}
