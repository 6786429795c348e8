//! The current rows of a tree as SQL, with a [`Restriction`] pushed down to its scans.

use super::restriction::Restriction;
use super::union_all;
use crate::query::ir::{
    Col, Comparison, Condition, Expr, Graph, MatchKind, NULL_SAFE_EQUAL, Op, Rel, StageId,
};
use crate::sql::{Column, all, clause, ident, list};

#[derive(Clone)]
pub struct Printer<'a> {
    pub graph: &'a Graph,
    /// What follows `FROM` to read each stage.
    pub tables: Vec<String>,
    /// The side table of each stage, which exists only if it is a window that can resume.
    pub tails: Vec<String>,
}

pub fn select(columns: &str, from: &str) -> String {
    format!("SELECT {columns} FROM {from}")
}

/// The select list that gives each of `cols` the name of the matching column.
pub fn renaming(cols: &[Col], columns: &[Column]) -> String {
    list(
        cols.iter()
            .zip(columns)
            .map(|(col, column)| format!("{col} AS {}", column.quoted())),
    )
}

impl Printer<'_> {
    /// `outputs` of `rel` under the names in `columns`.
    pub fn named(&self, rel: &Rel, outputs: &[Col], columns: &[Column]) -> String {
        select(&renaming(outputs, columns), &self.state(rel))
    }

    /// All rows of `rel`, fit to follow `FROM`.
    pub fn state(&self, rel: &Rel) -> String {
        self.restricted(rel, &Restriction::default())
    }

    /// Exactly the rows of `rel` that pass `within`.
    pub(super) fn restricted(&self, rel: &Rel, within: &Restriction) -> String {
        let columns = list(&rel.columns);
        let below: Vec<Restriction> = rel
            .inputs()
            .into_iter()
            .enumerate()
            .map(|(at, input)| self.pushed(rel, at, input, within))
            .collect();
        let inputs: Vec<String> = rel
            .inputs()
            .into_iter()
            .zip(&below)
            .map(|(input, within)| self.restricted(input, within))
            .collect();
        let sql = match &rel.op {
            Op::Scan { source, .. } => select(
                &self.leaf_columns(rel),
                &self.graph.sources[source.0].relation,
            ),
            Op::Stored { stage, .. } => select(&self.leaf_columns(rel), &self.tables[stage.0]),
            Op::Unit => format!("SELECT 1 AS {columns}"),
            Op::Opaque { sql, outputs, .. } => {
                select(&columns, &format!("{sql} AS opaque({})", list(outputs)))
            }
            Op::Map { .. } | Op::Expand { .. } | Op::Filter { .. } => {
                row_by_row(rel, &inputs[0], &[])
            }
            Op::Join { conditions, .. } => format!(
                "{} WHERE {}",
                select(&columns, &list(&inputs)),
                all(conditions)
            ),
            Op::Match {
                kind,
                right,
                conditions,
                ..
            } => Matching {
                kind: *kind,
                conditions,
                right,
            }
            .sql(&columns, &inputs[0], &inputs[1]),
            Op::Union { .. } => union_all(inputs.iter().map(|input| select(&columns, input))),
        };
        // Restricting the right side of a match only saves work.
        let deciding = if matches!(rel.op, Op::Match { .. }) {
            &below[..1]
        } else {
            &below
        };
        let is_applied = deciding
            .iter()
            .any(|pushed| pushed.keys.len() == within.keys.len());
        if is_applied {
            format!("({sql})")
        } else {
            within.inside(&format!("({sql})"))
        }
    }

    /// As much of `within` as holds for the input of `rel` at position `at`.
    fn pushed(&self, rel: &Rel, at: usize, input: &Rel, within: &Restriction) -> Restriction {
        let direct = |near: &Expr| {
            (!near.columns.is_empty() && near.is_within(&input.columns)).then(|| near.clone())
        };
        match &rel.op {
            Op::Map { computed, .. } => within.moved(|near| {
                let definition = computed
                    .iter()
                    .find(|(col, _)| near.as_column() == Some(*col));
                definition
                    .map_or(Some(near), |(_, expr)| {
                        Some(expr).filter(|expr| !expr.expands)
                    })
                    .and_then(direct)
            }),
            Op::Union { .. } => within.clone(),
            Op::Match {
                kind: MatchKind::Full,
                ..
            } => Restriction::default(),
            Op::Match {
                left, conditions, ..
            } if at == 1 => within.moved(|near| {
                self.equal_in(
                    input,
                    near.as_column().filter(|col| left.columns.contains(col))?,
                    conditions,
                )
            }),
            Op::Join { conditions, .. } => within.moved(|near| {
                direct(near).or_else(|| self.equal_in(input, near.as_column()?, conditions))
            }),
            _ => within.moved(direct),
        }
    }

    /// A column of `input` that `conditions` make equal to `col`.
    fn equal_in(&self, input: &Rel, col: Col, conditions: &[Condition]) -> Option<Expr> {
        let mut equal = [col].into();
        self.graph.add_equal_columns(conditions, &mut equal);
        equal
            .into_iter()
            .find(|col| input.columns.contains(col))
            .map(Expr::from)
    }

    /// The select list that reads a source or a stage, or a change to one.
    pub(super) fn leaf_columns(&self, leaf: &Rel) -> String {
        match &leaf.op {
            Op::Scan { names, .. } => list(
                names
                    .iter()
                    .map(|(col, name)| format!("{} AS {col}", ident(name))),
            ),
            Op::Stored { stage, origins } => list(
                origins
                    .iter()
                    .map(|(col, origin)| format!("{} AS {col}", self.stored_name(*stage, *origin))),
            ),
            _ => list(&leaf.columns),
        }
    }

    /// The columns of a stage's table. They are named by position, which every DuckDB version
    /// compiles alike.
    pub fn stored_columns(&self, stage: StageId) -> Vec<Column> {
        let columns = &self.graph.stages[stage.0].columns;
        columns
            .iter()
            .map(|col| Column::new(self.stored_name(stage, *col), self.graph.ty(*col)))
            .collect()
    }

    pub(super) fn stored_name(&self, stage: StageId, col: Col) -> String {
        let position = self.graph.stages[stage.0]
            .columns
            .iter()
            .position(|own| *own == col);
        format!("s{}", position.unwrap_or_default())
    }
}

