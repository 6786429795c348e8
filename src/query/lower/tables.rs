//! The leaves of a `FROM` clause: tables, files, CTEs, SQL views and table functions.

use serde_json::{Value, json};

use super::correlation::Outer;
use super::scope::{Scope, same_name};
use super::{Lowering, Query};
use crate::error::Result;
use crate::query::ir::{Col, Op, Rel, Source, SourceId};
use crate::query::lookup::Answer;
use crate::query::parse::{parse_select, render_query};
use crate::query::{ast, no_rule};
use crate::sql::{Column, TableName, is_reserved};

impl Lowering<'_> {
    /// Lowers a table reference. A subquery may refer to the `lateral` tables before it.
    pub(super) fn table(
        &mut self,
        table: &Value,
        lateral: Option<&Outer>,
    ) -> Result<(Query, Scope)> {
        self.count_expansion()?;
        if !table["sample"].is_null() {
            return Err(no_rule("a sample is not deterministic"));
        }
        let mut name = vec![];
        let query = match ast::kind(table) {
            "JOIN" => {
                return self
                    .join(table)
                    .map(|(rel, scope)| (Query::new(rel, vec![]), scope));
            }
            "EMPTY" => {
                let columns = vec![self.graph.new_column("1", "INTEGER")];
                Query::new(
                    Rel {
                        op: Op::Unit,
                        columns,
                    },
                    vec![],
                )
            }
            "SUBQUERY" => self.query(&table["subquery"]["node"], lateral)?,
            "BASE_TABLE" => {
                name = ast::table_path(table);
                self.named_table(table, &mut name)?
            }
            "TABLE_FUNCTION" => {
                name.push(ast::function_name(&table["function"]));
                self.table_function(table)?
            }
            "EXPRESSION_LIST" => self.external(table)?,
            "PIVOT" => {
                self.or_recomputed(Err(no_rule("PIVOT and UNPIVOT have no delta rule")), table)?
            }
            _ => return Err(no_rule("this kind of table has no delta rule")),
        };
        let query = self.with_own_columns(query);
        let scope = aliased(table, name, query.outputs.clone());
        Ok((query, scope))
    }

    /// Gives each output a column of its own, since a grouping set may blank one and not its twin.
    fn with_own_columns(&mut self, mut query: Query) -> Query {
        let (columns, mut copies) = (query.columns(), vec![]);
        for (at, (_, col)) in query.outputs.iter_mut().enumerate() {
            if columns[..at].contains(col) {
                *col = self.graph.copy_column(*col);
                copies.push((*col, columns[at].into()));
            }
        }
        query.rel = query.rel.map(copies);
        query
    }

    fn or_recomputed(&mut self, lowered: Result<Query>, table: &Value) -> Result<Query> {
        let mut query = self.or_opaque(lowered, &ast::select_all(unaliased(table)))?;
        query.rel = self.settled(query.rel);
        Ok(query)
    }

    /// `name` is completed with the database and schema.
    fn named_table(&mut self, table: &Value, name: &mut Vec<String>) -> Result<Query> {
        if let [only] = &name[..]
            && let Some(at) = self
                .ctes
                .iter()
                .rposition(|cte| same_name(ast::text(&cte.entry, "key"), only))
        {
            return self.cte(at, table);
        }
        if !table["at_clause"].is_null() {
            return self.external(table);
        }
        let path = |found: &TableName| {
            vec![
                found.database.clone(),
                found.schema.clone(),
                found.name.clone(),
            ]
        };
        match self.lookups.relation(table)? {
            Answer::Table {
                name: found,
                columns,
                key,
                ..
            } => {
                *name = path(&found);
                let source = self.table_source(found, columns, key);
                Ok(self.scan(source))
            }
            Answer::View {
                name: found, query, ..
            } => {
                *name = path(&found);
                let lowered = self.in_view(&found, |this| this.view(&found, &query));
                self.or_recomputed(lowered, table)
            }
            _ => self.external(table),
        }
    }

    fn cte(&mut self, at: usize, table: &Value) -> Result<Query> {
        let cte = self.ctes[at].clone();
        let lowered = cte.lowered.borrow().clone();
        let mut query = match lowered {
            Some(query) => query,
            None => {
                let lowered =
                    self.with_first_ctes(at, |this| this.by_rule(ast::cte_query(&cte.entry), None));
                let mut query =
                    self.with_first_ctes(at + 1, |this| this.or_recomputed(lowered, table))?;
                rename(
                    &mut query.outputs,
                    ast::strings(&cte.entry["value"], "aliases"),
                );
                if cte.is_shared {
                    query.rel = self.shared(query.rel);
                }
                cte.lowered.replace(Some(query.clone()));
                query
            }
        };
        if cte.is_shared {
            let columns = query.columns();
            let (rel, copies) = self.renamed(query.rel, &columns);
            query.rel = rel;
            query
                .outputs
                .iter_mut()
                .zip(copies)
                .for_each(|(output, copy)| output.1 = copy);
        }
        Ok(query)
    }

    /// Runs `work` with names resolving as they do inside the SQL view `view`.
    pub(super) fn in_view<T>(
        &mut self,
        view: &TableName,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let inside = self.lookups.path.inside(&view.database, &view.schema);
        let path = std::mem::replace(&mut self.lookups.path, inside);
        let was_in_view = std::mem::replace(&mut self.in_view, true);
        let result = self.with_first_ctes(0, work);
        (self.lookups.path, self.in_view) = (path, was_in_view);
        result
    }

    fn view(&mut self, name: &TableName, text: &str) -> Result<Query> {
        let mut query = self.by_rule(&parse_select(self.session, text)?, None)?;
        let mut declared = self.session.describe(&format!("SELECT * FROM {name}"))?;
        if declared.len() != query.outputs.len() {
            declared.retain(|column| !is_reserved(&column.name));
            query.outputs.retain(|(name, _)| !is_reserved(name));
        }
        // The text is DuckDB's print of the view, which can lose the type of a literal.
        if !self.has_types(&query, &declared) {
            return Err(no_rule(format!(
                "the text of the SQL view {} does not give its types back",
                name.name
            )));
        }
        rename(
            &mut query.outputs,
            declared.into_iter().map(|column| column.name).collect(),
        );
        Ok(query)
    }

    pub fn has_types(&self, query: &Query, expected: &[Column]) -> bool {
        let stored = |ty: &str| ty.replace(super::NULL_TYPE, "INTEGER");
        let types = query
            .outputs
            .iter()
            .map(|(_, col)| stored(self.graph.ty(*col)));
        types.eq(expected.iter().map(|column| stored(&column.ty)))
    }

    fn table_function(&mut self, table: &Value) -> Result<Query> {
        let call = &table["function"];
        let Some(overloads) = self.lookups.user_macro(call)? else {
            return self.external(table);
        };
        let lowered = self
            .inline(call, &overloads, true)
            .and_then(|body| self.by_rule(&body, None));
        self.or_recomputed(lowered, table)
    }

    /// A file, table function or `VALUES` list: a source whose changes are found by reading it.
    fn external(&mut self, table: &Value) -> Result<Query> {
        let is_involved = |node: &&Value| ast::class(node) == "SUBQUERY";
        let mut operands = json!([table["values"], ast::arguments(&table["function"])]);
        if ast::objects(&operands).iter().any(is_involved)
            || self.reads(&mut operands)?.volatile.is_some()
        {
            return self.or_recomputed(
                Err(no_rule(
                    "a table function or VALUES list has a subquery or a volatile argument",
                )),
                table,
            );
        }
        let source = self.external_source(table)?;
        Ok(self.scan(source))
    }

    pub(super) fn external_source(&mut self, table: &Value) -> Result<SourceId> {
        let relation = format!(
            "({})",
            render_query(self.session, &ast::select_all(unaliased(table)))?
        );
        let label = match ast::kind(table) {
            "BASE_TABLE" => ast::table_path(table).join("."),
            "TABLE_FUNCTION" => format!("{}(…)", ast::function_name(&table["function"])),
            _ => "VALUES".into(),
        };
        self.relation_source(relation, label)
    }

    pub fn relation_source(&mut self, relation: String, label: String) -> Result<SourceId> {
        let columns = self.lookups.shape(&relation)?;
        Ok(self.source(Source {
            relation,
            label,
            table: None,
            columns,
            key: vec![],
        }))
    }

    pub(super) fn table_source(
        &mut self,
        name: TableName,
        columns: Vec<Column>,
        key: Vec<String>,
    ) -> SourceId {
        self.source(Source {
            relation: name.to_string(),
            label: name.name.clone(),
            table: Some(name),
            columns,
            key,
        })
    }

    fn source(&mut self, source: Source) -> SourceId {
        let sources = &mut self.graph.sources;
        SourceId(
            sources
                .iter()
                .position(|known| *known == source)
                .unwrap_or_else(|| {
                    sources.push(source);
                    sources.len() - 1
                }),
        )
    }

    pub fn scan(&mut self, source: SourceId) -> Query {
        let columns = self.graph.sources[source.0].columns.clone();
        let outputs = self.new_outputs(columns);
        let names = outputs
            .iter()
            .map(|(name, col)| (*col, name.clone()))
            .collect();
        let columns = outputs.iter().map(|(_, col)| *col).collect();
        Query::new(
            Rel {
                op: Op::Scan { source, names },
                columns,
            },
            outputs,
        )
    }

    pub(super) fn new_outputs(&mut self, columns: Vec<Column>) -> Vec<(String, Col)> {
        columns
            .into_iter()
            .map(|column| {
                (
                    column.name.clone(),
                    self.graph.new_column(column.name, column.ty),
                )
            })
            .collect()
    }
}

/// The scope of a table whose own name is `name`, under any aliases that the reference gives.
pub fn aliased(table: &Value, name: Vec<String>, mut outputs: Vec<(String, Col)>) -> Scope {
    rename(&mut outputs, ast::strings(table, "column_name_alias"));
    let name = match ast::text(table, "alias") {
        "" if name.is_empty() => vec!["unnamed_subquery".into()],
        "" => name,
        alias => vec![alias.into()],
    };
    Scope::of(name, outputs)
}

pub fn unaliased(table: &Value) -> Value {
    let mut table = table.clone();
    if ast::kind(&table) != "EXPRESSION_LIST" {
        table["alias"] = json!("");
    }
    if table["column_name_alias"].is_array() {
        table["column_name_alias"] = json!([]);
    }
    table
}

fn rename(outputs: &mut [(String, Col)], names: Vec<String>) {
    outputs
        .iter_mut()
        .zip(names)
        .for_each(|(output, name)| output.0 = name);
}
