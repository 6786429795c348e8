//! Lowers DuckDB's parse tree to the IR.
//!
//! DuckDB has already bound the query, so it is known to be valid. Whatever is not understood
//! here fails with [`Cause::NoRule`], and the nearest enclosing query that can stand alone
//! becomes an [`Op::Opaque`](crate::ir::Op).

mod aggregate;
mod bind;
mod conditions;
mod expressions;
mod files;
mod joins;
mod macros;
mod modifiers;
mod opaque;
mod placement;
mod reach;
mod reads;
mod recursion;
mod scope;
mod select;
mod set_operation;
mod star;
mod subquery;
mod tables;
mod window;

pub use files::reader_of;
pub use reads::Reads;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use self::scope::Outer;
use super::catalog::Lookups;
use super::parse::Parser;
use super::{Catalog, ast};
use crate::error::{Cause, Result, no_rule, or_no_rule};
use crate::ir::{Col, Plan, Rel, Symbols};

/// Says whether the plan of a part of the query has a rule.
pub type Check<'a> = &'a dyn Fn(Plan) -> Result<()>;

/// How many tables a query may mention once its views, macros and CTEs are expanded.
const MAX_EXPANSIONS: usize = 2000;

pub const OTHER_TYPES: &str = "its column types depend on more than its parts";

pub struct Lowering<'a> {
    catalog: &'a dyn Catalog,
    parser: &'a dyn Parser,
    check: Option<Check<'a>>,
    pub lookups: Lookups<'a>,
    pub symbols: Symbols,
    /// The CTEs in scope, innermost last.
    ctes: Vec<Rc<Cte>>,
    expansions: usize,
    /// By the text of an expression, with types in place of its columns.
    types: RefCell<BTreeMap<String, String>>,
}

struct Cte {
    entry: Value,
    is_shared: bool,
    /// Whether it is a recursive CTE as its own recursive term reads it.
    is_working_table: bool,
    lowered: RefCell<Option<Query>>,
}

/// A lowered query.
#[derive(Clone)]
pub struct Query {
    /// It may have more columns than the outputs.
    pub rel: Rel,
    pub outputs: Vec<(String, Col)>,
    /// Whether its rows come in an order that the query around it may rely on.
    is_ordered: bool,
}

impl Query {
    fn new(rel: Rel, outputs: Vec<(String, Col)>) -> Self {
        Self {
            rel,
            outputs,
            is_ordered: false,
        }
    }

    pub fn columns(&self) -> Vec<Col> {
        self.outputs.iter().map(|(_, col)| *col).collect()
    }
}

impl<'a> Lowering<'a> {
    pub fn new(catalog: &'a dyn Catalog) -> Self {
        Self {
            catalog,
            parser: catalog.parser(),
            check: None,
            lookups: Lookups::new(catalog),
            symbols: Symbols::default(),
            ctes: vec![],
            expansions: 0,
            types: RefCell::default(),
        }
    }

    /// Lowers a whole query, or fails with the reason why it can only be recomputed.
    pub fn root(&mut self, node: &Value, check: Option<Check<'a>>) -> Result<Query> {
        (self.check, self.expansions) = (check, 0);
        self.by_rule(node, &None)
    }

    pub fn plan(&self, query: &Query) -> Plan {
        let outputs = query.columns();
        Plan {
            symbols: self.symbols.clone(),
            root: query.rel.narrowed(&outputs),
            outputs,
        }
    }

    /// Lowers a query inside another.
    fn query(&mut self, node: &Value, outer: &Outer) -> Result<Query> {
        let lowered = self.by_rule(node, outer);
        self.or_opaque(lowered, node)
    }

    fn by_rule(&mut self, node: &Value, outer: &Outer) -> Result<Query> {
        let query = self.with_ctes_of(node, |this| match ast::kind(node) {
            "SELECT_NODE" => this.select(node, outer),
            "SET_OPERATION_NODE" => this.set_operation(node, outer),
            "RECURSIVE_CTE_NODE" => this.recursion(node),
            _ => Err(no_rule("this kind of query has no delta rule")),
        })?;
        let is_outer = |col: &Col| outer.as_ref().is_some_and(|scope| scope.reaches(*col));
        if !query.rel.outer.iter().all(is_outer) {
            bail_no_rule!("a column is used where this form of grouping has no delta rule");
        }
        if let Some(check) = self.check.filter(|_| query.rel.outer.is_empty()) {
            check(self.plan(&query))?;
        }
        Ok(query)
    }

    /// Falls back on recomputing `node` when lowering it found no rule. The text of an SQL view
    /// cannot be run outside its schema, so there the whole view is recomputed.
    fn or_opaque(&mut self, lowered: Result<Query>, node: &Value) -> Result<Query> {
        let mut query = match lowered.and_then(|query| self.with_duckdbs_types(query, node)) {
            Err(error) if error.cause == Cause::NoRule && self.lookups.views.is_empty() => {
                or_no_rule(self.opaque(node, &error.message))?.ok_or(error)?
            }
            result => result?,
        };
        query.rel = query.rel.narrowed(&query.columns()).subquery(false);
        Ok(query)
    }

    /// While parts are being checked, fails for one that DuckDB gives other types.
    fn with_duckdbs_types(&mut self, query: Query, node: &Value) -> Result<Query> {
        if self.check.is_none() || !self.lookups.views.is_empty() {
            return Ok(query);
        }
        let expansions = std::mem::take(&mut self.expansions);
        let whole = or_no_rule(self.opaque(node, ""))?;
        self.expansions = expansions;
        match whole.map(|whole| self.symbols.typed(&whole.columns())) {
            Some(types)
                if types.len() == query.outputs.len() && !self.has_types(&query, &types) =>
            {
                Err(no_rule(OTHER_TYPES))
            }
            _ => Ok(query),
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
                is_working_table: false,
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
                "the query expands to more than {MAX_EXPANSIONS} tables, views and macros; \
                 split it into several views"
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
