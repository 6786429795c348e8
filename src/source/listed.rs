//! Files that are read in place. A stored listing shows whether files were only added, and if not,
//! which ones changed.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::rc::Rc;

use serde_json::json;
use xxhash_rust::xxh3::Xxh3;

use super::context::Context;
use super::ranges::appended;
use super::status::{Source, Status};
use crate::collection::Step;
use crate::delta::Rewrite;
use crate::error::Result;
use crate::files::{FileSet, Listed, hive};
use crate::session::Session;
use crate::sql::{PART, Query, TableName, list, literal, names, query};
use crate::store::{Listing, SourceRecord, emptied_error, hidden, random_id};

/// Starts the version of a file that had none yet, and so goes by its bytes.
const BY_CONTENT: char = '#';

pub(super) struct InFiles {
    set: Rc<FileSet>,
    state: Query,
    status: Status,
    listing: Listing,
    /// What brings the stored listing up to date.
    steps: Vec<Step>,
    /// The files that are new or have changed.
    unread: Vec<String>,
}

/// The version and the size of each file, by its name.
type Versions = HashMap<String, (String, u64)>;

fn content(session: &Session, file: &Listed) -> Result<u128> {
    let mut hasher = Xxh3::new();
    session.with_file(&file.name, |it| io::copy(it, &mut hasher))?;
    Ok(hasher.digest128())
}

fn load(session: &Session, table: &TableName) -> Result<Versions> {
    let rows = session.query(&table.rows().select("filename, version, size").sql())?;
    let entries = rows
        .iter()
        .map(|it| (it.str(0).into(), (it.str(1).into(), it.count(2))));
    Ok(entries.collect())
}

fn as_rows(files: &[serde_json::Value]) -> Query {
    let shape = r#"[{"filename": "VARCHAR", "version": "VARCHAR", "size": "BIGINT"}]"#;
    let files = literal(&json!(files).to_string());
    query!("SELECT unnest(from_json({files}, '{shape}'), recursive := true)")
}

impl InFiles {
    /// The files have about that many `rows`.
    pub fn read(context: &Context, set: Rc<FileSet>, rows: u64) -> Result<Self> {
        let session = context.session();
        let mut before = context.known.and_then(|it| it.listing.as_ref());
        let name = before.map_or_else(
            || random_id().map(|id| format!("listing_{id}")),
            |it| Ok(it.table.clone()),
        )?;
        let table = hidden(context.database, &name);
        if !session.exists(&table)? {
            before = None;
        }
        let mut files = Self {
            state: with_part(context, &set, &set.names())?,
            status: Status::Unchanged,
            listing: Listing {
                table: name,
                digest: set.digest(),
                shared: before.and_then(|it| it.shared.clone()),
            },
            set,
            steps: vec![],
            unread: vec![],
        };
        if session.is_recording() {
            files.status = appended(&files.state, 1, rows);
        } else if context.access.rereads
            || before.is_none_or(|it| it.digest.is_none() || *it != files.listing)
        {
            let known = before.map(|_| load(session, &table)).transpose()?;
            files.compare(context, &table, known, rows)?;
        }
        Ok(files)
    }

