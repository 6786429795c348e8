//! Rewrites the tables that hold more deleted rows than live ones, or many that have expired.
//!
//! DuckDB frees deleted rows only in a checkpoint that no older reader overlaps, and the caller's
//! statement overlaps every checkpoint that our commits cause.

use super::names::SCHEMA;
use super::rewrite::{IS_PLAIN, rewrite};
use super::{Health, Trickle};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{TableName, literal};

/// A smaller table is scanned in about the time that any statement takes.
const MIN_SLOTS: u64 = 200_000;

/// A table whose rows expire is meant to keep its size, and is rewritten once this part of it has.
const EXPIRED_PART: u64 = 4;
const MIN_EXPIRED: u64 = 10_000;

impl Trickle {
    pub(super) fn has_many_expired(&self) -> bool {
        self.expiries.unvacuumed > MIN_EXPIRED.max(self.rows / EXPIRED_PART)
    }
}

pub(super) fn vacuum(session: &Session, database: &str, trickles: &mut [Trickle]) -> Result<()> {
    let large = session.query(&sql!(
        "SELECT schema_name, table_name, estimated_size FROM duckdb_tables() \
         WHERE database_name = {} AND estimated_size > {MIN_EXPIRED} AND {IS_PLAIN}",
        literal(database)
    ))?;
    for row in large {
        let text = |column| row.str(column).to_string();
        let table = TableName::new(database, text(0), text(1));
        let slots = row.count(2);
        let is_sparse = |live: u64| slots > MIN_SLOTS.max(2 * live);
        let has_gaps =
            |it: &Trickle| it.has_many_expired() && slots > it.rows + it.rows / EXPIRED_PART;
        if table.schema == SCHEMA {
            if slots > MIN_SLOTS && is_sparse(session.count(&table)?) {
                rewrite(session, &table, &table.rows())?;
            }
        } else if let Some(trickle) = trickles.iter_mut().find(|it| it.table() == table)
            && (is_sparse(trickle.rows) || has_gaps(trickle))
            && trickle.health(session)? == Health::Intact
        {
            trickle.compact(session)?;
        }
    }
    for trickle in trickles.iter_mut().filter(|it| it.has_many_expired()) {
        trickle.expiries.unvacuumed = 0;
    }
    Ok(())
}
