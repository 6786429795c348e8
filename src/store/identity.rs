//! Finds each record's table, whatever it is called now.
//!
//! A table's mark carries its Trickle's id. Reading marks takes a statement, so what was found is
//! remembered for as long as each name still leads to the same table.

use super::import::{self, Damage};
use super::names::{SCHEMA, hidden};
use super::{Mode, Trickle};
use crate::cache::Cache;
use crate::collection::Executor;
use crate::error::Result;
use crate::session::{MARK, Session};
use crate::sql::{FRESHNESS, TableName, find, same_columns, user_columns};

const TAG_START: &str = "'duckstring ";

/// By instance, the oid of the catalog, which is new each time a file is attached, and id.
static FOUND: Cache<(u64, u64, String), Finding> = Cache::new(65_536);

#[derive(Clone, Default)]
struct Finding {
    /// The table's name and oid, unless it is gone.
    table: Option<(String, u64)>,
    damage: Damage,
    /// In a database that is imported or of format 1, the one catalog serial at which this holds.
    only_at: Option<i64>,
}

pub(super) struct Marked {
    pub table: TableName,
    oid: u64,
    /// What its mark says; empty in format 1.
    pub owner: String,
}

/// The text by which a mark names its owner.
pub(super) fn tag(owner: &str) -> String {
    format!("{TAG_START}{owner}'")
}

/// Gives `table` a default that is NULL, like no default, and that names `owner`.
pub(super) fn mark(session: &Session, table: &TableName, owner: &str) -> Result<()> {
    let columns = session.columns(table)?;
    let column = find(&columns, FRESHNESS).unwrap_or(&columns[0]).quoted();
    let default = format!("{MARK}, CASE WHEN {} IS NULL THEN NULL END)", tag(owner));
    let sql = format!("ALTER TABLE {table} ALTER {column} SET DEFAULT {default}");
    session.execute(sql).map(drop)
}

/// The marked tables of `database`, and whether its catalog has the comment that an export omits.
pub(super) fn marked_tables(session: &Session, database: &str) -> Result<(Vec<Marked>, bool)> {
    let (mut marked, mut has_comment) = (vec![], false);
    for listed in session.tables(database)? {
        let (table, oid) = (listed.table, listed.oid);
        if table.schema == SCHEMA {
            has_comment |= table.name == "catalog" && listed.has_comment;
        } else if let Some(sql) = listed.marked_sql {
            let owner = owner_in(&sql).unwrap_or_default().into();
            marked.push(Marked { table, oid, owner });
        }
    }
    Ok((marked, has_comment))
}

/// What the first [`tag`] of a mark in `sql` says.
fn owner_in(sql: &str) -> Option<&str> {
    let is_plain = |c: char| c.is_ascii_digit() || c.is_ascii_lowercase() || c == ' ';
    sql.split(TAG_START).skip(1).find_map(|rest| {
        let (owner, _) = rest.split_once("' IS NULL")?;
        owner.chars().all(is_plain).then_some(owner)
    })
}

/// Gives the records of one database their present names, and notes what they have lost.
/// Returns whether the database is imported or of format 1.
pub(super) fn locate(
    session: &Session,
    trickles: &mut [Trickle],
    is_format_1: bool,
    serial: i64,
) -> Result<bool> {
    let Some(database) = trickles.first().map(|trickle| trickle.database.clone()) else {
        return Ok(true);
    };
    let catalog = session.oid_of(&hidden(&database, "catalog"))?;
    let recall = |trickle: &Trickle| {
        let key = (session.instance(), catalog?, trickle.id.clone());
        let finding = FOUND.get(&key)?;
        let is_there = |(name, oid): &(String, u64)| {
            session.oid_of(&trickle.table_named(name)).ok() == Some(Some(*oid))
        };
        let holds = finding.only_at.is_none_or(|only| only == serial)
            && finding.table.as_ref().is_none_or(is_there);
        holds.then_some(finding)
    };
    let mut findings: Vec<Finding> = trickles.iter().map_while(recall).collect();
    if findings.len() < trickles.len() {
        findings = search(session, trickles, is_format_1, serial)?;
        for (trickle, finding) in trickles.iter().zip(&findings) {
            remember(session, catalog, trickle, finding.clone());
        }
    }
    for (trickle, finding) in trickles.iter_mut().zip(&findings) {
        trickle.take_finding(finding);
    }
    Ok(findings[0].only_at.is_some())
}

