//! What a view's record keeps between runs. Its JSON is part of the stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::signature::Signature;
use crate::collection::Freshness;
use crate::error::Result;
use crate::ir::Source;
use crate::lookup::{Bindings, Builtins};
use crate::session::Settings;
use crate::sql::{TableName, list};
use crate::store::{Mode, OnExisting, Retention, Spec, Trickle, ViewRecord};

const DEFAULT_SHARE: f64 = 0.3;

/// The `strategy` argument.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StrategyOption {
    #[default]
    Auto,
    Incremental,
    Full,
}

/// The `p` argument.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Threshold {
    All(f64),
    PerSource(BTreeMap<String, f64>),
}

impl Default for Threshold {
    fn default() -> Self {
        Self::All(DEFAULT_SHARE)
    }
}

fn is_called(source: &Source, name: &str) -> bool {
    let qualified = |it: &TableName| format!("{}.{}", it.schema, it.name);
    let mut names = source
        .table
        .iter()
        .map(qualified)
        .chain([source.label.clone()]);
    names.any(|own| own.eq_ignore_ascii_case(name))
}

impl Threshold {
    pub fn of(&self, source: &Source) -> f64 {
        match self {
            Self::All(share) => *share,
            Self::PerSource(shares) => shares
                .iter()
                .find(|(name, _)| is_called(source, name))
                .map_or(DEFAULT_SHARE, |(_, share)| *share),
        }
    }

    pub fn check(&self, sources: &[Source]) -> Result<()> {
        let is_unknown = |name: &&String| !sources.iter().any(|it| is_called(it, name));
        if let Self::PerSource(shares) = self
            && let Some(name) = shares.keys().find(is_unknown)
        {
            bail!(
                "p names {name}, which is not among its sources ({})",
                list(sources.iter().map(|source| &source.label))
            );
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// Empty to infer one.
    pub pk: Vec<String>,
    pub mode: Mode,
    pub strategy: StrategyOption,
    pub p: Threshold,
    pub fail_on_conflict: bool,
    pub log_drops: bool,
    #[serde(default)]
    pub is_p_given: bool,
    #[serde(default)]
    pub is_unlogged: bool,
    /// In a call, `None` is for the remembered condition and an empty one for none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub freeze: Option<String>,
}

impl Options {
    /// Whether the view's table holds just the rows of its query.
    pub fn equals_query(&self) -> bool {
        self.mode == Mode::Merge && self.freeze.is_none()
    }

    /// Whether `p` alone decides. Format 1 does not tell a 0.3 that was given from the default.
    pub fn obeys_p(&self) -> bool {
        self.is_p_given || self.p != Threshold::default()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    /// The record keeps it apart.
    #[serde(skip)]
    pub query: String,
    pub options: Options,
    /// With every database named, but for the view's own while it is stored.
    pub settings: Settings,
    /// Why it runs as it is written, after our rewriting of it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// The answers to what the passes asked about the data.
    pub sizes: Vec<bool>,
    /// See [`Source::parts`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Vec<String>>,
    /// Whether its last run kept no state at all, or else the stages for which it kept none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_rebuilt: bool,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub stateless: BTreeSet<usize>,
    pub builtins: Builtins,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bindings: Option<Bindings>,
    /// A digest of the rewriting that DuckDB was last seen to accept.
    pub accepted: String,
    /// That of its last run.
    pub signature: Signature,
}

impl Definition {
    pub fn new(query: &str, options: &Options, settings: Settings) -> Self {
        Self {
            query: query.into(),
            options: options.clone(),
            settings,
            ..Self::default()
        }
    }

    /// As its last run left it.
    pub fn of(view: &Trickle) -> Result<Self> {
        let Some(record) = &view.view else {
            bail!("it is {}, not a view", view.kind());
        };
        let mut stored = Self::deserialize(&record.state)
            .map_err(|error| error!("its stored definition is damaged: {error}"))?;
        stored.query.clone_from(&record.definition);
        stored.settings = stored.settings.absolute(&view.database);
        stored.signature.settings = stored.settings.clone();
        Ok(stored)
    }

    /// Whether `record` was last run by this release.
    pub fn is_current(record: &ViewRecord) -> bool {
        Signature::deserialize(&record.state["signature"]).is_ok_and(|it| it.is_current())
    }

    /// The key that was given, or else the one that the query implies.
    pub fn key<'a>(&'a self, implied: &'a [String]) -> &'a [String] {
        if self.options.pk.is_empty() {
            implied
        } else {
            &self.options.pk
        }
    }
}

/// The arguments that hold for one call only.
#[derive(Clone, Default)]
pub struct RunOptions {
    pub f: Option<Freshness>,
    pub retention: Retention,
    pub cluster_by: Option<Vec<String>>,
    pub strategy: Option<StrategyOption>,
    pub on_existing: OnExisting,
    pub expire: Option<String>,
    /// Whether the other Trickles commit when one fails.
    pub continues: bool,
}

impl RunOptions {
    pub fn of(spec: Spec, strategy: Option<StrategyOption>) -> Self {
        Self {
            f: spec.f,
            retention: spec.retention,
            cluster_by: spec.cluster_by,
            strategy,
            on_existing: spec.on_existing,
            expire: spec.expire,
            continues: false,
        }
    }

    /// For the other Trickles that its call runs.
    pub fn shared(&self) -> Self {
        Self {
            f: self.f,
            continues: self.continues,
            ..Self::default()
        }
    }
}
