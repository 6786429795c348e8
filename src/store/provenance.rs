//! Which Trickles a view or follower was made from. Its JSON is part of the stored format.

use serde::{Deserialize, Serialize};

use crate::collection::Freshness;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The Trickles whose rows or history its last run read, however it named them.
    pub reads: Vec<Reference>,
    /// The inlets and followers of whose rows it, or its history, may hold anything.
    pub roots: Vec<Root>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Root {
    #[serde(flatten)]
    pub trickle: Reference,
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

impl Provenance {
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
