//! The current rows of a tree as SQL, with a [`Restriction`] pushed down to its scans.

use super::restriction::Restriction;
use crate::ir::{Col, Comparison, Expr, MatchKind, Op, Rel, stored_type};
use crate::physical::{Plan, Stage};
use crate::sql::{Column, all, clause, ident, join, list};

/// Where the rows of one view are. Each may follow `FROM`.
#[derive(Clone, Debug, Default)]
pub struct Tables {
    pub view: String,
    pub sources: Vec<String>,
    /// Each stage's table and its tail, whether or not it has them.
    pub stages: Vec<[String; 2]>,
    /// A temp table's name is this and a number.
    pub temp_prefix: String,
}

#[derive(Clone, Copy)]
pub(super) struct Rows<'a> {
    pub plan: &'a Plan,
    pub tables: &'a Tables,
    leaves: Leaves<'a>,
}

/// What the sources and stages of a tree are read from.
#[derive(Clone, Copy)]
enum Leaves<'a> {
    Tables,
    /// A relation with the columns of the only leaf.
    Given(&'a str),
    /// A row of NULLs.
    Typed,
}

pub(super) fn select(columns: &str, from: &str) -> String {
    format!("SELECT {columns} FROM {from}")
}

pub(super) fn union_all<T: std::fmt::Display>(selects: impl IntoIterator<Item = T>) -> String {
    join(
        selects.into_iter().map(|select| format!("({select})")),
        " UNION ALL ",
    )
}

/// The select list that gives each of `cols` the name of the matching column.
pub(super) fn renaming(cols: &[Col], columns: &[Column]) -> String {
    list(
        cols.iter()
            .zip(columns)
            .map(|(col, column)| format!("{col} AS {}", column.quoted())),
    )
}

/// For each stage and then the last step, a relation that computes it from no table, and the
/// columns that it is meant to have. Binding them shows whether DuckDB takes our rewriting.
pub fn trials(plan: &Plan) -> Vec<(String, &[Column])> {
    let tables = Tables::default();
    let rows = Rows {
        plan,
        tables: &tables,
        leaves: Leaves::Typed,
    };
    let stage =
        |stage: &Stage| rows.as_stored(stage, &rows.operate(stage, &rows.all(stage.rel.input())));
    let stages = plan
        .stages
        .iter()
        .map(|it| (stage(it), &it.state.rows.columns[..]));
    stages
        .chain([(rows.result(), &plan.columns[..])])
        .map(|(sql, columns)| (format!("({sql})"), columns))
        .collect()
}

impl<'a> Rows<'a> {
    pub fn new(plan: &'a Plan, tables: &'a Tables) -> Self {
        Self {
            plan,
            tables,
            leaves: Leaves::Tables,
        }
    }

