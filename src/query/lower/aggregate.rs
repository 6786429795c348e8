//! `GROUP BY` in all its forms. Each grouping set is a stage; their union is the result.

use serde_json::Value;

use super::Lowering;
use super::accumulators::Call;
use super::bind::{Names, columns_in, has_aggregate, is_aggregate};
use super::correlation::{Correlation, Domain};
use super::expressions::{null_of, rebuild};
use super::modifiers::ordinal;
use super::scope::Scope;
use super::select::Clauses;
use crate::error::Result;
use crate::query::ir::{Col, Condition, Expr, MatchKind, NULL_SAFE_EQUAL, Op, Operator, Rel};
use crate::query::{ast, no_rule};
use crate::sql::{list, literal};

/// Each set keeps a table of its own.
const MAX_GROUPING_SETS: usize = 64;

pub struct Grouping {
    pub keys: Vec<Value>,
    /// Positions in `keys`. Empty when there is no `GROUP BY`.
    sets: Vec<Vec<usize>>,
}

impl Grouping {
    pub fn is_global(&self) -> bool {
        self.keys.is_empty() && self.sets.len() <= 1
    }
}

/// What the clauses after `GROUP BY` need from the groups.
#[derive(Default)]
struct Needs {
    calls: Vec<(Value, Call)>,
    /// Each `GROUPING(…)`, with the keys it asks about.
    groupings: Vec<(Col, Vec<Col>)>,
}

