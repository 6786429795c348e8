//! Aggregates one input of a join before it is joined, where that makes it far smaller. A change
//! to the other inputs then meets partial aggregates in place of rows.
//!
//! Each partial aggregate stands for `n` rows that agree on all that is read above it, except what is only
//! summed or counted, alone or times a column of another input.

use super::sizes::{GroupSize, Sizes};
use crate::ir::{Accumulator, Col, Columns, Expr, GroupForm, Kind, Op, Rel, Symbols, formula};

/// How many rows a partial aggregate must stand for.
const WORTH_KEEPING: u64 = 8;

pub fn run(root: &Rel, symbols: &mut Symbols, sizes: &mut Sizes) -> Rel {
    root.rewrite(|rel| {
        let (input, join) = (rel.inputs.first()?, rel.inputs.first()?.core());
        let (Op::Accumulate { accumulators, .. }, Op::Join(_)) = (&rel.op, &join.op) else {
            return None;
        };
        let expands = |rel: &&Rel| rel.op.expressions().into_iter().any(Expr::expands);
        if input.obstacle().is_some()
            || input.tree().iter().any(expands)
            || !accumulators.iter().all(|(_, it)| can_weigh(*it))
        {
            return None;
        }
        (0..join.inputs.len()).find_map(|at| {
            let side = Side { groups: rel, at };
            let keys = side.keys(symbols);
            let is_plain =
                |key: &Col| !symbols.has_spellings(*key) && symbols.is_plainly_ordered(*key);
            let is_worth = !keys.is_empty()
                && side.meets_whole_sources()
                && keys.iter().all(is_plain)
                && !symbols.is_unique(side.rel(), &keys.iter().copied().collect())
                && sizes.has_groups(side.rel(), &keys, GroupSize::AtLeast(WORTH_KEEPING));
            is_worth.then(|| side.partially_aggregated(keys, symbols))
        })
    })
}

fn can_weigh(accumulator: Accumulator) -> bool {
    use Accumulator::*;
    match accumulator {
        Rows | Count(_) | Sum(_) | ExactSum(_) | ExactDot(..) => true,
        Bits { .. } | Extreme { .. } | AtExtreme { .. } => true,
        Weighed { .. } | ExactTotal(_) | Xor(_) | Product(_) | Divisions(_) | Spellings(_) => false,
    }
}

/// One input of the join below `groups`.
struct Side<'a> {
    groups: &'a Rel,
    at: usize,
}

