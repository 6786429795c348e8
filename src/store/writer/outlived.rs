//! Lets an append view keep the rows that its query has lost because rows expired upstream.
//!
//! A key tells which rows those are. A bag lists them in a hidden table, so that a recompute can
//! tell a new copy of a row from one that it already holds.

use super::Writer;
use crate::collection::{Checks, Executor, StoredChange};
use crate::error::Result;
use crate::sql::{Column, Join, Query, named, names, same_columns, zset};
use crate::store::Mode;
use crate::store::reshape::recast_rows;

impl Writer<'_> {
    pub(super) fn outlives_sources(&self) -> bool {
        let modes = [self.trickle.mode, self.spec.mode];
        self.spec.is_view && modes == [Mode::Append; 2] && self.trickle.expiries.has_lost_rows
    }

    /// `change` without what an expiry did to its rows, and without such rows that come back.
    pub(super) fn beside_expiry(&self, change: &StoredChange) -> Result<StoredChange> {
        let (session, trickle, table) = (self.session, &self.trickle, self.table()?);
        let (is_due, added) = (trickle.expiries.is_due, change.rows.added());
        let new = |same: String| {
            added
                .alias("d")
                .join(Join::Anti, &table.rows.alias("t"), same)
                .select("*")
        };
        let rows = match (table.key.is_empty(), is_due) {
            (true, false) => return Ok(change.clone()),
            (true, true) => {
                if !session.exists(&trickle.outlived())? {
                    trickle.create_log(session, &trickle.outlived())?;
                }
                session.execute(
                    trickle
                        .outlived()
                        .insert(&change.rows.removed().negated(&table.columns)),
                )?;
                added.clone()
            }
            (false, true) => new(table.matching(&change.summary)),
            (false, false) => {
                let same = zset::same_row(&table.columns, "t", "d");
                Query::union_all([change.rows.removed(), new(same)])
            }
        };
        table.store(session, &rows, Checks::KEYS)
    }

    /// The rows of its query, which have `columns`, with those that have outlived their sources.
    pub(super) fn with_outlived(&self, rows: &Query, columns: &[Column]) -> Result<Query> {
        let (session, trickle) = (self.session, &self.trickle);
        let (rows, key) = (
            session.scratch(rows)?.query(),
            named(columns, &self.spec.key),
        );
        let recast = |rows: &Query| recast_rows(rows, &trickle.columns, columns, "CAST");
        let stored = recast(&trickle.state());
        if !key.is_empty() {
            // A row may differ from the query's because part of its group has expired.
            let is_lenient = self.spec.fail_on_conflict || trickle.expiries.is_due;
            let (first, second) = match is_lenient && same_columns(columns, &trickle.columns) {
                true => (stored, rows),
                false => (rows, stored),
            };
            let others = second.against(Join::Anti, &first, zset::same_key(&key, "t", "d"));
            let both = Query::union_all([first, others.select(names(columns))]);
            return Ok(session.scratch(&both)?.query());
        }
        let table = trickle.outlived();
        let outlived = if trickle.expiries.is_due || !session.exists(&table)? {
            let mut terms = vec![stored.weighted(columns, 1), rows.weighted(columns, -1)];
            let dropped = trickle.has_surplus.then(|| trickle.surplus().rows());
            terms.extend(
                dropped
                    .filter(|_| same_columns(columns, &trickle.columns))
                    .map(|it| it.zset(columns)),
            );
            Query::sum(columns, terms).expanded(columns)
        } else {
            recast(&table.rows().expanded(&trickle.columns))
        };
        let outlived = session.scratch(&outlived)?;
        session.execute(
            table.create(
                &outlived
                    .weighted(columns, 1)
                    .select(format!("*, {}", trickle.f.stamp())),
            ),
        )?;
        Ok(Query::union_all([rows, outlived.query()]))
    }
}
