//! `A | K`: the rows of a relation whose key is among the changed keys `K`.

use super::{Rules, state::select};
use crate::error::Result;
use crate::query::ir::{Col, Equality, Expr};
use crate::sql::{all, list};

#[derive(Clone, Debug, Default)]
pub struct Restriction {
    /// Holds `K`. The far side of each key reads it.
    pub relation: String,
    /// With none, every row passes.
    pub keys: Vec<Equality>,
}

impl Restriction {
    /// The same `K`, compared with other expressions; keys that have none are left out.
    pub fn moved(&self, translate: impl Fn(&Expr) -> Option<Expr>) -> Self {
        let keys = self.keys.iter().filter_map(|key| {
            Some(Equality {
                near: translate(&key.near)?,
                ..key.clone()
            })
        });
        Self {
            relation: self.relation.clone(),
            keys: keys.collect(),
        }
    }

    /// The rows of `relation` that are in `K`, fit to follow `FROM`.
    pub fn inside(&self, relation: &str) -> String {
        if self.keys.is_empty() {
            relation.into()
        } else {
            format!("({})", select("*", &self.joined(relation, "SEMI")))
        }
    }

    /// The rows of `relation` that are not.
    pub fn outside(&self, relation: &str) -> String {
        let from = if self.keys.is_empty() {
            format!("{relation} WHERE false")
        } else {
            self.joined(relation, "ANTI")
        };
        format!("({})", select("*", &from))
    }

    /// Deletes the rows in `K` from a table.
    pub fn delete_from(&self, table: &str) -> String {
        format!(
            "DELETE FROM {table} WHERE rowid IN ({})",
            select("rowid", &self.joined(table, "SEMI"))
        )
    }

    fn joined(&self, relation: &str, how: &str) -> String {
        let keys = || self.keys.iter().enumerate();
        let values = keys()
            .map(|(at, key)| format!("{} AS _duckstring_k{at}", key.far))
            .chain(["1".into()]);
        let tests =
            keys().map(|(at, key)| format!("({}) {} _duckstring_k{at}", key.near, key.operator()));
        format!(
            "{relation} {how} JOIN (SELECT {} FROM {}) ON {}",
            list(values),
            self.relation,
            all(tests)
        )
    }
}

impl Rules<'_> {
    /// DuckDB passes a join's keys down to the scans only under `=`, so that is used wherever
    /// `relation` turns out to have no NULL.
    pub(super) fn restriction(
        &self,
        relation: &str,
        mut keys: Vec<Equality>,
    ) -> Result<Restriction> {
        let mut null_safe: Vec<&mut Equality> =
            keys.iter_mut().filter(|key| key.nulls_match).collect();
        if !null_safe.is_empty() {
            let tests = list(
                null_safe
                    .iter()
                    .map(|key| format!("bool_or(({}) IS NULL)", key.far)),
            );
            let has_nulls = self
                .runner
                .flags(&select(&tests, relation), null_safe.len())?;
            null_safe
                .iter_mut()
                .zip(has_nulls)
                .for_each(|(key, has_null)| key.nulls_match = has_null);
        }
        Ok(Restriction {
            relation: relation.into(),
            keys,
        })
    }

    /// The groups that have a row in `relation`.
    pub(super) fn groups_in(&self, relation: &str, keys: &[Col]) -> Result<Restriction> {
        let same = |key: &Col| Equality {
            near: (*key).into(),
            far: (*key).into(),
            nulls_match: true,
        };
        self.restriction(relation, keys.iter().map(same).collect())
    }
}
