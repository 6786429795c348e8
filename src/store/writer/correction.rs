//! Corrections: the one way in which a row leaves an append Trickle without a conflict.
//!
//! A follower takes back the row of a line that was still being written. Each reader passes the
//! correction on when it next runs, so that an append Trickle among them takes back what came of
//! that row, and treats any other change as the conflict that it is.

use super::Writer;
use crate::collection::{Checks, Executor, Freshness, Scratch};
use crate::error::Result;
use crate::session::Session;
use crate::sql::{
    Column, FRESHNESS, Join, Query, WEIGHT, any, find, list, literal, named, names, query, zset,
};
use crate::store::corrections::{CORRECTED, Correction, Corrections, ProvisionalLine};
use crate::store::{Mode, Trickle};

/// It is the same under any time zone, and after a column has been widened.
fn digest(key: &[Column], alias: &str) -> String {
    let text = |column: &Column| {
        let value = format!("{alias}.{}", column.quoted());
        match column.ty.as_str() {
            _ if column.is_text() => format!("CAST({value} AS VARCHAR)"),
            "TIMESTAMP WITH TIME ZONE" => sql!("CAST(epoch_us({value}) AS VARCHAR)"),
            _ => sql!(r"regexp_replace(CAST({value} AS VARCHAR), '(\.0+| 00:00:00)$', '')"),
        }
    };
    let texts = list(key.iter().map(text));
    format!("CAST(_duckstring_fingerprint({texts}) AS VARCHAR)")
}

impl Trickle {
    /// Call it once rows have been erased, since a digest could confirm a guess at one.
    pub fn forget_erased_corrections(&mut self, session: &Session) -> Result<()> {
        let key = digest(&self.key_columns(), "d");
        let mut lines = std::mem::take(&mut self.corrections.lines);
        if let Some(is_provisional) = has_key_of(self, &lines, "d") {
            let table = self.table();
            let keys = format!("SELECT {key} FROM {table} AS d WHERE {is_provisional}");
            let keys = session.texts(&keys)?;
            lines.retain(|line| line.key.as_ref().is_some_and(|it| keys.contains(it)));
        }
        let own = &mut self.corrections;
        own.recent = own.recent.drain(..).map(|it| it.shown_in(vec![])).collect();
        own.lines = lines;
        Ok(())
    }
}

fn has_key_of(trickle: &Trickle, lines: &[ProvisionalLine], alias: &str) -> Option<String> {
    let keys = list(lines.iter().filter_map(|it| it.key.as_deref()).map(literal));
    let key = digest(&trickle.key_columns(), alias);
    (!keys.is_empty()).then(|| format!("{key} IN ({keys})"))
}

