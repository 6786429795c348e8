//! The leaves of a `FROM` clause: tables, files, CTEs, SQL views and table functions.

use serde_json::{Value, json};

use super::joins::{GENERATORS, is_lateral_call};
use super::scope::{Outer, Scope, aliased, rename, same_name};
use super::{Lowering, Query, Reads};
use crate::error::{Result, no_rule};
use crate::frontend::parse::{parse_definition, render_query};
use crate::frontend::{Answer, Question, Table, ast};
use crate::ir::{Col, Op, Rel, Source, SourceId, stored_type};
use crate::sql::{Column, TableName, is_reserved};

impl Lowering<'_> {
    /// Lowers a table reference. A subquery in it may refer to `outer`.
    pub(super) fn table(&mut self, table: &Value, outer: &Outer) -> Result<(Rel, Scope)> {
        self.count_expansion()?;
        if !table["sample"].is_null() {
            bail_no_rule!("a sample is not deterministic");
        }
        let mut name = vec![];
        let mut scope = Scope {
            outer: outer.clone(),
            ..Scope::default()
        };
        let query = match ast::kind(table) {
            "JOIN" => return self.join(table, outer),
            "EMPTY" => Query::new(self.one_row(), vec![]),
            "SUBQUERY" => self.query(&table["subquery"]["node"], outer)?,
            "BASE_TABLE" => {
                name = ast::table_path(table);
                self.named_table(table, &mut name)?
            }
            "TABLE_FUNCTION" => {
                name.push(ast::function_name(&table["function"]));
                if GENERATORS.contains(&name[0].as_str()) && is_lateral_call(table, &scope) {
                    let join = json!({"join_type": "INNER", "right": table});
                    let unit = self.one_row();
                    return self.expand(&join, unit, scope);
                }
                self.table_function(table)?
            }
            "EXPRESSION_LIST" => self.external(table)?,
            "PIVOT" => {
                self.or_recomputed(Err(no_rule("PIVOT and UNPIVOT have no delta rule")), table)?
            }
            _ => bail_no_rule!("this kind of table has no delta rule"),
        };
        if let Op::Scan { source, .. } = query.rel.op {
            scope.sources.push(source);
        }
        let query = self.with_own_columns(query);
        (scope.fields, scope.is_ordered) = (aliased(table, name, query.outputs), query.is_ordered);
        Ok((query.rel, scope))
    }

    fn one_row(&mut self) -> Rel {
        Rel::new(Op::Unit(self.symbols.new_column("1", "INTEGER")), vec![])
    }

    /// Gives each output a column of its own, since a grouping set may blank one and not its twin.
    fn with_own_columns(&mut self, mut query: Query) -> Query {
        let (columns, mut copies) = (query.columns(), vec![]);
        for (at, (_, col)) in query.outputs.iter_mut().enumerate() {
            if columns[..at].contains(col) {
                *col = self.symbols.copy_column(*col);
                copies.push((*col, columns[at].into()));
            }
        }
        query.rel = query.rel.map(copies);
        query
    }

    fn or_recomputed(&mut self, lowered: Result<Query>, table: &Value) -> Result<Query> {
        self.or_opaque(lowered, &ast::select_all(unaliased(table)))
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
        let path = |it: &TableName| vec![it.database.clone(), it.schema.clone(), it.name.clone()];
        match self.lookups.relation(table)? {
            Answer::Table(found) => {
                *name = path(&found.name);
                let source = self.table_source(found);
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
        // A macro or a reused alias may read it twice where the text names it once.
        let needs_own_columns = cte.is_shared || lowered.is_some();
        let mut query = match lowered {
            Some(query) => query,
            None => {
                let lowered = self
                    .with_first_ctes(at, |this| this.by_rule(ast::cte_query(&cte.entry), &None));
                let mut query =
                    self.with_first_ctes(at + 1, |this| this.or_recomputed(lowered, table))?;
                rename(
                    &mut query.outputs,
                    ast::strings(&cte.entry["value"], "aliases"),
                );
                if cte.is_shared {
                    query.rel = query.rel.subquery(true);
                }
                cte.lowered.replace(Some(query.clone()));
                query
            }
        };
        if needs_own_columns {
            query.rel = self.symbols.renamed(&query.rel, &query.columns());
            for (output, copy) in query.outputs.iter_mut().zip(&query.rel.columns) {
                output.1 = *copy;
            }
        }
        Ok(query)
    }

    /// Runs `work` with names resolving as they do inside the SQL view `view`.
    pub(super) fn in_view<T>(
        &mut self,
        view: &TableName,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.lookups.views.push(view.clone());
        let result = self.with_first_ctes(0, work);
        self.lookups.views.pop();
        result
    }

    fn view(&mut self, name: &TableName, text: &str) -> Result<Query> {
        let mut query = self.by_rule(&parse_definition(self.parser, text)?, &None)?;
        let mut declared = self.catalog.describe(&format!("SELECT * FROM {name}"))?;
        if declared.len() != query.outputs.len() {
            declared.retain(|column| !is_reserved(&column.name));
            query.outputs.retain(|(name, _)| !is_reserved(name));
        }
        // The text is DuckDB's print of the view, which can lose the type of a literal.
        if !self.has_types(&query, &declared) {
            bail_no_rule!(
                "the text of the SQL view {} does not give its types back",
                name.name
            );
        }
        rename(
            &mut query.outputs,
            declared.into_iter().map(|column| column.name).collect(),
        );
        Ok(query)
    }

    pub fn has_types(&self, query: &Query, expected: &[Column]) -> bool {
        let types = query
            .outputs
            .iter()
            .map(|(_, col)| stored_type(self.symbols.ty(*col)));
        types.eq(expected.iter().map(|column| stored_type(&column.ty)))
    }

    fn table_function(&mut self, table: &Value) -> Result<Query> {
        let call = &table["function"];
        let Some(overloads) = self.lookups.user_macro(call)? else {
            return self.external(table);
        };
        let lowered = self
            .inline(call, &overloads, true, &Scope::default())
            .and_then(|body| self.by_rule(&body, &None));
        self.or_recomputed(lowered, table)
    }

    /// A file, table function or `VALUES` list: a source whose changes are found by reading it.
    fn external(&mut self, table: &Value) -> Result<Query> {
        let is_involved = |node: &&Value| ast::class(node) == "SUBQUERY";
        let mut operands = json!([table["values"], ast::arguments(&table["function"])]);
        let varies = |reads: Reads| reads.volatile.is_some() || reads.is_dated;
        if ast::objects(&operands).iter().any(is_involved) || varies(self.reads(&mut operands)?) {
            let reason = "a table function or VALUES list has a subquery or a volatile argument";
            return self.or_recomputed(Err(no_rule(reason)), table);
        }
        let source = self.external_source(table)?;
        Ok(self.scan(source))
    }

    pub(super) fn external_source(&mut self, table: &Value) -> Result<SourceId> {
        let select = render_query(self.parser, &ast::select_all(unaliased(table)))?;
        let label = match ast::kind(table) {
            "BASE_TABLE" => ast::table_path(table).join("."),
            "TABLE_FUNCTION" => format!("{}(…)", ast::function_name(&table["function"])),
            _ => "VALUES".into(),
        };
        self.relation_source(format!("({select})"), label, Some(table))
    }

    /// `table` is what `relation` selects all of, if that is known.
    pub fn relation_source(
        &mut self,
        relation: String,
        label: String,
        table: Option<&Value>,
    ) -> Result<SourceId> {
        let question = match table {
            Some(_) => Question::Shape(relation.clone()),
            None => Question::Columns(relation.clone()),
        };
        let Answer::Shape(columns) = self.lookups.ask(question)? else {
            bail_no_rule!("a table function depends on the rest of the query");
        };
        let origin = table
            .map(|table| self.origin(table, &columns))
            .transpose()?;
        let mut source = Source {
            origin: origin.unwrap_or_default(),
            collations: String::new(),
            relation,
            label,
            table: None,
            columns,
            key: vec![],
            placement: Default::default(),
            parts: vec![],
        };
        if source.may_hide_tables()
            && let Answer::Shape(columns) =
                (self.lookups).ask(Question::Columns(source.relation.clone()))?
        {
            source.columns = columns;
        }
        Ok(self.symbols.source(source))
    }

    pub(super) fn table_source(&mut self, table: Table) -> SourceId {
        self.symbols.source(Source {
            relation: table.name.to_string(),
            label: table.name.name.clone(),
            table: Some(table.name),
            columns: table.columns,
            key: table.key,
            collations: table.collations,
            origin: Default::default(),
            placement: Default::default(),
            parts: vec![],
        })
    }

    fn scan(&mut self, source: SourceId) -> Query {
        let rel = self.symbols.scan(source);
        let names = self.symbols.sources[source.0]
            .columns
            .iter()
            .map(|column| column.name.clone());
        Query::new(rel.clone(), names.zip(rel.columns.clone()).collect())
    }

    pub(super) fn new_outputs(&mut self, columns: Vec<Column>) -> Vec<(String, Col)> {
        let output = |Column { name, ty }| (name.clone(), self.symbols.new_column(&name, &ty));
        columns.into_iter().map(output).collect()
    }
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
