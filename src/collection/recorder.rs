//! Lists the statements of a run without running any.

use std::cell::{Cell, RefCell};

use super::stats::{Collector, Pairs, Totals, Wanted};
use super::step::{Executor, Scratch, Step};
use crate::error::Result;
use crate::ffi::Row;
use crate::sql::{Column, ColumnStats, Query, Statement, TableName};

/// Takes each table to have rows, and each change to update one unless it can only add.
#[derive(Default)]
pub struct Recorder {
    pub statements: RefCell<Vec<String>>,
    temps: Cell<u64>,
    pinned: RefCell<Vec<String>>,
}

impl Recorder {
    fn write(&self, statement: &Statement) {
        let mut pinned = self.pinned.borrow_mut();
        let is_pinned = statement.pins().is_some_and(|it| pinned.contains(&it));
        if !(is_pinned && matches!(statement, Statement::PinRowids(_))) {
            self.statements.borrow_mut().push(statement.to_string());
        }
        pinned.extend(statement.pins());
    }
}

impl Executor for Recorder {
    fn run(&self, step: Step) -> Result<u64> {
        match step {
            Step::Write(statement) => self.write(&statement),
            Step::Counted(statements, _) => statements.iter().for_each(|it| self.write(it)),
            Step::Refuse(example, _) => drop(self.ask(&example.limit(1))),
        }
        Ok(1)
    }

    fn scratch(&self, rows: &Query) -> Result<Scratch> {
        let name = TableName::temp(self.temps.replace(self.temps.get() + 1));
        self.write(&name.create(rows));
        Ok(Scratch::new(name, 2))
    }

    fn ask(&self, query: &Query) -> Result<Option<Row>> {
        self.statements.borrow_mut().push(query.sql());
        Ok(None)
    }

    fn collector(&self, wanted: Wanted) -> Result<Collector> {
        let removed = u64::from(!wanted.inserts_only);
        let totals = Totals {
            added: (2 - removed).into(),
            removed: removed.into(),
            column_stats: vec![ColumnStats::unknown(); wanted.columns.len()],
            pairs: wanted.pairs.map(|_| Pairs {
                updated: removed,
                ..Pairs::default()
            }),
            ..Totals::default()
        };
        Ok(Collector {
            number: 0,
            columns: wanted.columns,
            totals: Box::new(|| totals),
        })
    }

    fn columns_of(&self, _: &Scratch) -> Result<Vec<Column>> {
        Ok(vec![])
    }
}
