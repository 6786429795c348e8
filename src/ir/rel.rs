//! Relations: operators over their inputs. They never change, and one may be the input of
//! several, so a plan is a graph with no cycle. [`Rel::rewrite`] is how a pass walks it.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::sync::Arc;

use super::{Col, Columns, Expr, MatchKind, Obstacle, Op};

/// Cheap to clone. A clone is the same relation, and shares its state.
#[derive(Clone, Debug)]
pub struct Rel(Arc<Node>);

#[derive(Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Rel>,
    /// The columns it gives, a subset of those the operator offers. Never empty.
    pub columns: Vec<Col>,
    /// The columns of enclosing queries that it or any of its inputs reads.
    pub outer: Columns,
}

/// Tells one relation from every other, for as long as it lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RelId(usize);

/// How many rows a relation can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cardinality {
    ExactlyOne,
    AtMostOne,
    Any,
}

impl Deref for Rel {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

/// `columns` without repeats, in the order in which they first occur.
pub fn unique(columns: impl IntoIterator<Item = Col>) -> Vec<Col> {
    let mut seen = Columns::new();
    columns
        .into_iter()
        .filter(|col| seen.insert(*col))
        .collect()
}

impl Rel {
    /// `op` with every column that it offers.
    pub fn new(op: Op, inputs: Vec<Rel>) -> Self {
        let of = |inputs: &[Rel]| Vec::from_iter(inputs.iter().flat_map(|i| i.columns.clone()));
        let passed = match &op {
            Op::Match(kind, _) | Op::Lateral(Some(kind), _) => match kind {
                MatchKind::Left | MatchKind::Full | MatchKind::Asof { .. } => of(&inputs),
                MatchKind::Single(value) => [of(&inputs[..1]), vec![*value]].concat(),
                _ => of(&inputs[..1]),
            },
            Op::Union | Op::SetOperation { .. } => of(&inputs[..1]),
            Op::Aggregate { .. } | Op::Accumulate { .. } | Op::GroupingSets { .. } => {
                op.keys().to_vec()
            }
            _ => of(&inputs),
        };
        let columns = unique(passed.into_iter().chain(op.defines()));
        Self::giving(op, inputs, columns)
    }

    /// `op` with only `columns`.
    pub fn giving(op: Op, inputs: Vec<Rel>, columns: Vec<Col>) -> Self {
        let mut outer: Columns = op.reads().into_iter().collect();
        for col in inputs.iter().flat_map(|input| &input.columns) {
            outer.remove(col);
        }
        for (at, input) in inputs.iter().enumerate() {
            let is_lateral = at == 1 && matches!(op, Op::Lateral(..));
            let is_bound = |col: &&Col| is_lateral && inputs[0].columns.contains(col);
            outer.extend(input.outer.iter().filter(|col| !is_bound(col)));
        }
        Self(Arc::new(Node {
            op,
            inputs,
            columns,
            outer,
        }))
    }

    pub fn id(&self) -> RelId {
        RelId(Arc::as_ptr(&self.0) as usize)
    }

    /// Whether its tree has a filter.
    pub fn is_filtered(&self) -> bool {
        self.tree().iter().any(|it| matches!(it.op, Op::Filter(_)))
    }

    /// The input of an operator that has one, or the left input of a join.
    pub fn input(&self) -> &Rel {
        &self.inputs[0]
    }

    /// `op` over this relation.
    pub fn under(&self, op: Op) -> Self {
        Self::new(op, vec![self.clone()])
    }

    /// The same operator and columns over other inputs.
    pub fn over(&self, inputs: Vec<Rel>) -> Self {
        match inputs
            .iter()
            .map(Rel::id)
            .eq(self.inputs.iter().map(Rel::id))
        {
            true => self.clone(),
            false => Self::giving(self.op.clone(), inputs, self.columns.clone()),
        }
    }

    /// Adds computed columns.
    pub fn map(&self, computed: Vec<(Col, Expr)>) -> Self {
        if computed.is_empty() {
            return self.clone();
        }
        let mapped = self.under(Op::Map(computed.clone()));
        let Op::Map(earlier) = &self.op else {
            return mapped;
        };
        let below = &self.input().columns;
        let is_apart = |(col, expr): &(Col, Expr)| !below.contains(col) && expr.is_within(below);
        let both = [earlier.clone(), computed.clone()].concat();
        match computed.iter().all(is_apart) && !both.iter().any(|(_, expr)| expr.expands()) {
            true => Self::giving(Op::Map(both), self.inputs.clone(), mapped.columns.clone()),
            false => mapped,
        }
    }