impl Side<'_> {
    fn rel(&self) -> &Rel {
        &self.groups.input().core().inputs[self.at]
    }

    /// A filter among the other inputs spares most of this one's changes any work, and a stage
    /// among them tends to change with it.
    fn meets_whole_sources(&self) -> bool {
        let inputs = self.groups.input().core().inputs.iter().enumerate();
        let mut others = inputs
            .filter(|(at, _)| *at != self.at)
            .flat_map(|(_, it)| it.tree());
        others.all(|rel| !rel.op.keeps_state() && !matches!(rel.op, Op::Filter(_)))
    }

    fn accumulators(&self) -> &[(Col, Accumulator)] {
        match &self.groups.op {
            Op::Accumulate { accumulators, .. } => accumulators,
            op => unreachable!("{op:?} has no accumulators"),
        }
    }

    /// What a count or sum takes as a column of this side, times any that does not depend on it.
    fn factors(&self, accumulator: Accumulator, symbols: &Symbols) -> Option<(Col, Option<Col>)> {
        let (Accumulator::Count(x) | Accumulator::Sum(x)) = accumulator else {
            return None;
        };
        let input = self.groups.input();
        let own = |col| {
            let origin = definition(input, col).as_column();
            origin.filter(|col| self.rel().columns.contains(col))
        };
        if let Some(own) = own(x) {
            return Some((own, None));
        }
        let product = definition(input, x);
        let (Some(Kind::Product), [a, b]) = (product.kind(), product.operands()) else {
            return None;
        };
        let (a, b) = (a.as_column()?, b.as_column()?);
        let scale = |col| {
            let sum = symbols.exact_sum_type(col);
            sum.map(|_| symbols.column(col).decimal_scale().unwrap_or(0))
        };
        let is_exact = scale(x)? == scale(a)? + scale(b)?;
        [(a, b), (b, a)].into_iter().find_map(|(near, far)| {
            let read = below(input, [far].into());
            let is_apart = !self.rel().columns.iter().any(|col| read.contains(col));
            (is_exact && is_apart).then_some((own(near)?, Some(far)))
        })
    }

    /// The columns that must be there as they are, for the groups.
    fn wanted(&self, symbols: &Symbols) -> Columns {
        let mut wanted = Columns::from_iter(self.groups.op.keys().iter().copied());
        for (_, accumulator) in self.accumulators() {
            match self.factors(*accumulator, symbols) {
                Some((_, other)) => wanted.extend(other),
                None => wanted.extend(accumulator.over_rows().columns()),
            }
        }
        wanted
    }

    fn keys(&self, symbols: &Symbols) -> Vec<Col> {
        let input = self.groups.input();
        let mut read = below(input, self.wanted(symbols));
        read.extend(tested(input));
        let own = self.rel().columns.iter().copied();
        own.filter(|col| read.contains(col)).collect()
    }

    fn partially_aggregated(&self, keys: Vec<Col>, symbols: &mut Symbols) -> Rel {
        let n = symbols.new_column("rows", "BIGINT");
        let mut partials = vec![(n, Accumulator::Rows)];
        let mut partial = |accumulator: Accumulator, ty: &str, symbols: &mut Symbols| {
            let known = partials.iter().find(|(_, known)| *known == accumulator);
            known.map(|(col, _)| *col).unwrap_or_else(|| {
                let col = symbols.column_like(&accumulator.described(), ty);
                partials.push((col, accumulator));
                col
            })
        };
        let mut terms = vec![];
        let mut weighed = vec![];
        for (col, accumulator) in self.accumulators() {
            let ty = symbols.ty(*col).to_string();
            let if_there =
                |x: Col, n: Col| formula!("CASE WHEN {x} IS NOT NULL THEN {n} END", x, n);
            let term = match (*accumulator, self.factors(*accumulator, symbols)) {
                (Accumulator::Rows, _) => n.into(),
                (Accumulator::Count(x), None) => if_there(x, n),
                (Accumulator::Count(_), Some((own, other))) => {
                    let count = partial(Accumulator::Count(own), &ty, symbols);
                    other.map_or(count.into(), |other| if_there(other, count))
                }
                (Accumulator::Sum(x), None) => times(x, n, &ty, symbols),
                (Accumulator::Sum(_), Some((own, other))) => {
                    let sum_type = symbols.exact_sum_type(own).expect("it is summed exactly");
                    let sum = partial(Accumulator::Sum(own), &sum_type, symbols);
                    other.map_or(sum.into(), |other| times(sum, other, &ty, symbols))
                }
                (Accumulator::ExactSum(x), _) => {
                    weighed.push((*col, Accumulator::Weighed { x, y: None, n }));
                    continue;
                }
                (Accumulator::ExactDot(x, y), _) => {
                    weighed.push((*col, Accumulator::Weighed { x, y: Some(y), n }));
                    continue;
                }
                // Repeats make no difference to the rest.
                (other, _) => {
                    weighed.push((*col, other));
                    continue;
                }
            };
            let summed = term.as_column().unwrap_or_else(|| {
                let summed = symbols.column_like(&term, &ty);
                terms.push((summed, term));
                summed
            });
            weighed.push((*col, Accumulator::Sum(summed)));
        }
        let partials = self.rel().under(Op::Accumulate {
            keys,
            accumulators: partials,
            form: GroupForm::Partial,
        });
        let rows = self.rebuilt(self.groups.input(), &partials).map(terms);
        let mut groups = self.groups.op.clone();
        if let Op::Accumulate { accumulators, .. } = &mut groups {
            *accumulators = weighed;
        }
        rows.under(groups)
    }

    /// `rel` over `partials`, with every column that can still be had.
    fn rebuilt(&self, rel: &Rel, partials: &Rel) -> Rel {
        match &rel.op {
            Op::Join(_) => {
                let mut inputs = rel.inputs.clone();
                inputs[self.at] = partials.clone();
                Rel::new(rel.op.clone(), inputs)
            }
            Op::Map(computed) => {
                let input = self.rebuilt(rel.input(), partials);
                let can_be_had = |(_, expr): &&(Col, Expr)| expr.is_within(&input.columns);
                input.map(computed.iter().filter(can_be_had).cloned().collect())
            }
            op => self.rebuilt(rel.input(), partials).under(op.clone()),
        }
    }
}

