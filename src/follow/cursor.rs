//! A table or SELECT with a column that changes whenever a row is written.
//!
//! A run reads the rows from its last position on. A comparison of the keys and cursors then finds
//! what no position can: deleted rows, late commits, and cursors that went back.

use super::bookmark::{self, Start};
use super::comparison::{Comparison, Differences};
use super::position::{Cursor, Highest, Standing};
use super::pushdown::Pushdown;
use super::{Definition, Origin, Pull, Reconcile, require_key};
use crate::collection::{Executor, key_match};
use crate::error::Result;
use crate::inlet::keyed::erased::ErasedKeys;
use crate::inlet::{Inlet, Input, Request, Source, expired};
use crate::session::Session;
use crate::sql::{Column, FRESHNESS, Join, Query, find, row_count, zset};
use crate::store::{Mode, Outcome, Strategy, Trickle, Writer};

/// One run over a source with a cursor.
pub struct Reading<'a> {
    pull: &'a Pull<'a>,
    source: Input,
    is_local: bool,
    pushdown: Option<Pushdown<'a>>,
    cursor: Cursor<'a>,
    erased: ErasedKeys,
}

impl<'a> Reading<'a> {
    /// `is_local` says that DuckDB itself stores all that `relation` reads.
    pub fn new(
        pull: &'a Pull<'a>,
        writer: &Writer,
        (origin, relation): (&Origin, &Query),
        is_local: bool,
        cursor: &str,
    ) -> Result<Self> {
        require_key(writer, "cursor")?;
        let (session, lookback) = (pull.session, pull.definition.options.lookback.as_deref());
        let source = Input::of(session, relation.clone())?;
        Ok(Self {
            cursor: Cursor::new(session, &source.columns, cursor, lookback)?,
            erased: ErasedKeys::of(session, writer.trickle())?,
            pushdown: if is_local {
                None
            } else {
                Pushdown::of(session, origin)?
            },
            pull,
            source,
            is_local,
        })
    }

    /// Also returns whether the follower was compared with its source.
    pub fn run(&self, writer: &mut Writer, request: &Request) -> Result<(Outcome, bool)> {
        let (pull, columns) = (self.pull, &self.source.columns);
        let last = Definition::last_compared(writer.trickle());
        let reconcile = pull.definition.options.reconcile.as_ref();
        if reconcile.is_none() && last.is_none() && request.inlet == Inlet::Merge {
            self.refuse_to_empty_an_archive(writer)?;
        }
        let reconcile = reconcile.unwrap_or(&Reconcile::Always);
        match bookmark::start::<Highest>(pull, writer, columns) {
            Start::At(seen) => {
                let compares = reconcile.is_due(pull.session, last, writer.trickle().f)?;
                let to = self.read_from(writer, request, &seen, compares)?;
                bookmark::leave(pull, writer, columns, Some(seen), to);
                Ok(((Strategy::Incremental, None), compares))
            }
            Start::Afresh(reason) => {
                let compares = *reconcile != Reconcile::Never;
                let (rows, to, _) = self.fetch(&None)?;
                self.write(writer, request, rows, compares)?;
                bookmark::leave(pull, writer, columns, None, to);
                let reason = (!writer.is_first_run()).then(|| reason.into());
                Ok(((Strategy::Full, reason), compares))
            }
        }
    }

    /// Returns the next position.
    fn read_from(
        &self,
        writer: &mut Writer,
        request: &Request,
        seen: &Highest,
        compares: bool,
    ) -> Result<Highest> {
        let session = self.pull.session;
        let (mut rows, mut to, standing) = self.fetch(seen)?;
        if standing == Standing::SeenIsInTheFuture {
            (rows, to, _) = self.fetch(&None)?;
        } else if standing == Standing::Behind && compares {
            let all = self.unerased(&self.source.relation);
            let (highest, _) = self.cursor.highest(&all, seen)?;
            (rows, to, _) = self.fetch(&highest)?;
        } else if standing == Standing::Behind {
            to = seen.clone();
        }
        if !compares {
            return self.write(writer, request, rows, false).map(|()| to);
        }
        writer.take_back_events()?;
        let comparison = self.comparison(writer);
        let cursor = find(&writer.trickle().columns, &self.cursor.column.name).cloned();
        let compared = Vec::from_iter(cursor.filter(|_| takes_changes(self.pull.definition)));
        let Differences { wanted, stale } = comparison.differences(&compared, Some(&rows))?;
        session.lap("compare keys and cursors", Some(wanted.rows));
        if wanted.rows > 0 {
            let key = comparison.theirs(&writer.trickle().key_columns());
            let others = rows.against(Join::Anti, &wanted, zset::same_key(&key, "t", "d"));
            let same = key_match(session, &wanted, &key)?;
            let picked = self
                .pushdown
                .as_ref()
                .map(|it| it.with_keys(&key, &wanted))
                .transpose()?;
            let late = picked
                .flatten()
                .unwrap_or(self.source.relation.clone())
                .against(Join::Semi, &wanted, same);
            rows = session.scratch(&Query::union_all([others, late]))?.query();
        }
        let Some(stale) = stale else {
            return self.write(writer, request, rows, false).map(|()| to);
        };
        let rows = Input {
            relation: rows,
            columns: self.source.columns.clone(),
        };
        let rows = self.erased.keep_out(session, writer, rows)?;
        let rows = expired::keep_out(session, writer, rows)?;
        request.upsert_and_delete(session, writer, rows, &stale)?;
        Ok(to)
    }

