//! Finds tables and views as the caller would, without running SQL.

use super::call::Session;
use super::names::{DEFAULT_SCHEMA, SearchPath};
use crate::error::{Error, Result};
use crate::ffi::{Entry, RelationKind, lock};
use crate::sql::{TableName, join};

const TEMP: &str = "temp";
const USE_COPY: &str =
    "feed it in with COPY … TO 'trickle:name' (FORMAT trickle_merge), or store and commit it first";

impl Session {
    /// The table or view that `parts` names on `path`; `None` also for DuckDB's built-in views.
    /// An error if the caller would get one that our connection cannot see.
    pub fn resolve(
        &self,
        parts: &[String],
        path: &SearchPath,
    ) -> Result<Option<(TableName, RelationKind)>> {
        self.read(|| {
            self.refuse_temp(parts)?;
            self.first_match(parts, &path.searched())
        })
    }

    /// [`Self::resolve`] on the search path in force.
    pub fn find(&self, parts: &[String]) -> Result<Option<(TableName, RelationKind)>> {
        self.resolve(parts, &self.search_path())
    }

    /// The table that a writer given `parts` writes to. As with CREATE TABLE,
    /// a name that only falls through to the main schema does not count as taken.
    pub fn resolve_target(&self, parts: &[String]) -> Result<TableName> {
        self.read(|| {
            self.refuse_temp(parts)?;
            if let Some((table, _)) = self.first_match(parts, &self.search_path())? {
                return Ok(table);
            }
            let Some(table) = self.intended_name(parts)? else {
                if let [_, schema, _] = parts {
                    self.refuse_nested(schema)?;
                }
                bail!("the database of {} is not attached", join(parts, "."));
            };
            let (database, schema) = self.spelling((table.database, table.schema))?;
            Ok(TableName::new(database, schema, table.name))
        })
    }

    /// Where CREATE TABLE would put `parts`, if that database is attached. The schema may not exist.
    pub fn intended_name(&self, parts: &[String]) -> Result<Option<TableName>> {
        self.read(|| {
            let places = self.places(parts, &self.search_path())?;
            let Some(((database, schema), name)) = places.first().zip(parts.last()) else {
                return Ok(None);
            };
            let table = TableName::new(database, schema, name);
            Ok(self.attachment(database)?.map(|_| table))
        })
    }

    fn first_match(
        &self,
        parts: &[String],
        path: &SearchPath,
    ) -> Result<Option<(TableName, RelationKind)>> {
        let Some(name) = parts.last() else {
            return Ok(None);
        };
        for place in self.places(parts, path)? {
            let theirs = self.callers_entry(&place.0, &place.1, name)?;
            let Some(ours) = self.entry(&place.0, &place.1, name)? else {
                if theirs.is_some_and(|theirs| !self.was_dropped(&theirs)) {
                    return Err(uncommitted(name));
                }
                continue;
            };
            let (database, schema) = self.spelling(place)?;
            let table = TableName::new(database, schema, ours.name);
            let differs = theirs.is_some_and(|theirs| theirs.version != ours.version);
            if differs && !self.is_written_by_us(&table, ours.kind)? {
                return Err(uncommitted(name));
            }
            return Ok(Some((table, ours.kind)));
        }
        Ok(None)
    }

    /// Whether the caller's snapshot may still hold a table that one of our calls has dropped.
    fn was_dropped(&self, entry: &Entry) -> bool {
        lock(&self.instance.dropped).contains(&entry.version)
    }

    fn callers_entry(&self, database: &str, schema: &str, name: &str) -> Result<Option<Entry>> {
        self.caller
            .read(|context| context.entry(database, schema, name))
    }

    /// Drops a table or view, if it exists. A caller in an older transaction still sees it, and
    /// it is then not taken for an uncommitted one of theirs.
    pub fn drop_relation(&self, table: &TableName) -> Result<()> {
        const REMEMBERED: usize = 256;
        let kind = match self.kind_of(table)? {
            None => return Ok(()),
            Some(RelationKind::Table) => "TABLE",
            Some(RelationKind::View) => "VIEW",
        };
        if let Some(entry) = self.callers_entry(&table.database, &table.schema, &table.name)? {
            let mut dropped = lock(&self.instance.dropped);
            dropped.push_front(entry.version);
            dropped.truncate(REMEMBERED);
        }
        self.execute(format!("DROP {kind} {table}")).map(drop)
    }

    /// Our own calls alter Trickles and their companions behind the caller's snapshot.
    fn is_written_by_us(&self, table: &TableName, kind: RelationKind) -> Result<bool> {
        Ok(table.name.ends_with("__changelog")
            || table.name.ends_with("__droplog")
            || (kind == RelationKind::Table && self.shape(table)?.is_some_and(|s| s.is_marked)))
    }

    fn refuse_temp(&self, parts: &[String]) -> Result<()> {
        let Some((name, qualifier)) = parts.split_last() else {
            return Ok(());
        };
        let reaches_temp = match qualifier {
            [] => true,
            [one] => one.eq_ignore_ascii_case(TEMP) || one.eq_ignore_ascii_case(DEFAULT_SCHEMA),
            [database, ..] => database.eq_ignore_ascii_case(TEMP),
        };
        if reaches_temp
            && self.callers_entry(TEMP, DEFAULT_SCHEMA, name)?.is_some()
            && self.entry(TEMP, DEFAULT_SCHEMA, name)?.is_none()
        {
            bail!(
                "{name} is a temporary table, view or data frame, which only your own connection \
                 can see; {USE_COPY}"
            );
        }
        Ok(())
    }
}

fn uncommitted(name: &str) -> Error {
    error!(
        "your transaction sees a {name} that is not the committed one, and this call sees only \
         committed data; COMMIT and call again"
    )
}
