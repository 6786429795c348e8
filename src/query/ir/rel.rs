//! Stateless relational operators. A tree of them keeps nothing between runs.

use super::{Col, Condition, Expr, SourceId, StageId};

#[derive(Clone, Debug)]
pub struct Rel {
    pub op: Op,
    /// The columns it gives, a subset of those the operator offers. Never empty.
    pub columns: Vec<Col>,
}

#[derive(Clone, Debug)]
pub enum Op {
    /// Reads a source; each column comes with its name there.
    Scan {
        source: SourceId,
        names: Vec<(Col, String)>,
    },
    /// Reads a stage; each column comes with the stage's own.
    Stored {
        stage: StageId,
        origins: Vec<(Col, Col)>,
    },
    /// The single row of a `SELECT` without `FROM`.
    Unit,
    /// A query with no delta rule; `outputs` are all its columns.
    Opaque {
        sql: String,
        outputs: Vec<Col>,
        sources: Vec<SourceId>,
        obstacle: Obstacle,
    },
    /// Adds computed columns.
    Map {
        input: Box<Rel>,
        computed: Vec<(Col, Expr)>,
    },
    /// Pairs each row with the rows of a table function over it. An `outer` one keeps rows with none.
    Expand {
        input: Box<Rel>,
        call: Expr,
        outputs: Vec<Col>,
        outer: bool,
    },
    Filter {
        input: Box<Rel>,
        conditions: Vec<Condition>,
    },
    /// An inner join of any number of inputs.
    Join {
        inputs: Vec<Rel>,
        conditions: Vec<Condition>,
    },
    /// A join in which a left row's result depends on all its matches together.
    Match {
        kind: MatchKind,
        left: Box<Rel>,
        right: Box<Rel>,
        conditions: Vec<Condition>,
    },
    /// `UNION ALL` of inputs that all have these columns.
    Union { inputs: Vec<Rel> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchKind {
    Left,
    Full,
    Semi,
    Anti,
    /// Adds a column that says whether there is a match.
    Exists(Col),
    /// Adds `value` of the only match, as a scalar subquery does.
    Single {
        value: Col,
        output: Col,
    },
    Asof {
        outer: bool,
    },
}

impl MatchKind {
    /// The columns that the join gives.
    pub fn columns(self, left: &[Col], right: &[Col]) -> Vec<Col> {
        match self {
            Self::Semi | Self::Anti => left.to_vec(),
            Self::Exists(output) | Self::Single { output, .. } => [left, &[output]].concat(),
            Self::Left | Self::Full | Self::Asof { .. } => [left, right].concat(),
        }
    }
}

/// Why a tree cannot be maintained from its inputs' changes.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub reason: String,
    /// Whether its result may change though no source did.
    pub volatile: bool,
}

impl Obstacle {
    pub fn volatile(function: &str) -> Self {
        Self {
            reason: format!("{function} is not deterministic"),
            volatile: true,
        }
    }
}

impl Rel {
    /// Adds computed columns.
    pub fn map(self, computed: Vec<(Col, Expr)>) -> Self {
        if computed.is_empty() {
            return self;
        }
        let added = computed.iter().map(|(col, _)| *col);
        let columns = self.columns.iter().copied().chain(added).collect();
        match self.op {
            Op::Map {
                input,
                computed: earlier,
            } if computed.iter().all(|(col, expr)| {
                !input.columns.contains(col) && expr.is_within(&input.columns)
            }) && !earlier
                .iter()
                .chain(&computed)
                .any(|(_, expr)| expr.expands) =>
            {
                Self {
                    op: Op::Map {
                        input,
                        computed: [earlier, computed].concat(),
                    },
                    columns,
                }
            }
            _ => Self {
                op: Op::Map {
                    input: Box::new(self),
                    computed,
                },
                columns,
            },
        }
    }

    /// The column that already holds `expr`, if the last maps computed it.
    pub fn computed_as(&self, expr: &Expr) -> Option<Col> {
        let Op::Map { input, computed } = &self.op else {
            return None;
        };
        let own = computed
            .iter()
            .find(|(_, known)| known == expr && expr.volatile.is_none() && !expr.expands);
        own.map(|(col, _)| *col)
            .or_else(|| input.computed_as(expr))
            .filter(|col| self.columns.contains(col))
    }

    /// Gives only the computed columns.
    pub fn project(self, computed: Vec<(Col, Expr)>) -> Self {
        let columns = computed.iter().map(|(col, _)| *col).collect();
        let computed = computed
            .into_iter()
            .filter(|(col, expr)| expr.as_column() != Some(*col))
            .collect();
        Self {
            op: Op::Map {
                input: Box::new(self),
                computed,
            },
            columns,
        }
    }

    /// Gives only the `wanted` ones of its columns.
    pub fn narrowed(self, wanted: &[Col]) -> Self {
        let columns = self
            .columns
            .iter()
            .copied()
            .filter(|col| wanted.contains(col))
            .collect();
        match self.op {
            Op::Map { .. } => Self {
                op: self.op,
                columns,
            },
            _ => Self {
                op: Op::Map {
                    input: Box::new(self),
                    computed: vec![],
                },
                columns,
            },
        }
    }

    /// Keeps the rows that meet `conditions`, each applied as early as it can be.
    pub fn filter(self, conditions: impl IntoIterator<Item = Condition>) -> Self {
        conditions.into_iter().fold(self, Self::filter_by)
    }

