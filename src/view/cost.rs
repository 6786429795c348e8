//! Estimates what it takes to maintain each part of a view, and to recompute it. The parts are
//! its stages and then its last step. The first build gives the scale, and later runs correct it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::account::Account;
use crate::ir::Rel;
use crate::physical::Plan;
use crate::store::ViewRecord;

/// While its sources have fewer rows, a view keeps all that it needs to be maintained. On those, a
/// time says more of the machine than of the view.
pub const WORTH_ESTIMATING: u64 = 250_000;
/// Another way is taken only if it saves this much, and a third.
const WORTH_SAVING_MS: f64 = 100.0;
/// What writing one value takes.
pub const VALUE_MS: f64 = 15e-6;
/// A smaller share tells what any change costs, and a larger one what more change does.
const SMALL_SHARE: f64 = 0.02;

/// A stage loses its table after it, and all that reads it, were recomputed in this many runs in a row.
const MANY_RECOMPUTES: u32 = 3;

pub fn saves(from: f64, to: f64) -> bool {
    from - to >= WORTH_SAVING_MS && to <= from * 2.0 / 3.0
}

/// Its JSON is part of the stored format. Any other is taken for none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Costs {
    /// How many rows the sources had when the parts were built. Every figure is for that size.
    pub input_rows: u64,
    parts: Vec<Part>,
    #[serde(default)]
    pub account: Account,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Part {
    rows: u64,
    /// The time of its first build, and how much of that went to writing.
    built: f32,
    written: f32,
    /// What recomputing it took, over what was estimated.
    correction: Option<f32>,
    /// By the source that had changed most.
    maintained: BTreeMap<usize, Line>,
    /// In how many runs in a row it was recomputed, while the view was maintained.
    #[serde(default)]
    recomputes: u32,
}

/// A time that grows with the share of rows changed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Line {
    least: f32,
    slope: f32,
}

/// What one step of a part cost.
pub struct StepTime {
    pub part: usize,
    pub rows: Option<u64>,
    pub micros: u64,
}

/// One run: the share of each source that changed, and how many rows they all have.
pub struct Run<'a> {
    pub plan: &'a Plan,
    pub shares: &'a [f64],
    pub input_rows: u64,
    pub is_logged: bool,
}

/// In milliseconds.
#[derive(Clone, Copy)]
pub struct Estimate {
    /// None if no change reaches the part.
    pub maintain: Option<f64>,
    pub recompute: f64,
}

impl Run<'_> {
    fn rel(&self, part: usize) -> &Rel {
        let stage = self.plan.stages.get(part);
        stage.map_or(&self.plan.root, |it| &it.rel)
    }

    fn is_view(&self, part: usize) -> bool {
        let stage = self.plan.stages.get(part);
        stage.is_none_or(|it| it.state.is_in_view)
    }

    /// The source of a part that changed most, and its share.
    fn change(&self, part: usize) -> Option<(usize, f64)> {
        let graph = self.rel(part).graph();
        let sources = graph.iter().flat_map(|rel| rel.op.sources());
        let shares = sources.map(|source| (source.0, self.shares[source.0].min(1.0)));
        shares
            .filter(|(_, share)| *share > 0.0)
            .max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// The time of a part's steps, and the rows of the last; none if it had no step.
    fn measured(&self, part: usize, steps: &[StepTime]) -> Option<(f64, u64)> {
        let own = steps.iter().filter(|step| step.part == part);
        let times = own.map(|step| (step.micros as f64 / 1e3, step.rows.unwrap_or(0)));
        times.reduce(|(ms, _), (more, rows)| (ms + more, rows))
    }
}

impl Part {
    /// A changed row is computed with both signs, found, deleted and inserted, and then logged twice.
    fn line(&self, source: usize, is_logged: bool) -> Line {
        self.maintained.get(&source).copied().unwrap_or(Line {
            least: 0.1 * self.built,
            slope: 3.0 * self.built + if is_logged { 9.0 } else { 5.0 } * self.written,
        })
    }