/// A map, expansion or filter of `input`, with the `carried` columns passed along.
pub(super) fn row_by_row(rel: &Rel, input: &str, carried: &[&str]) -> String {
    let with_carried = |columns: Vec<String>| {
        list(
            columns
                .iter()
                .map(String::as_str)
                .chain(carried.iter().copied()),
        )
    };
    let columns = with_carried(rel.columns.iter().map(Col::to_string).collect());
    match &rel.op {
        Op::Map { computed, .. } => {
            let passed = rel
                .columns
                .iter()
                .filter(|col| computed.iter().all(|(defined, _)| defined != *col));
            let items = passed.map(Col::to_string).chain(
                computed
                    .iter()
                    .map(|(col, expr)| format!("{expr} AS {col}")),
            );
            let mapped = select(&with_carried(items.collect()), input);
            // An unnest stays for the rows it makes even when its value is not wanted.
            if computed.iter().all(|(col, _)| rel.columns.contains(col)) {
                mapped
            } else {
                select(&columns, &format!("({mapped})"))
            }
        }
        Op::Expand {
            call,
            outputs,
            outer,
            ..
        } => {
            let how = if *outer { "LEFT" } else { "INNER" };
            select(
                &columns,
                &format!(
                    "{input} {how} JOIN LATERAL {call} AS expanded({}) ON true",
                    list(outputs)
                ),
            )
        }
        Op::Filter { conditions, .. } => {
            format!("{} WHERE {}", select(&columns, input), all(conditions))
        }
        _ => select(&columns, input),
    }
}

/// An [`Op::Match`] apart from its inputs.
#[derive(Clone, Copy)]
pub(super) struct Matching<'a> {
    pub kind: MatchKind,
    pub conditions: &'a [Condition],
    pub right: &'a Rel,
}

impl Matching<'_> {
    pub fn sql(&self, columns: &str, left: &str, right: &str) -> String {
        let on = all(self.conditions);
        let joined =
            |how: &str, right: &str| select(columns, &format!("{left} {how} JOIN {right} ON {on}"));
        let added = |value: String, output: Col| {
            select(
                columns,
                &format!("(SELECT *, {value} AS {output} FROM {left})"),
            )
        };
        let exists = format!("EXISTS (SELECT 1 FROM {right} WHERE {on})");
        match self.kind {
            MatchKind::Left => joined("LEFT", right),
            MatchKind::Full => joined("FULL", right),
            // DuckDB runs a correlated EXISTS in two passes, but is surer of it on odd conditions.
            MatchKind::Semi if self.is_hash_join() => joined("SEMI", right),
            MatchKind::Anti if self.is_hash_join() => joined("ANTI", right),
            MatchKind::Semi => format!("{} WHERE {exists}", select(columns, left)),
            MatchKind::Anti => format!("{} WHERE NOT {exists}", select(columns, left)),
            MatchKind::Exists(output) => added(exists, output),
            MatchKind::Single { value, output } => {
                added(format!("(SELECT {value} FROM {right} WHERE {on})"), output)
            }
            MatchKind::Asof { outer } => joined(
                if outer { "ASOF LEFT" } else { "ASOF" },
                &self.without_ties(right),
            ),
        }
    }

    /// Whether each condition compares the two sides, and one is an equality.
    fn is_hash_join(&self) -> bool {
        let is_right = |side: &Expr| side.is_within(&self.right.columns);
        let is_left = |side: &Expr| !side.columns.iter().any(|c| self.right.columns.contains(c));
        let operators = self.conditions.iter().map(|condition| {
            let Comparison {
                left: a,
                operator,
                right: b,
            } = condition.comparison.as_ref()?;
            ((is_left(a) && is_right(b)) || (is_right(a) && is_left(b))).then_some(*operator)
        });
        let operators: Option<Vec<&str>> = operators.collect();
        operators.is_some_and(|all| all.contains(&"=") || all.contains(&NULL_SAFE_EQUAL))
    }

    /// DuckDB picks any of the rows that tie for an ASOF match. The pick has to be repeatable,
    /// or the row to retract could not be found again.
    fn without_ties(&self, right: &str) -> String {
        let sides = self
            .conditions
            .iter()
            .filter_map(|condition| condition.comparison.as_ref())
            .flat_map(|c| [&c.left, &c.right]);
        let compared: Vec<&Expr> = sides
            .filter(|side| side.is_within(&self.right.columns))
            .collect();
        let (partition, order) = (
            clause("PARTITION BY", &compared),
            clause("ORDER BY", &self.right.columns),
        );
        // DuckDB 1.5 fails in its rewrite of `row_number() = 1` when no other column is read.
        format!("(SELECT * FROM {right} QUALIFY lag(true) OVER ({partition} {order}) IS NULL)")
    }
}
