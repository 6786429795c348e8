//! The order in which views and followers are refreshed: each after those that it reads, and none
//! in a cycle.

use super::compile::compiled;
use super::definition::{Definition, Options, StrategyOption, Threshold};
use super::run::{RunOptions, Runner, cycle};
use crate::error::{Error, Result};
use crate::follow::{self, Origin, Pull};
use crate::physical::Plan;
use crate::sql::{TableName, join, mentions};
use crate::store::{Catalogs, Mode, Trickle};

/// Walks the views of one database. One transaction writes one database, so a view in another is
/// read as it stands.
pub struct Order<'r, 'a> {
    runner: &'r mut Runner<'a>,
    options: &'r RunOptions,
    database: &'r str,
    /// The views that are waiting for the one in hand, and then that one.
    waiting: Vec<TableName>,
    done: Vec<TableName>,
}

impl<'r, 'a> Order<'r, 'a> {
    pub fn new(runner: &'r mut Runner<'a>, options: &'r RunOptions, database: &'r str) -> Self {
        Self {
            runner,
            options,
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
        if let Some(definition) = follow::Definition::of(view).map_err(|e| e.about(&view.name))? {
            // The sources it had come first, as its query may only bind to their new columns.
            self.waiting.push(table.clone());
            for source in self.catalogs().recorded_sources(view)? {
                self.visit(&source)?;
            }
            self.waiting.pop();
            return self.pull(&table, &definition, &RunOptions::default());
        }
        let about_it = |error: Error| error.about(format!("view {}", view.name));
        let definition = Definition::of(view).map_err(about_it)?;
        self.waiting.push(table.clone());
        // The sources it had come first, as its query may only bind to their new columns.
        for source in self.catalogs().recorded_sources(view)? {
            self.visit(&source)?;
        }
        let compiled = compiled(self.catalogs(), &definition).map_err(about_it)?;
        let runs = self.done.len();
        for source in compiled.plan.source_tables() {
            self.visit(source)?;
        }
        for source in self.mentioned_views(&compiled.plan)? {
            self.visit(&source)?;
        }
        self.waiting.pop();
        let still_valid = (self.done.len() == runs).then_some(compiled);
        self.runner
            .run(&table, definition, still_valid)
            .map_err(about_it)?;
        self.done.push(table);
        Ok(())
    }

    /// Runs a follower after all that it reads.
    pub fn pull(
        &mut self,
        table: &TableName,
        definition: &follow::Definition,
        own: &RunOptions,
    ) -> Result<()> {
        let session = self.catalogs().session;
        let about_it =
            |error: Error| error.about(format!("{} follows {}", table.name, definition.source));
        session.apply(&definition.settings)?;
        let origin = Origin::of(session, &definition.source).map_err(about_it)?;
        self.waiting.push(table.clone());
        let (reads, mentioned) = match &origin {
            Origin::Table(source) => (vec![source.clone()], vec![]),
            Origin::Query { select, .. } => {
                let query = as_view(definition, select);
                let plan = &compiled(self.catalogs(), &query).map_err(about_it)?.plan;
                let tables = Vec::from_iter(plan.source_tables().cloned());
                (tables, self.mentioned_views(plan)?)
            }
            Origin::Files(_) | Origin::Published(_) => (vec![], vec![]),
        };
        for source in reads.iter().chain(&mentioned) {
            self.visit(source)?;
        }
        self.waiting.pop();
        session.apply(&definition.settings)?;
        let pull = Pull {
            session,
            definition,
            f: self.options.f,
            retention: own.retention.clone(),
            cluster_by: own.cluster_by.clone(),
            reads_all: self.options.strategy == Some(StrategyOption::Full),
        };
        let report = pull.run(
            &mut *self.catalogs().of(self.database)?,
            table,
            &origin,
            &reads,
        );
        self.runner.reports.push(report.map_err(about_it)?);
        self.runner.sources.written(table, true);
        self.done.push(table.clone());
        Ok(())
    }

    /// Refreshes `table` if it is a view or a follower that has not had its turn.
    pub fn visit(&mut self, table: &TableName) -> Result<()> {
        if let Some(start) = self.waiting.iter().position(|waiting| waiting == table) {
            return Err(cycle(self.waiting[start..].iter().chain([table])));
        }
        if self.done.contains(table) || !table.database.eq_ignore_ascii_case(self.database) {
            return Ok(());
        }
        match self.catalogs().live(table)? {
            Some((view, _)) if view.is_refreshed() => self.run_with_upstream(&view),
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
        if text.is_empty() {
            return Ok(vec![]);
        }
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

/// A follower's query as a view, so that the compiler says which tables it reads.
pub fn as_view(follower: &follow::Definition, select: &str) -> Definition {
    Definition {
        query: select.into(),
        options: Options {
            pk: vec![],
            mode: Mode::Merge,
            strategy: StrategyOption::Full,
            p: Threshold::default(),
            fail_on_conflict: true,
            log_drops: true,
            is_p_given: false,
            is_unlogged: false,
        },
        settings: follower.settings.clone(),
        fallback: None,
        sizes: vec![],
        builtins: Default::default(),
        accepted: String::new(),
    }
}
