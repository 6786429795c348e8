//! Asks DuckDB's binder questions that may fail. A failure would abort the session's
//! transaction, so they go to a second connection, which sees only committed tables.

use super::call::{Session, described};
use super::configure::set_meaning;
use super::link::Link;
use super::names::SearchPath;
use crate::error::Result;
use crate::ffi::Row;
use crate::sql::Column;

impl Session {
    /// The columns of `select` under the settings in force.
    pub fn probe(&self, select: &str) -> Result<Vec<Column>> {
        self.probe_on(&self.search_path(), select)
    }

    pub fn probe_on(&self, path: &SearchPath, select: &str) -> Result<Vec<Column>> {
        self.ask_prober(path, &format!("DESCRIBE {select}"))
            .map(described)
    }

    pub fn probe_query(&self, sql: &str) -> Result<Vec<Row>> {
        self.ask_prober(&self.search_path(), sql)
    }

    fn ask_prober(&self, path: &SearchPath, sql: &str) -> Result<Vec<Row>> {
        let (prober, settings) = (self.prober()?, self.settings());
        self.follow_path(prober, path)?;
        set_meaning(prober, &settings)?;
        prober.run(sql)?.rows()
    }

    pub(super) fn prober(&self) -> Result<&Link> {
        if let Some(prober) = self.prober.get() {
            return Ok(prober);
        }
        let prober = Link::open(&self.caller)?;
        self.carry_extension_settings(&prober)?;
        Ok(self.prober.get_or_init(|| prober))
    }
}
