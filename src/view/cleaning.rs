//! Takes out of a view or follower, around one of its runs, the rows that were erased upstream.
//!
//! A view is computed afresh, so nothing here depends on what its stages store. Where the keys are
//! known and its rows show them, its history is cleaned by key; otherwise it is trimmed.

use super::compile::Compiled;
use super::definition::Definition;
use super::provenance::keeps_rows;
use super::run::Runner;
use super::tables::tables;
use crate::collection::Freshness;
use crate::delta;
use crate::error::Result;
use crate::ir::{MatchKind, Op, Rel};
use crate::sql::{Column, Query, find, join};
use crate::store::{Catalogs, Keys, Mode, Provenance, Reference, Root, Trickle};

/// The erasure that this call makes.
pub struct Erasing {
    pub root: Reference,
    pub keys: Keys,
    /// The root's erasure before this one, and this one.
    pub tokens: (u64, u64),
    /// The ids of the Trickles that it is to reach.
    pub holders: Vec<String>,
}

#[derive(Default)]
pub struct Cleaning {
    /// The roots whose erasures it makes good.
    roots: Vec<Reference>,
    /// The keys that go, and the columns that show them.
    keys: Vec<(Keys, Vec<String>)>,
    /// The history up to this run goes too.
    until: Option<Freshness>,
    /// Whether rows must go that cannot be found by a key, and so all the history.
    pub is_blind: bool,
    /// Whether the keys are known, and so only the rows are to blame for that.
    knows_keys: bool,
    /// How many rows went before the run, if the keys were erased then.
    removed: Option<u64>,
}

impl Cleaning {
    /// What is due in `reader`, whose provenance goes from `before` to `now` in this run.
    pub fn due(
        catalogs: &Catalogs,
        reader: &Trickle,
        before: &Provenance,
        now: &Provenance,
        erasing: Option<&Erasing>,
    ) -> Result<Option<Self>> {
        let mut cleaning = Self::default();
        for root in &now.roots {
            let (erasing, from) = (
                erasing.filter(|it| it.root == root.trickle),
                &reader.database,
            );
            // A root that is new to it may have taken the place of a plain table that it read.
            let seen = match (before.root(&root.trickle), erasing) {
                (Some(old), _) => old.erasure,
                (None, Some(it)) => it.tokens.0,
                (None, None) if before.has_read_plain(&root.name.table(from), from) => 0,
                (None, None) => continue,
            };
            if seen == root.erasure {
                continue;
            }
            cleaning.roots.push(root.trickle.clone());
            let erasing = erasing.filter(|it| it.tokens == (seen, root.erasure));
            cleaning.knows_keys |= erasing.is_some();
            let keys = match erasing {
                _ if keeps_rows(reader) && reader.frozen.is_none() && root.rerouted.is_some() => {
                    None
                }
                Some(it) => Some(it.keys.clone()).filter(|it| shows(reader, root, &it.columns)),
                None if keeps_rows(reader) => deduced_keys(catalogs, reader, root, now)?,
                None => None,
            };
            cleaning.until = cleaning.until.max(root.rerouted);
            match keys.zip(root.shown_in.clone()) {
                Some(keys) => cleaning.keys.push(keys),
                None => cleaning.is_blind |= keeps_rows(reader) || !root.is_former,
            }
        }
        Ok((!cleaning.roots.is_empty()).then_some(cleaning))
    }

    /// Takes the rows out of an append view, so that its run finds no conflict.
    pub fn prepare_append_view(
        &mut self,
        runner: &Runner,
        view: &Trickle,
        definition: &Definition,
        compiled: &Compiled,
    ) -> Result<()> {
        let (session, catalogs) = (runner.sources.session, &runner.sources.catalogs);
        self.erase_keys(catalogs, view)?;
        if self.is_blind {
            let derivable = derivable(runner, view, definition, compiled)?;
            let mut catalog = catalogs.of(&view.database)?;
            let (record, _) = catalog.amend(&view.id);
            record.erase_history(session)?;
            *self.removed.get_or_insert(0) += record.erase_all_but(session, &derivable)?;
        }
        Ok(())
    }

    /// Fails for a follower whose rows can neither be found by a key nor be read again.
    pub fn refuse_blind_follower(&self, catalogs: &Catalogs, follower: &Trickle) -> Result<()> {
        if !self.is_blind || !keeps_rows(follower) {
            return Ok(());
        } else if self.knows_keys {
            bail!(
                "it keeps rows that its source has lost, and they do not show the erased keys; \
                 trickle_drop it, erase, and follow again"
            );
        }
        let mut names = vec![];
        for root in &self.roots {
            names.extend(catalogs.find(root, &follower.database)?.map(|it| it.name));
        }
        bail!(
            "rows were erased from {}, and it cannot tell them from others that it keeps and its \
             source has lost; trickle_erase them from it too, or trickle_drop it and follow again",
            match names.is_empty() {
                true => "a Trickle upstream".into(),
                false => join(names, " and "),
            }
        )
    }