    /// The column that already holds `expr`, if this has it or the last maps computed it.
    pub fn column_for(&self, expr: &Expr) -> Option<Col> {
        let found = expr.as_column().or_else(|| {
            let Op::Map(computed) = &self.op else {
                return None;
            };
            let is_repeatable = expr.volatile().is_none() && !expr.expands();
            let own = computed.iter().find(|(_, e)| e == expr && is_repeatable);
            own.map(|(col, _)| *col)
                .or_else(|| self.input().column_for(expr))
        });
        found.filter(|col| self.columns.contains(col))
    }

    /// Gives only the computed columns.
    pub fn project(&self, mut computed: Vec<(Col, Expr)>) -> Self {
        let columns = computed.iter().map(|(col, _)| *col).collect();
        computed.retain(|(col, expr)| expr.as_column() != Some(*col));
        Self::giving(Op::Map(computed), vec![self.clone()], columns)
    }

    /// Gives only `columns`, which it has.
    pub fn narrowed(&self, columns: &[Col]) -> Self {
        let columns = unique(columns.iter().copied());
        match self.op {
            _ if columns == self.columns => self.clone(),
            Op::Map(_) | Op::Filter(_) | Op::Join(_) | Op::Match(..) => {
                Self::giving(self.op.clone(), self.inputs.clone(), columns)
            }
            _ => Self::giving(Op::Map(vec![]), vec![self.clone()], columns),
        }
    }

    pub fn filter(&self, conditions: Vec<Expr>) -> Self {
        match conditions.is_empty() {
            true => self.clone(),
            false => self.under(Op::Filter(conditions)),
        }
    }

    pub fn join(&self, other: &Self, on: Vec<Expr>) -> Self {
        Self::new(Op::Join(on), vec![self.clone(), other.clone()])
    }

    pub fn matched(&self, kind: MatchKind, right: &Self, on: Vec<Expr>) -> Self {
        Self::new(Op::Match(kind, on), vec![self.clone(), right.clone()])
    }

    /// The distinct values of `keys`, and nothing else.
    pub fn distinct(&self, keys: &[Col]) -> Self {
        let keys = unique(keys.iter().copied());
        self.under(Op::Aggregate {
            keys,
            calls: vec![],
        })
    }

    pub fn subquery(&self, is_reused: bool) -> Self {
        self.under(Op::Subquery { is_reused })
    }

    /// Every relation in the graph, once, and each after its inputs.
    pub fn graph(&self) -> Vec<&Rel> {
        fn visit<'a>(rel: &'a Rel, seen: &mut HashSet<RelId>, found: &mut Vec<&'a Rel>) {
            if seen.insert(rel.id()) {
                rel.inputs
                    .iter()
                    .for_each(|input| visit(input, seen, found));
                found.push(rel);
            }
        }
        let mut found = vec![];
        visit(self, &mut HashSet::new(), &mut found);
        found
    }

    /// Replaces each relation of the graph, inputs first, by what `rule` makes of it. A
    /// replacement must give the same columns. What was shared stays shared.
    pub fn try_rewrite<E>(
        &self,
        mut rule: impl FnMut(&Rel) -> Result<Option<Rel>, E>,
    ) -> Result<Rel, E> {
        let mut done: HashMap<RelId, Rel> = HashMap::new();
        for old in self.graph() {
            let rel = old.over(old.inputs.iter().map(|i| done[&i.id()].clone()).collect());
            let new = rule(&rel)?.map(|new| new.narrowed(&old.columns));
            done.insert(old.id(), new.unwrap_or(rel));
        }
        Ok(done[&self.id()].clone())
    }

    /// [`Self::try_rewrite`] by a rule that cannot fail.
    pub fn rewrite(&self, mut rule: impl FnMut(&Rel) -> Option<Rel>) -> Rel {
        let Ok(rel) = self.try_rewrite(|rel| Ok::<_, std::convert::Infallible>(rule(rel)));
        rel
    }

    /// Its inputs, unless it keeps state and so is read from its table.
    pub fn streamed_inputs(&self) -> &[Rel] {
        if self.op.keeps_state() {
            &[]
        } else {
            &self.inputs
        }
    }

