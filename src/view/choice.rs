//! Chooses the work of a view's run.

use super::compile::Compiled;
use super::cost::{Costs, Run, WORTH_ESTIMATING};
use super::definition::{Definition, StrategyOption};

use super::weigh::{Way, weigh};
use crate::collection::Change;
use crate::delta::{Changes, CheckedKeys, Hints, Rewrite, Work};
use crate::error::Result;
use crate::ir::SourceId;
use crate::source::{Observation, Status};
use crate::sql::{WEIGHT, large};
use crate::store::{Catalogs, Health, Mode, Trickle, lost_signs};

/// What a source is taken to have changed by, if its old rows are gone.
const UNKNOWN_SHARE: f64 = 0.01;
/// Upkeep is done in one run of this many.
const UPKEEP_EVERY: u64 = 8;

#[derive(Default)]
pub struct Choice {
    /// None to skip the run.
    pub work: Option<Work>,
    /// Why everything is computed, or why not. None is given for a first run.
    pub reason: Option<String>,
    pub hints: Hints,
    /// The share of each source that has changed, if all are known.
    pub shares: Option<Vec<f64>>,
    /// How many milliseconds maintaining it takes.
    pub estimate: Option<f64>,
    /// Whether a source has changed by more than the share `p`.
    pub is_large: bool,
    /// Whether nothing that was stored can be relied on.
    pub is_void: bool,
}

impl Choice {
    pub fn whole(work: Work, reason: String) -> Self {
        Self {
            work: Some(work),
            reason: Some(reason),
            ..Self::default()
        }
    }

    /// Goes over to building every stage, as the plan has changed.
    pub fn create(&mut self) {
        let is_maintained = matches!(self.work.replace(Work::Create), Some(Work::Maintain(_)));
        if is_maintained {
            self.reason = Some("its state had to be built afresh".into());
        }
        self.hints = Hints::default();
    }

    pub fn largest_share(&self) -> f64 {
        self.shares.iter().flatten().copied().fold(0.0, f64::max)
    }
}

/// A view as its last run left it, against its definition and sources as they stand.
pub struct Situation<'a> {
    catalogs: &'a Catalogs<'a>,
    definition: &'a Definition,
    compiled: &'a Compiled,
    last: Option<(&'a Trickle, Definition)>,
    pub observed: Observation,
    pub costs: Costs,
}

impl<'a> Situation<'a> {
    /// `view` is the record of the last run, if there was one.
    pub fn new(
        catalogs: &'a Catalogs,
        definition: &'a Definition,
        compiled: &'a Compiled,
        view: Option<&'a Trickle>,
        observed: Observation,
        costs: Costs,
    ) -> Result<Self> {
        let last = view.zip(view.map(Definition::of).transpose()?);
        Ok(Self {
            catalogs,
            definition,
            compiled,
            last,
            observed,
            costs,
        })
    }

    pub fn last_definition(&self) -> Option<&Definition> {
        self.last.as_ref().map(|it| &it.1)
    }

    pub fn has_state(&self) -> bool {
        self.last_definition().is_some_and(|it| !it.is_rebuilt)
    }

    /// The work for a view that is to have state.
    pub fn choose(&self, strategy: StrategyOption) -> Result<Choice> {
        let mut choice = self.choose_as_if_with_state(strategy)?;
        if choice.work.is_some() && !self.has_state() {
            choice.work = Some(Work::Create);
        }
        Ok(choice)
    }

