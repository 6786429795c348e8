//! The compiler's steps in order: parse, bind, lower, prune.

use serde_json::Value;

use super::ir::{Col, Graph, NULL_TYPE, Op, Operator, Rel, StageId};
use super::limits::check_size;
use super::lookup::{Lookups, TrickleFacts};
use super::lower::{Lowering, Query, Reads};
use super::parse::{parenthesised, parse_select, render_query};
use super::{Plan, no_rule};
use crate::error::{Cause, Result, bail};
use crate::session::Session;
use crate::sql::{Column, any, is_reserved, list};

/// What the plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Goal {
    /// A table that equals the query.
    Mirror,
    /// A table that may lag the query, so that no stage can rely on it.
    Feed,
    /// Running the query as written.
    Recompute,
}

/// A query as DuckDB's binder sees it.
struct Bound {
    columns: Vec<Column>,
    /// The query for just those columns.
    whole: String,
    reads: Reads,
}

pub fn compile(session: &Session, facts: TrickleFacts, text: &str, goal: Goal) -> Result<Plan> {
    let mut lowering = Lowering::new(Lookups::new(session, facts));
    let (bound, lowered) = match parse_select(session, text) {
        Ok(tree) => {
            let bound = bind(session, &mut lowering, text, &tree)?;
            let lowered = lower(&mut lowering, &tree, &bound.columns);
            (bound, lowered)
        }
        // With no parse tree, only reading the result tells whether it changed.
        Err(error) if error.cause == Cause::NoRule => {
            let relation = parenthesised(session, text);
            let mut bound = describe(session, &relation, Reads::default())?;
            bound
                .reads
                .sources
                .insert(lowering.relation_source(relation, "the query's result".into())?);
            (bound, Err(error))
        }
        Err(error) => return Err(error),
    };
    let Bound {
        columns,
        whole,
        reads,
    } = bound;
    let key = lowered
        .as_ref()
        .map(|query| implied_key(&lowering.graph, query, &columns))
        .unwrap_or_default();
    let mut recomputed = |reason: &str, reads| {
        lowering.recomputed(format!("({whole})"), columns.clone(), reads, reason)
    };
    let query = match lowered {
        Err(error) if error.cause != Cause::NoRule => return Err(error),
        Err(error) => recomputed(&error.message, reads),
        Ok(_) if goal == Goal::Recompute => recomputed("strategy is 'full'", reads),
        Ok(query) => query,
    };

    let (mut graph, outputs) = (lowering.graph, query.columns());
    let mut root = query.rel.narrowed(&outputs);
    graph.inline_recomputed(&mut root);
    graph.prune(&mut root);
    let shown_stage = shown_stage(&graph, &root, &outputs).filter(|_| goal == Goal::Mirror);
    Ok(Plan {
        graph,
        root,
        outputs,
        columns,
        key,
        shown_stage,
        whole,
        assumptions: lowering.lookups.assumptions,
    })
}

fn bind(session: &Session, lowering: &mut Lowering, text: &str, tree: &Value) -> Result<Bound> {
    check_size(tree)?;
    let mut rewritten = tree.clone();
    let reads = lowering.reads(&mut rewritten)?;
    lowering.graph.collated = reads.collates || is_collated(session, &lowering.graph)?;
    let printed = reads
        .is_rewritten
        .then(|| render_query(session, &rewritten).ok())
        .flatten();
    let printed = printed
        .map(|sql| format!("({sql})"))
        .filter(|sql| session.probe(&format!("SELECT * FROM {sql}")).is_ok());
    describe(
        session,
        &printed.unwrap_or_else(|| parenthesised(session, text)),
        reads,
    )
}

/// Finds the columns of `relation` that are data, with the types that a table stores them in.
fn describe(session: &Session, relation: &str, reads: Reads) -> Result<Bound> {
    let mut columns = session.describe(&format!("SELECT * FROM {relation}"))?;
    columns.retain(|column| !is_reserved(&column.name));
    if columns.is_empty() {
        bail!("the query has no columns but bookkeeping ones; give them other names with AS");
    }
    let items = list(
        columns
            .iter_mut()
            .map(|column| match column.ty.contains(NULL_TYPE) {
                false => column.quoted(),
                true => {
                    column.ty = column.ty.replace(NULL_TYPE, "INTEGER");
                    format!("CAST({0} AS {1}) AS {0}", column.quoted(), column.ty)
                }
            }),
    );
    Ok(Bound {
        columns,
        whole: format!("SELECT {items} FROM {relation}"),
        reads,
    })
}

fn lower(lowering: &mut Lowering, tree: &Value, columns: &[Column]) -> Result<Query> {
    let mut query = lowering.root(tree)?;
    query.outputs.retain(|(name, _)| !is_reserved(name));
    match lowering.has_types(&query, columns) {
        true => Ok(query),
        false => Err(no_rule("its column types depend on more than its parts")),
    }
}

fn implied_key(graph: &Graph, query: &Query, columns: &[Column]) -> Vec<String> {
    let outputs = query.columns();
    let key = graph.infer_key(&query.rel, &outputs).unwrap_or_default();
    let is_first = |at: usize| !outputs[..at].contains(&outputs[at]);
    (0..outputs.len())
        .filter(|at| key.contains(&outputs[*at]) && is_first(*at))
        .map(|at| columns[at].name.clone())
        .collect()
}

/// Whether the settings or a source table may bring in a collation. A type's name does not tell.
fn is_collated(session: &Session, graph: &Graph) -> Result<bool> {
    if session
        .settings()
        .get("default_collation")
        .is_some_and(|name| !name.is_empty())
    {
        return Ok(true);
    }
    let tables = graph
        .sources
        .iter()
        .filter_map(|source| source.table.as_ref());
    let named = any(tables.map(|table| table.matches("table_name")));
    let row = session.query_row(&format!(
        "SELECT count(*) FROM duckdb_tables() WHERE ({named}) AND contains(sql, ' COLLATE ')"
    ))?;
    Ok(row.count(0) > 0)
}

fn shown_stage(graph: &Graph, root: &Rel, outputs: &[Col]) -> Option<StageId> {
    let Op::Stored { stage: id, .. } = root.core().op else {
        return None;
    };
    let stage = &graph.stages[id.0];
    let is_shown = |key: &Col| {
        outputs
            .iter()
            .any(|output| root.stage_column(*output) == Some(*key))
    };
    let is_keyed = matches!(
        stage.operator,
        Operator::Regroup { .. } | Operator::Window { .. }
    );
    let is_maintained = root.obstacle().is_none() && stage.input.obstacle().is_none();
    (is_keyed && is_maintained && stage.operator.keys().iter().all(is_shown)).then_some(id)
}
