//! The one writer, for inlets and views. A writer is one run of one Trickle.

mod append;
mod cluster;
mod correction;
mod feed;
mod fingerprints;
mod frozen;
mod handover;
mod merge;
mod outlived;
mod rebuild;
mod replay;
mod spec;
mod undone;
mod unlogged;

use std::time::Duration;

pub use spec::{Spec, refuse_unusable_name};

use self::spec::{new_record, refuse_mismatch, spell_key};
use super::ageing::Expiry;
use super::fields::{FollowRecord, NegativeZeros, ViewRecord};
use super::names::hidden;
use super::trickle::random;
use super::{Catalog, Counts, Health, Mode, Report, Strategy, Trickle};
use crate::collection::{
    Checks, Collection, Executor, Freshness, Log, Position, StoredChange, Summary,
    refuse_duplicate_keys,
};
use crate::error::Result;
use crate::session::{Lap, Session};
use crate::sql::{Column, FRESHNESS, Query, SEQUENCE, TableName, named, names, same_columns};

pub struct Writer<'a> {
    session: &'a Session,
    catalog: &'a mut Catalog,
    spec: Spec,
    /// The record as this run leaves it. It has no columns until the table exists.
    trickle: Trickle,
    previous_f: Option<Freshness>,
    /// Where it stood before this run.
    before: Position,
    /// Whether the stored rows may break the key: it is new, or they were edited by hand.
    key_in_doubt: bool,
    collations_in_doubt: bool,
    /// Whether the rows that are next accounted for were written in the table's order.
    is_sorted: bool,
    /// What had to be repaired, for the report.
    repair: Option<String>,
    remarks: Vec<String>,
    counts: Counts,
    /// How long it took to make the objects beside a new table.
    setup_time: Duration,
}

/// A run whose rows are all written, and that is yet to be recorded.
pub struct Written {
    pub trickle: Trickle,
    report: Report,
}

impl Written {
    /// The stages that `view` no longer lists are dropped.
    pub fn record(
        mut self,
        session: &Session,
        catalog: &mut Catalog,
        view: Option<ViewRecord>,
    ) -> Result<Report> {
        if let Some(mut view) = view {
            for stage in self.trickle.stages() {
                if view.tables().all(|it| *it != stage.name) {
                    session.drop_relation(&stage)?;
                }
            }
            let stages = view
                .stages
                .iter()
                .map(|it| hidden(&self.trickle.database, it));
            view.negative_zeros = match (&self.trickle.view, self.report.strategy) {
                (Some(last), Strategy::Skipped) => last.negative_zeros,
                _ => NegativeZeros::note(session, &Vec::from_iter(stages))?,
            };
            self.trickle.view = Some(view.into());
        }
        let report = &mut self.report;
        report.steps = session.take_laps();
        report.elapsed = Lap::total(&report.steps);
        report.steps.retain(|_| self.trickle.is_refreshed());
        catalog.record(session, self.trickle, report.clone())?;
        Ok(self.report)
    }
}

impl<'a> Writer<'a> {
    pub fn open(
        session: &'a Session,
        catalog: &'a mut Catalog,
        table: TableName,
        spec: Spec,
    ) -> Result<Self> {
        if !spec.is_view {
            session.require_autocommit(&format!("loading {}", table.name))?;
        }
        let f = spec.f.unwrap_or(catalog.next_f());
        catalog.settle(session)?;
        let known = catalog.get(&table).cloned();
        let health = known.as_ref().map(|it| it.health(session)).transpose()?;
        let health = health.unwrap_or(Health::Missing);
        let trickle = match known {
            Some(trickle) if health != Health::Missing => {
                refuse_mismatch(&trickle, &spec, f)?;
                trickle
            }
            leftover => {
                refuse_unusable_name(session, &table, spec.on_existing)?;
                if let Some(leftover) = leftover {
                    catalog.remove(session, &leftover.id)?;
                }
                catalog.prepare(session)?;
                new_record(table, &spec, f)?
            }
        };
        let is_behind_edit = trickle
            .edits
            .last()
            .is_some_and(|it| *it > trickle.f && *it >= f);
        let mut writer = Self::new(session, catalog, trickle, spec)?;
        match health {
            Health::Missing => {}
            Health::Intact if is_behind_edit => {
                writer.adopt("its rows were changed by hand".into())?
            }
            Health::Intact => writer.restore_public_log()?,
            Health::Altered(how) => writer.adopt(how)?,
        }
        writer.take_logging()?;
        writer.take_expiry();
        Ok(writer)
    }

