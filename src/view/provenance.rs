//! Works out, for each run, by which way the rows of each inlet upstream reach a view or follower.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::definition::Definition;
use super::reads::Reads;
use crate::collection::Freshness;
use crate::error::Result;
use crate::follow::{self, Origin};
use crate::frontend::parse::parenthesised;
use crate::ir::{Source, Trace};
use crate::sql::TableName;
use crate::store::{Catalogs, Health, Mode, Provenance, Reference, RelativeName, Root, Trickle};

/// Whether it holds on to rows that its source no longer has.
pub fn keeps_rows(reader: &Trickle) -> bool {
    let follower = follow::Definition::of(reader).ok().flatten();
    reader.mode == Mode::Append
        || reader.frozen.is_some()
        || !reader.feed.sequence_by.is_empty()
        || follower.is_some_and(|it| it.is_archive())
}

/// What the record of `reader` says, with a root that was replaced taken for its successor.
pub fn recorded(catalogs: &Catalogs, reader: &Trickle) -> Result<Arc<Provenance>> {
    let (stored, from) = (stored(catalogs, reader)?, &reader.database);
    let mut provenance = stored.clone();
    for (at, root) in stored.roots.iter().enumerate() {
        let table = root.name.table(from);
        let catalog = catalogs.of(&table.database)?;
        if catalog.trickles().iter().any(|it| it.id == root.trickle.id) {
            continue;
        }
        let successor = catalog.get(&table).filter(|it| it.view.is_none());
        let successor = successor.map(|it| it.reference(from));
        if let Some(successor) = successor.filter(|it| provenance.root(it).is_none()) {
            let provenance = Arc::make_mut(&mut provenance);
            let root = &mut provenance.roots[at];
            (root.trickle, root.erasure, provenance.sequence) = (successor, 0, None);
        }
    }
    Ok(provenance)
}

/// For a reader that last ran in an earlier format, its query is asked.
fn stored(catalogs: &Catalogs, reader: &Trickle) -> Result<Arc<Provenance>> {
    let store = |provenance: Arc<Provenance>| -> Result<_> {
        let mut catalog = catalogs.of(&reader.database)?;
        let record = catalog.record_mut(&reader.id);
        Ok(record.provenance.insert(provenance).clone())
    };
    let mut catalog = catalogs.of(&reader.database)?;
    match &catalog.record_mut(&reader.id).provenance {
        Some(known) => return Ok(known.clone()),
        None if !reader.is_refreshed() => return Ok(Arc::default()),
        None => drop(catalog),
    }
    // It stands for the answer within a cycle.
    store(Arc::default())?;
    let settings = catalogs.session.settings();
    // A view that can no longer run must not stop the erasure or the drop of another.
    let mut reads = reads_if_valid(catalogs, reader).unwrap_or_default();
    catalogs.session.apply(&settings)?;
    for table in catalogs.recorded_sources(reader)? {
        if !reads.trickles().any(|it| *it == table) {
            reads.indirect.push(table);
        }
    }
    let mut provenance = current(catalogs, &reads, &reader.database)?;
    for root in &mut provenance.roots {
        let found = catalogs.find(&root.trickle, &reader.database)?;
        if (found.and_then(|it| it.erasure)).is_some_and(|it| !reader.is_past(it)) {
            root.erasure = 0;
        }
    }
    store(provenance.into())
}

/// The query is tried on the second connection first, where a failure ends no transaction.
fn reads_if_valid(catalogs: &Catalogs, reader: &Trickle) -> Option<Reads> {
    let session = catalogs.session;
    if reader.check(session).ok()? == Health::Missing {
        return None;
    }
    let query = match follow::Definition::of(reader).ok()? {
        Some(follower) => {
            session.apply(&follower.settings).ok()?;
            match Origin::of(session, &follower).ok()? {
                Origin::Query { select, .. } => select,
                _ => return Reads::of(catalogs, reader).ok(),
            }
        }
        None => {
            let view = Definition::of(reader).ok()?;
            session.apply(&view.settings).ok()?;
            view.query
        }
    };
    let relation = parenthesised(session, &query).ok()?;
    session.probe(&format!("SELECT * FROM {relation}")).ok()?;
    Reads::of(catalogs, reader).ok()
}

