//! `GROUP BY` in all its forms, and aggregate calls.

use serde::Deserialize;
use serde_json::Value;

use super::Lowering;
use super::bind::{Names, columns_in, has_aggregate};
use super::modifiers::ordinal;
use super::placement::{ignores_order, inherited_order, order_taken_by};
use super::scope::Scope;
use super::select::Clauses;
use crate::error::{Result, no_rule};
use crate::frontend::ast;
use crate::ir::{AggregateCall, CallParts, Col, Expr, Op, Rel, unique};
use crate::sql::{list, literal};

/// Each set keeps a table of its own.
const MAX_GROUPING_SETS: usize = 64;

pub struct Grouping {
    pub keys: Vec<Value>,
    /// Positions in `keys`. Empty when there is no `GROUP BY`.
    sets: Vec<Vec<usize>>,
}

/// What the clauses after `GROUP BY` need from the groups.
#[derive(Default)]
struct Needs {
    calls: Vec<(Value, AggregateCall)>,
    /// Each `GROUPING(…)`, with the keys it asks about.
    groupings: Vec<(Col, Vec<Col>)>,
    /// The keys that some grouping set lacks, and so makes NULL.
    partial_keys: Vec<Col>,
}

/// The aggregates in `node` that depend on the order in which their rows come.
fn order_takers(node: &Value) -> Vec<&Value> {
    let (function, children) = (ast::function_name(node), ast::children(node));
    if ast::is_aggregate(node) {
        let is_ordered = !ast::items(&node["order_bys"], "orders").is_empty();
        return Vec::from_iter((!is_ordered && !ignores_order(&function)).then_some(node));
    }
    // DuckDB 1.5 parses `list(x ORDER BY x)` as `list_sort(list(x))`.
    let is_sorted = |child: &Value| function == "list_sort" && ast::function_name(child) == "list";
    let unsorted = children.into_iter().filter(|child| !is_sorted(child));
    unsorted.flat_map(order_takers).collect()
}

fn column_of(keys: &[(&Value, Col)], node: &Value) -> Option<Col> {
    keys.iter().find(|it| ast::same(it.0, node)).map(|it| it.1)
}

