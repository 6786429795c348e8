//! Rewrites the tables that hold more deleted rows than live ones.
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

pub(super) fn vacuum(session: &Session, database: &str, trickles: &mut [Trickle]) -> Result<()> {
    let large = session.query(&sql!(
        "SELECT schema_name, table_name, estimated_size FROM duckdb_tables() \
         WHERE database_name = {} AND estimated_size > {MIN_SLOTS} AND {IS_PLAIN}",
        literal(database)
    ))?;
    for row in large {
        let text = |column| row.str(column).to_string();
        let table = TableName::new(database, text(0), text(1));
        let is_sparse = |live: u64| row.count(2) > 2 * live;
        if table.schema == SCHEMA {
            if is_sparse(session.count(&table)?) {
                rewrite(session, &table, &table.rows())?;
            }
        } else if let Some(trickle) = trickles.iter_mut().find(|it| it.table() == table)
            && is_sparse(trickle.rows)
            && trickle.health(session)? == Health::Intact
        {
            trickle.compact(session)?;
        }
    }
    Ok(())
}
