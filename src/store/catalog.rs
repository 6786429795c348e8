//! The Trickles and mirrors of one database: read in one statement, written in one more.
//!
//! Each run appends the fields of its record that changed. An UPDATE would hold back checkpoints
//! for as long as the caller's statement runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value as Json};
use xxhash_rust::xxh3::Xxh3Default;

use super::audit::{TABLES_AT_ONCE, Written};
use super::fields::SourceRecord;
use super::names::{SCHEMA, hidden};
use super::storage::Storage;
use super::vacuum::vacuum;
use super::{Health, Mirror, Report, Trickle, identity, import, settle};
use crate::cache::Cache;
use crate::collection::{Freshness, Position, expect_rows};
use crate::error::Result;
use crate::session::{Row, Session};
use crate::sql::{Query, Statement, TableName, fill, ident, list, literal};

/// Of each Trickle, this many runs that succeeded are kept, and as many that failed.
pub(super) const RUNS_KEPT: usize = 100;

const FORMAT: i64 = 3;
/// With a sequence number, it names the field of a record that holds that write's token.
const TOKEN: &str = "token_";
/// Starts the id of a row that holds the whole record of a mirror.
const MIRROR: &str = "mirror ";
/// The catalog is compacted when it has this many rows more than four per Trickle.
const SPARE_ROWS: usize = 48;

/// Fails if a user's macro has given another meaning to an operator that generated SQL uses.
const OPERATORS_HOLD: &str = qualified!(
    "CASE WHEN \
    ((((((600 + 23 - 11) * 41 // 7 % 1000) | 4104) & 8190) >> 1) << 2) || '0' = '93600' THEN true \
    ELSE error('a macro has the name of an operator, such as \"+\", and gives other \
    results; drop it, or move it off the search path') END"
);

type Fields = Map<String, Json>;
type Record = (Arc<Fields>, Trickle);

pub struct Catalog {
    database: String,
    exists: bool,
    /// Whether it was found imported or in format 1.
    was_foreign: bool,
    /// Whether an import or an earlier format is still to be made good.
    needs_upgrade: bool,
    /// Whether every record has to be written afresh.
    is_outdated: bool,
    /// Whether it has gained a few dozen rows since then, or many of a table's rows have expired.
    is_crowded: bool,
    trickles: Vec<Trickle>,
    next_f: Freshness,
    /// Each record as it is stored, by id.
    stored: BTreeMap<String, Arc<Fields>>,
    last_serial: i64,
    runs: Vec<(String, Report)>,
    /// These leave their records as they are.
    failed_runs: Vec<(String, Report)>,
    /// Where each Trickle that has run stood before, by id.
    loaded: BTreeMap<String, Position>,
    forgotten: Vec<String>,
    mirrors: Vec<Mirror>,
    /// Their records as they are stored.
    stored_mirrors: Vec<Mirror>,
}

impl Catalog {
    /// Call it inside the transaction that will use it.
    pub fn load(session: &Session, database: &str) -> Result<Self> {
        let table = hidden(database, "catalog");
        let exists = session.is_native(database)? && session.exists(&table)?;
        let mut rows = match exists {
            true => session.query(&sql!(
                "SELECT #1, #2, #3, #4, open FROM {table}, duckdb_connection_count() AS c(open) \
                 WHERE {OPERATORS_HOLD}"
            ))?,
            false => Vec::new(),
        };
        let is_newer = |row: &&Row| !matches!(row.int(0), Some(1..=FORMAT));
        if let Some(row) = rows.iter().find(is_newer) {
            bail!(
                "the Trickles in {database} are stored in format {}, and this duckstring reads \
                 up to format {FORMAT}; upgrade the extension",
                row.count(0)
            );
        }
        session.recall_facts(database, rows.first().map_or(u64::MAX, |row| row.count(4)))?;
        rows.sort_by_key(|row| row.int(1));
        let (mut changes, mut mirrors) = (BTreeMap::<&str, Vec<&str>>::new(), BTreeMap::new());
        for row in &rows {
            let text = |column| row.str(column);
            if text(2).starts_with(MIRROR) {
                mirrors.insert(text(2), text(3));
            } else {
                changes.entry(text(2)).or_default().push(text(3));
            }
        }
        let is_crowded = changes.values().flatten().count() > SPARE_ROWS + 4 * changes.len();
        let damaged = |error| error!("the catalog of {database} is damaged: {error}");
        let (mut stored, mut trickles) = (BTreeMap::new(), Vec::new());
        for (id, changes) in changes {
            let (fields, trickle) = read_record(database, id, &changes).map_err(damaged)?;
            stored.insert(id.into(), fields);
            trickles.push(trickle);
        }
        let last_serial = rows.last().and_then(|row| row.int(1)).unwrap_or(0);
        let is_format_1 = rows.iter().any(|row| row.int(0) == Some(1));
        let was_foreign =
            exists && identity::locate(session, &mut trickles, is_format_1, last_serial)?;
        trickles.sort_by(|a, b| (&a.schema, &a.name).cmp(&(&b.schema, &b.name)));
        let needs_upgrade = was_foreign || rows.iter().any(|row| row.int(0) != Some(FORMAT));
        // An export may change a value in a source and its mirror alike, and so hide that from a
        // view. One of format 2 may lack rows. So none outlives an import or an upgrade.
        let mut kept = Vec::new();
        for record in mirrors.into_values().filter(|_| !needs_upgrade) {
            let mut mirror: Mirror = serde_json::from_str(record).map_err(damaged)?;
            mirror.database = database.into();
            kept.push(mirror);
        }
        let after_latest = trickles.iter().map(|trickle| trickle.latest_f().next());
        Ok(Self {
            database: database.into(),
            exists,
            was_foreign,
            needs_upgrade,
            is_outdated: false,
            is_crowded: is_crowded || trickles.iter().any(Trickle::has_many_expired),
            stored_mirrors: kept.clone(),
            mirrors: kept,
            next_f: after_latest.fold(Freshness::now(), Freshness::max),
            trickles,
            stored,
            last_serial,
            runs: Vec::new(),
            failed_runs: Vec::new(),
            loaded: BTreeMap::new(),
            forgotten: Vec::new(),
        })
    }