pub fn unique(columns: Vec<Col>) -> Vec<Col> {
    let firsts = columns
        .iter()
        .enumerate()
        .filter(|(at, col)| !columns[..*at].contains(col));
    firsts.map(|(_, col)| *col).collect()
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
            let keys: Vec<Value> = items
                .iter()
                .map(|item| &item.expr)
                .filter(is_key)
                .cloned()
                .collect();
            let is_doubtful = |expr: &Value| {
                let is_volatile = ast::descendants(expr)
                    .iter()
                    .any(|node| !node["volatile"].is_null());
                !has_aggregate(expr) && (is_volatile || ast::contains_class(expr, "SUBQUERY"))
            };
            if items.iter().any(|item| is_doubtful(&item.expr))
                || (keys.is_empty() && !items.iter().any(|item| has_aggregate(&item.expr)))
            {
                return Err(no_rule(
                    "GROUP BY ALL over a subquery or a non-deterministic value has no delta rule",
                ));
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
        let positions = |set: &Value| {
            set.as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_u64)
                .map(|at| at as usize)
                .collect()
        };
        let sets: Vec<Vec<usize>> = ast::items(node, "group_sets")
            .iter()
            .map(positions)
            .collect();
        if sets.len() > MAX_GROUPING_SETS {
            return Err(no_rule(format!(
                "more than {MAX_GROUPING_SETS} grouping sets have no delta rule"
            )));
        }
        Ok(Grouping { keys, sets })
    }

    /// Groups `rel` if the query aggregates, and says whether it does. The clauses are left
    /// referring to the groups' columns.
    pub(super) fn aggregate(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        grouping: &Grouping,
        clauses: &mut Clauses,
        correlation: &Correlation,
    ) -> Result<bool> {
        if grouping.sets.is_empty()
            && clauses.having.is_empty()
            && !clauses.expressions().any(|expr| has_aggregate(expr))
        {
            return Ok(false);
        }
        let mut keys: Vec<(&Value, Col)> = vec![];
        for key in &grouping.keys {
            let known = keys
                .iter()
                .find(|(known, _)| ast::same(known, key))
                .map(|(_, col)| *col);
            let mut col = known.map_or_else(|| self.column_for(rel, scope, key), Ok)?;
            // An expression may equal another key that an inner query computed.
            if known.is_none() && keys.iter().any(|(_, taken)| *taken == col) {
                let original = col;
                col = self.graph.copy_column(original);
                rebuild(rel, |rel| rel.map(vec![(col, original.into())]));
            }
            keys.push((key, col));
        }
        let mut needs = Needs::default();
        for expr in clauses.expressions() {
            self.refer_to_groups(expr, rel, scope, &keys, &mut needs)?;
        }
        let calls: Vec<Call> = needs.calls.into_iter().map(|(_, call)| call).collect();
        let all_keys = unique(keys.iter().map(|(_, col)| *col).collect());
        let added = calls
            .iter()
            .map(|call| call.output)
            .chain(needs.groupings.iter().map(|(col, _)| *col));
        let columns: Vec<Col> = correlation
            .keys()
            .into_iter()
            .chain(all_keys.clone())
            .chain(added)
            .collect();

        let sets = if grouping.sets.is_empty() {
            vec![vec![]]
        } else {
            grouping.sets.clone()
        };
        let input = if sets.len() > 1 {
            self.settled(rel.clone())
        } else {
            rel.clone()
        };
        let mut branches = vec![];
        for set in sets {
            let own = unique(set.iter().map(|at| keys[*at].1).collect());
            let groups = match correlation.domain() {
                Some(domain) if own.is_empty() => {
                    self.group_per_domain_row(input.clone(), domain, &calls)?
                }
                _ => self.grouped(
                    input.clone(),
                    unique([correlation.keys(), own.clone()].concat()),
                    &calls,
                )?,
            };
            let absent = all_keys
                .iter()
                .filter(|key| !own.contains(key))
                .map(|key| (*key, Expr::constant(null_of(self.graph.ty(*key)))));
            let masks = needs.groupings.iter().map(|(col, asked)| {
                let mask = asked
                    .iter()
                    .fold(0u64, |mask, key| mask << 1 | u64::from(!own.contains(key)));
                (*col, Expr::constant(format!("CAST({mask} AS BIGINT)")))
            });
            branches.push(groups.map(absent.chain(masks).collect()));
        }
        if branches.len() > 1
            && (columns.is_empty() || all_keys.iter().any(|key| correlation.keys().contains(key)))
        {
            return Err(no_rule(
                "grouping sets over an outer column have no delta rule",
            ));
        }
        *rel = match branches.len() {
            1 => branches.remove(0),
            _ => Rel {
                op: Op::Union {
                    inputs: branches
                        .into_iter()
                        .map(|branch| branch.narrowed(&columns))
                        .collect(),
                },
                columns,
            },
        };
        Ok(true)
    }

    fn refer_to_groups(
        &mut self,
        node: &mut Value,
        rel: &mut Rel,
        scope: &Scope,
        keys: &[(&Value, Col)],
        needs: &mut Needs,
    ) -> Result<()> {
        let key = |node: &Value| {
            keys.iter()
                .find(|(key, _)| ast::same(key, node))
                .map(|(_, col)| *col)
        };
        let col = if let Some(col) = key(node).filter(|_| ast::class(node) != "CONSTANT") {
            col
        } else if ast::kind(node) == "GROUPING_FUNCTION" {
            let asked: Option<Vec<Col>> = ast::children(node).into_iter().map(key).collect();
            let col = self.graph.new_column("grouping()", "BIGINT");
            let asked = asked
                .filter(|asked| !asked.is_empty())
                .ok_or_else(|| no_rule("this GROUPING call is not understood"))?;
            needs.groupings.push((col, asked));
            col
        } else if !is_aggregate(node) {
            return ast::children_mut(node)
                .into_iter()
                .try_for_each(|child| self.refer_to_groups(child, rel, scope, keys, needs));
        } else if let Some((_, call)) = needs.calls.iter().find(|(known, _)| ast::same(known, node))
        {
            call.output
        } else {
            let read = columns_in(node);
            if !read.is_empty()
                && read
                    .iter()
                    .all(|col| scope.stand_ins.values().any(|outer| outer == col))
            {
                return Err(no_rule(
                    "an aggregate of outer columns inside a subquery has no delta rule",
                ));
            }
            let call = self.aggregate_call(rel, scope, node)?;
            let output = call.output;
            needs.calls.push((node.clone(), call));
            output
        };
        ast::replace(node, ast::column(col));
        Ok(())
    }

    /// One row per group: from accumulators if every call has them, else from the whole group.
    fn grouped(&mut self, input: Rel, keys: Vec<Col>, calls: &[Call]) -> Result<Rel> {
        let mut group = self.group(input.clone(), keys.clone());
        let mut results = vec![];
        for call in calls {
            let Some(result) = self.accumulated(&mut group, call)? else {
                let calls = calls
                    .iter()
                    .map(|call| (call.output, call.whole.clone()))
                    .collect();
                return Ok(self
                    .graph
                    .add_stage(input, Operator::Regroup { keys, calls }));
            };
            results.push((call.output, result));
        }
        Ok(self.store_group(group)?.map(results))
    }

    /// An aggregate without `GROUP BY` has a row even for no input, so every row of the domain
    /// gets one: a correlated `count` of nothing is 0.
    fn group_per_domain_row(&mut self, input: Rel, domain: &Domain, calls: &[Call]) -> Result<Rel> {
        let keys = &domain.rel.columns;
        let mut groups = self.grouped(input, keys.clone(), calls)?;
        let found = self.define(&mut groups, Expr::constant("true"))?;
        let outputs = calls.iter().map(|call| call.output);
        let (groups, copies) = self.renamed(
            groups,
            &keys
                .iter()
                .copied()
                .chain(outputs)
                .chain([found])
                .collect::<Vec<_>>(),
        );
        let found = copies[copies.len() - 1];
        let on = keys
            .iter()
            .zip(&copies)
            .map(|(key, copy)| Condition::compare((*key).into(), NULL_SAFE_EQUAL, (*copy).into()));
        let joined = domain
            .rel
            .clone()
            .matched(MatchKind::Left, groups, on.collect());
        let results = calls
            .iter()
            .zip(&copies[keys.len()..])
            .zip(self.results_of_nothing(calls)?)
            .map(|((call, copy), empty)| {
                let expr = match empty {
                    None => (*copy).into(),
                    Some(text) => {
                        let empty = format!("CAST({} AS {})", literal(&text), self.graph.ty(*copy));
                        Expr::over(
                            format!("CASE WHEN {found} THEN {copy} ELSE {empty} END"),
                            [found, *copy],
                        )
                    }
                };
                (call.output, expr)
            });
        Ok(joined.map(results.collect()))
    }

    fn results_of_nothing(&self, calls: &[Call]) -> Result<Vec<Option<String>>> {
        let wholes: Vec<&Expr> = calls.iter().map(|call| &call.whole).collect();
        let texts = wholes
            .iter()
            .map(|whole| format!("CAST({whole} AS VARCHAR)"))
            .chain(["count(*)".into()]);
        let row = self.session.query_row(&format!(
            "SELECT {} FROM {} WHERE false",
            list(texts),
            self.stand_in_row(&wholes)
        ))?;
        Ok((0..calls.len())
            .map(|at| row.text(at).map(String::from))
            .collect())
    }

    /// The distinct values of `keys`, and nothing else.
    pub(super) fn distinct(&mut self, input: Rel, keys: Vec<Col>) -> Result<Rel> {
        let keys = unique(keys);
        let group = self.group(input, keys.clone());
        Ok(self.store_group(group)?.narrowed(&keys))
    }
}
