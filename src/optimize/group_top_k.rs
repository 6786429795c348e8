//! Tells a window when its readers want only the first ranks of each partition, as under
//! `QUALIFY row_number() OVER (…) = 1`. It then leaves out the other rows.

use std::collections::HashMap;

use crate::ir::{Col, Op, Rel, unique};

pub fn run(root: &Rel) -> Rel {
    let readers = root
        .graph()
        .into_iter()
        .filter(|it| it.core().id() == it.id());
    let mut lowest = HashMap::<Col, Option<i64>>::new();
    for read in readers.flat_map(|rel| &rel.inputs).chain([root]) {
        let Op::Window { calls, .. } = &read.core().op else {
            continue;
        };
        let bounds = Vec::from_iter(read.rank_bounds().into_iter().flatten());
        for (col, _) in calls.iter().filter(|(_, call)| call.is_rank()) {
            let own = bounds.iter().filter(|it| it.rank == *col);
            let own = own.map(|it| it.last).min();
            let known = lowest.entry(*col).or_insert(own);
            *known = known.zip(own).map(|(a, b)| a.max(b));
        }
    }
    root.rewrite(|rel| {
        let mut op = rel.op.clone();
        let Op::Window { calls, .. } = &mut op else {
            return None;
        };
        for (col, call) in calls.iter_mut() {
            call.last_rank = lowest.get(col).copied().flatten();
        }
        calls.iter().find_map(|(_, call)| call.last_rank)?;
        // Kept rows are ranked again beside new ones, so they need what they are ordered by.
        let columns = unique(rel.columns.iter().chain(&rel.input().columns).copied());
        Some(Rel::giving(op, rel.inputs.clone(), columns))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{ascending, scan};
    use crate::ir::{Comparison, Expr, Frame, Symbols, WindowCall};

    /// The last rank that a window keeps for readers with these conditions on it.
    fn last_rank(readers: &[(Comparison, i64)]) -> Option<i64> {
        let symbols = &mut Symbols::default();
        let ((t, [id, k]), place) = (scan(symbols, "t"), symbols.new_column("place", "BIGINT"));
        let call = WindowCall::new("rank", vec![], &ascending(id), Frame::default());
        let window = t.under(Op::Window {
            keys: vec![k],
            calls: vec![(place, call)],
        });
        let reader = |(how, n): &(Comparison, i64)| {
            window.filter(vec![Expr::compare(place.into(), *how, Expr::integer(*n))])
        };
        let root = run(&Rel::new(Op::Union, readers.iter().map(reader).collect()));
        match &root.input().core().op {
            Op::Window { calls, .. } => calls[0].1.last_rank,
            op => panic!("{op:?} is no window"),
        }
    }

    #[test]
    fn a_window_keeps_what_any_reader_wants() {
        use Comparison::*;
        assert_eq!(last_rank(&[(Less, 4)]), Some(3));
        assert_eq!(last_rank(&[(Equal, 2), (LessOrEqual, 5)]), Some(5));
        assert_eq!(last_rank(&[(Equal, 1), (Greater, 1)]), None);
    }
}
