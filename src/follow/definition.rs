//! What a follower's record keeps between runs. Its JSON is part of the stored format.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Reconcile;
use super::path::Place;
use crate::collection::Freshness;
use crate::error::Result;
use crate::inlet::{FeedOptions, OnSchemaChange, ReaderOptions};
use crate::session::Settings;
use crate::sql::TableName;
use crate::store::{FollowRecord, Mode, Trickle};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    pub mode: Mode,
    pub cursor: Option<String>,
    pub lookback: Option<String>,
    /// `None` is `Always`, but for a first comparison that would delete rows.
    #[serde(default)]
    pub reconcile: Option<Reconcile>,
    pub on_schema_change: OnSchemaChange,
    pub fail_on_conflict: bool,
    pub log_drops: bool,
    #[serde(default)]
    pub reader: ReaderOptions,
    /// The Trickle itself remembers these two, for every inlet.
    #[serde(skip)]
    pub pk: Vec<String>,
    #[serde(skip)]
    pub feed: FeedOptions,
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub source: String,
    /// See [`FollowRecord::depth`].
    pub depth: Option<usize>,
    /// The follower's own.
    pub database: String,
    pub options: Options,
    /// With every database named.
    pub settings: Settings,
}

#[derive(Serialize, Deserialize)]
struct State {
    options: Options,
    settings: Settings,
    /// The last run that compared it with its source, unless it has been an archive since.
    #[serde(default)]
    compared: Option<Freshness>,
}

impl Definition {
    /// `None` for a Trickle that follows nothing.
    pub fn of(trickle: &Trickle) -> Result<Option<Self>> {
        let Some(record) = &trickle.follows else {
            return Ok(None);
        };
        let state = State::deserialize(&record.state)
            .map_err(|error| error!("its stored definition is damaged: {error}"))?;
        Ok(Some(Self {
            source: record.source.clone(),
            depth: record.depth,
            database: trickle.database.clone(),
            options: state.options,
            settings: state.settings.absolute(&trickle.database),
        }))
    }

    pub(super) fn last_compared(trickle: &Trickle) -> Option<Freshness> {
        let state = &trickle.follows.as_ref()?.state;
        State::deserialize(state).ok()?.compared
    }

    /// Whether it was told to keep the rows that leave its source.
    pub fn is_archive(&self) -> bool {
        self.options.reconcile == Some(Reconcile::Never)
    }

    pub(super) fn record(
        &self,
        place: Option<&Place>,
        reads: &[TableName],
        compared: Option<Freshness>,
    ) -> FollowRecord {
        let database = &*self.database;
        let state = State {
            compared: compared.filter(|_| !self.is_archive()),
            options: self.options.clone(),
            settings: self.settings.relative_to(database),
        };
        let own = reads.iter().filter(|table| table.database == database);
        FollowRecord {
            source: place.map_or(&self.source, |it| &it.stored).clone(),
            depth: place.and_then(|it| it.depth),
            reads: own.map(|t| (t.schema.clone(), t.name.clone())).collect(),
            state: json!(state),
        }
    }
}
