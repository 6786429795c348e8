//! What a caller asks of a writer, and what is refused.

use crate::collection::Freshness;
use crate::error::Result;
use crate::session::{RelationKind, Session};
use crate::sql::{Column, TableName, pick};
use crate::store::fields::Retention;
use crate::store::names::SCHEMA;
use crate::store::{Mode, OnExisting, Trickle, random_id};

/// What the caller wants the Trickle to be.
#[derive(Clone, Debug)]
pub struct Spec {
    pub mode: Mode,
    /// Empty for a bag. Any letter case.
    pub key: Vec<String>,
    /// Skips the checks that the key is unique.
    pub key_is_proven: bool,
    /// Columns that are known to be unique, by which the rows of a bag can be found.
    pub inner_key: Vec<String>,
    pub is_view: bool,
    /// Whether a follower writes, and not a call that brings rows of its own.
    pub is_follower: bool,
    /// `None` for the catalog's default.
    pub f: Option<Freshness>,
    /// Bounds that are not given stay as remembered.
    pub retention: Retention,
    /// `None` for the remembered one.
    pub cluster_by: Option<Vec<String>>,
    /// `None` for the remembered condition, and empty for none.
    pub expire: Option<String>,
    /// Whether a merge Trickle keeps its changes.
    pub is_logged: bool,
    /// Whether a whole new state is worth comparing for the views that read it, even if it keeps none.
    pub may_change_little: bool,
    pub fail_on_conflict: bool,
    pub log_drops: bool,
    pub on_existing: OnExisting,
}

impl Default for Spec {
    fn default() -> Self {
        Self {
            mode: Mode::Merge,
            key: vec![],
            key_is_proven: false,
            inner_key: vec![],
            is_view: false,
            is_follower: false,
            f: None,
            retention: Retention::default(),
            cluster_by: None,
            expire: None,
            is_logged: true,
            may_change_little: false,
            fail_on_conflict: true,
            log_drops: true,
            on_existing: OnExisting::Fail,
        }
    }
}

pub(super) fn spell_key(key: &[String], columns: &[Column]) -> Result<Vec<String>> {
    let key = pick("pk", key, columns)?;
    Ok(key.into_iter().map(|it| it.name).collect())
}

pub(super) fn new_record(table: TableName, spec: &Spec, f: Freshness) -> Result<Trickle> {
    Ok(Trickle {
        id: random_id()?,
        database: table.database,
        schema: table.schema,
        name: table.name,
        mode: spec.mode,
        created_f: f,
        view: spec.is_view.then(Default::default),
        ..Trickle::default()
    })
}

pub(super) fn refuse_mismatch(trickle: &Trickle, spec: &Spec, f: Freshness) -> Result<()> {
    if trickle.view.is_some() != spec.is_view || (!spec.is_view && trickle.mode != spec.mode) {
        let own_way = match trickle.mode {
            _ if trickle.view.is_some() || spec.is_view => "",
            Mode::Append => "use trickle_append or follow with mode := 'append', ",
            Mode::Merge => "use trickle_merge or trickle_upsert, ",
        };
        bail!(
            "{} is {}, which this call cannot write; \
             {own_way}choose another name, or trickle_drop it first",
            trickle.name,
            trickle.kind()
        );
    }
    if f < trickle.f {
        bail!(
            "f ({f}) is earlier than the last run of {} ({}); give that f to replay it, or a later one",
            trickle.name,
            trickle.f
        );
    }
    Ok(())
}

/// Fails unless a new Trickle can be put at `table`.
pub fn refuse_unusable_name(
    session: &Session,
    table: &TableName,
    policy: OnExisting,
) -> Result<()> {
    if table.schema.eq_ignore_ascii_case(SCHEMA) {
        bail!("the schema {SCHEMA} is reserved; choose another");
    }
    if ["temp", "system"].contains(&&*table.database) || !session.is_native(&table.database)? {
        bail!(
            "a Trickle must be stored in a DuckDB database, which {} is not",
            table.database
        );
    }
    let kind = match session.kind_of(table)? {
        None => return Ok(()),
        Some(_) if policy != OnExisting::Fail => return Ok(()),
        Some(RelationKind::Table) => "table",
        Some(RelationKind::View) => "view",
    };
    bail!(
        "{} already exists as a {kind} that is not a Trickle; choose another name, or drop it first",
        table.name
    )
}