    fn take_expiry(&mut self) {
        let (Some(condition), trickle) = (self.spec.expire.clone(), &mut self.trickle) else {
            return;
        };
        let regions = trickle
            .expiry
            .take()
            .map(|it| it.regions)
            .unwrap_or_default();
        if !condition.trim().is_empty() {
            let settings = self.session.settings().relative_to(&trickle.database);
            trickle.expiry = Some(Expiry {
                condition,
                settings,
                regions,
            });
        } else if !regions.is_empty() {
            // A follower is to equal its whole source again.
            trickle.bookmark = serde_json::Value::Null;
        }
    }

    /// [`Self::open`] for an inlet's Trickle, in the mode and under the key that it has.
    pub fn reopen(
        session: &'a Session,
        catalog: &'a mut Catalog,
        trickle: &Trickle,
        mut spec: Spec,
    ) -> Result<Self> {
        (spec.mode, spec.key) = (trickle.mode, trickle.key.clone());
        Self::open(session, catalog, trickle.table(), spec)
    }

    /// A run of `trickle` as its record has it, with no check of its table.
    pub fn new(
        session: &'a Session,
        catalog: &'a mut Catalog,
        mut trickle: Trickle,
        spec: Spec,
    ) -> Result<Self> {
        let previous_f = (!trickle.columns.is_empty()).then_some(trickle.f);
        trickle.baseline = Some(previous_f.map_or_else(Default::default, |_| trickle.baseline()));
        trickle.f = spec.f.unwrap_or(catalog.next_f());
        trickle.progress.next_token = (random()? >> 1).max(1);
        trickle.retention = spec.retention.or(&trickle.retention);
        Ok(Self {
            session,
            catalog,
            spec,
            before: trickle.position(),
            trickle,
            previous_f,
            key_in_doubt: false,
            collations_in_doubt: false,
            is_sorted: false,
            repair: None,
            remarks: vec![],
            counts: Counts::default(),
            setup_time: Duration::ZERO,
        })
    }

    /// The record so far. A new Trickle already has its id.
    pub fn trickle(&self) -> &Trickle {
        &self.trickle
    }

    /// Whether its table is still to be created.
    pub fn is_new(&self) -> bool {
        self.trickle.columns.is_empty()
    }

    pub fn setup_time(&self) -> Duration {
        self.setup_time
    }

    /// How many rows this run has changed so far, if it has looked.
    pub fn changed_rows(&self) -> Option<u64> {
        let counts = &self.counts;
        (!counts.is_unknown).then_some(counts.updated + counts.inserted.max(counts.deleted))
    }

    pub fn wanted_key(&self) -> &[String] {
        &self.spec.key
    }

    /// The key's columns, once the table exists.
    pub fn key(&mut self) -> Result<Vec<Column>> {
        self.take_key()?;
        Ok(self.trickle.key_columns())
    }

    pub fn set_bookmark(&mut self, bookmark: serde_json::Value) {
        self.trickle.bookmark = bookmark;
    }

    pub fn remember_style(&mut self, column: String, style: &str) {
        self.trickle.styles.insert(column, style.into());
    }

    /// Adds to the report's reason.
    pub fn remark(&mut self, remark: String) {
        self.remarks.push(remark);
    }

    pub fn set_replace_by(&mut self, names: Vec<String>) {
        self.trickle.replace_by = names;
    }

    pub fn set_follows(&mut self, record: FollowRecord) {
        self.trickle.follows = Some(record);
    }

    /// Ends its history at this run, since rows were erased where its own come from.
    pub fn erase_history(&mut self) -> Result<()> {
        self.trickle.erase_history(self.session)?;
        self.trickle.seal_erasure(self.session, true)
    }

    /// Whether the Trickle had no run before this one.
    pub fn is_first_run(&self) -> bool {
        self.previous_f.is_none()
    }

    /// Takes in what was done to the table by hand.
    fn adopt(&mut self, how: String) -> Result<()> {
        let (f, trickle) = (self.trickle.f, &mut self.trickle);
        let has_its_key = !self.spec.is_view && self.spec.key == trickle.key;
        let reason = trickle.adopt_edits(self.session, &how, self.previous_f.unwrap_or(f), f)?;
        if has_its_key {
            self.spec.key.clone_from(&trickle.key);
        }
        (self.key_in_doubt, self.repair) = (true, Some(reason));
        self.reshape_feed_tables()?;
        self.restore_public_log()
    }

