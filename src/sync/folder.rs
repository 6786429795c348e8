//! A directory as the target, with one Parquet file for each partition.
//!
//! Its position is taken away before the first file is written and put back after the last, so the
//! sync after one that was cut short writes everything.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::partitions::Partitions;
use super::state::{State, Subject, Synced, Work};
use crate::error::Result;
use crate::files::{self, Listed, escaped, is_remote};
use crate::session::{Session, Value};
use crate::sql::{Query, list, literal, query};
use crate::store::random_id;
use crate::transfer::Directory;

/// Readers of a folder pass over names that start with an underscore or a dot.
const STATE: &str = "_duckstring_sync.json";
const UNFINISHED: &str = ".duckstring-";
const DATA: &str = "duckstring.parquet";

#[derive(Serialize, Deserialize)]
struct Layout {
    partition_by: Vec<String>,
    /// The size of the file in each folder.
    files: BTreeMap<String, Option<u64>>,
}

/// What lies in the directory.
#[derive(Default)]
struct Contents {
    /// Our files, by their folders.
    own: BTreeMap<String, Listed>,
    unfinished: Vec<String>,
    foreign: Option<String>,
}

impl Contents {
    fn sizes(&self) -> BTreeMap<String, Option<u64>> {
        self.own
            .iter()
            .map(|(folder, file)| (folder.clone(), file.size))
            .collect()
    }
}

struct Folder<'a> {
    session: &'a Session,
    directory: Directory<'a>,
}

pub(super) fn sync<'a>(
    session: &Session,
    path: &str,
    subject: impl Fn() -> Result<Subject<'a>>,
) -> Result<(Subject<'a>, Synced)> {
    let folder = Folder {
        session,
        directory: Directory::new(session, path)?,
    };
    if folder.directory.text(STATE)?.is_none() {
        session.read(|| {
            let subject = subject()?;
            let by = subject.request.partition_by.as_deref().unwrap_or_default();
            Partitions::new(session, by, &subject.trickle.columns).map(drop)
        })?;
        folder.directory.create();
    }
    // Taking a writer's turn keeps two syncs from writing one file.
    session.write(|| {
        let subject = subject()?;
        let synced = folder.bring_up_to_date(&subject)?;
        Ok((subject, synced))
    })
}

