//! Runs the steps that the delta rules return, and times them. Nothing else does.

use std::collections::HashMap;
use std::time::Instant;

use crate::delta::{Action, Carryover, Found, Refresh, Step};
use crate::error::{Error, Result, bail};
use crate::native::{StatsCollector, Wanted};
use crate::session::{Session, Value};
use crate::sql::Column;
use crate::store::{Writer, hidden, table};

/// What one step cost.
pub struct StepTime {
    /// Counted from 0; none for the last step.
    pub stage: Option<usize>,

    pub rows: Option<u64>,
    pub micros: u64,
}

/// Runs a refresh to its end, and says what it had to recompute. `columns` are the view's.
///
/// When a step finds other than the rules assumed, they are asked again for the steps after it.
/// That is how an empty change ends the work.
pub fn run(
    session: &Session,
    mut refresh: Refresh,
    writer: &mut Writer,
    columns: &[Column],
) -> Result<(Carryover, Vec<StepTime>)> {
    let mut executor = Executor {
        session,
        writer,
        columns,
        stages: refresh.stages(),
        weights: HashMap::new(),
        times: vec![],
    };
    let mut found = vec![];
    while let Some(program) = refresh.program(&found) {
        let steps = &program.steps[found.len()..];
        // The rowids that a step deletes by are read by an earlier one.
        if steps
            .iter()
            .any(|it| matches!(it.action, Action::Delete { .. }))
        {
            let database = &executor.writer.trickle().database;
            session.pin_rowids(&hidden(database, "catalog"), database)?;
        }
        for step in steps {
            found.push(executor.run(refresh.next, step)?);
            if !program.holds_after(&found) {
                break;
            }
        }
        // What it leaves for the next stage must rest on every finding.
        let is_new = |found: &Found| *found != Found::Nothing;
        let known = program.steps.len() - steps.len();
        if found.len() == program.steps.len() && !found[known..].iter().any(is_new) {
            (refresh, found) = (program.rest, vec![]);
        }
    }
    Ok((refresh.carryover, executor.times))
}

struct Executor<'a, 'w> {
    session: &'a Session,
    writer: &'a mut Writer<'w>,
    columns: &'a [Column],
    stages: usize,
    /// For each stored change, the sums of its positive and of its negative weights, and how many
    /// rows were deleted for it.
    weights: HashMap<String, [u64; 3]>,
    times: Vec<StepTime>,
}

/// A step that evaluates no part of the query cannot be mended by another way to run it.
fn in_storing(error: Error) -> Error {
    Error::new(error.message)
}

impl Executor<'_, '_> {
    fn run(&mut self, stage: usize, step: &Step) -> Result<Found> {
        let (session, started) = (self.session, Instant::now());
        let (found, rows) = match &step.action {
            Action::Store {
                table,
                select,
                columns: None,
            } => {
                let rows = session.scratch_as(table.clone(), select)?.rows;
                (Found::Rows(rows, vec![]), Some(rows))
            }
            Action::Store {
                table,
                select,
                columns: Some(columns),
            } => {
                let wanted = Wanted {
                    ranges: session.needs_ranges(),
                    ..Wanted::default()
                };
                let collector = StatsCollector::new(columns, wanted)?;
                let select = collector.over(columns, &format!("({select})"));
                let rows = session.scratch_as(table.clone(), &select)?.rows;
                let totals = collector.totals();
                let weights = [totals.added as u64, totals.removed as u64, 0];
                self.weights.insert(table.clone(), weights);
                (Found::Rows(rows, totals.column_stats), Some(rows))
            }
            Action::Ask { select } => {
                let answer = |value: &Value| match value {
                    Value::Null => Ok(false),
                    Value::Bool(answer) => Ok(*answer),
                    other => bail!("a test gave {other:?}"),
                };
                let row = session.query_row(select)?;
                let answers = row.0.iter().map(answer).collect::<Result<_>>()?;
                (Found::Answers(answers), None)
            }
            Action::Execute(statement) => (Found::Nothing, Some(session.execute(statement)?)),
            Action::Delete { change, .. } => {
                let rows = session.execute(step.to_string().trim_end_matches(';'))?;
                let [.., deleted] = self.weights.entry(change.clone()).or_default();
                *deleted = rows;
                (Found::Nothing, Some(rows))
            }
            Action::Insert { table, change, .. } => {
                let rows = session.execute(step.to_string().trim_end_matches(';'))?;
                let [added, removed, deleted] = self.weights.remove(change).unwrap_or_default();
                table::expect_rows(table, rows + removed, deleted + added)?;
                (Found::Nothing, Some(rows))
            }
            Action::Apply {
                change,
                select,
                table,
                columns,
                key,
            } => {
                let change = table::store_change(session, columns, change.clone(), select)?;
                let (rows, key) = (change.table.rows, key.iter().map(|it| it.name.clone()));
                let started = self.note(stage, step.what, Some(rows), started)?;
                if rows > 0 {
                    table::apply_stored(session, table, columns, &Vec::from_iter(key), &change)
                        .map_err(in_storing)?;
                    self.note(stage, "apply it to the stage", Some(rows), started)?;
                }
                return Ok(Found::Rows(rows, change.summary.column_stats));
            }
            Action::WriteChange {
                select,
                inserts_only,
                is_net,
            } => {
                let change = self.writer.store(select, *inserts_only, *is_net)?;
                let rows = change.table.rows;
                let started = self.note(stage, step.what, Some(rows), started)?;
                if rows > 0 {
                    self.writer.apply_stored(&change).map_err(in_storing)?;
                    self.note(stage, "write it to the view", Some(rows), started)?;
                }
                return Ok(Found::Nothing);
            }
            Action::WriteRows { select } => {
                self.writer.replace_described(select, self.columns.into())?;
                (Found::Nothing, Some(self.writer.trickle().rows))
            }
        };
        self.note(stage, step.what, rows, started)?;
        Ok(found)
    }

    /// Records a step that has just ended, and returns the time at which the next starts.
    fn note(
        &mut self,
        stage: usize,
        what: &str,
        rows: Option<u64>,
        started: Instant,
    ) -> Result<Instant> {
        let stage = (stage < self.stages).then_some(stage);
        self.times.push(StepTime {
            stage,
            rows,
            micros: started.elapsed().as_micros() as u64,
        });
        let place = stage.map_or("last step".into(), |at| format!("stage {}", at + 1));
        let lap = self.session.lap(format!("{place}, {what}"), rows);
        let view = &self.writer.trickle().name;
        self.session.log(|| format!("{view}: {lap}"))?;
        Ok(Instant::now())
    }
}
