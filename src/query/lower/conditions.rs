//! Splits `WHERE`, `ON`, `HAVING` and `QUALIFY` into conjuncts.

use serde_json::Value;

use super::Lowering;
use super::bind::columns_in;
use super::expressions::{rebuild, require_within};
use super::scope::Scope;
use crate::error::Result;
use crate::query::ast;
use crate::query::ir::{Condition, Expr, NULL_SAFE_EQUAL, Rel};

const AND: &str = "CONJUNCTION_AND";
const OR: &str = "CONJUNCTION_OR";

pub fn comparison_operator(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "COMPARE_EQUAL" => "=",
        "COMPARE_NOTEQUAL" => "<>",
        "COMPARE_LESSTHAN" => "<",
        "COMPARE_GREATERTHAN" => ">",
        "COMPARE_LESSTHANOREQUALTO" => "<=",
        "COMPARE_GREATERTHANOREQUALTO" => ">=",
        "COMPARE_NOT_DISTINCT_FROM" => NULL_SAFE_EQUAL,
        "COMPARE_DISTINCT_FROM" => "IS DISTINCT FROM",
        _ => return None,
    })
}

/// The conjuncts of a predicate. `(a AND b) OR (a AND c)` gives `a` and `b OR c`, so that a join
/// key repeated in every branch is found.
pub fn conjuncts(predicate: &Value) -> Vec<Value> {
    ast::terms(predicate, AND)
        .into_iter()
        .flat_map(factor)
        .collect()
}

fn factor(conjunct: Value) -> Vec<Value> {
    let mut branches: Vec<Vec<Value>> = ast::terms(&conjunct, OR)
        .iter()
        .map(|branch| ast::terms(branch, AND))
        .collect();
    let is_common =
        |term: &&Value| is_infallible(term) && branches.iter().all(|branch| branch.contains(term));
    let mut common: Vec<Value> = branches[0].iter().filter(is_common).cloned().collect();
    if branches.len() == 1 || common.is_empty() {
        return vec![conjunct];
    }
    branches
        .iter_mut()
        .for_each(|branch| branch.retain(|term| !common.contains(term)));
    if branches.iter().all(|branch| !branch.is_empty()) {
        common.push(ast::conjunction(
            OR,
            branches
                .into_iter()
                .map(|branch| ast::conjunction(AND, branch))
                .collect(),
        ));
    }
    common
}

fn tests_distinctness(node: &Value) -> bool {
    let mut nodes = ast::descendants(node).into_iter();
    nodes.any(|node| ast::kind(node).ends_with("DISTINCT_FROM"))
}

fn is_infallible(node: &Value) -> bool {
    let is_logic = matches!(ast::class(node), "COMPARISON" | "CONJUNCTION" | "BETWEEN")
        || matches!(
            ast::kind(node),
            "OPERATOR_NOT"
                | "OPERATOR_IS_NULL"
                | "OPERATOR_IS_NOT_NULL"
                | "COMPARE_IN"
                | "COMPARE_NOT_IN"
        );
    let is_constant = || columns_in(node).is_empty() && !ast::contains_class(node, "SUBQUERY");
    ast::bound_column(node).is_some()
        || (is_logic && ast::children(node).into_iter().all(is_infallible))
        || is_constant()
}

impl Lowering<'_> {
    /// Prints a bound conjunct that has no subqueries left.
    pub(super) fn condition(&self, conjunct: &Value) -> Result<Condition> {
        let has_columns = |side| !columns_in(&conjunct[side]).is_empty();
        let condition = match comparison_operator(ast::kind(conjunct)) {
            Some(operator) if has_columns("left") && has_columns("right") => Condition::compare(
                self.print(&conjunct["left"])?,
                operator,
                self.print(&conjunct["right"])?,
            ),
            // DuckDB 1.5 skips a block of NULLs that IS DISTINCT FROM under an OR would keep.
            None if tests_distinctness(conjunct) => {
                let test = self.print(conjunct)?;
                Expr::around(format!("({test}) IS TRUE"), &[&test]).into()
            }
            _ => self.print(conjunct)?.into(),
        };
        Ok(Condition {
            infallible: is_infallible(conjunct),
            ..condition
        })
    }

    /// Filters `rel` by bound conjuncts: the plain ones first, so that subqueries see fewer rows.
    pub(super) fn restrict(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        mut conjuncts: Vec<Value>,
    ) -> Result<()> {
        conjuncts.sort_by_cached_key(|conjunct| ast::contains_class(conjunct, "SUBQUERY"));
        for mut conjunct in conjuncts {
            if self.semi_join(rel, scope, &conjunct)? {
                continue;
            }
            self.attach_subqueries(rel, scope, &mut conjunct)?;
            let condition = self.condition(&conjunct)?;
            require_within(&condition.expr, rel)?;
            rebuild(rel, |rel| rel.filter([condition]));
        }
        Ok(())
    }
}
