//! What a run teaches a view about its times.

use std::time::Instant;

use super::cost::{Run, VALUE_MS};
use super::job::{Done, Job, Policy};
use super::keep::Keeper;
use crate::delta::Work;
use crate::error::{Result, unless_refused};
use crate::session::Session;
use crate::source::Status;
use crate::sql::names;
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
        self.learn_stages(done);
        for (source, key) in &done.checked_keys {
            let record = &mut self.observed.looks[source.0].record;
            record.checked_keys.push(key.clone());
        }
        let (rows, account) = (self.observed.rows(), &mut self.costs.account);
        account.note_looks(&self.observed.looks);
        match (self.policy, &self.choice.work) {
            (
                Policy::Weighed {
                    is_investment,
                    expected,
                },
                _,
            ) => self.settle(session, view, done, catching_up, is_investment, expected)?,
            (_, None | Some(Work::Maintain(_))) => {}
            _ => account.note_first_build(rows, done.ms() + DIFF_MS),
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

    /// Enters a run in the view's account.
    fn settle(
        &mut self,
        session: &Session,
        view: &Trickle,
        done: &Done,
        catching_up: f64,
        is_investment: bool,
        expected: f64,
    ) -> Result<()> {
        let ms = done.ms();
        let (rows, looks) = (self.observed.rows(), &self.observed.looks);
        let finding = catching_up + looks.iter().map(|it| it.finding.ms).sum::<f64>();
        let is_maintained = matches!(self.choice.work, Some(Work::Maintain(_))) && !is_investment;
        // One slow run is no reason to spend a rebuild on top of it.
        let usual = (self.costs.account).maintaining(rows, self.choice.largest_share());
        let usual = finding + usual.map_or(ms, |usual| usual.min(ms));
        if is_maintained && self.costs.account.needs_measuring(rows, usual) {
            self.time_rebuild(session, view)?;
        }
        let keeper = Keeper {
            plan: &self.compiled.plan,
            costs: &self.costs,
            observed: &self.observed,
            threads: session.threads(),
            logged_rows: 0,
        };
        let (rebuild, state) = (keeper.rebuild(), keeper.state_cost());
        let changed = done
            .changed_rows
            .filter(|_| !self.definition.options.is_unlogged);
        let with_history = rebuild + keeper.history_cost(changed.unwrap_or(0) as f64);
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
        let columns = names(&view.columns);
        let unfrozen = view.frozen.as_ref().map_or("true".into(), |it| {
            format!("({}) IS NOT TRUE", it.region.condition)
        });
        let query = sql!(
            "SELECT max(hash({columns})) IS NULL FROM ({whole}) AS result({columns}) WHERE {unfrozen}"
        );
        // Comparing a value with the stored one takes less than writing it.
        let each = if view.is_unlogged { 1.0 } else { 0.6 } * VALUE_MS;
        let stored = each * view.rows as f64 * view.columns.len() as f64;
        let rows = self.observed.rows();
        let ms = match unless_refused(session.probe_query(&query))? {
            Some(_) => started.elapsed().as_secs_f64() * 1e3 + stored + DIFF_MS,
            None => self.costs.rebuild(rows),
        };
        self.costs.account.note_rebuild(rows, ms);
        session.lap("time a rebuild, for comparison", None);
        Ok(())
    }
}
