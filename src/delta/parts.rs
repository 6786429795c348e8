//! A source whose old rows are gone. Where a stage's rows show which part of it they come from, and
//! with `P` the parts that were rewritten:
//!
//! `δ op(A) = op(A' | P) − stored | P`

use super::refresh::{Delta, Refresh};
use super::rows::RowQueries;
use super::work::{Rewrite, Tables};
use crate::collection::Collection;
use crate::ir::{Rel, SourceId};
use crate::sql::{Column, PART, Query, all, ident};

impl Refresh<'_> {
    /// The change to the stage in hand, or else to the view, if computing some parts again gives it.
    pub fn by_parts(&self) -> Option<Delta> {
        let (plan, stage) = (self.rows.plan, self.rows.plan.stages.get(self.at));
        let tree = stage.map_or(&plan.root, |it| it.rel.input());
        let mut rewrites = self.changes.rewrites.iter();
        let (source, rewrite) = rewrites.find(|(source, _)| tree.scans(**source))?;
        if self.is_reached_beside(tree, *source) || self.hints.recomputed.contains_key(&self.at) {
            return None;
        }
        let (rows, stored) = within_parts(rewrite, &self.rows.tables.sources[source.0], |name| {
            plan.column_showing(self.at, *source, name)
        })?;
        let mut tables = Tables::clone(self.rows.tables);
        tables.sources[source.0] = rows;
        let rows = RowQueries::new(plan, &tables);
        let (table, new) = match stage {
            Some(stage) => {
                let new = rows.computed(stage);
                (self.collection(stage), rows.as_stored(stage, &new))
            }
            None => {
                let view = Collection::new(tables.view.as_ref()?, &plan.columns, &[]);
                (view, rows.result())
            }
        };
        let change = table.without_key().within(&stored).diff(&new);
        Some(Delta::new(change, false))
    }

    fn is_reached_beside(&self, tree: &Rel, source: SourceId) -> bool {
        let is_other = |node: &&Rel| !node.op.sources().contains(&source);
        let mut others = tree.tree().into_iter().filter(is_other);
        others.any(|node| self.has_changed(node) || self.is_inlined(node))
    }
}

/// The source's rows in some parts that include those rewritten, and the condition on stored rows
/// for the same parts. `shown_as` finds the stored column that holds one of the source's.
fn within_parts(
    rewrite: &Rewrite,
    state: &Query,
    shown_as: impl Fn(&str) -> Option<Column>,
) -> Option<(Query, String)> {
    let (mut read, mut stored) = (vec![], vec![]);
    for (name, values) in &rewrite.parts {
        let Some(column) = shown_as(name) else {
            continue;
        };
        stored.push(format!("{} IN ({values})", column.quoted()));
        match &rewrite.rows {
            Some(rows) if name == PART => return Some((rows.clone(), stored.pop()?)),
            _ => read.push(format!("{} IN ({values})", ident(name))),
        }
    }
    (!stored.is_empty()).then(|| (state.filter(all(read)), all(stored)))
}
