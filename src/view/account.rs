//! What a view's runs have saved or lost against rebuilding it. Savings pay for building state, and
//! losses end it, so one slow run changes nothing and a choice does not flap.

use serde::{Deserialize, Serialize};

use crate::source::{Look, Pattern};
use crate::store::Level;

/// After its first build, this many runs may build state that nothing has paid for yet.
const FREE_RUNS: u32 = 2;
/// A rebuild is timed again after this many runs, if the choice is close.
const REMEASURE_EVERY: u32 = 64;
/// Each run makes a bad time of maintaining count this much less, as it may have been bad luck.
const FORGIVENESS: f64 = 0.98;

/// Times are in milliseconds. Its JSON is stored, and only guides a choice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// What a rebuild took when the sources had that many rows.
    rebuild: f32,
    rows: u64,
    /// The run in which that was measured, unless it comes from a first build, whose caches are cold.
    measured_in: Option<u32>,
    balance: f32,
    /// How often its state was given up since that last paid well.
    failures: u32,
    /// How many runs did any work, the first build aside.
    pub runs: u32,
    /// About what share of its recent runs found no change.
    pub idle: f32,
    maintained: Option<Maintained>,
    /// For this many runs, a recompute is taken to change too many rows to be worth logging.
    pub overwrites: u32,
    sources: Vec<History>,
}

/// The last runs that took in a change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Maintained {
    ms: f32,
    share: f32,
    rebuild: f32,
    run: u32,
}

/// How one source has changed so far.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// How many changes in a row only added rows.
    pub appends: u32,
    pub was_rewritten: bool,
    /// What the last look at it took, and what was kept of it then.
    pub look: Option<(Level, f32)>,
}

impl Account {
    /// What a rebuild takes now. Beyond twice the size it is measured, and not scaled.
    pub fn rebuild(&self, rows: u64) -> f64 {
        f64::from(self.rebuild) * self.growth(rows).min(2.0)
    }

    fn growth(&self, rows: u64) -> f64 {
        rows.max(1) as f64 / self.rows.max(1) as f64
    }

    fn is_comparable(&self, rows: u64) -> bool {
        (0.5..2.0).contains(&self.growth(rows))
    }

    pub fn has_rebuild(&self) -> bool {
        self.rebuild > 0.0
    }

    /// Whether a rebuild has to be timed before maintaining, which took `ms`, can be judged.
    pub fn needs_measuring(&self, rows: u64, ms: f64) -> bool {
        let is_recent = self
            .measured_in
            .is_some_and(|run| self.runs < run + REMEASURE_EVERY);
        let share = ms / self.rebuild(rows);
        // A clear loss soon ends in a real rebuild, which is timed at no cost.
        share > 0.35 && !(self.is_comparable(rows) && (is_recent || share > 1.5))
    }

    pub fn note_first_build(&mut self, rows: u64, ms: f64) {
        (self.rebuild, self.rows, self.measured_in) = (ms as f32, rows, None);
    }

    pub fn note_rebuild(&mut self, rows: u64, ms: f64) {
        let known = self.rebuild(rows);
        // A busy machine only ever adds time, so a slow run counts for little.
        let ms = match self.has_rebuild() && self.is_comparable(rows) {
            true => ms.min(known + (ms.min(2.0 * known) - known) / 4.0),
            false => ms,
        };
        (self.rebuild, self.rows, self.measured_in) = (ms as f32, rows, Some(self.runs));
    }

    /// What maintaining took, if that says anything of a change to this `share` of a source.
    pub fn maintaining(&self, rows: u64, share: f64) -> Option<f64> {
        let last = self.maintained?;
        let is_alike =
            self.rebuild(rows) < 2.0 * f64::from(last.rebuild) && 4.0 * share >= last.share.into();
        is_alike.then(|| {
            f64::from(last.ms) * FORGIVENESS.powf(self.runs.saturating_sub(last.run).into())
        })
    }

    pub fn note_maintained(&mut self, rows: u64, share: f64, ms: f64) {
        let known = self.maintaining(rows, share).unwrap_or(ms);
        self.maintained = Some(Maintained {
            ms: ((known + ms) / 2.0) as f32,
            share: share as f32,
            rebuild: self.rebuild(rows) as f32,
            run: self.runs,
        });
    }

    pub fn history(&self, source: usize) -> History {
        self.sources.get(source).copied().unwrap_or_default()
    }

    pub fn note_looks(&mut self, looks: &[Look]) {
        self.sources.resize(looks.len(), History::default());
        for (history, Look { finding, .. }) in self.sources.iter_mut().zip(looks) {
            match finding.pattern {
                Pattern::Appended => history.appends += 1,
                Pattern::Rewritten => (history.appends, history.was_rewritten) = (0, true),
                Pattern::Idle | Pattern::Unknown => continue,
            }
            history.look = Some((finding.level, finding.ms as f32));
        }
    }

