//! Gives a session's connections the caller's settings, or a view's.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use super::call::Session;
use super::instance::{ExtensionSettings, Instance};
use super::link::Link;
use super::names::{DEFAULT_SCHEMA, SearchPath, nested_schema, split_names};
use super::settings::{CARRIED, MEANING, Settings, portable};
use crate::error::Result;
use crate::ffi::{Caller, extensions_in_process, is_duckdb_1, known_settings, lock};
use crate::sql::{ident, is_all_large, literal};

const SEARCH_PATH: &str = "search_path";

impl Session {
    /// Connects with the settings of `caller`.
    pub(super) fn open(instance: &Arc<Instance>, caller: &Caller) -> Result<Self> {
        let session = Self::unconfigured(instance, caller)?;
        let callers = |name| caller.read(|context| context.setting(name));
        let search_path = callers(SEARCH_PATH)?;
        let path = session.parse_path(search_path.as_deref())?;
        if search_path != session.link.setting(SEARCH_PATH)? {
            set_search_path(&session.link, &path)?;
        }
        for name in MEANING.into_iter().chain(CARRIED) {
            if let Some(value) = callers(name)? {
                set(&session.link, name, &value)?;
            }
        }
        session.carry_extension_settings(&session.link)?;
        if let Err(error) = set(&session.link, "enable_progress_bar", "false")
            // A locked configuration keeps its second progress bar, which harms nothing.
            && !error.message.contains("lock_configuration")
        {
            return Err(error);
        }
        session.note_settings(&path)?;
        Ok(session)
    }

    /// The settings in force: the caller's, until [`Self::apply`].
    pub fn settings(&self) -> Settings {
        self.settings.borrow().clone()
    }

    pub fn search_path(&self) -> SearchPath {
        self.settings.borrow().search_path()
    }

    /// Fingerprints are held outside DuckDB's buffer manager, in at most a quarter of `memory_limit`.
    pub fn memory_for_fingerprints(&self) -> u64 {
        const UNITS: [&str; 6] = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB"];
        let setting = self.link.setting("max_memory").ok().flatten();
        let bytes = setting.and_then(|setting| {
            let (number, unit) = setting.split_once(' ')?;
            let power = UNITS.iter().position(|known| *known == unit)?;
            Some(number.parse::<f64>().ok()? * 1024f64.powi(power as i32))
        });
        bytes.unwrap_or_default() as u64 / 4
    }

    /// Whether a join reads all that lies between its lowest and highest key, as on DuckDB 1.5.
    pub fn needs_ranges(&self) -> bool {
        is_duckdb_1() || is_all_large()
    }

