//! `A | K`: the rows of a relation whose key is among the changed keys `K`.

use super::select::select;
use crate::ir::{Equality, Expr};
use crate::physical::Layout;
use crate::sql::{all, list};

#[derive(Clone, Debug, Default)]
pub(super) struct Restriction {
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

    /// The same groups of a stage, in a table of its state.
    pub fn onto(&self, layout: &Layout) -> Self {
        self.moved(|near| {
            let key = near.as_column().expect("a stage's keys are columns");
            Some(Expr::constant(layout.column(key).quoted()))
        })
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
        let tests = keys().map(|(at, key)| format!("({}) {} _duckstring_k{at}", key.near, key.how));
        format!(
            "{relation} {how} JOIN (SELECT {} FROM {}) ON {}",
            list(values),
            self.relation,
            all(tests)
        )
    }
}
