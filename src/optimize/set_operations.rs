//! `INTERSECT` and `EXCEPT` become a count of each row on each side.

use crate::error::Result;
use crate::ir::{AggregateCall, Expr, Kind, Op, Rel, Symbols, formula};

pub fn run(root: &Rel, symbols: &mut Symbols) -> Result<Rel> {
    Ok(root.rewrite(|rel| {
        let Op::SetOperation {
            intersects,
            keeps_duplicates,
        } = rel.op
        else {
            return None;
        };
        let is_left = symbols.new_column("left side", "BOOLEAN");
        let tags = [Expr::constant("true"), Expr::null("BOOLEAN")];
        let tagged = rel
            .inputs
            .iter()
            .zip(tags)
            .map(|(side, tag)| side.map(vec![(is_left, tag)]));
        let [rows, lefts] = ["rows", "lefts"].map(|label| symbols.new_column(label, "BIGINT"));
        let counts = Rel::new(Op::Union, tagged.collect()).under(Op::Aggregate {
            keys: rel.columns.clone(),
            calls: vec![
                AggregateCall::count(rows, None),
                AggregateCall::count(lefts, Some(is_left)),
            ],
        });
        let copies = match (intersects, keeps_duplicates) {
            (true, _) => formula!("least({lefts}, {rows} - {lefts})", lefts, rows),
            (false, true) => formula!("2 * {lefts} - {rows}", lefts, rows),
            (false, false) => formula!("{lefts} = {rows}", lefts, rows).cast("BIGINT"),
        };
        let mut kept = counts.filter(vec![formula!("{copies} > 0", copies)]);
        if keeps_duplicates {
            let repeat = Expr::listed(
                Kind::Unnest,
                qualified!("unnest(range("),
                vec![copies],
                "))",
            );
            symbols.define(&mut kept, repeat, "BIGINT");
        }
        Some(kept)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{scan, shape};

    #[test]
    fn only_except_all_repeats_its_rows() {
        let symbols = &mut Symbols::default();
        let (t, _) = scan(symbols, "t");
        let counted = "Filter(Aggregate(Union(Map(t), Map(t))))";
        for (keeps_duplicates, expected) in
            [(false, counted.into()), (true, format!("Map({counted})"))]
        {
            let op = Op::SetOperation {
                intersects: false,
                keeps_duplicates,
            };
            let rel = run(&Rel::new(op, vec![t.clone(), t.clone()]), symbols).unwrap();
            assert_eq!((shape(symbols, &rel), &rel.columns), (expected, &t.columns));
        }
    }
}
