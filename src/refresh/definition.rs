//! What a view's record keeps between runs. Its JSON is part of the stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, bail};
use crate::query::ir::Source;
use crate::query::{Goal, Plan};
use crate::session::Settings;
use crate::sql::list;
use crate::store::{Mode, Trickle};

/// Raise it when the same layout comes to mean something else. Views then rebuild their state.
const STATE_VERSION: u32 = 1;
const DEFAULT_SHARE: f64 = 0.3;

/// The `strategy` argument.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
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
    pub strategy: Policy,
    pub p: Threshold,
    pub fail_on_conflict: bool,
    pub log_drops: bool,
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub query: String,
    pub options: Options,
    /// With every database named.
    pub settings: Settings,
}

impl Definition {
    pub fn of(view: &Trickle) -> Result<Self> {
        let (query, state) = State::of(view)?;
        Ok(Self {
            query: query.into(),
            options: state.options,
            settings: state.settings.absolute(&view.database),
        })
    }

    pub fn goal(&self) -> Goal {
        match (self.options.strategy, self.options.mode) {
            (Policy::Full, _) => Goal::Recompute,
            (_, Mode::Merge) => Goal::Mirror,
            (_, Mode::Append) => Goal::Feed,
        }
    }

    /// The key that was given, or else the one that the query implies.
    pub fn key<'a>(&'a self, plan: &'a Plan) -> &'a [String] {
        if self.options.pk.is_empty() {
            &plan.key
        } else {
            &self.options.pk
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub options: Options,
    pub settings: Settings,
    pub signature: Signature,
    /// One for each source that is not a Trickle.
    pub fingerprints: Vec<String>,
}

impl State {
    /// A view's query and state.
    pub fn of(view: &Trickle) -> Result<(&str, Self)> {
        let Some(record) = &view.view else {
            bail!("it is {}, not a view", view.kind());
        };
        let state = Self::deserialize(&record.state)
            .map_err(|error| Error::new(format!("its stored definition is damaged: {error}")))?;
        Ok((&record.definition, state))
    }
}

/// Digests of all that the stored rows and stages depend on, besides the query and the data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    definitions: String,
    shapes: String,
    layout: String,
}

pub fn digest(text: &str) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}

impl Signature {
    pub fn of(plan: &Plan) -> Self {
        Self {
            definitions: digest(&plan.assumptions.definitions().to_string()),
            shapes: digest(&plan.assumptions.shapes().to_string()),
            layout: digest(&format!("{STATE_VERSION} {}", plan.layout())),
        }
    }

    /// What differs from `before`, as a reason to recompute.
    pub fn change_from(&self, before: &Self) -> Option<&'static str> {
        let parts = [
            (
                self.definitions == before.definitions,
                "an SQL view or macro in its definition changed",
            ),
            (
                self.shapes == before.shapes,
                "the schema of a source changed",
            ),
            (
                self.layout == before.layout,
                "its state had to be built afresh",
            ),
        ];
        parts
            .into_iter()
            .find(|(same, _)| !same)
            .map(|(_, reason)| reason)
    }
}