    pub fn database(&self) -> &str {
        &self.database
    }

    /// The default freshness of this call: now, or just past the latest if the clock is behind.
    pub fn next_f(&self) -> Freshness {
        self.next_f
    }

    /// Every record, also those whose table has been dropped by hand.
    pub fn trickles(&self) -> &[Trickle] {
        &self.trickles
    }

    /// The record of the table at `table`, or else of one that was dropped there.
    pub fn get(&self, table: &TableName) -> Option<&Trickle> {
        let named = self.trickles.iter().filter(|trickle| {
            trickle.name.eq_ignore_ascii_case(&table.name)
                && trickle.schema.eq_ignore_ascii_case(&table.schema)
                && trickle.database.eq_ignore_ascii_case(&table.database)
        });
        named.min_by_key(|trickle| trickle.is_lost)
    }

    /// The Trickle at `table`, unless its table has been dropped or replaced by hand.
    pub fn get_live(&self, session: &Session, table: &TableName) -> Result<Option<&Trickle>> {
        match self.get(table) {
            Some(trickle) if trickle.check(session)? != Health::Missing => Ok(Some(trickle)),
            _ => Ok(None),
        }
    }

    /// The Trickle that now has the name under which a view read `source` from this database.
    pub fn successor(&self, source: &SourceRecord) -> Option<&Trickle> {
        let id = source.id.as_ref()?;
        let read = self.trickles.iter().find(|trickle| trickle.id == *id)?;
        self.get(&read.table_named(&source.label))
    }

    /// The views of this database that read the Trickle `id` directly.
    pub fn dependants(&self, id: &str) -> Vec<&Trickle> {
        let reads = |trickle: &&Trickle| {
            trickle.sources().iter().any(|source| {
                source.database.is_none() && self.successor(source).is_some_and(|it| it.id == id)
            })
        };
        self.trickles.iter().filter(reads).collect()
    }

    /// The Trickle of which `table` is the droplog or a hidden table.
    pub fn owner_of(&self, table: &TableName) -> Option<&Trickle> {
        self.trickles().iter().find(|it| match &*table.schema {
            SCHEMA => table.name.contains(&it.id),
            _ => it.logs().contains(table),
        })
    }

    /// The report of a run of `trickle` that failed. It is kept, unless that alone would take the
    /// database out of an earlier format.
    pub fn note_failure(
        &mut self,
        session: &Session,
        trickle: &Trickle,
        f: Option<Freshness>,
        reason: String,
    ) -> Result<Report> {
        let report = trickle.failed_run(f.unwrap_or(self.next_f), reason);
        if !self.needs_upgrade {
            self.settle(session)?;
        }
        self.failed_runs.push((trickle.id.clone(), report.clone()));
        Ok(report)
    }

