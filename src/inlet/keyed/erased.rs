//! The keys that were erased from a follower, which its source may still have.
//!
//! Each is a salted digest of its values in the types and under the collations that the key had
//! then. A digest cannot be widened, so rows are cast back to those types to be looked up.

use serde::{Deserialize, Serialize};

use crate::collection::Executor;
use crate::error::Result;
use crate::inlet::input::{DELETES, Input};
use crate::inlet::schema::fits;
use crate::session::Session;
use crate::sql::{Column, Query, TableName, WEIGHT, all, any, find, list, literal};
use crate::store::{Keys, Trickle, Writer, random_id};

/// How some digests were made. Its JSON is part of the stored format.
#[derive(Serialize, Deserialize)]
struct Scheme {
    salt: String,
    key: Vec<KeyPart>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct KeyPart {
    #[serde(flatten)]
    column: Column,
    /// In lower case, and empty for none.
    collation: String,
}

impl KeyPart {
    /// One spelling for all the values that are this key.
    fn folded(&self, value: &str) -> String {
        let mut functions = vec![];
        if self.column.is_float() {
            return sql!("CASE WHEN {value} = 0 THEN abs({value}) ELSE {value} END");
        } else if self.column.ty == "INTERVAL" {
            functions.push("normalized_interval");
        }
        let collations = Vec::from_iter(self.collation.split('.'));
        let is_bytewise = |name: &&str| ["", "binary", "c", "posix", "nocase"].contains(name);
        if !collations.iter().all(is_bytewise) {
            functions.push("nfc_normalize");
        }
        if collations.iter().any(|name| name.ends_with("noaccent")) {
            functions.push("strip_accents");
        }
        if collations.contains(&"nocase") {
            functions.push("lower");
        }
        let call = |value, function| format!("system.main.{function}({value})");
        functions.into_iter().fold(value.into(), call)
    }
}

/// SQL for a row's entry under one scheme. The hint spares most rows the slower digest.
struct Entry {
    is_possible: String,
    hint: String,
    digest: String,
}

impl Scheme {
    /// `given` are a relation's columns for the parts of the key.
    fn entry(&self, given: &[&Column]) -> Entry {
        let (mut values, mut exact) = (vec![], vec![]);
        for (part, given) in self.key.iter().zip(given) {
            let mut value = given.quoted();
            if !given.has_type_of(&part.column) {
                value = given.cast("TRY_CAST", &value, &part.column);
                exact.push(fits(given, &part.column));
            }
            values.push(part.folded(&value));
        }
        let (salt, values) = (literal(&self.salt), list(values));
        let fingerprint = format!("_duckstring_fingerprint({salt}, {values})");
        Entry {
            is_possible: all(exact),
            hint: format!("CAST({fingerprint} & CAST(1048575 AS UHUGEINT) AS INTEGER)"),
            digest: sql!("sha256(concat({salt}, {fingerprint}))"),
        }
    }
}

pub struct ErasedKeys {
    table: TableName,
    schemes: Vec<Scheme>,
    /// The names of the key's columns now.
    key: Vec<String>,
}

impl ErasedKeys {
    /// Runs no statement for a Trickle that has none.
    pub fn of(session: &Session, trickle: &Trickle) -> Result<Self> {
        let (table, mut schemes) = (trickle.erased_keys(), vec![]);
        if trickle.follows.is_some() && session.exists(&table)? {
            let damaged = |error| error!("its record of erased keys is damaged: {error}");
            for scheme in session.texts(&format!("SELECT DISTINCT scheme FROM {table}"))? {
                schemes.push(serde_json::from_str(&scheme).map_err(damaged)?);
            }
        }
        Ok(Self {
            table,
            schemes,
            key: trickle.key.clone(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.schemes.is_empty()
    }

    /// The entries of a row that has `columns`. A renamed column is found by its place in the key.
    fn entries(&self, columns: &[Column]) -> Vec<Entry> {
        let entry = |scheme: &Scheme| {
            let is_as_long = scheme.key.len() == self.key.len();
            let given = scheme.key.iter().enumerate().map(|(at, part)| {
                find(columns, &part.column.name)
                    .or_else(|| find(columns, self.key.get(at).filter(|_| is_as_long)?))
            });
            Some(scheme.entry(&given.collect::<Option<Vec<_>>>()?))
        };
        self.schemes.iter().filter_map(entry).collect()
    }

    /// Whether a row that has `columns` has an erased key. Never NULL.
    pub fn condition(&self, columns: &[Column]) -> String {
        let table = &self.table;
        any(self.entries(columns).iter().map(|entry| {
            format!(
                "CASE WHEN {} IN (SELECT hint FROM {table}) AND {} THEN {} ELSE '' END \
                 IN (SELECT digest FROM {table})",
                entry.hint, entry.is_possible, entry.digest
            )
        }))
    }

    /// The rows of `relation` that have no erased key.
    pub fn others(&self, relation: &Query, columns: &[Column]) -> Query {
        match self.is_empty() {
            true => relation.clone(),
            false => relation.filter(format!("NOT ({})", self.condition(columns))),
        }
    }

    /// `input` without the rows of erased keys, which count as dropped.
    pub fn keep_out(&self, session: &Session, writer: &mut Writer, input: Input) -> Result<Input> {
        if self.is_empty() {
            return Ok(input);
        }
        const ERASED: &str = "_duckstring_is_erased";
        let (is_erased, relation) = (self.condition(&input.columns), &input.relation);
        let rows = session.scratch(&relation.select(format!("*, {is_erased} AS {ERASED}")))?;
        let dropped = rows.filter(ERASED).filter(brings_a_row(&input.columns));
        writer.count_dropped(session.count(dropped)?);
        let kept = rows.filter(format!("NOT {ERASED}"));
        let relation = kept.select(format!("* EXCLUDE ({ERASED})"));
        Ok(Input { relation, ..input })
    }

    /// Forgets the keys for which `input` brings a row.
    fn let_in(&self, session: &Session, writer: &mut Writer, input: Input) -> Result<Input> {
        let entries = self.entries(&input.columns);
        if entries.is_empty() {
            return Ok(input);
        }
        let relation = session.scratch(&input.relation)?.query();
        let named = entries.iter().map(|entry| {
            format!(
                "digest IN (SELECT {} FROM {relation} WHERE {} AND {})",
                entry.digest,
                entry.is_possible,
                brings_a_row(&input.columns)
            )
        });
        if session.execute(self.table.delete(any(named)))? > 0 {
            // The source's row for that key lies behind the follower's position.
            writer.set_bookmark(serde_json::Value::Null);
        }
        Ok(Input { relation, ..input })
    }
}

/// A follower keeps erased keys out of `input`, and any other call lets them in again.
pub fn screened(
    session: &Session,
    writer: &mut Writer,
    input: Input,
    is_follower: bool,
) -> Result<Input> {
    let erased = ErasedKeys::of(session, writer.trickle())?;
    match is_follower {
        true => erased.keep_out(session, writer, input),
        false => erased.let_in(session, writer, input),
    }
}

/// Whether a row of an input is neither a deletion nor a retraction.
fn brings_a_row(columns: &[Column]) -> String {
    let stays = find(columns, DELETES).map(|_| format!("NOT {DELETES}"));
    let adds = find(columns, WEIGHT).map(|_| format!("{WEIGHT} > 0"));
    all(stays.into_iter().chain(adds))
}

/// Has a follower keep `keys` out from now on. Does nothing for any other Trickle.
pub fn remember(session: &Session, trickle: &Trickle, keys: &Keys) -> Result<()> {
    if trickle.follows.is_none() || keys.table.rows == 0 {
        return Ok(());
    }
    let mut key = vec![];
    for column in &keys.columns {
        key.push(KeyPart {
            column: column.clone(),
            collation: session.collation(&trickle.table(), column)?,
        });
    }
    let ErasedKeys { table, schemes, .. } = ErasedKeys::of(session, trickle)?;
    let scheme = match schemes.into_iter().find(|scheme| scheme.key == key) {
        Some(scheme) => scheme,
        None => Scheme {
            salt: random_id()? + &random_id()?,
            key,
        },
    };
    let Entry { hint, digest, .. } = scheme.entry(&Vec::from_iter(&keys.columns));
    session.execute(format!(
        "CREATE TABLE IF NOT EXISTS {table} (scheme VARCHAR, hint INTEGER, digest VARCHAR); \
         INSERT INTO {table} SELECT {}, {hint}, {digest} FROM {} EXCEPT FROM {table}",
        literal(&serde_json::json!(scheme).to_string()),
        keys.table.name
    ))?;
    Ok(())
}