    fn choose_as_if_with_state(&self, strategy: StrategyOption) -> Result<Choice> {
        let (plan, void) = (&self.compiled.plan, self.why_state_is_void()?);
        if self.last.is_none() || void.is_some() {
            return Ok(Choice {
                work: Some(Work::Create),
                reason: void,
                is_void: true,
                ..Choice::default()
            });
        }
        if strategy == StrategyOption::Full {
            return Ok(Choice::whole(Work::Refill, "strategy is 'full'".into()));
        }
        let switches_on_size = strategy == StrategyOption::Auto && !plan.is_recomputed_whole();
        let (mut changes, mut too_large, mut changed_rows) = (Changes::default(), None, 0);
        let mut shares = vec![0.0; self.observed.looks.len()];
        for (at, status) in self.observed.statuses().enumerate() {
            let change = match status {
                Status::Replaced(reason) | Status::Severed(reason) | Status::Altered(reason) => {
                    let obstacle = plan.obstacles().find(|_| plan.is_recomputed_whole());
                    let reason = obstacle.map_or(reason.clone(), |it| it.reason);
                    return Ok(Choice::whole(Work::Refill, reason));
                }
                Status::Ticked(moved) => {
                    changes.tick = Some(moved.clone());
                    None
                }
                Status::Rewritten(rewrite) => {
                    shares[at] = UNKNOWN_SHARE;
                    changes.rewrites.insert(SourceId(at), rewrite.clone());
                    None
                }
                Status::Unknown(reason) => {
                    shares[at] = UNKNOWN_SHARE;
                    changes.rewrites.insert(
                        SourceId(at),
                        Rewrite {
                            reason: reason.clone(),
                            ..Rewrite::default()
                        },
                    );
                    None
                }
                Status::Changed(change) if !self.adds_no_key(SourceId(at), change)? => {
                    changed_rows += change.touched;
                    shares[at] = change.touched as f64 / change.out_of.max(1) as f64;
                    if switches_on_size {
                        let reason = self.why_too_large(SourceId(at), change, &mut shares[at])?;
                        too_large = too_large.or(reason);
                    }
                    Some(change.clone())
                }
                Status::Changed(_) | Status::Unchanged => None,
            };
            changes.sources.push(change);
        }
        if self.observed.is_idle() && !plan.is_volatile() {
            return Ok(Choice::default());
        }
        let (is_large, mut estimate) = (too_large.is_some(), None);
        let (way, reason) = match too_large {
            _ if !self.has_state() => (
                Way::Recompute,
                too_large.or(changes.rewrites.pop_first().map(|it| it.1.reason)),
            ),
            _ if switches_on_size && self.can_estimate() => {
                let run = Run {
                    plan,
                    shares: &shares,
                    input_rows: self.observed.rows(),
                    is_logged: !self.definition.options.is_unlogged,
                };
                let (way, reason, ms) = weigh(&self.costs.estimates(&run), too_large);
                estimate = Some(ms);
                (way, reason)
            }
            Some(reason) => (Way::Recompute, Some(reason)),
            None => (Way::Maintain(Default::default()), None),
        };
        let writes = self.last.as_ref().map_or(0, |it| it.0.position().sequence);
        let mut hints = Hints {
            changed_rows,
            source_rows: self
                .observed
                .looks
                .iter()
                .map(|it| it.record.rows)
                .collect(),
            stage_rows: self.costs.stage_rows(plan, self.observed.rows()),
            may_recompute: switches_on_size && !self.definition.options.obeys_p(),
            is_due_for_upkeep: writes.is_multiple_of(large(UPKEEP_EVERY).max(1)),
            checked_keys: self.keys_checked_by_others()?,
            ..Hints::default()
        };
        let work = match way {
            Way::Recompute => Work::Refill,
            Way::Maintain(recomputed) => {
                hints.recomputed = recomputed;
                Work::Maintain(changes)
            }
        };
        Ok(Choice {
            work: Some(work),
            reason,
            hints,
            shares: Some(shares),
            estimate,
            is_large,
            is_void: false,
        })
    }

    /// What the views checked at their last runs that stand where this one does in a source's log.
    fn keys_checked_by_others(&self) -> Result<CheckedKeys> {
        let mut keys = CheckedKeys::new();
        let Some((view, _)) = self.last else {
            return Ok(keys);
        };
        let catalog = self.catalogs.of(&view.database)?;
        let others = catalog.trickles().iter().filter(|it| it.id != view.id);
        let readings = others.flat_map(Trickle::sources);
        for theirs in readings.filter(|it| !it.checked_keys.is_empty()) {
            for (at, own) in view.sources().iter().enumerate() {
                if own.position == theirs.position {
                    let checked = theirs.checked_keys.iter().cloned();
                    keys.extend(checked.map(|key| (SourceId(at), key)));
                }
            }
        }
        Ok(keys)
    }

