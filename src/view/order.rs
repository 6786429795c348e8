//! The order in which views are refreshed: each after those that it reads, and none in a cycle.

use super::compile::compiled;
use super::definition::Definition;
use super::run::{Runner, cycle};
use crate::error::{Error, Result};
use crate::physical::Plan;
use crate::sql::{TableName, join, mentions};
use crate::store::{Catalogs, Trickle};

/// Walks the views of one database. One transaction writes one database, so a view in another is
/// read as it stands.
pub struct Order<'r, 'a> {
    runner: &'r mut Runner<'a>,
    database: &'r str,
    /// The views that are waiting for the one in hand, and then that one.
    waiting: Vec<TableName>,
    done: Vec<TableName>,
}

impl<'r, 'a> Order<'r, 'a> {
    pub fn new(runner: &'r mut Runner<'a>, database: &'r str) -> Self {
        Self {
            runner,
            database,
            waiting: vec![],
            done: vec![],
        }
    }

    fn catalogs(&self) -> &Catalogs<'a> {
        &self.runner.sources.catalogs
    }

    pub fn run_with_upstream(&mut self, view: &Trickle) -> Result<()> {
        let table = view.table();
        if let Some(start) = self.waiting.iter().position(|waiting| *waiting == table) {
            return Err(cycle(self.waiting[start..].iter().chain([&table])));
        }
        let about_it = |error: Error| error.about(format!("view {}", view.name));
        let definition = Definition::of(view).map_err(about_it)?;
        self.waiting.push(table.clone());
        // The sources it had come first, as its query may only bind to their new columns.
        for source in self.catalogs().recorded_sources(view)? {
            self.run_if_view(&source)?;
        }
        let compiled = compiled(self.catalogs(), &definition).map_err(about_it)?;
        let runs = self.done.len();
        for source in compiled.plan.source_tables() {
            self.run_if_view(source)?;
        }
        for source in self.mentioned_views(&compiled.plan)? {
            self.run_if_view(&source)?;
        }
        self.waiting.pop();
        let still_valid = (self.done.len() == runs).then_some(compiled);
        self.runner
            .run(&table, definition, still_valid)
            .map_err(about_it)?;
        self.done.push(table);
        Ok(())
    }

    pub fn run_if_view(&mut self, table: &TableName) -> Result<()> {
        if self.done.contains(table) || !table.database.eq_ignore_ascii_case(self.database) {
            return Ok(());
        }
        match self.catalogs().live(table)? {
            Some((view, _)) if view.view.is_some() => self.run_with_upstream(&view),
            _ => Ok(()),
        }
    }

    /// A `PIVOT` or `query_table` hides what it reads, so the views that its text names go first,
    /// unless they read one that is waiting. A false match only changes the order.
    fn mentioned_views(&self, plan: &Plan) -> Result<Vec<TableName>> {
        let hidden = plan
            .symbols
            .sources
            .iter()
            .filter(|source| source.table.is_none());
        let text = join(hidden.map(|source| &source.relation), " ");
        let catalog = self.catalogs().of(self.database)?;
        let named = catalog
            .trickles()
            .iter()
            .filter(|view| mentions(&text, &view.name));
        let named = Vec::from_iter(named.map(Trickle::table));
        drop(catalog);
        let mut free = vec![];
        for view in named {
            if self
                .catalogs()
                .chain_to(&self.waiting, &view, &mut vec![])?
                .is_none()
            {
                free.push(view);
            }
        }
        Ok(free)
    }
}
