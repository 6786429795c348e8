//! Queries with no delta rule: printed whole, with a list of everything they read.

use serde_json::{Value, json};

use super::joins::GENERATORS;
use super::placement::{order_taken_by, virtual_columns_in};
use super::reads::Reads;
use super::scope::same_name;
use super::{Lowering, Query, mentions, tables};
use crate::error::{Result, no_rule, or_no_rule};
use crate::frontend::catalog::ambient_keyword;
use crate::frontend::first_rows::guard_first_rows;
use crate::frontend::parse::{parse_definition, parse_expression, render_query};
use crate::frontend::{Answer, Function, Macro, Question, ast};
use crate::ir::{Obstacle, Op, Pace, Rel};
use crate::sql::{Column, FRESHNESS};

impl Lowering<'_> {
    pub(super) fn opaque(&mut self, node: &Value, reason: &str) -> Result<Query> {
        let mut node = node.clone();
        for cte in self.ctes.iter().rev() {
            if mentions(&node, ast::text(&cte.entry, "key")) > 0 {
                if cte.is_working_table {
                    return Err(no_rule(reason));
                }
                node = ast::select_all(ast::derived_table(node));
                node["cte_map"]["map"] = json!([cte.entry]);
            }
        }
        let reads = self.reads(&mut node)?;
        let sql = format!("({})", render_query(self.parser, &node)?);
        // It does not bind on its own if it refers to the query around it.
        let select = format!("SELECT * FROM {sql}");
        self.catalog
            .probe(&select)?
            .ok_or_else(|| no_rule(reason))?;
        let sql = guard_first_rows(self.catalog, &node, sql)?;
        self.recomputed(sql, self.catalog.describe(&select)?, &reads, reason)
    }

    /// The query `sql`, in parentheses, as a leaf.
    pub fn recomputed(
        &mut self,
        sql: String,
        columns: Vec<Column>,
        reads: &Reads,
        reason: &str,
    ) -> Result<Query> {
        self.note_placement(reads)?;
        let obstacle = match &reads.volatile {
            Some(function) => Obstacle::volatile(function),
            None => Obstacle {
                reason: reason.into(),
                volatile: false,
                pace: None,
            },
        };
        let named = self.new_outputs(columns);
        let outputs: Vec<_> = named.iter().map(|(_, col)| *col).collect();
        let sources = reads.sources.iter().copied().collect();
        let rel = Rel::new(
            Op::Opaque {
                sql,
                outputs,
                sources,
                obstacle,
            },
            vec![],
        );
        Ok(Query {
            is_ordered: reads.orders,
            ..Query::new(rel, named)
        })
    }

    /// Finds what `node` reads, through views and macros.
    pub fn reads(&mut self, node: &mut Value) -> Result<Reads> {
        let objects = ast::objects(node);
        let names_freshness = |o: &&Value| {
            ast::strings(o, "column_names")
                .iter()
                .any(|name| same_name(name, FRESHNESS))
        };
        let has_star = objects
            .iter()
            .any(|o| ast::class(o) == "STAR" || o["ref_type"] == "NATURAL");
        let mut reads = Reads {
            hide_freshness: has_star && !objects.iter().any(names_freshness),
            ..Reads::default()
        };
        self.walk(node, &mut reads)?;
        Ok(reads)
    }

    fn walk(&mut self, node: &mut Value, reads: &mut Reads) -> Result<()> {
        let depth = reads.ctes.len();
        // Each CTE sees those before it, and the rest of the query sees them all.
        let mut cte_map = node.get_mut("cte_map").map(Value::take);
        for entry in cte_map
            .iter_mut()
            .filter_map(|map| map["map"].as_array_mut())
            .flatten()
        {
            self.walk(&mut entry["value"], reads)?;
            reads.ctes.push(ast::text(entry, "key").into());
        }
        if !node["sample"].is_null() {
            reads.volatile = Some("a sample".into());
        }
        reads.orders |= ast::is_ordered(node);
        reads.virtual_columns.extend(virtual_columns_in(node));
        reads.row_order = reads.row_order.max(order_taken_by(node));
        for path in ast::type_path(node).into_iter().chain(json_types(node)) {
            self.lookups
                .ask(Question::Type(path, self.lookups.views.clone()))?;
        }
        let (mut is_leaf, mut anchor) = (false, None);
        match (ast::class(node), ast::kind(node)) {
            ("COLLATE", _) => reads.collates = true,
            ("CAST", _) if ast::is_cast_to_date(node) && self.is_clock(&node["child"])? => {
                self.note_ambient("current_date".into(), reads);
                is_leaf = true;
            }
            ("COLUMN_REF", _) => {
                if let [name] = &ast::strings(node, "column_names")[..]
                    && ambient_keyword(name).is_some()
                {
                    self.note_ambient(name.to_ascii_lowercase(), reads);
                }
            }
            ("FUNCTION", _) => match self.lookups.function(node)? {
                Function::Clock | Function::Volatile => {
                    self.note_ambient(format!("{}()", ast::function_name(node)), reads)
                }
                Function::Macro(overloads) => self.walk_macro(overloads, reads)?,
                Function::Scalar | Function::Aggregate => {}
            },
            // In the anchor, its name still means a table.
            (_, "RECURSIVE_CTE_NODE") => {
                self.walk(anchor.insert(node["left"].take()), reads)?;
                reads.ctes.push(ast::text(node, "cte_name").into());
            }
            (_, "BASE_TABLE") => {
                self.walk_table(node, reads)?;
                is_leaf = true;
            }
            (_, "TABLE_FUNCTION") => {
                self.walk_table_function(node, reads)?;
                is_leaf = true;
            }
            (_, "SHOW_REF") => reads.volatile = Some("DESCRIBE or SUMMARIZE".into()),
            _ => {}
        }
        if !is_leaf {
            ast::members_mut(node)
                .into_iter()
                .try_for_each(|member| self.walk(member, reads))?;
        }
        if let Some(anchor) = anchor {
            node["left"] = anchor;
        }
        if let Some(map) = cte_map {
            node["cte_map"] = map;
        }
        reads.ctes.truncate(depth);
        Ok(())
    }

    fn is_clock(&mut self, node: &Value) -> Result<bool> {
        let function = match &ast::strings(node, "column_names")[..] {
            [name] => ambient_keyword(name),
            _ if ast::class(node) == "FUNCTION" => Some(self.lookups.function(node)?),
            _ => None,
        };
        Ok(function == Some(Function::Clock))
    }

    fn note_ambient(&mut self, name: String, reads: &mut Reads) {
        if Pace::of(&name) == Pace::Daily {
            reads.is_dated = true;
            reads.sources.insert(self.symbols.clock());
        } else {
            reads.volatile = Some(name);
        }
    }

    fn walk_table(&mut self, table: &mut Value, reads: &mut Reads) -> Result<()> {
        if matches!(&ast::table_path(table)[..], [only] if reads.ctes.iter().any(|cte| same_name(cte, only)))
        {
            return Ok(());
        }
        self.count_expansion()?;
        match self.lookups.relation(table)? {
            Answer::Table(found) if table["at_clause"].is_null() => {
                if found.is_append && reads.hide_freshness {
                    hide_freshness(table);
                    reads.is_rewritten = true;
                }
                reads.sources.insert(self.table_source(found));
            }
            Answer::View { name, query, .. } => {
                let ctes = std::mem::take(&mut reads.ctes);
                let body = parse_definition(self.parser, &query);
                self.in_view(&name, |this| this.walk_definition(body, reads))?;
                reads.ctes = ctes;
            }
            _ => self.walk_external(table, reads)?,
        }
        Ok(())
    }

    fn walk_table_function(&mut self, table: &mut Value, reads: &mut Reads) -> Result<()> {
        if let Some(overloads) = self.lookups.user_macro(&table["function"])? {
            self.walk_macro(overloads, reads)?;
        } else if !GENERATORS.contains(&ast::function_name(&table["function"]).as_str()) {
            self.walk_external(table, reads)?;
        }
        ast::try_each_child(&mut table["function"], |argument| {
            self.walk(argument, reads)
        })
    }

    fn walk_external(&mut self, table: &Value, reads: &mut Reads) -> Result<()> {
        match or_no_rule(self.external_source(table))? {
            Some(source) => drop(reads.sources.insert(source)),
            // It cannot be read on its own, so nothing tells whether it changed.
            None => reads.volatile = Some("a table function's input".into()),
        }
        Ok(())
    }

    fn walk_macro(&mut self, overloads: Vec<Macro>, reads: &mut Reads) -> Result<()> {
        if reads.macros.contains(&overloads) {
            return Ok(());
        }
        reads.macros.push(overloads.clone());
        overloads.iter().try_for_each(|overload| {
            for default in &overload.defaults {
                self.walk_definition(parse_expression(self.parser, default), reads)?;
            }
            let body = self.macro_body(overload);
            self.walk_definition(body, reads)
        })
    }

    /// Walks the body of a view or macro, which is not ours to rewrite.
    fn walk_definition(&mut self, body: Result<Value>, reads: &mut Reads) -> Result<()> {
        let Some(mut body) = or_no_rule(body)? else {
            reads.volatile = Some("a view or macro whose text cannot be read".into());
            return Ok(());
        };
        let hide = std::mem::take(&mut reads.hide_freshness);
        let result = self.walk(&mut body, reads);
        reads.hide_freshness = hide;
        result
    }
}

