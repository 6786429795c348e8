//! A hidden copy of the columns that views read from a source which keeps no log of its own.
//! Comparing the two gives the source's change, and that is logged until every view has read it.
//!
//! A mirror and its readers are in one file, so no copy or restore can part them.

mod blocks;
mod listing;
mod sync;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use blocks::Blocks;
pub use listing::{Listing, list_files, refuse_emptied};
pub use sync::Parts;

use super::objects::{SEQUENCE, hidden};
use super::storage::Storage;
use super::{Changes, Trickle, random_id};
use crate::error::{Error, Result};
use crate::session::Session;
use crate::sql::{Column, TableName, WEIGHT, list, literal};

/// The column that says which block or file a row came from.
pub const PART: &str = "_duckstring_part";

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
    #[serde(default)]
    pub settings: String,
    /// The version of DuckDB that last read all of its source.
    #[serde(default)]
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

    pub fn load_all(session: &Session, database: &str) -> Result<Vec<Self>> {
        let records = hidden(database, "mirrors");
        if session.kind_of(&records)?.is_none() {
            return Ok(vec![]);
        }
        let rows = session.query(&format!("SELECT record FROM {records}"))?;
        let read = |row: &crate::session::Row| {
            let mirror = serde_json::from_str(row.text(0).unwrap_or_default())
                .map_err(|error| Error::new(format!("{records} is damaged: {error}")))?;
            Ok(Self {
                database: database.into(),
                ..mirror
            })
        };
        rows.iter().map(read).collect()
    }

    /// The mirrors' positions in the records of `views`.
    pub fn positions_in(views: &[Trickle]) -> impl Iterator<Item = &MirrorPosition> {
        let records = views.iter().flat_map(|view| &view.view);
        let sources = records.flat_map(|record| &record.sources);
        sources.filter_map(|source| source.mirror.as_ref())
    }

    pub(super) fn ids_in(views: &[Trickle]) -> BTreeSet<String> {
        Self::positions_in(views).map(|it| it.id.clone()).collect()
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
            format!(
                "SELECT system.main.unnest(system.main.list_value(block_id) || additional_block_ids) AS block \
                 FROM system.main.pragma_storage_info({}) WHERE persistent",
                literal(&table.to_string())
            )
        });
        let row = session.query_row(&format!(
            "SELECT system.main.count(DISTINCT block) FROM ({}) WHERE block >= 0",
            blocks.join(" UNION ALL ")
        ))?;
        Ok(row.count(0) * Storage::of(session, &self.database)?.block_bytes())
    }

    pub fn remove(&self, session: &Session) -> Result<()> {
        self.drop_tables(session)?;
        session.execute(&self.forget()).map(drop)
    }

    /// Removes the mirrors of `database` whose id is `doomed`.
    pub(super) fn remove_all(
        session: &Session,
        database: &str,
        doomed: impl Fn(&String) -> bool,
    ) -> Result<()> {
        let mirrors = Self::load_all(session, database)?;
        if mirrors.iter().all(|mirror| doomed(&mirror.id)) {
            for mirror in mirrors {
                mirror.drop_tables(session)?;
            }
            return session.drop_relation(&hidden(database, "mirrors"));
        }
        let mut doomed = mirrors.iter().filter(|mirror| doomed(&mirror.id));
        doomed.try_for_each(|mirror| mirror.remove(session))
    }

    fn save(&self, session: &Session) -> Result<()> {
        let records = hidden(&self.database, "mirrors");
        let room = match session.kind_of(&records)? {
            None => format!("CREATE TABLE {records} (id VARCHAR, record VARCHAR)"),
            Some(_) => self.forget(),
        };
        let record = serde_json::to_string(self).map_err(|error| Error::new(error.to_string()))?;
        let values = list([&self.id, &record].map(|text| literal(text)));
        session.execute(&format!("{room}; INSERT INTO {records} VALUES ({values})"))?;
        Ok(())
    }

    fn forget(&self) -> String {
        let records = hidden(&self.database, "mirrors");
        format!("DELETE FROM {records} WHERE id = {}", literal(&self.id))
    }

    fn drop_tables(&self, session: &Session) -> Result<()> {
        let tables = self.tables();
        tables.iter().try_for_each(|it| session.drop_relation(it))
    }

    fn tables(&self) -> [TableName; 3] {
        ["mirror", "parts", "changes"].map(|kind| self.table(kind))
    }

    fn table(&self, kind: &str) -> TableName {
        let name = format!("{kind}_{}_{}", self.id, self.generation);
        hidden(&self.database, &name)
    }
}