    /// Fails while the dbt package lists models that a run may have left with only some rows.
    pub fn refuse_cut_down_inputs(&self, session: &Session) -> Result<()> {
        let table = hidden(&self.database, "cut_down");
        if session.exists(&table)? {
            let models =
                session.texts(&format!("SELECT DISTINCT model FROM {table} ORDER BY 1"))?;
            bail!(
                "a dbt run under --empty or --sample has not ended, and may have cut down {}; \
                 build those with dbt run first, or DROP TABLE {table}",
                list(models)
            );
        }
        Ok(())
    }

    pub fn mirrors(&self) -> &[Mirror] {
        &self.mirrors
    }

    pub fn put_mirror(&mut self, mirror: Mirror) {
        self.mirrors.retain(|known| known.id != mirror.id);
        self.mirrors.push(mirror);
    }

    pub fn drop_mirrors(
        &mut self,
        session: &Session,
        is_doomed: impl Fn(&Mirror) -> bool,
    ) -> Result<()> {
        for mirror in self.mirrors.extract_if(.., |it| is_doomed(it)) {
            (mirror.tables().iter()).try_for_each(|it| session.drop_relation(it))?;
            self.is_outdated = true;
        }
        Ok(())
    }

    /// Creates the hidden schema, or settles it. It comes before any table is put there.
    pub fn prepare(&mut self, session: &Session) -> Result<()> {
        if !self.exists {
            session.query(&format!("SELECT {OPERATORS_HOLD}"))?;
            let template = include_str!("../../sql/catalog.sql");
            session.execute(fill(template, &[("schema", &self.schema())]))?;
            import::seal(session, &self.database)?;
            self.exists = true;
        }
        self.settle(session)
    }

    /// Makes good an upgrade, an import and any renames, and now and then frees space. It comes
    /// before every other write.
    pub fn settle(&mut self, session: &Session) -> Result<()> {
        if std::mem::take(&mut self.needs_upgrade) {
            settle::upgrade(session, &self.database, &self.trickles)?;
            Mirror::drop_all(session, &self.database)?;
            self.is_outdated = true;
        }
        // Names may have been swapped, so all are freed before any is taken.
        let mut renamed = Vec::new();
        let is_renamed = |it: &&mut Trickle| it.former_name.is_some();
        for trickle in self.trickles.iter_mut().filter(is_renamed) {
            renamed.push((trickle.take_down_companions(session)?, trickle.clone()));
            trickle.former_name = None;
        }
        for (drops, trickle) in renamed {
            let is_displaced = |it: &&Trickle| it.is_lost && it.table().is(&trickle.table());
            if let Some(displaced) = self.trickles.iter().find(is_displaced) {
                self.remove(session, &displaced.id.clone())?;
            }
            let about = format!("{}, which was renamed", trickle.name);
            trickle
                .put_up_companions(session, drops)
                .map_err(|error| error.about(about))?;
            self.is_outdated = true;
        }
        if std::mem::take(&mut self.is_crowded) {
            vacuum(session, &self.database, &mut self.trickles)?;
            self.is_outdated = true;
        }
        Ok(())
    }

    pub(super) fn record(
        &mut self,
        session: &Session,
        trickle: Trickle,
        report: Report,
    ) -> Result<()> {
        self.runs.push((trickle.id.clone(), report));
        let known = self.trickles.iter_mut().find(|it| it.id == trickle.id);
        trickle.note_run(session, known.as_deref())?;
        match known {
            Some(known) => {
                let before = std::mem::replace(known, trickle);
                let position = before.position();
                self.loaded.entry(before.id).or_insert(position);
            }
            None => self.trickles.push(trickle),
        }
        Ok(())
    }

    /// The record `id` and the report of its run in this call, to be changed. Its earlier
    /// versions will not be kept.
    pub fn amend(&mut self, id: &str) -> (&mut Trickle, Option<&mut Report>) {
        self.is_outdated = true;
        let record = self.trickles.iter_mut().find(|trickle| trickle.id == id);
        let run = self.runs.iter_mut().rfind(|(run, _)| run == id);
        (record.expect("it has a record"), run.map(|(_, run)| run))
    }

    /// The record `id`, to be changed. What changes is stored with its run in this call.
    pub fn record_mut(&mut self, id: &str) -> &mut Trickle {
        let record = self.trickles.iter_mut().find(|trickle| trickle.id == id);
        record.expect("it has a record")
    }

    /// Drops a Trickle and all that belongs to it.
    pub fn remove(&mut self, session: &Session, id: &str) -> Result<()> {
        self.settle(session)?;
        if let Some(index) = self.trickles.iter().position(|trickle| trickle.id == id) {
            self.trickles.remove(index).drop_objects(session)?;
            self.runs.retain(|(run, _)| run != id);
            self.forgotten.push(id.into());
        }
        Ok(())
    }

