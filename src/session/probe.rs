//! Asks DuckDB's binder questions that may fail. A failure would abort the session's
//! transaction, so they go to a second connection, which sees only committed tables.

use super::connection::Connection;
use super::instance::lock;
use super::session::{Session, described};
use super::value::Row;
use crate::error::Result;
use crate::sql::{Column, literal};

impl Session {
    /// The columns of `select` under the settings in force.
    pub fn probe(&self, select: &str) -> Result<Vec<Column>> {
        self.probe_query(&format!("DESCRIBE {select}"))
            .map(described)
    }

    pub fn probe_query(&self, sql: &str) -> Result<Vec<Row>> {
        let prober = self.prober()?;
        let (context, settings) = (prober.context(), self.settings());
        if self.path_of(&context)? != settings.search_path() {
            prober.run(&format!(
                "SET search_path = {}",
                literal(&settings.search_path().setting())
            ))?;
        }
        for (name, value) in settings.values() {
            if context.setting(name).is_some_and(|now| now != *value) {
                prober.run(&format!("SET SESSION {name} = {}", literal(value)))?;
            }
        }
        prober.run(sql)?.rows()
    }

    pub(super) fn prober(&self) -> Result<&Connection> {
        if let Some(prober) = self.prober.get() {
            return Ok(prober);
        }
        let prober = self.instance.connect()?;
        self.carry_extension_settings(&prober)?;
        lock(&self.instance.sessions).insert(prober.context().connection_id());
        Ok(self.prober.get_or_init(|| prober))
    }
}
