//! From the text of a `freeze` or `expire` condition to the [`Region`] in which it holds now.

use std::sync::Arc;

use serde_json::Value;

use super::{Builtins, Lookup};
use crate::cache::Cache;
use crate::error::{Error, Result, or_no_rule};
use crate::frontend::parse::{parse_expression, render_expression, render_query};
use crate::frontend::{Accepted, Assumptions, ast};
use crate::ir::{Col, Comparison, Expr, Kind, Op, Rel};
use crate::session::{Session, Settings};
use crate::sql::{Column, Condition, all, digest, list, literal};
use crate::store::{Bound, Catalogs, Region};

/// The conjuncts of a condition, in which the column `n` is the nth that it was given.
type Lowered = (Option<Vec<Expr>>, Assumptions);

/// By instance, query and settings.
static LOWERED: Cache<(u64, String, Settings), Arc<Lowered>> = Cache::new(256);

/// `option` names the argument that gave `text`, a condition on `columns`.
pub fn region(session: &Session, option: &str, text: &str, columns: &[Column]) -> Result<Region> {
    let about = |error: Error| error.about(format!("{option} must be a condition on its columns"));
    session.take_test_clock()?;
    let conjuncts = conjuncts(session, text, columns).map_err(about)?;
    if let Some(function) = conjuncts.iter().find_map(Expr::volatile) {
        bail!("{option} cannot use {function}, which is not deterministic");
    }
    let readings = Vec::from_iter(conjuncts.iter().flat_map(Expr::readings));
    let values = evaluated(
        session,
        &Vec::from_iter(readings.iter().map(|it| it.to_string())),
    )?;
    let stopped = Vec::from_iter(conjuncts.iter().map(|conjunct| {
        conjunct.replaced(&mut |expr| {
            let at = readings.iter().position(|it| *it == expr)?;
            Some(Expr::constant(&values[at]))
        })
    }));
    let marked = |exprs: &[Expr]| {
        let marker = |col: Col| Expr::constant(Condition::marker(&columns[col.0].name));
        all(exprs
            .iter()
            .map(|it| it.replaced(&mut |it| it.as_column().map(marker))))
    };
    let mut bounds = vec![];
    let shape = Vec::from_iter(stopped.iter().map(|it| unbounded(it, columns, &mut bounds)));
    Ok(Region {
        condition: Condition::parse(&marked(&stopped)),
        shape: digest(&marked(&shape)),
        bounds,
    })
}

fn conjuncts(session: &Session, text: &str, columns: &[Column]) -> Result<Vec<Expr>> {
    let tree = parse_expression(session, text)?;
    // A macro may hide a subquery too, and only lowering shows that.
    for with_calls in [false, true] {
        let mut folded = tree.clone();
        fold(session, &mut folded, with_calls)?;
        let text = match folded == tree {
            true => text.into(),
            false => render_expression(session, &folded)?,
        };
        if let Some(conjuncts) = lowered(session, &text, columns)? {
            return Ok(conjuncts);
        }
    }
    bail!("it needs more than one row, the clock, and subqueries that read none of its columns")
}

/// Puts its present value in place of each subquery, and `with_calls` of each call on no column.
fn fold(session: &Session, node: &mut Value, with_calls: bool) -> Result<()> {
    let (class, how) = (ast::class(node), ast::text(node, "subquery_type"));
    let is_call = with_calls && class == "FUNCTION" && !ast::contains_class(node, "COLUMN_REF");
    let value = if is_call || (class == "SUBQUERY" && how != "ANY") {
        evaluated(session, &[render_expression(session, node)?])?.remove(0)
    } else if class == "SUBQUERY" && ast::text(node, "comparison_type") == "COMPARE_EQUAL" {
        fold(session, &mut node["child"], with_calls)?;
        let rows = render_query(session, &node["subquery"]["node"])?;
        let rows = session.query(&sql!(
            "SELECT DISTINCT CAST(#1 AS VARCHAR), typeof(#1) FROM ({rows}) ORDER BY 1"
        ))?;
        match list(rows.iter().map(|row| constant(row.text(0), row.str(1)))) {
            values if values.is_empty() => "false".into(),
            values => format!(
                "({}) IN ({values})",
                render_expression(session, &node["child"])?
            ),
        }
    } else {
        return ast::try_each_child(node, |child| fold(session, child, with_calls));
    };
    ast::replace(node, parse_expression(session, &value)?);
    Ok(())
}