impl Folder<'_> {
    fn bring_up_to_date(&self, subject: &Subject) -> Result<Synced> {
        let (path, asked) = (self.directory.path, &subject.request.partition_by);
        let last = self
            .directory
            .text(STATE)?
            .map(|it| State::<Layout>::parse(&it))
            .transpose()?;
        let known = last.as_ref().map(|it| &it.target.partition_by);
        if let Some((asked, known)) = asked.as_ref().zip(known)
            && !list(asked).eq_ignore_ascii_case(&list(known))
        {
            bail!(
                "{path} has partition_by := [{}], and not [{}]; choose another directory",
                list(known),
                list(asked)
            );
        }
        let by = known.or(asked.as_ref()).cloned().unwrap_or_default();
        let partitions = Partitions::new(self.session, &by, &subject.trickle.columns)?;
        let before = self.contents(last.as_ref().map(|_| by.len()))?;
        if let Some(file) = &before.foreign {
            bail!(
                "{path} holds Parquet files that no sync has written, such as {file}; choose a directory of its own"
            );
        }
        let had = last.as_ref().map_or(0, |it| it.rows);
        let work = match &last {
            None => Work::Copy(None),
            Some(last) if !subject.has_left(last) => subject.take_over(path, had)?,
            Some(last) if last.position.is_some() && last.target.files != before.sizes() => {
                Work::Copy(Some(
                    "the target's files are not those that it was left with".into(),
                ))
            }
            Some(last) => subject.work_since(last)?,
        };
        let (rows, is_copy) = (subject.rows(), matches!(work, Work::Copy(_)));
        let mut parts = match &work {
            Work::Skip => return Ok(subject.report(work, had)),
            Work::Apply(change) => partitions.of(&change.rows, &rows)?,
            Work::Copy(_) => partitions.of(&rows, &rows)?,
        };

        let mut state = subject.state(Layout {
            partition_by: by,
            files: BTreeMap::new(),
        });
        let position = state.position.take();
        self.put_state(&state)?;
        let (mut stale, nothing) = (before.own.clone(), partitions.nothing(&rows));
        stale.retain(|_, _| is_copy);
        parts.iter().for_each(|it| drop(stale.remove(&it.0)));
        // An object cannot be removed, and readers need one file to find the columns.
        if is_remote(path) || (parts.is_empty() && subject.trickle.erasure.is_none()) {
            parts.extend(
                std::mem::take(&mut stale)
                    .into_keys()
                    .map(|it| (it, nothing.clone())),
            );
        }
        if is_copy && parts.is_empty() {
            parts.extend(
                partitions
                    .null_folder()?
                    .into_iter()
                    .map(|it| (it, nothing.clone())),
            );
            stale.remove(&parts[0].0);
        }
        for (folder, rows) in &parts {
            if !before.own.contains_key(folder) {
                self.directory.create_within(folder)?;
            }
            self.put(&format!("{folder}{DATA}"), rows, "FORMAT parquet")?;
        }
        for file in stale.values() {
            remove(&file.name, partitions.by.len())?;
        }
        for file in before.unfinished.iter().filter(|_| is_copy) {
            remove(file, 0)?;
        }
        (state.position, state.target.files) =
            (position, self.contents(Some(partitions.by.len()))?.sizes());
        if let Some((folder, _)) = parts
            .iter()
            .find(|it| !state.target.files.contains_key(&it.0))
        {
            bail!(
                "the file system does not tell the folder {folder} from another; partition by another column"
            );
        }
        self.put_state(&state)?;
        let mut synced = subject.report(work, had);
        if !is_copy && partitions.by.is_empty() {
            synced.reason =
                Some("it has no partition_by, so its one file was written again".into());
        }
        Ok(synced)
    }

    /// Ours are the files that lie `depth` hive folders below the position, if it has one.
    fn contents(&self, depth: Option<usize>) -> Result<Contents> {
        let all = files::list(
            self.session,
            &literal(&format!("{}/**/*", escaped(self.directory.path))),
        )?;
        let roots = all.iter().filter_map(|it| it.name.strip_suffix(STATE));
        let (root, mut found) = (
            roots.min_by_key(|it| it.len()).map(String::from),
            Contents::default(),
        );

        for file in all {
            let inside = root
                .as_ref()
                .filter(|_| depth.is_some())
                .and_then(|it| file.name.strip_prefix(it))
                .unwrap_or_default()
                .replace('\\', "/");
            let folder = inside.strip_suffix(DATA).filter(|it| {
                Some(it.matches('/').count()) == depth
                    && it
                        .split_inclusive('/')
                        .all(|it| it.contains('=') && it.ends_with('/'))
            });
            if let Some(folder) = folder {
                found.own.insert(folder.into(), file);
            } else if inside
                .rsplit('/')
                .next()
                .is_some_and(|it| it.starts_with(UNFINISHED))
            {
                found.unfinished.push(file.name);
            } else if file.name.to_ascii_lowercase().ends_with(".parquet") {
                found.foreign = Some(file.name);
            }
        }
        Ok(found)
    }

    fn put_state(&self, state: &State<Layout>) -> Result<()> {
        let text = query!("SELECT {}", literal(&serde_json::json!(state).to_string()));
        self.put(
            STATE,
            &text,
            "FORMAT csv, HEADER false, QUOTE '', ESCAPE ''",
        )
    }

    /// An upload appears whole. A local file is written under another name, and renamed in the
    /// folder that DuckDB's access settings have just let it write to.
    fn put(&self, file: &str, rows: &Query, format: &str) -> Result<()> {
        let (path, at) = (self.directory.path, file.rfind('/').map_or(0, |it| it + 1));
        let written = match is_remote(path) {
            true => format!("{path}/{file}"),
            false => format!("{path}/{}{UNFINISHED}{}", &file[..at], random_id()?),
        };
        let copy = format!(
            "COPY {rows} TO {} ({format}, USE_TMP_FILE false, RETURN_FILES)",
            literal(&written)
        );
        let copied = self.session.query_row(&copy)?;
        let written = match &copied.0[1] {
            _ if is_remote(path) => return Ok(()),
            Value::List(files) => files.first().and_then(Value::as_text).unwrap_or(&written),
            _ => &written,
        };
        let renamed = fs::rename(local(written), local(written).with_file_name(&file[at..]));
        renamed.map_err(|error| error!("cannot write {path}/{file}: {error}"))
    }
}

fn local(file: &str) -> &Path {
    Path::new(file.trim_start_matches("file://"))
}

/// Removes a local file that DuckDB has listed, and those of its `depth` folders that this empties.
fn remove(file: &str, depth: usize) -> Result<()> {
    fs::remove_file(local(file)).map_err(|error| error!("cannot remove {file}: {error}"))?;
    local(file)
        .ancestors()
        .skip(1)
        .take(depth)
        .try_for_each(fs::remove_dir)
        .ok();
    Ok(())
}
