//! `UNION`, `INTERSECT` and `EXCEPT`. All but `UNION ALL` count each row on each side.

use serde_json::Value;

use super::bind::{Item, Names};
use super::correlation::Outer;
use super::expressions::null_of;
use super::scope::{Scope, same_name};
use super::{Lowering, Query};
use crate::error::{Cause, Result};
use crate::query::ir::{Accumulator, Col, Expr, NULL_TYPE, Op, Rel};
use crate::query::{ast, no_rule};
use crate::sql::{join, list};

/// For each operand, its column for each output; none where `BY NAME` finds no such name.
type Layout = Vec<Vec<Option<Col>>>;

impl Lowering<'_> {
    pub(super) fn set_operation(&mut self, node: &Value, outer: Option<&Outer>) -> Result<Query> {
        let (operation, keeps_duplicates) =
            (ast::text(node, "setop_type"), node["setop_all"] == true);
        let (operands, domain) = match (self.operands(node, None), outer) {
            (Err(error), Some(outer)) if error.cause == Cause::NoRule => {
                let (domain, around) = self.wide_domain(node, outer)?.ok_or(error)?;
                (self.operands(node, Some(&around))?, Some(domain))
            }
            (operands, _) => (operands?, None),
        };
        let (keys, ties) = domain
            .map(|domain| (domain.rel.columns, domain.ties))
            .unwrap_or_default();
        let (names, layout) = align(&operands, operation == "UNION_BY_NAME")?;
        let columns = [self.common_columns(&names, &layout)?, keys.clone()].concat();
        let mut sides = operands
            .into_iter()
            .zip(&layout)
            .map(|(operand, own)| {
                let own: Vec<_> = own
                    .iter()
                    .copied()
                    .chain(keys.iter().copied().map(Some))
                    .collect();
                self.conformed(operand.rel, &own, &columns)
            })
            .collect::<Vec<_>>();
        let mut rel = match operation {
            "UNION" | "UNION_BY_NAME" => {
                let all = Rel {
                    op: Op::Union { inputs: sides },
                    columns: columns.clone(),
                };
                if keeps_duplicates {
                    all
                } else {
                    self.distinct(all, columns.clone())?
                }
            }
            _ => {
                let first = sides.remove(0);
                sides.into_iter().try_fold(first, |left, right| {
                    self.counted(left, right, &columns, operation, keeps_duplicates)
                })?
            }
        };
        let outputs: Vec<(String, Col)> = names.into_iter().zip(columns).collect();
        let scope = Scope::of(vec![], outputs.clone());
        let items: Vec<Item> = outputs
            .iter()
            .map(|(name, col)| Item {
                name: name.clone(),
                has_alias: true,
                expr: ast::column(*col),
            })
            .collect();
        let modifiers = self.modifiers(node, &Names::new(&scope, &items))?;
        let mut columns: Vec<Col> = outputs.iter().map(|(_, col)| *col).collect();
        for extra in &modifiers.extras {
            columns.push(self.column_for(&mut rel, &scope, extra)?);
        }
        let rel = self.apply_modifiers(rel, &modifiers, &columns, &keys)?;
        Ok(Query {
            correlation: ties,
            ..Query::new(rel, outputs)
        })
    }

    /// Lowers each operand, for every row of the `domain` if there is one.
    fn operands(&mut self, node: &Value, domain: Option<&Outer>) -> Result<Vec<Query>> {
        let lower = |operand| {
            let query = self.query(operand, domain)?;
            Ok(match domain {
                Some(domain) => Query::new(
                    domain.rel.clone().join(query.rel, query.correlation),
                    query.outputs,
                ),
                None => query,
            })
        };
        flattened(node).into_iter().map(lower).collect()
    }

    /// New columns of the types that DuckDB gives the union.
    fn common_columns(&mut self, names: &[String], layout: &Layout) -> Result<Vec<Col>> {
        let ty = |col: &Option<Col>| col.map_or(NULL_TYPE, |col| self.graph.ty(col));
        let rows = layout
            .iter()
            .map(|own| format!("SELECT {}", list(own.iter().map(|col| null_of(ty(col))))));
        let mut types = self.describe(&join(rows, " UNION ALL "))?;
        for (at, common) in types.iter_mut().enumerate() {
            if layout.iter().all(|own| ty(&own[at]) == NULL_TYPE) {
                *common = NULL_TYPE.into();
            }
        }
        Ok(names
            .iter()
            .zip(types)
            .map(|(name, ty)| self.graph.new_column(name, ty))
            .collect())
    }

    fn conformed(&self, rel: Rel, own: &[Option<Col>], columns: &[Col]) -> Rel {
        let computed = own.iter().zip(columns).map(|(own, col)| {
            let ty = self.graph.ty(*col).replace(NULL_TYPE, "INTEGER");
            let expr = match own.filter(|own| self.graph.ty(*own) != NULL_TYPE) {
                None => Expr::constant(null_of(&ty)),
                Some(own) if self.graph.ty(own) == ty => own.into(),
                Some(own) => Expr::over(format!("CAST({own} AS {ty})"), [own]),
            };
            (*col, expr)
        });
        rel.project(computed.collect())
    }

    /// `INTERSECT` or `EXCEPT` of two relations that have `columns`.
    fn counted(
        &mut self,
        left: Rel,
        right: Rel,
        columns: &[Col],
        operation: &str,
        keeps_duplicates: bool,
    ) -> Result<Rel> {
        let is_left = self.graph.new_column("left side", "BOOLEAN");
        let tagged = [(left, "true"), (right, "CAST(NULL AS BOOLEAN)")]
            .map(|(side, tag)| side.map(vec![(is_left, Expr::constant(tag))]));
        let both = Rel {
            op: Op::Union {
                inputs: tagged.into(),
            },
            columns: [columns, &[is_left]].concat(),
        };
        let mut group = self.group(both, columns.to_vec());
        let (rows, lefts) = (
            group.rows(),
            self.accumulator(&mut group, Accumulator::Count(is_left))?,
        );
        let copies = match (operation, keeps_duplicates) {
            ("INTERSECT", _) => format!("least({lefts}, {rows} - {lefts})"),
            ("EXCEPT", true) => format!("2 * {lefts} - {rows}"),
            ("EXCEPT", false) => format!("CAST({lefts} = {rows} AS BIGINT)"),
            _ => return Err(no_rule("this set operation has no delta rule")),
        };
        let mut rel =
            self.store_group(group)?
                .filter([Expr::over(format!("{copies} > 0"), [rows, lefts]).into()]);
        if keeps_duplicates {
            self.define(
                &mut rel,
                Expr {
                    expands: true,
                    ..Expr::over(format!("unnest(range({copies}))"), [rows, lefts])
                },
            )?;
        }
        Ok(rel.narrowed(columns))
    }
}