    /// Lets changelog views and window macros see the floors that this call has moved.
    pub fn store_floors(&mut self, session: &Session) -> Result<()> {
        let mut rows = vec![];
        for trickle in &self.trickles {
            let (now, id) = ((trickle.floor_f, trickle.trimmed), &trickle.id);
            let Some(stored) = self.stored.get_mut(id) else {
                continue;
            };
            let floor = [
                ("floor_f", serde_json::json!(now.0)),
                ("trimmed", now.1.into()),
            ];
            let floor = Fields::from_iter(floor.map(|(name, value)| (name.into(), value)));
            if floor.iter().any(|(name, it)| stored.get(name) != Some(it)) {
                self.last_serial += 1;
                rows.push(format!(
                    "({FORMAT}, {}, {}, {}, {}, {}, NULL)",
                    self.last_serial,
                    literal(id),
                    json(&floor),
                    now.0.sql(),
                    now.1,
                ));
                Arc::make_mut(stored).extend(floor);
            }
        }
        self.insert(session, &rows, "true").map(drop)
    }

    /// Writes what has changed. Call it once, last in the transaction.
    pub fn flush(&mut self, session: &Session) -> Result<()> {
        if self.trickles.iter().any(|it| it.former_name.is_some()) {
            self.settle(session)?;
        }
        let mut unread = self.mirrors.clone();
        unread.retain(|it| it.readings(&self.trickles).is_empty());
        self.drop_mirrors(session, |it| unread.contains(it))?;
        let (mut checks, mut unsealed) = (vec![], vec![]);
        for trickle in &mut self.trickles {
            let was = match self.runs.iter().any(|(id, _)| *id == trickle.id) {
                true => Written::between(self.loaded.get(&trickle.id), &trickle.position()),
                false => Written::Not,
            };
            let check = trickle.close_audit(session, was)?;
            if was != Written::Not && trickle.is_worth_sealing(self.loaded.get(&trickle.id)) {
                unsealed.push(trickle.table());
            }
            checks.extend(check.map(|check| (check, trickle.table(), trickle.rows)));
        }
        if self.is_outdated || !self.forgotten.is_empty() {
            self.compact(session)?;
        }
        let mut rows = Vec::new();
        for mirror in &self.mirrors {
            if !self.stored_mirrors.contains(mirror) {
                self.last_serial += 1;
                let (serial, id) = (self.last_serial, literal(&format!("{MIRROR}{}", mirror.id)));
                rows.push(format!(
                    "({FORMAT}, {serial}, {id}, {}, NULL, NULL, NULL)",
                    json(mirror)
                ));
            }
        }
        for trickle in &self.trickles {
            let runs = self.runs.iter().filter(|(id, _)| *id == trickle.id);
            let mut runs: Vec<_> = runs.map(|(_, run)| json(run)).collect();
            if !runs.is_empty() && !self.was_foreign {
                identity::note_written(session, trickle)?;
            }
            let sealed = serde_json::json!(trickle.sealed);
            let is_stored = |it: &Arc<Fields>| it.get("sealed").unwrap_or(&Json::Null) == &sealed;
            if runs.is_empty() && !self.stored.get(&trickle.id).is_some_and(is_stored) {
                runs.push("NULL".into());
            }
            for run in runs {
                let stored = Arc::make_mut(self.stored.entry(trickle.id.clone()).or_default());
                let mut changes = fields(trickle)?;
                changes.retain(|name, value| stored.get(name) != Some(value));
                self.last_serial += 1;
                rows.push(format!(
                    "({FORMAT}, {}, {}, {}, {}, {}, {run})",
                    self.last_serial,
                    literal(&trickle.id),
                    json(&changes),
                    trickle.floor_f.sql(),
                    trickle.trimmed,
                ));
                stored.extend(changes);
            }
        }
        for (id, run) in self.failed_runs.drain(..).filter(|_| !self.needs_upgrade) {
            if let Some(trickle) = self.trickles.iter().find(|it| it.id == id) {
                self.last_serial += 1;
                let (serial, floor, trimmed) =
                    (self.last_serial, trickle.floor_f.sql(), trickle.trimmed);
                rows.push(format!(
                    "({FORMAT}, {serial}, {}, '{{}}', {floor}, {trimmed}, {})",
                    literal(&id),
                    json(&run)
                ));
            }
        }
        self.insert_checked(session, rows, &checks)?;
        if !std::mem::take(&mut self.runs).is_empty()
            && !session.is_recording()
            && let Storage::File { path, file, .. } = Storage::of(session, &self.database)?
        {
            session.keep_facts(hidden(&self.database, "catalog"), &path, file)?;
            if !unsealed.is_empty() {
                session.follow_up(move |session| Self::seal(session, &unsealed));
            }
        }
        Ok(())
    }

