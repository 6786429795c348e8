//! A hidden copy of the columns that views read from a source which keeps no log of its own.
//! Comparing the two gives the source's change, and that is logged until every view has read it.
//!
//! A mirror and its readers are in one file, so no copy or restore can part them.

mod blocks;
mod listing;
mod sync;

use serde::{Deserialize, Serialize};

pub use blocks::Blocks;
pub use listing::{Listing, list_files, refuse_emptied};
pub use sync::Parts;

use super::objects::{SCHEMA, SEQUENCE, hidden};
use super::storage::Storage;
use super::{Changes, Trickle, random_id};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, TableName, WEIGHT, list, literal};

/// The column that says which block or file a row came from.
pub const PART: &str = "_duckstring_part";
const KINDS: [&str; 3] = ["mirror", "parts", "changes"];

/// Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mirror {
    pub id: String,
    #[serde(skip)]
    database: String,
    /// Tells its source from every other.
    pub source: String,
    pub collations: String,
    /// A digest of the settings that it was first read under.
    pub settings: String,
    /// The version of DuckDB that last read all of its source.
    pub reader: String,
    columns: Vec<Held>,
    /// Counts the times that its tables were made; 0 while it has none.
    generation: u64,
    totals: Totals,
    /// The first sequence number that the log can be read from.
    earliest: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Held {
    column: Column,
    /// The first sequence number that a reader of it may have.
    since: u64,
    /// That of the last change to one of its values, or to which rows there are.
    changed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Totals {
    sequence: u64,
    rows: u64,
    /// Over all its changes. An update is one row touched.
    removed: u64,
    touched: u64,
}

/// How far a view has read a mirror, and which columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirrorPosition {
    pub id: String,
    pub columns: Vec<String>,
    #[serde(flatten)]
    totals: Totals,
}

/// A column under its name in a mirror, where none may hide `rowid`.
fn stored(column: &Column) -> Column {
    Column::new(format!("c_{}", column.name), &column.ty)
}

fn as_stored(columns: &[Column]) -> String {
    let item = |column: &Column| format!("{} AS {}", column.quoted(), stored(column).quoted());
    list(columns.iter().map(item))
}

fn as_given(columns: &[Column]) -> String {
    let item = |column: &Column| format!("{} AS {}", stored(column).quoted(), column.quoted());
    list(columns.iter().map(item))
}

impl Mirror {
    pub fn new(database: &str, source: String, collations: String) -> Result<Self> {
        Ok(Self {
            id: random_id()?,
            database: database.into(),
            source,
            collations,
            ..Self::default()
        })
    }

    pub(super) fn from_record(database: &str, record: &str) -> serde_json::Result<Self> {
        Ok(Self {
            database: database.into(),
            ..serde_json::from_str(record)?
        })
    }

    /// The mirrors' positions in the records of `views`.
    pub fn positions_in(views: &[Trickle]) -> impl Iterator<Item = &MirrorPosition> {
        let records = views.iter().flat_map(|view| &view.view);
        let sources = records.flat_map(|record| &record.sources);
        sources.filter_map(|source| source.mirror.as_ref())
    }

    pub fn rows(&self) -> u64 {
        self.totals.rows
    }

    pub fn columns(&self) -> Vec<Column> {
        Vec::from_iter(self.columns.iter().map(|held| held.column.clone()))
    }

    /// Its rows, fit to follow `FROM`.
    pub fn state(&self) -> String {
        let columns = as_given(&self.columns());
        format!("(SELECT {columns} FROM {})", self.table("mirror"))
    }

    pub fn position(&self, columns: &[Column]) -> MirrorPosition {
        MirrorPosition {
            id: self.id.clone(),
            columns: columns.iter().map(|column| column.name.clone()).collect(),
            totals: self.totals,
        }
    }

    pub fn changes_since(&self, then: &MirrorPosition, columns: &[Column]) -> Changes {
        let (then, now) = (then.totals, self.totals);
        let is_read = |held: &&Held| columns.contains(&held.column) && held.since <= then.sequence;
        let read = Vec::from_iter(self.columns.iter().filter(is_read));
        if read.len() < columns.len() {
            Changes::Unreadable("its mirror had other columns".into())
        } else if read.iter().all(|held| held.changed <= then.sequence) {
            Changes::None
        } else if then.sequence < self.earliest {
            Changes::Unreadable("more rows have changed than it has".into())
        } else {
            Changes::Delta {
                relation: format!(
                    "(SELECT {}, {WEIGHT} FROM {} WHERE {SEQUENCE} > {})",
                    as_given(columns),
                    self.table("changes"),
                    then.sequence
                ),
                consolidated: now.sequence == then.sequence + 1,
                inserts_only: now.removed == then.removed,
                has_updates: true,
                rows_touched: now.touched - then.touched,
                rows_before: then.rows,
            }
        }
    }

    /// Whether all its tables are there.
    pub fn is_whole(&self, session: &Session) -> Result<bool> {
        for table in self.tables() {
            if session.kind_of(&table)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The bytes of the blocks that its tables have in the file, as of the last checkpoint.
    pub fn stored_bytes(&self, session: &Session) -> Result<u64> {
        let blocks = self.tables().map(|table| {
            sql!(
                "SELECT unnest(list_value(block_id) || \
                 additional_block_ids) AS block \
                 FROM pragma_storage_info({}) WHERE persistent",
                literal(&table.to_string())
            )
        });
        let row = session.query_row(&sql!(
            "SELECT count(DISTINCT block) FROM ({}) WHERE block >= 0",
            blocks.join(" UNION ALL ")
        ))?;
        Ok(row.count(0) * Storage::of(session, &self.database)?.block_bytes())
    }

    /// Drops the tables of every mirror of `database`, and the records that format 2 kept apart.
    pub(super) fn drop_all(session: &Session, database: &str) -> Result<()> {
        let is_ours = |table: &TableName| {
            let kind = table.name.split('_').next().unwrap_or_default();
            table.schema == SCHEMA && (KINDS.contains(&kind) || kind == "mirrors")
        };
        let mut tables = session
            .tables(database)?
            .into_iter()
            .map(|it| it.table)
            .filter(is_ours);
        tables.try_for_each(|table| session.drop_relation(&table))
    }

    pub(super) fn drop_tables(&self, session: &Session) -> Result<()> {
        let tables = self.tables();
        tables.iter().try_for_each(|it| session.drop_relation(it))
    }

    fn tables(&self) -> [TableName; 3] {
        KINDS.map(|kind| self.table(kind))
    }

    fn table(&self, kind: &str) -> TableName {
        let name = format!("{kind}_{}_{}", self.id, self.generation);
        hidden(&self.database, &name)
    }
}
