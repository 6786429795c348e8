//! The current rows of a tree as SQL, with a [`KeyFilter`] pushed down to its scans.

use super::key_filter::KeyFilter;
use super::operators::{Matching, iterated, operate, row_by_row, working_table};
use super::work::Tables;
use crate::ir::{Col, Expr, MatchKind, Op, Rel, stored_type};
use crate::physical::{Plan, Stage};
use crate::sql::{Column, Query, TableName, all, ident, list};

#[derive(Clone, Copy)]
pub(super) struct RowQueries<'a> {
    pub plan: &'a Plan,
    pub tables: &'a Tables,
    leaves: Leaves<'a>,
}

/// What the sources and stages of a tree are read from.
#[derive(Clone, Copy)]
enum Leaves<'a> {
    Tables,
    /// A relation with the columns of the only leaf.
    Given(&'a Query),
    /// A row of NULLs.
    Typed,
}

/// For each stage and then the last step, a relation that computes it from no table, and the
/// columns that it is meant to have. Binding them shows whether DuckDB takes our rewriting.
pub fn trials(plan: &Plan) -> Vec<(Query, &[Column])> {
    let tables = Tables::default();
    let rows = RowQueries {
        plan,
        tables: &tables,
        leaves: Leaves::Typed,
    };
    let stage = |stage: &Stage| rows.as_stored(stage, &rows.computed(stage));
    let stages = plan
        .stages
        .iter()
        .map(|it| (stage(it), &it.state.rows.columns[..]));
    stages.chain([(rows.result(), &plan.columns[..])]).collect()
}

/// A query for how many rows and groups of `keys` there are among the first `rows` of a tree
/// that reads only sources.
pub fn sample(plan: &Plan, rel: &Rel, keys: &[Col], rows: u64) -> Query {
    let sources = plan
        .symbols
        .sources
        .iter()
        .map(|it| Query::relation(&it.relation));
    let tables = Tables {
        sources: sources.collect(),
        ..Tables::default()
    };
    let keys = list(keys.iter().map(Col::to_string).chain(["0".into()]));
    let all = RowQueries::new(plan, &tables).all(rel);
    let first = all.select(sql!("hash({keys}) AS key")).limit(rows);
    first.select(sql!("count(*), approx_count_distinct(key)"))
}

/// The query for the rows of a view, from those of its sources and stages.
pub fn result(plan: &Plan, tables: &Tables) -> Query {
    RowQueries::new(plan, tables).result()
}

impl<'a> RowQueries<'a> {
    pub fn new(plan: &'a Plan, tables: &'a Tables) -> Self {
        Self {
            plan,
            tables,
            leaves: Leaves::Tables,
        }
    }

