//! How much room tables take.

use std::collections::{HashMap, HashSet};

use super::audit::TABLES_AT_ONCE;
use super::storage::{Storage, block_ids};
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

/// What one table has in its database's file, and about how many bytes are not there yet.
struct Footprint {
    blocks: Vec<u64>,
    pending: u64,
}

fn footprints<'a>(
    session: &Session,
    tables: &[&'a TableName],
) -> Result<HashMap<&'a TableName, Footprint>> {
    let mut found = HashMap::new();
    for tables in tables.chunks(TABLES_AT_ONCE) {
        let segments = Query::union_all(tables.iter().enumerate().map(|(at, table)| {
            query!(
                "SELECT {at} AS nth, persistent, block_id, additional_block_ids, \"count\", \
                 segment_type FROM pragma_storage_info({})",
                literal(&table.to_string())
            )
        }));
        let sums = sql!(
            "nth, list_distinct(flatten(list(list_concat([block_id], additional_block_ids)) \
             FILTER (persistent))), CAST(sum(\"count\" * {WIDTH}) FILTER (NOT persistent) AS BIGINT)"
        );
        for row in session.query(&segments.group_by("nth", sums).sql())? {
            let (blocks, pending) = (block_ids(&row.0[1]).collect(), row.count(2));
            found.insert(tables[row.count(0) as usize], Footprint { blocks, pending });
        }
    }
    Ok(found)
}

/// The bytes of each set of tables, all in one database. Tables of a set may share a block, and one
/// that does not exist has none.
pub fn stored_bytes(session: &Session, sets: &[Vec<TableName>]) -> Result<Vec<u64>> {
    let mut tables = vec![];
    for table in HashSet::<&TableName>::from_iter(sets.iter().flatten()) {
        tables.extend(session.exists(table)?.then_some(table));
    }
    let Some(first) = tables.first() else {
        return Ok(vec![0; sets.len()]);
    };
    let block_bytes = Storage::of(session, &first.database)?.block_bytes();
    let footprints = footprints(session, &tables)?;
    let bytes = |set: &Vec<TableName>| {
        let own = set.iter().filter_map(|table| footprints.get(table));
        let blocks = HashSet::<&u64>::from_iter(own.clone().flat_map(|it| &it.blocks));
        blocks.len() as u64 * block_bytes + own.map(|it| it.pending).sum::<u64>()
    };
    Ok(sets.iter().map(bytes).collect())
}

impl Catalog {
    /// For each Trickle, the bytes of its table, of all that it keeps to be refreshed, and of its
    /// history. A mirror counts for each view that reads it.
    pub fn sizes(&self, session: &Session, trickles: &[Trickle]) -> Result<Vec<[u64; 3]>> {
        let sets = trickles.iter().flat_map(|trickle| {
            let is_read =
                |id: &str| (trickle.sources().iter()).any(|it| it.position_in(id).is_some());
            let mirrors = self.mirrors().iter().filter(|it| is_read(&it.id));
            let mut state = trickle.state_tables();
            state.extend(mirrors.flat_map(|it| it.tables()));
            [vec![trickle.table()], state, trickle.logs()]
        });
        let bytes = stored_bytes(session, &Vec::from_iter(sets))?;
        Ok(bytes.as_chunks().0.into())
    }
}
