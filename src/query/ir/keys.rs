//! Which columns the sources' keys make unique.

use std::collections::{BTreeSet, HashMap};

use super::{Col, Condition, Graph, MatchKind, Op, Operator, Rel};

type Columns = BTreeSet<Col>;

impl Graph {
    /// A minimal set of `candidates` that is unique in `rel`, preferring early ones.
    pub fn infer_key(&self, rel: &Rel, candidates: &[Col]) -> Option<Vec<Col>> {
        let mut key: Columns = candidates.iter().copied().collect();
        if !self.is_unique(rel, &key) {
            return None;
        }
        for col in candidates.iter().rev() {
            key.remove(col);
            if !self.is_unique(rel, &key) {
                key.insert(*col);
            }
        }
        Some(
            candidates
                .iter()
                .copied()
                .filter(|col| key.contains(col))
                .collect(),
        )
    }

    /// Whether no two rows of `rel` can agree on `known`.
    pub fn is_unique(&self, rel: &Rel, known: &Columns) -> bool {
        Proof::new(self).is_unique(rel, known)
    }

    /// Whether `known` leads through `conditions` to a single row of each input.
    pub fn is_unique_join(
        &self,
        inputs: &[Rel],
        conditions: &[Condition],
        known: &Columns,
    ) -> bool {
        Proof::new(self).is_unique_join(inputs, conditions, known)
    }

    /// The pairs of columns that `conditions` make equal, and that are alike.
    pub fn equal_columns(&self, conditions: &[Condition]) -> Vec<(Col, Col)> {
        let pairs = conditions.iter().filter_map(|condition| {
            let comparison = condition.comparison.as_ref()?;
            let (a, b) = (comparison.left.as_column()?, comparison.right.as_column()?);
            condition.equality(&[a], &[b]).map(|_| (a, b))
        });
        pairs.filter(|(a, b)| self.is_alike(*a, *b)).collect()
    }

    /// Whether a value of one equals at most one value of the other. A cast or a collation would
    /// break that.
    fn is_alike(&self, a: Col, b: Col) -> bool {
        let is_small_integer =
            |col| self.column(col).is_integer() && !self.ty(col).contains("HUGE");
        (self.ty(a) == self.ty(b) && !self.may_collate(a))
            || (is_small_integer(a) && is_small_integer(b))
    }

    pub fn add_equal_columns(&self, conditions: &[Condition], known: &mut Columns) {
        let pairs = self.equal_columns(conditions);
        while let Some((a, b)) = pairs
            .iter()
            .find(|(a, b)| known.contains(a) != known.contains(b))
        {
            known.extend([a, b]);
        }
    }
}

/// One search for a key. It remembers its answers, or stages that each read the one before them
/// twice would take exponential time.
struct Proof<'a> {
    graph: &'a Graph,
    answers: HashMap<(*const Rel, Columns), bool>,
}

impl<'a> Proof<'a> {
    fn new(graph: &'a Graph) -> Self {
        Self {
            graph,
            answers: HashMap::new(),
        }
    }

    fn is_unique(&mut self, rel: &Rel, known: &Columns) -> bool {
        let question = (std::ptr::from_ref(rel), known.clone());
        if let Some(answer) = self.answers.get(&question) {
            return *answer;
        }
        let answer = self.derive(rel, known);
        self.answers.insert(question, answer);
        answer
    }

    fn derive(&mut self, rel: &Rel, known: &Columns) -> bool {
        match &rel.op {
            Op::Unit => true,
            Op::Opaque { .. } | Op::Expand { .. } | Op::Union { .. } => false,
            Op::Scan { source, names } => {
                let key = &self.graph.sources[source.0].key;
                let is_known = |part: &String| {
                    names
                        .iter()
                        .any(|(col, name)| name == part && known.contains(col))
                };
                !key.is_empty() && key.iter().all(is_known)
            }
            Op::Stored { stage, origins } => {
                let stage = &self.graph.stages[stage.0];
                let own = origins.iter().filter(|(col, _)| known.contains(col));
                let known: Columns = own.map(|(_, origin)| *origin).collect();
                match &stage.operator {
                    Operator::Accumulate { keys, .. } | Operator::Regroup { keys, .. } => {
                        keys.iter().all(|key| known.contains(key))
                    }
                    Operator::Top { limit: 0 | 1, .. } => true,
                    _ => self.is_unique(&stage.input, &known),
                }
            }
            Op::Filter { input, .. } => self.is_unique(input, known),
            Op::Map { input, computed } => {
                let copied = computed
                    .iter()
                    .filter(|(col, _)| known.contains(col))
                    .filter_map(|(_, e)| e.as_column());
                let passed = input
                    .columns
                    .iter()
                    .copied()
                    .filter(|col| known.contains(col));
                !computed.iter().any(|(_, expr)| expr.expands)
                    && self.is_unique(input, &copied.chain(passed).collect())
            }
            Op::Join { inputs, conditions } => self.is_unique_join(inputs, conditions, known),
            Op::Match {
                kind: MatchKind::Full,
                ..
            } => false,
            Op::Match {
                kind,
                left,
                right,
                conditions,
            } => {
                self.is_unique(left, known)
                    && (*kind != MatchKind::Left || {
                        let mut known = known.iter().chain(&left.columns).copied().collect();
                        self.graph.add_equal_columns(conditions, &mut known);
                        self.is_unique(right, &known)
                    })
            }
        }
    }

    fn is_unique_join(
        &mut self,
        inputs: &[Rel],
        conditions: &[Condition],
        known: &Columns,
    ) -> bool {
        let (mut known, mut open): (Columns, Vec<&Rel>) = (known.clone(), inputs.iter().collect());
        loop {
            self.graph.add_equal_columns(conditions, &mut known);
            let Some(at) = open.iter().position(|input| self.is_unique(input, &known)) else {
                return open.is_empty();
            };
            known.extend(&open.remove(at).columns);
        }
    }
}
