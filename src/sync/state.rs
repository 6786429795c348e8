//! What a sync leaves with its target, and the work that follows from that.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::collection::{
    COLUMNS_CHANGED, Changes, Checks, Checksum, DIVERGED, Position, StoredChange, Summary,
};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{Column, Query, names, same_columns, user_columns};
use crate::store::{Counts, Health, Strategy, Trickle};

const FORMAT: u64 = 1;
/// To delete more rows than this one by one, if they are most of the target, costs more than a copy.
const MANY_ROWS: u64 = 250_000;

pub struct Request {
    /// `None` for that of the last sync.
    pub partition_by: Option<Vec<String>>,
    pub is_full: bool,
    pub takes_over: bool,
}

pub struct Synced {
    pub strategy: Strategy,
    pub reason: Option<String>,
    pub counts: Counts,
}

/// Its JSON is stored. `T` is what one kind of target adds.
#[derive(Serialize, Deserialize)]
pub(super) struct State<T> {
    format_version: u64,
    id: String,
    schema: String,
    name: String,
    pub columns: Vec<Column>,
    pub rows: u64,
    checksum: Checksum,
    /// `None` if the target may not have the Trickle's rows of any one moment.
    pub position: Option<Position>,
    #[serde(flatten)]
    pub target: T,
}

impl<T: DeserializeOwned> State<T> {
    pub fn parse(text: &str) -> Result<Self> {
        let damaged = |error| {
            error!(
                "the record of the last sync is damaged: {error}; remove the target and sync again"
            )
        };
        let fields: serde_json::Value = serde_json::from_str(text).map_err(damaged)?;
        if let Some(version) = fields["format_version"].as_u64().filter(|it| *it > FORMAT) {
            bail!(
                "the target was synced in format {version}, and this duckstring reads up to format {FORMAT}; upgrade the extension"
            );
        }
        serde_json::from_str(text).map_err(damaged)
    }
}

pub(super) enum Work {
    Skip,
    Apply(StoredChange),
    /// Write all rows, for this reason unless it is the first sync.
    Copy(Option<String>),
}

/// The Trickle of one sync.
pub(super) struct Subject<'a> {
    session: &'a Session,
    pub request: &'a Request,
    /// With the columns and the number of rows that its table has.
    pub trickle: Trickle,
    /// What was done to it by hand, and is yet to be taken in.
    edit: Option<String>,
}

impl<'a> Subject<'a> {
    pub fn of(session: &'a Session, mut trickle: Trickle, request: &'a Request) -> Result<Self> {
        let edit = match trickle.health(session)? {
            Health::Intact => None,
            Health::Missing => {
                bail!("its table was dropped or replaced, so it is no longer a Trickle")
            }
            Health::Altered(how) => {
                trickle.columns = user_columns(session.columns(&trickle.table())?).into();
                trickle.rows = session.count(trickle.table())?;
                Some(how)
            }
        };
        Ok(Self {
            session,
            request,
            trickle,
            edit,
        })
    }

    pub fn rows(&self) -> Query {
        self.trickle.state().select(names(&self.trickle.columns))
    }

    /// Whether a sync of this Trickle, or of an earlier one of its name, left `state`.
    pub fn has_left<T>(&self, state: &State<T>) -> bool {
        let Trickle {
            id, schema, name, ..
        } = &self.trickle;
        state.id == *id
            || (state.schema.eq_ignore_ascii_case(schema) && state.name.eq_ignore_ascii_case(name))
    }

    /// Fails unless the call may replace the `rows` of a target that is not its own.
    pub fn take_over(&self, target: &str, rows: u64) -> Result<Work> {
        if rows == 0 {
            return Ok(Work::Copy(None));
        } else if !self.request.takes_over {
            bail!(
                "{target} has rows, and was not made by a sync of this Trickle; choose another target, or \
                 replace them with on_existing := 'take_over'"
            );
        }
        self.session
            .require_autocommit(&format!("taking over {target}"))?;
        Ok(Work::Copy(None))
    }

    /// For a target that is as `last` says.
    pub fn work_since<T>(&self, last: &State<T>) -> Result<Work> {
        let (trickle, copy) = (&self.trickle, |why: &str| Ok(Work::Copy(Some(why.into()))));
        let change = match &last.position {
            _ if self.request.is_full => return copy("strategy is 'full'"),
            _ if let Some(how) = &self.edit => return copy(how),
            _ if !same_columns(&last.columns, &trickle.columns) => return copy(COLUMNS_CHANGED),
            None => {
                return copy(
                    "the last sync did not finish, or was of rows that were changed by hand",
                );
            }
            Some(position) => {
                match trickle.changes_since(self.session, position, &trickle.columns)? {
                    Changes::Unreadable(why) => return copy(&why),
                    Changes::None if last.checksum == trickle.checksum => return Ok(Work::Skip),
                    Changes::None => return copy(DIVERGED),
                    Changes::Delta(change) => change,
                }
            }
        };
        let checks = Checks {
            keys: true,
            netting: !change.consolidated,
            inserts_only: change.inserts_only,
        };
        let change = trickle
            .collection()
            .store(self.session, &change.rows, checks)?;
        match change.summary.removed {
            _ if trickle.checksum.minus(change.summary.checksum) != last.checksum => copy(DIVERGED),
            removed if removed > MANY_ROWS.max(last.rows / 2) => copy("most of its rows changed"),
            _ => Ok(Work::Apply(change)),
        }
    }

    pub fn state<T>(&self, target: T) -> State<T> {
        let trickle = &self.trickle;
        State {
            format_version: FORMAT,
            id: trickle.id.clone(),
            schema: trickle.schema.clone(),
            name: trickle.name.clone(),
            columns: trickle.columns.to_vec(),
            rows: trickle.rows,
            checksum: trickle.checksum,
            position: self.edit.is_none().then(|| trickle.position()),
            target,
        }
    }

    /// What to report of `work` on a target that `had` that many rows.
    pub fn report(&self, work: Work, had: u64) -> Synced {
        let (strategy, reason, [inserted, updated, deleted]) = match work {
            Work::Skip => (Strategy::Skipped, None, [0; 3]),
            Work::Apply(StoredChange {
                summary:
                    Summary {
                        added,
                        removed,
                        updated,
                        ..
                    },
                ..
            }) => (
                Strategy::Incremental,
                None,
                [added - updated, updated, removed - updated],
            ),
            Work::Copy(None) => (
                Strategy::Initial,
                (had > 0).then(|| format!("it took over a target of {had} rows")),
                [self.trickle.rows, 0, had],
            ),
            Work::Copy(reason) => (Strategy::Full, reason, [self.trickle.rows, 0, had]),
        };
        let counts = Counts {
            inserted,
            updated,
            deleted,
            ..Counts::default()
        };
        Synced {
            strategy,
            reason,
            counts,
        }
    }
}
