//! Writes what a directory lacks of a Trickle: parts first, the manifest last.
//!
//! The manifest holds the publisher's position, so publishing writes nothing to the database.
//! Each part is read back, and listed only if the parts then add up to the Trickle's checksum.

use super::directory::Directory;
use super::manifest::{self, Collations, Field, Manifest, Part};
use crate::collection::{Changes, Checksum, Executor};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{FRESHNESS, Query, WEIGHT, list, same_columns};
use crate::store::{Erasure, Health, Mode, Strategy, Trickle, random_id};

/// A new snapshot is added once a first draw would read more parts than this,
const MAX_PARTS: usize = 500;
/// or more changed rows than twice the table and this.
const SPARE_ROWS: u64 = 10_000;

pub struct Published {
    pub strategy: Strategy,
    pub reason: Option<String>,
    pub parts: Vec<Part>,
}

/// `find` is called inside the transaction that reads the Trickle.
pub fn publish(
    session: &Session,
    directory: &Directory,
    find: impl Fn() -> Result<Trickle>,
) -> Result<(Trickle, Published)> {
    session.read(&find)?;
    if directory.manifest_text()?.is_none() {
        directory.create();
    }
    // Taking a writer's turn keeps two publishes from both continuing the same manifest.
    session.write(|| {
        let trickle = find()?;
        let fields: Result<_> = trickle.columns.iter().map(Field::of).collect();
        let old = directory.manifest_text()?;
        let old = old.map(|text| Manifest::parse(&text)).transpose()?;
        let publisher = Publisher {
            session,
            directory,
            trickle: &trickle,
            fields: fields?,
            erasure: old.as_ref().and_then(|old| old.erasure),
        };
        let published = match old {
            Some(old) => publisher.update(old)?,
            None => publisher.restart(None)?,
        };
        Ok((trickle, published))
    })
}

struct Publisher<'a> {
    session: &'a Session,
    directory: &'a Directory<'a>,
    trickle: &'a Trickle,
    fields: Vec<Field>,
    /// The last erasure that has reached the directory.
    erasure: Option<Erasure>,
}

