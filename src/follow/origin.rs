//! What a follower's `source` is.

use super::Definition;
use super::path::Place;
use crate::error::Result;
use crate::inlet::{Source, names_files};
use crate::session::{RelationKind, Session, parse_name};
use crate::sql::{Query, TableName};
use crate::transfer::Directory;

pub enum Origin {
    Table(TableName),
    /// A SQL view or a SELECT, as a statement and as a relation.
    Query {
        select: String,
        relation: Query,
    },
    /// A path or a glob.
    Files(Place),
    /// A directory of `trickle_publish`.
    Published(Place),
}

impl Origin {
    /// Its settings must be in force.
    pub fn of(session: &Session, definition: &Definition) -> Result<Self> {
        let (text, database) = (&*definition.source, &*definition.database);
        if let Some(depth) = definition.depth {
            let place = Place::stored(session, database, text, depth)?;
            return Ok(if names_files(text) {
                Self::Files(place)
            } else {
                Self::Published(place)
            });
        }
        let place = || Place::given(session, database, text);
        let has_manifest =
            || -> Result<bool> { Ok(Directory::new(session, text)?.manifest_text()?.is_some()) };
        Ok(match Source::parse(session, text) {
            Ok(Source::Relation(relation)) => match named(session, text)? {
                Some((table, RelationKind::Table)) => Self::Table(table),
                Some((view, RelationKind::View)) => Self::Query {
                    select: format!("FROM {view}"),
                    relation,
                },
                None => Self::Query {
                    select: text.into(),
                    relation,
                },
            },
            Ok(Source::Files(path)) if names_files(&path) => Self::Files(place()?),
            Ok(Source::Files(_)) => Self::Published(place()?),
            // A directory whose name has a space looks like a faulty SELECT.
            Err(_) if text.contains(['/', '\\']) && has_manifest().unwrap_or(false) => {
                Self::Published(place()?)
            }
            Err(error) => return Err(error),
        })
    }

    pub(super) fn place(&self) -> Option<&Place> {
        match self {
            Self::Files(place) | Self::Published(place) => Some(place),
            Self::Table(_) | Self::Query { .. } => None,
        }
    }

    /// A table or a query.
    pub(super) fn relation(&self) -> Option<Query> {
        match self {
            Self::Table(table) => Some(table.rows()),
            Self::Query { relation, .. } => Some(relation.clone()),
            Self::Files(_) | Self::Published(_) => None,
        }
    }
}

fn named(session: &Session, text: &str) -> Result<Option<(TableName, RelationKind)>> {
    parse_name(text).map_or(Ok(None), |parts| session.find(&parts))
}
