//! What DuckDB's storage shows of changes to a table, without a look at its rows.
//!
//! An `UPDATE` is held in memory until a checkpoint writes its row group to other blocks.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::Xxh3;

use super::fields::Prefix;
use super::names::hidden;
use crate::cache::Cache;
use crate::error::Result;
use crate::session::{HEADER_BYTES, OpenFile, Session, Value, last_checkpoint};
use crate::sql::{TableName, literal};

/// In the second header, after its checksum, iteration, two block pointers and count of blocks.
const BLOCK_SIZE_AT: u64 = HEADER_BYTES + 40;

/// By instance and the oid of the catalog, which is new each time a database is attached.
static KNOWN: Cache<(u64, u64), Storage> = Cache::new(256);

/// Where one database keeps its tables.
#[derive(Clone)]
pub(super) enum Storage {
    File {
        path: String,
        file: OpenFile,
        block_bytes: u64,
    },
    Memory,
    Unknown,
}

impl Storage {
    pub fn of(session: &Session, database: &str) -> Result<Self> {
        let Some(oid) = session.oid_of(&hidden(database, "catalog"))? else {
            return Ok(Self::Unknown);
        };
        if let Some(known) = KNOWN.get(&(session.instance(), oid)) {
            return Ok(known);
        }
        let its = hidden(database, "catalog").in_database();
        let path = session.text(&sql!("SELECT path FROM duckdb_databases() WHERE {its}"))?;
        // `pragma_database_size` would open every attached database, also one that is down.
        let in_file = |path: &str| {
            let file = OpenFile::find(path)?;
            let block_bytes = u64::from_le_bytes(file.read(BLOCK_SIZE_AT)?);
            block_bytes.is_power_of_two().then(|| Self::File {
                path: path.into(),
                file,
                block_bytes,
            })
        };
        let storage = path.map_or(Self::Memory, |it| in_file(&it).unwrap_or(Self::Unknown));
        KNOWN.insert((session.instance(), oid), storage.clone());
        Ok(storage)
    }

    /// DuckDB's default, where the file cannot be read.
    pub fn block_bytes(&self) -> u64 {
        match self {
            Self::File { block_bytes, .. } => *block_bytes,
            _ => 256 * 1024,
        }
    }

    /// A number that is another after each checkpoint of a file. For a database in memory,
    /// [`Self::signs_of_updates`] tell instead.
    pub fn last_checkpoint(&self) -> Option<u64> {
        match self {
            Self::File { file, .. } => last_checkpoint(file),
            Self::Memory => Some(0),
            Self::Unknown => None,
        }
    }

    /// `FROM` clauses that have no row unless a table of `database` may have been updated since
    /// [`Self::last_checkpoint`], once any that is running has ended.
    pub fn signs_of_updates(&self, session: &Session, database: &str) -> Vec<String> {
        let mut signs = vec![sql!(
            "FROM duckdb_memory() WHERE tag = 'TRANSACTION' \
             AND (memory_usage_bytes > 0 OR temporary_storage_bytes > 0)"
        )];
        if let Self::Memory = self {
            signs.push(session.other_connections());
            signs.push(sql!(
                "FROM pragma_storage_info({}) WHERE persistent LIMIT 1",
                literal(&hidden(database, "catalog").to_string())
            ));
        }
        signs
    }

    /// Each prefix of `table` that is as a checkpoint wrote it, shortest first.
    pub fn prefixes(&self, session: &Session, table: &TableName) -> Result<Vec<Prefix>> {
        let Self::File {
            file, block_bytes, ..
        } = self
        else {
            return Ok(vec![]);
        };
        // A constant segment has no block, and its value is in its statistics.
        let groups = session.query(&sql!(
            "SELECT bool_and(persistent AND NOT has_updates), \
             CAST(sum(\"count\") FILTER (column_path = '[0, 0]') AS BIGINT), \
             _duckstring_checksum(_duckstring_fingerprint(column_path, segment_id, \"count\", \
             compression, block_id, block_offset, \
             CASE WHEN block_id < 0 THEN CAST(stats AS VARCHAR) END), 1), \
             flatten(list(list_concat([block_id], \
             additional_block_ids))) \
             FROM pragma_storage_info({}) GROUP BY row_group_id ORDER BY row_group_id",
            literal(&table.to_string())
        ))?;
        // The last groups are not full, and checkpoints merge those.
        let largest = groups.iter().map(|it| it.count(1)).max().unwrap_or(0);
        let is_full = |at: &usize| match groups[*at].count(1) {
            rows if at + 1 == groups.len() => rows == largest,
            rows => 2 * rows > largest,
        };
        let full = (0..groups.len()).rfind(is_full);
        let (mut digest, mut rowids, mut prefixes) = (Xxh3::new(), 0, vec![]);
        for group in &groups[..full.map_or(0, |last| last + 1)] {
            if !group.is_true(0) {
                break;
            }
            for block in BTreeSet::from_iter(block_ids(&group.0[3])) {
                match file.read::<16>(3 * HEADER_BYTES + block * block_bytes) {
                    Some(header) => digest.update(&header),
                    None => return Ok(prefixes),
                }
            }
            digest.update(group.str(2).as_bytes());
            rowids += group.count(1);
            let digest = digest.digest();
            prefixes.push(Prefix { rowids, digest });
        }
        Ok(prefixes)
    }
}

/// The blocks in a list from `pragma_storage_info`, which has -1 for a segment with none.
pub(super) fn block_ids(list: &Value) -> impl Iterator<Item = u64> {
    let blocks = match list {
        Value::List(blocks) => &blocks[..],
        _ => &[],
    };
    blocks.iter().filter_map(|block| match block {
        Value::Int(id) => u64::try_from(*id).ok(),
        _ => None,
    })
}
