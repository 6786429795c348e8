//! What `trickle_explain` shows of a view and of each view upstream.

use super::compile::{Compiled, compiled};
use super::definition::Definition;
use super::{run, tree};
use crate::delta::{Change, Refresh, Work};
use crate::error::Result;
use crate::ir::{Notation, Outline, Source};
use crate::session::Session;
use crate::sql::{ident, list};
use crate::store::{Catalogs, Mode, Trickle};

/// What to show besides the tree.
#[derive(Clone, Copy)]
pub struct Detail {
    /// The logical plan and the stages, with nothing left out.
    pub plan: bool,
    /// The steps that a change to every source would run.
    pub sql: bool,
}

/// One line for each row.
pub fn explain(session: &Session, view: &Trickle, detail: Detail) -> Result<Vec<String>> {
    let (catalogs, mut views) = (Catalogs::new(session), vec![view.clone()]);
    let mut blocks = vec![];
    let mut next = 0;
    while let Some(view) = views.get(next).cloned() {
        let compiled = compiled(&catalogs, &Definition::of(&view)?)?;
        let trickle = |source: &Source| {
            source
                .table
                .as_ref()
                .map_or(Ok(None), |table| catalogs.intact(table))
        };
        let sources = compiled
            .plan
            .symbols
            .sources
            .iter()
            .map(trickle)
            .collect::<Result<Vec<_>>>()?;
        let key = if view.key.is_empty() {
            "no key".into()
        } else {
            format!("key {}", list(&view.key))
        };
        let title = format!("{}: {} view, {key}", view.name, view.mode.as_str());
        blocks.push(tree::lines(title, &compiled.plan, &sources));
        if detail.plan {
            let mut logical = Outline::new(&compiled.logical.symbols, Notation::Labelled);
            logical.section(
                "Logical plan",
                &logical.columns(&compiled.logical.outputs),
                &compiled.logical.root,
            );
            blocks.extend([logical.lines, compiled.plan.outline(Notation::Labelled)]);
        }
        if detail.sql {
            blocks.push(steps(&compiled, &view, &sources));
        }
        for source in sources.into_iter().flatten() {
            if source.view.is_some() && views.iter().all(|known| known.table() != source.table()) {
                views.push(source);
            }
        }
        next += 1;
    }
    Ok(blocks.join(&String::new()))
}

fn steps(
    Compiled { plan, .. }: &Compiled,
    view: &Trickle,
    sources: &[Option<Trickle>],
) -> Vec<String> {
    let change = |source: &Trickle| Change {
        relation: ident(&format!("δ {}", source.name)),
        inserts_only: source.mode == Mode::Append,
        consolidated: true,
    };
    let work = Work::Maintain(
        sources
            .iter()
            .map(|source| source.as_ref().map(change))
            .collect(),
    );
    let states = plan
        .symbols
        .sources
        .iter()
        .map(|source| source.relation.clone());
    let tables = run::tables(plan, view, states.collect(), "step_".into());
    let steps = Refresh::new(plan, &tables, &work).steps();
    let heading = "-- A refresh in which each Trickle has a change, in \"δ name\":".into();
    [heading]
        .into_iter()
        .chain(steps.iter().map(ToString::to_string))
        .collect()
}