    /// A recompute is compared with the stored rows, and then writes what differs as any change is.
    fn recompute(&self, share: f64, is_compared: bool) -> f64 {
        let diff = f64::from(self.written) * (0.6 + 3.5 * share);
        f64::from(self.built) + if is_compared { diff } else { 0.0 }
    }
}

impl Costs {
    pub fn of(record: &ViewRecord) -> Self {
        Self::deserialize(&record.costs).unwrap_or_default()
    }

    /// Starts afresh from a run that built every part into a new table.
    pub fn take_build(&mut self, run: &Run, steps: &[StepTime]) {
        let part = |at: usize| {
            let (ms, rows) = run.measured(at, steps).unwrap_or_default();
            let width = match run.is_view(at) {
                true => run.plan.columns.len(),
                false => run.rel(at).columns.len(),
            };
            Part {
                rows,
                built: ms as f32,
                written: ms.min(rows as f64 * width as f64 * VALUE_MS) as f32,
                ..Part::default()
            }
        };
        self.input_rows = run.input_rows;
        self.parts = (0..=run.plan.stages.len()).map(part).collect();
    }

    /// What building every part takes, if that was measured.
    pub fn build(&self, plan: &Plan, input_rows: u64) -> Option<f64> {
        self.fits(plan, input_rows)
            .then(|| self.built() * self.growth(input_rows))
    }

    fn built(&self) -> f64 {
        self.parts.iter().map(|it| f64::from(it.built)).sum()
    }

    /// What the query takes as it is written, with the writing of its result.
    pub fn rebuild(&self, input_rows: u64) -> f64 {
        match self.account.has_rebuild() {
            true => self.account.rebuild(input_rows),
            false => self.built(),
        }
    }

    /// Takes in a run that maintained the view, but for the parts `recomputed`.
    pub fn note_recomputed(&mut self, recomputed: &BTreeSet<usize>, stateless: &BTreeSet<usize>) {
        for (at, part) in self.parts.iter_mut().enumerate() {
            if recomputed.contains(&at) {
                part.recomputes += 1;
            } else if stateless.is_empty() || recomputed.last() > Some(&at) {
                part.recomputes = 0;
            }
        }
    }

    /// The stages whose tables are of no use, as nothing has taken their changes for a while.
    pub fn stateless(&self, plan: &Plan) -> BTreeSet<usize> {
        let is_recomputed = |at: usize| {
            self.parts
                .get(at)
                .is_some_and(|it| it.recomputes >= MANY_RECOMPUTES)
        };
        let reads = |reader: usize, at: usize| {
            let tree = plan.tree_of(reader).tree();
            tree.iter()
                .any(|it| plan.stage_of(it).is_some_and(|stage| stage.id.0 == at))
        };
        let is_useless = |at: &usize| {
            let mut readers = (at + 1..=plan.stages.len()).filter(|it| reads(*it, *at));
            is_recomputed(*at) && plan.can_inline(*at) && readers.all(is_recomputed)
        };
        (0..plan.stages.len()).filter(is_useless).collect()
    }

    /// A line for each time that is known.
    pub fn described(&self, plan: &Plan, input_rows: u64) -> Vec<String> {
        let looks = (0..plan.symbols.sources.len()).flat_map(|at| self.account.history(at).look);
        let finding = looks
            .map(|(_, ms)| f64::from(ms))
            .reduce(|a, b| a + b)
            .filter(|ms| *ms > 0.0);
        let times = [
            ("A rebuild", Some(self.rebuild(input_rows))),
            (
                "Building the state and the view",
                self.build(plan, input_rows),
            ),
            ("Finding the changes to the sources", finding),
            (
                "Maintaining the view",
                self.account.maintaining(input_rows, 1.0),
            ),
        ];
        let line = |(what, ms): (&str, Option<f64>)| Some(format!("{what}: {:.0} ms", ms?));
        times.into_iter().filter_map(line).collect()
    }

    fn growth(&self, input_rows: u64) -> f64 {
        input_rows.max(1) as f64 / self.input_rows.max(1) as f64
    }

