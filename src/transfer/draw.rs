//! Lands a published Trickle as a local one, through the ordinary writer.
//!
//! The run commits only if the local table then has the manifest's checksum.

use std::thread::sleep;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::manifest::{self, Collations, Manifest, Part};
use crate::collection::{Executor, Position};
use crate::error::{Error, Result};
use crate::inlet::Input;
use crate::inlet::expired::{has_expired, unexpired};
use crate::inlet::keyed::erased::ErasedKeys;
use crate::session::{Session, parse_name};
use crate::sql::{Query, TableName, names, same_columns, same_names};
use crate::store::{Catalog, Mode, Outcome, Report, Spec, Strategy, Trickle, Writer};

/// DuckDB removes the old manifest just before it renames the new one, so a reader may find none.
const MANIFEST_RETRIES: [Duration; 3] = [
    Duration::from_millis(5),
    Duration::from_millis(25),
    Duration::from_millis(125),
];
const REMEDY: &str = "restore it, or remove manifest.json and publish again";

/// Kept with the local Trickle.
#[derive(Serialize, Deserialize)]
struct Bookmark {
    /// The published state that was last drawn.
    drawn: String,
    /// Where that draw left the local Trickle.
    local: Position,
    /// The token of the publisher's latest erasure then, or 0. Absent from older records.
    #[serde(default)]
    erasure: Option<u64>,
    /// The publisher's then. Absent from older records.
    #[serde(default)]
    collations: Option<Collations>,
}

/// `spec` gives the freshness and the retention; the manifest gives the rest.
pub fn draw(session: &Session, directory: &Directory, name: &str, spec: &Spec) -> Result<Report> {
    let name = parse_name(name)?;
    // Reading the manifest in our turn keeps an older one from landing after a newer one.
    session.write(|| {
        let draw = Draw {
            session,
            directory,
            manifest: &read_manifest(directory)?,
            takes_over: false,
            whole: None,
        };
        let table = session.resolve_target(&name)?;
        let mut catalog = Catalog::load(session, &table.database)?;
        let mut writer = open(session, &mut catalog, &table, draw.manifest, spec)?;
        let (strategy, reason) = draw.run(&mut writer)?;
        let report = writer.finish(strategy, reason)?;
        catalog.flush(session)?;
        Ok(report)
    })
}

/// A draw inside the caller's transaction, also into a Trickle that was fed otherwise so far.
/// `whole` is a reason to read every part. The run is left to be finished.
pub fn follow<'a>(
    session: &'a Session,
    directory: &Directory,
    catalog: &'a mut Catalog,
    table: &TableName,
    spec: &Spec,
    whole: Option<&str>,
) -> Result<(Writer<'a>, Outcome)> {
    let manifest = &read_manifest(directory)?;
    if !spec.key.is_empty() && !same_names(&spec.key, &manifest.key) {
        bail!("pk differs from the one that was published; leave pk out");
    }
    let mut writer = open(session, catalog, table, manifest, spec)?;
    let draw = Draw {
        session,
        directory,
        manifest,
        takes_over: true,
        whole,
    };
    let outcome = draw.run(&mut writer)?;
    Ok((writer, outcome))
}

fn read_manifest(directory: &Directory) -> Result<Manifest> {
    let mut retries = MANIFEST_RETRIES.into_iter();
    loop {
        if let Some(text) = directory.manifest_text()? {
            return Manifest::parse(&text);
        }
        let Some(pause) = retries.next() else {
            bail!(
                "{} has no {}; run trickle_publish into it first",
                directory.path,
                manifest::FILE
            );
        };
        sleep(pause);
    }
}

fn open<'a>(
    session: &'a Session,
    catalog: &'a mut Catalog,
    table: &TableName,
    manifest: &Manifest,
    spec: &Spec,
) -> Result<Writer<'a>> {
    let spec = Spec {
        mode: manifest.mode,
        key: manifest.key.clone(),
        ..spec.clone()
    };
    Writer::open(session, catalog, table.clone(), spec)
}

fn keeps_rows_out(writer: &Writer, erased: &ErasedKeys) -> bool {
    !erased.is_empty() || has_expired(writer.trickle())
}

struct Draw<'a> {
    session: &'a Session,
    directory: &'a Directory<'a>,
    manifest: &'a Manifest,
    /// Whether it may replace the rows of a Trickle that was never drawn.
    takes_over: bool,
    /// A reason to read every part.
    whole: Option<&'a str>,
}