    pub fn table(&self, stage: &Stage) -> &'a TableName {
        &self.tables.stages[stage.id.0][0]
    }

    pub fn tail(&self, stage: &Stage) -> &'a TableName {
        &self.tables.stages[stage.id.0][1]
    }

    /// A stage's operator applied to `input`.
    pub fn of_stage(&self, stage: &Stage, input: &Query) -> Query {
        operate(&self.plan.symbols, stage, input)
    }

    /// All rows of a stage, from those of its inputs.
    pub fn computed(&self, stage: &Stage) -> Query {
        match stage.rel.as_recursion() {
            Some(it) => iterated(&it, &self.all(it.anchor), &self.all(it.term), &[]),
            None => self.of_stage(stage, &self.all(stage.rel.input())),
        }
    }

    /// The query for the view's rows.
    pub fn result(&self) -> Query {
        self.all(&self.plan.root)
            .select(Col::renaming(&self.plan.outputs, &self.plan.columns))
    }

    /// The query for an operator's `rows` as its stage stores them.
    pub fn as_stored(&self, stage: &Stage, rows: &Query) -> Query {
        match stage.state.is_in_view {
            true => RowQueries {
                leaves: Leaves::Given(rows),
                ..*self
            }
            .result(),
            false => rows.select(Col::renaming(&stage.rel.columns, &stage.state.rows.columns)),
        }
    }

    /// All rows of `rel`.
    pub fn all(&self, rel: &Rel) -> Query {
        self.restricted(rel, &KeyFilter::default())
    }

    /// Exactly the rows of `rel` that pass `within`.
    pub fn restricted(&self, rel: &Rel, within: &KeyFilter) -> Query {
        self.restricted_with(rel, within, false, &mut |_, _, _| None)
    }

    /// The same, where `stand_in` may give fewer rows to read in place of a leaf. It is told which
    /// are wanted, and whether a filter lies above it.
    pub fn restricted_with(
        &self,
        rel: &Rel,
        within: &KeyFilter,
        is_filtered: bool,
        stand_in: &mut dyn FnMut(&Rel, &KeyFilter, bool) -> Option<Query>,
    ) -> Query {
        let is_filtered = is_filtered || matches!(rel.op, Op::Filter(_));
        let (columns, streamed) = (list(&rel.columns), rel.streamed_inputs());
        let below = Vec::from_iter((0..streamed.len()).map(|at| self.pushed(rel, at, within)));
        let inputs = streamed.iter().zip(&below);
        let inputs = Vec::from_iter(
            inputs
                .map(|(input, within)| self.restricted_with(input, within, is_filtered, stand_in)),
        );
        let rows = match &rel.op {
            _ if inputs.is_empty() => match stand_in(rel, within, is_filtered) {
                Some(rows) => return within.inside(&rows),
                None => self.leaf(rel),
            },
            Op::Join(conditions) => Query::product(inputs.clone())
                .filter(all(conditions))
                .select(&columns),
            Op::Match(kind, conditions) => Matching {
                symbols: &self.plan.symbols,
                kind,
                conditions,
                left: &rel.inputs[0],
                right: &rel.inputs[1],
            }
            .query(&columns, &inputs[0], &inputs[1]),
            Op::Union => Query::union_all(inputs.iter().map(|input| input.select(&columns))),
            _ => row_by_row(rel, &inputs[0], None),
        };
        // Restricting the right side of a match only saves work.
        let deciding = if matches!(rel.op, Op::Match(..)) {
            &below[..1]
        } else {
            &below
        };
        match deciding
            .iter()
            .any(|pushed| pushed.keys.len() == within.keys.len())
        {
            true => rows,
            false if inputs.is_empty() && !matches!(rel.op, Op::Opaque { .. }) => {
                within.of_table(&within.since(rows, &self.plan.symbols))
            }
            false => within.inside(&rows),
        }
    }

    fn leaf(&self, rel: &Rel) -> Query {
        let columns = list(&rel.columns);
        let null = |col: &Col| {
            format!(
                "{} AS {col}",
                Expr::null(&stored_type(self.plan.symbols.ty(*col)))
            )
        };
        match (&rel.op, self.leaves) {
            (Op::Unit(_), _) => Query::text(format!("SELECT 1 AS {columns}")),
            (_, Leaves::Typed) => {
                Query::text(format!("SELECT {}", list(rel.columns.iter().map(null))))
            }
            (_, Leaves::Given(rows)) => rows.select(columns),
            (Op::WorkingTable(working), _) => {
                Query::relation(working_table(working)).select(columns)
            }
            (Op::Opaque { sql, outputs, .. }, _) => Query::relation(sql)
                .alias(format!("opaque({})", list(outputs)))
                .select(columns),
            (Op::Scan { source, .. }, _) => {
                self.tables.sources[source.0].select(self.leaf_columns(rel))
            }
            _ if self.tables.stateless.contains(&self.stage(rel).id.0) => {
                self.computed(self.stage(rel)).select(columns)
            }
            _ => self
                .table(self.stage(rel))
                .rows()
                .select(self.leaf_columns(rel)),
        }
    }

    fn stage(&self, rel: &Rel) -> &'a Stage {
        self.plan
            .stage_of(rel)
            .expect("what keeps state is a stage")
    }

    /// The select list that reads a source or a stage, or a change to one.
    pub fn leaf_columns(&self, leaf: &Rel) -> String {
        match &leaf.op {
            Op::Scan { names, .. } => list(
                names
                    .iter()
                    .map(|(col, name)| format!("{} AS {col}", ident(name))),
            ),
            _ => self.stage_columns(leaf, &leaf.columns),
        }
    }

    /// The same for only some `columns` of a stage.
    pub fn stage_columns(&self, leaf: &Rel, columns: &[Col]) -> String {
        let layout = &self.stage(leaf).state.rows;
        list(
            columns
                .iter()
                .map(|col| format!("{} AS {col}", layout.column(*col).quoted())),
        )
    }

    /// As much of `within` as holds for the input of `rel` at position `at`.
    fn pushed(&self, rel: &Rel, at: usize, within: &KeyFilter) -> KeyFilter {
        let input = &rel.inputs[at];
        let direct = |near: &Expr| {
            (near.has_columns() && near.is_within(&input.columns)).then(|| near.clone())
        };
        // A column of the input that `conditions` make equal to `col`.
        let equal_in = |col: Col, conditions: &[Expr]| {
            let mut equal = [col].into();
            self.plan.symbols.add_equal_columns(conditions, &mut equal);
            equal
                .into_iter()
                .find(|col| input.columns.contains(col))
                .map(Expr::from)
        };
        match &rel.op {
            Op::Map(computed) => within.moved(|near| {
                match computed
                    .iter()
                    .find(|(col, _)| near.as_column() == Some(*col))
                {
                    Some((_, expr)) => direct(expr).filter(|expr| !expr.expands()),
                    None => direct(near),
                }
            }),
            Op::Union => within.clone(),
            Op::Match(MatchKind::Full, _) => KeyFilter::default(),
            Op::Match(_, conditions) if at == 1 => within.moved(|near| {
                equal_in(
                    near.as_column()
                        .filter(|col| rel.input().columns.contains(col))?,
                    conditions,
                )
            }),
            Op::Join(conditions) => within
                .moved(|near| direct(near).or_else(|| equal_in(near.as_column()?, conditions))),
            Op::Match(..) | Op::Filter(_) | Op::Expand { .. } => within.moved(direct),
            _ => KeyFilter::default(),
        }
    }
}
