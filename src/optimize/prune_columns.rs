//! Drops the columns that the result does not need, so that they are neither read nor stored, and
//! a change to them goes no further.
//!
//! A relation that keeps state has what any of its readers wants. Any other is narrowed for each.

use std::collections::HashMap;

use crate::error::Result;
use crate::ir::{Col, Columns, Op, Rel, RelId, Resume, Symbols};

pub fn run(root: &Rel, _: &mut Symbols) -> Result<Rel> {
    Ok(pruned(root))
}

pub fn pruned(root: &Rel) -> Rel {
    let mut stateful = root.graph();
    stateful.retain(|rel| rel.op.keeps_state());
    let result = root.columns.iter().copied().collect();

    let mut wanted = HashMap::<RelId, Columns>::new();
    let note = |wanted: &mut HashMap<_, Columns>, rel: &Rel, columns: Vec<Col>| {
        wanted.entry(rel.id()).or_default().extend(columns);
        rel.clone()
    };
    read(root, &result, &mut |rel, columns| {
        note(&mut wanted, rel, columns)
    });
    for rel in stateful.iter().rev() {
        let own = wanted[&rel.id()].clone();
        narrow(rel, &own, &mut |rel, columns| {
            note(&mut wanted, rel, columns)
        });
    }

    let mut done = HashMap::<RelId, Rel>::new();
    for rel in stateful {
        let new = narrow(rel, &wanted[&rel.id()], &mut |rel, columns| {
            done[&rel.id()].narrowed(&columns)
        });
        done.insert(rel.id(), new);
    }
    read(root, &result, &mut |rel, columns| {
        done[&rel.id()].narrowed(&columns)
    })
}

/// Gives the relation by which to read these columns of one that keeps state.
type ReadState<'a> = dyn FnMut(&Rel, Vec<Col>) -> Rel + 'a;

fn read(rel: &Rel, wanted: &Columns, read_state: &mut ReadState) -> Rel {
    match rel.op.keeps_state() {
        true => read_state(rel, among(rel, wanted)),
        false => narrow(rel, wanted, read_state),
    }
}

/// The `wanted` columns that `rel` has, or one if it has none of them.
fn among(rel: &Rel, wanted: &Columns) -> Vec<Col> {
    let found = Vec::from_iter(
        rel.columns
            .iter()
            .copied()
            .filter(|col| wanted.contains(col)),
    );
    if found.is_empty() {
        rel.columns[..1].to_vec()
    } else {
        found
    }
}

fn narrow(rel: &Rel, wanted: &Columns, read_state: &mut ReadState) -> Rel {
    let (mut op, mut kept) = (rel.op.clone(), Columns::from_iter(among(rel, wanted)));
    kept.extend(op.keys());
    match &mut op {
        Op::Scan { names, .. } => names.retain(|(col, _)| kept.contains(col)),
        // An unnest stays for the rows that it makes.
        Op::Map(computed) => computed.retain(|(col, expr)| expr.expands() || kept.contains(col)),
        Op::Aggregate { calls, .. } | Op::GroupingSets { calls, .. } => {
            calls.retain(|call| kept.contains(&call.output))
        }
        Op::Accumulate { .. } | Op::Recursion { .. } => kept.extend(&rel.columns),
        Op::Window { calls, .. } => {
            let mut used = kept.clone();
            for (col, call) in calls.iter() {
                if let (true, Some(Resume::TimedFold(time))) = (kept.contains(col), call.resume) {
                    used.insert(time);
                }
            }
            calls.retain(|(col, _)| used.contains(col));
        }
        Op::Top { order, .. } => kept.extend(order.iter().map(|term| term.col)),
        _ => {}
    }
    let (columns, defined) = (among(rel, &kept), op.defines());
    kept.retain(|col| !defined.contains(col));
    kept.extend(op.reads());
    let inputs = rel
        .inputs
        .iter()
        .map(|input| read(input, &kept, read_state));
    let mut inputs = Vec::from_iter(inputs);
    match &op {
        Op::Window { calls, .. } if calls.is_empty() => inputs.remove(0).narrowed(&columns),
        Op::Map(computed) if computed.is_empty() => inputs.remove(0).narrowed(&columns),
        _ => Rel::giving(op, inputs, columns),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{aggregate, scan};

    #[test]
    fn shared_state_has_what_either_reader_wants_and_no_more() {
        let symbols = &mut Symbols::default();
        let (t, [id, k]) = scan(symbols, "t");
        let calls = [("min", k), ("max", k), ("median", id)]
            .map(|(f, of)| aggregate(symbols, f, of, "INTEGER"));
        let (low, high) = (calls[0].output, calls[1].output);
        let groups = t.under(Op::Aggregate {
            keys: vec![],
            calls: calls.into(),
        });
        let root = pruned(
            &symbols
                .renamed(&groups, &[low])
                .join(&symbols.renamed(&groups, &[high]), vec![]),
        );
        let state = root.inputs[0].core();
        assert_eq!(state.id(), root.inputs[1].core().id());
        assert_eq!(
            (&state.columns, &state.input().columns),
            (&vec![low, high], &vec![k])
        );
    }
}
