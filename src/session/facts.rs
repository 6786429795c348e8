//! Remembers what a call has found out about a table, for as long as nobody writes to it.
//!
//! The write-ahead log tells, from our last commit on. A commit that is about to checkpoint leaves
//! nothing there, so where other connections are open, that checkpoint is waited for.

use std::collections::HashSet;
use std::sync::Arc;

use super::call::Session;
use super::state::{Fact, Facts, Watch};
use super::wal::{Log, Since, Write, last_checkpoint};
use crate::error::Result;
use crate::ffi::{OpenFile, is_duckdb_1, lock};
use crate::sql::TableName;

/// Facts that nobody asks about any more are forgotten with all others once there are this many.
const MAX_FACTS: usize = 8192;

fn is_written(writes: &[Write], table: &TableName) -> bool {
    writes.iter().any(|it| it.may_be_to(&table.name))
}

impl Session {
    /// Call it once this transaction has read from `database`, and counted the open `connections`.
    pub fn recall_facts(&self, database: &str, connections: u64) -> Result<()> {
        let Some(watch) = lock(&self.instance.watches).get(database).cloned() else {
            return Ok(());
        };
        let is_alone = connections <= self.known_connections();
        let mut writes = watch.log.writes_after(watch.since);
        if writes.is_some() && !is_alone {
            self.await_checkpoint(database)?;
            writes = watch.log.writes_after(watch.since);
        }
        if let Some(writes) = writes {
            let facts = &mut self.transaction.borrow_mut().facts;
            let known = watch.facts.into_iter();
            facts
                .holding
                .extend(known.filter(|it| !is_written(&writes, &it.0)));
            if let Since::Commit(mark) = watch.since {
                facts.last_commit = Some((watch.log.clone(), mark));
            }
            facts
                .read_alone
                .extend(is_alone.then_some((watch.log, writes)));
        }
        Ok(())
    }

    fn fact(&self, table: &TableName, text: String) -> Result<Option<Fact>> {
        let version = self.oid_of(table)?.zip(self.version_of(table)?);
        Ok(version.map(|(oid, version)| Fact(table.clone(), oid, version, text)))
    }

    /// Whether an earlier call noted `fact`, and nobody has written to `table` since.
    pub fn still_holds(&self, table: &TableName, fact: String) -> Result<bool> {
        let fact = self.fact(table, fact)?.filter(|_| !self.is_recording());
        Ok(fact.is_some_and(|it| self.transaction.borrow().facts.holding.contains(&it)))
    }

    /// Whether this call made `table` in its last transaction, and nobody has committed since.
    /// Call it after [`Self::recall_facts`] for its database alone.
    pub fn has_just_made(&self, table: &TableName) -> bool {
        let last = self.transaction.borrow().facts.last_commit.clone();
        self.made.borrow().contains(table) && last.is_some_and(|(log, mark)| log.ends_with(mark))
    }

    /// `is_after_writes` says that it holds with all that this transaction writes to `table`.
    pub fn note_fact(&self, table: &TableName, fact: String, is_after_writes: bool) -> Result<()> {
        if let Some(fact) = self.fact(table, fact)? {
            let found = &mut self.transaction.borrow_mut().facts.found;
            found.insert(fact.into(), is_after_writes);
        }
        Ok(())
    }

    /// Has the facts about the database in the file `path` kept, if this transaction commits. Its
    /// commit is told from others by its new rows in `own`, which must be like no others.
    pub fn keep_facts(&self, own: TableName, path: &str, database: OpenFile) -> Result<()> {
        let path = format!("{path}.wal");
        let size = std::fs::metadata(&path).map_or(0, |it| it.len());
        let log = self.oid_of(&own)?.map(|oid| Log {
            path,
            database,
            oid,
        });
        self.transaction.borrow_mut().facts.closing = log.map(|log| (own, log, size));
        Ok(())
    }

    pub(super) fn after_commit(&self, mut facts: Facts) -> Option<()> {
        let (own, log, size) = facts.closing.take()?;
        let last = lock(&self.instance.watches).remove(&own.database);
        let last = last.filter(|it| it.log == log);
        let (since, mut kept) = match std::fs::exists(&log.path).ok()? {
            true => across_commit(facts, last, &own, &log, size)?,
            false => self.across_checkpoint(facts, &log)?,
        };
        kept.retain(|it| it.0.database == own.database);
        lock(&self.instance.watches).insert(
            own.database,
            Watch {
                log,
                since,
                facts: kept,
            },
        );
        Some(())
    }

    /// Our commit has gone on to checkpoint. That took in nothing unknown if no other connection
    /// has existed since the log was read.
    fn across_checkpoint(&self, facts: Facts, log: &Log) -> Option<(Since, HashSet<Arc<Fact>>)> {
        let (_, earlier) = facts.read_alone.iter().find(|it| it.0 == *log)?;
        let since = Since::Checkpoint(last_checkpoint(&log.database)?);
        // On 2.0 a checkpoint opens a connection of its own.
        let opened = self.caller.opened_since(&*self.link.connection().ok()?)?;
        let is_unwritten = |fact: &Arc<Fact>| !facts.written.iter().any(|it| it.is(&fact.0));
        let found = facts.found.into_iter().filter(|(fact, is_after_writes)| {
            let is_in_snapshot = !is_written(earlier, &fact.0);
            is_in_snapshot && (*is_after_writes || is_unwritten(fact))
        });
        let kept = facts
            .holding
            .into_iter()
            .filter(is_unwritten)
            .chain(found.map(|it| it.0));
        (opened == u64::from(!is_duckdb_1())).then(|| (since, kept.collect()))
    }
}

/// Our commit is in the log, where it starts at `size` or later.
fn across_commit(
    Facts { found, .. }: Facts,
    last: Option<Watch>,
    own: &TableName,
    log: &Log,
    size: u64,
) -> Option<(Since, HashSet<Arc<Fact>>)> {
    let (mut facts, mut writes) = (HashSet::new(), None);
    if let Some(last) = last {
        (facts, writes) = (last.facts, log.writes_after(last.since));
    }
    // Without our last commit, nothing says which others our snapshot had.
    let is_continued = writes.is_some();
    let writes = writes.or_else(|| log.writes_from(size))?;
    let is_own =
        |it: &&Write| it.mark.0 >= size && it.has(own.schema.as_bytes()) && it.may_be_to(&own.name);
    let Write { commit, mark, .. } = *writes.iter().rfind(is_own)?;
    let (ours, others): (Vec<_>, Vec<_>) = writes.into_iter().partition(|it| it.commit == commit);
    let has_room = facts.len() < MAX_FACTS;
    facts.retain(|it| has_room && !is_written(&ours, &it.0));
    for (fact, is_after_writes) in found {
        if is_after_writes || !is_written(&ours, &fact.0) {
            facts.insert(fact);
        }
    }
    facts.retain(|it| is_continued && !is_written(&others, &it.0));
    Some((Since::Commit(mark), facts))
}