    fn can_estimate(&self) -> bool {
        let own_rows = self.last.as_ref().map_or(0, |(view, ..)| view.rows);
        !self.definition.options.obeys_p()
            && self.observed.rows().max(own_rows) >= WORTH_ESTIMATING
            && self.costs.fits(&self.compiled.plan, self.observed.rows())
    }

    /// Why what the last run stored says nothing about this one.
    pub fn why_state_is_void(&self) -> Result<Option<String>> {
        let Some((view, state)) = &self.last else {
            return Ok(None);
        };
        let (was, is) = (&state.options, &self.definition.options);
        if state.query != self.definition.query || (was.mode, &was.pk) != (is.mode, &is.pk) {
            return Ok(Some("the definition changed".into()));
        }
        if is.mode == Mode::Append
            && !was.fail_on_conflict
            && (is.fail_on_conflict, is.log_drops) != (false, was.log_drops)
        {
            return Ok(Some("the handling of conflicts changed".into()));
        }
        if let Health::Altered(how) = self.catalogs.health(view)? {
            return Ok(Some(how));
        }
        let (mut altered, mut severed) = (None, None);
        for status in self.observed.statuses().rev() {
            match status {
                Status::Altered(reason) => altered = Some(reason.clone()),
                Status::Severed(reason) => severed = Some(reason.clone()),
                _ => {}
            }
        }
        let fallen_back = self.definition.fallback.clone();
        let fallen_back = fallen_back.filter(|_| state.fallback.is_none());
        let changed = self.compiled.signature.change_from(&state.signature);
        let changed = changed.map(String::from);
        let reason = altered.or(fallen_back).or(changed).or(severed);
        if let Some(reason) = reason.or_else(|| view.why_state_is_in_doubt()) {
            return Ok(Some(reason));
        }
        for stage in view.stages() {
            if !self.catalogs.session.exists(&stage)? {
                return Ok(Some("its state was dropped by hand".into()));
            }
        }
        let zeros = view.view.as_ref().map(|it| it.negative_zeros);
        let is_intact =
            (zeros.unwrap_or_default()).are_still_in(self.catalogs.session, &view.stages())?;
        Ok((!is_intact).then(|| lost_signs("its state")))
    }

    fn why_too_large(
        &self,
        at: SourceId,
        delta: &Change,
        share: &mut f64,
    ) -> Result<Option<String>> {
        let plan = &self.compiled.plan;
        let source = &self.compiled.plan.symbols.sources[at.0];
        let p = self.definition.options.p.of(source);
        let is_over = |share: f64| p < 1.0 && share > p;
        // Over several runs the same rows may have changed again and again.
        if is_over(*share) && !delta.consolidated && !delta.inserts_only {
            let net = delta.rows.consolidated(&plan.columns_read(at));
            let touched = net.select(sql!(
                "greatest(sum(greatest({WEIGHT}, 0)), sum(greatest(-{WEIGHT}, 0)))"
            ));
            *share = self.catalogs.session.query_row(&touched.sql())?.count(0) as f64
                / delta.out_of.max(1) as f64;
        }
        let percent = (100.0 * *share).min(100.0);
        let label = &source.label;
        Ok(is_over(*share).then(|| format!("{percent:.0}% of {label} changed, more than p = {p}")))
    }

    /// An append view that drops conflicts unlogged only ever takes in new keys. A change that
    /// leaves alone every column which decides what keys there are, such as a repricing, can
    /// only be dropped, so it need not be joined at all.
    fn adds_no_key(&self, source: SourceId, delta: &Change) -> Result<bool> {
        let options = &self.definition.options;
        if options.mode != Mode::Append
            || options.fail_on_conflict
            || options.log_drops
            || delta.inserts_only
        {
            return Ok(false);
        }
        let key = self.definition.key(&self.compiled.key);
        let Some(deciding) = self.compiled.plan.columns_deciding(key, source) else {
            return Ok(false);
        };
        let net = delta.rows.consolidated(&deciding);
        Ok(!self.catalogs.session.has_rows(net)?)
    }
}
