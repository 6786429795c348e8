//! A DuckLake table, whose snapshots say what has changed. Nothing is kept of it but the last one read.

use super::status::{Source, Status};
use crate::collection::{Change, Executor};
use crate::error::Result;
use crate::session::{Row, Session};
use crate::sql::{
    Column, Query, TableName, any, built_in, find, ident, large, list, literal, names, query,
};
use crate::store::{Snapshot, SourceRecord};

/// Up to this many deleted rows are looked up by their places, in a table of at least that many rows.
const FEW_DELETIONS: u64 = 16;
const MANY_ROWS: u64 = 250_000;
const REWRITTEN: &str = "DuckLake's changes do not add up after a rewrite of its data files";
const TOO_MANY: &str = "too many of its rows changed to be worth reading";

pub struct Lake<'a> {
    pub session: &'a Session,
    pub table: &'a TableName,
}

/// The rows that were inserted and deleted, each with their number.
pub struct LakeChanges {
    pub came: (Query, u64),
    pub went: (Query, u64),
}

impl Lake<'_> {
    fn namesakes(&self) -> String {
        let [lake, name] = [&self.table.database, &self.table.name].map(|part| literal(part));
        sql!("ducklake_table_info({lake}) WHERE table_name = {name}")
    }

    fn snapshots(&self) -> String {
        sql!("ducklake_snapshots({})", literal(&self.table.database))
    }

    /// The snapshot that our transaction reads. If that is the `last` one, its rows are not counted again.
    pub fn snapshot(&self, last: Option<&Snapshot>) -> Result<Snapshot> {
        let row = self.session.query_row(&sql!(
            "SELECT CAST(id AS BIGINT), \
             (SELECT epoch_us(snapshot_time) FROM {} WHERE snapshot_id = id), \
             (SELECT string_agg(CAST(table_uuid AS VARCHAR) ORDER BY table_uuid) FROM {}) \
             FROM ducklake_current_snapshot({})",
            self.snapshots(),
            self.namesakes(),
            literal(&self.table.database)
        ))?;
        let mut now = Snapshot {
            snapshot: row.count(0),
            made: row.int(1).unwrap_or_default(),
            rows: last.map_or(0, |it| it.rows),
            tables: row.str(2).into(),
        };
        if Some(&now) != last {
            now.rows = self.session.count(self.table)?;
        }
        Ok(now)
    }

    /// Why the changes between two snapshots cannot be read, if so.
    fn gap(&self, from: &Snapshot, to: &Snapshot) -> Result<Option<&'static str>> {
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

    /// The changes to `columns` between two snapshots, or why they cannot be trusted or are more than `limit`.
    pub fn changes(
        &self,
        [from, to]: [&Snapshot; 2],
        columns: &[Column],
        limit: Option<u64>,
    ) -> Result<Result<LakeChanges, &'static str>> {
        if let Some(reason) = self.gap(from, to)? {
            return Ok(Err(reason));
        } else if limit.is_some_and(|it| from.rows.abs_diff(to.rows) > it) {
            return Ok(Err(TOO_MANY));
        }
        let (table, is_recording) = (self.table, self.session.is_recording());
        let name = list([&table.database, &table.schema, &table.name].map(|part| literal(part)));
        // Both bounds are inclusive.
        let (first, last) = (from.snapshot + 1, to.snapshot);
        // These are the halves of `table_changes`, whose own columns could clash with the table's.
        // They claim the bounds of the table's present values, so only a plain copy reads them right.
        let half = |kind| -> Result<Option<(Query, u64)>> {
            if first > last && !is_recording {
                return Ok(Some((table.rows().limit(0), 0)));
            }
            let rows = query!(
                "SELECT {} FROM {}({name}, {first}, {last})",
                names(columns),
                built_in(kind)
            );
            let rows = self
                .session
                .scratch(&limit.map_or(rows.clone(), |it| rows.limit(it + 1)))?;
            Ok(limit
                .is_none_or(|it| rows.rows <= it)
                .then(|| (rows.query(), rows.rows)))
        };
        let Some(came) = half("ducklake_table_insertions")? else {
            return Ok(Err(TOO_MANY));
        };
        let missing = (from.rows + came.1)
            .checked_sub(to.rows)
            .filter(|_| !is_recording);
        let few = missing
            .map(|it| self.inlined_deletions([from, to], columns, it))
            .transpose()?;
        Ok(
            match few
                .flatten()
                .map_or_else(|| half("ducklake_table_deletions"), |it| Ok(Some(it)))?
            {
                None => Err(TOO_MANY),
                // Long after a rewrite, a flush of inlined rows can have old deletions reported again.
                Some(went) if from.rows + came.1 != to.rows + went.1 && !is_recording => {
                    Err(REWRITTEN)
                }
                Some(went) => Ok(LakeChanges { came, went }),
            },
        )
    }

    /// The deleted rows, if the lake's catalog lists the places of just `count` of them. DuckLake's own
    /// function goes through the whole of each file that has lost a row.
    fn inlined_deletions(
        &self,
        [from, to]: [&Snapshot; 2],
        columns: &[Column],
        count: u64,
    ) -> Result<Option<(Query, u64)>> {
        let (session, table) = (self.session, self.table);
        let is_shadowed = |all: Vec<Column>| {
            find(&all, "filename")
                .or(find(&all, "file_row_number"))
                .is_some()
        };
        if !(1..=FEW_DELETIONS).contains(&count)
            || from.rows < large(MANY_ROWS)
            || is_shadowed(session.describe(&table.rows())?)
        {
            return Ok(None);
        }
        // A catalog under another name, or one with no such list, gives no places.
        let catalog = ident(&format!("__ducklake_metadata_{}", table.database));
        let ask = |sql: String| session.probe_query(&sql).unwrap_or_default();
        let ids = ask(format!(
            "SELECT table_id FROM {catalog}.ducklake_table WHERE CAST(table_uuid AS VARCHAR) = {} LIMIT 1",
            literal(&to.tables)
        ));
        let places = Vec::from_iter(ids.iter().flat_map(|id| {
            ask(format!(
                "SELECT row_id, path FROM {catalog}.ducklake_inlined_delete_{} AS d JOIN {catalog}.ducklake_data_file \
                 ON file_id = data_file_id WHERE d.begin_snapshot > {} AND d.begin_snapshot <= {}",
                id.count(0), from.snapshot, to.snapshot
            ))
        }));
        if places.len() as u64 != count {
            return Ok(None);
        }
        let is_at = |it: &Row| {
            sql!(
                "file_row_number = {} AND ends_with(filename, {})",
                it.count(0),
                literal(it.str(1))
            )
        };
        let rows = session.scratch(&query!(
            "SELECT {} FROM {table} AT (VERSION => {}) WHERE file_row_number IN ({}) AND ({})",
            names(columns),
            from.snapshot,
            list(places.iter().map(|it| it.count(0))),
            any(places.iter().map(is_at))
        ))?;
        Ok((rows.rows == count).then(|| (rows.query(), count)))
    }
}

