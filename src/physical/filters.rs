//! Which rows of a source can matter to a plan, by the filters above its scans.

use super::Plan;
use crate::ir::{Expr, MatchKind, Op, Rel, SourceId};
use crate::sql::{all, any};

/// Expressions that are defined by one another could double in length at each step.
const MAX_CHARS: usize = 2000;

impl Plan {
    /// A condition that holds for every row of the source `relation` that the plan may use, and never fails.
    /// `spell` gives the SQL for each column that it may read. None if it would hold for all rows.
    pub fn filter_on(
        &self,
        relation: &str,
        spell: &dyn Fn(&str) -> Option<String>,
        may_read_clock: bool,
    ) -> Option<String> {
        let (mut scans, mut cases) = (vec![], vec![]);
        let inputs = self.stages.iter().map(|stage| stage.rel.input());
        // A query may name one source in two ways.
        let is_it = |id: &SourceId| self.symbols.sources[id.0].relation == relation;
        for tree in inputs.chain([&self.root]) {
            find_scans(tree, &is_it, vec![], &mut scans);
        }
        for (scan, conditions) in scans {
            let Op::Scan { names, .. } = &scan.op else {
                return None;
            };
            let sql = |col| spell(&names.iter().find(|it| it.0 == col)?.1);
            let usable = conditions.iter().filter(|it| {
                it.has_columns()
                    && it.columns().all(|col| sql(col).is_some())
                    && (may_read_clock || !it.reads_clock())
            });
            let tests = Vec::from_iter(usable.map(|condition| {
                let spelt = condition.replaced(&mut |it| sql(it.as_column()?).map(Expr::constant));
                format!("TRY({spelt} IS TRUE) IS NOT FALSE")
            }));
            cases.push((!tests.is_empty()).then(|| all(tests))?);
        }
        cases.dedup();
        (!cases.is_empty() && !self.symbols.collated).then(|| any(cases))
    }
}

/// Lists each read of a source in the tree of `rel`, with the conditions that its rows meet later.
fn find_scans<'a>(
    rel: &'a Rel,
    is_it: &dyn Fn(&SourceId) -> bool,
    mut above: Vec<Expr>,
    scans: &mut Vec<(&'a Rel, Vec<Expr>)>,
) {
    match &rel.op {
        op if op.sources().iter().any(is_it) => return scans.push((rel, above)),
        Op::Filter(conditions) => above.extend(conditions.iter().cloned()),
        Op::Map(computed) => {
            let definition = |col| computed.iter().find(|it| it.0 == col);
            for condition in &mut above {
                *condition =
                    condition.replaced(&mut |it| Some(definition(it.as_column()?)?.1.clone()));
            }
        }
        _ => {}
    }
    above.retain(|it| it.volatile().is_none() && !it.expands() && it.to_string().len() < MAX_CHARS);
    for (at, input) in rel.streamed_inputs().iter().enumerate() {
        let mut own = above.clone();
        // A row that an outer join loses would come back with NULLs.
        let is_kept = !matches!(&rel.op, Op::Match(kind, _) if at > 0 || *kind == MatchKind::Full);
        own.retain(|it| is_kept && it.is_within(&input.columns));
        find_scans(input, is_it, own, scans);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{equal, scan};
    use crate::ir::{Comparison, Symbols};
    use crate::physical::tests::planned;

    #[test]
    fn a_filter_holds_only_for_rows_that_can_have_no_other_effect() {
        let symbols = &mut Symbols::default();
        let ((t, [id, k]), (u, [other, _])) = (scan(symbols, "t"), scan(symbols, "u"));
        let test = vec![Expr::compare(
            k.into(),
            Comparison::NotDistinct,
            Expr::integer(1),
        )];
        let on = || vec![equal(id, other)];
        for (rel, is_filtered) in [
            (u.join(&t, on()).filter(test.clone()), true),
            (
                u.matched(MatchKind::Left, &t.filter(test.clone()), on()),
                true,
            ),
            (
                u.matched(MatchKind::Left, &t, on()).filter(test.clone()),
                false,
            ),
            (Rel::new(Op::Union, vec![t.filter(test), t]), false),
        ] {
            let plan = planned(symbols, &rel, &[id]);
            let filter = plan.filter_on(
                &symbols.sources[0].relation,
                &|name| Some(name.into()),
                false,
            );
            assert_eq!(filter.is_some(), is_filtered);
        }
    }
}
