//! Finds out whether a Trickle's table has the rows that its record accounts for.
//!
//! Its checksum always tells, but takes a scan. There are three short cuts, and where one fails the
//! scan decides:
//!
//! - The write-ahead log may show that nobody else has written to it since our last commit.
//! - If nothing was updated or checkpointed since this process last looked, an edit has changed
//!   the number of rows or added a rowid.
//! - Row groups that still lie in the same blocks can only have lost rows, so the number of rows
//!   and the checksum of the others tell.

use std::collections::{BTreeMap, BTreeSet};

use super::fields::{Prefix, Sealed};
use super::storage::Storage;
use super::zeros::may_lose_signs;
use super::{Health, Trickle};
use crate::cache::Cache;
use crate::collection::{Checksum, Executor, Position};
use crate::error::Result;
use crate::session::{Row, Session};
use crate::sql::{Query, find, is_all_large, large};

/// Fewer rows are scanned in about the time that any statement takes.
const FEW_ROWS: u64 = 2_000;
/// A table with fewer rows and fewer values is scanned too fast to be worth a [`Sealed`].
const MANY_ROWS: u64 = 200_000;
const MANY_VALUES: u64 = 1_000_000;
/// A list of the database's tables takes about as long as a scan of this many rowids.
const LISTING_ROWS: u64 = 1_000_000;
/// DuckDB's time to plan a union grows faster than its length.
pub(super) const TABLES_AT_ONCE: usize = 16;
/// Rows that are not yet committed have rowids from here on.
const UNCOMMITTED: u64 = 36_028_797_018_960_000;

/// By instance, database and id.
static AUDITS: Cache<(u64, String, String), Audit> = Cache::new(65_536);

/// When a table was last known to be intact.
#[derive(Clone, Copy)]
struct Audit {
    /// What its record said.
    totals: (u64, Checksum),
    transaction: u64,
    /// The version of the table, and the last checkpoint of its database.
    storage: Option<(usize, u64)>,
    /// A row that is inserted later has at least this rowid.
    next_rowid: u64,
    sealed: Option<Sealed>,
    /// The Trickle's last write when its rows were last read.
    read_at: u64,
}

impl Trickle {
    /// Whether anything was done to it by hand.
    pub fn health(&self, session: &Session) -> Result<Health> {
        Ok(Self::health_of_all(session, &[self])?.remove(0))
    }

    /// [`Self::health`] for each, usually in one statement.
    pub fn health_of_all(session: &Session, trickles: &[&Self]) -> Result<Vec<Health>> {
        let (mut healths, mut quick, mut slow) = (vec![], vec![], vec![]);
        let mut listed = BTreeMap::new();
        for (at, trickle) in trickles.iter().enumerate() {
            healths.push(trickle.check(session)?);
            if healths[at] != Health::Intact || trickle.current_audit(session).is_some() {
                continue;
            }
            let last = trickle.last_audit(session);
            if let Some(mut last) = last
                && session.still_holds(&trickle.table(), trickle.fact(session)?)?
            {
                last.transaction = session.transaction_id();
                trickle.remember(session, last);
                continue;
            }
            let auditor = Auditor::new(session, trickle, last)?;
            let scans_rowids = !session.skips_by_rowid() && trickle.rows > large(LISTING_ROWS);
            if scans_rowids && !listed.contains_key(&trickle.database) {
                listed.insert(&trickle.database, session.tables(&trickle.database)?);
            }
            let mut tables = listed.get(&trickle.database).into_iter().flatten();
            let listed = tables.find(|it| it.table == trickle.table());
            match auditor.signs_of_edits(listed.map(|it| it.rowids)) {
                Some(test) => quick.push((at, auditor, test)),
                None => slow.push((at, auditor)),
            }
        }
        let is_read = !quick.is_empty() || !slow.is_empty();
        if is_read {
            session.lap_if_long("read the catalog");
        }
        for quick in quick.chunks(TABLES_AT_ONCE) {
            let mut objections = vec![];
            let mut databases = BTreeMap::new();
            for (nth, (_, auditor, own)) in quick.iter().enumerate() {
                objections.extend(own.iter().map(|it| format!("(SELECT {nth} {it})")));
                if !auditor.is_small() {
                    databases.insert(&auditor.trickle.database, &auditor.storage);
                }
            }
            let signs = databases.iter();
            let signs = signs.flat_map(|(name, it)| it.signs_of_updates(session, name));
            objections.extend(BTreeSet::from_iter(
                signs.map(|it| format!("(SELECT -1 {it})")),
            ));
            if !databases.is_empty() {
                objections.push(format!("(SELECT -2 {})", session.other_connections()));
            }
            let rows = session.query(&objections.join(" UNION ALL "))?;
            let holds = |nth| rows.iter().all(|it| it.int(0) != Some(nth));
            // Another connection's checkpoint frees the memory of updates before it writes a header.
            if holds(-1) && !holds(-2) {
                databases
                    .keys()
                    .try_for_each(|it| session.await_checkpoint(it))?;
            }
            for (nth, (at, auditor, _)) in (0..).zip(quick) {
                let is_quiet =
                    || holds(-1) && auditor.storage.last_checkpoint() == auditor.checkpoint;
                match holds(nth) && (auditor.is_small() || is_quiet()) {
                    true => auditor.pass(
                        auditor.last.map_or(0, |it| it.next_rowid),
                        auditor.sealed(),
                        auditor.is_small(),
                    ),
                    false => slow.push((*at, auditor.clone())),
                }
            }
        }
        for (at, auditor) in slow {
            healths[at] = auditor.scan()?;
        }
        if is_read {
            session.lap("check for edits by hand", None);
        }
        Ok(healths)
    }

