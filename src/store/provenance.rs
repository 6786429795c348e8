//! Which Trickles a view or follower was made from. Its JSON is part of the stored format.

use serde::{Deserialize, Serialize};

use crate::collection::Freshness;
use crate::sql::TableName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The Trickles whose rows or history its last run read, however it named them.
    pub reads: Vec<Reference>,
    /// The inlets and followers of whose rows it, or its history, may hold anything.
    pub roots: Vec<Root>,
    /// The plain tables that its rows come from, directly or not. A Trickle may take one over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<RelativeName>,
    /// For one that keeps rows: its last write, as long as all its rows came by the present roots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<u64>,
}

/// How one Trickle's record refers to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub id: String,
    /// `None` for the same database.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<String>,
}

/// The database, unless it is the record's own, the schema and the name of a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RelativeName(Option<String>, String, String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Root {
    #[serde(flatten)]
    pub trickle: Reference,
    /// If the Trickle is replaced, the next one of this name stands for it.
    #[serde(default)]
    pub name: RelativeName,
    /// Stands for the erasures from the root that have reached the reader.
    pub erasure: u64,
    /// The reader's columns that show the root's key, if each of its rows derives from one key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown_in: Option<Vec<String>>,
    /// Whether the reader's query no longer leads to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_former: bool,
    /// The last run that changed the two above. The history before it shows the key otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerouted: Option<Freshness>,
}

impl Reference {
    /// To the Trickle `id` of `database`, from a record in the database `from`.
    pub fn new(id: &str, database: &str, from: &str) -> Self {
        Self {
            id: id.into(),
            database: (!database.eq_ignore_ascii_case(from)).then(|| database.into()),
        }
    }
}

impl RelativeName {
    /// For a record in the database `from`.
    pub fn new(table: &TableName, from: &str) -> Self {
        let database = (!table.database.eq_ignore_ascii_case(from)).then(|| table.database.clone());
        Self(database, table.schema.clone(), table.name.clone())
    }

    pub fn table(&self, from: &str) -> TableName {
        TableName::new(self.0.as_deref().unwrap_or(from), &self.1, &self.2)
    }
}

impl Provenance {
    /// Whether it read `table` as a plain table, for a record in the database `from`.
    pub fn has_read_plain(&self, table: &TableName, from: &str) -> bool {
        self.tables.iter().any(|it| it.table(from).is(table))
    }

    /// Another database may have been attached under another name before.
    pub fn root(&self, trickle: &Reference) -> Option<&Root> {
        let is_elsewhere = |it: &&Root| {
            it.trickle.id == trickle.id
                && it.trickle.database.is_some()
                && trickle.database.is_some()
        };
        let same = self.roots.iter().find(|it| it.trickle == *trickle);
        same.or_else(|| self.roots.iter().find(is_elsewhere))
    }
}
