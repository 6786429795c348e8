//! A Trickle as a source: its change is read from its log.

use xxhash_rust::xxh3::xxh3_128;

use super::status::{Source, Status};
use crate::collection::Changes;
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query};
use crate::store::{SourceRecord, Trickle, lost_signs};

pub(super) struct Logged<'a> {
    pub session: &'a Session,
    pub trickle: Trickle,
    /// Those that the view reads.
    pub columns: Vec<Column>,
}

impl Source for Logged<'_> {
    fn state(&self) -> Query {
        self.trickle.state()
    }

    fn record(&self, record: &mut SourceRecord) -> Result<()> {
        record.position = Some(self.trickle.position());
        record.checksum = self.trickle.checksum_for(self.session, &self.columns)?;
        Ok(())
    }

    fn change_since(&self, read: &[&SourceRecord]) -> Result<Status> {
        let (trickle, name) = (&self.trickle, &self.trickle.name);
        let found = (read.iter()).find_map(|it| Some((it.position_in(&trickle.id)?, it.checksum)));
        let Some((position, checksum)) = found else {
            return Ok(Status::Severed(format!(
                "source {name} was built afresh, or is another table now"
            )));
        };
        let mut changes = trickle.changes_since(self.session, position, &self.columns)?;
        if let (Changes::Delta(_), Some(checksum)) = (&changes, checksum)
            && !trickle.has_logged_since(self.session, (position, checksum), &self.columns)?
        {
            changes = Changes::Unreadable(lost_signs("its changelog"));
        }
        if let Changes::Delta(change) = &mut changes {
            let ends = serde_json::json!([position, trickle.position()]).to_string();
            change.identity = Some(xxh3_128(ends.as_bytes()));
        }
        Ok(Status::of(changes, |why| {
            Status::Severed(format!("source {name}: {why}"))
        }))
    }
}
