//! A DuckLake table, whose snapshots say what has changed.

use serde::{Deserialize, Serialize};

use super::bookmark::{self, Start};
use super::{Pull, require_key};
use crate::collection::Executor;
use crate::error::Result;
use crate::inlet::{Inlet, Request, Source};
use crate::session::Session;
use crate::sql::{Column, Query, TableName, built_in, list, literal, query};
use crate::store::{Outcome, Strategy, Writer};

const REWRITTEN: &str = "DuckLake's changes do not add up after a rewrite of its data files";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Place {
    snapshot: u64,
    /// When it was made, in microseconds. A catalog that was restored uses its ids again.
    made: i64,
    /// How many rows the table had. After some maintenance, time travel miscounts them.
    rows: u64,
    /// The uuids of the lake's tables of this name. A false alarm only costs a full read.
    tables: String,
}

pub fn holds(session: &Session, table: &TableName) -> Result<bool> {
    if session.is_native(&table.database)? {
        return Ok(false);
    }
    let its = table.in_database();
    session.has_rows(sql!("duckdb_databases() WHERE {its} AND type = 'ducklake'"))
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
    let (lake, columns) = (Lake { session, table }, session.describe(&table.rows())?);
    let start = bookmark::start::<Place>(pull, writer, &columns);
    let now = lake.place(&start)?;
    let start = match start {
        Start::At(from) => lake.changes(from, &now)?,
        Start::Afresh(reason) => Start::Afresh(reason),
    };
    let (from, outcome) = match start {
        Start::Afresh(reason) => {
            request.take(session, writer, Source::Relation(table.rows()))?;
            let reason = (!writer.is_first_run()).then(|| reason.into());
            (None, (Strategy::Full, reason))
        }
        Start::At((from, _)) if from == now && !writer.is_replay() => {
            (Some(from), (Strategy::Skipped, None))
        }
        Start::At((from, changes)) => {
            let (inlet, rows) = changes.for_inlet(request.inlet, &columns);
            let source = Source::Relation(rows);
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
        sql!("ducklake_table_info({lake}) WHERE table_name = {name}")
    }

    fn snapshots(&self) -> String {
        sql!("ducklake_snapshots({})", literal(&self.table.database))
    }

    /// The snapshot that our transaction reads.
    fn place(&self, start: &Start<Place>) -> Result<Place> {
        let row = self.session.query_row(&sql!(
            "SELECT CAST(id AS BIGINT), \
             (SELECT epoch_us(snapshot_time) FROM {} WHERE snapshot_id = id), \
             (SELECT string_agg(CAST(table_uuid AS VARCHAR) ORDER BY table_uuid) FROM {}) \
             FROM ducklake_current_snapshot({})",
            self.snapshots(),
            self.namesakes(),
            literal(&self.table.database)
        ))?;
        let (snapshot, made) = (row.count(0), row.int(1).unwrap_or_default());
        let rows = match start {
            Start::At(from) if (from.snapshot, from.made) == (snapshot, made) => from.rows,
            _ => self.session.count(self.table)?,
        };
        Ok(Place {
            snapshot,
            made,
            rows,
            tables: row.str(2).into(),
        })
    }

    /// Why the changes between two places cannot be read, if so.
    fn gap(&self, from: &Place, to: &Place) -> Result<Option<&'static str>> {
        const RESTORED: &str = "DuckLake's catalog was restored since it was last read";
        if from.tables != to.tables {
            return Ok(Some("the DuckLake table was replaced"));
        } else if from.snapshot > to.snapshot {
            return Ok(Some(RESTORED));
        } else if from == to {
            return Ok(None);
        }
        let (first, last) = (from.snapshot, to.snapshot);
        let has = |change| {
            sql!(
                "bool_or(snapshot_id > {first} AND list_has_any(\
                 map_extract_value(changes, '{change}'), ids))"
            )
        };
        let row = self.session.query_row(&sql!(
            "SELECT count(*), \
             bool_or(snapshot_id = {first} \
             AND epoch_us(snapshot_time) <> {}), {}, {} \
             FROM {}, (SELECT list(CAST(table_id AS VARCHAR)) AS ids FROM {}) \
             WHERE snapshot_id BETWEEN {first} AND {last}",
            from.made,
            has("tables_altered"),
            has("rewrite_delete"),
            self.snapshots(),
            self.namesakes(),
        ))?;
        Ok(if row.count(0) != last - first + 1 {
            Some("DuckLake has expired a snapshot since it was last read")
        } else if row.is_true(1) {
            Some(RESTORED)
        } else if row.is_true(2) {
            Some("the DuckLake table was altered")
        } else if row.is_true(3) {
            Some(REWRITTEN)
        } else {
            None
        })
    }

    /// The changes since `from`, unless they cannot be trusted.
    fn changes(&self, from: Place, to: &Place) -> Result<Start<(Place, Changes)>> {
        if let Some(reason) = self.gap(&from, to)? {
            return Ok(Start::Afresh(reason));
        }
        let table = self.table;
        let name = list([&table.database, &table.schema, &table.name].map(|part| literal(part)));
        // Both bounds are inclusive.
        let (first, last) = (from.snapshot + 1, to.snapshot);
        // These are the halves of `table_changes`, whose own columns could clash with the table's.
        // They claim the bounds of the table's present values, so only a plain copy reads them right.
        let half = |kind| -> Result<(Query, u64)> {
            if first > last {
                return Ok((table.rows().limit(0), 0));
            }
            let rows = query!("FROM {}({name}, {first}, {last})", built_in(kind));
            self.session.scratch(&rows).map(|it| (it.query(), it.rows))
        };
        let (came, added) = half("ducklake_table_insertions")?;
        let (went, removed) = half("ducklake_table_deletions")?;
        // Long after a rewrite, a flush of inlined rows can have old deletions reported again.
        Ok(match from.rows + added == to.rows + removed {
            true => Start::At((from, Changes { came, went })),
            false => Start::Afresh(REWRITTEN),
        })
    }
}

/// The rows that were inserted and deleted.
struct Changes {
    came: Query,
    went: Query,
}

impl Changes {
    /// The inlet and its rows that bring up to date what the inlet `whole` wrote.
    fn for_inlet(&self, whole: Inlet, columns: &[Column]) -> (Inlet, Query) {
        let change = self.came.minus(&self.went, columns);
        match whole {
            Inlet::Merge => (Inlet::Apply, change),
            Inlet::Append => (whole, change.expanded(columns)),
            _ => (whole, self.came.clone()),
        }
    }
}
