//! Each operator as SQL over its inputs, by its definition.

use crate::ir::{
    Accumulator, Col, Comparison, Expr, Frame, GroupForm, MatchKind, Op, Recursion, Rel, Symbols,
    WindowCall, over,
};
use crate::physical::Stage;
use crate::sql::{Join, Query, all, clause, list, query};

/// A row's number in its partition.
pub(super) const POSITION: &str = "_duckstring_position";

/// A stage's operator applied to `input`, by its definition.
pub(super) fn operate(symbols: &Symbols, stage: &Stage, input: &Query) -> Query {
    let (keys, summed) = (stage.rel.op.keys(), fit_to_sum(stage.rel.input(), input));
    let grouped = |results: Vec<String>| grouped(&stage.rel.op, results, &summed);
    match &stage.rel.op {
        Op::Accumulate { accumulators, .. } => {
            let typed = |sql: Expr, col| symbols.cast(&sql.to_string(), col);
            let item =
                |(col, a): &(Col, Accumulator)| format!("{} AS {col}", typed(a.over_rows(), *col));
            grouped(accumulators.iter().map(item).collect())
        }
        Op::Aggregate { calls, .. } => grouped(
            calls
                .iter()
                .map(|call| format!("{} AS {}", call.whole, call.output))
                .collect(),
        ),
        Op::Window { calls, .. } => {
            let results = calls.iter().map(|(col, call)| {
                let order = order_with_ties(symbols, stage, call);
                format!("{} {} AS {col}", call.head, over(keys, &order, &call.frame))
            });
            let passed = stage.rel.input().columns.iter().map(Col::to_string);
            let all_rows = summed.select(list(passed.chain(results).chain(position(stage))));
            let bounds = calls
                .iter()
                .filter_map(|(col, call)| call.last_rank.map(|last| format!("{col} <= {last}")));
            match &Vec::from_iter(bounds)[..] {
                [] => all_rows,
                bounds => all_rows.filter(all(bounds)),
            }
        }
        Op::Top { order, count } => {
            // Ties go by the other columns, so that the same rows stay in from run to run.
            let ties = stage.rel.columns.iter();
            let ties = ties.map(|col| sort_key(symbols, *col).to_string());
            let terms = list(order.iter().map(ToString::to_string).chain(ties));
            // With no filter, DuckDB skips row groups by counts that include deleted rows.
            input
                .filter(sql!("random() < 2"))
                .order_by(terms)
                .limit(*count)
        }
        Op::Materialize => input.clone(),
        op => unreachable!("{op:?} is not computed from its input's rows"),
    }
}

/// The name under which the recursive term reads the table with the columns `working`.
pub(super) fn working_table(working: &[Col]) -> String {
    format!("_duckstring_working_{}", working[0].0)
}

/// The rows `first`, and all that `next` gives for the working table. Under `UNION`, rows also
/// differ by the expressions `apart`.
pub(super) fn iterated(of: &Recursion, first: &Query, next: &Query, apart: &[String]) -> Query {
    let items = list(
        of.columns
            .iter()
            .map(Col::to_string)
            .chain(apart.iter().cloned()),
    );
    let (first, next) = (first.select(&items), next.select(&items));
    let (name, all) = (
        working_table(of.working),
        if of.is_distinct { "" } else { " ALL" },
    );
    let result = of
        .working
        .iter()
        .zip(of.columns)
        .map(|(own, col)| format!("{own} AS {col}"));
    Query::text(format!(
        "WITH RECURSIVE {name}({}) AS ({first} UNION{all} {next}) SELECT {} FROM {name}",
        list(of.working),
        list(result)
    ))
}

/// DuckDB 1.5 hands back a column that it sorts by from the sort key, where -0.0 has become 0.0.
fn sort_key(symbols: &Symbols, col: Col) -> Expr {
    match ["FLOAT", "DOUBLE"]
        .iter()
        .any(|it| symbols.ty(col).contains(it))
    {
        true => Expr::fenced(col),
        false => col.into(),
    }
}

/// The terms that a call of `stage` is ordered by. See [`crate::physical::Band::ties`].
pub(super) fn order_with_ties(symbols: &Symbols, stage: &Stage, call: &WindowCall) -> Vec<String> {
    let mut terms = Vec::from_iter(call.order.iter().map(ToString::to_string));
    let counts_rows = call.reach.iter().flatten().any(|it| it.rows > 0);
    for col in stage
        .state
        .band
        .iter()
        .filter(|_| counts_rows)
        .flat_map(|it| &it.ties)
    {
        let spelling = symbols.column(*col).spelling(&col.to_string());
        terms.push(sort_key(symbols, *col).to_string());
        terms.extend(spelling.filter(|_| symbols.has_spellings(*col)));
    }
    terms
}

/// The keys of the groups that `op` makes of `rows`, any mask, and `results`.
pub(super) fn grouped(op: &Op, results: impl IntoIterator<Item = String>, rows: &Query) -> Query {
    let mut items = Vec::from_iter(op.keys().iter().map(Col::to_string));
    let by = op.keys();
    let by = match op {
        Op::Accumulate {
            form: GroupForm::Sets { mask, sets },
            ..
        } => {
            items.push(format!("GROUPING({}) AS {mask}", list(by)));
            let sets = sets.iter().map(|set| format!("({})", list(set)));
            format!("GROUPING SETS ({})", list(sets))
        }
        _ => list(by),
    };
    items.extend(results);
    rows.group_by(by, list(items))
}

