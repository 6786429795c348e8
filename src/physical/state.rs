//! What a stage stores between runs.

use crate::ir::{self, Col, Columns, Op, Ordering, Reach, Rel, Resume, Symbols, stored_type};
use crate::sql::{Axis, Column};

#[derive(Clone, Debug)]
pub struct State {
    /// The operator's rows.
    pub rows: Layout,
    /// Those of its columns that are unique together; empty for a bag.
    pub key: Vec<Column>,
    /// Whether the view's own table serves for them, which saves a second copy.
    pub is_in_view: bool,
    pub tail: Option<Tail>,
    pub band: Option<Band>,
}

/// How far the calls of a window look along the column that they are all ordered by.
#[derive(Clone, Debug)]
pub struct Band {
    pub along: Col,
    pub axis: Axis,
    /// Towards lower values, and towards higher.
    pub reach: [Reach; 2],
    /// Rows that tie go by these, so that each run gives their neighbours the same frames.
    pub ties: Vec<Col>,
}

/// A side table with the last rows of each partition of a running window.
#[derive(Clone, Debug)]
pub struct Tail {
    /// The keys, what the calls read, and their results.
    pub layout: Layout,
    pub order: Vec<Ordering>,
    /// How many rows of a partition it holds.
    pub rows: u64,
}

/// The columns of a table, and the column of the plan that each holds.
#[derive(Clone, Debug)]
pub struct Layout {
    pub columns: Vec<Column>,
    pub holds: Vec<Option<Col>>,
}

impl Layout {
    /// Names go by position, because a column's number may differ between DuckDB versions.
    fn of(prefix: char, cols: &[Col], symbols: &Symbols) -> Self {
        let column = |(at, col): (usize, &Col)| {
            Column::new(format!("{prefix}{at}"), stored_type(symbols.ty(*col)))
        };
        Self {
            columns: cols.iter().enumerate().map(column).collect(),
            holds: cols.iter().copied().map(Some).collect(),
        }
    }

    pub fn column(&self, col: Col) -> &Column {
        let at = self.holds.iter().position(|held| *held == Some(col));
        &self.columns[at.expect("a stage stores what is read from it")]
    }

    pub fn cols(&self) -> Vec<Col> {
        self.holds.iter().flatten().copied().collect()
    }
}

impl State {
    /// A table that may lag its query must not see a rounding change, so there a window resumes if it can.
    pub(super) fn of(rel: &Rel, symbols: &Symbols, may_lag: bool) -> Self {
        let tail = Tail::of(rel, symbols);
        let band = Band::of(rel, symbols).filter(|_| !(may_lag && tail.is_some()));
        let rows = Layout::of('s', &rel.columns, symbols);
        let key = symbols.infer_key(rel, &rel.columns);
        let key = key.or_else(|| symbols.inner_key(rel, &rel.columns));
        let key = key.unwrap_or_default();
        Self {
            key: key.iter().map(|col| rows.column(*col).clone()).collect(),
            rows,
            is_in_view: false,
            tail: tail.filter(|_| band.is_none()),
            band,
        }
    }

    /// Does so if the view, which only maps and filters the stage, shows the `needed` columns.
    pub(super) fn move_into_view(&mut self, needed: &[Col], plan: &ir::Plan, columns: &[Column]) {
        let holds = Vec::from_iter(plan.outputs.iter().map(|col| plan.root.origin(*col)));
        if needed.iter().all(|col| holds.contains(&Some(*col))) {
            self.rows = Layout {
                columns: columns.into(),
                holds,
            };
            (self.key, self.is_in_view) = (vec![], true);
        }
    }
}

impl Band {
    fn of(rel: &Rel, symbols: &Symbols) -> Option<Self> {
        let Op::Window { keys, calls } = &rel.op else {
            return None;
        };
        let (mut reach, mut ties) = ([Reach::default(); 2], vec![]);
        for (_, call) in calls {
            let own = call.reach?;
            reach = [0, 1].map(|at| reach[at].with(own[at]));
            let ordered = Columns::from_iter(
                keys.iter()
                    .copied()
                    .chain(call.order.iter().map(|it| it.col)),
            );
            if own.iter().any(|it| it.rows > 0) && !symbols.is_unique(rel.input(), &ordered) {
                ties.extend(
                    call.head
                        .columns()
                        .filter(|it| !ordered.contains(it) || symbols.has_spellings(*it)),
                );
            }
        }
        let along = calls.first()?.1.order[0].col;
        Some(Self {
            along,
            axis: Axis::of(&symbols.column(along))?,
            reach,
            ties: ir::unique(ties),
        })
    }
}

impl Tail {
    /// A window has one if all its calls can resume in one order, and it gives its last rows. Rows
    /// seldom arrive at the end of a descending order, so none is kept for that.
    fn of(rel: &Rel, symbols: &Symbols) -> Option<Self> {
        let Op::Window { calls, .. } = &rel.op else {
            return None;
        };
        let (order, mut rows) = (&calls.first()?.1.order, 1);
        for (_, call) in calls {
            let can_resume = call.order == *order && call.last_rank.is_none();
            if let Resume::Lookback(needed) = call.resume.filter(|_| can_resume)? {
                rows = needed.max(rows);
            }
        }
        let cols = ir::unique(rel.op.reads().into_iter().chain(rel.op.defines()));
        (order[0].descending != Some(true)).then(|| Self {
            layout: Layout::of('t', &cols, symbols),
            order: order.clone(),
            rows,
        })
    }
}
