//! From the text of a `SELECT` to a logical [`Plan`].

pub mod ast;
mod catalog;
mod first_rows;
mod limits;
mod lower;
mod nested_joins;
pub mod parse;
mod print;
mod zoned_casts;

use serde_json::Value;

pub use catalog::{Answer, Assumptions, Catalog, Function, Macro, Question, Table};
pub use lower::reader_of;
pub use parse::Parser;
pub use zoned_casts::hide_bounds_from_zoned_casts;

use self::first_rows::guard_first_rows;
use self::lower::{Check, Lowering, OTHER_TYPES, Reads};
use self::parse::{parenthesised, parse_select, render_query};
use crate::error::{Cause, Result, no_rule, or_no_rule};
use crate::ir::{Plan, stored_type};
use crate::sql::{Column, is_reserved, list};

/// A query that DuckDB accepts.
pub struct Accepted<'a> {
    lowering: Lowering<'a>,
    /// A valid query may have no parse tree; the error says why.
    tree: Result<Value>,
    reads: Reads,
    /// The columns that are data, with the types that a table stores them in.
    pub columns: Vec<Column>,
    /// The query for just those columns, as plain DuckDB runs it.
    pub whole: String,
}

impl<'a> Accepted<'a> {
    /// Fails with DuckDB's own error for a query that it does not accept.
    pub fn new(catalog: &'a dyn Catalog, text: &str) -> Result<Self> {
        let (mut lowering, parser) = (Lowering::new(catalog), catalog.parser());
        let (mut relation, mut reads) = (parenthesised(parser, text)?, Reads::default());
        let tree = parse_select(parser, text);
        match &tree {
            Ok(tree) => {
                limits::check_size(tree)?;
                let mut rewritten = tree.clone();
                reads = lowering.reads(&mut rewritten)?;
                if reads.is_rewritten
                    && let Some(sql) = or_no_rule(render_query(parser, &rewritten))?
                    && catalog.probe(&format!("SELECT * FROM ({sql})"))?.is_some()
                {
                    relation = guard_first_rows(catalog, &rewritten, format!("({sql})"))?;
                } else {
                    relation = guard_first_rows(catalog, tree, relation)?;
                }
            }
            Err(error) if error.cause != Cause::NoRule => return Err(error.clone()),
            Err(_) => {}
        }
        let mut columns = catalog.describe(&format!("SELECT * FROM {relation}"))?;
        columns.retain(|column| !is_reserved(&column.name));
        if columns.is_empty() {
            bail!("the query has no columns but bookkeeping ones; give them other names with AS");
        }
        if tree.is_err() {
            // Only reading the result tells whether it changed.
            let source =
                lowering.relation_source(relation.clone(), "the query's result".into(), None)?;
            reads.sources.insert(source);
        }
        lowering.symbols.collated = reads.collates
            || lowering.lookups.assumptions.have_collations()
            || catalog.setting("default_collation") > Some(String::new());
        let mut items = vec![];
        for column in &mut columns {
            let ty = stored_type(&column.ty);
            items.push(match ty == column.ty {
                true => column.quoted(),
                false => column.item(format!("CAST({} AS {ty})", column.quoted())),
            });
            column.ty = ty;
        }
        let whole = format!("SELECT {} FROM {relation}", list(items));
        Ok(Self {
            lowering,
            tree,
            reads,
            columns,
            whole,
        })
    }

    /// Fails with [`Cause::NoRule`] if the query can only be recomputed. `check` sees each part
    /// that can stand alone, and one that it has no rule for is recomputed.
    pub fn lower(&mut self, check: Option<Check<'a>>) -> Result<Plan> {
        let mut query = self
            .lowering
            .root(self.tree.as_ref().map_err(Clone::clone)?, check)?;
        query.outputs.retain(|(name, _)| !is_reserved(name));
        match self.lowering.has_types(&query, &self.columns) {
            true => Ok(self.lowering.plan(&query)),
            // A check also finds the part whose types differ.
            false if check.is_none() => self.lower(Some(&|_| Ok(()))),
            false => Err(no_rule(OTHER_TYPES)),
        }
    }

    /// The plan that runs the query as it is written.
    pub fn as_written(&mut self, reason: &str) -> Result<Plan> {
        let sql = format!("({})", self.whole);
        let query = self
            .lowering
            .recomputed(sql, self.columns.clone(), &self.reads, reason)?;
        Ok(self.lowering.plan(&query))
    }

    pub fn assumptions(&self) -> Assumptions {
        self.lowering.lookups.assumptions.clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::error::Error;

    /// Accepts any text as `SELECT 1`, and then refuses every probe or is interrupted in it.
    struct Fake {
        is_interrupted: bool,
        can_print: bool,
    }

    impl Fake {
        fn failure<T>(&self) -> Result<Option<T>> {
            match self.is_interrupted {
                true => Err(Error::new("interrupted")),
                false => Ok(None),
            }
        }
    }

    impl Parser for Fake {
        fn serialize(&self, _: &str) -> Result<String> {
            let one = json!({"class": "CONSTANT", "type": "VALUE_CONSTANT", "alias": "one"});
            let node = ast::select(vec![one], None);
            Ok(json!({"statements": [{"node": node}]}).to_string())
        }

        fn deserialize(&self, trees: &[String]) -> Result<Option<Vec<String>>> {
            match self.can_print {
                true => Ok(Some(vec!["SELECT 1".into(); trees.len()])),
                false => self.failure(),
            }
        }
    }

    impl Catalog for Fake {
        fn parser(&self) -> &dyn Parser {
            self
        }
        fn answer(&self, _: &Question) -> Result<Answer> {
            Ok(Answer::Nothing)
        }
        fn builtin(&self, _: &str, _: usize) -> Result<Function> {
            Ok(Function::Scalar)
        }
        fn setting(&self, _: &str) -> Option<String> {
            None
        }
        fn version(&self) -> String {
            String::new()
        }
        fn describe(&self, _: &str) -> Result<Vec<Column>> {
            Ok(vec![Column::new("one", "INTEGER")])
        }
        fn probe(&self, _: &str) -> Result<Option<Vec<Column>>> {
            self.failure()
        }
        fn evaluate(&self, _: &str) -> Result<Vec<Option<String>>> {
            Ok(vec![])
        }
    }

    /// Only "no rule" leads to a plan, and only a plan is cached.
    #[test]
    fn an_interrupted_probe_is_not_taken_for_no_rule() {
        for can_print in [false, true] {
            for (is_interrupted, cause) in [(false, Cause::NoRule), (true, Cause::Other)] {
                let catalog = Fake {
                    is_interrupted,
                    can_print,
                };
                let lowered = Accepted::new(&catalog, "SELECT 1").unwrap().lower(None);
                assert_eq!(lowered.err().map(|error| error.cause), Some(cause));
            }
        }
    }
}
