//! Chooses what a large view keeps: how much of each source, and whether any state at all.

use super::account::Account;
use super::choice::Choice;
use super::cost::{Costs, VALUE_MS, saves};
use crate::delta::Work;
use crate::ir::{Op, Pace, SourceId};
use crate::optimize::can_divide;
use crate::physical::Plan;
use crate::source::{Kind, Look, Observation, Pattern, Status, is_worth_mirroring};
use crate::store::{Level, digest_ns, sealing_ns};

/// A smaller source beside a large one is mirrored before it is seen to need that.
const FEW_ROWS: u64 = 100_000;
/// After this many changes that only added rows, one that does more is taken for an exception.
const MANY_APPENDS: u32 = 8;
/// Sources are watched for one run in this many, to see whether they are often idle.
const WATCH_EVERY: u32 = 16;
/// For that, and after a first build, a look at them may take this share of a rebuild.
const WORTH_A_LOOK: f64 = 0.6;
/// State is built if a run is expected to take this share of a rebuild. Most take more than expected.
const WORTH_STATE: f64 = 0.65;
/// The same for a view that has settled on rebuilding. The gap keeps a few slow runs from turning it.
const WORTH_STATE_LATER: f64 = 0.45;
/// What two threads take to copy a value to a mirror, and to compare a row with it, in nanoseconds.
const COPY_NS: f64 = 25.0;
const COMPARE_NS: f64 = 150.0;
/// What copying a table takes, and finding scattered changes with the copy, in passes for its digests.
const COPY_PASSES: f64 = 8.0;
const COMPARE_PASSES: f64 = 3.0;
/// What the statements of a look at a source, a mirror and a stage take, in milliseconds.
const LOOK_MS: f64 = 3.0;
const MIRROR_MS: f64 = 8.0;
const STAGE_MS: f64 = 7.0;

pub struct Keeping {
    pub levels: Vec<Level>,
    pub keeps_state: bool,
    /// Whether it spends on state or a source what later runs are to save.
    pub is_investment: bool,
    /// What finding the changes and maintaining the view would take.
    pub expected: f64,
}

/// The facts of one run, with times in milliseconds.
pub struct Keeper<'a> {
    pub plan: &'a Plan,
    pub costs: &'a Costs,
    pub observed: &'a Observation,
    pub threads: u64,
    /// How many rows the view has, if it keeps a history.
    pub logged_rows: u64,
}

/// Whether every refresh recomputes it, whatever its sources do.
pub fn is_always_recomputed(plan: &Plan) -> bool {
    let never_rests = |it: crate::ir::Obstacle| it.volatile || it.pace == Some(Pace::Continuous);
    plan.is_recomputed_whole() && plan.obstacles().any(never_rests)
}

/// Whether building its stages is sure to take little more than running its query.
pub fn is_cheap_to_build(plan: &Plan) -> bool {
    let is_shown_whole = plan
        .root
        .tree()
        .iter()
        .all(|it| matches!(it.op, Op::Map(_) | Op::Accumulate { .. }));
    !plan.has_state_tables() || (plan.stages.len() == 1 && is_shown_whole)
}

/// The most rows that are worth comparing with a mirror, for a view whose rebuild takes that long.
pub fn compare_limit(rebuild: f64, threads: u64) -> u64 {
    (1e6 * (rebuild + 50.0) / COMPARE_NS * threads as f64 / 2.0) as u64
}

