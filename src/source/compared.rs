//! A source with no log to trust and no mirror. It is read whole, which tells whether it changed but not how.

use super::{Position, Source, Sources, Status};
use crate::error::Result;
use crate::ir;
use crate::sql::{digest, names};

pub(super) struct Compared<'a> {
    pub sources: &'a Sources<'a>,
    pub source: &'a ir::Source,
    /// The view's.
    pub database: &'a str,
    /// What was done to it, if it is a Trickle.
    pub alteration: Option<String>,
}

impl Compared<'_> {
    fn contents(&self) -> Result<String> {
        let (relation, known) = (self.state(), &self.sources.contents);
        let key = (relation.clone(), self.sources.session.settings());
        if let Some(contents) = known.borrow().get(&key) {
            return Ok(contents.clone());
        }
        let row = self.sources.session.query_row(&format!(
            "SELECT count(*) || ':' || _duckstring_checksum(_duckstring_fingerprint({}), 1) FROM {relation}",
            names(&self.source.columns),
        ))?;
        let contents = row.text(0).expect("a count and a checksum are never NULL");
        known.borrow_mut().insert(key, contents.into());
        Ok(contents.into())
    }
}

impl Source for Compared<'_> {
    fn state(&self) -> String {
        self.source.relation.clone()
    }

    fn position(&self) -> Result<Position> {
        // The view's own database may be attached under another name next time.
        let name = match &self.source.table {
            Some(table) if table.database.eq_ignore_ascii_case(self.database) => {
                format!("{}.{}", table.schema, table.name)
            }
            _ => self.state(),
        };
        Ok(Position::Contents(format!(
            "{}:{}",
            digest(&name),
            self.contents()?
        )))
    }

    fn change_since(&self, read: &[Position]) -> Result<Status> {
        let label = &self.source.label;
        Ok(match &self.alteration {
            _ if read.contains(&self.position()?) => Status::Unchanged,
            Some(how) => Status::Altered(format!("source {label}: {how}")),
            None => Status::Replaced(format!("{label} changed, and is not a Trickle")),
        })
    }
}
