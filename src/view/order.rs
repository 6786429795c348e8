//! The order in which views and followers are refreshed: each after those that it reads, and none
//! in a cycle.

use std::collections::BTreeSet;

use super::cleaning::Erasing;
use super::definition::{Definition, RunOptions};
use super::reads::Reads;
use super::retry::Failed;
use super::run::{Runner, cycle, refuse_cycle};
use super::turn::Turn;
use crate::error::{Error, Result};
use crate::follow;
use crate::sql::TableName;
use crate::store::{Catalogs, Trickle};

/// Walks the views of one database. One transaction writes one database, so a view in another is
/// read as it stands.
pub struct Order<'r, 'a> {
    runner: &'r mut Runner<'a>,
    options: &'r RunOptions,
    database: &'r str,
    erasing: Option<&'r Erasing>,
    /// The ids of those to run, unless that is all.
    due: Option<BTreeSet<String>>,
    /// The views that are waiting for the one in hand, and then that one.
    waiting: Vec<TableName>,
    done: Vec<TableName>,
    /// The ids of those from which rows were erased.
    cleaned: Vec<String>,
}

impl<'r, 'a> Order<'r, 'a> {
    pub fn new(runner: &'r mut Runner<'a>, options: &'r RunOptions, database: &'r str) -> Self {
        Self {
            runner,
            options,
            database,
            erasing: None,
            due: None,
            waiting: vec![],
            done: vec![],
            cleaned: vec![],
        }
    }

    /// For the dependants of `root`, from which keys have just been erased.
    pub fn after_erasing(self, root: &Trickle, erasing: &'r Erasing) -> Self {
        Self {
            erasing: Some(erasing),
            due: Some(erasing.holders.iter().cloned().collect()),
            done: vec![root.table()],
            cleaned: vec![root.id.clone()],
            ..self
        }
    }

    /// For the dependants of `root` with these ids, which have run before rows expired from it.
    pub fn after_expiring(self, root: &Trickle, due: BTreeSet<String>) -> Self {
        Self {
            due: Some(due),
            done: vec![root.table()],
            ..self
        }
    }

    fn catalogs(&self) -> &Catalogs<'a> {
        &self.runner.sources.catalogs
    }

    /// Refreshes `table` if it is a view or a follower that has not had its turn.
    pub fn visit(&mut self, table: &TableName) -> Result<()> {
        if let Some(start) = self.waiting.iter().position(|waiting| waiting == table) {
            return Err(cycle(self.waiting[start..].iter().chain([table])));
        }
        if self.done.contains(table) || !table.database.eq_ignore_ascii_case(self.database) {
            return Ok(());
        }
        let is_due = |it: &Trickle| self.due.as_ref().is_none_or(|ids| ids.contains(&it.id));
        match self.catalogs().live(table)? {
            Some((it, _)) if it.is_refreshed() && is_due(&it) => self.refresh(&it),
            _ => Ok(()),
        }
    }

    /// Runs a view or follower after all that it reads, unless it has had its turn.
    pub fn refresh(&mut self, view: &Trickle) -> Result<()> {
        let (table, known) = (view.table(), self.runner.failures.len());
        if self.done.contains(&table) {
            return Ok(());
        }
        // The sources it had come first, as its query may only bind to their new columns.
        let had = self.catalogs().recorded_sources(view)?;
        if let Some(message) = self.runner.failure(&table, Failed::Wholly).cloned() {
            // It is done first, as it may have failed for a cycle.
            self.done.push(table.clone());
            self.runner.failed.push(table);
            had.iter().try_for_each(|it| self.visit(it))?;
            return self.runner.report_failure(view, message);
        }
        let outcome = self.visit_upstream(&table, had.iter()).and_then(|_| {
            match self.is_stranded(&table, had.iter())? {
                true => Ok(()),
                false => self.run(view),
            }
        });
        outcome.map_err(|error| self.runner.note_fatal(known, &table, Failed::Wholly, error))
    }

    /// Whether one of its `sources` has failed, for which `table` is then reported as failed too.
    fn is_stranded<'t>(
        &mut self,
        table: &TableName,
        mut sources: impl Iterator<Item = &'t TableName>,
    ) -> Result<bool> {
        let Some(source) = sources.find(|it| self.runner.failed.contains(it)) else {
            return Ok(false);
        };
        let trickle = self
            .catalogs()
            .recorded(table)?
            .expect("only a refresh goes on after a failure");
        self.done.push(table.clone());
        self.runner.failed.push(table.clone());
        self.runner
            .report_failure(&trickle, format!("it reads {}, which failed", source.name))?;
        Ok(true)
    }

    fn run(&mut self, view: &Trickle) -> Result<()> {
        let table = view.table();
        if let Some(definition) = follow::Definition::of(view).map_err(|e| e.about(&view.name))? {
            return self.pull(&table, &definition, &RunOptions::default());
        }
        let about_it = |error: Error| error.about(format!("view {}", view.name));
        let definition = Definition::of(view).map_err(about_it)?;
        let reads = loop {
            let reads = Reads::of_view(self.catalogs(), &definition).map_err(about_it)?;
            if !self.visit_upstream(&table, reads.trickles())? {
                break reads;
            }
        };
        self.take_turn(&table, &reads, |turn| turn.run_view(definition))
            .map_err(about_it)
    }

    /// Runs a view under a new definition, on its sources as they stand.
    pub fn define(&mut self, table: &TableName, definition: Definition) -> Result<()> {
        let reads = Reads::of_view(self.catalogs(), &definition)?;
        refuse_cycle(self.catalogs(), table, reads.indirect.iter())?;
        self.take_turn(table, &reads, |turn| turn.run_view(definition))
    }

    /// Runs a follower after all that it reads.
    pub fn pull(
        &mut self,
        table: &TableName,
        definition: &follow::Definition,
        own: &RunOptions,
    ) -> Result<()> {
        let subject = match self.erasing {
            Some(_) => table.name.clone(),
            None => format!("{} follows {}", table.name, definition.source),
        };
        let about_it = |error: Error| error.about(&subject);
        let (origin, reads) = loop {
            let (origin, reads) =
                Reads::of_follower(self.catalogs(), definition).map_err(about_it)?;
            if !self.visit_upstream(table, reads.trickles())? {
                break (origin, reads);
            }
        };
        self.take_turn(table, &reads, |turn| turn.pull(definition, &origin, own))
            .map_err(about_it)
    }

    /// Call it last.
    pub fn finish(self) -> Result<()> {
        match self.cleaned.is_empty() {
            true => Ok(()),
            false => (self.catalogs().of(self.database)?)
                .erase_traces(self.catalogs().session, &self.cleaned),
        }
    }

    /// Returns whether any of the `sources` of `table` ran.
    fn visit_upstream<'t>(
        &mut self,
        table: &TableName,
        mut sources: impl Iterator<Item = &'t TableName>,
    ) -> Result<bool> {
        let runs = self.done.len();
        self.waiting.push(table.clone());
        sources.try_for_each(|source| self.visit(source))?;
        self.waiting.pop();
        Ok(self.done.len() > runs)
    }

    fn take_turn(
        &mut self,
        table: &TableName,
        reads: &Reads,
        work: impl FnOnce(&mut Turn) -> Result<()>,
    ) -> Result<()> {
        if self.is_stranded(table, reads.trickles())? {
            return Ok(());
        }
        let (options, erasing) = (self.options, self.erasing);
        let mut turn = Turn::begin(self.runner, options, erasing, table, reads, &self.done)?;
        work(&mut turn)?;
        self.cleaned.extend(turn.end()?);
        self.done.push(table.clone());
        Ok(())
    }
}
