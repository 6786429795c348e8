//! Window functions: one operator for each way the query partitions its rows.

use serde_json::Value;

use super::Lowering;
use super::modifiers::ordering;
use super::placement::{ignores_order, inherited_order, order_taken_by};
use super::scope::Scope;
use super::select::Clauses;
use crate::error::Result;
use crate::frontend::ast;
use crate::ir::{Col, Expr, Extent, Frame, Kind, Modifiers, Op, Ordering, Rel, WindowCall, unique};
use crate::sql::{BUILT_IN, ident};

/// The calls found so far, under the keys that they share.
type Partitions = Vec<(Vec<Col>, Vec<(Col, WindowCall)>)>;

/// An expression in the making, from left to right.
struct Pieces(Vec<String>, Vec<Expr>);

impl Pieces {
    fn new(text: String) -> Self {
        Self(vec![text], vec![])
    }

    fn text(&mut self, text: &str) -> &mut Self {
        *self.0.last_mut().expect("it starts with text") += text;
        self
    }

    fn operand(&mut self, operand: Expr) -> &mut Self {
        self.0.push(String::new());
        self.1.push(operand);
        self
    }

    fn finish(self) -> Expr {
        Expr::term(Kind::Other, self.0, self.1)
    }
}

impl Lowering<'_> {
    /// Adds the clauses' window functions to `rel` and leaves the clauses referring to them.
    pub(super) fn windows(
        &mut self,
        rel: &mut Rel,
        scope: &Scope,
        clauses: &mut Clauses,
    ) -> Result<()> {
        let mut partitions = Partitions::new();
        for expr in clauses.expressions() {
            self.extract_windows(expr, rel, scope, &mut partitions)?;
        }
        for (keys, calls) in partitions {
            *rel = rel.under(Op::Window { keys, calls });
        }
        Ok(())
    }

    fn extract_windows(
        &mut self,
        node: &mut Value,
        rel: &mut Rel,
        scope: &Scope,
        partitions: &mut Partitions,
    ) -> Result<()> {
        if ast::class(node) != "WINDOW" {
            return ast::try_each_child(node, |child| {
                self.extract_windows(child, rel, scope, partitions)
            });
        }
        // In DuckDB 1.5 the other kinds are not in the catalog, so ruling out a macro is slow.
        let is_named = matches!(ast::kind(node), "WINDOW_AGGREGATE" | "WINDOW_FUNCTION");
        if is_named && self.lookups.user_macro(node)?.is_some() {
            bail_no_rule!("a macro used as a window function has no delta rule");
        }
        let mut keys = vec![];
        for key in ast::items(node, "partitions") {
            keys.push(self.column_for(rel, scope, key)?);
        }
        keys.sort();
        let (keys, call) = (unique(keys), self.window_call(node, rel, scope)?);
        let sees_whole_partition = ignores_order(&call.function) && call.frame == Frame::default();
        if scope.is_ordered && call.order.is_empty() && !sees_whole_partition {
            return Err(inherited_order(&call.function));
        }
        self.rely_on_order(rel, order_taken_by(node));
        let at = partitions
            .iter()
            .position(|(known, _)| *known == keys)
            .unwrap_or_else(|| {
                partitions.push((keys, vec![]));
                partitions.len() - 1
            });
        let calls = &mut partitions[at].1;
        let col = match calls.iter().find(|(_, known)| *known == call) {
            Some((col, _)) => *col,
            None => {
                let ty = self
                    .describe_over(&call.sql(&[]), call.reads())?
                    .remove(0)
                    .ty;
                let name = call.function.trim_start_matches("_duckstring_");
                let col = self
                    .symbols
                    .column_like(&Expr::call(name, call.arguments.clone()), &ty);
                calls.push((col, call));
                col
            }
        };
        ast::replace(node, ast::column(col));
        Ok(())
    }

    fn window_call(&mut self, node: &Value, rel: &mut Rel, scope: &Scope) -> Result<WindowCall> {
        let function = ast::function_name(node);
        let mut modifiers = Modifiers {
            ignores_nulls: node["ignore_nulls"] == true,
            skips_rows: node["distinct"] == true || !node["filter_expr"].is_null(),
            is_irregular: !exclusion(node).is_empty(),
        };
        let distinct = if node["distinct"] == true {
            "DISTINCT "
        } else {
            ""
        };
        let mut head = Pieces::new(format!("{BUILT_IN}{}({distinct}", ident(&function)));
        let mut arguments = vec![];
        for (name, argument) in ast::named_arguments(node) {
            head.text(if arguments.is_empty() { "" } else { ", " });
            if !name.is_empty() {
                modifiers.is_irregular = true;
                head.text(&format!("{} := ", ident(name)));
            }
            let argument = self.operand(rel, scope, argument)?;
            head.operand(argument.clone());
            arguments.push(argument);
        }
        for (at, term) in self
            .orderings(ast::items(node, "arg_orders"), rel, scope)?
            .iter()
            .enumerate()
        {
            modifiers.is_irregular = true;
            head.text(if at == 0 { " ORDER BY " } else { ", " });
            head.operand(term.col.into()).text(&term.direction());
        }
        head.text(if modifiers.ignores_nulls {
            " IGNORE NULLS)"
        } else {
            ")"
        });
        if !node["filter_expr"].is_null() {
            let filter = self.operand(rel, scope, &node["filter_expr"])?;
            head.text(" FILTER (WHERE ").operand(filter).text(")");
        }
        let call = WindowCall {
            ignores_order: ignores_order(&function),
            function,
            arguments,
            head: head.finish(),
            modifiers,
            order: self.orderings(ast::items(node, "orders"), rel, scope)?,
            frame: self.frame(node, rel, scope)?,
            reach: None,
            resume: None,
            last_rank: None,
        };
        Ok(WindowCall {
            reach: self.reach(node, &call)?,
            ..call
        })
    }

    fn orderings(
        &mut self,
        terms: &[Value],
        rel: &mut Rel,
        scope: &Scope,
    ) -> Result<Vec<Ordering>> {
        let of = |term: &Value| {
            Ok(ordering(
                self.column_for(rel, scope, &term["expression"])?,
                term,
            ))
        };
        terms.iter().map(of).collect()
    }

    fn frame(&mut self, node: &Value, rel: &mut Rel, scope: &Scope) -> Result<Frame> {
        let (start, end) = (ast::text(node, "start"), ast::text(node, "end"));
        let extent = match (start, end, ast::integer(&node["start_expr"])) {
            ("UNBOUNDED_PRECEDING", "CURRENT_ROW_RANGE", _) if exclusion(node).is_empty() => {
                return Ok(Frame::default());
            }
            ("UNBOUNDED_PRECEDING", "CURRENT_ROW_ROWS", _) => Extent::SoFar,
            ("EXPR_PRECEDING_ROWS", "CURRENT_ROW_ROWS", Some(rows)) => Extent::Preceding(rows),
            ("EXPR_PRECEDING_RANGE", "CURRENT_ROW_RANGE", _) => Extent::Within,
            _ => Extent::Other,
        };
        let is_unit = |unit: &&str| start.ends_with(unit) || end.ends_with(unit);
        let unit = ["RANGE", "GROUPS"]
            .into_iter()
            .find(is_unit)
            .unwrap_or("ROWS");
        let mut clause = Pieces::new(unit.into());
        for (word, bound, distance) in [
            (" BETWEEN ", start, "start_expr"),
            (" AND ", end, "end_expr"),
        ] {
            let side = if bound.contains("PRECEDING") {
                " PRECEDING"
            } else {
                " FOLLOWING"
            };
            clause.text(word);
            match bound.split('_').next() {
                Some("UNBOUNDED") => clause.text("UNBOUNDED").text(side),
                Some("CURRENT") => clause.text("CURRENT ROW"),
                _ => clause
                    .operand(self.operand(rel, scope, &node[distance])?)
                    .text(side),
            };
        }
        clause.text(&exclusion(node));
        Ok(Frame {
            clause: clause.finish(),
            extent,
        })
    }
}

fn exclusion(window: &Value) -> String {
    match ast::text(window, "exclude_clause") {
        "" | "NO_OTHER" => String::new(),
        other => format!(" EXCLUDE {}", other.replace('_', " ")),
    }
}