    /// What a run may take beyond a rebuild without counting as a loss.
    pub fn slack(rebuild: f64) -> f64 {
        0.1 * rebuild + 5.0
    }

    /// The most that savings are counted up to, so that they hide no long run of losses.
    fn most(rebuild: f64) -> f64 {
        1.5 * rebuild + 50.0
    }

    /// How much more can be lost before state is given up.
    pub fn reserve(&self, rebuild: f64) -> f64 {
        f64::from(self.balance) + 0.25 * rebuild + 15.0
    }

    pub fn has_free_run(&self) -> bool {
        self.runs < FREE_RUNS
    }

    /// Whether to spend that much more than a rebuild on state that is expected to pay.
    pub fn can_afford(&self, rebuild: f64, cost: f64) -> bool {
        let balance = f64::from(self.balance);
        match self.failures {
            0 => self.has_free_run() || cost <= balance + Self::most(rebuild),
            n => (cost + 0.5 * rebuild + 20.0) * 2f64.powi(n.min(10) as i32 - 1) <= balance,
        }
    }

    /// For a run with state, which saved `ms` against a rebuild or lost that.
    pub fn credit(&mut self, rebuild: f64, ms: f64) {
        let balance = f64::from(self.balance) + Self::slack(rebuild) + ms;
        if balance >= Self::most(rebuild) {
            self.failures = 0;
        }
        self.balance = balance.min(Self::most(rebuild)) as f32;
    }

    /// For a rebuild, on which state might have saved `ms`. That adds up to the price of a new try.
    pub fn save_up(&mut self, rebuild: f64, ms: f64) {
        self.balance = self.balance.max(0.0) + ms.max(Self::slack(rebuild)) as f32;
    }

    pub fn note_investment(&mut self) {
        self.balance = 0.0;
    }

    pub fn note_failure(&mut self) {
        self.failures += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of each run of a view whose rebuild takes 100 ms, and its state 80 more.
    fn play(maintain: impl Fn(u32) -> f64, runs: u32) -> Vec<f64> {
        let (mut account, mut has_state) = (Account::default(), false);
        account.note_first_build(1, 100.0);
        let run = |number| {
            let expected = account.maintaining(1, 0.0).unwrap_or(30.0);
            let ms = if has_state && account.reserve(100.0) >= 0.0 {
                account.note_maintained(1, 0.0, maintain(number));
                account.credit(100.0, 100.0 - maintain(number));
                maintain(number)
            } else if !has_state && expected < 90.0 && account.can_afford(100.0, 80.0) {
                account.note_investment();
                has_state = true;
                180.0
            } else {
                if std::mem::take(&mut has_state) {
                    account.note_failure();
                }
                account.save_up(100.0, 100.0 - expected);
                100.0
            };
            account.runs += 1;
            ms
        };
        (0..runs).map(run).collect()
    }

    #[test]
    fn no_ten_runs_cost_much_more_than_rebuilds() {
        for maintain in [10.0, 100.0, 120.0, 150.0, 200.0, 300.0] {
            let times = play(|_| maintain, 1000);
            let worst = times[2..]
                .windows(10)
                .map(|ten| ten.iter().sum::<f64>() / 10.0);
            assert!(worst.fold(0.0, f64::max) <= 135.0, "{maintain}");
        }
    }

    #[test]
    fn state_that_loses_is_tried_ever_more_seldom() {
        let tries = |times: &[f64]| times.iter().filter(|it| **it == 180.0).count();
        let times = play(|_| 200.0, 2000);
        assert!(tries(&times[..1000]) > tries(&times[1000..]) && tries(&times) < 15);
    }

    #[test]
    fn a_rebuild_is_timed_only_if_the_choice_is_close() {
        let mut account = Account::default();
        account.note_first_build(1_000, 100.0);
        let is_timed = [20.0, 90.0, 200.0].map(|ms| account.needs_measuring(1_000, ms));
        assert_eq!(is_timed, [false, true, false]);
        assert!(account.needs_measuring(9_000, 900.0));
    }

    #[test]
    fn the_time_of_a_rebuild_falls_at_once_and_rises_slowly() {
        let mut account = Account::default();
        account.note_first_build(1, 150.0);
        let estimates = [100.0, 900.0, 100.0].map(|ms| {
            account.note_rebuild(1, ms);
            account.rebuild(1)
        });
        assert_eq!(estimates, [100.0, 125.0, 100.0]);
    }

    #[test]
    fn one_slow_run_ends_nothing_for_good() {
        let after_savings = play(|run| if run == 9 { 250.0 } else { 20.0 }, 20);
        assert!(after_savings[10..].iter().all(|it| *it == 20.0));
        let at_once = play(|run| if run == 1 { 250.0 } else { 20.0 }, 100);
        assert_eq!(at_once.last(), Some(&20.0));
    }
}