    pub fn erase_keys(&mut self, catalogs: &Catalogs, reader: &Trickle) -> Result<()> {
        if self.removed.is_none() {
            let (mut catalog, mut removed) = (catalogs.of(&reader.database)?, 0);
            let (record, _) = catalog.amend(&reader.id);
            for (keys, held_in) in &self.keys {
                removed += record.erase_keys(catalogs.session, keys, held_in)?;
            }
            self.removed = Some(removed);
        }
        Ok(())
    }

    /// Cleans a Trickle that has just run, and adds to its report.
    pub fn finish(
        mut self,
        runner: &mut Runner,
        reader: &Trickle,
        provenance: &mut Provenance,
    ) -> Result<()> {
        let (session, catalogs) = (runner.sources.session, &runner.sources.catalogs);
        self.erase_keys(catalogs, reader)?;
        let mut catalog = catalogs.of(&reader.database)?;
        let (record, report) = catalog.amend(&reader.id);
        let (report, floor) = (report.expect("it has just run"), record.floor_f);
        // What an append view has dropped since is from the rows that are left.
        if let Some(until) = self.is_blind.then_some(record.f).or(self.until)
            && record.mode == Mode::Merge
        {
            record.erase_history_until(session, until)?;
        }
        let remark = match (self.is_blind, self.knows_keys) {
            (true, true) => "its rows do not show the erased keys, so its history was trimmed",
            (true, false) => "its history was trimmed after an erasure upstream",
            _ if record.floor_f == floor => "",
            _ => "its history was trimmed up to when it last read the erased rows in another way",
        };
        if !remark.is_empty() {
            let reasons = report.reason.take().into_iter().chain([remark.into()]);
            report.reason = Some(join(reasons, "; "));
        }
        record.seal_erasure(session, false)?;
        report.counts.deleted += self.removed.unwrap_or_default();
        runner.reports.last_mut().expect("it has just run").1 = report.clone();
        if self.is_blind || !keeps_rows(record) {
            let is_settled = |root: &Root| self.roots.contains(&root.trickle);
            (provenance.roots).retain(|root| !(is_settled(root) && root.is_former));
            for root in provenance.roots.iter_mut().filter(|root| is_settled(root)) {
                root.rerouted = None;
            }
        }
        drop(catalog);
        runner.sources.written(&reader.table(), true);
        Ok(())
    }
}

/// Whether the stored columns of `reader` show the key of `root`, which has the columns `key`.
fn shows(reader: &Trickle, root: &Root, key: &[Column]) -> bool {
    let fits = |(name, key): (&String, &Column)| {
        find(&reader.columns, name).is_some_and(|own| own.has_type_of(key))
    };
    let shown_in = root.shown_in.as_deref().unwrap_or_default();
    !key.is_empty() && shown_in.len() == key.len() && shown_in.iter().zip(key).all(fits)
}

/// The keys that an earlier call erased from `root`, if `reader` can tell: those that it got from
/// there, and of which the root's whole history knows nothing.
pub fn deduced_keys(
    catalogs: &Catalogs,
    reader: &Trickle,
    root: &Root,
    provenance: &Provenance,
) -> Result<Option<Keys>> {
    let found = catalogs.find(&root.trickle, &reader.database)?;
    let found = found.filter(|it| it.own_erasure() == root.erasure && root.rerouted.is_none());
    let (Some(found), Some(held_in)) = (found, &root.shown_in) else {
        return Ok(None);
    };
    if !shows(reader, root, &found.key_columns()) || catalogs.intact(&found.table())?.is_none() {
        return Ok(None);
    }
    let keys = reader.keys_unknown_to(catalogs.session, &found, held_in)?;
    let is_pure = provenance.sequence == Some(reader.position().sequence);
    Ok((keys.table.rows == 0 || is_pure && found.has_whole_history()).then_some(keys))
}

/// Queries for the rows of an append view that need none of what was erased: those of its query,
/// and for one that drops conflicts, those that earlier versions of its sources' rows give.
fn derivable(
    runner: &Runner,
    view: &Trickle,
    definition: &Definition,
    Compiled { plan, whole, .. }: &Compiled,
) -> Result<Vec<Query>> {
    let (session, mut queries) = (runner.sources.session, vec![Query::text(whole)]);
    let needs_one_version = |rel: &&Rel| matches!(rel.op, Op::Match(MatchKind::Single(_), _));
    if definition.options.fail_on_conflict
        || !plan.stages.is_empty()
        || plan.root.graph().iter().any(needs_one_version)
    {
        return Ok(queries);
    }
    let mut versions = vec![];
    let trickles = runner.sources.catalogs.intact_sources(plan)?;
    for (source, trickle) in plan.symbols.sources.iter().zip(trickles) {
        versions.push(match trickle {
            Some(trickle) => trickle.rows_ever_held(session)?,
            None => Query::relation(&source.relation),
        });
    }
    queries.push(delta::result(plan, &tables(plan, view, versions)));
    Ok(queries)
}
