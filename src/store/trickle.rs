//! The catalog's record of one Trickle. Its JSON is part of the stored format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Provenance;
use super::ageing::{Expiries, Expiry, Frozen};
use super::corrections::Corrections;
use super::fields::{
    Baseline, Cluster, Erasure, Feed, FollowRecord, Invalidated, Retention, Sealed, SourceRecord,
    ViewRecord,
};
use super::names::hidden;
use super::provenance::Reference;
use crate::collection::{Checksum, Collection, Freshness, Progress};
use crate::error::Result;
use crate::sql::{Column, Query, TableName, named};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Merge,
    Append,
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Merge => "merge",
            Self::Append => "append",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trickle {
    /// Random, and never reused.
    pub id: String,
    /// The name under which its file is attached now.
    #[serde(skip)]
    pub database: String,
    pub schema: String,
    pub name: String,
    pub mode: Mode,
    /// Empty for a bag.
    pub key: Vec<String>,
    /// The user columns. They are shared, as each call copies every record.
    pub columns: Arc<[Column]>,
    pub rows: u64,
    /// The last run.
    pub f: Freshness,
    /// The earliest state that can still be read.
    pub floor_f: Freshness,
    pub retention: Retention,
    #[serde(default)]
    pub cluster: Cluster,
    /// Whether it is a view that keeps no changelog.
    #[serde(default)]
    pub is_unlogged: bool,
    #[serde(flatten)]
    pub view: Option<Arc<ViewRecord>>,
    /// Free for an inlet that must remember how far it has read its source.
    pub bookmark: serde_json::Value,
    #[serde(default)]
    pub feed: Feed,
    /// The columns by which `trickle_replace` last divided it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replace_by: Vec<String>,
    #[serde(default)]
    pub follows: Option<FollowRecord>,
    #[serde(default)]
    pub erasure: Option<Erasure>,
    /// `None` for an inlet, and for a view or follower that last ran in an earlier format.
    #[serde(default)]
    pub provenance: Option<Arc<Provenance>>,
    /// The date order or decimal mark that text files have shown, by column in lower case.
    #[serde(default)]
    pub styles: BTreeMap<String, String>,
    #[serde(default)]
    pub corrections: Corrections,
    /// `None` until a run under `freeze` has ended.
    #[serde(default)]
    pub frozen: Option<Frozen>,
    #[serde(default)]
    pub expiry: Option<Expiry>,
    #[serde(default, skip_serializing_if = "Expiries::is_empty")]
    pub expiries: Expiries,
    pub checksum: Checksum,
    pub(super) created_f: Freshness,
    /// Whether retention has removed the run at `floor_f` from the changelog.
    pub(super) trimmed: bool,
    /// The last run that dropped a change.
    pub(super) dropped_f: Option<Freshness>,
    /// Whether it has a table of surplus rows; see [`super::writer`].
    pub(super) has_surplus: bool,
    pub(super) progress: Progress,
    #[serde(default)]
    pub(super) doubt: Option<Invalidated>,
    /// The freshness at which each edit by hand was taken in, in order.
    #[serde(default)]
    pub edits: Vec<Freshness>,
    #[serde(default)]
    pub(super) sealed: Option<Sealed>,
    /// Set once this transaction has written it.
    #[serde(skip)]
    pub(super) baseline: Option<Baseline>,
    /// Whether no table has its mark.
    #[serde(skip)]
    pub(super) is_lost: bool,
    /// The name that its companions still have, if its table was renamed since the last write.
    #[serde(skip)]
    pub(super) former_name: Option<String>,
}

impl Trickle {
    pub fn table(&self) -> TableName {
        self.table_named(&self.name)
    }

    /// Its rows as they stand.
    pub fn state(&self) -> Query {
        self.table().rows()
    }

    /// What a view read at its last run.
    pub fn sources(&self) -> &[SourceRecord] {
        self.view.as_ref().map_or(&[], |view| &view.sources)
    }

    /// The tables of a view's stages and listings.
    pub fn stages(&self) -> Vec<TableName> {
        let names = self.view.iter().flat_map(|view| view.tables());
        names.map(|name| hidden(&self.database, name)).collect()
    }

    /// Another name in its schema.
    pub(super) fn table_named(&self, name: &str) -> TableName {
        TableName::new(&self.database, &self.schema, name)
    }

    /// That of its last run, or of an edit by hand that a view has taken in since, or of an expiry.
    pub fn latest_f(&self) -> Freshness {
        let later = self.edits.last().copied().max(self.expiries.f);
        later.map_or(self.f, |it| self.f.max(it))
    }

    pub fn key_columns(&self) -> Vec<Column> {
        named(&self.columns, &self.key)
    }

    /// How a record in the database `from` refers to it.
    pub fn reference(&self, from: &str) -> Reference {
        Reference::new(&self.id, &self.database, from)
    }

    /// Its table, with no log.
    pub fn collection(&self) -> Collection {
        Collection::new(&self.table(), &self.columns, &self.key)
    }

    pub fn is_refreshed(&self) -> bool {
        self.view.is_some() || self.follows.is_some()
    }

    /// What it is, for a message.
    pub fn kind(&self) -> &'static str {
        match (&self.view, self.mode) {
            (Some(_), _) => "a Trickle view",
            (None, Mode::Merge) => "a merge Trickle",
            (None, Mode::Append) => "an append Trickle",
        }
    }
}

pub fn random_id() -> Result<String> {
    Ok(format!("{:016x}", random()?))
}

pub(super) fn random() -> Result<u64> {
    getrandom::u64().map_err(|error| error!("no random numbers: {error}"))
}
