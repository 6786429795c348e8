//! Erases keys from an inlet, and then from all that hold anything of its rows.

use std::sync::Arc;

use super::call::transaction;
use super::cleaning::{Erasing, deduced_keys};
use super::definition::RunOptions;
use super::dependants::holders;
use super::order::Order;
use super::provenance::{keeps_rows, recorded};
use super::run::Runner;
use crate::error::Result;
use crate::inlet;
use crate::session::Session;
use crate::store::{
    Catalog, Catalogs, Health, Keys, Provenance, Report, Spec, Strategy, Trickle, Writer,
};

/// Erases the keys in `source` from the Trickle that `target` finds.
pub fn erase(
    session: &Session,
    spec: &Spec,
    source: &str,
    target: &dyn Fn() -> Result<(Catalog, Trickle)>,
) -> Result<Vec<Report>> {
    let options = RunOptions {
        f: spec.f,
        ..RunOptions::default()
    };
    transaction(session, &options, &|runner| {
        let (catalog, root) = target()?;
        refuse_unerasable(session, &root)?;
        let catalogs = &runner.sources.catalogs;
        catalogs.adopt(catalog);
        let holders = holders(catalogs, &root)?;
        let provenance = acknowledged(catalogs, &root)?;
        let Some(keys) = erase_from_inlet(runner, spec, source, &root)? else {
            return Ok(root.database);
        };
        let token = seal(runner, &root, &keys, provenance)?;
        let erasing = Erasing {
            root: root.reference(&root.database),
            keys,
            tokens: (root.own_erasure(), token),
            holders: holders.iter().map(|it| it.id.clone()).collect(),
        };
        for holder in &holders {
            if holder.check(session)? == Health::Missing {
                let mut catalog = runner.sources.catalogs.of(&root.database)?;
                catalog.remove(session, &holder.id)?;
            }
        }
        let mut order = Order::new(runner, &options, &root.database).after_erasing(&root, &erasing);
        holders.iter().try_for_each(|it| order.visit(&it.table()))?;
        order.finish()?;
        Ok(root.database)
    })
}

fn refuse_unerasable(session: &Session, trickle: &Trickle) -> Result<()> {
    if trickle.view.is_some() {
        bail!("it is a view; erase from the Trickle that its rows come from, and it follows");
    } else if trickle.check(session)? == Health::Missing {
        bail!("its table was dropped or replaced; trickle_drop removes its history");
    } else if trickle.key.is_empty() {
        bail!(
            "it has no pk to erase by; write it once with pk := and on_schema_change := 'replace'"
        );
    }
    Ok(())
}

/// Records a run of `trickle`, and returns the keys in `source` if there are any.
fn erase_from_inlet(
    runner: &mut Runner,
    spec: &Spec,
    source: &str,
    trickle: &Trickle,
) -> Result<Option<Keys>> {
    let (session, catalogs) = (runner.sources.session, &runner.sources.catalogs);
    let mut catalog = catalogs.of(&trickle.database)?;
    let mut writer = Writer::reopen(session, &mut catalog, trickle, spec.clone())?;
    let keys = Keys {
        table: inlet::keys_to_erase(session, &mut writer, source)?,
        columns: writer.key()?,
    };
    inlet::keyed::erased::remember(session, writer.trickle(), &keys)?;
    let is_finished = keys.table.rows == 0;
    let strategy = if is_finished {
        Strategy::Skipped
    } else {
        Strategy::Incremental
    };
    let report = writer.finish(strategy, None)?;
    drop(catalog);
    runner.add_report(&trickle.table(), report);
    Ok((!is_finished).then_some(keys))
}

/// Takes the keys out of a Trickle that has just run, and returns the erasure's token.
fn seal(
    runner: &mut Runner,
    trickle: &Trickle,
    keys: &Keys,
    provenance: Option<Provenance>,
) -> Result<u64> {
    let session = runner.sources.session;
    let mut catalog = runner.sources.catalogs.of(&trickle.database)?;
    let (record, report) = catalog.amend(&trickle.id);
    let report = report.expect("it has just run");
    report.counts.deleted += record.erase_keys(session, keys, &trickle.key)?;
    record.seal_erasure(session, true)?;
    if let Some(mut provenance) = provenance {
        let is_pure = provenance.sequence == Some(trickle.position().sequence);
        provenance.sequence = is_pure.then(|| record.position().sequence);
        record.provenance = Some(Arc::new(provenance));
    }
    runner.reports.last_mut().expect("it has just run").1 = report.clone();
    let token = record.own_erasure();
    drop(catalog);
    runner.sources.written(&trickle.table(), true);
    Ok(token)
}

/// For a follower that keeps rows. Erasing from it is the remedy for the erasures upstream that it
/// cannot make good itself, so this is its provenance with those taken as done.
fn acknowledged(catalogs: &Catalogs, follower: &Trickle) -> Result<Option<Provenance>> {
    if follower.follows.is_none() || !keeps_rows(follower) {
        return Ok(None);
    }
    let before = recorded(catalogs, follower)?;
    let mut provenance = Provenance::clone(&before);
    for root in &mut provenance.roots {
        let found = catalogs.find(&root.trickle, &follower.database)?;
        if let Some(latest) = found.map(|it| it.own_erasure()) {
            let seen = std::mem::replace(&mut root.erasure, latest);
            if seen != latest && deduced_keys(catalogs, follower, root, &before)?.is_some() {
                root.erasure = seen;
            }
        }
    }
    Ok(Some(provenance))
}