    /// Only after a commit does DuckDB show where a table's new rows lie.
    fn seal(session: &Session, tables: &[TableName]) -> Result<()> {
        let mut catalog = Self::load(session, &tables[0].database)?;
        for trickle in tables.iter().filter_map(|it| catalog.get(it)) {
            trickle.seal(session)?;
        }
        catalog.flush(session)
    }

    /// Inserts `rows`, and fails unless each table has as many rows as is given with it. The queries
    /// that say so are quicker than a count, and the last shares the statement.
    fn insert_checked(
        &self,
        session: &Session,
        rows: Vec<String>,
        checks: &[(Query, TableName, u64)],
    ) -> Result<()> {
        let Some(((last, ..), others)) = checks.split_last() else {
            return self.insert(session, &rows, "true").map(drop);
        };
        let mut holds = true;
        for checks in others.chunks(TABLES_AT_ONCE) {
            let all = Query::union_all(checks.iter().map(|it| it.0.clone()));
            let all = all.select(sql!("bool_and(#1)")).sql();
            holds &= session.query_row(&all)?.is_true(0);
        }
        if !holds || self.insert(session, &rows, &last.to_string())? == 0 {
            for (_, table, expected) in checks {
                expect_rows(table, session.count(table)?, *expected)?;
            }
            self.insert(session, &rows, "true")?;
        }
        Ok(())
    }

    fn insert(&self, session: &Session, rows: &[String], condition: &str) -> Result<u64> {
        let records = match rows {
            [] => return Ok(0),
            _ if session.is_recording() => Query::text("VALUES (…)"),
            _ => Query::text(format!("VALUES {}", list(rows))),
        };
        let columns = Some("format, serial, id, changes, floor_f, trimmed, run".into());
        let table = hidden(&self.database, "catalog");
        session.execute(Statement::Insert(table, columns, records.filter(condition)))
    }

    /// Empties the stored catalog, so that each record is written afresh.
    fn compact(&mut self, session: &Session) -> Result<()> {
        let forgotten = self.forgotten.drain(..).chain([String::new()]);
        let forgotten = list(forgotten.map(|id| literal(&id)));
        let values = [
            ("schema", &*self.schema()),
            ("kept", &RUNS_KEPT.to_string()),
            ("forgotten", &forgotten),
        ];
        session.execute(fill(include_str!("../../sql/compact.sql"), &values))?;
        for trickle in &mut self.trickles {
            trickle.archive_tokens(session)?;
        }
        self.is_outdated = false;
        self.stored.clear();
        self.stored_mirrors.clear();
        Ok(())
    }

    fn schema(&self) -> String {
        format!("{}.{SCHEMA}", ident(&self.database))
    }
}

/// Merges a record's changes. Every call reads every record, so the last result is remembered.
fn read_record(database: &str, id: &str, changes: &[&str]) -> serde_json::Result<Record> {
    static READ: Cache<String, (u128, Record)> = Cache::new(4096);
    let mut hasher = Xxh3Default::new();
    changes.iter().for_each(|it| hasher.update(it.as_bytes()));
    let digest = hasher.digest128();
    let key = format!("{id} {database}");
    if let Some((_, record)) = READ.get(&key).filter(|(known, _)| *known == digest) {
        return Ok(record);
    }
    let mut fields = Fields::new();
    for change in changes {
        fields.extend(serde_json::from_str::<Fields>(change)?);
    }
    let mut trickle: Trickle = serde::Deserialize::deserialize(&fields)?;
    let token = |(name, token): (&String, &Json)| {
        Some((name.strip_prefix(TOKEN)?.parse().ok()?, token.as_u64()?))
    };
    trickle.database = database.into();
    trickle.progress.tokens = fields.iter().filter_map(token).collect();
    let record = (Arc::new(fields), trickle);
    READ.insert(key, (digest, record.clone()));
    Ok(record)
}

fn fields(trickle: &Trickle) -> Result<Fields> {
    match serde_json::to_value(trickle) {
        Ok(Json::Object(mut fields)) => {
            let tokens = trickle.progress.tokens.iter();
            fields.extend(tokens.map(|(at, token)| (format!("{TOKEN}{at}"), (*token).into())));
            Ok(fields)
        }
        _ => bail!("could not store the record of {}", trickle.name),
    }
}

/// JSON as an SQL literal.
fn json(value: &impl serde::Serialize) -> String {
    literal(&serde_json::to_string(value).expect("a record has only text for keys"))
}