    /// Whether the run that led here from `then` has left most of a large table unsealed.
    pub(super) fn is_worth_sealing(&self, then: Option<&Position>) -> bool {
        let now = self.position();
        let added = then.map_or(self.rows, |then| now.added.saturating_sub(then.added));
        let is_replaced = then.is_some_and(|then| {
            then.sequence != now.sequence
                && self.sealed.is_none()
                && then.added + then.removed == now.added + now.removed
        });
        !is_all_large() && self.is_large() && (is_replaced || 4 * added > self.rows)
    }

    fn is_large(&self) -> bool {
        self.rows > large(MANY_ROWS) || self.rows * self.columns.len() as u64 > MANY_VALUES
    }

    /// Spares the next call a scan of a table that this call has just written and committed.
    pub(super) fn seal(&self, session: &Session) -> Result<()> {
        let table = self.table();
        let is_known =
            session.has_just_made(&table) || session.still_holds(&table, self.fact(session)?)?;
        if !is_known || may_lose_signs(session, &self.database, &self.columns)? {
            return Ok(());
        }
        let auditor = Auditor::new(session, self, None)?;
        let Some(prefix) = auditor.storage.prefixes(session, &table)?.pop() else {
            return Ok(());
        };
        let sealed = Sealed {
            prefix,
            checksum: self.checksum,
        };
        let (row, _) = auditor.scan_after(Some(sealed), Some(prefix))?;
        if row.count(0) == self.rows && auditor.storage.last_checkpoint() == auditor.checkpoint {
            let checksum = self.checksum.minus(Checksum::read(&row, 2));
            auditor.pass(row.count(3), Some(Sealed { prefix, checksum }), true);
        }
        Ok(())
    }

    fn fact(&self, session: &Session) -> Result<String> {
        let checkpoint = match may_lose_signs(session, &self.database, &self.columns)? {
            true => Storage::of(session, &self.database)?.last_checkpoint(),
            false => None,
        };
        Ok(format!("{} {} {checkpoint:?}", self.rows, self.checksum.0))
    }

    /// Whether its rows are sure to have kept their freshness since the write `sequence`. Its
    /// checksum leaves that out.
    pub(super) fn is_unedited_since(&self, session: &Session, sequence: u64) -> bool {
        (self.current_audit(session)).is_some_and(|it| it.read_at <= sequence)
    }

    fn current_audit(&self, session: &Session) -> Option<Audit> {
        let last = self.last_audit(session);
        last.filter(|it| it.transaction == session.transaction_id())
    }

    fn audit_key(&self, session: &Session) -> (u64, String, String) {
        (session.instance(), self.database.clone(), self.id.clone())
    }

    fn last_audit(&self, session: &Session) -> Option<Audit> {
        let last = AUDITS.get(&self.audit_key(session));
        last.filter(|audit| audit.totals == (self.rows, self.checksum))
    }

    fn remember(&self, session: &Session, audit: Audit) {
        if !session.is_recording() {
            AUDITS.insert(self.audit_key(session), audit);
        }
    }