    /// Removes from an edited append view the rows that its query does not give.
    fn remove_edited_rows(&mut self, rows: &Query) -> Result<()> {
        let bag = self.table()?.without_key();
        let excess = bag.store(self.session, &bag.diff(rows).removed(), Checks::default())?;
        self.session.run_all(bag.apply(&excess))?;
        self.account(&excess.summary);
        self.trickle.progress.sever("its rows were changed by hand");
        Ok(())
    }

    /// A run that only reads the whole table, and takes it as it stands if it was edited by hand.
    pub fn repair(mut self) -> Result<Report> {
        if let Health::Altered(how) = self.trickle.check_contents(self.session)? {
            self.adopt(how)?;
        }
        self.settle_key()?;
        let strategy = match self.repair {
            Some(_) => Strategy::Full,
            None => Strategy::Skipped,
        };
        self.finish(strategy, None)
    }

    /// Makes a whole state's collations count as part of its columns. That costs a few statements.
    pub fn expect_other_collations(&mut self) {
        self.collations_in_doubt = true;
    }

    /// Writes the complete state, evaluating `rows` once. `columns` are its user columns.
    pub fn replace(&mut self, rows: &Query, columns: Vec<Column>) -> Result<()> {
        let rows = rows.select(names(&columns));
        // The stored rows may be those of another query.
        self.spec.inner_key.clear();
        if self.trickle.frozen.is_some() {
            self.replace_unfrozen(&rows, columns)
        } else if self.outlives_sources() {
            self.replace_all(&self.with_outlived(&rows, &columns)?, columns)
        } else {
            self.replace_all(&rows, columns)
        }
    }

    fn replace_all(&mut self, rows: &Query, columns: Vec<Column>) -> Result<()> {
        let rows = rows.select(names(&columns));
        if self.is_new() || self.trickle.mode != self.spec.mode {
            return self.create(&rows, columns);
        }

        if !same_columns(&columns, &self.trickle.columns) || self.collates_otherwise(&rows)? {
            // Rows that outlived a dropped change exist nowhere else, so they are kept.
            if self.spec.mode == Mode::Merge || self.spec.fail_on_conflict {
                return self.create(&rows, columns);
            }
            self.reshape(columns)?;
        }
        self.take_key()?;
        match self.spec.mode {
            Mode::Merge => self.merge_state(&rows),
            Mode::Append => {
                // A view that drops nothing equals its query, so an edit can be undone.
                if self.repair.is_some() && self.spec.fail_on_conflict {
                    self.remove_edited_rows(&rows)?;
                }
                self.append_state(&rows)
            }
        }
    }

    /// Applies a consolidated Z-set to the table as it stands, also in a replay.
    pub fn write(&mut self, change: &Query, inserts_only: bool) -> Result<()> {
        let change = self.store(change, inserts_only, true)?;
        self.apply(&change)
    }

    /// Evaluates a Z-set for [`Self::apply`]. Unless `is_net`, its rows may cancel.
    pub fn store(
        &mut self,
        change: &Query,
        inserts_only: bool,
        is_net: bool,
    ) -> Result<StoredChange> {
        if self.is_new() || self.trickle.mode != self.spec.mode {
            bail!("a change cannot be applied before the whole state is written");
        }
        self.take_key()?;
        self.settle_key()?;
        let checks = Checks {
            keys: !inserts_only || !self.spec.key_is_proven,
            netting: !is_net && !inserts_only,
            inserts_only,
        };
        let change = self.outside_frozen(change, checks)?;
        self.table()?.store(self.session, &change, checks)
    }

    pub fn apply(&mut self, change: &StoredChange) -> Result<()> {
        match self.spec.mode {
            _ if change.size == 0 => Ok(()),
            Mode::Merge => self.merge_change(&self.table()?, change),
            Mode::Append if self.outlives_sources() => match self.beside_expiry(change)? {
                rest if rest.size > 0 => self.append_change(&rest),
                _ => Ok(()),
            },
            Mode::Append => self.append_change(change),
        }
    }

    /// Records the run of an inlet or a follower.
    pub fn finish(mut self, strategy: Strategy, reason: Option<String>) -> Result<Report> {
        self.close(strategy, reason)?
            .record(self.session, self.catalog, None)
    }

