//! Lets a test say what views keep, by the environment variable `DUCKSTRING_KEEP`.
//!
//! `digests,mirror;1` gives the sources those levels in turn, and leaves the last stage without
//! state. With `none` after the semicolon, the query is run as it is written.

use std::collections::BTreeSet;

use serde_json::json;

use crate::physical::Plan;
use crate::store::Level;

pub struct Forced {
    levels: Vec<Level>,
    /// How many stages keep no state, unless nothing does.
    stateless: Option<usize>,
}

impl Forced {
    pub fn of_environment() -> Option<Self> {
        let text = std::env::var("DUCKSTRING_KEEP").ok()?;
        let (levels, state) = text.split_once(';')?;
        Some(Self {
            levels: serde_json::from_value(json!(Vec::from_iter(levels.split(',')))).ok()?,
            stateless: state.parse().ok(),
        })
    }

    pub fn level(&self, source: usize) -> Level {
        self.levels[source % self.levels.len()]
    }

    pub fn keeps_state(&self) -> bool {
        self.stateless.is_some()
    }

    pub fn stateless(&self, plan: &Plan) -> BTreeSet<usize> {
        let last = (0..plan.stages.len())
            .rev()
            .filter(|at| plan.can_inline(*at));
        last.take(self.stateless.unwrap_or(0)).collect()
    }
}