/// Notes where a run has left its table, which spares the next call a search.
pub(super) fn note_written(session: &Session, trickle: &Trickle) -> Result<()> {
    if let Some(oid) = session.oid_of(&trickle.table())? {
        let finding = Finding {
            table: Some((trickle.name.clone(), oid)),
            ..Finding::default()
        };
        let catalog = session.oid_of(&hidden(&trickle.database, "catalog"))?;
        remember(session, catalog, trickle, finding);
    }
    Ok(())
}

fn remember(session: &Session, catalog: Option<u64>, trickle: &Trickle, finding: Finding) {
    if let Some(catalog) = catalog {
        FOUND.insert((session.instance(), catalog, trickle.id.clone()), finding);
    }
}

fn search(
    session: &Session,
    trickles: &[Trickle],
    is_format_1: bool,
    serial: i64,
) -> Result<Vec<Finding>> {
    let (mut tables, has_comment) = marked_tables(session, &trickles[0].database)?;
    if is_format_1 {
        recognise(session, trickles, &mut tables)?;
    }
    let find = |trickle: &Trickle| {
        let is_own = |it: &&Marked| it.owner == trickle.id && it.table.schema == trickle.schema;
        // A table made from another's DDL has its mark too.
        let own: Vec<&Marked> = tables.iter().filter(is_own).collect();
        let at_home = own.iter().find(|it| it.table.name == trickle.name);
        let table = at_home.or(own.first().filter(|_| own.len() == 1));
        let mut finding = Finding {
            table: table.map(|it| (it.table.name.clone(), it.oid)),
            only_at: (is_format_1 || !has_comment).then_some(serial),
            ..Finding::default()
        };
        if !is_format_1 && !has_comment {
            let mut imported = trickle.clone();
            imported.take_finding(&finding);
            finding.damage = import::assess(session, &imported)?;
        }
        Ok(finding)
    };
    trickles.iter().map(find).collect()
}

/// Finds the owners of format 1 tables, whose marks name none: by their rows where a name could
/// mislead, and else by name.
fn recognise(session: &Session, trickles: &[Trickle], tables: &mut [Marked]) -> Result<()> {
    let holds_rows_of = |table: &TableName, trickle: &Trickle| -> Result<bool> {
        let columns = session.columns(table)?;
        let totals = (trickle.rows, trickle.checksum);
        let is_stamped = find(&columns, FRESHNESS).is_some();
        Ok(is_stamped == (trickle.mode == Mode::Append)
            && same_columns(&user_columns(columns), &trickle.columns)
            && session.measure(&table.rows(), &trickle.columns)? == totals)
    };
    let could_mislead = |table: &TableName, trickle: &Trickle| -> Result<bool> {
        let columns = user_columns(session.columns(table)?);
        let is_rival =
            |other: &Trickle| other.id != trickle.id && same_columns(&other.columns, &columns);
        Ok(trickles.iter().any(is_rival))
    };
    type Test<'a> = &'a dyn Fn(&TableName, &Trickle) -> Result<bool>;
    let tests: [Test; 3] = [
        &|table, it| {
            Ok(*table == it.table() && (!could_mislead(table, it)? || holds_rows_of(table, it)?))
        },
        &|table, it| Ok(table.schema == it.schema && holds_rows_of(table, it)?),
        &|table, it| Ok(*table == it.table()),
    ];
    let mut unplaced: Vec<&Trickle> = trickles.iter().collect();
    for test in tests {
        for marked in tables.iter_mut().filter(|marked| marked.owner.is_empty()) {
            for at in 0..unplaced.len() {
                if test(&marked.table, unplaced[at])? {
                    marked.owner = unplaced.remove(at).id.clone();
                    break;
                }
            }
        }
    }
    Ok(())
}

impl Trickle {
    fn take_finding(&mut self, finding: &Finding) {
        match &finding.table {
            None => self.is_lost = true,
            Some((name, _)) if *name == self.name => {}
            Some((name, _)) => {
                self.former_name = Some(std::mem::replace(&mut self.name, name.clone()))
            }
        }
        finding.damage.apply(self);
    }
}
