//! `A | K`: the rows of a relation whose key is among the changed keys `K`.

use crate::ir::{Comparison, Equality, Expr, Kind, Symbols};
use crate::physical::Layout;
use crate::sql::{Axis, Join, Query, Statement, TableName, all, list};

#[derive(Clone, Debug, Default)]
pub(super) struct KeyFilter {
    /// Holds `K`. The far side of each key reads it.
    pub rows: Option<Query>,
    /// With none, every row passes.
    pub keys: Vec<Equality>,
    /// The far side of one key, and `BETWEEN` clauses that hold all its values.
    pub clusters: Option<(Expr, Vec<String>)>,
}

impl KeyFilter {
    /// The same comparison with the keys in other `rows`.
    pub fn over(&self, rows: Query) -> Self {
        Self {
            rows: Some(rows),
            ..self.clone()
        }
    }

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

    /// Those of `rows` that are in `K`.
    pub fn inside(&self, rows: &Query) -> Query {
        self.joined(rows, Join::Semi)
            .map_or(rows.clone(), |it| it.select("*"))
    }

    /// At least the rows of a table that are in `K`. A scan skips only by a single range.
    pub fn around(&self, table: &Query) -> Query {
        let ranged = self.clusters.as_ref().and_then(|(far, ranges)| {
            let near = &self.keys.iter().find(|key| key.far == *far)?.near;
            Some(Query::union_all(
                ranges
                    .iter()
                    .map(|range| table.filter(format!("{near} {range}"))),
            ))
        });
        ranged.unwrap_or_else(|| table.clone())
    }

    /// At least those of `rows` that are in `K`, by a range on any time that a key rounds down.
    pub fn since(&self, rows: Query, symbols: &Symbols) -> Query {
        let start = |key: &Equality| {
            let (Kind::Date | Kind::Truncation, [Expr::Column(time)]) =
                (key.near.kind()?, key.near.operands())
            else {
                return None;
            };
            Axis::of(&symbols.column(*time))
                .filter(|it| *it != Axis::Integer && key.how == Comparison::Equal)?;
            // Time zones turn their clocks back, and centuries before the first are rounded up.
            let keys = self
                .rows
                .as_ref()?
                .select(format!("TRY_CAST({} AS TIMESTAMP) AS start", key.far));
            let least = keys.select(sql!(
                "coalesce(CASE WHEN bool_and((start > DATE '1000-01-01') IS TRUE) \
     THEN TRY_CAST(min(start) - INTERVAL 2 DAY AS {}) END, '-infinity')",
                symbols.ty(*time)
            ));
            Some(format!("{time} >= {least}"))
        };
        self.keys
            .iter()
            .filter_map(start)
            .fold(rows, |rows, test| rows.filter(test))
    }

    /// [`Self::inside`], for what only reads a table.
    pub fn of_table(&self, table: &Query) -> Query {
        self.inside(&self.around(table))
    }

    pub fn outside(&self, rows: &Query) -> Query {
        self.joined(rows, Join::Anti)
            .unwrap_or(rows.filter(false))
            .select("*")
    }

    /// Deletes the rows in `K` from a table.
    pub fn delete_from(&self, table: &TableName) -> Statement {
        let doomed = self.joined(&table.rows(), Join::Semi);
        table.delete(doomed.map_or("true".into(), |it| {
            format!("rowid IN {}", it.select("rowid"))
        }))
    }

    /// None if every row passes.
    fn joined(&self, rows: &Query, how: Join) -> Option<Query> {
        let keys = || self.keys.iter().enumerate();
        let values = keys().map(|(at, key)| format!("{} AS _duckstring_k{at}", key.far));
        let tests = keys().map(|(at, key)| format!("({}) {} _duckstring_k{at}", key.near, key.how));
        let changed = self.rows.as_ref().filter(|_| !self.keys.is_empty())?;
        Some(rows.join(how, &changed.select(list(values)), all(tests)))
    }
}