impl Writer<'_> {
    /// Those of earlier runs. A replay writes the rows of its own freshness afresh.
    pub fn provisional_lines(&self) -> Vec<ProvisionalLine> {
        let lines = self.trickle.corrections.lines.iter();
        let is_replaced = |it: &ProvisionalLine| it.key.is_some() && it.f == self.trickle.f;
        lines.filter(|it| !is_replaced(it)).cloned().collect()
    }

    pub fn set_provisional_lines(&mut self, lines: Vec<ProvisionalLine>) {
        self.trickle.corrections.lines = lines;
    }

    /// SQL for what [`ProvisionalLine::key`] holds of the row `alias`.
    pub fn key_digest(&self, alias: &str) -> String {
        digest(&self.trickle.key_columns(), alias)
    }

    /// A condition that the row `alias` has the key of one of `lines`, if any has one.
    pub fn has_key_of(&self, lines: &[ProvisionalLine], alias: &str) -> Option<String> {
        has_key_of(&self.trickle, lines, alias)
    }

    /// Empties the columns that have values only from `lines`, so that half a value settles no type.
    pub fn release_types(&mut self, lines: &mut [ProvisionalLine]) -> Result<()> {
        let Some(is_theirs) = self.has_key_of(lines, "t") else {
            return Ok(());
        };
        let (session, table) = (self.session, self.trickle.table());
        let exists = |condition| session.has_rows(table.rows().alias("t").filter(condition));
        let (mut columns, mut released) = (self.trickle.columns.to_vec(), Vec::new());
        let is_alone = !exists(format!("NOT {is_theirs}"))?;
        for column in &mut columns {
            let is_typed = lines.iter().any(|line| line.typed.contains(&column.name));
            let has_value = format!("t.{} IS NOT NULL", column.quoted());
            if (is_typed || column.ty == "VARCHAR")
                && (is_alone || !self.trickle.key.contains(&column.name))
                && !exists(format!("{has_value} AND NOT {is_theirs}"))?
                && exists(has_value)?
            {
                released.push(column.clone());
                column.ty = "VARCHAR".into();
            }
        }
        if released.is_empty() {
            return Ok(());
        }
        for column in released {
            let (name, ty) = (column.quoted(), &column.ty);
            session.execute(format!(
                "ALTER TABLE {table} ALTER {name} TYPE {ty} USING NULL"
            ))?;
        }
        self.measure()?;
        self.evolve(columns)?;
        if is_alone {
            let keys = table.rows().alias("t").select(self.key_digest("t"));
            let keyed = lines.iter_mut().filter(|it| it.key.is_some());
            for (line, key) in keyed.zip(session.texts(&keys.sql())?) {
                line.key = Some(key);
            }
        }
        Ok(())
    }

    /// Takes back the rows of `lines`, and returns a table of them.
    pub fn correct(&mut self, lines: &[ProvisionalLine]) -> Result<Option<Scratch>> {
        let Some(is_theirs) = self.has_key_of(lines, "t") else {
            return Ok(None);
        };
        let (table, key) = (self.table()?, self.trickle.key.clone());
        let rows = self.session.scratch(&query!(
            "SELECT {}, CAST(-1 AS BIGINT) AS {WEIGHT}, {FRESHNESS} FROM {} AS t \
             WHERE {FRESHNESS} IN ({}) AND {is_theirs}",
            names(&table.columns),
            table.table,
            list(lines.iter().map(|line| line.f.sql()))
        ))?;
        let found = self.session.query(&format!(
            "SELECT {FRESHNESS}, {} FROM {} AS d ORDER BY 1",
            self.key_digest("d"),
            rows.name
        ))?;
        if let Some(since) = found.first().and_then(|row| row.int(0)).map(Freshness) {
            let digests = found.iter().filter_map(|row| row.text(1).map(String::from));
            self.trickle.corrections.add(Correction {
                since,
                key,
                digests: digests.collect(),
            });
            self.take_back(&rows)?;
        }
        Ok(Some(rows))
    }

    /// Counts each row that was `taken_back`, and whose key has been written again, as an update.
    pub fn count_corrected(&mut self, taken_back: &Scratch) -> Result<()> {
        if taken_back.rows == 0 || self.trickle.key.is_empty() {
            return Ok(());
        }
        let same = zset::same_key(&self.trickle.key_columns(), "t", "d");
        let again = taken_back.against(Join::Semi, &self.trickle.state(), same);
        let (again, counts) = (self.session.count(again)?, &mut self.counts);
        let again = again.min(counts.inserted).min(counts.deleted);
        counts.inserted -= again;
        counts.deleted -= again;
        counts.updated += again;
        Ok(())
    }

    /// Passes on the corrections of the source `id`, whose keys `shown_in` finds among this
    /// Trickle's columns, and says whether this run may take rows back. `is_sole_cause` says that
    /// nothing else can have taken a row from what this run writes.
    pub fn follow_corrections(
        &mut self,
        id: &str,
        source: &Corrections,
        is_sole_cause: bool,
        shown_in: impl Fn(&[String]) -> Vec<String>,
    ) -> bool {
        let (is_new, stored) = (self.is_first_run(), &self.trickle.columns);
        let own = &mut self.trickle.corrections;
        let unseen = source.unseen_by(own, id);
        if own.seen.get(id).copied().unwrap_or(0) != source.count {
            own.seen.insert(id.into(), source.count);
        }
        for correction in unseen.into_iter().filter(|_| !is_new) {
            let mut key = shown_in(&correction.key);
            if key.iter().any(|name| find(stored, name).is_none()) {
                key.clear();
            }
            let is_broad = key.is_empty() || (is_sole_cause && self.spec.fail_on_conflict);
            let correction = correction.shown_in(key);
            if self.spec.mode == Mode::Append {
                own.due.push((correction.clone(), is_broad));
            }
            own.add(correction);
        }
        !own.due.is_empty()
    }

    /// [`Self::follow_corrections`] for the Trickles that a follower reads.
    pub fn follow_read_corrections(&mut self) {
        if !self.spec.is_follower {
            return;
        }
        let reads = Vec::from_iter(self.trickle.follows.iter().flat_map(|it| &it.reads));
        let is_sole_cause = reads.len() == 1;
        let sources = self.catalog.trickles().iter().filter(|it| {
            !it.corrections.is_empty() && reads.contains(&&(it.schema.clone(), it.name.clone()))
        });
        let sources = sources.map(|it| (it.id.clone(), it.corrections.clone(), it.mode));
        for (id, source, mode) in Vec::from_iter(sources) {
            let is_sole_cause = is_sole_cause && mode == Mode::Append;
            self.follow_corrections(&id, &source, is_sole_cause, <[_]>::to_vec);
        }
    }

    /// A follower knows what it reads only by the end of its first run.
    pub(super) fn close_corrections(&mut self) {
        self.follow_read_corrections();
        self.trickle.corrections.due.clear();
    }

    /// Takes back the Z-set that `rows` makes of a condition, which holds for the stored rows `t`
    /// that corrections explain. One that is explained only by its age must meet `is_suspect` too.
    pub(super) fn take_back_corrected(
        &mut self,
        rows: impl FnOnce(&str) -> Query,
        is_suspect: &str,
    ) -> Result<Option<Scratch>> {
        let due = std::mem::take(&mut self.trickle.corrections.due);
        if due.is_empty() {
            return Ok(None);
        }
        let traced = due.iter().filter(|(it, _)| !it.key.is_empty());
        let traced = traced.map(|(it, _)| {
            let digests = list(it.digests.iter().map(|it| literal(it)));
            let key = digest(&named(&self.trickle.columns, &it.key), "t");
            format!("{key} IN ({digests})")
        });
        let since = due.iter().filter(|it| it.1).map(|(it, _)| it.since).min();
        let recent = since.map(|f| format!("(t.{FRESHNESS} >= {} AND {is_suspect})", f.sql()));
        let rows = self.session.scratch(&rows(&any(traced.chain(recent))))?;
        self.take_back(&rows)?;
        Ok(Some(rows))
    }

    /// Readers find an append Trickle's change by freshness, which shows no row that went.
    fn take_back(&mut self, retractions: &Scratch) -> Result<()> {
        if retractions.rows > 0 {
            let table = self.table()?;
            let change = table.store(self.session, retractions, Checks::default())?;
            self.session.run_all(table.retract(&change))?;
            self.account(&change.summary);
            self.trickle.progress.sever(CORRECTED);
        }
        Ok(())
    }
}
