//! Which rows of a view are frozen.
//!
//! They are those in its region, and those whose keys a hidden table lists. It lists none while the
//! key alone says whether a row is in the region, and that has only grown.

use super::ageing::Frozen;
use super::fields::Invalidated;
use super::{Region, Trickle};
use crate::collection::Executor;
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Condition, Join, Query, TableName, any, find, names, zset};

impl Frozen {
    fn regions(&self) -> impl Iterator<Item = &Condition> {
        self.former.iter().chain([&self.region.condition])
    }

    /// Never NULL.
    fn holds(&self) -> String {
        any(self.regions().map(holds))
    }
}

fn holds(condition: &Condition) -> String {
    format!("({condition}) IS TRUE")
}

impl Trickle {
    pub(super) fn frozen_keys(&self) -> TableName {
        self.hidden("frozen")
    }

    fn is_listed(&self) -> String {
        zset::same_key(&self.key_columns(), "t", "d")
    }

    /// Those of `rows`, which have its columns, that are outside its region and have no frozen key.
    pub fn unfrozen(&self, rows: &Query) -> Query {
        let Some(frozen) = &self.frozen else {
            return rows.clone();
        };
        let outside = rows.filter(format!("NOT ({})", frozen.holds()));
        match frozen.has_keys {
            true => outside
                .against(Join::Anti, &self.frozen_keys().rows(), self.is_listed())
                .select("*"),
            false => outside,
        }
    }

    /// The others.
    pub fn frozen_among(&self, rows: &Query) -> Query {
        let Some(frozen) = &self.frozen else {
            return rows.limit(0);
        };
        let listed = frozen.has_keys.then(|| {
            let outside = rows.filter(format!("NOT ({})", frozen.holds()));
            outside.against(Join::Semi, &self.frozen_keys().rows(), self.is_listed())
        });
        Query::union_all([rows.filter(frozen.holds())].into_iter().chain(listed))
    }

    /// Freezes the rows in `region` too. `is_growth` says that it covers the last one.
    pub fn freeze(&mut self, session: &Session, region: Region, mut is_growth: bool) -> Result<()> {
        let (inside, rows) = (holds(&region.condition), self.state());
        let outside = format!("NOT ({inside})");
        let (mut former, mut has_keys) = (vec![], false);
        if let Some(last) = &self.frozen {
            (former, has_keys) = (last.former.clone(), last.has_keys);
            if is_growth && last.region.condition == region.condition {
                return Ok(());
            }
        }
        let (key, is_told) = (
            names(&self.key_columns()),
            self.is_told_by_key(&region.condition),
        );
        match &self.frozen {
            Some(last) if self.key.is_empty() => {
                former.extend((!is_growth).then(|| last.region.condition.clone()));
                for earlier in std::mem::take(&mut former) {
                    match session.has_rows(rows.filter(&earlier).filter(&outside))? {
                        true => former.push(earlier),
                        false => is_growth = false,
                    }
                }
            }
            _ if self.key.is_empty() || (is_told && is_growth && !has_keys) => {}
            Some(last) if !is_told && is_growth && has_keys => {
                let new = rows
                    .filter(&region.condition)
                    .filter(format!("NOT ({})", last.holds()));
                session.execute(self.frozen_keys().insert(&new.select(key)))?;
            }
            _ => {
                let mut parts = vec![self.frozen_among(&rows).filter(outside)];
                parts.extend((!is_told).then(|| rows.filter(inside)));
                has_keys =
                    self.list_frozen(session, &Query::union_all(parts), &region.condition)?;
            }
        }
        // Rows that were left out may be outside it now.
        if !is_growth {
            self.doubt = self.doubt.or(Some(Invalidated::Region));
        }
        self.frozen = Some(Frozen {
            region,
            former,
            has_keys,
        });
        Ok(())
    }

    /// Whether two rows with one key are sure to be on the same side of `region`.
    fn is_told_by_key(&self, region: &Condition) -> bool {
        let (key, is_exact) = (self.key_columns(), |it: &Column| it.spelling("").is_none());
        region
            .columns()
            .iter()
            .all(|name| find(&key, name).is_some_and(is_exact))
    }

    /// Makes the keys of `rows` the listed ones, and returns whether there is a list.
    fn list_frozen(&self, session: &Session, rows: &Query, region: &Condition) -> Result<bool> {
        let keys = session.scratch(&rows.select(names(&self.key_columns())))?;
        if keys.rows == 0 && self.is_told_by_key(region) {
            return session.drop_relation(&self.frozen_keys()).map(|()| false);
        }
        session
            .execute(self.frozen_keys().create(&keys))
            .map(|_| true)
    }

    /// Lists the keys afresh for `rows`, which are all the frozen ones, since rows have come or gone
    /// in another way than by a run.
    pub(super) fn relist_frozen(&mut self, session: &Session, rows: &Query) -> Result<()> {
        let Some(mut frozen) = self.frozen.clone().filter(|_| !self.key.is_empty()) else {
            return Ok(());
        };
        let region = &frozen.region.condition;
        let listed = match self.is_told_by_key(region) {
            true => rows.filter(format!("NOT ({})", holds(region))),
            false => rows.clone(),
        };
        frozen.has_keys = self.list_frozen(session, &listed, region)?;
        self.frozen = Some(frozen);
        Ok(())
    }

    /// Its next run is to compute all its rows.
    pub fn thaw(&mut self, session: &Session) -> Result<()> {
        (self.frozen, self.doubt) = (None, self.doubt.or(Some(Invalidated::Thawed)));
        session.drop_relation(&self.frozen_keys())
    }
}