/// The words that may name a type in the structure given to `from_json` and its kin.
fn json_types(call: &Value) -> Vec<Vec<String>> {
    fn words(structure: &Value) -> Vec<Vec<String>> {
        match structure {
            Value::String(ty) => ty
                .split(|c: char| c.is_whitespace() || "[](),\"".contains(c))
                .filter(|word| word.starts_with(|c: char| !c.is_numeric()))
                .map(|word| word.split('.').map(Into::into).collect())
                .collect(),
            Value::Array(items) => items.iter().flat_map(words).collect(),
            Value::Object(fields) => fields.values().flat_map(words).collect(),
            _ => vec![],
        }
    }
    let name = ast::function_name(call);
    if !name.starts_with("from_json") && !name.starts_with("json_transform") {
        return vec![];
    }
    let texts = ast::descendants(call).into_iter();
    let texts = texts.filter_map(ast::string);
    let structures = texts.filter_map(|text| serde_json::from_str(text).ok());
    structures.flat_map(|structure| words(&structure)).collect()
}

/// Replaces an append Trickle by `(SELECT * EXCLUDE (_duckstring_f) FROM it)`.
fn hide_freshness(table: &mut Value) {
    let mut query = ast::select_all(tables::unaliased(table));
    query["select_list"][0]["exclude_list"] = json!([FRESHNESS]);
    let mut derived = ast::derived_table(query);
    derived["alias"] = table[if ast::text(table, "alias").is_empty() {
        "table_name"
    } else {
        "alias"
    }]
    .clone();
    derived["column_name_alias"] = json!(ast::items(table, "column_name_alias"));
    *table = derived;
}
