//! `manifest.json`: which parts make up a published Trickle. It is part of the stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::types::carrier;
use crate::collection::{Checksum, Position};
use crate::error::Result;
use crate::sql::{Column, Query, find, ident, is_reserved, join, list};
use crate::store::{Corrections, Erasure, Mode};

pub const FILE: &str = "manifest.json";
pub const FORMAT: &str = "duckstring";
pub const VERSION: u64 = 1;

/// By the name of each text column that has one.
pub type Collations = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: String,
    pub format_version: u64,
    pub schema: String,
    pub name: String,
    pub mode: Mode,
    pub key: Vec<String>,
    pub columns: Vec<Field>,
    /// Absent from older manifests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collations: Option<Collations>,
    /// The freshness of the earliest state that `changes` continue from.
    pub floor_f: String,
    pub f: String,
    /// Of the latest state.
    pub rows: u64,
    pub checksum: Checksum,
    /// A whole state: that of the last part, or one that `changes` continue from.
    pub snapshot: Part,
    /// Oldest first, each starting where the one before it ends.
    pub changes: Vec<Part>,
    /// How far the publisher has read its Trickle.
    pub position: Position,
    /// The latest erasure of which no part holds anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erasure: Option<Erasure>,
    /// Lets the append views of a drawn Trickle take back the rows of corrected lines.
    #[serde(default, skip_serializing_if = "Corrections::is_empty")]
    pub corrections: Corrections,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    #[serde(flatten)]
    pub column: Column,
    /// The DuckDB type that its values were cast to for writing.
    pub written_as: String,
}

/// A Z-set that leads from one state to another. States have random names, never reused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub file: String,
    /// `None` for a snapshot.
    pub from: Option<String>,
    pub to: String,
    pub previous_f: Option<String>,
    pub f: String,
    pub rows: u64,
    pub bytes: u64,
}

impl Field {
    pub fn of(column: &Column) -> Result<Self> {
        Ok(Self {
            column: column.clone(),
            written_as: carrier(&column.ty)?,
        })
    }

    pub fn encoded(&self) -> String {
        let (name, carrier) = (self.column.quoted(), &self.written_as);
        format!("CAST({name} AS {carrier}) AS {name}")
    }

    pub fn decoded(&self) -> String {
        let (name, ty, carrier) = (self.column.quoted(), &self.column.ty, &self.written_as);
        format!("CAST(CAST({name} AS {carrier}) AS {ty}) AS {name}")
    }
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            error!("{FILE} is damaged ({cause}); restore it, or remove it and publish again")
        };
        let json: serde_json::Value =
            serde_json::from_str(text).map_err(|error| damaged(&error))?;
        if json["format"] != FORMAT {
            bail!("{FILE} was not written by trickle_publish; choose another directory");
        }
        match json["format_version"].as_u64() {
            Some(VERSION) => {}
            Some(version) if version > VERSION => bail!(
                "{FILE} has format version {version}, and this duckstring reads up to {VERSION}; \
                 upgrade duckstring"
            ),
            _ => return Err(damaged(&"it has no format version")),
        }
        let manifest = Self::deserialize(json).map_err(|error| damaged(&error))?;
        manifest.validate().map_err(|error| damaged(&error))?;
        Ok(manifest)
    }

    fn validate(&self) -> Result<()> {
        let columns = self.user_columns();
        if columns.is_empty() {
            bail!("it has no columns");
        }
        for (index, Field { column, written_as }) in self.columns.iter().enumerate() {
            let name = &column.name;
            if name.is_empty() || is_reserved(name) || find(&columns[..index], name).is_some() {
                bail!("it cannot have a column named '{name}'");
            }
            carrier(&column.ty).and(carrier(written_as))?;
        }
        if let Some(name) = self.key.iter().find(|name| find(&columns, name).is_none()) {
            bail!("the key column {name} is not among its columns");
        }
        if let Some(part) = self.parts().find(|part| !is_part_name(&part.file)) {
            bail!("{} is not the name of a part", part.file);
        }
        let mut pairs = self.changes.windows(2);
        let linked = pairs.all(|pair| pair[1].from.as_ref() == Some(&pair[0].to));
        if !linked || self.changes_after(&self.snapshot.to).is_none() {
            bail!("its parts do not follow one another");
        }
        Ok(())
    }

    pub fn user_columns(&self) -> Vec<Column> {
        self.columns.iter().map(|it| it.column.clone()).collect()
    }

    /// The user columns of `rows`, under their collations.
    pub fn collated(&self, rows: &Query) -> Query {
        let item = |field: &Field| {
            let (name, mut all) = (field.column.quoted(), self.collations.iter());
            match all.find_map(|all| all.get(&field.column.name)) {
                Some(collation) => {
                    let collation = join(collation.split('.').map(ident), ".");
                    format!("{name} COLLATE {collation} AS {name}")
                }
                None => name,
            }
        };
        rows.select(list(self.columns.iter().map(item)))
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        std::iter::once(&self.snapshot).chain(&self.changes)
    }

    /// The name of the latest state.
    pub fn state(&self) -> &str {
        &self.changes.last().unwrap_or(&self.snapshot).to
    }

    /// The parts that lead from `state` to the latest, if they are all listed.
    pub fn changes_after(&self, state: &str) -> Option<&[Part]> {
        if state == self.state() {
            return Some(&[]);
        }
        let is_next = |part: &Part| part.from.as_deref() == Some(state);
        Some(&self.changes[self.changes.iter().position(is_next)?..])
    }

    pub fn changes_after_snapshot(&self) -> &[Part] {
        self.changes_after(&self.snapshot.to).unwrap_or_default()
    }
}