    /// How many threads can work on a statement at once.
    pub fn threads(&self) -> u64 {
        // Finding the number of cores reads several files.
        static CORES: LazyLock<u64> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, |it| it.get() as u64));
        let setting = self.link.setting("threads").ok().flatten();
        setting
            .and_then(|it| it.parse().ok())
            .unwrap_or(*CORES)
            .min(*CORES)
    }

    /// Whether a filter on `rowid` spares a scan the other row groups.
    pub fn skips_by_rowid(&self) -> bool {
        !is_duckdb_1()
    }

    /// Adds a line to `duckdb_logs`, if logging is on.
    pub fn log(&self, line: impl FnOnce() -> String) -> Result<()> {
        let is = |name, values: &[&str]| -> Result<bool> {
            let value = self.link.setting(name)?.unwrap_or_default();
            Ok(values.iter().any(|it| it.eq_ignore_ascii_case(&value)))
        };
        // The CLI has logging on, but for warnings only.
        if !self.is_recording()
            && is("enable_logging", &["true", "1"])?
            && is("logging_level", &["info", "debug", "trace"])?
        {
            let line = literal(&format!("duckstring: {}", line()));
            self.query(&sql!(
                "SELECT write_log({line}, level := 'info', log_type := 'duckstring')"
            ))?;
        }
        Ok(())
    }

    /// Puts absolute `settings` in force, with a statement only for each that differs.
    pub fn apply(&self, settings: &Settings) -> Result<()> {
        if *self.settings.borrow() == *settings {
            return Ok(());
        }
        set_meaning(&self.link, settings)?;
        let mut path = settings.search_path();
        if path != self.search_path() {
            path = self.existing(path)?;
            set_search_path(&self.link, &path)?;
        }
        self.note_settings(&path)
    }

    /// Makes `getvariable()` fail, also inside views and macros. It would give NULL, because the
    /// caller's variables cannot be read.
    pub fn refuse_variables(&self) -> Result<()> {
        let message =
            "getvariable() cannot see your variables here; concatenate the value into the query";
        let sql = format!(
            "CREATE OR REPLACE TEMP MACRO getvariable(name) AS system.main.error('{message}')"
        );
        let undo = || "DROP MACRO IF EXISTS temp.main.getvariable".into();
        self.link.connection()?.undo_later(undo);
        self.execute(sql).map(drop)
    }

    fn note_settings(&self, path: &SearchPath) -> Result<()> {
        let mut settings = Settings::default().with_search_path(path);
        for name in MEANING {
            if let Some(value) = self.link.setting(name)? {
                settings.values.insert(name.into(), portable(name, value));
            }
        }
        self.settings.replace(settings);
        Ok(())
    }

    /// The values may be credentials, so they are neither traced nor shown, nor left in a pool.
    pub(super) fn carry_extension_settings(&self, link: &Link) -> Result<()> {
        for name in self.extension_settings()?.iter() {
            let Some(value) = self.caller.read(|context| context.session_setting(name))? else {
                continue;
            };
            if link.setting(name)?.as_ref() == Some(&value) {
                continue;
            }
            let set = link.statement(|connection| {
                let (name, value) = (ident(name), literal(&value));
                connection.undo_later(|| format!("RESET SESSION {name}"));
                connection.run(&format!("SET SESSION {name} = {value}"))
            });
            match set {
                Err(error) if error.message.contains("locked") => self.warn(format!(
                    "lock_configuration kept your {name} from this call; SET GLOBAL it before locking"
                )),
                other => drop(other?),
            }
        }
        Ok(())
    }

    /// Those of core extensions are known ahead. Listing the others takes milliseconds, so it is
    /// done again only once another extension has been loaded. Every call looks up each name.
    fn extension_settings(&self) -> Result<Arc<[String]>> {
        let extensions = extensions_in_process();
        if let Some(listed) = &*lock(&self.instance.extension_settings)
            && listed.extensions == extensions
        {
            return Ok(listed.names.clone());
        }
        let known = known_settings();
        let mut names = Vec::new();
        if extensions.as_ref().is_some_and(|all| all.len() == 1) {
            // Beside us there are only built-in extensions, which load when a database opens.
            let mut built_in = HashSet::new();
            for (name, extension) in known.iter().filter(|(_, owner)| owner.is_some()) {
                built_in.extend(self.link.setting(name)?.map(|_| extension));
            }
            let loaded = known.iter().filter(|(_, owner)| built_in.contains(owner));
            names.extend(loaded.map(|(name, _)| name.clone()));
        } else {
            names = self.texts(qualified!("SELECT name FROM duckdb_settings()"))?;
            // Another instance may have loaded an extension that this one is yet to.
            let may_load =
                |owner: &String| extensions.as_ref().is_none_or(|all| all.contains(owner));
            for (name, owner) in known {
                let listed = names.extract_if(.., |it| it.eq_ignore_ascii_case(&name));
                let is_listed = listed.count() > 0;
                names.extend(owner.filter(|it| is_listed || may_load(it)).map(|_| name));
            }
        }
        names.retain(|name| !MEANING.iter().any(|kept| kept.eq_ignore_ascii_case(name)));
        let names: Arc<[String]> = names.into();
        *lock(&self.instance.extension_settings) = Some(ExtensionSettings {
            names: names.clone(),
            extensions,
        });
        Ok(names)
    }

    /// Leaves out the schemas that are gone since `path` was stored, which DuckDB would refuse.
    fn existing(&self, mut path: SearchPath) -> Result<SearchPath> {
        let schemas = self.schemas()?;
        path.0.retain(|(database, schema)| {
            let same = |(d, s): &(String, String)| {
                d.eq_ignore_ascii_case(database) && s.eq_ignore_ascii_case(schema)
            };
            schemas.iter().any(same)
        });
        Ok(if path.0.is_empty() {
            self.search_path()
        } else {
            path
        })
    }

    /// Gives `link` this search path, unless it has it.
    pub(super) fn follow_path(&self, link: &Link, path: &SearchPath) -> Result<()> {
        if self.parse_path(link.setting(SEARCH_PATH)?.as_deref())? == *path {
            return Ok(());
        }
        set_search_path(link, path)
    }

    fn parse_path(&self, setting: Option<&str>) -> Result<SearchPath> {
        let entries = setting.and_then(split_names);
        let entries = entries.unwrap_or_else(|| vec![vec![DEFAULT_SCHEMA.into()]]);
        let current = match entries.first().map(Vec::as_slice) {
            Some([database, _, ..]) => database.clone(),
            _ => self.default_database()?,
        };
        let place = |entry: Vec<String>| match entry.as_slice() {
            [schema] => Ok((current.clone(), schema.clone())),
            [database, schema] => Ok((database.clone(), schema.clone())),
            nested => Err(nested_schema(nested).about("on your search path")),
        };
        let places = entries.into_iter().map(place);
        places.collect::<Result<_>>().map(SearchPath)
    }

    /// The database of a connection that has not run `USE`.
    fn default_database(&self) -> Result<String> {
        if let Some(name) = lock(&self.instance.default_database).clone() {
            return Ok(name);
        }
        let link = Link::open(&self.caller)?;
        let outcome = link.run(qualified!("RESET search_path; SELECT current_database()"))?;
        let rows = outcome.rows()?;
        let name = rows.first().and_then(|row| row.text(0)).unwrap_or_default();
        *lock(&self.instance.default_database) = Some(name.into());
        Ok(name.into())
    }
}

/// One that `settings` lack, having been stored by another version, takes its global value.
pub fn set_meaning(link: &Link, settings: &Settings) -> Result<()> {
    for name in MEANING {
        if let Some(value) = settings.get(name) {
            set(link, name, value)?;
            continue;
        }
        let own = link.connection()?.context().session_setting(name)?;
        if own.is_some() {
            link.run(&format!("RESET SESSION {name}"))?;
        }
    }
    Ok(())
}

fn set(link: &Link, name: &str, value: &str) -> Result<()> {
    let is_set = |now: String| now == value || portable(name, now) == value;
    if link.setting(name)?.is_none_or(is_set) {
        return Ok(());
    }
    let value = literal(value);
    match link.run(&format!("SET SESSION {name} = {value}")) {
        Err(error) if error.message.contains("locked") => Err(error!(
            "this call needs {name} = {value} on a connection of its own, which \
             lock_configuration forbids; use SET GLOBAL {name} before locking"
        )),
        other => other.map(drop),
    }
}

fn set_search_path(link: &Link, path: &SearchPath) -> Result<()> {
    let set = format!("SET {SEARCH_PATH} = {}", literal(&path.setting()));
    link.run(&set).map(drop)
}
