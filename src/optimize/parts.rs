//! Keeps a partial aggregate for each part of a source that is read in place. A part that is
//! rewritten then has its old result at hand, though its old rows are gone.

use crate::ir::{Accumulator, Col, GroupForm, Op, Rel, SourceId, Symbols};
use crate::sql::PART;

pub fn run(root: &Rel, symbols: &mut Symbols) -> Rel {
    let has_parts = |at: &usize| symbols.sources[*at].parts.iter().any(|it| it == PART);
    let sources = Vec::from_iter((0..symbols.sources.len()).filter(has_parts));
    root.rewrite(|rel| (sources.iter()).find_map(|at| by_part(rel, SourceId(*at), symbols)))
}

/// Whether `keys` keep apart the rows of `input` that come from different folders of some source.
pub(super) fn is_by_folder(input: &Rel, keys: &[Col], symbols: &Symbols) -> bool {
    symbols.sources.iter().enumerate().any(|(at, source)| {
        let mut copies = (source.parts.iter()).flat_map(|it| input.copies_of(SourceId(at), it));
        copies.any(|col| keys.contains(&col))
    })
}

/// Whether the stage `rel` could keep its groups for each part of `source`.
pub fn can_divide(rel: &Rel, source: SourceId, symbols: &Symbols) -> bool {
    let Op::Accumulate { accumulators, .. } = &rel.op else {
        return false;
    };
    let adds_up = |(col, it): &(Col, Accumulator)| combined(*col, *it, accumulators).is_some();
    !symbols.collated
        && rel.input().obstacle().is_none()
        && rel.input().with_part(source, Col(usize::MAX)).is_some()
        && accumulators.iter().all(adds_up)
}

fn by_part(rel: &Rel, source: SourceId, symbols: &mut Symbols) -> Option<Rel> {
    let mut groups = rel.op.clone();
    let Op::Accumulate {
        keys, accumulators, ..
    } = &mut groups
    else {
        return None;
    };
    if !can_divide(rel, source, symbols) {
        return None;
    }
    let part = match symbols.sources[source.0].table {
        Some(_) => symbols.new_column("range of rows", "BIGINT"),
        None => symbols.new_column("file", "VARCHAR"),
    };
    let partials = accumulators.iter();
    let partials = Vec::from_iter(partials.map(|(col, it)| (symbols.copy_column(*col), *it)));
    for ((_, whole), (col, partial)) in accumulators.iter_mut().zip(&partials) {
        *whole = combined(*col, *partial, &partials)?;
    }
    let partials = rel.input().with_part(source, part)?.under(Op::Accumulate {
        keys: [&keys[..], &[part]].concat(),
        accumulators: partials,
        form: GroupForm::Whole,
    });
    Some(partials.under(groups))
}

/// What combines the partial results of `accumulator`, which are in `col`.
fn combined(col: Col, accumulator: Accumulator, all: &[(Col, Accumulator)]) -> Option<Accumulator> {
    use Accumulator::*;
    Some(match accumulator {
        Rows | Count(_) | Sum(_) => Sum(col),
        ExactSum(_) | ExactDot(..) | Weighed { .. } | ExactTotal(_) => ExactTotal(col),
        Xor(_) => Xor(col),
        Bits { all, .. } => Bits { all, of: col },
        Extreme { greatest, .. } => Extreme { greatest, of: col },
        AtExtreme { greatest, by, .. } => AtExtreme {
            greatest,
            value: col,
            by: all
                .iter()
                .find(|it| it.1 == Extreme { greatest, of: by })?
                .0,
        },
        Product(_) | Divisions(_) | Spellings(_) => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{aggregate, scan, shape};
    use crate::optimize::accumulators::accumulated;

    #[test]
    fn only_what_adds_up_is_kept_for_each_part() {
        for (function, stages) in [("max", 2), ("product", 1)] {
            let symbols = &mut Symbols::default();
            let (t, [id, k]) = scan(symbols, "t");
            symbols.sources[0].parts = vec![PART.into()];
            let call = aggregate(symbols, function, id, "DOUBLE");
            let groups = accumulated(&t, &[k], &[call], symbols).unwrap();
            let rel = run(&groups, symbols);
            let found = rel.graph().iter().filter(|it| it.op.keeps_state()).count();
            assert_eq!(found, stages, "{}", shape(symbols, &rel));
        }
    }
}