    fn filter_by(self, condition: Condition) -> Self {
        let Self { op, columns } = self;
        let fits = |input: &Rel| {
            condition.expr.volatile.is_none() && condition.expr.is_within(&input.columns)
        };
        let op = match op {
            Op::Filter {
                input,
                mut conditions,
            } => {
                conditions.push(condition);
                Op::Filter { input, conditions }
            }
            Op::Join {
                mut inputs,
                mut conditions,
            } => {
                match inputs.iter().position(fits) {
                    Some(at) => {
                        let input = inputs.remove(at);
                        inputs.insert(at, input.filter_by(condition));
                    }
                    None => conditions.push(condition),
                }
                Op::Join { inputs, conditions }
            }
            Op::Match {
                kind,
                left,
                right,
                conditions,
            } if kind != MatchKind::Full && fits(&left) => Op::Match {
                kind,
                left: Box::new(left.filter_by(condition)),
                right,
                conditions,
            },
            Op::Map { input, computed } if fits(&input) => Op::Map {
                input: Box::new(input.filter_by(condition)),
                computed,
            },
            Op::Expand {
                input,
                call,
                outputs,
                outer,
            } if fits(&input) => Op::Expand {
                input: Box::new(input.filter_by(condition)),
                call,
                outputs,
                outer,
            },
            op => Op::Filter {
                input: Box::new(Self {
                    op,
                    columns: columns.clone(),
                }),
                conditions: vec![condition],
            },
        };
        Self { op, columns }
    }

    /// An inner join.
    pub fn join(self, other: Self, on: Vec<Condition>) -> Self {
        let columns = [&self.columns[..], &other.columns].concat();
        let (mut inputs, mut conditions) = (vec![], vec![]);
        for side in [self, other] {
            match side.op {
                Op::Join {
                    inputs: more,
                    conditions: among,
                } => {
                    inputs.extend(more);
                    conditions.extend(among);
                }
                _ => inputs.push(side),
            }
        }
        Self {
            op: Op::Join { inputs, conditions },
            columns,
        }
        .filter(on)
    }

    pub fn matched(self, kind: MatchKind, right: Self, on: Vec<Condition>) -> Self {
        let (right, conditions) = match kind {
            MatchKind::Full | MatchKind::Asof { .. } => (right, on),
            _ => right.absorb(on),
        };
        let columns = kind.columns(&self.columns, &right.columns);
        Self {
            op: Op::Match {
                kind,
                left: Box::new(self),
                right: Box::new(right),
                conditions,
            },
            columns,
        }
    }

    /// Applies the conditions that read only this relation, and returns the others.
    pub fn absorb(self, conditions: Vec<Condition>) -> (Self, Vec<Condition>) {
        let (own, others): (Vec<_>, _) = conditions
            .into_iter()
            .partition(|c| c.expr.is_within(&self.columns));
        (self.filter(own), others)
    }

    pub fn inputs(&self) -> Vec<&Rel> {
        match &self.op {
            Op::Scan { .. } | Op::Stored { .. } | Op::Unit | Op::Opaque { .. } => vec![],
            Op::Map { input, .. } | Op::Expand { input, .. } | Op::Filter { input, .. } => {
                vec![input]
            }
            Op::Join { inputs, .. } | Op::Union { inputs } => inputs.iter().collect(),
            Op::Match { left, right, .. } => vec![left, right],
        }
    }

    /// The expressions of this operator alone.
    pub fn expressions(&self) -> Vec<&Expr> {
        match &self.op {
            Op::Map { computed, .. } => computed.iter().map(|(_, expr)| expr).collect(),
            Op::Expand { call, .. } => vec![call],
            Op::Filter { conditions, .. }
            | Op::Join { conditions, .. }
            | Op::Match { conditions, .. } => {
                conditions.iter().map(|condition| &condition.expr).collect()
            }
            _ => vec![],
        }
    }

    /// This operator and all below it.
    pub fn nodes(&self) -> Vec<&Rel> {
        let mut nodes = vec![self];
        nodes.extend(self.inputs().into_iter().flat_map(Rel::nodes));
        nodes
    }

    /// The operator under any maps and filters.
    pub fn core(&self) -> &Rel {
        match &self.op {
            Op::Map { input, .. } | Op::Filter { input, .. } => input.core(),
            _ => self,
        }
    }

    /// What keeps this tree from being maintained; a volatile obstacle before any other.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let obstacles = self.nodes().into_iter().filter_map(|node| match &node.op {
            Op::Opaque { obstacle, .. } => Some(obstacle.clone()),
            _ => node
                .expressions()
                .iter()
                .find_map(|e| e.volatile.as_deref())
                .map(Obstacle::volatile),
        });
        obstacles.min_by_key(|obstacle| !obstacle.volatile)
    }

    /// The column of the stage under any maps and filters that `col` is a plain copy of.
    pub fn stage_column(&self, col: Col) -> Option<Col> {
        match &self.op {
            Op::Filter { input, .. } => input.stage_column(col),
            Op::Map { input, computed } => {
                match computed.iter().find(|(defined, _)| *defined == col) {
                    Some((_, expr)) => input.stage_column(expr.as_column()?),
                    None => input.stage_column(col),
                }
            }
            Op::Stored { origins, .. } => origins
                .iter()
                .find(|(own, _)| *own == col)
                .map(|(_, origin)| *origin),
            _ => None,
        }
    }
}
