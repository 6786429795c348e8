//! Where a write's time goes. Each lap starts where the last one ended, so they add up.

use std::fmt;
use std::time::{Duration, Instant};

use super::call::Session;
use super::state::Lap;
use crate::ffi::lock;

/// A shorter piece of routine work is counted with whatever follows it.
const WORTH_A_LINE: Duration = Duration::from_micros(300);
const REMEMBERED_COMMITS: usize = 64;

impl Session {
    /// Ends the lap in progress, which did `what`.
    pub fn lap(&self, what: impl Into<String>, rows: Option<u64>) -> Lap {
        let mut profile = self.profile.borrow_mut();
        let started = std::mem::replace(&mut profile.since, Instant::now());
        let lap = Lap {
            what: what.into(),
            rows,
            micros: (profile.since - started).as_micros() as u64,
        };
        profile.laps.push(lap.clone());
        lap
    }

    /// [`Self::lap`] for routine work, which often takes no time.
    pub fn lap_if_long(&self, what: impl fmt::Display) {
        if self.profile.borrow().since.elapsed() >= WORTH_A_LINE {
            self.lap(what.to_string(), None);
        }
    }

    /// Ends a run, and returns the laps since the one before.
    pub fn take_laps(&self) -> Vec<Lap> {
        self.lap("the rest", None);
        std::mem::take(&mut self.profile.borrow_mut().laps)
    }

    /// Call it once the runs that `key` stands for have committed. A transaction cannot store the
    /// time of its own commit, so only this process knows it.
    pub fn remember_commit(&self, key: String) {
        let lap = self.lap("check and commit the whole call", None);
        let mut commits = lock(&self.instance.commits);
        commits.truncate(REMEMBERED_COMMITS);
        commits.push_front((key, lap));
    }

    pub fn commit_of(&self, key: &str) -> Option<Lap> {
        let commits = lock(&self.instance.commits);
        let found = commits.iter().find(|(known, _)| known == key);
        found.map(|(_, lap)| lap.clone())
    }
}