/// The provenance of what `reads` gives now, for a reader in `database`.
pub fn current(catalogs: &Catalogs, reads: &Reads, database: &str) -> Result<Provenance> {
    let (mut provenance, mut offers) = (Provenance::default(), vec![]);
    let plain = reads.tables.iter().filter(|it| !reads.direct.contains(it));
    let mut plain = Vec::from_iter(plain.cloned());
    for table in reads.trickles() {
        let Some(upstream) = catalogs.recorded(table)? else {
            continue;
        };
        provenance.reads.push(upstream.reference(database));
        let (theirs, is_direct) = (
            recorded(catalogs, &upstream)?,
            !reads.indirect.contains(table),
        );
        plain.extend(theirs.tables.iter().map(|it| it.table(&upstream.database)));
        for root in offered(&upstream, &theirs, is_direct, database) {
            offers.push((table, root));
        }
    }
    for name in plain.iter().map(|it| RelativeName::new(it, database)) {
        if !provenance.tables.contains(&name) {
            provenance.tables.push(name);
        }
    }
    for (_, first) in &offers {
        let is_same = |it: &Root| it.trickle == first.trickle;
        if provenance.roots.iter().any(is_same) {
            continue;
        }
        let ways = Vec::from_iter(offers.iter().filter(|it| is_same(&it.1)));
        // An erasure may have come by one way and not yet by another, through another database.
        let erasures = BTreeSet::from_iter(ways.iter().map(|it| it.1.erasure));
        let lags = erasures.len() as u64 - 1;
        provenance.roots.push(Root {
            erasure: erasures.into_iter().fold(lags, u64::wrapping_add),
            shown_in: shown_in(reads, &ways),
            ..first.clone()
        });
    }
    Ok(provenance)
}

/// The roots of what `upstream` shows to a reader in `database`: its rows if `is_direct`, or else
/// anything that it holds.
fn offered(
    upstream: &Trickle,
    provenance: &Provenance,
    is_direct: bool,
    database: &str,
) -> Vec<Root> {
    let offer = |trickle, table, erasure, shown_in: Option<Vec<String>>| Root {
        trickle,
        name: RelativeName::new(&table, database),
        erasure,
        shown_in: shown_in.filter(|columns| is_direct && !columns.is_empty()),
        is_former: false,
        rerouted: None,
    };
    let mut roots = vec![];
    if upstream.view.is_none() {
        let (itself, key) = (upstream.reference(database), upstream.key.clone());
        roots.push(offer(
            itself,
            upstream.table(),
            upstream.own_erasure(),
            Some(key),
        ));
    }
    for root in &provenance.roots {
        if root.is_former && is_direct && !keeps_rows(upstream) {
            continue;
        }
        let has_old_rows = keeps_rows(upstream) && (root.is_former || root.rerouted.is_some());
        let home = root.trickle.database.as_ref().unwrap_or(&upstream.database);
        roots.push(offer(
            Reference::new(&root.trickle.id, home, database),
            root.name.table(&upstream.database),
            root.erasure,
            root.shown_in.clone().filter(|_| !has_old_rows),
        ));
    }
    roots
}

/// The columns of the result that show the key of one root, which comes by `ways`.
fn shown_in(reads: &Reads, ways: &[&(&TableName, Root)]) -> Option<Vec<String>> {
    if ways.iter().any(|(_, root)| root.shown_in.is_none()) {
        return None;
    }
    let Some(compiled) = &reads.compiled else {
        return ways.first()?.1.shown_in.clone();
    };
    let plan = &compiled.plan;
    let of_source = |source: &Source| {
        let way = ways.iter().find(|it| source.table.as_ref() == Some(it.0));
        (way.and_then(|it| it.1.shown_in.clone())).map_or(Trace::Apart, Trace::Shown)
    };
    plan.shown_in(&Vec::from_iter(plan.symbols.sources.iter().map(of_source)))
}

/// Adds to `now`, the provenance of a run of `reader` at `f`, what is left in it from `before`.
pub fn carry_over(
    catalogs: &Catalogs,
    reader: &Trickle,
    before: &Provenance,
    now: &mut Provenance,
    f: Freshness,
) -> Result<()> {
    let mut is_pure = before.sequence == Some(reader.position().sequence);
    for root in &mut now.roots {
        let Some(old) = before.root(&root.trickle) else {
            is_pure = false;
            continue;
        };
        let is_same = old.shown_in == root.shown_in && (!old.is_former || keeps_rows(reader));
        root.rerouted = if is_same { old.rerouted } else { Some(f) };
        is_pure &= is_same;
    }
    for old in &before.roots {
        if now.root(&old.trickle).is_some() {
            continue;
        }
        is_pure = false;
        let mut root = old.clone();
        match catalogs.find(&old.trickle, &reader.database)? {
            Some(found) => {
                root.erasure = found.own_erasure();
                root.name = RelativeName::new(&found.table(), &reader.database);
            }
            None if old.trickle.database.is_none() => continue,
            None => {}
        }
        // The rows that it keeps still show the key where they did.
        if !old.is_former && !keeps_rows(reader) {
            (root.shown_in, root.rerouted) = (None, Some(f));
        }
        root.is_former = true;
        now.roots.push(root);
    }
    now.sequence = before.sequence.filter(|_| is_pure);
    Ok(())
}

/// How often rows have expired from what `reads` gives.
pub fn expiries(catalogs: &Catalogs, reads: &Reads) -> Result<u64> {
    let mut count = 0;
    for table in reads.trickles() {
        if let Some(source) = catalogs.recorded(table)? {
            let passes_on = source.expiries.upstream > 0 && !keeps_rows(&source);
            count += source.expiries.own
                + if passes_on {
                    source.expiries.upstream
                } else {
                    0
                };
        }
    }
    Ok(count)
}
