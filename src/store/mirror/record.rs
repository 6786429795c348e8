//! The catalog's record of one mirror, and its tables.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::parts::as_given;
use super::parts::stored;
use crate::collection::{Collection, Log, Position, Progress};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query, SEQUENCE, Statement, TableName};
use crate::store::fields::{NegativeZeros, Seal, SourceRecord};
use crate::store::names::{SCHEMA, hidden};
use crate::store::trickle::{Trickle, random_id};

const KINDS: [&str; 3] = ["mirror", "parts", "changes"];

/// Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mirror {
    pub id: String,
    #[serde(skip)]
    pub database: String,
    /// Tells its source from every other.
    pub source: String,
    pub collations: String,
    /// A digest of the settings that it was first read under.
    pub settings: String,
    /// The version of DuckDB that last read all of its source.
    pub reader: String,
    /// None while it has no tables.
    pub columns: Vec<Column>,
    /// It holds the rows that pass any of these conditions, or else all.
    #[serde(default)]
    pub filters: Option<BTreeSet<String>>,
    /// What shows, with no look at any row, that some or all of its source is as it was.
    #[serde(default)]
    pub seal: Option<Seal>,
    #[serde(default)]
    pub listing: Option<String>,
    pub rows: u64,
    pub(in crate::store) progress: Progress,
    /// For each column, the last write that changed one of its values, or which rows there are.
    pub(in crate::store) changed: BTreeMap<String, u64>,
    /// The writes that its log holds: those after the first, up to the second.
    pub(in crate::store) logged: (u64, u64),
    #[serde(default, skip_serializing_if = "NegativeZeros::is_none")]
    pub negative_zeros: NegativeZeros,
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

    /// What these views have recorded of their reading of it.
    pub fn readings<'t>(
        &self,
        views: impl IntoIterator<Item = &'t Trickle>,
    ) -> Vec<&'t SourceRecord> {
        let sources = views.into_iter().flat_map(Trickle::sources);
        sources
            .filter(|it| it.position_in(&self.id).is_some())
            .collect()
    }

    /// Whether one of `columns` has come or changed its type since that `reading`.
    pub fn has_reshaped(&self, reading: &SourceRecord, columns: &[Column]) -> bool {
        reading
            .position
            .iter()
            .any(|then| self.progress.has_reshaped(then, columns))
    }

    /// Its rows under the source's names.
    pub fn state(&self) -> Query {
        self.table("mirror").rows().select(as_given(&self.columns))
    }

    pub fn position(&self) -> Position {
        self.progress.position(&self.id, self.rows)
    }

    /// Its rows in these of the source's `columns`, to take in its latest write.
    pub(super) fn collection(&self, columns: &[Column]) -> Collection {
        let stamp = format!("{} AS {SEQUENCE}", self.progress.sequence);
        let columns = Vec::from_iter(columns.iter().map(stored));
        let table = self.table("changes");
        Collection {
            log: Some(Log { table, stamp }),
            ..Collection::new(&self.table("mirror"), &columns, &[])
        }
    }

    /// Deletes the changes up to the write `read`, if it has any.
    pub fn trim(&mut self, read: u64) -> Option<Statement> {
        self.progress
            .bar(read, "more rows have changed than it has");
        let (trimmed, last) = self.logged;
        self.logged.0 = trimmed.max(read);
        let is_read = format!("{SEQUENCE} <= {read}");
        (trimmed < read.min(last)).then(|| self.table("changes").delete(is_read))
    }

    /// Whether all its tables are there.
    pub fn is_whole(&self, session: &Session) -> Result<bool> {
        let kinds: Result<Vec<_>> = self.tables().iter().map(|it| session.kind_of(it)).collect();
        Ok(kinds?.iter().all(Option::is_some))
    }

    /// Drops the tables of every mirror of `database`, and the records that format 2 kept apart.
    pub fn drop_all(session: &Session, database: &str) -> Result<()> {
        let is_ours = |table: &TableName| {
            let kind = table.name.split('_').next().unwrap_or_default();
            table.schema == SCHEMA && (KINDS.contains(&kind) || kind == "mirrors")
        };
        let tables = session.tables(database)?.into_iter().map(|it| it.table);
        tables
            .filter(is_ours)
            .try_for_each(|it| session.drop_relation(&it))
    }

    pub fn tables(&self) -> [TableName; 3] {
        KINDS.map(|kind| self.table(kind))
    }

    pub(super) fn table(&self, kind: &str) -> TableName {
        hidden(&self.database, &format!("{kind}_{}", self.id))
    }
}