/// The operands, with those of a chain of like unions side by side.
fn flattened(node: &Value) -> Vec<&Value> {
    let is_chained = |operand: &Value| {
        ast::text(node, "setop_type").starts_with("UNION")
            && ["setop_type", "setop_all"]
                .iter()
                .all(|key| operand[key] == node[key])
            && ast::items(operand, "modifiers").is_empty()
            && ast::ctes(operand).is_empty()
    };
    ast::operands(node)
        .into_iter()
        .flat_map(|operand| {
            if is_chained(operand) {
                flattened(operand)
            } else {
                vec![operand]
            }
        })
        .collect()
}

fn align(operands: &[Query], by_name: bool) -> Result<(Vec<String>, Layout)> {
    let mut names: Vec<String> = operands[0]
        .outputs
        .iter()
        .map(|(name, _)| name.clone())
        .collect();
    if !by_name {
        if operands
            .iter()
            .any(|operand| operand.outputs.len() != names.len())
        {
            return Err(no_rule("the sides of a set operation differ in width"));
        }
        return Ok((
            names,
            operands
                .iter()
                .map(|operand| operand.columns().into_iter().map(Some).collect())
                .collect(),
        ));
    }
    for (name, _) in operands.iter().flat_map(|operand| &operand.outputs) {
        if !names.iter().any(|known| same_name(known, name)) {
            names.push(name.clone());
        }
    }
    let find = |operand: &Query, name: &str| {
        operand
            .outputs
            .iter()
            .find(|(own, _)| same_name(own, name))
            .map(|(_, col)| *col)
    };
    let layout = operands
        .iter()
        .map(|operand| names.iter().map(|name| find(operand, name)).collect())
        .collect();
    Ok((names, layout))
}
