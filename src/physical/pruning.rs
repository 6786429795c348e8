//! Which rows of a plan's sources and stages can only reach one region of its result.

use std::collections::{BTreeMap, HashSet};

use super::{Plan, Stage};
use crate::ir::{Col, Expr, GroupForm, Kind, MatchKind, Op, Rel, RelId, SourceId};
use crate::sql::Condition;

/// Expressions that are defined by one another could double in length at each step.
const MAX_CHARS: usize = 1 << 20;

/// Outside the region, the plan gives the same rows without these. Each condition is true for the
/// rows that can be left out, and never fails. The stages without theirs are just what the sources
/// without theirs give.
#[derive(Default)]
pub struct Pruning<'a> {
    sources: BTreeMap<SourceId, Option<Condition>>,
    pub stages: Vec<(&'a Stage, Expr)>,
}

impl Pruning<'_> {
    pub fn of_source(&self, source: SourceId) -> Option<&Condition> {
        self.sources.get(&source)?.as_ref()
    }
}

impl Plan {
    /// None unless the whole condition can be moved down to the sources.
    pub fn pruning(&self, region: &Condition) -> Option<Pruning<'_>> {
        let output = |name: &String| {
            let at = self
                .columns
                .iter()
                .position(|it| it.name.eq_ignore_ascii_case(name))?;
            Some(Expr::from(self.outputs[at]))
        };
        let operands = region.columns().iter().map(output).collect::<Option<_>>()?;
        let test = Expr::term(Kind::Other, region.text().into(), operands);
        // The query may never get to a row on which it fails.
        let test = Expr::listed(Kind::Other, "TRY(", vec![test], ")");
        let mut pruning = Pruning::default();
        self.push(&self.root, Some(test), &mut pruning, &mut HashSet::new())?;
        Some(pruning)
    }

    /// With no `test`, all rows of `rel` are needed.
    fn push<'a>(
        &'a self,
        rel: &Rel,
        mut test: Option<Expr>,
        pruning: &mut Pruning<'a>,
        seen: &mut HashSet<(RelId, Option<String>)>,
    ) -> Option<()> {
        if !seen.insert((rel.id(), test.as_ref().map(Expr::to_string))) {
            return Some(());
        }
        if let Some(own) = &mut test {
            pruning
                .stages
                .extend(self.stage_of(rel).map(|stage| (stage, own.clone())));
            *own = self.below(rel, own)?;
        }
        for source in rel.op.sources() {
            let named = test.as_ref().map(|test| named(&rel.op, test));
            // Every read of a source must leave out the same rows.
            (*pruning.sources.entry(*source).or_insert(named.clone()) == named).then_some(())?;
        }
        let is_union = matches!(rel.op, Op::Union);
        let reads = |input: &Rel| test.iter().any(|it| it.is_within(&input.columns));
        let first = rel.inputs.iter().position(reads);
        for (at, input) in rel.inputs.iter().enumerate() {
            self.push(
                input,
                test.clone().filter(|_| is_union || first == Some(at)),
                pruning,
                seen,
            )?;
        }
        Some(())
    }

    /// `test` on what the operator of `rel` reads, if filtering that gives the same rows.
    fn below(&self, rel: &Rel, test: &Expr) -> Option<Expr> {
        let test = match &rel.op {
            Op::Map(computed) => {
                let definition = |col: Col| computed.iter().find(|it| it.0 == col);
                test.replaced(&mut |it| Some(definition(it.as_column()?)?.1.clone()))
            }
            _ => test.clone(),
        };
        let is_in = |input: &Rel| test.is_within(&input.columns);
        let commutes = match &rel.op {
            Op::Scan { .. } | Op::Union => true,
            Op::Join(_) => rel.inputs.iter().any(is_in),
            Op::Map(_) | Op::Filter(_) | Op::Expand { .. } | Op::Materialize => is_in(rel.input()),
            Op::Match(kind, _) => *kind != MatchKind::Full && is_in(rel.input()),
            Op::Accumulate {
                form: GroupForm::Sets { .. },
                ..
            } => false,
            // A test may tell apart values that fall into one group.
            Op::Accumulate { keys, .. } | Op::Aggregate { keys, .. } | Op::Window { keys, .. } => {
                test.is_within(keys) && !test.columns().any(|col| self.symbols.has_spellings(col))
            }
            _ => false,
        };
        let is_steady = test.volatile().is_none() && !test.reads_clock() && !test.expands();
        let is_usable = test.has_columns() && test.to_string().len() < MAX_CHARS;
        (commutes && is_steady && is_usable && !self.symbols.collated).then_some(test)
    }
}

/// `test` on the columns of a scan, under their names in its source.
fn named(scan: &Op, test: &Expr) -> Condition {
    let Op::Scan { names, .. } = scan else {
        unreachable!("no test passes another operator that reads a source")
    };
    let marker = |col| {
        Some(Expr::constant(Condition::marker(
            &names.iter().find(|it| it.0 == col)?.1,
        )))
    };
    Condition::parse(&test.replaced(&mut |it| marker(it.as_column()?)).to_string())
}