    pub fn table(&self, stage: &Stage) -> &'a str {
        match stage.state.is_in_view {
            true => &self.tables.view,
            false => &self.tables.stages[stage.id.0][0],
        }
    }

    pub fn tail(&self, stage: &Stage) -> &'a str {
        &self.tables.stages[stage.id.0][1]
    }

    /// The query for the view's rows.
    pub fn result(&self) -> String {
        select(
            &renaming(&self.plan.outputs, &self.plan.columns),
            &self.all(&self.plan.root),
        )
    }

    /// The query for an operator's `rows` as its stage stores them.
    pub fn as_stored(&self, stage: &Stage, rows: &str) -> String {
        match stage.state.is_in_view {
            true => Rows {
                leaves: Leaves::Given(rows),
                ..*self
            }
            .result(),
            false => select(
                &renaming(&stage.rel.columns, &stage.state.rows.columns),
                rows,
            ),
        }
    }

    /// All rows of `rel`, fit to follow `FROM`.
    pub fn all(&self, rel: &Rel) -> String {
        self.restricted(rel, &Restriction::default())
    }

    /// Exactly the rows of `rel` that pass `within`.
    pub fn restricted(&self, rel: &Rel, within: &Restriction) -> String {
        let (columns, streamed) = (list(&rel.columns), rel.streamed_inputs());
        let below = Vec::from_iter((0..streamed.len()).map(|at| self.pushed(rel, at, within)));
        let inputs = streamed.iter().zip(&below);
        let inputs = Vec::from_iter(inputs.map(|(input, within)| self.restricted(input, within)));
        let sql = match &rel.op {
            _ if inputs.is_empty() => self.leaf(rel),
            Op::Join(conditions) => format!(
                "{} WHERE {}",
                select(&columns, &list(&inputs)),
                all(conditions)
            ),
            Op::Match(kind, conditions) => Matching {
                kind,
                conditions,
                right: &rel.inputs[1],
            }
            .sql(&columns, &inputs[0], &inputs[1]),
            Op::Union => union_all(inputs.iter().map(|input| select(&columns, input))),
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
            true => format!("({sql})"),
            false => within.inside(&format!("({sql})")),
        }
    }

    fn leaf(&self, rel: &Rel) -> String {
        let columns = list(&rel.columns);
        let null = |col: &Col| {
            format!(
                "{} AS {col}",
                Expr::null(&stored_type(self.plan.symbols.ty(*col)))
            )
        };
        match (&rel.op, self.leaves) {
            (Op::Unit(_), _) => format!("SELECT 1 AS {columns}"),
            (_, Leaves::Typed) => format!("SELECT {}", list(rel.columns.iter().map(null))),
            (_, Leaves::Given(rows)) => select(&columns, rows),
            (Op::Opaque { sql, outputs, .. }, _) => {
                select(&columns, &format!("{sql} AS opaque({})", list(outputs)))
            }
            (Op::Scan { source, .. }, _) => {
                select(&self.leaf_columns(rel), &self.tables.sources[source.0])
            }
            _ => select(&self.leaf_columns(rel), self.table(self.stage(rel))),
        }
    }

    fn stage(&self, rel: &Rel) -> &'a Stage {
        self.plan
            .stage_of(rel)
            .expect("what keeps state is a stage")
    }

    /// The select list that reads a source or a stage, or a change to one.
    pub fn leaf_columns(&self, leaf: &Rel) -> String {
        let item = |col: &Col, name: &str| format!("{} AS {col}", ident(name));
        if let Op::Scan { names, .. } = &leaf.op {
            return list(names.iter().map(|(col, name)| item(col, name)));
        }
        let layout = &self.stage(leaf).state.rows;
        list(
            leaf.columns
                .iter()
                .map(|col| item(col, &layout.column(*col).name)),
        )
    }

    /// As much of `within` as holds for the input of `rel` at position `at`.
    fn pushed(&self, rel: &Rel, at: usize, within: &Restriction) -> Restriction {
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
            Op::Match(MatchKind::Full, _) => Restriction::default(),
            Op::Match(_, conditions) if at == 1 => within.moved(|near| {
                equal_in(
                    near.as_column()
                        .filter(|col| rel.input().columns.contains(col))?,
                    conditions,
                )
            }),
            Op::Join(conditions) => within
                .moved(|near| direct(near).or_else(|| equal_in(near.as_column()?, conditions))),
            _ => within.moved(direct),
        }
    }

    /// A stage's operator applied to `input`, by its definition.
    pub fn operate(&self, stage: &Stage, input: &str) -> String {
        let (keys, summed) = (stage.rel.op.keys(), fit_to_sum(stage.rel.input(), input));
        let grouped = |results: Vec<String>| {
            let columns = list(keys.iter().map(Col::to_string).chain(results));
            format!("{} {}", select(&columns, &summed), clause("GROUP BY", keys))
        };
        let sql = match &stage.rel.op {
            Op::Accumulate { accumulators, .. } => {
                let typed = |sql: Expr, col| self.plan.symbols.cast(&sql.to_string(), col);
                let item = |(col, a): &(Col, crate::ir::Accumulator)| {
                    format!("{} AS {col}", typed(a.over_rows(), *col))
                };
                grouped(accumulators.iter().map(item).collect())
            }
            Op::Aggregate { calls, .. } => grouped(
                calls
                    .iter()
                    .map(|call| format!("{} AS {}", call.whole, call.output))
                    .collect(),
            ),
            Op::Window { calls, .. } => {
                let results = calls
                    .iter()
                    .map(|(col, call)| format!("{} AS {col}", call.sql(keys)));
                let passed = stage.rel.input().columns.iter().map(Col::to_string);
                select(
                    &list(passed.chain(results).chain(super::resume::position(stage))),
                    &summed,
                )
            }
            Op::Top { order, count } => {
                // Ties go by the other columns, so that the same rows stay in from run to run.
                let ties = stage.rel.columns.iter().map(Col::to_string);
                let terms = list(order.iter().map(ToString::to_string).chain(ties));
                format!("{} ORDER BY {terms} LIMIT {count}", select("*", input))
            }
            _ => return input.into(),
        };
        format!("({sql})")
    }
}

/// `rows` of `tree`, or a change to it, as the input of an aggregate.
///
/// DuckDB takes a join to have at most the product of its sides' rows, and derives the range of a
/// sum from that. For an outer or anti join with an empty side that range is 0 to 0, and the sum is
/// then folded away. It knows no bound for an `unnest`.
pub(super) fn fit_to_sum(tree: &Rel, rows: &str) -> String {
    let is_underestimated = |rel: &&Rel| match &rel.op {
        Op::Match(kind, _) => *kind != MatchKind::Semi,
        op => matches!(op, Op::Opaque { .. }),
    };
    match tree.tree().iter().any(is_underestimated) {
        true => format!("(SELECT *, unnest([1]) AS _duckstring_unbounded FROM {rows})"),
        false => rows.into(),
    }
}