    /// Whether it was measured on data of about this size.
    pub fn fits(&self, plan: &Plan, input_rows: u64) -> bool {
        self.parts.len() == plan.stages.len() + 1 && (0.1..10.0).contains(&self.growth(input_rows))
    }

    /// About how many rows each stage has, at most.
    pub fn stage_rows(&self, plan: &Plan, input_rows: u64) -> Vec<u64> {
        let rows = |at: usize| match self.fits(plan, input_rows) {
            true => (self.parts[at].rows as f64 * self.growth(input_rows)) as u64,
            false => input_rows,
        };
        (0..plan.stages.len()).map(rows).collect()
    }

    /// One for each part, if it [`Self::fits`].
    pub fn estimates(&self, run: &Run) -> Vec<Estimate> {
        let growth = self.growth(run.input_rows);
        let estimate = |(at, part): (usize, &Part)| {
            let (change, is_compared) = (run.change(at), run.is_logged || !run.is_view(at));
            let maintain = change.map(|(source, share)| {
                let line = part.line(source, run.is_logged && run.is_view(at));
                growth * (f64::from(line.least) + f64::from(line.slope) * share)
            });
            let recompute = part.recompute(change.map_or(0.0, |it| it.1), is_compared);
            Estimate {
                maintain,
                recompute: growth * recompute * f64::from(part.correction.unwrap_or(1.0)),
            }
        };
        self.parts.iter().enumerate().map(estimate).collect()
    }

    /// Takes in a run in which the parts that `is_recomputed` were, and the others were maintained.
    pub fn learn(&mut self, run: &Run, steps: &[StepTime], is_recomputed: impl Fn(usize) -> bool) {
        let growth = self.growth(run.input_rows);
        // One run may be slow for reasons of its own.
        let blend = |old: f32, new: f64| (old + (new as f32).min(3.0 * old + 10.0)) / 2.0;
        for (at, part) in self.parts.iter_mut().enumerate() {
            let Some((ms, _)) = run.measured(at, steps) else {
                continue;
            };
            let (ms, change) = (ms / growth, run.change(at));
            if is_recomputed(at) {
                let is_compared = run.is_logged || !run.is_view(at);
                let expected = part.recompute(change.map_or(0.0, |it| it.1), is_compared);
                let ratio = ms / expected.max(1.0);
                let last = part.correction.map_or(ratio, f64::from);
                part.correction = Some(((last + ratio) / 2.0) as f32);
            } else if let Some((source, share)) = change {
                let mut line = part.line(source, run.is_logged && run.is_view(at));
                let (least, slope) = (f64::from(line.least), f64::from(line.slope));
                match share < SMALL_SHARE {
                    true => line.least = blend(line.least, (ms - slope * share).max(0.0)),
                    false => line.slope = blend(line.slope, (ms - least).max(0.0) / share),
                }
                part.maintained.insert(source, line);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Symbols;
    use crate::ir::fixture::scan;
    use crate::physical::tests::planned;

    fn step(ms: u64) -> [StepTime; 1] {
        [StepTime {
            part: 0,
            rows: Some(1_000),
            micros: ms * 1_000,
        }]
    }

    #[test]
    fn runs_that_are_cheaper_than_estimated_turn_the_choice() {
        let symbols = &mut Symbols::default();
        let (t, columns) = scan(symbols, "t");
        let run = Run {
            plan: &planned(symbols, &t, &columns),
            shares: &[0.6],
            input_rows: 1_000_000,
            is_logged: true,
        };
        let mut costs = Costs::default();
        costs.take_build(&run, &step(1_000));
        let times = |costs: &Costs| {
            let estimate = costs.estimates(&run)[0];
            (estimate.maintain.unwrap(), estimate.recompute)
        };
        let (maintain, recompute) = times(&costs);
        assert!(saves(maintain, recompute));
        (0..3).for_each(|_| costs.learn(&run, &step(200), |_| false));
        let (maintain, recompute) = times(&costs);
        assert!(saves(recompute, maintain));
    }

    #[test]
    fn a_saving_must_be_both_long_and_large() {
        assert!(saves(300.0, 200.0) && !saves(90.0, 1.0) && !saves(1_000.0, 700.0));
    }
}
