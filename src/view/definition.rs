//! What a view's record keeps between runs. Its JSON is part of the stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::signature::Signature;
use crate::collection::Freshness;
use crate::error::{Error, Result, bail};
use crate::ir::Source;
use crate::lookup::Builtins;
use crate::session::Settings;
use crate::sql::list;
use crate::store::{Mode, OnExisting, Retention, Trickle};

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
    let qualified = source
        .table
        .iter()
        .map(|table| format!("{}.{}", table.schema, table.name));
    qualified
        .chain([source.label.clone()])
        .any(|own| own.eq_ignore_ascii_case(name))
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
        if let Self::PerSource(shares) = self
            && let Some(name) = shares
                .keys()
                .find(|name| !sources.iter().any(|source| is_called(source, name)))
        {
            bail!(
                "p names {name}, which is not among its sources ({})",
                list(sources.iter().map(|source| &source.label))
            );
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

impl Options {
    /// Whether `p` alone decides. Format 1 does not tell a 0.3 that was given from the default.
    pub fn obeys_p(&self) -> bool {
        self.is_p_given || self.p != Threshold::default()
    }
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub query: String,
    pub options: Options,
    /// With every database named.
    pub settings: Settings,
    /// Why it runs as it is written, after our rewriting of it failed.
    pub fallback: Option<String>,
    /// The answers to what the passes asked about the data.
    pub sizes: Vec<bool>,
    pub builtins: Builtins,
    /// A digest of the rewriting that DuckDB was last seen to accept.
    pub accepted: String,
}

impl Definition {
    pub fn of(view: &Trickle) -> Result<Self> {
        let (query, state) = Record::of(view)?;
        Ok(Self {
            query: query.into(),
            options: state.options,
            settings: state.settings.absolute(&view.database),
            fallback: state.fallback,
            sizes: state.sizes,
            builtins: state.builtins,
            accepted: state.accepted,
        })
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub options: Options,
    pub settings: Settings,
    pub signature: Signature,

    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<bool>,
    #[serde(default)]
    pub builtins: Builtins,
    #[serde(default)]
    pub accepted: String,
}

impl Record {
    /// A view's query and record.
    pub fn of(view: &Trickle) -> Result<(&str, Self)> {
        let Some(record) = &view.view else {
            bail!("it is {}, not a view", view.kind());
        };
        let mut state = Self::deserialize(&record.state)
            .map_err(|error| Error::new(format!("its stored definition is damaged: {error}")))?;
        state.signature.settings = state.settings.clone();
        Ok((&record.definition, state))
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
}
