//! What a session keeps while it runs.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::link::Link;
use super::names::SearchPath;
use super::wal::{Log, Mark, Since, Write};
use crate::sql::{Column, TableName, row_count};

/// Its JSON is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lap {
    pub what: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    pub micros: u64,
}

impl Lap {
    pub fn total(laps: &[Self]) -> Duration {
        Duration::from_micros(laps.iter().map(|lap| lap.micros).sum())
    }
}

impl fmt::Display for Lap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.what)?;
        if let Some(rows) = self.rows {
            write!(f, "{}, ", row_count(rows))?;
        }
        write!(f, "{:.1} ms", self.micros as f64 / 1e3)
    }
}

pub(super) struct Profile {
    pub since: Instant,
    pub laps: Vec<Lap>,
}

impl Profile {
    pub fn start() -> Self {
        Self {
            since: Instant::now(),
            laps: vec![],
        }
    }
}

/// Whether a table is marked, and its collations.
pub(super) type Definition = (bool, String);

#[derive(Clone)]
pub struct Shape {
    pub columns: Vec<Column>,
    /// Whether a column has a default that starts with [`MARK`].
    pub is_marked: bool,

    /// See [`Session::collations`]. Known without a statement only for a marked table.
    pub collations: Option<String>,
}

/// Answers from DuckDB's catalog, which hold within a transaction until we change something.
#[derive(Default)]
pub(super) struct Memo {
    pub shapes: HashMap<TableName, Shape>,
    /// By the oid of each table.
    pub definitions: HashMap<u64, Definition>,
    pub is_built_in: HashMap<(Vec<String>, SearchPath), bool>,
}

/// A statement about one version of a table, which has this oid.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Fact(pub TableName, pub u64, pub usize, pub String);

/// What held in one database when we last committed to it.
#[derive(Clone)]
pub(super) struct Watch {
    pub log: Log,
    pub since: Since,
    pub facts: HashSet<Arc<Fact>>,
}

#[derive(Default)]
pub(super) struct Facts {
    /// From earlier transactions, and true in this one's snapshot.
    pub holding: HashSet<Arc<Fact>>,
    /// The log that vouches for them, and our last commit in it.
    pub last_commit: Option<(Log, Mark)>,
    /// For each database whose log was read with no other connection open, what that showed.
    pub read_alone: Vec<(Log, Vec<Write>)>,
    /// The tables whose rows this transaction has written.
    pub written: Vec<TableName>,
    /// Each with whether it takes this transaction's own writes into account.
    pub found: HashMap<Arc<Fact>, bool>,
    /// A table that only we write, its database's log, and the size of that before we commit.
    pub closing: Option<(TableName, Log, u64)>,
}

#[derive(Default)]
pub(super) struct Transaction {
    pub id: OnceCell<u64>,
    /// The tables in which it has put no rows when it last tried.
    pub left_empty: HashSet<String>,
    pub deleted_from: HashSet<String>,
    pub facts: Facts,
    pub is_clock_stopped: bool,
    /// The databases whose rowids stay as they are, and the connections that see to it for those
    /// that it does not write.
    pub pinned: HashSet<String>,
    pub holders: Vec<Link>,
}