    /// Ends the writing.
    pub fn close(&mut self, strategy: Strategy, reason: Option<String>) -> Result<Written> {
        if self.is_new() {
            bail!("its first run wrote nothing");
        }
        self.close_corrections();
        self.keep_clustered()?;
        if self.counts.changed() && !self.counts.is_unknown {
            self.forget_until(&self.before.clone())?;
        }
        let logged = self.counts.changed() || self.counts.dropped > 0;
        if logged || self.trickle.retention.time.is_some() || self.spec.retention.runs.is_some() {
            self.trickle.trim(self.session)?;
            self.session.lap_if_long("trim the history");
        }
        let reasons = [self.undone()?, reason].into_iter().flatten();
        let reasons = reasons.chain(self.remarks.drain(..));
        let reason = reasons.reduce(|first, second| format!("{first}; {second}"));

        let report = Report {
            name: self.trickle.name.clone(),
            strategy: self.previous_f.map_or(Strategy::Initial, |_| strategy),
            reason: self.repair.take().or(reason),
            counts: self.counts,
            previous_f: self.previous_f,
            f: self.trickle.f,
            elapsed: Duration::ZERO,
            steps: vec![],
        };
        let trickle = std::mem::take(&mut self.trickle);
        Ok(Written { trickle, report })
    }

    fn collates_otherwise(&self, rows: &Query) -> Result<bool> {
        if !self.collations_in_doubt || !self.trickle.columns.iter().any(Column::is_text) {
            return Ok(false);
        }
        let empty = self.session.scratch(&rows.limit(0))?;
        Ok(self.session.collations(&empty.name)?
            != self.session.collations(&self.trickle.table())?)
    }

    /// Its table, to take in this run's next write.
    fn table(&self) -> Result<Collection> {
        let (mut table, session) = (self.trickle.collection(), self.session);
        (table.size, table.key_is_proven) = (Some(self.trickle.rows), self.spec.key_is_proven);
        table.cluster = named(&table.columns, &self.trickle.cluster.by);
        // An append view may hold rows that its query no longer has.
        if self.trickle.mode == Mode::Merge {
            // A frozen row may have the same row number as one of today's.
            if self.trickle.frozen.is_none() {
                table.inner_key = named(&table.columns, &self.spec.inner_key);
            }
            let (f, sequence) = (self.trickle.f.sql(), self.trickle.progress.sequence + 1);
            let stamp = format!("{f} AS {FRESHNESS}, {sequence} AS {SEQUENCE}");
            table.log = Some(Log {
                table: self.trickle.log(),
                stamp,
            });
        }
        if table.key.iter().any(Column::is_text) {
            let own = session.shape(&table.table)?.and_then(|it| it.collations);
            let has_default = session.settings().get("default_collation") > Some("");
            table.may_collate = own != Some(String::new()) || has_default;
        }
        Ok(table)
    }

    pub fn is_replay(&self) -> bool {
        self.previous_f == Some(self.trickle.f)
    }

    /// Gives the record the wanted key, spelt as its columns are.
    fn take_key(&mut self) -> Result<()> {
        let key = spell_key(&self.spec.key, &self.trickle.columns)?;
        self.key_in_doubt |= key != self.trickle.key;
        self.trickle.key = key;
        Ok(())
    }

    fn settle_key(&mut self) -> Result<()> {
        if std::mem::take(&mut self.key_in_doubt) {
            let table = self.trickle.collection();
            self.session
                .run_all(refuse_duplicate_keys(&table.rows, &table.key))?;
        }
        Ok(())
    }

    /// Takes the number of rows and their checksum from the table.
    fn measure(&mut self) -> Result<()> {
        let trickle = &mut self.trickle;
        let totals = self.session.measure(&trickle.state(), &trickle.columns)?;
        (trickle.rows, trickle.checksum) = totals;
        Ok(())
    }

    /// Accounts for a change that has been made to the table.
    fn account(&mut self, change: &Summary) {
        let trickle = &mut self.trickle;
        trickle.rows = (trickle.rows + change.added).saturating_sub(change.removed);
        trickle.checksum.add(change.checksum);
        if !std::mem::take(&mut self.is_sorted) {
            trickle.cluster.unsorted += change.added;
        }
        trickle.progress.advance(trickle.f, change);
        self.counts.inserted += change.added - change.updated;
        self.counts.deleted += change.removed - change.updated;
        self.counts.updated += change.updated;
    }
}
