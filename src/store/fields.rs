//! The parts of a Trickle's record. Their JSON is part of the stored format.

use serde::{Deserialize, Serialize};

use crate::collection::{Checksum, Freshness, Position};
use crate::ir::Moment;
use crate::sql::Column;

/// The first row groups of a table, and the checksum of their rows. Its JSON is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Sealed {
    #[serde(flatten)]
    pub prefix: Prefix,
    pub checksum: Checksum,
}

/// The first row groups of a table, none of which has changed in memory but by deletions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Prefix {
    pub rowids: u64,
    /// Of where their values lie, and of those blocks' own checksums, since DuckDB reuses blocks.
    pub digest: u64,
}

/// The first row groups of a plain table, as they were when its rows were last read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub(super) prefix: Prefix,
    /// A digest of the table's columns.
    pub(super) columns: String,
    /// How many rows lay in whole ranges of them.
    pub(super) rows: u64,
}

/// What a Trickle's next run has to rebuild.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Invalidated {
    Rows,
    State,
    /// Its state may hold something of rows that were erased.
    Erased,
    /// Its frozen region did not just grow.
    Region,
    Thawed,
}

/// The rows of a table in our snapshot, before we wrote to it.
#[derive(Clone, Debug, Default)]
pub(super) struct Baseline {
    /// None for a table that this transaction made.
    pub columns: Vec<Column>,
    pub totals: (u64, Checksum),
}

/// The latest erasure that reached a Trickle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    pub f: Freshness,
    /// Tells it from another at the same freshness.
    pub token: u64,
    /// If it was passed on from upstream, the token of the last that began here, or 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_token: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// An INTERVAL as text.
    pub time: Option<String>,
    /// How many of the runs that logged something to keep.
    pub runs: Option<u64>,
}

impl Retention {
    /// These bounds, with `remembered` for any that is not given.
    pub(super) fn or(&self, remembered: &Self) -> Self {
        Self {
            time: self.time.clone().or(remembered.time.clone()),
            runs: self.runs.or(remembered.runs),
        }
    }
}

/// The order that its table is roughly kept in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub by: Vec<String>,
    /// How many rows were added since it was sorted.
    pub(super) unsorted: u64,
}

/// The source that each refresh reads into it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FollowRecord {
    pub source: String,
    /// The (schema, name) of each table of its own database that it read at its last run.
    pub reads: Vec<(String, String)>,
    /// The follower's own.
    pub state: serde_json::Value,
    /// For a path that was given as a relative one, the number of names in that. The source is then
    /// relative to the database's file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth: Option<usize>,
}

/// How upserted rows are read as events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Feed {
    pub sequence_by: Vec<String>,
    pub delete_when: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub truncate_when: Option<String>,
    /// The marker for a value that an event left as it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchanged: Option<String>,
}

/// The hidden tables of a feed with a sequence.
#[derive(Clone, Copy)]
pub enum FeedTable {
    Deletions,
    Truncations,
    Markers,
}

impl Feed {
    pub fn has_sequence(&self, names: &[String]) -> bool {
        let same = |(a, b): (&String, &String)| a.eq_ignore_ascii_case(b);
        self.sequence_by.len() == names.len() && self.sequence_by.iter().zip(names).all(same)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ViewRecord {
    pub definition: String,
    pub sources: Vec<SourceRecord>,
    /// The unqualified names of its state tables in the hidden schema.
    pub stages: Vec<String>,
    /// The compiler's own.
    pub state: serde_json::Value,
    /// What its runs have taught it about their cost.
    #[serde(default)]
    pub costs: serde_json::Value,
    /// In its stages.
    #[serde(default, skip_serializing_if = "NegativeZeros::is_none")]
    pub negative_zeros: NegativeZeros,
}

/// The checksum of the rows of some tables that have `-0.0` in a float column. Nested floats are
/// left out, as they would take too long to search in each run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NegativeZeros(pub(super) Checksum);

impl NegativeZeros {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

/// What is kept of a source that is not a Trickle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Nothing,
    /// Digests of its rows, or a listing of its files.
    Digests,
    /// The same, and the view's stages keep a partial result for each part.
    Partials,
    /// Or one digest of all its rows, where a mirror would be of no use.
    #[default]
    Mirror,
}

impl Level {
    pub fn is_in_place(self) -> bool {
        matches!(self, Self::Digests | Self::Partials)
    }

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// A table that is read in place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ranges {
    /// Its last rowid, plus one.
    pub end: u64,
    /// The number and the digest of each range that has rows.
    pub digests: Vec<(u64, u64)>,
    pub seal: Option<Seal>,
}

/// Files that are read in place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// The unqualified name of the hidden table that has the version of each.
    pub table: String,
    /// Of all those versions, and of what the reading of each takes from the others.
    pub digest: Option<String>,
    pub shared: Option<String>,
}

/// A DuckLake table at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub snapshot: u64,
    /// When it was made, in microseconds. A catalog that was restored uses its ids again.
    pub made: i64,
    /// How many rows the table had. After some maintenance, time travel miscounts them.
    pub rows: u64,
    /// The uuids of the lake's tables of this name. A false alarm only costs a full read.
    pub tables: String,
}

/// Which source a view read, and in which state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceRecord {
    /// `None` for a source that is not a Trickle.
    pub id: Option<String>,
    /// `None` for the view's own database.
    pub database: Option<String>,
    pub label: String,
    /// A digest of its full name, unless a log tells all about it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// About how many rows it had, and the size of its files.
    pub rows: u64,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Level::is_default")]
    pub level: Level,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranges: Option<Ranges>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listing: Option<Listing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    /// If nothing is kept of a table, the text by which this process knows that it is unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<String>,
    /// In the Trickle's log, or in that of the source's mirror.
    pub position: Option<Position>,
    /// The Trickle's at that position, if its log may lose the sign of a zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checksum: Option<Checksum>,
    /// The keys by which its last run had to know that the change holds whole groups of rows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checked_keys: Vec<Vec<String>>,
    /// Those that it reads of a mirror.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<String>,
    /// A condition on the mirror's columns that holds for the rows that it needs, unless that is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// A digest of the source's name and all its rows, if it was read whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<String>,
    /// For the clock, what each of its functions gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock: Option<Moment>,
}

impl ViewRecord {
    /// The unqualified names of the tables of its stages and listings.
    pub(super) fn tables(&self) -> impl Iterator<Item = &String> {
        let listings = self.sources.iter().flat_map(|it| &it.listing);
        self.stages.iter().chain(listings.map(|it| &it.table))
    }
}

impl SourceRecord {
    pub fn position_in(&self, id: &str) -> Option<&Position> {
        self.position.as_ref().filter(|it| it.id == id)
    }
}