/// A constant for each of these expressions, which read no column.
fn evaluated(session: &Session, exprs: &[String]) -> Result<Vec<String>> {
    if exprs.is_empty() {
        return Ok(vec![]);
    }
    let items = (1..=exprs.len()).map(|at| sql!("CAST(#{at} AS VARCHAR), typeof(#{at})"));
    let row = session.query_row(&format!(
        "SELECT {} FROM (SELECT {})",
        list(items),
        list(exprs)
    ))?;
    Ok((0..exprs.len())
        .map(|at| constant(row.text(2 * at), row.str(2 * at + 1)))
        .collect())
}

fn constant(text: Option<&str>, ty: &str) -> String {
    match text {
        Some(text) => format!("CAST({} AS {ty})", literal(text)),
        None => Expr::null(ty).to_string(),
    }
}

/// None unless the condition is one on each row alone.
fn lowered(session: &Session, text: &str, columns: &[Column]) -> Result<Option<Vec<Expr>>> {
    let nulls = list(columns.iter().map(|it| it.item(Expr::null(&it.ty))));
    let shown = (0..)
        .zip(columns)
        .map(|(at, it)| format!("{} AS \"column {at}\"", it.quoted()));
    let query = format!(
        "SELECT {} FROM (SELECT {nulls}) WHERE ({text}\n)",
        list(shown)
    );
    let (catalogs, builtins) = (Catalogs::new(session), Builtins::default());
    let lookup = Lookup::new(&catalogs, &builtins, None);
    let key = (session.instance(), query, session.settings());
    if let Some(known) = LOWERED.get(&key)
        && known.1.still_hold(&lookup)?
    {
        return Ok(known.0.clone());
    }
    let mut accepted = Accepted::new(&lookup, &key.1)?;
    let plan = or_no_rule(accepted.lower(None))?;
    let conjuncts = plan.and_then(|plan| filters(&plan.root, &plan.outputs));
    LOWERED.insert(key, Arc::new((conjuncts.clone(), accepted.assumptions())));
    Ok(conjuncts)
}

/// The conditions of a plan that only filters one row, with each of `outputs` numbered by its place.
fn filters(root: &Rel, outputs: &[Col]) -> Option<Vec<Expr>> {
    let mut meanings = Vec::from_iter(
        (0..)
            .zip(outputs)
            .map(|(at, col)| (*col, Expr::from(Col(at)))),
    );
    let mut conjuncts = vec![];
    for rel in root.graph() {
        let meant = |expr: &Expr, meanings: &[(Col, Expr)]| {
            let meaning = |col| {
                meanings
                    .iter()
                    .find(|it| it.0 == col)
                    .map(|it| it.1.clone())
            };
            expr.replaced(&mut |it| meaning(it.as_column()?))
        };
        match &rel.op {
            Op::Filter(conditions) => {
                conjuncts.extend(conditions.iter().map(|it| meant(it, &meanings)))
            }
            Op::Map(computed) => {
                for (col, expr) in computed {
                    meanings.push((*col, meant(expr, &meanings)));
                }
            }
            Op::Unit(_) | Op::Subquery { .. } => {}
            _ => return None,
        }
    }
    Some(conjuncts)
}

/// `test` without the values that bound it, which are added to `bounds`.
fn unbounded(test: &Expr, columns: &[Column], bounds: &mut Vec<Bound>) -> Expr {
    use Comparison::{Greater, GreaterOrEqual, Less, LessOrEqual};
    match (test.kind(), test.operands()) {
        (Some(Kind::Or), cases) => {
            let cases = cases.iter().map(|it| unbounded(it, columns, bounds));
            Expr::listed(Kind::Or, "any(", cases.collect(), ")")
        }
        (Some(Kind::Compare(how @ (Less | LessOrEqual | Greater | GreaterOrEqual))), [a, b])
            if a.has_columns() != b.has_columns() =>
        {
            let (varying, value) = if a.has_columns() { (a, b) } else { (b, a) };
            let typed =
                varying.replaced(&mut |it| Some(Expr::null(&columns[it.as_column()?.0].ty)));
            let is_upper = matches!(how, Less | LessOrEqual) == a.has_columns();
            bounds.push(Bound {
                value: format!("(CASE WHEN true THEN {value} ELSE {typed} END)"),
                is_upper,
            });
            Expr::compare(varying.clone(), *how, Expr::constant(is_upper.to_string()))
        }
        _ => test.clone(),
    }
}
