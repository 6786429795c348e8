//! Whether a result shows which row of a source each of its rows came from.

use std::collections::HashMap;

use super::{Columns, Expr, GroupForm, MatchKind, Op, Rel, RelId, Symbols};

/// How a relation's rows derive from the rows of one keyed table.
#[derive(Clone, Debug, PartialEq)]
pub enum Trace<T> {
    /// None does.
    Apart,
    /// Each derives from the rows of one key, and shows it here: one entry for each of its columns.
    Shown(Vec<T>),
    Mixed,
}

impl Symbols {
    /// The trace of `root`, given that of each source by the names of its columns.
    pub fn trace(&self, root: &Rel, sources: &[Trace<String>]) -> Trace<Columns> {
        let mut traces = HashMap::<RelId, Trace<Columns>>::new();
        for rel in root.graph() {
            let inputs = Vec::from_iter(rel.inputs.iter().map(|input| &traces[&input.id()]));
            let is_apart = rel
                .op
                .sources()
                .iter()
                .all(|it| sources[it.0] == Trace::Apart)
                && inputs.iter().all(|input| **input == Trace::Apart);
            let mut key = self.shown_key(rel, &inputs, sources).unwrap_or_default();
            for copies in &mut key {
                copies.retain(|col| rel.columns.contains(col));
            }
            let trace = match key.is_empty() || key.iter().any(Columns::is_empty) {
                _ if is_apart => Trace::Apart,
                true => Trace::Mixed,
                false => Trace::Shown(key),
            };
            traces.insert(rel.id(), trace);
        }
        traces[&root.id()].clone()
    }

    /// For each column of the key, its copies in `rel`.
    fn shown_key(
        &self,
        rel: &Rel,
        inputs: &[&Trace<Columns>],
        sources: &[Trace<String>],
    ) -> Option<Vec<Columns>> {
        if let Op::Scan { source, names } = &rel.op {
            let Trace::Shown(key) = &sources[source.0] else {
                return None;
            };
            let copies = |part: &String| {
                let named = names.iter().filter(|(_, name)| name == part);
                named.map(|(col, _)| *col).collect()
            };
            return Some(key.iter().map(copies).collect());
        }
        let mut keys = vec![];
        for input in inputs {
            match input {
                Trace::Apart => {}
                Trace::Shown(key) => keys.push(key),
                Trace::Mixed => return None,
            }
        }
        let mut key = (*keys.first()?).clone();
        // The key with what `conditions` make equal to it, if that is the key of every input.
        let joined = |conditions: &[Expr]| {
            let mut key = key.clone();
            for (at, copies) in key.iter_mut().enumerate() {
                self.add_equal_columns(conditions, copies);
                for other in &keys {
                    other[at].intersection(copies).next()?;
                }
            }
            Some(key)
        };
        match &rel.op {
            Op::Filter(_) | Op::Expand { .. } | Op::Materialize => {}
            Op::Map(computed) => {
                for copies in &mut key {
                    let is_copy =
                        |expr: &Expr| expr.as_column().is_some_and(|c| copies.contains(&c));
                    let new = computed.iter().filter(|(_, expr)| is_copy(expr));
                    let new = Vec::from_iter(new.map(|(col, _)| *col));
                    copies.retain(|col| computed.iter().all(|(defined, _)| defined != col));
                    copies.extend(new);
                }
            }
            Op::Join(conditions) => return joined(conditions),
            Op::Match(kind, on) if *kind != MatchKind::Full && *inputs[0] != Trace::Apart => {
                joined(on)?;
            }
            Op::Union if keys.len() == inputs.len() => {
                for (at, copies) in key.iter_mut().enumerate() {
                    copies.retain(|col| keys.iter().all(|other| other[at].contains(col)));
                }
            }
            Op::Accumulate {
                form: GroupForm::Sets { sets, .. },
                ..
            } => {
                for copies in &mut key {
                    copies.retain(|col| sets.iter().all(|set| set.contains(col)));
                }
            }
            Op::Aggregate { keys, .. } | Op::Accumulate { keys, .. } | Op::Window { keys, .. } => {
                for copies in &key {
                    keys.iter().find(|col| copies.contains(col))?;
                }
            }
            _ => return None,
        }
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::{equal, scan};
    use super::*;

    #[test]
    fn a_key_is_shown_through_an_inner_join_and_its_own_group_only() {
        let symbols = &mut Symbols::default();
        let ((t, [id, k]), (u, [_, owner])) = (scan(symbols, "t"), scan(symbols, "u"));
        let sources = [Trace::Shown(vec![symbols.label(id).into()]), Trace::Apart];
        let (on, shown) = (vec![equal(id, owner)], |col| {
            Trace::Shown(vec![[col].into()])
        });
        for (rel, expected) in [
            (u.join(&t, on.clone()).narrowed(&[owner]), shown(owner)),
            (u.matched(MatchKind::Left, &t, on), Trace::Mixed),
            (t.distinct(&[id]), shown(id)),
            (t.distinct(&[k]), Trace::Mixed),
            (u, Trace::Apart),
        ] {
            assert_eq!(symbols.trace(&rel, &sources), expected);
        }
    }
}
