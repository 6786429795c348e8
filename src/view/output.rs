//! Hands a refresh's result to the view's writer, and times its steps.

use super::cost::StepTime;
use crate::collection::StoredChange;
use crate::delta::Output;
use crate::error::Result;
use crate::physical::Plan;
use crate::session::Session;
use crate::sql::Query;
use crate::store::Writer;

pub struct ViewOutput<'a, 'w> {
    pub session: &'a Session,
    pub plan: &'a Plan,
    pub writer: &'a mut Writer<'w>,
    pub times: Vec<StepTime>,
    /// How much of the step in hand went to making the view's other objects, as only one run does.
    pub setup_micros: u64,
}

impl Output for ViewOutput<'_, '_> {
    fn store(&mut self, change: &Query, inserts_only: bool, is_net: bool) -> Result<StoredChange> {
        self.writer.store(change, inserts_only, is_net)
    }

    fn apply(&mut self, change: &StoredChange) -> Result<()> {
        self.writer.apply(change)
    }

    fn replace(&mut self, rows: &Query) -> Result<u64> {
        self.writer.replace(rows, self.plan.columns.clone())?;
        self.setup_micros = self.writer.setup_time().as_micros() as u64;
        Ok(self.writer.trickle().rows)
    }

    fn did(&mut self, part: usize, what: &str, rows: Option<u64>) -> Result<()> {
        let stage = self.plan.stages.get(part);
        let place = stage.map_or("last step".into(), |it| format!("stage {}", it.id));
        let lap = self.session.lap(format!("{place}, {what}"), rows);
        let micros = lap
            .micros
            .saturating_sub(std::mem::take(&mut self.setup_micros));
        self.times.push(StepTime { part, rows, micros });
        (self.session).log(|| format!("{}: {lap}", self.writer.trickle().name))
    }
}