impl Keeper<'_> {
    fn account(&self) -> &Account {
        &self.costs.account
    }

    pub fn rebuild(&self) -> f64 {
        self.costs.rebuild(self.observed.rows())
    }

    /// What building its stages takes beyond a rebuild.
    pub fn state_cost(&self) -> f64 {
        let rebuild = self.rebuild();
        match (
            self.costs.build(self.plan, self.observed.rows()),
            self.plan.has_state_tables(),
        ) {
            (Some(built), true) => (built - rebuild).max(0.0),
            (Some(built), false) if built > 2.0 * rebuild => built - rebuild,
            (None, true) => 0.5 * rebuild,
            (_, false) => 0.0,
        }
    }

    fn look(&self, at: usize) -> &Look {
        &self.observed.looks[at]
    }

    fn outside(&self) -> impl Iterator<Item = usize> {
        (0..self.observed.looks.len()).filter(|at| self.look(*at).finding.kind != Kind::Free)
    }

    /// The time of work on all its rows, for which two threads take `ns` each.
    fn pass_over(&self, at: usize, ns: f64) -> f64 {
        let rows = self.look(at).record.rows;
        let threads = self.threads.min(rows / 100_000).max(1);
        rows as f64 * ns * 2.0 / threads as f64 / 1e6
    }

    /// What the last look that found a change took, if that was or was not with a mirror.
    fn measured_look(&self, at: usize, is_mirror: bool) -> Option<f64> {
        let finding = &self.look(at).finding;
        let has_looked = finding.level != Level::Nothing
            && matches!(finding.pattern, Pattern::Appended | Pattern::Rewritten);
        let (level, ms) = has_looked
            .then_some((finding.level, finding.ms as f32))
            .or(self.account().history(at).look)?;
        ((level == Level::Mirror) == is_mirror).then_some(ms.into())
    }

    /// What the digests of a large table took. Unlike its types, that shows how wide its rows are.
    fn digest_time(&self, at: usize) -> Option<f64> {
        let look = self.look(at);
        let is_large = look.finding.kind == Kind::Table && look.record.rows >= FEW_ROWS;
        let ms = self.measured_look(at, false).filter(|_| is_large)?;
        Some((ms - LOOK_MS).max(0.0))
    }

    /// What finding its change takes at a level.
    pub fn find_cost(&self, at: usize, level: Level) -> f64 {
        let (
            read,
            Look {
                record, finding, ..
            },
        ) = (self.plan.columns_read(SourceId(at)), self.look(at));
        let sealing = sealing_ns(&self.plan.symbols.sources[at].columns, &read, record.rows);
        let scan = self.pass_over(at, digest_ns(&read) + sealing.unwrap_or(0.0));
        let is_mirror = level == Level::Mirror;
        let look = match finding.kind {
            _ if level == Level::Nothing => return 0.0,
            _ if let Some(ms) = self.measured_look(at, is_mirror) => return ms,
            Kind::Free => return 0.0,
            Kind::Table if is_mirror && let Some(ms) = self.digest_time(at) => COMPARE_PASSES * ms,
            Kind::Table => scan,
            Kind::Files => 0.0,
            // It may be most of what a rebuild does.
            Kind::Other => scan.max(0.4 * self.rebuild()),
        };
        look + if is_mirror { MIRROR_MS } else { LOOK_MS }
    }

    fn copy_cost(&self, at: usize) -> f64 {
        let columns = self.plan.columns_read(SourceId(at)).len() + 1;
        let measured = self.digest_time(at).map_or(0.0, |ms| COPY_PASSES * ms);
        MIRROR_MS + self.pass_over(at, COPY_NS * columns as f64).max(measured)
    }

    fn can_mirror(&self, at: usize) -> bool {
        is_worth_mirroring(self.plan, &self.plan.symbols.sources[at])
            && self.copy_cost(at) <= 3.0 * self.rebuild() + 50.0
    }

    /// Whether its old rows are gone, and some stage that reads it has to be recomputed for that.
    fn is_lost(&self, at: usize) -> bool {
        let (plan, source) = (self.plan, SourceId(at));
        let Status::Rewritten(rewrite) = &self.look(at).status else {
            return self.look(at).finding.level != Level::Mirror
                && self.pattern(at) == Pattern::Rewritten;
        };
        let shows = |part, name| plan.column_showing(part, source, name).is_some();
        let mut readers = (0..=plan.stages.len()).filter(|part| plan.tree_of(*part).scans(source));
        readers.any(|part| !rewrite.parts.iter().any(|(name, _)| shows(part, name)))
    }

    /// How it changed, or else how it did when that was last seen.
    fn pattern(&self, at: usize) -> Pattern {
        let (history, finding) = (self.account().history(at), &self.look(at).finding);
        match finding.level {
            Level::Nothing if history.was_rewritten && history.appends == 0 => Pattern::Rewritten,
            _ => finding.pattern,
        }
    }

    /// The least that lets the view take in changes like the one that it has seen.
    fn level_to_maintain(&self, at: usize) -> Level {
        let (look, history) = (self.look(at), self.account().history(at));
        let (kind, level, is_small) = (
            look.finding.kind,
            look.record.level,
            look.record.rows < FEW_ROWS,
        );
        let divides =
            |it: &crate::physical::Stage| can_divide(&it.rel, SourceId(at), &self.plan.symbols);
        let is_clustered = matches!(&look.status, Status::Rewritten(it) if !it.parts.is_empty());
        let has_only_grown = look.finding.pattern == Pattern::Appended
            && (!history.was_rewritten || history.appends >= 4 * MANY_APPENDS);
        match level {
            _ if kind == Kind::Free => level,
            Level::Mirror if kind != Kind::Other && has_only_grown && !is_small => Level::Digests,
            Level::Mirror => level,
            _ if kind == Kind::Other && self.can_mirror(at) => Level::Mirror,
            Level::Nothing if !self.is_lost(at) => Level::Digests,
            _ if !self.is_lost(at) || (history.appends >= MANY_APPENDS && !is_small) => level,
            Level::Digests if is_clustered && !is_small && self.plan.stages.iter().any(divides) => {
                Level::Partials
            }
            _ if self.can_mirror(at) => Level::Mirror,
            Level::Nothing => Level::Digests,
            _ => level,
        }
    }

    /// Mirrors the small tables beside a large source, whose first update would cost a rebuild.
    fn mirror_small_tables(&self, levels: &mut [Level]) {
        let mut budget = 0.25 * self.rebuild();
        for at in self.outside() {
            let (look, cost) = (self.look(at), self.copy_cost(at));
            let is_small = look.record.rows < FEW_ROWS.min(self.observed.rows() / 10);
            if is_small && look.finding.kind == Kind::Table && cost <= budget && self.can_mirror(at)
            {
                (levels[at], budget) = (Level::Mirror, budget - cost);
            }
        }
    }

    /// What is kept for a view with no state: enough to skip an idle run, if that pays.
    /// A look may take the share `worth` of a rebuild.
    fn levels_to_skip(&self, worth: f64) -> Vec<Level> {
        let rebuild = self.rebuild();
        let is_files = |at: usize| self.look(at).finding.kind == Kind::Files;
        let scanned = self.outside().filter(|at| !is_files(*at));
        let cost: f64 = scanned.map(|at| self.find_cost(at, Level::Digests)).sum();
        let pays = cost <= (worth * rebuild).max(Account::slack(rebuild) + LOOK_MS);
        let is_watched = pays && !is_always_recomputed(self.plan);
        let level = |at| match is_watched || is_files(at) {
            true => Level::Digests,
            false => Level::Nothing,
        };
        (0..self.observed.looks.len()).map(level).collect()
    }

    /// For a first build that has been timed.
    pub fn levels_after_first_build(&self, has_state: bool) -> Vec<Level> {
        let mut levels = self.levels_to_skip(WORTH_A_LOOK);
        if has_state && self.outside().all(|at| levels[at] != Level::Nothing) {
            self.mirror_small_tables(&mut levels);
        }
        // Only a table can be read again with the same rows as the build has seen.
        for at in self
            .outside()
            .filter(|at| self.look(*at).finding.kind != Kind::Table)
        {
            levels[at] = self.look(at).record.level;
        }
        levels
    }

    /// What taking in a change to that `share` of a source takes, once the change is found.
    pub fn maintain_cost(&self, share: f64) -> f64 {
        let (plan, rebuild) = (self.plan, self.rebuild());
        let is_daily = plan.obstacles().all(|it| it.pace == Some(Pace::Daily));
        // An input that is read twice has its change joined twice.
        let steps = 0.6 * (plan.stages.len() + 1) as f64 + 0.4 * plan.reads() as f64;
        match self.account().maintaining(self.observed.rows(), share) {
            _ if plan.is_recomputed_whole() && !is_daily => rebuild,
            Some(measured) => measured.max(3.0 * share * rebuild),
            None => STAGE_MS * steps + rebuild * (0.1 + 3.0 * share),
        }
    }

    /// `choice` is the work for a view that goes on as it is.
    pub fn decide(&self, choice: &Choice, has_state: bool) -> Keeping {
        let (rebuild, account) = (self.rebuild(), self.account());
        let present = Vec::from_iter(self.observed.looks.iter().map(|it| it.record.level));
        let has_state = has_state && self.outside().all(|at| present[at] != Level::Nothing);
        let mut levels = Vec::from_iter((0..present.len()).map(|at| self.level_to_maintain(at)));
        if !has_state {
            self.mirror_small_tables(&mut levels);
        }
        let is_hopeless = |(at, look): (usize, &Look)| match look.status {
            Status::Severed(_) | Status::Altered(_) => true,
            Status::Replaced(_) if look.finding.kind == Kind::Free => true,
            _ => (levels[at] == present[at] || levels[at] == Level::Digests) && self.is_lost(at),
        };
        let is_hopeless = self.observed.looks.iter().enumerate().any(is_hopeless);
        let maintain = match is_hopeless {
            true => rebuild,
            false => self.maintain_cost(choice.largest_share()),
        };
        let expected = maintain
            + self
                .outside()
                .map(|at| self.find_cost(at, levels[at]))
                .sum::<f64>();

        let is_maintained = has_state && matches!(choice.work, Some(Work::Maintain(_)));
        let state = if is_maintained {
            0.0
        } else {
            self.state_cost()
        };
        let rise = |at: usize| match (present[at], levels[at]) {
            (old, new) if old == new || old == Level::Mirror => 0.0,
            (_, Level::Mirror) => self.copy_cost(at),
            (_, Level::Partials) => self.state_cost() - state + STAGE_MS,
            (_, new) => self.find_cost(at, new),
        };
        let rise: f64 = self.outside().map(rise).sum();
        // With no source to look at and little to build, a try that fails loses next to nothing.
        let is_safe = self.outside().next().is_none() && is_cheap_to_build(self.plan);
        let worth = match is_safe && !is_hopeless && !self.plan.is_recomputed_whole() {
            true => rebuild + Account::slack(rebuild),
            false if has_state || account.has_free_run() => WORTH_STATE * rebuild,
            false => WORTH_STATE_LATER * rebuild,
        };
        let is_investment = (!has_state || rise > 0.0)
            && expected < worth
            && account.can_afford(rebuild, state + rise);
        let history = self.history_cost(choice.largest_share().min(1.0) * self.logged_rows as f64);
        let goes_on = has_state
            && account.reserve(rebuild) >= state
            && !choice
                .estimate
                .is_some_and(|it| is_maintained && saves(it, rebuild + history));
        Keeping {
            levels: match (is_investment, goes_on) {
                (false, false) if (account.runs + 1).is_multiple_of(WATCH_EVERY) => {
                    self.levels_to_skip(WORTH_A_LOOK)
                }
                (false, false) => self.levels_to_skip(account.idle.into()),
                (false, true) if rise > 0.0 => present,
                _ => levels,
            },
            keeps_state: is_investment || goes_on,
            is_investment,
            expected,
        }
    }

    /// What a rebuild takes in addition for the history of that many changed rows.
    pub fn history_cost(&self, rows: f64) -> f64 {
        3.5 * VALUE_MS * rows * self.plan.columns.len() as f64
    }
}