    /// Copies the rows from `seen` on. The position must come from the very rows that are written.
    fn fetch(&self, seen: &Highest) -> Result<(Query, Highest, Standing)> {
        let mut rows = self.source.relation.clone();
        if let Some(bound) = self.cursor.lower_bound(seen)? {
            let picked = self
                .pushdown
                .as_ref()
                .map(|it| it.rows_from(&self.cursor.column.name, &bound))
                .transpose()?;
            rows = self
                .cursor
                .rows_from(&picked.flatten().unwrap_or(rows), &bound);
        }
        let rows = self.pull.session.scratch(&rows)?;
        let (highest, standing) = self.cursor.highest(&self.unerased(&rows), seen)?;
        self.pull.session.lap("read by the cursor", Some(rows.rows));
        Ok((rows.query(), highest, standing))
    }

    /// A position is stored, so it must not be a value of an erased row.
    fn unerased(&self, rows: &Query) -> Query {
        self.erased.others(rows, &self.source.columns)
    }

    /// `is_whole` says that the keys which `rows` lacks have left the source.
    fn write(
        &self,
        writer: &mut Writer,
        request: &Request,
        rows: Query,
        is_whole: bool,
    ) -> Result<()> {
        let inlet = match request.inlet {
            Inlet::Merge if !is_whole => Inlet::Upsert,
            inlet => inlet,
        };
        let source = Source::Relation(rows);
        let request = request.with(inlet);
        request.take(self.pull.session, writer, source).map(drop)
    }

    /// Compares with the rows from before this freshness, which a replay starts from.
    fn comparison<'w>(&'w self, writer: &'w Writer) -> Comparison<'w> {
        let trickle = writer.trickle();
        let is_earlier = format!("{FRESHNESS} <> {}", trickle.f.sql());
        Comparison {
            session: self.pull.session,
            trickle,
            own: match trickle.mode {
                Mode::Merge => writer.state_before(),
                Mode::Append => trickle.state().filter(is_earlier),
            },
            source: &self.source,
            is_local: self.is_local,
            erased: &self.erased,
            policy: self.pull.definition.options.on_schema_change,
        }
    }

    fn refuse_to_empty_an_archive(&self, writer: &Writer) -> Result<()> {
        let trickle = writer.trickle();
        if trickle.rows == 0 || trickle.key.is_empty() || lacking(&self.source, trickle).is_some() {
            return Ok(());
        }
        let own = trickle.state();
        let [lost, _] = self.comparison(writer).absent_and_present(&own)?;
        if lost > 0 {
            bail!(
                "it has never been compared with its source, and that would delete {} that the \
                 source does not have; call trickle_follow again with its options and \
                 reconcile := true to delete them, or reconcile := false to keep them as an archive",
                row_count(lost)
            );
        }
        Ok(())
    }
}

/// Whether a known key's new values are written or refused. Otherwise they would differ for ever.
fn takes_changes(definition: &Definition) -> bool {
    definition.options.mode == Mode::Merge || definition.options.fail_on_conflict
}

/// A column of the key or the sequence that the source does not have.
fn lacking<'t>(source: &Input, trickle: &'t Trickle) -> Option<&'t String> {
    let mut needed = trickle.key.iter().chain(&trickle.feed.sequence_by);
    needed.find(|name| find(&source.columns, name).is_none())
}

/// How a follower differs from its source in any column, if it does.
pub fn difference(
    session: &Session,
    trickle: &Trickle,
    definition: &Definition,
    relation: Query,
) -> Result<Option<String>> {
    let source = Input::of(session, relation)?;
    if let Some(name) = lacking(&source, trickle) {
        return Ok(Some(format!("its source lacks the column {name}")));
    }
    let comparison = Comparison {
        session,
        trickle,
        own: trickle.state(),
        source: &source,
        is_local: false,
        erased: &ErasedKeys::of(session, trickle)?,
        policy: definition.options.on_schema_change,
    };
    let is_shared =
        |it: &&Column| takes_changes(definition) && find(&source.columns, &it.name).is_some();
    let columns = Vec::from_iter(trickle.columns.iter().filter(is_shared).cloned());
    let Differences { wanted, stale } = comparison.differences(&columns, None)?;
    let [mut lost, outdated] = match stale {
        Some(stale) => comparison.absent_and_present(&stale)?,
        None => [0, 0],
    };
    if definition.is_archive() {
        lost = 0;
    }
    let counts = [
        (wanted.rows, "of the source that it does not have"),
        (outdated, "that the source has changed"),
        (lost, "that the source no longer has"),
    ];
    let found = counts.iter().filter(|(count, _)| *count > 0);
    let found =
        crate::sql::list(found.map(|(count, what)| format!("{} {what}", row_count(*count))));
    Ok((!found.is_empty()).then(|| format!("it differs from its source: {found}")))
}
