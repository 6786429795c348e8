//! Drops the columns and stages that the result does not need, so that they are neither read
//! nor stored, and a change to them goes no further.

use std::collections::{BTreeMap, BTreeSet};

use super::{Col, Graph, MatchKind, Op, Operator, Rel, Resume, Stage, StageId};

type Columns = BTreeSet<Col>;
/// The columns that are read from each stage.
type Demand = BTreeMap<StageId, Columns>;

impl Graph {
    pub fn prune(&mut self, root: &mut Rel) {
        let mut demand = Demand::new();
        root.prune(&root.columns.iter().copied().collect(), &mut demand);
        let mut kept = vec![];
        for (at, mut stage) in std::mem::take(&mut self.stages)
            .into_iter()
            .enumerate()
            .rev()
        {
            if let Some(wanted) = demand.get(&StageId(at)).cloned() {
                stage.prune(wanted, &mut demand);
                kept.push(stage);
            }
        }
        kept.reverse();
        let survivors: Vec<StageId> = demand.into_keys().collect();
        for tree in kept.iter_mut().map(|stage| &mut stage.input).chain([root]) {
            tree.renumber(&survivors);
        }
        self.stages = kept;
    }
}

impl Stage {
    fn prune(&mut self, mut wanted: Columns, demand: &mut Demand) {
        wanted.extend(self.operator.keys());
        let mut needed = wanted.clone();
        match &mut self.operator {
            Operator::Keep => {}
            Operator::Accumulate { accumulators, .. } => {
                wanted.extend(accumulators.iter().map(|(col, _)| *col));
                needed.extend(
                    accumulators
                        .iter()
                        .flat_map(|(_, accumulator)| accumulator.reads()),
                );
            }
            Operator::Regroup { calls, .. } => {
                calls.retain(|(col, _)| wanted.contains(col));
                needed.extend(calls.iter().flat_map(|(_, call)| call.columns.clone()));
            }
            Operator::Window { calls, .. } => {
                let mut used = wanted.clone();
                for (col, call) in calls.iter() {
                    if let (true, Some(Resume::TimedFold(time))) =
                        (wanted.contains(col), call.resume)
                    {
                        used.insert(time);
                    }
                }
                calls.retain(|(col, _)| used.contains(col));
                needed.extend(calls.iter().flat_map(|(_, call)| call.reads()));
            }
            Operator::Top { order, .. } => {
                wanted.extend(order.iter().map(|term| term.col));
                needed = wanted.clone();
            }
        }
        self.columns.retain(|col| wanted.contains(col));
        self.input.prune(&needed, demand);
    }
}

impl Rel {
    /// Narrows this tree to the `wanted` columns that it has, or to one if it has none of them.
    fn prune(&mut self, wanted: &Columns, demand: &mut Demand) {
        let fallback = self.columns[0];
        self.columns.retain(|col| wanted.contains(col));
        if self.columns.is_empty() {
            self.columns.push(fallback);
        }
        let mut needed: Columns = self.columns.iter().copied().collect();
        match &mut self.op {
            Op::Scan { names, .. } => names.retain(|(col, _)| needed.contains(col)),
            Op::Stored { stage, origins } => {
                origins.retain(|(col, _)| needed.contains(col));
                demand
                    .entry(*stage)
                    .or_default()
                    .extend(origins.iter().map(|(_, origin)| *origin));
            }
            Op::Map { computed, .. } => {
                computed.retain(|(col, expr)| expr.expands || needed.contains(col));
                needed.retain(|col| !computed.iter().any(|(defined, _)| defined == col));
            }
            Op::Match {
                kind: MatchKind::Single { value, .. },
                ..
            } => drop(needed.insert(*value)),
            _ => {}
        }
        needed.extend(self.expressions().iter().flat_map(|expr| &expr.columns));
        self.inputs_mut()
            .into_iter()
            .for_each(|input| input.prune(&needed, demand));
    }

    fn renumber(&mut self, survivors: &[StageId]) {
        if let Op::Stored { stage, .. } = &mut self.op {
            stage.0 = survivors.partition_point(|survivor| survivor < stage);
        }
        self.inputs_mut()
            .into_iter()
            .for_each(|input| input.renumber(survivors));
    }

    fn inputs_mut(&mut self) -> Vec<&mut Rel> {
        match &mut self.op {
            Op::Scan { .. } | Op::Stored { .. } | Op::Unit | Op::Opaque { .. } => vec![],
            Op::Map { input, .. } | Op::Expand { input, .. } | Op::Filter { input, .. } => {
                vec![input]
            }
            Op::Join { inputs, .. } | Op::Union { inputs } => inputs.iter_mut().collect(),
            Op::Match { left, right, .. } => vec![left, right],
        }
    }
}
