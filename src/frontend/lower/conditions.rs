//! Splits `WHERE`, `ON`, `HAVING` and `QUALIFY` into conjuncts.

use serde_json::Value;

use super::Lowering;
use super::bind::columns_in;
use super::scope::Scope;
use crate::error::Result;
use crate::frontend::{ast, print};
use crate::ir::{Expr, Kind, Rel};

pub const AND: &str = "CONJUNCTION_AND";
const OR: &str = "CONJUNCTION_OR";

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
        let branches = branches.into_iter().map(|it| ast::conjunction(AND, it));
        common.push(ast::conjunction(OR, branches.collect()));
    }
    common
}

fn tests_distinctness(node: &Value) -> bool {
    let mut nodes = ast::descendants(node).into_iter();
    nodes.any(|node| ast::kind(node).ends_with("DISTINCT_FROM"))
}

fn is_infallible(node: &Value) -> bool {
    let is_constant = || columns_in(node).is_empty() && !ast::contains_class(node, "SUBQUERY");
    ast::bound_column(node).is_some()
        || (print::is_logic(node) && ast::children(node).into_iter().all(is_infallible))
        || is_constant()
}

/// What a test compares that reads both the clock and columns. A join may need it as a column.
fn clocked_sides(test: &Expr) -> Vec<&Expr> {
    match test.is_test() {
        true => test.operands().iter().flat_map(clocked_sides).collect(),
        false => Vec::from_iter((test.has_columns() && test.reads_clock()).then_some(test)),
    }
}

impl Lowering<'_> {
    /// Prints a bound conjunct that has no subqueries left.
    pub(super) fn condition(&mut self, conjunct: &Value) -> Result<Expr> {
        let test = self.print(conjunct)?;
        let sides = clocked_sides(&test);
        let typed = sides.iter().copied().cloned().zip(self.types_of(&sides)?);
        self.symbols.typed_terms.extend(typed);
        // DuckDB 1.5 skips a block of NULLs that IS DISTINCT FROM under an OR would keep.
        Ok(
            match ast::class(conjunct) != "COMPARISON" && tests_distinctness(conjunct) {
                true => Expr::listed(Kind::Logic, "(", vec![test], " IS TRUE)"),
                false => test,
            },
        )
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
            *rel = rel.filter(vec![self.condition(&conjunct)?]);
        }
        Ok(())
    }
}
