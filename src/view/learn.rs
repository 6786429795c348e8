//! What a run teaches a view about its times.

use std::time::Instant;

use super::cost::{Run, VALUE_MS};
use super::job::{Done, Job, Policy};
use super::keep::Keeper;
use crate::delta::Work;
use crate::error::{Result, unless_refused};
use crate::session::Session;
use crate::source::Status;
use crate::store::Trickle;

/// What the statements take that compare a result with the stored one.
const DIFF_MS: f64 = 4.0;
/// After a recompute has changed this share of a view with no history, so many replace its table.
const MANY_CHANGED: f64 = 0.3;
const OVERWRITES: u32 = 16;

impl Job {
    /// `catching_up` is the milliseconds that the writes for its sources took.
    pub fn learn(
        &mut self,
        session: &Session,
        view: &Trickle,
        done: &Done,
        catching_up: f64,
    ) -> Result<()> {
        let ms = done
            .steps
            .iter()
            .map(|it| it.micros as f64 / 1e3)
            .sum::<f64>();
        self.learn_stages(done);
        let (rows, account) = (self.observed.rows(), &mut self.costs.account);
        account.note_looks(&self.observed.looks);
        match (self.policy, &self.choice.work) {
            (
                Policy::Weighed {
                    is_investment,
                    expected,
                },
                _,
            ) => self.settle(session, view, ms, catching_up, is_investment, expected)?,
            (_, None | Some(Work::Maintain(_))) => {}
            _ => account.note_first_build(rows, ms + DIFF_MS),
        }
        let account = &mut self.costs.account;
        account.overwrites = match done.changed_rows {
            Some(changed)
                if self.policy != Policy::FirstBuild
                    && self.policy != Policy::Fixed
                    && changed as f64 > MANY_CHANGED * view.rows as f64 =>
            {
                OVERWRITES
            }
            _ => account.overwrites.saturating_sub(1),
        };
        Ok(())
    }

    fn learn_stages(&mut self, done: &Done) {
        let (plan, choice, has_grown) = (&self.compiled.plan, &self.choice, self.has_grown());
        let run = Run {
            plan,
            shares: choice.shares.as_deref().unwrap_or_default(),
            input_rows: self.observed.rows(),
            is_logged: !self.definition.options.is_unlogged,
        };
        let (fits, costs) = (self.costs.fits(plan, run.input_rows), &mut self.costs);
        let is_inlined = !self.definition.stateless.is_empty();
        match choice.work {
            None | Some(Work::AsWritten(_)) => {}
            Some(Work::Create) => costs.take_build(&run, &done.steps),
            Some(Work::Refill) if has_grown || !fits => costs.take_build(&run, &done.steps),
            _ if choice.shares.is_none() || !fits => {}
            Some(Work::Refill) => costs.learn(&run, &done.steps, |_| true),
            Some(Work::Maintain(_)) => {
                if !is_inlined && self.missing.is_empty() {
                    costs.learn(&run, &done.steps, |at| done.recomputed.contains(&at));
                }
                costs.note_recomputed(&done.recomputed, &self.definition.stateless);
            }
        }
    }

    /// Enters in the view's account a run whose own work took `ms`.
    fn settle(
        &mut self,
        session: &Session,
        view: &Trickle,
        ms: f64,
        catching_up: f64,
        is_investment: bool,
        expected: f64,
    ) -> Result<()> {
        let (rows, looks) = (self.observed.rows(), &self.observed.looks);
        let finding = catching_up + looks.iter().map(|it| it.finding.ms).sum::<f64>();
        let is_maintained = matches!(self.choice.work, Some(Work::Maintain(_))) && !is_investment;
        if is_maintained && self.costs.account.needs_measuring(rows, finding + ms) {
            self.time_rebuild(session, view)?;
        }
        let keeper = Keeper {
            plan: &self.compiled.plan,
            costs: &self.costs,
            observed: &self.observed,
            threads: session.threads(),
        };
        let (rebuild, state) = (keeper.rebuild(), keeper.state_cost());
        let with_history = self
            .choice
            .estimate
            .map_or(rebuild, |it| keeper.rebuild_with(it.recompute));
        let (looks, account) = (&self.observed.looks, &mut self.costs.account);
        let is_idle = self.choice.work.is_none();
        account.idle = 0.6 * account.idle + if is_idle { 0.4 } else { 0.0 };
        if (self.had_state && self.definition.is_rebuilt)
            || looks.iter().any(|it| it.finding.has_outrun_mirror)
        {
            account.note_failure();
        }
        match self.choice.work {
            _ if is_investment => account.note_investment(),
            None if self.definition.is_rebuilt => {}
            None => account.credit(rebuild, rebuild - finding),
            Some(Work::AsWritten(_)) => {
                account.note_rebuild(rows, ms);
                account.save_up(ms, ms - expected);
            }
            Some(Work::Maintain(_)) => {
                let is_lost = |it: &Status| matches!(it, Status::Rewritten(_) | Status::Unknown(_));
                if !self.observed.statuses().any(is_lost) {
                    account.note_maintained(rows, self.choice.largest_share(), ms + catching_up);
                }
                account.credit(rebuild, with_history - finding - ms);
            }
            Some(Work::Create | Work::Refill) => account.credit(rebuild, -finding - state),
        }
        account.runs += u32::from(!is_idle);
        Ok(())
    }

    /// Runs the query as it is written, and stores no row.
    fn time_rebuild(&mut self, session: &Session, view: &Trickle) -> Result<()> {
        if self.compiled.plan.is_volatile() {
            return Ok(());
        }
        let (started, whole) = (Instant::now(), &self.compiled.whole);
        // It may fail on a row that no change has reached, and that must not end the transaction.
        let query = sql!("SELECT max(hash(*COLUMNS(*))) IS NULL FROM ({whole})");
        if unless_refused(session.probe_query(&query))?.is_some() {
            let compared = 0.6 * VALUE_MS * view.rows as f64 * view.columns.len() as f64;
            let ms = started.elapsed().as_secs_f64() * 1e3 + compared + DIFF_MS;
            self.costs.account.note_rebuild(self.observed.rows(), ms);
        }
        session.lap("time a rebuild, for comparison", None);
        Ok(())
    }
}