/// The select item that numbers a resumable stage's rows.
fn position(stage: &Stage) -> Option<String> {
    let (keys, order) = (stage.rel.op.keys(), &stage.state.tail.as_ref()?.order);
    Some(sql!(
        "row_number() {} AS {POSITION}",
        over(keys, order, &Frame::default())
    ))
}

/// `rows` of `tree`, or a change to it, as the input of an aggregate.
///
/// DuckDB takes a join to have at most the product of its sides' rows, and derives the range of a
/// sum from that. For an outer or anti join with an empty side that range is 0 to 0, and the sum is
/// then folded away. It knows no bound for an `unnest`.
pub(super) fn fit_to_sum(tree: &Rel, rows: &Query) -> Query {
    let is_underestimated = |rel: &&Rel| match &rel.op {
        Op::Match(kind, _) => *kind != MatchKind::Semi,
        op => matches!(op, Op::Opaque { .. }),
    };
    match tree.tree().iter().any(is_underestimated) {
        true => rows.select(sql!("*, unnest(list_value(1)) AS _duckstring_unbounded")),
        false => rows.clone(),
    }
}

/// A map, expansion or filter of `input`, with a `carried` column passed along.
pub(super) fn row_by_row(rel: &Rel, input: &Query, carried: Option<&str>) -> Query {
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
            let mapped = input.select(with_carried(
                &mut rel.columns.iter().chain(unwanted.clone()).map(item),
            ));
            match unwanted.count() {
                0 => mapped,
                _ => mapped.select(columns),
            }
        }
        Op::Expand {
            call,
            outputs,
            outer,
        } => {
            let how = if *outer { Join::Left } else { Join::Inner };
            let rows = Query::relation(format!("LATERAL {call}"))
                .alias(format!("expanded({})", list(outputs)));
            input.join(how, &rows, true).select(columns)
        }
        Op::Filter(conditions) => input.filter(all(conditions)).select(columns),
        op => unreachable!("{op:?} does not work row by row"),
    }
}

/// An [`Op::Match`] apart from its inputs.
#[derive(Clone, Copy)]
pub(super) struct Matching<'a> {
    pub symbols: &'a Symbols,
    pub kind: &'a MatchKind,
    pub conditions: &'a [Expr],
    pub left: &'a Rel,
    pub right: &'a Rel,
}

impl Matching<'_> {
    pub fn query(&self, columns: &str, left: &Query, right: &Query) -> Query {
        let on = match self.kind {
            MatchKind::Asof { .. } => all(self.conditions.iter().map(|it| self.sorted_by(it))),
            _ => all(self.conditions),
        };
        let joined = |how| left.join(how, right, &on);
        let added = |value: String, output: &Col| left.select(format!("*, {value} AS {output}"));
        let matches = right.filter(all(self.conditions.iter().map(correlation)));
        let exists = format!("EXISTS {}", matches.select(1));
        let rows = match self.kind {
            MatchKind::Left => joined(Join::Left),
            MatchKind::Full => joined(Join::Full),
            // DuckDB runs a correlated EXISTS in two passes, but is surer of it on odd conditions.
            MatchKind::Semi if self.is_hash_join() => joined(Join::Semi),
            MatchKind::Anti if self.is_hash_join() => joined(Join::Anti),
            MatchKind::Semi => left.filter(exists),
            MatchKind::Anti => left.filter(format!("NOT {exists}")),
            MatchKind::Exists(output) => added(exists, output),
            MatchKind::Single(value) => added(matches.select(value).to_string(), value),
            MatchKind::Asof { outer } => {
                let how = if *outer { Join::AsofLeft } else { Join::Asof };
                self.seeming_large(left)
                    .join(how, &self.without_ties(right), &on)
            }
            MatchKind::Any { .. } => unreachable!("a pass rewrites ANY"),
        };
        rows.select(columns)
    }

    fn sorted_by(&self, expr: &Expr) -> Expr {
        expr.replaced(&mut |part| Some(sort_key(self.symbols, part.as_column()?)))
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

    /// DuckDB runs an ASOF join of a few left rows as an aggregate, which turns -0.0 in a nested
    /// value into 0.0. A row would then be retracted otherwise than it was stored.
    fn seeming_large(&self, left: &Query) -> Query {
        let symbols = self.symbols;
        let is_at_risk =
            |col: &Col| symbols.column(*col).is_nested() && symbols.has_spellings(*col);
        if !self
            .left
            .columns
            .iter()
            .chain(&self.right.columns)
            .any(is_at_risk)
        {
            return left.clone();
        }
        let never = query!("SELECT NULL AS _duckstring_never FROM range(1000) WHERE random() > 2");
        Query::union_by_name([left.clone(), never])
    }

    /// DuckDB picks any of the rows that tie for an ASOF match. The pick has to be repeatable,
    /// or the row to retract could not be found again.
    fn without_ties(&self, right: &Query) -> Query {
        let sides = self.conditions.iter().flat_map(Expr::operands);
        let compared = sides.filter(|side| side.is_within(&self.right.columns));
        let compared = Vec::from_iter(compared.map(|side| self.sorted_by(side)));
        let others = self.right.columns.iter();
        let others = Vec::from_iter(others.map(|col| sort_key(self.symbols, *col)));
        let partition = clause("PARTITION BY", &compared);
        let order = clause("ORDER BY", &others);
        // DuckDB 1.5 fails in its rewrite of `row_number() = 1` when no other column is read.
        right
            .select("*")
            .qualify(sql!("lag(true) OVER ({partition} {order}) IS NULL"))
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
