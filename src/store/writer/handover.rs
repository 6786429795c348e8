//! Lets views read on across a change of columns that starts a merge Trickle's history again.
//!
//! The log keeps, in the columns that stay, what views may have yet to read. Those rows are stamped
//! just before the new `floor_f`, where no reader by freshness looks.

use super::Writer;
use crate::collection::{Checks, Collection, Executor, Freshness, Scratch};
use crate::error::Result;
use crate::sql::{Column, Query, SEQUENCE, WEIGHT, names};
use crate::store::{Mode, Trickle};

/// A Trickle as it was before its columns changed.
pub(super) struct Former {
    record: Trickle,
    collations: String,
    /// The columns that stay, and the table's rows and the log's in them.
    kept: Vec<Column>,
    rows: Scratch,
    log: Scratch,
}

impl Writer<'_> {
    /// Call it before the table takes `columns`. `None` if no view could read on.
    pub(super) fn former(&self, columns: &[Column]) -> Result<Option<Former>> {
        let (session, record) = (self.session, &self.trickle);
        let mut kept = record.columns.to_vec();
        kept.retain(|column| columns.contains(column));
        if kept.is_empty()
            || record.is_unlogged
            || [record.mode, self.spec.mode] != [Mode::Merge; 2]
            || self.catalog.dependants(&record.id).is_empty()
            || !session.exists(&record.log())?
            || session.measure(&record.state(), &record.columns)?.1 != record.checksum
        {
            return Ok(None);
        }
        let (names, table, log) = (names(&kept), record.table(), record.log());
        Ok(Some(Former {
            record: record.clone(),
            collations: session.collations(&table)?,
            rows: session.scratch(&table.rows().select(&names))?,
            log: session.scratch(&log.rows().select(format!("{names}, {WEIGHT}, {SEQUENCE}")))?,
            kept,
        }))
    }

    /// Call it once the history has started again.
    pub(super) fn hand_over(&mut self, former: Option<Former>) -> Result<()> {
        let (session, trickle) = (self.session, &mut self.trickle);
        let (table, log) = (trickle.table(), trickle.log());
        let Some(former) = former else {
            return Ok(());
        };
        if session.collations(&table)? != former.collations || !session.exists(&log)? {
            return Ok(());
        }
        let change = table.rows().minus(&former.rows, &former.kept);
        let kept = Collection::new(&table, &former.kept, &trickle.key);
        let change = kept.store(session, &change, Checks::KEYS)?;
        let mut progress = former.record.progress;
        progress.reshape(&former.record.columns, &trickle.columns);
        progress.advance(trickle.f, &change.summary);
        let change = change.rows.select(format!("*, {}", progress.sequence));
        trickle.progress = progress;
        let stamped = format!("*, {}", Freshness(trickle.floor_f.0 - 1).stamp());
        let rows = Query::union_all([former.log.query(), change]).select(stamped);
        session.execute(log.insert(&rows)).map(drop)
    }
}
