//! One look by one view at a source that is not a Trickle.

use std::cell::OnceCell;

use super::sources::Sources;
use super::status::Status;
use crate::cache::Cache;
use crate::delta::Rewrite;
use crate::error::Result;
use crate::ir;
use crate::session::Session;
use crate::sql::{Column, TableName, is_all_large, literal};
use crate::store::{Seal, Sealing, SourceRecord, hidden};

/// How a call looks at its sources.
#[derive(Clone, Copy, Default)]
pub struct Access {
    /// Whether it will bring what is kept of them up to date. If not, the database may be read-only.
    pub will_write: bool,
    /// Whether it trusts no digest or listing.
    pub rereads: bool,
    /// Whether mirrors are to drop the columns that only other views read.
    pub is_alone: bool,
    /// A mirror is given up if more rows than this have to be compared with it.
    pub compare_limit: Option<u64>,
    /// Whether to count the rows of a table of which nothing is kept.
    pub recounts: bool,
}

pub(super) struct Context<'a> {
    pub sources: &'a Sources<'a>,
    pub source: &'a ir::Source,
    /// The source, if it is a table of DuckDB's own whose rowids can be read.
    pub table: Option<&'a TableName>,
    /// The view's.
    pub database: &'a str,
    /// Those that the view reads.
    pub columns: Vec<Column>,
    /// What the view's last run recorded of it.
    pub known: Option<&'a SourceRecord>,
    pub access: Access,
    /// About how many rows it has, once that has been needed.
    pub rows: OnceCell<u64>,
}

/// DuckDB shows a generated column's expression as a default, inside a cast.
pub(super) fn may_have_generated_columns(session: &Session, table: &TableName) -> Result<bool> {
    static KNOWN: Cache<(u64, u64, usize), bool> = Cache::new(4096);
    let version = session.oid_of(table)?.zip(session.version_of(table)?);
    let key = version.map(|(oid, version)| (session.instance(), oid, version));
    if let Some(known) = key.and_then(|it| KNOWN.get(&it)) {
        return Ok(known);
    }
    let found = session.has_rows(sql!(
        " pragma_table_info({}) WHERE dflt_value LIKE 'CAST(%' \
         AND NOT (type = 'BOOLEAN' AND dflt_value LIKE 'CAST(''_'' AS %')",
        literal(&table.to_string())
    ))?;
    key.into_iter().for_each(|it| KNOWN.insert(it, found));
    Ok(found)
}

impl<'a> Context<'a> {
    pub fn session(&self) -> &'a Session {
        self.sources.session
    }

    /// Whether nothing but another's write to `table` changes its rows. A generated column may read
    /// the clock or a macro.
    pub fn is_stored(&self, table: &TableName) -> Result<bool> {
        let is_ours = *table == hidden(&table.database, &table.name)
            || self.session().shape(table)?.is_none_or(|it| it.is_marked);
        Ok(!is_ours && !may_have_generated_columns(self.session(), table)?)
    }

    /// Whether nobody has written to `table` since an earlier call noted `fact`.
    pub fn is_unwritten(&self, table: &TableName, fact: String) -> Result<bool> {
        Ok(!self.access.rereads && self.session().still_holds(table, fact)?)
    }

    pub fn note_unwritten(&self, table: &TableName, fact: String) -> Result<()> {
        match self.access.will_write && self.is_stored(table)? {
            true => self.session().note_fact(table, fact, false),
            false => Ok(()),
        }
    }

    /// Call it before rows are found by one statement and read by another.
    pub fn pin_rowids(&self, table: &TableName) -> Result<()> {
        let is_home = table.database.eq_ignore_ascii_case(self.database);
        let catalog = hidden(self.database, "catalog");
        match self.access.will_write {
            true => {
                (self.session()).pin_rowids(if is_home { &catalog } else { table }, self.database)
            }
            false => Ok(()),
        }
    }

    /// Where a scan of the columns `read` can start.
    pub fn sealing(
        &self,
        table: &TableName,
        read: &[Column],
        known: Option<&Seal>,
    ) -> Result<Sealing> {
        if !self.is_stored(table)? {
            return Ok(Sealing::default());
        }
        let rows = self.rows.get().copied().or(self.known.map(|it| it.rows));
        let (columns, known) = (
            [&*self.source.columns, read],
            known.filter(|_| !self.access.rereads),
        );
        Sealing::of(self.session(), table, columns, rows.unwrap_or(0), known)
    }

    /// Whether computing that share of its parts again is better than computing all.
    pub fn is_few(&self, share: f64) -> bool {
        share <= 0.5 || is_all_large()
    }

    pub fn rewritten(&self, mut rewrite: Rewrite) -> Status {
        if !self.is_few(rewrite.share) {
            rewrite.parts.clear();
        }
        Status::Rewritten(rewrite)
    }

    /// For when there is nothing to compare it with.
    pub fn unknown(&self) -> Status {
        Status::Unknown(format!("nothing was kept of {}", self.source.label))
    }
}
