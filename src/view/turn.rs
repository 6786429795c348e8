//! One view's or follower's turn in a call: its run, with all that follows from what it reads.

use std::sync::Arc;

use super::cleaning::{Cleaning, Erasing};
use super::compile::compiled;
use super::definition::{Definition, RunOptions, StrategyOption};
use super::history::StandIns;
use super::provenance::{carry_over, current, expiries, keeps_rows, recorded};
use super::reads::Reads;
use super::run::Runner;
use crate::error::Result;
use crate::follow::{self, Origin, Pull};
use crate::sql::{TableName, same_columns};
use crate::store::{Health, Mode, Provenance, Spec, Strategy, Trickle, Writer};

pub struct Turn<'t, 'a> {
    runner: &'t mut Runner<'a>,
    options: &'t RunOptions,
    table: &'t TableName,
    reads: &'t Reads,
    /// Its record before the run, if it has one.
    known: Option<Trickle>,
    provenance: Provenance,
    /// Whether this call is an erasure, and whether this run changes the way of some root's rows.
    is_erasure: bool,
    is_rerouted: bool,
    cleaning: Option<Cleaning>,
    stand_ins: StandIns,
    /// See [`expiries`].
    expiries: u64,
}

impl<'t, 'a> Turn<'t, 'a> {
    /// Its settings must be in force. `written` are the Trickles that this call has run so far.
    pub fn begin(
        runner: &'t mut Runner<'a>,
        options: &'t RunOptions,
        erasing: Option<&Erasing>,
        table: &'t TableName,
        reads: &'t Reads,
        written: &[TableName],
    ) -> Result<Self> {
        let (catalogs, database) = (&runner.sources.catalogs, &table.database);
        let known = catalogs.live(table)?.map(|(known, _)| known);
        let mut provenance = current(catalogs, reads, database)?;
        let (mut cleaning, mut is_rerouted, expiries) = (None, false, expiries(catalogs, reads)?);
        if let Some(known) = &known {
            if known.expiries.upstream != expiries {
                let mut catalog = catalogs.of(database)?;
                let own = &mut catalog.record_mut(&known.id).expiries;
                (own.is_due, own.has_lost_rows) = (true, true);
            }
            let before = recorded(catalogs, known)?;
            let f = options.f.unwrap_or(catalogs.of(database)?.next_f());
            carry_over(catalogs, known, &before, &mut provenance, f)?;
            is_rerouted = provenance.roots.iter().any(|it| it.rerouted == Some(f));
            cleaning = Cleaning::due(catalogs, known, &before, &provenance, erasing)?;
        }
        Ok(Self {
            stand_ins: StandIns::put_up(&runner.sources, reads, database, written)?,
            runner,
            options,
            table,
            reads,
            known,
            provenance,
            is_erasure: erasing.is_some(),
            is_rerouted,
            cleaning,
            expiries,
        })
    }

    pub fn run_view(&mut self, mut definition: Definition) -> Result<()> {
        let known = self.known.as_ref().filter(|it| it.view.is_some());
        let (Some(cleaning), Some(view)) = (&mut self.cleaning, known) else {
            // A stand-in may have other columns than the function that was bound.
            let plan = (self.reads.compiled.clone()).filter(|_| self.stand_ins.is_empty());
            return self.runner.run(self.table, definition, plan);
        };
        // It quotes an error, which may quote a row.
        definition.fallback = None;
        if (view.mode, definition.options.mode) == (Mode::Append, Mode::Append) {
            let catalogs = &self.runner.sources.catalogs;
            let plan = compiled(catalogs, &definition)?;
            let mut view = view.clone();
            if catalogs.health(&view)? != Health::Intact
                || !same_columns(&plan.plan.columns, &view.columns)
            {
                // Its rows can be compared with its query's only after a run.
                self.runner.run(self.table, definition.clone(), None)?;
                self.runner.reports.pop();
                let now = self.runner.sources.catalogs.intact(self.table)?;
                view = now.expect("it has just run");
            }
            cleaning.prepare_append_view(self.runner, &view, &definition, &plan)?;
        }
        if keeps_rows(view) || !self.reads.indirect.is_empty() {
            let mut catalog = self.runner.sources.catalogs.of(&view.database)?;
            catalog.record_mut(&view.id).doubt_state_after_erasure();
        }
        self.runner.run(self.table, definition, None)
    }

    /// `own` holds the options that are for this follower alone.
    pub fn pull(
        &mut self,
        definition: &follow::Definition,
        origin: &Origin,
        own: &RunOptions,
    ) -> Result<()> {
        let (sources, table, f) = (&self.runner.sources, self.table, self.options.f);
        let (session, catalogs) = (sources.session, &sources.catalogs);
        let mut pull = Pull {
            session,
            definition,
            f,
            retention: own.retention.clone(),
            cluster_by: own.cluster_by.clone(),
            expire: own.expire.clone(),
            reads_all: self.options.strategy == Some(StrategyOption::Full),
        };
        let mut only_recorded = None;
        if let (Some(cleaning), Some(known)) = (&mut self.cleaning, &self.known) {
            cleaning.refuse_blind_follower(catalogs, known)?;
            if !keeps_rows(known) && (cleaning.is_blind || self.is_rerouted) {
                pull.reads_all = true;
            } else if self.is_erasure {
                only_recorded = Some(known);
            } else if keeps_rows(known) {
                // A key that was erased may since have been written again.
                catalogs.adopt_edits([table].into_iter(), &table.database, f)?;
                cleaning.erase_keys(catalogs, known)?;
            }
        }
        let mut catalog = catalogs.of(&table.database)?;
        let report = match only_recorded {
            None => pull.run(&mut catalog, table, origin, &self.reads.tables)?,
            Some(known) => {
                let spec = Spec {
                    f,
                    ..Spec::default()
                };
                let writer = Writer::reopen(session, &mut catalog, known, spec)?;
                writer.finish(Strategy::Incremental, None)?
            }
        };
        drop(catalog);
        sources.written(table, true);
        self.runner.add_report(table, report);
        Ok(())
    }

    /// Returns its id, if rows were erased from it.
    pub fn end(mut self) -> Result<Option<String>> {
        self.stand_ins.take_down(&self.runner.sources)?;
        let mut cleaned = None;
        if let (Some(cleaning), Some(known)) = (self.cleaning, &self.known) {
            cleaning.finish(self.runner, known, &mut self.provenance)?;
            cleaned = Some(known.id.clone());
        }
        let mut catalog = self.runner.sources.catalogs.of(&self.table.database)?;
        let id = catalog.get(self.table).expect("it has just run").id.clone();
        let record = catalog.record_mut(&id);
        let is_pure = self.known.is_none() || self.provenance.sequence.is_some();
        let is_needed = keeps_rows(record) && !self.provenance.roots.is_empty();
        self.provenance.sequence = (is_pure && is_needed).then(|| record.position().sequence);
        record.provenance = Some(Arc::new(self.provenance));
        (record.expiries.upstream, record.expiries.is_due) = (self.expiries, false);
        Ok(cleaned)
    }
}
