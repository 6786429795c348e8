//! The order in which views and followers are refreshed: each after those that it reads, and none
//! in a cycle.

use super::cleaning::Erasing;
use super::definition::{Definition, RunOptions};
use super::reads::Reads;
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
    /// With one, only the Trickles that it reaches are run.
    erasing: Option<&'r Erasing>,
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
            waiting: vec![],
            done: vec![],
            cleaned: vec![],
        }
    }

    /// For the dependants of `root`, from which keys have just been erased.
    pub fn after_erasing(self, root: &Trickle, erasing: &'r Erasing) -> Self {
        Self {
            erasing: Some(erasing),
            done: vec![root.table()],
            cleaned: vec![root.id.clone()],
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
        let is_due = |it: &Trickle| self.erasing.is_none_or(|all| all.holders.contains(&it.id));
        match self.catalogs().live(table)? {
            Some((it, _)) if it.is_refreshed() && is_due(&it) => self.run_with_upstream(&it),
            _ => Ok(()),
        }
    }

    pub fn run_with_upstream(&mut self, view: &Trickle) -> Result<()> {
        let table = view.table();
        // The sources it had come first, as its query may only bind to their new columns.
        let had = self.catalogs().recorded_sources(view)?;
        self.visit_upstream(&table, had.iter())?;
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
        let (options, erasing) = (self.options, self.erasing);
        let mut turn = Turn::begin(self.runner, options, erasing, table, reads, &self.done)?;
        work(&mut turn)?;
        self.cleaned.extend(turn.end()?);
        self.done.push(table.clone());
        Ok(())
    }
}