/// A manifest can name only files beside it.
fn is_part_name(file: &str) -> bool {
    let is_plain = |stem: &str| stem.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    file.strip_suffix(".parquet").is_some_and(is_plain)
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    const VALID: &str = r#"{"format": "duckstring", "format_version": 1, "schema": "main",
        "name": "t", "mode": "merge", "key": ["id"], "floor_f": "", "f": "", "rows": 2,
        "columns": [{"name": "id", "type": "INTEGER", "written_as": "INTEGER"},
            {"name": "v", "type": "STRUCT(\"é\" ENUM('a')[2])", "written_as": "VARCHAR"}],
        "checksum": "0f", "snapshot": {"file": "s.parquet", "to": "a", "f": "", "rows": 1, "bytes": 9},
        "changes": [{"file": "c.parquet", "from": "a", "to": "b", "f": "", "rows": 1, "bytes": 9},
            {"file": "d.parquet", "from": "b", "to": "c", "f": "", "rows": 1, "bytes": 9}],
        "position": {"id": "x", "sequence": 3, "f": 0, "rows": 2, "added": 2, "removed": 0, "updated": 0}}"#;

    #[test]
    fn parts_lead_from_any_listed_state() {
        let manifest = Manifest::parse(VALID).unwrap();
        let count = |state| manifest.changes_after(state).map(<[Part]>::len);
        assert_eq!(
            ["a", "b", "c", "d"].map(count),
            [Some(2), Some(1), Some(0), None]
        );
    }

    #[test]
    fn faults_are_named() {
        for (from, to, message) in [
            (r#"version": 1"#, r#"version": 2"#, "upgrade duckstring"),
            ("duckstring", "dbt", "not written by trickle_publish"),
            ("c.parquet", "../c.parquet", "not the name of a part"),
            (r#""from": "b""#, r#""from": "z""#, "do not follow"),
            (r#""name": "v""#, r#""name": "ID""#, "column named 'ID'"),
            ("VARCHAR", "VARCHAR), (1", "not a type"),
        ] {
            let error = Manifest::parse(&VALID.replace(from, to)).unwrap_err();
            assert!(error.message.contains(message), "{error}");
        }
    }

    #[test]
    fn a_mutated_manifest_is_refused_or_sound() {
        let pieces = [
            "", "\"", "'", "(", ")", "[", "]", "{", ",", ";", "/", "-1", "9", "null", "é",
            "\\u0000", "1e999",
        ];
        let mut accepted = 0;
        for seed in 0..10_000u64 {
            let mut text: Vec<char> = VALID.chars().collect();
            for round in 0..=seed % 3 {
                let random = xxh3_64(&(seed * 3 + round).to_le_bytes()) as usize;
                let start = random % text.len();
                let end = text.len().min(start + (random >> 16) % 4);
                text.splice(start..end, pieces[(random >> 24) % pieces.len()].chars());
            }
            let Ok(manifest) = Manifest::parse(&String::from_iter(text)) else {
                continue;
            };
            accepted += 1;
            assert!(
                manifest
                    .parts()
                    .all(|part| !part.file.contains(['/', '\'', '[']))
            );
            assert!(
                manifest
                    .columns
                    .iter()
                    .all(|field| !field.written_as.contains([';', '\'']))
            );
            let written = serde_json::to_string(&manifest).unwrap();
            assert_eq!(Manifest::parse(&written).unwrap(), manifest);
        }
        assert!((100..5_000).contains(&accepted), "{accepted}");
    }
}