    /// Carries what is known of the table across a run that found it as `before`.
    pub(super) fn note_run(&self, session: &Session, before: Option<&Self>) -> Result<()> {
        let version = session.version_of(&self.table())?;
        let last = before.and_then(|it| it.last_audit(session));
        let read_at = last.map_or(self.progress.sequence, |it| it.read_at);
        let last = last.filter(|it| it.storage.is_some_and(|(then, _)| Some(then) == version));
        // The rows of an earlier write of this transaction may have been deleted again.
        let added = before.filter(|it| it.baseline.is_none());
        let added = added.and_then(|it| self.position().added.checked_sub(it.position().added));
        let audit = Audit {
            totals: (self.rows, self.checksum),
            transaction: session.transaction_id(),
            storage: added.and(last).and_then(|it| it.storage),
            next_rowid: last.map_or(0, |it| it.next_rowid) + added.unwrap_or(0),
            sealed: last.and_then(|it| it.sealed),
            read_at,
        };
        self.remember(session, audit);
        Ok(())
    }

    /// Gives the record what this transaction has learnt of the table's row groups. After a write,
    /// it returns a query that is true if the table has as many rows as the record says.
    pub(super) fn close_audit(&mut self, session: &Session, was: Written) -> Result<Option<Query>> {
        let audit = self.current_audit(session);
        if audit.is_some() {
            session.note_fact(&self.table(), self.fact(session)?, true)?;
        }
        if audit.is_some() || was != Written::Not {
            self.sealed = audit.and_then(|it| it.sealed);
        }
        let rows = self.state();
        // Sealed row groups that lose rows have another checksum.
        if let Some((mut audit, sealed)) = audit.zip(self.sealed).filter(|_| was.may_have_deleted())
        {
            let rest = rows.filter(format!("rowid >= {}", sealed.prefix.rowids));
            let rest = session.ask(&rest.select(self.checksum_sql()))?;
            self.sealed = rest.map(|row| Sealed {
                checksum: self.checksum.minus(Checksum::read(&row, 0)),
                ..sealed
            });
            audit.sealed = self.sealed;
            self.remember(session, audit);
        }
        Ok(match was {
            Written::Not => None,
            // A count of all rows is slow after a deletion. The audit has counted the old ones and
            // the DELETE those that went, which leaves those that came.
            Written::Once { added, .. }
                if session.skips_by_rowid() && audit.is_some_and(|it| it.storage.is_some()) =>
            {
                let new = rows.filter(format!("rowid >= {UNCOMMITTED}"));
                Some(new.select(sql!("coalesce(sum(1), 0) = {added}")))
            }
            _ => Some(rows.select(sql!("count(*) = {}", self.rows))),
        })
    }
}

/// What a transaction did to the rows of a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Written {
    Not,
    /// One change, with this many rows of each sign.
    Once {
        added: u64,
        removed: u64,
    },
    Otherwise,
}

impl Written {
    /// From where the table stood `then`, unless it is new, to where it stands `now`.
    pub fn between(then: Option<&Position>, now: &Position) -> Self {
        match then {
            Some(then) if then == now => Self::Not,
            Some(then)
                if now.sequence == then.sequence + 1
                    && now.added + now.removed > then.added + then.removed =>
            {
                Self::Once {
                    added: now.added - then.added,
                    removed: now.removed - then.removed,
                }
            }
            _ => Self::Otherwise,
        }
    }

    fn may_have_deleted(self) -> bool {
        !matches!(self, Self::Not | Self::Once { removed: 0, .. })
    }
}

/// One look at one table.
#[derive(Clone)]
struct Auditor<'a> {
    session: &'a Session,
    trickle: &'a Trickle,
    last: Option<Audit>,
    storage: Storage,
    version: Option<usize>,
    /// The last one before any row was read.
    checkpoint: Option<u64>,
}

impl<'a> Auditor<'a> {
    fn new(session: &'a Session, trickle: &'a Trickle, last: Option<Audit>) -> Result<Self> {
        let has_rowids = find(&trickle.columns, "rowid").is_none();
        let storage = match has_rowids && trickle.rows > large(FEW_ROWS) {
            true => Storage::of(session, &trickle.database)?,
            false => Storage::Unknown,
        };
        Ok(Self {
            session,
            trickle,
            last,
            version: session.version_of(&trickle.table())?,
            checkpoint: storage.last_checkpoint(),
            storage,
        })
    }

