//! The relational operators.

use super::expr::Pace;
use super::{Accumulator, AggregateCall, Col, Comparison, Expr, Ordering, WindowCall};

/// An index into [`Symbols::sources`](super::Symbols).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceId(pub usize);

/// A list of expressions is a conjunction.
#[derive(Clone, Debug)]
pub enum Op {
    /// Reads a source; each column comes with its name there.
    Scan {
        source: SourceId,
        names: Vec<(Col, String)>,
    },
    /// The single row of a `SELECT` without `FROM`.
    Unit(Col),
    /// A query with no delta rule, in parentheses; `outputs` are all its columns.
    Opaque {
        sql: String,
        outputs: Vec<Col>,
        sources: Vec<SourceId>,
        obstacle: Obstacle,
    },
    /// The rows that the last iteration of an [`Op::Recursion`] added, with all their columns.
    WorkingTable(Vec<Col>),
    /// Adds computed columns.
    Map(Vec<(Col, Expr)>),
    /// Pairs each row with the rows of a table function over it. An `outer` one keeps rows with none.
    Expand {
        call: Expr,
        outputs: Vec<Col>,
        outer: bool,
    },
    Filter(Vec<Expr>),
    /// An inner join of any number of inputs.
    Join(Vec<Expr>),
    /// A join in which a left row's result depends on all its matches together.
    Match(MatchKind, Vec<Expr>),
    /// `UNION ALL` of inputs that all have its columns.
    Union,

    // These keep state.
    /// One row per group. With no calls it is `DISTINCT`; with no keys it always has one row.
    Aggregate {
        keys: Vec<Col>,
        calls: Vec<AggregateCall>,
    },
    /// An aggregate for each set. `groupings` are the `GROUPING(…)` calls, each with the keys that
    /// it asks about. The passes leave none.
    GroupingSets {
        keys: Vec<Col>,
        sets: Vec<Vec<Col>>,
        calls: Vec<AggregateCall>,
        groupings: Vec<(Col, Vec<Col>)>,
    },
    /// Accumulators for each group. The first counts the group's rows.
    Accumulate {
        keys: Vec<Col>,
        accumulators: Vec<(Col, Accumulator)>,
        form: GroupForm,
    },
    Window {
        keys: Vec<Col>,
        calls: Vec<(Col, WindowCall)>,
    },
    /// The first `count` rows.
    Top {
        order: Vec<Ordering>,
        count: u64,
    },
    /// A recursive CTE. Its input is the [`Op::Union`] of its anchor and its recursive term, which
    /// reads the [`Op::WorkingTable`] that has the columns `working`.
    Recursion {
        working: Vec<Col>,
        is_distinct: bool,
    },
    /// Its input, stored: it is read more than once, or must be recomputed.
    Materialize,

    // The passes leave none of these.
    /// A subquery, CTE or SQL view: a place where the plan may be cut.
    Subquery {
        is_reused: bool,
    },
    /// A [`Op::Match`], or with no kind a [`Op::Join`], whose right input may read the left row.
    Lateral(Option<MatchKind>, Vec<Expr>),
    /// `INTERSECT` or `EXCEPT` of two inputs that both have its columns.
    SetOperation {
        intersects: bool,
        keeps_duplicates: bool,
    },
    /// Of each group in order, `count` rows after the first `offset`.
    Limit {
        keys: Vec<Col>,
        order: Vec<Ordering>,
        count: Option<u64>,
        offset: u64,
    },
}

/// How the groups of an [`Op::Accumulate`] follow from its keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GroupForm {
    Whole,
    /// A group may be spread over several rows, whose accumulators add up.
    Partial,
    /// The groups of each of `sets`, which all differ. The keys outside a group's set are NULL,
    /// and `mask` is the `GROUPING` of all keys.
    Sets {
        mask: Col,
        sets: Vec<Vec<Col>>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MatchKind {
    Left,
    Full,
    Semi,
    Anti,
    /// Adds a column that says whether there is a match.
    Exists(Col),
    /// Adds this column of the only match, as a scalar subquery does.
    Single(Col),
    Asof {
        outer: bool,
    },
    /// Adds `value how ANY (column of the matches)`. The passes leave none.
    Any {
        output: Col,
        value: Expr,
        how: Comparison,
        column: Col,
    },
}

/// Why a tree cannot be maintained from its inputs' changes.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub reason: String,
    /// Whether its result may change though no source did.
    pub volatile: bool,
    /// Set if it holds only for a run in which the clock has moved.
    pub pace: Option<Pace>,
}

impl Obstacle {
    pub fn volatile(function: &str) -> Self {
        Self {
            reason: format!("{function} is not deterministic"),
            volatile: true,
            pace: None,
        }
    }
}

