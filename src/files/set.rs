//! The files that a view reads through one path or glob, as they were listed at one moment.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::cache::{unaliased, uncached};
use super::cut_off::{TextReader, refuse_cut_off};
use super::list::Listed;
use super::listings::{digest_of, hashed};
use super::{exactly, hive};
use crate::error::Result;
use crate::ir::{Files, Shared};
use crate::native::NameSet;
use crate::session::Session;
use crate::sql::{self, BUILT_IN, Column, Query, literal};

/// What `sniff_csv` finds besides the columns.
const DIALECT: &str = "Delimiter, Quote, Escape, NewLineDelimiter, Comment, SkipRows, HasHeader, \
    DateFormat, TimestampFormat";
/// Up to this many files are named in the SQL that reads them.
const FEW_FILES: usize = 8;
/// The rows of a folder are estimated from this many files, and from this many rows of text.
const SAMPLE_FILES: usize = 8;
const SAMPLE_ROWS: u64 = 250_000;

pub struct FileSet {
    pub files: Files,
    /// In the order in which DuckDB reads them.
    all: Rc<[Listed]>,
    /// Those that the view's filter leaves, by name.
    pub listed: Vec<Listed>,
    /// The columns that come from the names of folders.
    pub folders: Vec<Column>,
    /// The view's filter on those.
    pub filter: Option<String>,
    aliases: OnceCell<HashMap<String, String>>,
    /// What the queries so far need in order to run.
    name_sets: RefCell<Vec<NameSet>>,
}

impl FileSet {
    /// `filter_on` gives the view's condition on some of the `columns`, which it is told how to spell.
    pub fn of(
        session: &Session,
        files: &Files,
        all: Rc<[Listed]>,
        columns: &[Column],
        filter_on: impl Fn(&dyn Fn(&str) -> Option<String>) -> Option<String>,
    ) -> Result<Self> {
        let keys = hive::shared_keys(all.iter().map(|it| &*it.name));
        let is_folder = |it: &&Column| files.may_be_hive && keys.contains(&*it.name);
        let folders = Vec::from_iter(columns.iter().filter(is_folder).cloned());
        let filter = filter_on(&|name| {
            folders
                .iter()
                .position(|it| it.name == name)
                .map(hive::name)
        });
        // A list of paths may name a file twice.
        let mut by_name = BTreeMap::<&str, Listed>::new();
        for file in all.iter() {
            let again = |it: &mut Listed| it.version = it.version.map(hashed);
            let known = by_name.entry(&file.name).and_modify(again);
            known.or_insert_with(|| file.clone());
        }
        let mut listed = Vec::from_iter(by_name.into_values());
        if let Some(filter) = &filter {
            hive::prune(session, &mut listed, |it| &it.name, &folders, filter)?;
        }
        Ok(Self {
            files: files.clone(),
            all,
            listed,
            folders,
            filter,
            aliases: OnceCell::new(),
            name_sets: RefCell::default(),
        })
    }

    pub fn names(&self) -> Vec<&str> {
        self.listed.iter().map(|it| &*it.name).collect()
    }

    /// The size of all files, those that the filter leaves out included.
    pub fn bytes(&self) -> u64 {
        self.all.iter().filter_map(|it| it.size).sum()
    }

    /// A text that is another after any change to them, if their versions can tell.
    pub fn digest(&self) -> Option<String> {
        Some(format!(
            "{:032x}",
            hashed((digest_of(&self.all)?, self.names()))
        ))
    }

    /// A digest of what the reading of each file takes from the others. None if that is unknown.
    pub fn shared(
        &self,
        session: &Session,
        version: impl Fn(&Listed) -> Result<Option<u128>>,
    ) -> Result<Option<u128>> {
        let is_alone = self.listed.len() == 1;
        let shared = match self.files.shared {
            Shared::Nothing => Some(0),
            Shared::Dialect => {
                let first = exactly(&self.all[0].name);
                let dialect = sql!("_duckstring_fingerprint({DIALECT})");
                let sniffed = sql!("SELECT CAST({dialect} AS VARCHAR) FROM sniff_csv({first})");
                Some(hashed((is_alone, session.text(&sniffed)?)))
            }
            Shared::FirstFiles(count) => {
                let first = self.all.iter().take(count as usize);
                let versions = first.map(|it| Ok(version(it)?.map(|known| (&it.name, known))));
                let versions: Option<Vec<_>> = versions.collect::<Result<_>>()?;
                versions.map(|it| hashed((is_alone, it)))
            }
        };
        let keys = hive::shared_keys(self.all.iter().map(|it| &*it.name));
        Ok(shared.map(|it| hashed((it, keys))))
    }