/// A lake's table as one view reads it.
pub(super) struct InLake<'a> {
    pub lake: Lake<'a>,
    pub now: Snapshot,
    pub columns: Vec<Column>,
    /// More changed rows than this are not read.
    pub limit: Option<u64>,
}

impl Source for InLake<'_> {
    fn state(&self) -> Query {
        self.lake.table.rows()
    }

    fn record(&self, record: &mut SourceRecord) -> Result<()> {
        (record.rows, record.snapshot) = (self.now.rows, Some(self.now.clone()));
        Ok(())
    }

    fn change_since(&self, read: &[&SourceRecord]) -> Result<Status> {
        let about = |why: &str| format!("source {}: {why}", self.lake.table.name);
        let mut snapshots = read.iter().filter_map(|it| it.snapshot.as_ref());
        let Some(from) = snapshots
            .clone()
            .find(|it| it.tables == self.now.tables)
            .or(snapshots.next())
        else {
            return Ok(Status::Severed(about(
                "it was not read from a snapshot before",
            )));
        };
        let LakeChanges {
            came: (came, added),
            went: (went, removed),
        } = match self
            .lake
            .changes([from, &self.now], &self.columns, self.limit)?
        {
            Ok(changes) => changes,
            Err(why) => return Ok(Status::Replaced(about(why))),
        };
        let halves = [(came, added, 1), (went, removed, -1)]
            .into_iter()
            .filter(|it| it.1 > 0);
        let halves =
            Vec::from_iter(halves.map(|(rows, _, weight)| rows.weighted(&self.columns, weight)));
        Ok(match halves.is_empty() {
            true => Status::Unchanged,
            false => Status::Changed(Change {
                rows: Query::union_all(halves),
                inserts_only: removed == 0,
                consolidated: false,
                has_updates: removed > 0,
                touched: added.max(removed),
                out_of: from.rows.max(self.now.rows),
                identity: None,
            }),
        })
    }
}