impl Publisher<'_> {
    fn update(&self, old: Manifest) -> Result<Published> {
        let trickle = self.trickle;
        let has_its_name = old.schema.eq_ignore_ascii_case(&trickle.schema)
            && old.name.eq_ignore_ascii_case(&trickle.name);
        if !has_its_name && old.position.id != trickle.id {
            bail!(
                "{} holds the Trickle {}.{}; give each Trickle a directory of its own",
                self.directory.path,
                old.schema,
                old.name
            );
        }
        if self.owes_erasure() {
            return self.restart(Some("rows were erased from it".into()));
        }
        let parts = Vec::from_iter(old.parts());
        if let Some(fault) = self.directory.broken_part(&parts, true)? {
            return self.restart(Some(fault));
        }
        let same_shape =
            old.mode == trickle.mode && same_columns(&old.user_columns(), &trickle.columns);
        match trickle.changes_since(self.session, &old.position, &trickle.columns)? {
            Changes::Unreadable(reason) => self.restart(Some(reason)),
            _ if !same_shape || old.key != trickle.key => {
                self.restart(Some("its columns or key changed".into()))
            }
            Changes::None if old.checksum == trickle.checksum => Ok(Published {
                strategy: Strategy::Skipped,
                reason: None,
                parts: Vec::new(),
            }),
            Changes::None => self.diverged(),
            Changes::Delta(change) if !change.consolidated && trickle.mode == Mode::Merge => {
                self.extend(old, &change.rows.consolidated(&trickle.columns))
            }
            Changes::Delta(change) => self.extend(old, &change.rows),
        }
    }

    fn extend(&self, old: Manifest, delta: &Query) -> Result<Published> {
        let state = random_id()?;
        let (mut part, mut total) = self.write("changes", &state, delta)?;
        total.add(old.checksum);
        if total != self.trickle.checksum {
            return self.diverged();
        }
        (part.from, part.previous_f) = (Some(old.state().into()), Some(old.f.clone()));
        let mut parts = vec![part.clone()];
        let recent = [old.changes_after_snapshot(), &parts].concat();
        let recent_rows = recent.iter().map(|it| it.rows).fold(0, u64::saturating_add);
        if recent.len() > MAX_PARTS || recent_rows > 2 * self.trickle.rows + SPARE_ROWS {
            let snapshot = self.snapshot(&state)?;
            parts.push(snapshot.clone());
            self.commit(snapshot, recent, self.erasure)?;
        } else {
            let changes = [old.changes, vec![part]].concat();
            self.commit(old.snapshot, changes, self.erasure)?;
        }
        Ok(Published {
            strategy: Strategy::Incremental,
            reason: None,
            parts,
        })
    }

    /// As when the database was restored from a copy.
    fn diverged(&self) -> Result<Published> {
        self.restart(Some("what was published is not part of its history".into()))
    }

    fn restart(&self, reason: Option<String>) -> Result<Published> {
        let snapshot = self.snapshot(&random_id()?)?;
        self.commit(snapshot.clone(), Vec::new(), self.erasure)?;
        // The erasure is noted last, so that a publish which was cut short is made good.
        if self.owes_erasure() {
            let nothing = self.encoded(&self.whole().limit(0));
            // Writing a part takes over its `tmp_` file, so those come first.
            let mut files = self.directory.part_files()?;
            files.sort_by_key(|file| !file.starts_with("tmp_"));
            for file in files {
                if file != snapshot.file {
                    self.directory.write_part(&file, &nothing)?;
                }
            }
            self.commit(snapshot.clone(), Vec::new(), self.trickle.erasure)?;
        }
        let strategy = reason.as_ref().map(|_| Strategy::Full);
        Ok(Published {
            strategy: strategy.unwrap_or(Strategy::Initial),
            reason,
            parts: vec![snapshot],
        })
    }

    fn owes_erasure(&self) -> bool {
        self.trickle.erasure.is_some() && self.trickle.erasure != self.erasure
    }

    fn whole(&self) -> Query {
        let items = format!("*, CAST(1 AS BIGINT) AS {WEIGHT}");
        self.trickle.state().select(items)
    }

    fn snapshot(&self, state: &str) -> Result<Part> {
        let whole = self.whole();
        let (part, total) = self.write("snapshot", state, &whole)?;
        if total == self.trickle.checksum {
            return Ok(part);
        }
        if let Health::Altered(how) = self.trickle.check_contents(self.session)? {
            bail!("{how}; write or refresh it before publishing");
        }
        let written = self.directory.rows(&self.fields, &[&part]);
        for column in self.trickle.columns.chunks(1) {
            if self.session.checksum(&whole, column)? != self.session.checksum(&written, column)? {
                bail!(
                    "Parquet would change a value of the column {} ({}); publish a view that \
                     casts it to JSON or text",
                    column[0].name,
                    column[0].ty
                );
            }
        }
        bail!(
            "the part {} did not read back as it was written; publish again",
            part.file
        )
    }

    /// The query for a Z-set as a part holds it.
    fn encoded(&self, zset: &Query) -> Query {
        let mut columns: Vec<String> = self.fields.iter().map(Field::encoded).collect();
        columns.push(WEIGHT.into());
        columns.extend((self.trickle.mode == Mode::Append).then(|| FRESHNESS.into()));
        zset.select(list(columns))
    }

    /// Writes a Z-set, and returns the checksum of what a reader will get from it.
    fn write(&self, kind: &str, state: &str, zset: &Query) -> Result<(Part, Checksum)> {
        let file = format!("{kind}-{state}.parquet");
        let (rows, bytes) = self.directory.write_part(&file, &self.encoded(zset))?;
        let f = self.trickle.f.to_string();
        let part = Part {
            file,
            from: None,
            to: state.into(),
            previous_f: None,
            f,
            rows,
            bytes,
        };
        let written = self.directory.rows(&self.fields, &[&part]);
        let checksum = self.session.checksum(&written, &self.trickle.columns)?;
        Ok((part, checksum))
    }

    fn collations(&self) -> Result<Collations> {
        let (table, mut collations) = (self.trickle.table(), Collations::new());
        if !self.session.collations(&table)?.is_empty() {
            for column in self.trickle.columns.iter() {
                collations.insert(column.name.clone(), self.session.collation(&table, column)?);
            }
        }
        collations.retain(|_, collation| !collation.is_empty());
        Ok(collations)
    }

    fn commit(&self, snapshot: Part, changes: Vec<Part>, erasure: Option<Erasure>) -> Result<()> {
        let trickle = self.trickle;
        let earliest = changes.first().and_then(|part| part.previous_f.clone());
        self.directory.write_manifest(&Manifest {
            format: manifest::FORMAT.into(),
            format_version: manifest::VERSION,
            schema: trickle.schema.clone(),
            name: trickle.name.clone(),
            mode: trickle.mode,
            key: trickle.key.clone(),
            columns: self.fields.clone(),
            collations: Some(self.collations()?),
            floor_f: earliest.unwrap_or_else(|| snapshot.f.clone()),
            f: trickle.f.to_string(),
            rows: trickle.rows,
            checksum: trickle.checksum,
            snapshot,
            changes,
            position: trickle.position(),
            erasure,
            corrections: trickle.corrections.published(),
        })
    }
}
