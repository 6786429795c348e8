//! Runs the steps that the delta rules return. Nothing else does.

use std::collections::HashMap;

use crate::delta::{Carryover, Found, Refresh, Step};
use crate::error::{Error, Result, bail};
use crate::session::{Scratch, Session, Value};
use crate::sql::Column;
use crate::store::{Writer, table};

/// Runs a refresh to its end, and says what it had to recompute. `columns` are the view's.
///
/// When a step finds other than the rules assumed, they are asked again for the steps after it.
/// That is how an empty change ends the work.
pub fn run(
    session: &Session,
    mut refresh: Refresh,
    writer: &mut Writer,
    columns: &[Column],
) -> Result<Carryover> {
    let mut executor = Executor {
        session,
        writer,
        columns,
        temps: HashMap::new(),
    };
    let mut found = vec![];
    while let Some(program) = refresh.program(&found) {
        let steps = &program.steps[found.len()..];
        for step in steps {
            found.push(executor.run(step)?);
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
    Ok(refresh.carryover)
}

struct Executor<'a, 'w> {
    session: &'a Session,
    writer: &'a mut Writer<'w>,
    columns: &'a [Column],
    temps: HashMap<String, Scratch>,
}

impl Executor<'_, '_> {
    fn run(&mut self, step: &Step) -> Result<Found> {
        // These steps evaluate no part of the query, so no other way to run it can mend them.
        let in_storing = |error: Error| Error::new(error.message);
        match step {
            Step::Store { table, select } => {
                let temp = self.session.scratch_as(table.clone(), select)?;
                let rows = temp.rows;
                self.temps.insert(table.clone(), temp);
                return Ok(Found::Rows(rows));
            }
            Step::Ask { select } => {
                let row = self.session.query_row(select)?;
                let answers = (0..row.0.len()).map(|at| match &row.0[at] {
                    Value::Null => Ok(false),
                    Value::Bool(answer) => Ok(*answer),
                    other => bail!("a test gave {other:?}"),
                });
                return Ok(Found::Answers(answers.collect::<Result<_>>()?));
            }
            Step::Execute(statement) => drop(self.session.execute(statement)?),
            Step::Apply {
                change,
                table,
                columns,
                key,
            } => {
                let key = Vec::from_iter(key.iter().map(|column| column.name.clone()));
                table::apply(self.session, table, columns, &key, &self.temps[change])
                    .map_err(in_storing)?;
            }
            Step::WriteChange {
                change,
                inserts_only,
            } => {
                self.writer
                    .apply(&self.temps[change], *inserts_only)
                    .map_err(in_storing)?;
            }
            Step::WriteRows { select } => {
                self.writer.replace_described(select, self.columns.into())?
            }
        }
        Ok(Found::Nothing)
    }
}
