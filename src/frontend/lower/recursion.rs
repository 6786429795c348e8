//! `WITH RECURSIVE`.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::{Value, json};

use super::scope::rename;
use super::{Cte, Lowering, Query};
use crate::error::Result;
use crate::frontend::ast;
use crate::ir::{Col, NULL_TYPE, Op, Rel};

impl Lowering<'_> {
    /// The anchor gives the columns their types, and the recursive term is cast to those.
    pub(super) fn recursion(&mut self, node: &Value) -> Result<Query> {
        if !ast::items(node, "key_targets").is_empty() {
            bail_no_rule!("a recursive CTE with USING KEY has no delta rule");
        } else if !ast::items(node, "modifiers").is_empty() || !ast::ctes(node).is_empty() {
            bail_no_rule!("a recursive CTE with a WITH or LIMIT of its own has no delta rule");
        }
        let mut anchor = self.query(&node["left"], &None)?;
        rename(&mut anchor.outputs, ast::strings(node, "aliases"));
        let is_unsettled =
            |col: &Col| self.symbols.ty(*col).contains(NULL_TYPE) || self.symbols.may_collate(*col);
        if anchor.columns().iter().any(is_unsettled) {
            bail_no_rule!("a recursive CTE with collated text or a bare NULL has no delta rule");
        }
        let [result, working] = [(); 2].map(|()| {
            let copy = |(name, col): &(String, Col)| {
                let ty = self.symbols.ty(*col).to_string();
                (name.clone(), self.symbols.new_column(name, &ty))
            };
            Vec::from_iter(anchor.outputs.iter().map(copy))
        });
        let columns = Vec::from_iter(result.iter().map(|it| it.1));
        let read = Vec::from_iter(working.iter().map(|it| it.1));
        let table = Rel::new(Op::WorkingTable(read.clone()), vec![]);
        self.ctes.push(Rc::new(Cte {
            entry: json!({"key": node["cte_name"]}),
            is_shared: false,
            is_working_table: true,
            lowered: RefCell::new(Some(Query::new(table.clone(), working))),
        }));
        let term = self.query(&node["right"], &None)?;
        let terms = [&anchor, &term].map(|it| {
            let own = Vec::from_iter(it.columns().into_iter().map(Some));
            self.conformed(&it.rel, &own, &columns)
        });
        let (both, is_distinct) = (Rel::new(Op::Union, terms.into()), node["union_all"] != true);
        let rel = if term.rel.graph().iter().any(|it| it.id() == table.id()) {
            both.under(Op::Recursion {
                working: read,
                is_distinct,
            })
        } else if is_distinct {
            both.distinct(&columns)
        } else {
            both
        };
        // Its rows come in the order of their iterations, which queries often rely on.
        Ok(Query {
            is_ordered: true,
            ..Query::new(rel, result)
        })
    }
}