    /// About how many rows all files have, by a sample of those that the filter leaves.
    pub fn estimate_rows(&self, session: &Session) -> Result<u64> {
        let step = self.listed.len().div_ceil(SAMPLE_FILES).max(1);
        let sample = Vec::from_iter(self.listed.iter().step_by(step));
        let names = Vec::from_iter(sample.iter().map(|it| &*it.name));
        let mut rows = self.rows(session, &names)?;
        if self.text_reader().is_some() {
            if self.bytes() < SAMPLE_ROWS / 10 {
                return Ok(0);
            }
            self.refuse_cut_off(session, &names)?;
            rows = rows.select(1).limit(SAMPLE_ROWS);
        }
        let bytes: u64 = sample.iter().filter_map(|it| it.size).sum();
        let scale = self.bytes().max(1) as f64 / bytes.max(1) as f64;
        Ok((session.count(rows)? as f64 * scale) as u64)
    }

    fn text_reader(&self) -> Option<TextReader> {
        let (function, arguments) = self.files.reader.split_once('(')?;
        let function = function.trim_start_matches(BUILT_IN);
        TextReader::of(function, arguments.contains("\"compression\" :="))
    }

    pub fn refuse_cut_off(&self, session: &Session, names: &[&str]) -> Result<()> {
        let Some(reader) = self.text_reader() else {
            return Ok(());
        };
        (names.iter()).try_for_each(|name| refuse_cut_off(session, name, reader))
    }

    /// Other paths for the files that DuckDB may have cached wrongly, and so misreads by their own.
    pub fn aliases(&self, session: &Session) -> Result<&HashMap<String, String>> {
        if let Some(aliases) = self.aliases.get() {
            return Ok(aliases);
        }
        let found = uncached(session, self.names())?.into_iter();
        let found = found.map(|(name, alias)| (name.into(), alias));
        Ok(self.aliases.get_or_init(|| found.collect()))
    }

    /// The rows of the files `names`, with the column `filename`. A filter on that skips the other
    /// files, while types and formats still come from the whole glob.
    pub fn rows(&self, session: &Session, names: &[&str]) -> Result<Query> {
        // A CSV file that is left alone gets the first file's dialect, and not a look of its own.
        let others = self.listed.iter().filter(|it| [&*it.name] != names);
        if let ([name], Some(other)) = (names, others.min_by_key(|it| it.size))
            && self.files.shared != Shared::Nothing
        {
            self.refuse_cut_off(session, &[&other.name])?;
            let unseen = sql!("filename = {} OR random() > 2", literal(name));
            return Ok(self.rows(session, &[name, &other.name])?.filter(unseen));
        }
        let (reader, aliases) = (&self.files.reader, self.aliases(session)?);
        let path = |name| aliases.get(name).map_or(name, String::as_str);
        let paths = names.iter().map(|name| path(name));
        let is_wanted = match names.len() {
            _ if session.is_recording() => "filename IN (…)".into(),
            0 => "false".into(),
            1..=FEW_FILES => format!("filename IN ({})", sql::list(paths.map(literal))),
            _ => {
                let set = NameSet::of(paths)?;
                let is_wanted = set.has("filename");
                self.name_sets.borrow_mut().push(set);
                is_wanted
            }
        };
        if !names.iter().any(|name| aliases.contains_key(*name)) {
            return Ok(Query::relation(reader).filter(is_wanted));
        }
        let all = sql::list(self.all.iter().map(|it| exactly(path(&it.name))));
        let given = format!("({}", self.files.paths);
        let reader = reader.replacen(&given, &sql!("(list_value({all})"), 1);
        let rows = Query::relation(reader).filter(is_wanted).select("*");
        Ok(rows.select(format!("* REPLACE ({} AS filename)", unaliased("filename"))))
    }
}
