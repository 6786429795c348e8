//! A source with no log to trust and no mirror. It is read whole, which tells whether it changed
//! but not how.

use super::{Position, Source, Sources, Status};
use crate::error::Result;
use crate::ir::{self, Origin};
use crate::sql::{digest, list, names};

pub(super) struct Compared<'a> {
    pub sources: &'a Sources<'a>,
    pub source: &'a ir::Source,
    /// The view's.
    pub database: &'a str,
    /// What was done to it, if it is a Trickle.
    pub alteration: Option<String>,
    pub is_trickle: bool,
}

impl Compared<'_> {
    /// SQL for what the view takes from where each row is stored.
    fn places(&self) -> Vec<&'static str> {
        let placement = &self.source.placement;
        let is_fixed = self.source.origin == Origin::Constant;
        let position = (placement.needs_order(self.is_trickle) && !is_fixed)
            .then_some(qualified!("row_number() OVER ()"));
        let columns = placement.virtual_columns.iter().copied();
        columns.chain(position).collect()
    }

    /// Of its name and all its rows.
    pub fn digest(&self) -> Result<String> {
        // The view's own database may be attached under another name next time.
        let name = match &self.source.table {
            Some(table) if table.database.eq_ignore_ascii_case(self.database) => {
                format!("{}.{}", table.schema, table.name)
            }
            _ => self.state(),
        };
        Ok(format!("{}:{}", digest(&name), self.contents()?))
    }

    fn contents(&self) -> Result<String> {
        let (mut values, placement) = (names(&self.source.columns), self.places());
        let mut relation = self.state();
        if !placement.is_empty() {
            relation = format!(
                "(SELECT {values}, _duckstring_fingerprint({}) AS _duckstring_place FROM {})",
                list(placement),
                self.source.reference()
            );
            values += ", _duckstring_place";
        }
        let known = &self.sources.contents;
        let key = (relation.clone(), self.sources.session.settings());
        if let Some(contents) = known.borrow().get(&key) {
            return Ok(contents.clone());
        }
        let row = self.sources.session.query_row(&sql!(
            "SELECT count(*) || ':' || \
             _duckstring_checksum(_duckstring_fingerprint({values}), 1) FROM {relation}"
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
        self.digest().map(Position::Contents)
    }

    fn change_since(&self, read: &[Position]) -> Result<Status> {
        let label = &self.source.label;
        Ok(match &self.alteration {
            _ if read.contains(&self.position()?) => Status::Unchanged,
            Some(how) => Status::Altered(format!("source {label}: {how}")),
            None if self.source.placement.maintained.counts(self.is_trickle) => {
                Status::Replaced(format!(
                    "{label} changed, and the query takes its order from it; an \
                     ORDER BY in the window, aggregate or DISTINCT ON would have it maintained"
                ))
            }
            None => Status::Replaced(format!("{label} changed, and is not a Trickle")),
        })
    }
}