fn firsts<T>(pairs: &[(Col, T)]) -> impl Iterator<Item = Col> {
    pairs.iter().map(|(col, _)| *col)
}

impl Op {
    /// Those that it reads itself.
    pub fn sources(&self) -> &[SourceId] {
        match self {
            Self::Scan { source, .. } => std::slice::from_ref(source),
            Self::Opaque { sources, .. } => sources,
            _ => &[],
        }
    }

    pub fn keeps_state(&self) -> bool {
        use Op::*;
        match self {
            Aggregate { .. } | GroupingSets { .. } | Accumulate { .. } => true,
            Window { .. } | Top { .. } | Recursion { .. } | Materialize => true,
            Scan { .. } | Unit(_) | Opaque { .. } | WorkingTable(_) => false,
            Map(_) | Expand { .. } | Filter(_) | Join(_) | Match(..) | Union => false,
            Subquery { .. } | Lateral(..) | SetOperation { .. } | Limit { .. } => false,
        }
    }

    /// The columns that divide its input into independent groups.
    pub fn keys(&self) -> &[Col] {
        match self {
            Self::Aggregate { keys, .. }
            | Self::Accumulate { keys, .. }
            | Self::Window { keys, .. }
            | Self::GroupingSets { keys, .. }
            | Self::Limit { keys, .. } => keys,
            _ => &[],
        }
    }

    /// The column that tells apart the groups of different grouping sets.
    pub fn mask(&self) -> Option<Col> {
        match self {
            Self::Accumulate {
                form: GroupForm::Sets { mask, .. },
                ..
            } => Some(*mask),
            _ => None,
        }
    }

    /// The columns that it makes itself.
    pub fn defines(&self) -> Vec<Col> {
        let outputs = |calls: &[AggregateCall]| Vec::from_iter(calls.iter().map(|c| c.output));
        match self {
            Self::Scan { names, .. } => firsts(names).collect(),
            Self::Unit(col) => vec![*col],
            Self::WorkingTable(columns) => columns.clone(),
            Self::Opaque { outputs, .. } | Self::Expand { outputs, .. } => outputs.clone(),
            Self::Map(computed) => firsts(computed).collect(),
            Self::Match(kind, _) | Self::Lateral(Some(kind), _) => match kind {
                MatchKind::Exists(output) | MatchKind::Any { output, .. } => vec![*output],
                _ => vec![],
            },
            Self::Aggregate { calls, .. } => outputs(calls),
            Self::GroupingSets {
                calls, groupings, ..
            } => outputs(calls)
                .into_iter()
                .chain(firsts(groupings))
                .collect(),
            Self::Accumulate { accumulators, .. } => self
                .mask()
                .into_iter()
                .chain(firsts(accumulators))
                .collect(),
            Self::Window { calls, .. } => firsts(calls).collect(),
            _ => vec![],
        }
    }

    /// The expressions that it evaluates row by row.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Map(computed) => computed.iter().map(|(_, expr)| expr).collect(),
            Self::Expand { call, .. } => vec![call],
            Self::Filter(all) | Self::Join(all) | Self::Match(_, all) | Self::Lateral(_, all) => {
                all.iter().collect()
            }
            _ => vec![],
        }
    }

    pub fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Map(computed) => computed.iter_mut().map(|(_, expr)| expr).collect(),
            Self::Expand { call, .. } => vec![call],
            Self::Filter(all) | Self::Join(all) | Self::Match(_, all) | Self::Lateral(_, all) => {
                all.iter_mut().collect()
            }
            _ => vec![],
        }
    }

    /// The columns that it needs for its own work.
    pub fn reads(&self) -> Vec<Col> {
        let mut read = self.keys().to_vec();
        read.extend(self.expressions().into_iter().flat_map(Expr::columns));
        match self {
            Self::Match(kind, _) | Self::Lateral(Some(kind), _) => match kind {
                MatchKind::Single(value) => read.push(*value),
                MatchKind::Any { value, column, .. } => {
                    read.extend(value.columns().chain([*column]))
                }
                _ => {}
            },
            Self::Aggregate { calls, .. } | Self::GroupingSets { calls, .. } => {
                read.extend(calls.iter().flat_map(|call| call.whole.columns()));
            }
            Self::Accumulate { accumulators, .. } => {
                for (_, accumulator) in accumulators {
                    read.extend(accumulator.over_rows().columns());
                }
            }
            Self::Window { calls, .. } => read.extend(calls.iter().flat_map(|(_, c)| c.reads())),
            Self::Top { order, .. } | Self::Limit { order, .. } => {
                read.extend(order.iter().map(|term| term.col));
            }
            _ => {}
        }
        read
    }
}
