//! A DuckLake table, whose snapshots say what has changed.

use serde::{Deserialize, Serialize};

use super::bookmark::{self, Start};
use super::{Outcome, Pull, require_key};
use crate::error::Result;
use crate::inlet::{Inlet, Request, Source};
use crate::session::Session;
use crate::sql::{Column, TableName, list, literal, zset};
use crate::store::{Strategy, Writer};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Place {
    snapshot: u64,
    /// The uuids of the lake's tables of this name. A false alarm only costs a full read.
    tables: String,
}

pub fn holds(session: &Session, table: &TableName) -> Result<bool> {
    if session.is_native(&table.database)? {
        return Ok(false);
    }
    let found = session.query(&format!(
        "SELECT 1 FROM system.main.duckdb_databases() WHERE database_name = {} AND type = 'ducklake'",
        literal(&table.database)
    ))?;
    Ok(!found.is_empty())
}

pub fn pull(
    pull: &Pull,
    writer: &mut Writer,
    request: &Request,
    table: &TableName,
) -> Result<Outcome> {
    let session = pull.session;
    if request.inlet == Inlet::Append {
        require_key(writer, "mode := 'append'")?;
    }
    let (lake, columns) = (
        Lake { session, table },
        session.describe(&format!("FROM {table}"))?,
    );
    let now = lake.place()?;
    let start = match bookmark::start::<Place>(pull, writer, &columns) {
        Start::At(from) => lake
            .gap(&from, &now)?
            .map_or(Start::At(from), Start::Afresh),
        afresh => afresh,
    };
    let (from, outcome) = match start {
        Start::Afresh(reason) => {
            request.take(session, writer, Source::Relation(table.to_string()))?;
            let reason = (!writer.is_first_run()).then(|| reason.into());
            (None, (Strategy::Full, reason))
        }
        Start::At(from) if from == now && !writer.is_replay() => {
            (Some(from), (Strategy::Skipped, None))
        }
        Start::At(from) => {
            let (inlet, rows) = lake.changes(request.inlet, &columns, &from, &now);
            let source = Source::Relation(format!("({rows})"));
            request.with(inlet).take(session, writer, source)?;
            (Some(from), (Strategy::Incremental, None))
        }
    };
    bookmark::leave(pull, writer, &columns, from, now);
    Ok(outcome)
}

struct Lake<'a> {
    session: &'a Session,
    table: &'a TableName,
}

impl Lake<'_> {
    fn namesakes(&self) -> String {
        let [lake, name] = [&self.table.database, &self.table.name].map(|part| literal(part));
        format!("system.main.ducklake_table_info({lake}) WHERE table_name = {name}")
    }

    /// The snapshot that our transaction reads.
    fn place(&self) -> Result<Place> {
        let row = self.session.query_row(&format!(
            "SELECT CAST(id AS BIGINT), (SELECT string_agg(CAST(table_uuid AS VARCHAR) ORDER BY table_uuid) FROM {}) \
             FROM system.main.ducklake_current_snapshot({})",
            self.namesakes(),
            literal(&self.table.database)
        ))?;
        Ok(Place {
            snapshot: row.count(0),
            tables: row.text(1).unwrap_or_default().into(),
        })
    }

    /// Why the changes between two places cannot be read, if so.
    fn gap(&self, from: &Place, to: &Place) -> Result<Option<&'static str>> {
        if from.tables != to.tables || from.snapshot > to.snapshot {
            return Ok(Some("the DuckLake table was replaced"));
        }
        let (first, last) = (from.snapshot, to.snapshot);
        let row = self.session.query_row(&format!(
            "SELECT count(*), bool_or(snapshot_id > {first} AND list_has_any(changes['tables_altered'], \
             (SELECT list(CAST(table_id AS VARCHAR)) FROM {}))) \
             FROM system.main.ducklake_snapshots({}) WHERE snapshot_id BETWEEN {first} AND {last}",
            self.namesakes(),
            literal(&self.table.database)
        ))?;
        Ok(if row.count(0) != last - first + 1 {
            Some("DuckLake has expired a snapshot since it was last read")
        } else if row.bool(1) == Some(true) {
            Some("the DuckLake table was altered")
        } else if first < last && !self.adds_up(from, to)? {
            Some("DuckLake's changes do not add up, as after a rewrite of its data files")
        } else {
            None
        })
    }

    /// A rewrite of data files can report old deletions again.
    fn adds_up(&self, from: &Place, to: &Place) -> Result<bool> {
        let [came, went] = self.came_and_went(from, to);
        let [old, new] =
            [from, to].map(|at| format!("{} AT (VERSION => {})", self.table, at.snapshot));
        let [old, came, went, new] =
            [old, came, went, new].map(|rows| format!("(SELECT count(*) FROM {rows})"));
        let row = self
            .session
            .query_row(&format!("SELECT {old} + {came} - {went} = {new}"))?;
        Ok(row.bool(0) == Some(true))
    }

    /// The two halves of `table_changes`, whose own columns could clash with the table's.
    fn came_and_went(&self, from: &Place, to: &Place) -> [String; 2] {
        let table = self.table;
        let name = list([&table.database, &table.schema, &table.name].map(|part| literal(part)));
        // Both bounds are inclusive.
        let (first, last) = (from.snapshot + 1, to.snapshot);
        ["insertions", "deletions"].map(|kind| match first > last {
            true => format!("(FROM {table} LIMIT 0)"),
            false => format!("system.main.ducklake_table_{kind}({name}, {first}, {last})"),
        })
    }

    /// The inlet and its rows that bring up to date what the inlet `whole` wrote.
    fn changes(
        &self,
        whole: Inlet,
        columns: &[Column],
        from: &Place,
        to: &Place,
    ) -> (Inlet, String) {
        let [came, went] = self.came_and_went(from, to);
        let change = zset::difference(columns, &came, &went);
        match whole {
            Inlet::Merge => (Inlet::Apply, change),
            Inlet::Append => (whole, zset::expand(columns, &format!("({change})"))),
            _ => (whole, format!("FROM {came}")),
        }
    }
}