    fn is_small(&self) -> bool {
        self.trickle.rows <= large(FEW_ROWS)
    }

    fn sealed(&self) -> Option<Sealed> {
        self.last.map_or(self.trickle.sealed, |it| it.sealed)
    }

    /// `FROM` clauses that have no row if the table is intact. Of one that is not small, they tell
    /// only if nothing was updated. `rowids` is how many it has given out, if that is known.
    fn signs_of_edits(&self, rowids: Option<u64>) -> Option<Vec<String>> {
        let (trickle, table) = (self.trickle, self.trickle.table());
        let miscounted = sql!("FROM {table} HAVING count(*) <> {}", trickle.rows);
        if self.is_small() {
            let (found, recorded) = (trickle.checksum_sql(), trickle.checksum.0);
            return Some(vec![format!(
                "{miscounted} OR {found} IS DISTINCT FROM CAST('{recorded}' AS UHUGEINT)"
            )]);
        }
        let storage = self.version.zip(self.checkpoint)?;
        let last = self.last.filter(|it| it.storage == Some(storage))?;
        if rowids.is_some_and(|rowids| rowids <= last.next_rowid) {
            return Some(vec![miscounted]);
        }
        let inserted = format!("FROM {table} WHERE rowid >= {} LIMIT 1", last.next_rowid);
        Some(vec![miscounted, inserted])
    }

    fn scan(&self) -> Result<Health> {
        let (session, trickle) = (self.session, self.trickle);
        if let Storage::Unknown = self.storage {
            let health = trickle.check_contents(session)?;
            if health == Health::Intact {
                self.pass(0, None, true);
            }
            return Ok(health);
        }
        let prefixes = match trickle.is_large() {
            true => self.storage.prefixes(session, &trickle.table())?,
            false => vec![],
        };
        let sealed = self.sealed().filter(|it| prefixes.contains(&it.prefix));
        let longest = prefixes.last().copied();
        let (mut row, mut health) = self.scan_after(sealed, longest)?;
        if sealed.is_some() && health != Health::Intact {
            (row, health) = self.scan_after(None, longest)?;
        }
        if health == Health::Intact {
            let checksum = trickle.checksum.minus(Checksum::read(&row, 2));
            // A checkpoint meanwhile may have written rows that our snapshot does not show.
            let longest = longest.filter(|_| self.storage.last_checkpoint() == self.checkpoint);
            let renewed = longest.map(|prefix| Sealed { prefix, checksum });
            self.pass(row.count(3), renewed.or(sealed), true);
        }
        Ok(health)
    }

    /// Reads the rows after `sealed`. The third column is the checksum of those after `longest`,
    /// and the fourth the next rowid.
    fn scan_after(&self, sealed: Option<Sealed>, longest: Option<Prefix>) -> Result<(Row, Health)> {
        let (trickle, table) = (self.trickle, self.trickle.table());
        let [first, last] =
            [sealed.map(|it| it.prefix), longest].map(|it| it.map_or(0, |it| it.rowids));
        let row = self.session.query_row(&sql!(
            "SELECT (SELECT count(*) FROM {table}), _duckstring_checksum(digest, 1), \
             _duckstring_checksum(digest, CAST(slot >= {last} AS BIGINT)), \
             coalesce(max(CASE WHEN slot < {UNCOMMITTED} THEN slot + 1 END), {first}) \
             FROM (SELECT {} AS digest, rowid AS slot FROM {table} WHERE rowid >= {first})",
            trickle.digest_sql()
        ))?;
        let mut checksum = Checksum::read(&row, 1);
        checksum.add(sealed.map(|it| it.checksum).unwrap_or_default());
        let health = trickle.judge((row.count(0), checksum));
        Ok((row, health))
    }

    fn pass(&self, next_rowid: u64, sealed: Option<Sealed>, has_read: bool) {
        let last = self.last.filter(|_| !has_read);
        let audit = Audit {
            totals: (self.trickle.rows, self.trickle.checksum),
            transaction: self.session.transaction_id(),
            storage: self.version.zip(self.checkpoint),
            next_rowid,
            sealed,
            read_at: last.map_or(self.trickle.progress.sequence, |it| it.read_at),
        };
        self.trickle.remember(self.session, audit);
    }
}
