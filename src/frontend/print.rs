//! Turns a parse tree whose names are resolved into an [`Expr`].
//!
//! DuckDB prints each node with blanks for its operands, so no SQL dialect is written down here.
//! An operand that is only a constant stays in its node's text.

use serde_json::Value;

use super::ast;
use super::parse::{Parser, render_expressions};
use crate::error::Result;
use crate::ir::{Comparison, Expr, Kind};

pub fn expression(parser: &dyn Parser, node: &Value) -> Result<Expr> {
    let is_unlowered = |node: &&Value| {
        matches!(ast::class(node), "SUBQUERY" | "WINDOW") || ast::is_aggregate(node)
    };
    if ast::descendants(node).iter().any(is_unlowered) {
        bail_no_rule!("a subquery, window or aggregate in this position has no delta rule");
    }
    let mut blanks = vec![];
    let draft = draft(node.clone(), &mut blanks);
    draft.finish(&render_expressions(parser, &blanks)?)
}

pub fn comparison(kind: &str) -> Option<Comparison> {
    Some(match kind {
        "COMPARE_EQUAL" => Comparison::Equal,
        "COMPARE_NOTEQUAL" => Comparison::NotEqual,
        "COMPARE_LESSTHAN" => Comparison::Less,
        "COMPARE_GREATERTHAN" => Comparison::Greater,
        "COMPARE_LESSTHANOREQUALTO" => Comparison::LessOrEqual,
        "COMPARE_GREATERTHANOREQUALTO" => Comparison::GreaterOrEqual,
        "COMPARE_NOT_DISTINCT_FROM" => Comparison::NotDistinct,
        "COMPARE_DISTINCT_FROM" => Comparison::Distinct,
        _ => return None,
    })
}

pub fn is_logic(node: &Value) -> bool {
    matches!(ast::class(node), "COMPARISON" | "CONJUNCTION" | "BETWEEN")
        || matches!(
            ast::kind(node),
            "OPERATOR_NOT"
                | "OPERATOR_IS_NULL"
                | "OPERATOR_IS_NOT_NULL"
                | "COMPARE_IN"
                | "COMPARE_NOT_IN"
        )
}

enum Draft {
    Done(Expr),
    Compare(Comparison, Box<[Draft; 2]>),
    /// `blank` is its place among the nodes to print.
    Term {
        kind: Kind,
        blank: usize,
        is_operator: bool,
        operands: Vec<Draft>,
    },
}

fn kind_of(node: &Value) -> Kind {
    match (node["clock"].as_str(), node["volatile"].as_str()) {
        (Some(name), _) => Kind::Clock(name.into()),
        (_, Some(name)) => Kind::Volatile(name.into()),
        _ if ast::is_unnest(node) => Kind::Unnest,
        _ if ast::kind(node) == "OPERATOR_IS_NULL" => Kind::IsNull,
        _ if is_logic(node) => Kind::Logic,
        _ if is_truncation(node) => Kind::Truncation,
        _ if ast::kind(node) == "OPERATOR_COALESCE" => Kind::Coalesce,
        _ if ast::class(node) == "LAMBDA" => Kind::Lambda,
        _ if ast::is_cast_to_date(node) => Kind::Date,
        _ if node["is_operator"] == true && ast::function_name(node) == "*" => Kind::Product,
        _ => Kind::Other,
    }
}

/// With a unit that is a constant.
fn is_truncation(node: &Value) -> bool {
    ["date_trunc", "datetrunc", "time_bucket"].contains(&&*ast::function_name(node))
        && matches!(ast::children(node)[..], [unit, _] if !needs_own_term(unit))
}

/// DuckDB prints a `COLLATE` without the parentheses that it needs as an operand.
fn needs_own_term(node: &Value) -> bool {
    ast::descendants(node).into_iter().any(|node| {
        ast::bound_column(node).is_some()
            || ast::class(node) == "COLLATE"
            || matches!(
                kind_of(node),
                Kind::Clock(_) | Kind::Volatile(_) | Kind::Unnest
            )
    })
}

fn blank_name(at: usize) -> String {
    format!("#operand {at}#")
}

fn draft(mut node: Value, blanks: &mut Vec<Value>) -> Draft {
    if let Some(col) = ast::bound_column(&node) {
        return Draft::Done(col.into());
    }
    if let Some(value) = ast::integer(&node).filter(|value| *value >= 0) {
        return Draft::Done(Expr::integer(value));
    }
    if let Some(how) = comparison(ast::kind(&node)).filter(|_| ast::class(&node) == "COMPARISON") {
        return Draft::Compare(
            how,
            Box::new(["left", "right"].map(|side| draft(node[side].take(), blanks))),
        );
    }
    // The clock's rule needs to know which operand of these is which.
    let positional = match ast::class(&node) {
        "BETWEEN" => Some(Kind::Between),
        "CASE" => Some(Kind::Case),
        _ => (node["is_if"] == true).then_some(Kind::Case),
    };
    let has_clock = |node: &Value| {
        ast::descendants(node)
            .iter()
            .any(|it| it["clock"].is_string())
    };
    let needs_all = positional.is_some() && has_clock(&node);
    let (mut operands, children) = (vec![], ast::children(&node).len());
    for child in ast::children_mut(&mut node) {
        if needs_all || needs_own_term(child) {
            let blank = ast::column_named(&[blank_name(operands.len())]);
            operands.push(draft(ast::replace(child, blank), blanks));
        }
    }
    let is_or = ast::kind(&node) == "CONJUNCTION_OR";
    let kind = positional
        .or(is_or.then_some(Kind::Or))
        .filter(|_| operands.len() == children);
    let kind = kind.unwrap_or_else(|| kind_of(&node));
    let is_operator = node["is_operator"] == true
        || matches!(
            ast::class(&node),
            "COLLATE" | "OPERATOR" | "BETWEEN" | "CONJUNCTION"
        );
    let node = ast::unaliased(&node);
    let blank = blanks
        .iter()
        .position(|known| *known == node)
        .unwrap_or_else(|| {
            blanks.push(node);
            blanks.len() - 1
        });
    Draft::Term {
        kind,
        blank,
        is_operator,
        operands,
    }
}

impl Draft {
    fn finish(self, printed: &[String]) -> Result<Expr> {
        let (kind, sql, operands) = match self {
            Self::Done(expr) => return Ok(expr),
            Self::Compare(how, sides) => {
                let [left, right] = sides.map(|side| side.finish(printed));
                return Ok(Expr::compare(left?, how, right?));
            }
            Self::Term {
                kind,
                blank,
                is_operator,
                operands,
            } => {
                let sql = &printed[blank];
                let is_open = is_operator && !(sql.starts_with('(') && sql.ends_with(')'));
                let closed = is_open.then(|| format!("({sql})"));
                (kind, closed.unwrap_or_else(|| sql.clone()), operands)
            }
        };
        let mut placed = vec![];
        for (at, operand) in operands.into_iter().enumerate() {
            let name = crate::sql::ident(&blank_name(at));
            let [(start, _)] = Vec::from_iter(sql.match_indices(&name))[..] else {
                bail_no_rule!("DuckDB cannot print this query back");
            };
            placed.push((start..start + name.len(), operand.finish(printed)?));
        }
        placed.sort_by_key(|(place, _)| place.start);
        let (mut text, mut from) = (vec![], 0);
        for (place, _) in &placed {
            text.push(sql[from..place.start].into());
            from = place.end;
        }
        text.push(sql[from..].into());
        Ok(Expr::term(
            kind,
            text,
            placed.into_iter().map(|(_, operand)| operand).collect(),
        ))
    }
}
