//! Lowers DuckDB's parse tree to the IR.
//!
//! DuckDB has already bound the query, so it is known to be valid. Whatever is not understood
//! here fails with [`Cause::NoRule`], and the nearest enclosing query that can stand alone
//! becomes an [`Op::Opaque`](super::ir::Op) stage.

mod accumulators;
mod aggregate;
mod bind;
mod conditions;
mod correlation;
mod expressions;
mod joins;
mod macros;
mod modifiers;
mod opaque;
mod scope;
mod select;
mod set_operation;
mod star;
mod subquery;
mod tables;
mod window;

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::Value;

pub use opaque::Reads;

use self::correlation::Outer;
use super::ir::{Col, Condition, Graph, NULL_TYPE, Operator, Rel};
use super::lookup::Lookups;
use super::{ast, no_rule};
use crate::error::{Cause, Result, bail};
use crate::session::Session;

/// How many tables a query may mention once its views, macros and CTEs are expanded.
const MAX_EXPANSIONS: usize = 2000;

pub struct Lowering<'a> {
    session: &'a Session,
    pub lookups: Lookups<'a>,
    pub graph: Graph,
    /// The CTEs in scope, innermost last.
    ctes: Vec<Rc<Cte>>,
    /// Whether an SQL view is being seen through. Its text cannot be run outside its schema.
    in_view: bool,
    expansions: usize,
}

struct Cte {
    entry: Value,
    is_shared: bool,
    lowered: RefCell<Option<Query>>,
}

/// A lowered query.
#[derive(Clone)]
pub struct Query {
    /// It may have more columns than the outputs.
    pub rel: Rel,
    pub outputs: Vec<(String, Col)>,
    /// What ties its rows to a row of the enclosing query.
    correlation: Vec<Condition>,
    /// How many rows it has for one row of the enclosing query.
    rows: Rows,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rows {
    Any,
    AtMostOne,
    ExactlyOne,
}

impl Query {
    fn new(rel: Rel, outputs: Vec<(String, Col)>) -> Self {
        Self {
            rel,
            outputs,
            correlation: vec![],
            rows: Rows::Any,
        }
    }

    pub fn columns(&self) -> Vec<Col> {
        self.outputs.iter().map(|(_, col)| *col).collect()
    }
}

impl<'a> Lowering<'a> {
    pub fn new(lookups: Lookups<'a>) -> Self {
        Self {
            session: lookups.session,
            lookups,
            graph: Graph::default(),
            ctes: vec![],
            in_view: false,
            expansions: 0,
        }
    }

    /// Lowers a whole query, or fails with the reason why it can only be recomputed.
    pub fn root(&mut self, node: &Value) -> Result<Query> {
        self.by_rule(node, None)
    }

    /// Lowers a query inside another. A part that must be recomputed gets a stage of its own.
    fn query(&mut self, node: &Value, outer: Option<&Outer>) -> Result<Query> {
        let lowered = self.by_rule(node, outer);
        let mut query = self.or_opaque(lowered, node)?;
        query.rel = self.settled(query.rel);
        Ok(query)
    }

    fn by_rule(&mut self, node: &Value, outer: Option<&Outer>) -> Result<Query> {
        self.with_ctes_of(node, |this| match ast::kind(node) {
            "SELECT_NODE" => this.select(node, outer),
            "SET_OPERATION_NODE" => this.set_operation(node, outer),
            "RECURSIVE_CTE_NODE" => Err(no_rule("a recursive CTE has no delta rule")),
            _ => Err(no_rule("this kind of query has no delta rule")),
        })
    }

    /// Falls back on recomputing `node` when lowering it found no rule.
    fn or_opaque(&mut self, lowered: Result<Query>, node: &Value) -> Result<Query> {
        match lowered {
            Err(error) if error.cause == Cause::NoRule && !self.in_view => {
                match self.opaque(node, &error.message) {
                    Err(second) if second.cause == Cause::NoRule => Err(error),
                    result => result,
                }
            }
            result => result,
        }
    }

    /// Stores a tree that must be recomputed, so that what reads it gets a change like any other.
    fn settled(&mut self, rel: Rel) -> Rel {
        match rel.obstacle() {
            Some(_) => self.graph.add_stage(rel, Operator::Keep),
            None => rel,
        }
    }

    fn with_ctes_of<T>(
        &mut self,
        node: &Value,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let depth = self.ctes.len();
        for entry in ast::ctes(node) {
            let is_shared = mentions(node, ast::text(entry, "key")) > 1;
            self.ctes.push(Rc::new(Cte {
                entry: entry.clone(),
                is_shared,
                lowered: RefCell::default(),
            }));
        }
        let result = work(self);
        self.ctes.truncate(depth);
        result
    }

    /// Runs `work` with only the first `visible` CTEs in scope.
    fn with_first_ctes<T>(
        &mut self,
        visible: usize,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let hidden = self.ctes.split_off(visible);
        let result = work(self);
        self.ctes.extend(hidden);
        result
    }

    fn count_expansion(&mut self) -> Result<()> {
        self.expansions += 1;
        if self.expansions > MAX_EXPANSIONS {
            bail!(
                "the query expands to more than {MAX_EXPANSIONS} tables, views and macros; split it into several views"
            );
        }
        Ok(())
    }
}

/// How often `node` has the bare table name `name`.
fn mentions(node: &Value, name: &str) -> usize {
    let is_mention = |object: &&Value| {
        ast::kind(object) == "BASE_TABLE"
            && matches!(&ast::table_path(object)[..], [only] if only.eq_ignore_ascii_case(name))
    };
    ast::objects(node).into_iter().filter(is_mention).count()
}
