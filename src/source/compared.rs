//! A source with no log to trust and no mirror. It is read whole, which tells whether it changed
//! but not how.

use super::sources::Sources;
use super::status::{Source, Status};
use crate::collection::Executor;
use crate::error::Result;
use crate::ir::{self, Origin};
use crate::sql::{Query, digest, list, names};
use crate::store::SourceRecord;

#[derive(Clone)]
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

    /// Whether it is as it was when one of `read` was made. It is not read unless one could tell.
    pub fn is_as_in(&self, read: &[&SourceRecord]) -> Result<bool> {
        let known = Vec::from_iter(read.iter().flat_map(|it| &it.contents));
        Ok(!known.is_empty() && known.contains(&&self.digest()?))
    }

    /// A digest of its name.
    pub fn name(&self) -> String {
        // The view's own database may be attached under another name next time.
        let name = match &self.source.table {
            Some(table) if table.database.eq_ignore_ascii_case(self.database) => {
                format!("{}.{}", table.schema, table.name)
            }
            _ => self.source.relation.clone(),
        };
        digest(&name)
    }

    /// Of its name and all its rows.
    fn digest(&self) -> Result<String> {
        Ok(format!("{}:{}", self.name(), self.contents()?))
    }

    fn contents(&self) -> Result<String> {
        let (mut values, placement) = (names(&self.source.columns), self.places());
        let mut relation = self.state();
        if !placement.is_empty() {
            let place = format!(
                "{values}, _duckstring_fingerprint({}) AS _duckstring_place",
                list(placement)
            );
            relation = Query::relation(self.source.reference()).select(place);
            values += ", _duckstring_place";
        }
        let known = &self.sources.contents;
        let key = (relation.clone(), self.sources.session.settings());
        if let Some(contents) = known.borrow().get(&key) {
            return Ok(contents.clone());
        }
        let contents =
            sql!("count(*) || ':' || _duckstring_checksum(_duckstring_fingerprint({values}), 1)");
        let row = self.sources.session.ask(&relation.select(contents))?;
        let contents = row.as_ref().and_then(|it| it.text(0)).unwrap_or_default();
        known.borrow_mut().insert(key, contents.into());
        Ok(contents.into())
    }
}

impl Source for Compared<'_> {
    fn state(&self) -> Query {
        Query::relation(&self.source.relation)
    }

    fn record(&self, record: &mut SourceRecord) -> Result<()> {
        let digest = self.digest()?;
        // A constant is cheap however large, and so does not count.
        let rows = digest
            .split(':')
            .nth(1)
            .filter(|_| self.source.origin != Origin::Constant);
        record.rows = rows.and_then(|it| it.parse().ok()).unwrap_or(record.rows);
        record.contents = Some(digest);
        Ok(())
    }

    fn change_since(&self, read: &[&SourceRecord]) -> Result<Status> {
        let label = &self.source.label;
        Ok(match &self.alteration {
            _ if self.is_as_in(read)? => Status::Unchanged,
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