impl Draw<'_> {
    fn run(&self, writer: &mut Writer) -> Result<Outcome> {
        let owes_erasure = !writer.is_new() && self.owes_erasure(writer.trickle());
        let erased = ErasedKeys::of(self.session, writer.trickle())?;
        let (strategy, mut reason) = self.land(writer, &erased)?;
        if !keeps_rows_out(writer, &erased) && writer.trickle().checksum != self.manifest.checksum {
            return Err(self.damaged());
        }
        let (id, corrections) = (&self.manifest.position.id, &self.manifest.corrections);
        writer.follow_corrections(id, corrections, true, <[_]>::to_vec);
        if owes_erasure {
            writer.erase_history()?;
            reason = Some("its publisher erased rows, so its history was trimmed".into());
        }
        let bookmark = Bookmark {
            drawn: self.manifest.state().into(),
            erasure: Some(self.manifest.erasure.map_or(0, |it| it.token)),
            collations: self.manifest.collations.clone(),
            local: writer.trickle().position(),
        };
        writer.set_bookmark(serde_json::json!(bookmark));
        Ok((strategy, reason))
    }

    /// Whether the history of `local` may hold rows that the publisher has erased.
    fn owes_erasure(&self, local: &Trickle) -> bool {
        let Some(erasure) = self.manifest.erasure else {
            return false;
        };
        let bookmark = Bookmark::deserialize(&local.bookmark).ok();
        match bookmark.and_then(|it| it.erasure) {
            Some(token) => token != erasure.token,
            None => !local.is_past(erasure),
        }
    }

    fn land(&self, writer: &mut Writer, erased: &ErasedKeys) -> Result<Outcome> {
        if writer.is_new() {
            self.replace(writer, erased)?;
            return Ok((Strategy::Initial, None));
        }
        let local = writer.trickle();
        let bookmark = Bookmark::deserialize(&local.bookmark);
        let is_taken_over = self.takes_over && bookmark.is_err();
        let taken_over = is_taken_over.then_some("it was not drawn before");
        if let Some(reason) = self.whole.or(taken_over) {
            self.replace(writer, erased)?;
            return Ok((Strategy::Full, Some(reason.into())));
        }
        let Ok(bookmark) = bookmark else {
            bail!(
                "{} is {} that was not drawn; choose another name, or trickle_drop it first",
                local.name,
                local.kind()
            );
        };
        let reason = match self.manifest.changes_after(&bookmark.drawn) {
            _ if bookmark.local != local.position() => "it was written here since the last draw",
            _ if !same_columns(&local.columns, &self.manifest.user_columns()) => {
                "its columns changed"
            }
            None => "the directory does not hold the changes since the last draw",
            Some([]) => return Ok((Strategy::Skipped, None)),
            // Only the whole state can then be checked against the manifest.
            Some(_) if !erased.is_empty() => "it keeps erased keys out",
            Some(_) if has_expired(local) => "it keeps expired rows out",
            Some(parts) => {
                self.apply(writer, parts)?;
                return Ok((Strategy::Incremental, None));
            }
        };
        self.replace(writer, erased)?;
        Ok((Strategy::Full, Some(reason.into())))
    }

    fn apply(&self, writer: &mut Writer, parts: &[Part]) -> Result<()> {
        let columns = self.manifest.user_columns();
        let rows = self.rows(&Vec::from_iter(parts))?;
        let is_append = self.manifest.mode == Mode::Append;
        let change = writer.store(&rows.consolidated(&columns), is_append, true)?;
        if self.manifest.checksum.minus(change.summary.checksum) != writer.trickle().checksum {
            return Err(self.damaged());
        }
        writer.apply(&change)
    }

    /// Writes the whole state, as a change wherever the local table can take one.
    fn replace(&self, writer: &mut Writer, erased: &ErasedKeys) -> Result<()> {
        let (columns, mut state) = (self.manifest.user_columns(), self.state()?);
        if keeps_rows_out(writer, erased) {
            let published = Input::of(self.session, self.session.scratch(&state)?.query())?;
            if self.session.measure(&published.relation, &columns)?.1 != self.manifest.checksum {
                return Err(self.damaged());
            }
            let kept = erased.keep_out(self.session, writer, published)?;
            state = unexpired(writer.trickle(), &kept.select(&columns), &columns);
        }
        state = self.manifest.collated(&state);
        let bookmark = Bookmark::deserialize(&writer.trickle().bookmark).ok();
        let before = bookmark.and_then(|it| it.collations);
        if (before.zip(self.manifest.collations.clone())).is_some_and(|(then, now)| then != now) {
            return writer.rebuild(&state, columns, "its collations changed");
        }
        let stored = &writer.trickle().columns;
        let kept = columns.get(..stored.len());
        if !writer.is_new() && kept.is_some_and(|kept| same_columns(kept, stored)) {
            writer.evolve(columns.clone())?;
        }
        let local = writer.trickle();
        if local.mode == Mode::Merge || !same_columns(&local.columns, &columns) {
            return writer.replace(&state, columns);
        }
        let change = local.collection().without_key().diff(&state);
        let change = writer.store(&change, false, true)?;
        if change.summary.removed == 0 {
            writer.apply(&change)
        } else {
            let reason = "its publisher replaced rows that were already drawn";
            writer.rebuild(&state, columns, reason)
        }
    }

    /// A query for the latest published state.
    fn state(&self) -> Result<Query> {
        let (manifest, columns) = (self.manifest, self.manifest.user_columns());
        let mut parts = vec![&manifest.snapshot];
        parts.extend(manifest.changes_after_snapshot());
        let rows = self.rows(&parts)?;
        if parts.len() == 1 || manifest.mode == Mode::Append {
            return Ok(rows.select(names(&columns)));
        }
        Ok(rows.consolidated(&columns).expanded(&columns))
    }

    fn rows(&self, parts: &[&Part]) -> Result<Query> {
        if let Some(fault) = self.directory.broken_part(parts, false)? {
            bail!(
                "in {}, {fault}; restore it, or run trickle_publish again",
                self.directory.path
            );
        }
        Ok(self.directory.rows(&self.manifest.columns, parts))
    }

    fn damaged(&self) -> Error {
        let path = self.directory.path;
        error!(
            "the parts in {path} do not add up to what was published, so one is damaged; {REMEDY}"
        )
    }
}