/// A map, expansion or filter of `input`, with a `carried` column passed along.
pub(super) fn row_by_row(rel: &Rel, input: &str, carried: Option<&str>) -> String {
    let with_carried =
        |items: &mut dyn Iterator<Item = String>| list(items.chain(carried.map(Into::into)));
    let columns = with_carried(&mut rel.columns.iter().map(Col::to_string));
    match &rel.op {
        Op::Map(computed) => {
            let item = |col: &Col| match computed.iter().find(|(defined, _)| defined == col) {
                Some((_, expr)) => format!("{expr} AS {col}"),
                None => col.to_string(),
            };
            // An unnest stays for the rows it makes even when its value is not wanted.
            let unwanted = computed
                .iter()
                .map(|(col, _)| col)
                .filter(|col| !rel.columns.contains(col));
            let mapped = select(
                &with_carried(&mut rel.columns.iter().chain(unwanted.clone()).map(item)),
                input,
            );
            match unwanted.count() {
                0 => mapped,
                _ => select(&columns, &format!("({mapped})")),
            }
        }
        Op::Expand {
            call,
            outputs,
            outer,
        } => {
            let (how, outputs) = (if *outer { "LEFT" } else { "INNER" }, list(outputs));
            select(
                &columns,
                &format!("{input} {how} JOIN LATERAL {call} AS expanded({outputs}) ON true"),
            )
        }
        Op::Filter(conditions) => format!("{} WHERE {}", select(&columns, input), all(conditions)),
        op => unreachable!("{op:?} does not work row by row"),
    }
}

/// An [`Op::Match`] apart from its inputs.
#[derive(Clone, Copy)]
pub(super) struct Matching<'a> {
    pub kind: &'a MatchKind,
    pub conditions: &'a [Expr],
    pub right: &'a Rel,
}

impl Matching<'_> {
    pub fn sql(&self, columns: &str, left: &str, right: &str) -> String {
        let on = all(self.conditions);
        let joined =
            |how: &str, right: &str| select(columns, &format!("{left} {how} JOIN {right} ON {on}"));
        let added = |value: String, output: &Col| {
            select(
                columns,
                &format!("(SELECT *, {value} AS {output} FROM {left})"),
            )
        };
        let matches = format!(
            "FROM {right} WHERE {}",
            all(self.conditions.iter().map(correlation))
        );
        let exists = format!("EXISTS (SELECT 1 {matches})");
        match self.kind {
            MatchKind::Left => joined("LEFT", right),
            MatchKind::Full => joined("FULL", right),
            // DuckDB runs a correlated EXISTS in two passes, but is surer of it on odd conditions.
            MatchKind::Semi if self.is_hash_join() => joined("SEMI", right),
            MatchKind::Anti if self.is_hash_join() => joined("ANTI", right),
            MatchKind::Semi => format!("{} WHERE {exists}", select(columns, left)),
            MatchKind::Anti => format!("{} WHERE NOT {exists}", select(columns, left)),
            MatchKind::Exists(output) => added(exists, output),
            MatchKind::Single(value) => added(format!("(SELECT {value} {matches})"), value),
            MatchKind::Asof { outer } => joined(
                if *outer { "ASOF LEFT" } else { "ASOF" },
                &self.without_ties(right),
            ),
            MatchKind::Any { .. } => unreachable!("a pass rewrites ANY"),
        }
    }

    /// Whether each condition compares the two sides, and one is an equality.
    fn is_hash_join(&self) -> bool {
        let is_right = |side: &Expr| side.is_within(&self.right.columns);
        let is_left = |side: &Expr| !side.columns().any(|col| self.right.columns.contains(&col));
        let comparisons = self.conditions.iter().map(|condition| {
            let (a, how, b) = condition.comparison()?;
            ((is_left(a) && is_right(b)) || (is_right(a) && is_left(b))).then_some(how)
        });
        let comparisons: Option<Vec<_>> = comparisons.collect();
        comparisons.is_some_and(|all| {
            all.contains(&Comparison::Equal) || all.contains(&Comparison::NotDistinct)
        })
    }

    /// DuckDB picks any of the rows that tie for an ASOF match. The pick has to be repeatable,
    /// or the row to retract could not be found again.
    fn without_ties(&self, right: &str) -> String {
        let sides = self.conditions.iter().flat_map(Expr::operands);
        let compared = Vec::from_iter(sides.filter(|side| side.is_within(&self.right.columns)));
        let (partition, order) = (
            clause("PARTITION BY", &compared),
            clause("ORDER BY", &self.right.columns),
        );
        // DuckDB 1.5 fails in its rewrite of `row_number() = 1` when no other column is read.
        format!("(SELECT * FROM {right} QUALIFY lag(true) OVER ({partition} {order}) IS NULL)")
    }
}

/// A condition as it stands in a correlated subquery. DuckDB 1.5 turns a `<>` there into
/// `IS DISTINCT FROM`, which a NULL passes, so all that is or may become one is hidden from it.
fn correlation(condition: &Expr) -> String {
    match condition.comparison() {
        Some((_, how, _)) if !matches!(how, Comparison::NotEqual | Comparison::Distinct) => {
            condition.to_string()
        }
        _ => format!("({condition}) IS TRUE"),
    }
}