    /// This and what is below it, down to the sources and the operators that keep state.
    pub fn tree(&self) -> Vec<&Rel> {
        let mut nodes = vec![self];
        nodes.extend(self.streamed_inputs().iter().flat_map(Rel::tree));
        nodes
    }

    /// The operator under any maps and filters.
    pub fn core(&self) -> &Rel {
        match self.op {
            Op::Map(_) | Op::Filter(_) => self.input().core(),
            _ => self,
        }
    }

    /// The column of [`Self::core`] that `col` is a plain copy of.
    pub fn origin(&self, col: Col) -> Option<Col> {
        match &self.op {
            Op::Map(computed) => match computed.iter().find(|(defined, _)| *defined == col) {
                Some((_, expr)) => self.input().origin(expr.as_column()?),
                None => self.input().origin(col),
            },
            Op::Filter(_) => self.input().origin(col),
            _ => Some(col),
        }
    }

    /// What keeps [`Self::tree`] from being maintained: of several, the one that holds most often.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let obstacles = self.tree().into_iter().filter_map(|node| match &node.op {
            Op::Opaque { obstacle, .. } => Some(obstacle.clone()),
            op => op
                .expressions()
                .into_iter()
                .find_map(Expr::volatile)
                .map(Obstacle::volatile)
                .or_else(|| op.clock_obstacle()),
        });
        obstacles.min_by_key(|obstacle| (!obstacle.volatile, obstacle.pace))
    }

    pub fn reads_clock(&self) -> bool {
        self.tree().iter().any(|rel| rel.op.reads_clock())
    }

    /// For one row of the enclosing query, and whatever the keys of its sources.
    pub fn cardinality(&self) -> Cardinality {
        let below = || self.input().cardinality();
        match &self.op {
            Op::Unit(_) => Cardinality::ExactlyOne,
            Op::Aggregate { keys, .. } if keys.is_empty() => Cardinality::ExactlyOne,
            Op::Map(computed) if !computed.iter().any(|(_, expr)| expr.expands()) => below(),
            Op::Aggregate { .. } | Op::Window { .. } | Op::Subquery { .. } => below(),
            Op::Filter(_) => below().max(Cardinality::AtMostOne),
            Op::Join(_) => self
                .inputs
                .iter()
                .map(Rel::cardinality)
                .fold(Cardinality::AtMostOne, Ord::max),
            Op::Limit {
                keys,
                count,
                offset,
                ..
            } => match (below(), count, offset) {
                (Cardinality::ExactlyOne, None | Some(1..), 0) => Cardinality::ExactlyOne,
                (Cardinality::Any, Some(0 | 1), _) if keys.is_empty() => Cardinality::AtMostOne,
                (rows, ..) => rows.max(Cardinality::AtMostOne),
            },
            Op::Lateral(Some(kind), _) | Op::Match(kind, _) => match kind {
                MatchKind::Exists(_) | MatchKind::Single(_) | MatchKind::Any { .. } => below(),
                MatchKind::Semi | MatchKind::Anti => below().max(Cardinality::AtMostOne),
                _ => Cardinality::Any,
            },
            _ => Cardinality::Any,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::{equal, scan};
    use super::*;
    use crate::ir::Symbols;

    #[test]
    fn a_rewrite_visits_a_shared_relation_once_and_keeps_it_shared() {
        let (t, [_, k]) = scan(&mut Symbols::default(), "t");
        let mut rel = t.distinct(&[k]);
        for _ in 0..40 {
            rel = Rel::new(Op::Union, vec![rel.clone(), rel]);
        }
        let mut visits = 0;
        let new = rel.rewrite(|rel| {
            visits += 1;
            matches!(rel.op, Op::Scan { .. }).then(|| rel.filter(vec![equal(k, k)]))
        });
        assert_eq!((visits, new.graph().len()), (42, 43));
    }

    #[test]
    fn a_lateral_join_binds_the_columns_that_its_right_side_reads() {
        let symbols = &mut Symbols::default();
        let ((t, [_, k]), (u, [_, j])) = (scan(symbols, "t"), scan(symbols, "u"));
        let right = u.filter(vec![equal(j, k)]);
        assert_eq!(right.outer, [k].into());
        assert_eq!(t.join(&right, vec![]).outer, [k].into());
        assert!(
            Rel::new(Op::Lateral(None, vec![]), vec![t, right])
                .outer
                .is_empty()
        );
    }
}
