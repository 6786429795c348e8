//! What a Trickle's record says of its frozen and expired rows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Region;
use crate::collection::{Change, Freshness, Position};
use crate::session::Settings;
use crate::sql::Condition;

/// Its JSON is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frozen {
    /// Where the condition held at the end of the last run.
    pub region: Region,
    /// Earlier regions that hold rows of a bag outside that, since no key tells those from new ones.
    pub(super) former: Vec<Condition>,
    pub(super) has_keys: bool,
}

/// What `expire` asks for. Its JSON is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expiry {
    pub condition: String,
    /// Those of the call that gave it, with no name for its own database.
    pub settings: Settings,
    /// Where a follower's rows have expired, by a digest of the conditions that decided it.
    pub regions: BTreeMap<String, Condition>,
}

/// How often rows have expired in a Trickle and upstream of it. Its JSON is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expiries {
    pub own: u64,
    /// When the last of those was.
    pub f: Option<Freshness>,
    /// How many rows have expired since their room was last freed.
    pub(super) unvacuumed: u64,
    /// Those that had reached its sources at its last run.
    pub upstream: u64,
    /// Whether any did so after its first run.
    pub has_lost_rows: bool,
    /// Whether the run in progress takes one in.
    #[serde(skip)]
    pub is_due: bool,
    /// What this transaction has just removed, for the readers that stood at that position.
    #[serde(skip)]
    pub latest: Option<(Position, Change)>,
}

impl Expiries {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
