//! Decides how a view runs this time.

use super::catalogs::Catalogs;
use super::definition::{Definition, Policy, Signature, State};
use super::survey::{Status, Survey};
use crate::delta::SourceDelta;
use crate::error::Result;
use crate::query::Plan;
use crate::query::ir::{Source, SourceId};
use crate::sql::{WEIGHT, zset};
use crate::store::{Health, Mode, Trickle, hidden};

pub enum Decision {
    Skip,
    /// From these changes, one for each source of the plan.
    Maintain(Vec<Option<SourceDelta>>),
    /// Whole, refilling the stages' tables.
    Recompute(String),
    /// Whole, with new tables for the stages. No reason is given for a first run.
    Rebuild(Option<String>),
}

pub struct Situation<'a> {
    pub catalogs: &'a Catalogs<'a>,
    pub definition: &'a Definition,
    pub plan: &'a Plan,
    pub survey: &'a Survey,
}

impl Situation<'_> {
    pub fn decide(&self, view: Option<&Trickle>, policy: Policy) -> Result<Decision> {
        let Some(view) = view else {
            return Ok(Decision::Rebuild(None));
        };
        if let Some(reason) = self.why_state_is_void(view)? {
            return Ok(Decision::Rebuild(Some(reason)));
        }
        if policy == Policy::Full {
            return Ok(Decision::Recompute("strategy is 'full'".into()));
        }
        let switches_on_size = policy == Policy::Auto && !self.plan.is_recomputed_whole();
        let mut changes = vec![];
        for (at, (source, status)) in self
            .plan
            .graph
            .sources
            .iter()
            .zip(&self.survey.statuses)
            .enumerate()
        {
            changes.push(match status {
                Status::Replaced(_)
                    if self.plan.is_recomputed_whole() && !self.plan.obstacles().is_empty() =>
                {
                    return Ok(Decision::Recompute(self.plan.obstacles().remove(0).reason));
                }
                Status::Replaced(reason) | Status::Severed(reason) => {
                    return Ok(Decision::Recompute(reason.clone()));
                }
                Status::Changed {
                    delta,
                    rows_touched,
                    rows,
                } if !self.adds_no_key(SourceId(at), delta)? => {
                    if switches_on_size
                        && let Some(reason) =
                            self.why_too_large(source, delta, *rows_touched, *rows)?
                    {
                        return Ok(Decision::Recompute(reason));
                    }
                    Some(delta.clone())
                }
                Status::Changed { .. } | Status::Unchanged => None,
            });
        }
        Ok(if self.survey.is_idle() && !self.plan.is_volatile() {
            Decision::Skip
        } else {
            Decision::Maintain(changes)
        })
    }

    /// Why what the last run stored says nothing about this one.
    pub fn why_state_is_void(&self, view: &Trickle) -> Result<Option<String>> {
        let (query, state) = State::of(view)?;
        let (was, is) = (&state.options, &self.definition.options);
        if query != self.definition.query || (was.mode, &was.pk) != (is.mode, &is.pk) {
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
        let edited = self
            .survey
            .why_severed()
            .filter(|reason| reason.contains("by hand"));
        let changed = Signature::of(self.plan)
            .change_from(&state.signature)
            .map(String::from);
        if let Some(reason) = edited
            .cloned()
            .or(changed)
            .or(self.survey.why_severed().cloned())
        {
            return Ok(Some(reason));
        }
        if let Some(reason) = view.why_state_is_in_doubt() {
            return Ok(Some(reason));
        }
        for stage in view.view.iter().flat_map(|record| &record.stages) {
            if self
                .catalogs
                .session
                .kind_of(&hidden(&view.database, stage))?
                .is_none()
            {
                return Ok(Some("its state was dropped by hand".into()));
            }
        }
        Ok(None)
    }

    fn why_too_large(
        &self,
        source: &Source,
        delta: &SourceDelta,
        mut touched: u64,
        rows: u64,
    ) -> Result<Option<String>> {
        let p = self.definition.options.p.of(source);
        let is_over = |touched: u64| p < 1.0 && touched as f64 > p * rows as f64;
        // Over several runs the same rows may have changed again and again.
        if is_over(touched) && !delta.consolidated && !delta.inserts_only {
            let net = zset::consolidate(&source.columns, &delta.relation);
            let sql = format!(
                "SELECT greatest(sum(greatest({WEIGHT}, 0)), sum(greatest(-{WEIGHT}, 0))) FROM ({net})"
            );
            touched = self.catalogs.session.query_row(&sql)?.count(0);
        }
        let percent = (100.0 * touched as f64 / rows.max(1) as f64).min(100.0);
        Ok(is_over(touched).then(|| {
            format!(
                "{percent:.0}% of {} changed, more than p = {p}",
                source.label
            )
        }))
    }

    /// An append view that drops conflicts unlogged only ever takes in new keys. A change that
    /// leaves alone every column which decides what keys there are, such as a repricing, can
    /// only be dropped, so it need not be joined at all.
    fn adds_no_key(&self, source: SourceId, delta: &SourceDelta) -> Result<bool> {
        let options = &self.definition.options;
        if options.mode != Mode::Append
            || options.fail_on_conflict
            || options.log_drops
            || delta.inserts_only
        {
            return Ok(false);
        }
        let Some(deciding) = self
            .plan
            .columns_deciding(self.definition.key(self.plan), source)
        else {
            return Ok(false);
        };
        let moved = format!(
            "SELECT count(*) FROM ({})",
            zset::consolidate(&deciding, &delta.relation)
        );
        Ok(self.catalogs.session.query_row(&moved)?.count(0) == 0)
    }
}
