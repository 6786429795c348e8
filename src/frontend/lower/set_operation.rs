//! `UNION`, `INTERSECT` and `EXCEPT`.

use serde_json::Value;

use super::bind::{Item, Names};
use super::scope::{Outer, Scope, same_name};
use super::{Lowering, Query};
use crate::error::Result;
use crate::frontend::ast;
use crate::ir::{Col, Expr, NULL_TYPE, Op, Rel, stored_type};
use crate::sql::{Column, join, list};

/// For each operand, its column for each output; none where `BY NAME` finds no such name.
type Layout = Vec<Vec<Option<Col>>>;

impl Lowering<'_> {
    pub(super) fn set_operation(&mut self, node: &Value, outer: &Outer) -> Result<Query> {
        let (operation, keeps_duplicates) =
            (ast::text(node, "setop_type"), node["setop_all"] == true);
        let operands = flattened(node)
            .into_iter()
            .map(|operand| self.query(operand, outer));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let (names, layout) = align(&operands, operation == "UNION_BY_NAME")?;
        let columns = self.common_columns(&names, &layout)?;
        let sides = operands.iter().zip(&layout);
        let sides = sides.map(|(operand, own)| self.conformed(&operand.rel, own, &columns));
        let mut rel = match operation {
            "UNION" | "UNION_BY_NAME" if keeps_duplicates => Rel::new(Op::Union, sides.collect()),
            "UNION" | "UNION_BY_NAME" => Rel::new(Op::Union, sides.collect()).distinct(&columns),
            "INTERSECT" | "EXCEPT" => {
                let op = Op::SetOperation {
                    intersects: operation == "INTERSECT",
                    keeps_duplicates,
                };
                let combined = sides.reduce(|left, right| Rel::new(op.clone(), vec![left, right]));
                combined.expect("a set operation has operands")
            }
            _ => bail_no_rule!("this set operation has no delta rule"),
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
        let is_ordered = ast::is_ordered(node) || operands.iter().any(|operand| operand.is_ordered);
        Ok(Query {
            is_ordered,
            ..Query::new(modifiers.apply(rel, &columns)?, outputs)
        })
    }

    /// New columns of the types that DuckDB gives the union.
    fn common_columns(&mut self, names: &[String], layout: &Layout) -> Result<Vec<Col>> {
        let ty = |col: &Option<Col>| col.map_or(NULL_TYPE, |col| self.symbols.ty(col));
        let rows = layout
            .iter()
            .map(|own| format!("SELECT {}", list(own.iter().map(|col| Expr::null(ty(col))))));
        let mut types = self.describe(&join(rows, " UNION ALL "))?;
        for (at, common) in types.iter_mut().enumerate() {
            if layout.iter().all(|own| ty(&own[at]) == NULL_TYPE) {
                common.ty = NULL_TYPE.into();
            }
        }
        let column = |(name, common): (&String, Column)| self.symbols.new_column(name, &common.ty);
        Ok(names.iter().zip(types).map(column).collect())
    }

    pub(super) fn conformed(&self, rel: &Rel, own: &[Option<Col>], columns: &[Col]) -> Rel {
        let computed = own.iter().zip(columns).map(|(own, col)| {
            let ty = stored_type(self.symbols.ty(*col));
            let expr = match own.filter(|own| self.symbols.ty(*own) != NULL_TYPE) {
                None => Expr::null(&ty),
                Some(own) if self.symbols.ty(own) == ty => own.into(),
                Some(own) => Expr::from(own).cast(&ty),
            };
            (*col, expr)
        });
        rel.project(computed.collect())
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
    let expanded = |operand| match is_chained(operand) {
        true => flattened(operand),
        false => vec![operand],
    };
    ast::operands(node).into_iter().flat_map(expanded).collect()
}

fn align(operands: &[Query], by_name: bool) -> Result<(Vec<String>, Layout)> {
    let mut names = Vec::from_iter(operands[0].outputs.iter().map(|it| it.0.clone()));
    if !by_name {
        if operands.iter().any(|it| it.outputs.len() != names.len()) {
            bail_no_rule!("the sides of a set operation differ in width");
        }
        let columns = |it: &Query| it.columns().into_iter().map(Some).collect();
        return Ok((names, operands.iter().map(columns).collect()));
    }
    for (name, _) in operands.iter().flat_map(|operand| &operand.outputs) {
        if !names.iter().any(|known| same_name(known, name)) {
            names.push(name.clone());
        }
    }
    let find = |operand: &Query, name: &str| {
        let found = operand.outputs.iter().find(|it| same_name(&it.0, name));
        found.map(|(_, col)| *col)
    };
    let columns = |operand| names.iter().map(|name| find(operand, name)).collect();
    let layout = operands.iter().map(columns).collect();
    Ok((names, layout))
}