/// `a * b` in the type `ty` of an exact sum.
fn times(a: Col, b: Col, ty: &str, symbols: &Symbols) -> Expr {
    let [a, b] = [a, b].map(|col| match symbols.column(col).decimal_scale() {
        _ if ty == "HUGEINT" => Expr::from(col).cast(ty),
        scale => Expr::from(col).cast(&format!("DECIMAL(38,{})", scale.unwrap_or(0))),
    });
    formula!("{a} * {b}", a, b)
}

/// What the maps and filters of `rel` compute `col` from, past any plain copies.
fn definition(rel: &Rel, col: Col) -> Expr {
    match &rel.op {
        Op::Map(computed) => match computed.iter().find(|(defined, _)| *defined == col) {
            Some((_, Expr::Column(copied))) => definition(rel.input(), *copied),
            Some((_, expr)) => expr.clone(),
            None => definition(rel.input(), col),
        },
        Op::Filter(_) => definition(rel.input(), col),
        _ => col.into(),
    }
}

/// The columns of the core of `rel` that `wanted` are computed from.
fn below(rel: &Rel, mut wanted: Columns) -> Columns {
    if let Op::Map(computed) = &rel.op {
        let own = Vec::from_iter(computed.iter().filter(|(col, _)| wanted.remove(col)));
        wanted.extend(own.into_iter().flat_map(|(_, expr)| expr.columns()));
    }
    match rel.op {
        Op::Map(_) | Op::Filter(_) => below(rel.input(), wanted),
        _ => wanted,
    }
}

/// The columns of the join in `rel` that it and the filters above it test.
fn tested(rel: &Rel) -> Columns {
    let own = rel.op.reads().into_iter().collect();
    match rel.op {
        Op::Map(_) => tested(rel.input()),
        Op::Filter(_) => &below(rel.input(), own) | &tested(rel.input()),
        _ => own,
    }
}

#[cfg(test)]
mod tests {
    use super::super::accumulators::accumulated;
    use super::*;
    use crate::ir::fixture::{aggregate, equal, scan};

    /// The keys of the partial aggregates of `t` under `sum(t.id how u.k)` of `t JOIN u ON t.k = u.id`.
    fn keys(kind: Kind, how: &str) -> Option<Vec<String>> {
        let symbols = &mut Symbols::default();
        let ((t, [amount, k]), (u, [id, price])) = (scan(symbols, "t"), scan(symbols, "u"));
        let mut rows = t.join(&u, vec![equal(k, id)]);
        let text = ["(", how, ")"].map(String::from).into();
        let value = Expr::term(kind, text, vec![amount.into(), price.into()]);
        let value = symbols.define(&mut rows, value, "INTEGER");
        let sum = aggregate(symbols, "sum", value, "HUGEINT");
        let groups = accumulated(&rows, &[price], &[sum], symbols).unwrap();
        let rel = run(&groups, symbols, &mut Sizes::new(&[true]));
        let is_partial = |rel: &&Rel| {
            matches!(
                rel.op,
                Op::Accumulate {
                    form: GroupForm::Partial,
                    ..
                }
            )
        };
        let keys = rel.graph().into_iter().find(is_partial)?.op.keys();
        Some(keys.iter().map(|key| symbols.label(*key).into()).collect())
    }

    #[test]
    fn a_factor_is_summed_first_and_any_other_operand_must_be_kept() {
        assert_eq!(keys(Kind::Product, " * ").unwrap(), ["k"]);
        assert_eq!(keys(Kind::Other, " + "), None, "with its id, t is unique");
    }
}
