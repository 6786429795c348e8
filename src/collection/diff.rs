//! The exact change from a collection to a complete new state.

use super::table::Collection;
use crate::sql::{Query, WEIGHT, list, names, query, zset};

impl Collection {
    /// It evaluates `state` once. Unless the key is proven, a key that `state` repeats is repeated
    /// among the added rows, where applying them will notice.
    pub fn diff(&self, state: &Query) -> Query {
        match self.key.is_empty() {
            true => state.minus(&self.rows, &self.columns),
            false => self.keyed_diff(state),
        }
    }

    /// The same for a bag, with the `slot` of one stored copy of each row.
    pub fn diff_with_slots(&self, state: Option<&Query>) -> Query {
        let names = names(&self.columns);
        let new = format!("{names}, 1 AS {WEIGHT}, CAST(NULL AS BIGINT) AS slot");
        let old = format!("{names}, -1 AS {WEIGHT}, rowid AS slot");
        let (new, old) = (state.map(|it| it.select(new)), self.rows.select(old));
        Query::union_all(new.into_iter().chain([old]))
            .consolidated_with(&self.columns, &sql!(", max(slot) AS slot"))
    }

    fn keyed_diff(&self, state: &Query) -> Query {
        let (table, columns) = (&self.rows, &self.columns);
        let names = names(columns);
        let numbered = || columns.iter().map(|column| column.quoted()).enumerate();
        let both = list(numbered().map(|(i, name)| format!("n.{name} AS n{i}, o.{name} AS o{i}")));
        let side = |side: &str, weight: i64| {
            let values = list(numbered().map(|(i, name)| format!("{side}{i} AS {name}")));
            let rows = query!("FROM _duckstring_pairs WHERE has_{side}");
            rows.select(format!("{values}, CAST({weight} AS BIGINT) AS {WEIGHT}"))
        };
        let (mut terms, mut materialized) = (vec![side("n", 1), side("o", -1)], "");
        if !self.key_is_proven {
            materialized = "MATERIALIZED";
            // The counts balance unless a stored key is repeated, and only then is it searched for.
            terms.push(query!(
                "SELECT {names}, 1 FROM _duckstring_new WHERE (SELECT count(has_n) - count(has_o) + {} \
                 <> (SELECT count(*) FROM _duckstring_new) FROM _duckstring_pairs) \
                 QUALIFY count(*) OVER (PARTITION BY {}) > 1",
                table.count(),
                crate::sql::names(&self.key),
            ));
        }

        query!(
            "WITH _duckstring_new AS {materialized} {}, _duckstring_pairs AS MATERIALIZED (\
             SELECT {both}, n._duckstring_is AS has_n, o._duckstring_is AS has_o \
             FROM (SELECT {names}, true AS _duckstring_is FROM _duckstring_new) AS n \
             FULL JOIN (SELECT {names}, true AS _duckstring_is FROM {table}) AS o ON {} \
             WHERE n._duckstring_is IS NULL OR o._duckstring_is IS NULL OR NOT ({})) {}",
            state.select(&names),
            zset::same_key(&self.key, "n", "o"),
            zset::same_row(columns, "n", "o"),
            Query::union_all(terms).sql(),
        )
    }
}