impl Lowering<'_> {
    pub(super) fn grouping(&mut self, node: &Value, names: &Names) -> Result<Grouping> {
        let items = names.aliases;
        if node["aggregate_handling"] == "FORCE_AGGREGATES" {
            let is_key = |expr: &&Value| {
                !has_aggregate(expr)
                    && !ast::contains_class(expr, "WINDOW")
                    && !columns_in(expr).is_empty()
            };
            let keys = Vec::from_iter(items.iter().map(|it| &it.expr).filter(is_key).cloned());
            let is_doubtful = |expr: &Value| {
                // Whether a bare `current_date` is a key matters only where there is no other.
                let is_volatile = ast::descendants(expr).iter().any(|node| {
                    !node["volatile"].is_null() || keys.is_empty() && !node["clock"].is_null()
                });
                !has_aggregate(expr) && (is_volatile || ast::contains_class(expr, "SUBQUERY"))
            };
            if items.iter().any(|item| is_doubtful(&item.expr))
                || (keys.is_empty() && !items.iter().any(|item| has_aggregate(&item.expr)))
            {
                bail_no_rule!(
                    "GROUP BY ALL over a subquery or a non-deterministic value has no delta rule"
                );
            }
            return Ok(Grouping {
                sets: vec![(0..keys.len()).collect()],
                keys,
            });
        }
        let mut keys = vec![];
        for written in ast::items(node, "group_expressions") {
            keys.push(match ordinal(written, items) {
                Some(at) => items[at].expr.clone(),
                None => self.bound(written, names)?,
            });
        }
        let sets: Vec<Vec<usize>> = Vec::deserialize(&node["group_sets"]).unwrap_or_default();
        if sets.len() > MAX_GROUPING_SETS {
            bail_no_rule!("more than {MAX_GROUPING_SETS} grouping sets have no delta rule");
        }
        // DuckDB takes them for one.
        if keys.is_empty() && sets.len() > 1 {
            bail_no_rule!("grouping sets that are all empty have no delta rule");
        }
        Ok(Grouping { keys, sets })
    }

    /// Groups `rel` if the query aggregates. The clauses are left referring to the groups' columns.
    pub(super) fn aggregate(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        grouping: &Grouping,
        clauses: &mut Clauses,
    ) -> Result<()> {
        if grouping.sets.is_empty()
            && clauses.having.is_empty()
            && !clauses.expressions().any(|expr| has_aggregate(expr))
        {
            return Ok(());
        }
        let mut keys: Vec<(&Value, Col)> = vec![];
        for key in &grouping.keys {
            let known = column_of(&keys, key);
            let mut col = known.map_or_else(|| self.column_for(rel, scope, key), Ok)?;
            // An expression may equal another key that an inner query computed.
            if known.is_none() && keys.iter().any(|(_, taken)| *taken == col) {
                let original = col;
                col = self.symbols.copy_column(original);
                *rel = rel.map(vec![(col, original.into())]);
            }
            keys.push((key, col));
        }
        let columns = |set: &Vec<usize>| unique(set.iter().map(|at| keys[*at].1));
        let sets = Vec::from_iter(grouping.sets.iter().map(columns));
        let mut partial = keys.clone();
        partial.retain(|(_, col)| !sets.iter().all(|set| set.contains(col)));
        let mut needs = Needs {
            partial_keys: partial.iter().map(|(_, col)| *col).collect(),
            ..Needs::default()
        };
        let nodes = clauses.expressions().flat_map(|it| ast::descendants(it));
        let arguments = nodes
            .filter(|it| ast::is_aggregate(it))
            .flat_map(ast::children);
        self.prefetch_types(&Vec::from_iter(arguments))?;
        for expr in clauses.expressions() {
            if let Some((_, col)) = partial.iter().find(|(key, _)| ast::same(key, expr)) {
                ast::replace(expr, ast::column(*col));
                continue;
            }
            for call in order_takers(expr) {
                if scope.is_ordered {
                    return Err(inherited_order(&ast::function_name(call)));
                }
                self.rely_on_order(rel, order_taken_by(call));
            }
            self.refer_to_groups(expr, rel, scope, &keys, &mut needs)?;
        }
        let mut calls = Vec::from_iter(needs.calls.into_iter().map(|(_, call)| call));
        if calls.is_empty() && (grouping.sets.is_empty() || grouping.sets.contains(&vec![])) {
            // A relation has at least one column.
            calls.push(AggregateCall::count(
                self.symbols.new_column("count(*)", "BIGINT"),
                None,
            ));
        }
        if !rel.outer.is_empty() && (sets.is_empty() || sets.contains(&vec![])) {
            self.find_results_of_nothing(&mut calls)?;
        }
        let (keys, groupings) = (unique(keys.iter().map(|(_, col)| *col)), needs.groupings);
        *rel = rel.under(match sets.len() <= 1 && groupings.is_empty() {
            true => Op::Aggregate { keys, calls },
            false => Op::GroupingSets {
                keys,
                sets,
                calls,
                groupings,
            },
        });
        Ok(())
    }

    fn refer_to_groups(
        &mut self,
        node: &mut Value,
        rel: &mut Rel,
        scope: &Scope,
        keys: &[(&Value, Col)],
        needs: &mut Needs,
    ) -> Result<()> {
        let key = |node: &Value| column_of(keys, node);
        let col = if let Some(col) = key(node).filter(|_| ast::class(node) != "CONSTANT") {
            col
        } else if key(node).is_some_and(|col| needs.partial_keys.contains(&col)) {
            // DuckDB takes it for the key in most places, but not in all.
            bail_no_rule!("a constant that is also a key of grouping sets has no delta rule");
        } else if ast::kind(node) == "GROUPING_FUNCTION" {
            let asked: Option<Vec<Col>> = ast::children(node).into_iter().map(key).collect();
            let col = self.symbols.new_column("grouping()", "BIGINT");
            let asked = asked
                .filter(|asked| !asked.is_empty())
                .ok_or_else(|| no_rule("this GROUPING call is not understood"))?;
            needs.groupings.push((col, asked));
            col
        } else if !ast::is_aggregate(node) {
            return ast::try_each_child(node, |child| {
                self.refer_to_groups(child, rel, scope, keys, needs)
            });
        } else if let Some((_, call)) = needs.calls.iter().find(|(known, _)| ast::same(known, node))
        {
            call.output
        } else {
            let call = self.aggregate_call(rel, scope, node)?;
            let output = call.output;
            needs.calls.push((node.clone(), call));
            output
        };
        ast::replace(node, ast::column(col));
        Ok(())
    }

    fn aggregate_call(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        node: &Value,
    ) -> Result<AggregateCall> {
        let (mut node, function) = (node.clone(), ast::function_name(node));
        let is_ordered = !ast::items(&node["order_bys"], "orders").is_empty();
        for child in ast::children_mut(&mut node) {
            if let Some(col) = self.operand(rel, scope, child)?.as_column() {
                ast::replace(child, ast::column(col));
            }
        }
        node["aggregate"].take();
        let whole = self.print(&node)?;
        let (names, arguments): (Vec<_>, Vec<_>) = ast::named_arguments(&node).into_iter().unzip();
        let arguments = arguments.into_iter().map(|argument| self.print(argument));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let mut exprs = vec![&whole];
        exprs.extend(arguments.iter().filter(|it| it.is_constant()));
        let mut types = self.types_of(&exprs)?.into_iter();
        let mut next_type = || types.next().expect("each expression has a type");
        let output = match function.as_str() {
            "count_star" if node["filter"].is_null() => {
                self.symbols.new_column("count(*)", &next_type())
            }
            _ => self.symbols.column_like(&whole, &next_type()),
        };
        let typed = |argument: Expr| match argument.as_column() {
            Some(col) => (argument, self.symbols.ty(col).into()),
            None => (argument, next_type()),
        };
        let filter = Some(&node["filter"]).filter(|filter| !filter.is_null());
        let parts = CallParts {
            function,
            arguments: arguments.into_iter().map(typed).collect(),
            filter: filter.map(|filter| self.print(filter)).transpose()?,
            is_distinct: node["distinct"] == true,
            is_ordered,
        };
        let is_plain = names.iter().all(|name| name.is_empty()) && node["export_state"] != true;
        Ok(AggregateCall {
            output,
            whole,
            parts: is_plain.then_some(parts),
            of_nothing: None,
        })
    }

    fn find_results_of_nothing(&self, calls: &mut [AggregateCall]) -> Result<()> {
        let texts = list(calls.iter().map(|call| call.whole.cast("VARCHAR")));
        let nulls = self.stand_in_row(calls.iter().flat_map(|call| call.whole.columns()));
        let row = self
            .catalog
            .evaluate(&format!("SELECT {texts} FROM {nulls} WHERE false"))?;
        for (call, text) in calls.iter_mut().zip(row) {
            let ty = self.symbols.ty(call.output);
            call.of_nothing = text.map(|text| Expr::constant(literal(&text)).cast(ty));
        }
        Ok(())
    }
}
