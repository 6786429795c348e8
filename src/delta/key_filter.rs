//! `A | K`: the rows of a relation whose key is among the changed keys `K`.

use super::rules::StepBuilder;
use super::select::{select, union_all};
use crate::ir::{Col, Comparison, Equality, Expr};
use crate::physical::Layout;
use crate::sql::{all, list};

#[derive(Clone, Debug, Default)]
pub(super) struct KeyFilter {
    /// Holds `K`. The far side of each key reads it.
    pub relation: String,
    /// With none, every row passes.
    pub keys: Vec<Equality>,
    /// The far side of one key, and `BETWEEN` clauses that hold all its values.
    pub clusters: Option<(Expr, Vec<String>)>,
}

impl StepBuilder<'_> {
    /// DuckDB passes a join's keys down to the scans only under `=`, so that is used wherever
    /// `relation` turns out to have no NULL.
    pub fn key_filter(&mut self, relation: &str, mut keys: Vec<Equality>) -> KeyFilter {
        let (mut clusters, mut unknown) = (None, vec![]);
        let column_stats = self.carryover.column_stats.get(relation).cloned();
        let symbols = &self.rows.plan.symbols;
        let fars = Vec::from_iter(keys.iter().map(|key| key.far.clone()));
        for key in &mut keys {
            let known = column_stats.as_ref().and_then(|column_stats| {
                let name = key.far.as_column()?.name();
                let (column, stats) = column_stats
                    .columns
                    .iter()
                    .find(|(it, _)| it.name == name)?;
                Some((stats.has_null, stats.clusters(column, column_stats.rows)))
            });
            let Some((has_null, ranges)) = known else {
                unknown.extend((key.how == Comparison::NotDistinct).then_some(key));
                continue;
            };
            self.sized_at.push(self.steps.len());
            if !has_null {
                key.how = Comparison::Equal;
            }
            let sides = key.near.as_column().zip(key.far.as_column());
            let is_alone = fars.iter().filter(|far| **far == key.far).count() == 1;
            if !ranges.is_empty() && is_alone && sides.is_some_and(|(a, b)| symbols.is_alike(a, b))
            {
                clusters.get_or_insert((key.far.clone(), ranges));
            }
        }
        if !unknown.is_empty() {
            let tests = unknown
                .iter()
                .map(|key| sql!("bool_or({} IS NULL)", key.far));
            let has_nulls = self.ask("look for NULL keys", &Vec::from_iter(tests), relation);
            for (key, _) in unknown.into_iter().zip(has_nulls).filter(|(_, has)| !has) {
                key.how = Comparison::Equal;
            }
        }
        KeyFilter {
            relation: relation.into(),
            keys,
            clusters,
        }
    }

    /// The groups that have a row in `relation`.
    pub fn groups_in(&mut self, relation: &str, keys: &[Col]) -> KeyFilter {
        let same = |key: &Col| Equality {
            near: (*key).into(),
            far: (*key).into(),
            how: Comparison::NotDistinct,
        };
        self.key_filter(relation, keys.iter().map(same).collect())
    }
}

impl KeyFilter {
    /// The same `K`, compared with other expressions; keys that have none are left out.
    pub fn moved(&self, translate: impl Fn(&Expr) -> Option<Expr>) -> Self {
        let keys = self.keys.iter().filter_map(|key| {
            Some(Equality {
                near: translate(&key.near)?,
                ..key.clone()
            })
        });
        Self {
            keys: keys.collect(),
            ..self.clone()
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

    /// At least the rows of a table that are in `K`. A scan skips only by a single range.
    pub fn around(&self, table: &str) -> String {
        let ranged = self.clusters.as_ref().and_then(|(far, ranges)| {
            let near = &self.keys.iter().find(|key| key.far == *far)?.near;
            let within = |range| format!("{} WHERE {near} {range}", select("*", table));
            Some(format!("({})", union_all(ranges.iter().map(within))))
        });
        ranged.unwrap_or_else(|| table.into())
    }

    /// [`Self::inside`], for what only reads a table.
    pub fn of_table(&self, table: &str) -> String {
        self.inside(&self.around(table))
    }

    /// The rows of `relation` that are not in `K`.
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