    fn compare(
        &mut self,
        context: &Context,
        table: &TableName,
        known: Option<Versions>,
        rows: u64,
    ) -> Result<()> {
        let (session, set, is_new) = (context.session(), self.set.clone(), known.is_none());
        let (mut known, mut changed) = (known.unwrap_or_default(), vec![]);
        let (mut written, mut outdated) = (vec![], vec![]);
        for file in &set.listed {
            let by_content = || Ok(format!("{BY_CONTENT}{:x}", content(session, file)?));
            let version = file
                .version
                .map_or_else(by_content, |it| Ok(format!("{it:x}")))?;
            let was = known.remove(&file.name);
            match &was {
                Some((old, _)) if *old == version => continue,
                Some((_, 1..)) if set.files.is_csv && file.size == Some(0) => {
                    return Err(emptied_error(&file.name));
                }
                Some((old, _))
                    if old.starts_with(BY_CONTENT)
                        && file.version.is_some()
                        && *old == by_content()? => {}
                _ => {
                    self.unread.push(file.name.clone());
                    changed.extend(was.as_ref().map(|_| file.name.clone()));
                }
            }
            outdated.extend(was.map(|_| json!({"filename": file.name})));
            written.push(json!({"filename": file.name, "version": version, "size": file.size}));
        }
        outdated.extend(known.keys().map(|name| json!({"filename": name})));
        changed.extend(known.into_keys());
        let is_outdated = format!("filename IN {}", as_rows(&outdated).select("filename"));
        let steps = [
            is_new.then(|| table.create(&as_rows(&written))),
            (!outdated.is_empty()).then(|| table.delete(is_outdated)),
            (!is_new && !written.is_empty()).then(|| table.insert(&as_rows(&written))),
        ];
        self.steps = steps.into_iter().flatten().map(Step::Write).collect();

        let version = |it: &Listed| {
            it.version
                .map_or_else(|| content(session, it), Ok)
                .map(Some)
        };
        let shared = set.shared(session, version)?.map(|it| format!("{it:x}"));
        let is_read_alike =
            std::mem::replace(&mut self.listing.shared, shared) == self.listing.shared;
        let unread = Vec::from_iter(self.unread.iter().map(String::as_str));
        self.status = match changed.is_empty() {
            _ if is_new => context.unknown(),
            _ if !is_read_alike => context.rewritten(Rewrite {
                reason: format!(
                    "all files of {} are read in another way",
                    context.source.label
                ),
                share: 1.0,
                ..Rewrite::default()
            }),
            true if unread.is_empty() => Status::Unchanged,
            true => {
                let names = BTreeSet::from_iter(unread.iter().copied());
                let bytes: u64 = set.listed.iter().filter_map(|it| it.size).sum();
                let rows = rows as f64 * bytes as f64 / set.bytes().max(1) as f64;
                let added = rows * self.share(|it| names.contains(it));
                let new = with_part(context, &set, &unread)?;
                appended(&new, (added as u64).max(1), rows as u64)
            }
            false => self.rewritten(context, &changed, &unread)?,
        };
        if context.access.rereads {
            self.unread = set.names().into_iter().map(Into::into).collect();
        }
        Ok(())
    }

    /// The share of the bytes that lie in some files.
    fn share(&self, is_counted: impl Fn(&str) -> bool) -> f64 {
        let bytes = |it: &Listed| it.size.unwrap_or(1) as f64;
        let counted = self.set.listed.iter().filter(|it| is_counted(&it.name));
        counted.map(bytes).sum::<f64>() / self.set.listed.iter().map(bytes).sum::<f64>().max(1.0)
    }

    fn rewritten(&self, context: &Context, changed: &[String], unread: &[&str]) -> Result<Status> {
        let touched = changed
            .iter()
            .map(String::as_str)
            .chain(unread.iter().copied());
        let touched = BTreeSet::from_iter(touched);
        let mut parts = vec![(PART.into(), list(touched.iter().map(|it| literal(it))))];
        for column in &self.set.folders {
            let texts: Option<BTreeSet<_>> =
                touched.iter().map(|it| hive::value(it, column)).collect();
            let is_among = |texts: &BTreeSet<_>, it: &str| {
                hive::value(it, column).is_some_and(|text| texts.contains(text))
            };
            if let Some(texts) =
                texts.filter(|texts| context.is_few(self.share(|it| is_among(texts, it))))
            {
                let values = texts.iter().map(|it| hive::typed(&literal(it), column));
                parts.push((column.name.clone(), list(values)));
            }
        }
        let (count, label) = (changed.len(), &context.source.label);
        let files = if count == 1 { "file" } else { "files" };
        Ok(context.rewritten(Rewrite {
            reason: format!("{label} has {count} rewritten or removed {files}"),
            share: self.share(|it| touched.contains(it)),
            parts,
            rows: Some(with_part(context, &self.set, unread)?),
        }))
    }

    /// Checks the files that are about to be read, and returns what brings the listing up to date.
    pub fn steps(&self, session: &Session) -> Result<Vec<Step>> {
        let unread = Vec::from_iter(self.unread.iter().map(String::as_str));
        self.set.refuse_cut_off(session, &unread)?;
        Ok(self.steps.clone())
    }
}

pub(super) fn with_part(context: &Context, set: &FileSet, files: &[&str]) -> Result<Query> {
    let items = format!("{}, filename AS {PART}", names(&context.columns));
    Ok(set.rows(context.session(), files)?.select(items))
}

impl Source for Rc<InFiles> {
    fn state(&self) -> Query {
        self.state.clone()
    }

    fn record(&self, record: &mut SourceRecord) -> Result<()> {
        record.listing = Some(self.listing.clone());
        Ok(())
    }

    fn change_since(&self, _: &[&SourceRecord]) -> Result<Status> {
        Ok(self.status.clone())
    }
}
