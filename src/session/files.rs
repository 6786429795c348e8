//! Reads files as DuckDB would, and keeps its caches from hiding a change to one.

use std::io;

use super::call::Session;
use super::link::Link;
use crate::error::Result;
use crate::ffi::File;

/// Each setting that lets DuckDB answer for a file without looking at it, and its safe value.
const CACHES: [(&str, &str); 3] = [
    ("enable_http_metadata_cache", "false"),
    ("parquet_metadata_cache", "false"),
    ("validate_external_file_cache", "VALIDATE_ALL"),
];

impl Link {
    /// A locked configuration matters only to a call that reads files, which then says so.
    pub(super) fn distrust_caches(&self) -> Result<()> {
        for (name, safe) in self.trusted_caches()? {
            match self.run(&format!("SET SESSION {name} = '{safe}'")) {
                Ok(_) => (self.connection()?).undo_later(|| format!("RESET SESSION {name}")),
                Err(error) if error.message.contains("locked") => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn trusted_caches(&self) -> Result<Vec<(&'static str, &'static str)>> {
        let mut trusted = Vec::new();
        for (name, safe) in CACHES {
            if (self.setting(name)?).is_some_and(|value| !value.eq_ignore_ascii_case(safe)) {
                trusted.push((name, safe));
            }
        }
        Ok(trusted)
    }
}

impl Session {
    /// The value of a setting on this call's connection.
    pub fn setting(&self, name: &str) -> Result<Option<String>> {
        self.link.setting(name)
    }

    /// Fails if DuckDB might answer for a remote file from what it saw earlier.
    pub fn refuse_stale_caches(&self) -> Result<()> {
        self.link.distrust_caches()?;
        match self.link.trusted_caches()?.first() {
            Some((name, safe)) => bail!(
                "{name} would hide changes to remote files, and lock_configuration keeps this call \
                 from turning it off; SET GLOBAL {name} = '{safe}' before locking"
            ),
            None => Ok(()),
        }
    }

    /// Lends the file at `path`, which is no glob, to `work`.
    pub fn with_file<T>(
        &self,
        path: &str,
        work: impl FnOnce(&mut File) -> io::Result<T>,
    ) -> Result<T> {
        self.read(|| {
            let connection = self.link.connection()?;
            let mut file = connection.context().open_file(path)?;
            work(&mut file).map_err(|error| error!("cannot read {path}: {error}"))
        })
    }
}
