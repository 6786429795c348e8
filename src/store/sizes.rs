//! How much room tables take.

use super::audit::TABLES_AT_ONCE;
use super::storage::Storage;
use super::{Catalog, Trickle};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Query, TableName, literal, query};

/// About the bytes of one value of a segment that no checkpoint has compressed yet.
const WIDTH: &str = "CASE WHEN segment_type = 'VALIDITY' THEN 0.125 \
    WHEN segment_type IN ('BOOLEAN', 'TINYINT', 'UTINYINT') THEN 1 \
    WHEN segment_type IN ('SMALLINT', 'USMALLINT') THEN 2 \
    WHEN segment_type IN ('INTEGER', 'UINTEGER', 'FLOAT', 'DATE') THEN 4 \
    WHEN segment_type IN ('VARCHAR', 'BLOB', 'HUGEINT', 'UHUGEINT', 'UUID', 'INTERVAL') THEN 16 ELSE 8 END";

/// The bytes of some tables of one database: the blocks that they have in its file, and an estimate
/// for the rows that are not there yet. A table that does not exist has none.
pub fn stored_bytes(session: &Session, tables: &[TableName]) -> Result<u64> {
    let (mut found, mut bytes) = (vec![], 0);
    for table in tables {
        found.extend(session.exists(table)?.then_some(table));
    }
    for tables in found.chunks(TABLES_AT_ONCE) {
        let segments = Query::union_all(tables.iter().map(|table| {
            query!(
                "SELECT CASE WHEN persistent THEN list_value(block_id) || additional_block_ids END AS blocks, \
                 CASE WHEN NOT persistent THEN \"count\" * {WIDTH} END AS pending FROM pragma_storage_info({})",
                literal(&table.to_string())
            )
        }));
        let sums = segments.select(sql!(
            "len(list_filter(list_distinct(flatten(list(blocks))), lambda block: block >= 0)), CAST(sum(pending) AS BIGINT)"
        ));
        let sums = session.query_row(&sums.sql())?;
        bytes += sums.count(0) * Storage::of(session, &tables[0].database)?.block_bytes()
            + sums.count(1);
    }
    Ok(bytes)
}

impl Catalog {
    /// The bytes of a Trickle's table, of all that it keeps to be refreshed, and of its history. A
    /// mirror counts for each view that reads it.
    pub fn sizes(&self, session: &Session, trickle: &Trickle) -> Result<[u64; 3]> {
        let is_read = |id: &str| {
            trickle
                .sources()
                .iter()
                .any(|it| it.position_in(id).is_some())
        };
        let mirrors = self
            .mirrors()
            .iter()
            .filter(|it| is_read(&it.id))
            .flat_map(|it| it.tables());
        let state = Vec::from_iter(trickle.state_tables().into_iter().chain(mirrors));
        Ok([
            stored_bytes(session, &[trickle.table()])?,
            stored_bytes(session, &state)?,
            stored_bytes(session, &trickle.logs())?,
        ])
    }
}
