//! The column names that a `FROM` clause brings into scope.

use std::rc::Rc;

use serde_json::Value;

use crate::frontend::ast;
use crate::ir::{Col, SourceId};
use crate::sql::is_reserved;

#[derive(Clone, Debug)]
pub struct Field {
    /// The name of its table, after that of its database and schema if it has them.
    pub table: Vec<String>,
    pub name: String,
    pub col: Col,
    /// A `USING` column is reached only through its table; a merged one stands in for it.
    pub needs_qualifier: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub fields: Vec<Field>,
    pub outer: Outer,
    /// Those that it names directly, whose virtual columns are in scope too.
    pub sources: Vec<SourceId>,
    /// Those of its query's select list, which hide the columns of the queries around it.
    pub aliases: Vec<String>,
    /// Whether one of its tables comes in an order that the query may rely on.
    pub is_ordered: bool,
}

/// The scope around a subquery, or that of the tables to its left.
pub type Outer = Option<Rc<Scope>>;

pub fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b)
}

impl Field {
    /// Whether `qualifier`, as written before a column name, leads to this field.
    pub fn is_under(&self, qualifier: &[String]) -> bool {
        let Some((table, schemas)) = qualifier.split_last() else {
            return !self.needs_qualifier;
        };
        let Some((own_table, own_schemas)) = self.table.split_last() else {
            return false;
        };
        same_name(table, own_table)
            && schemas
                .iter()
                .all(|part| own_schemas.iter().any(|own| same_name(part, own)))
    }
}

impl Scope {
    /// The scope of one table. Repeated names get a suffix, as in DuckDB.
    pub fn of(table: Vec<String>, columns: Vec<(String, Col)>) -> Self {
        let mut fields: Vec<Field> = vec![];
        for (mut name, col) in columns {
            let (stem, mut suffix) = (name.clone(), 0);
            while fields.iter().any(|field| same_name(&field.name, &name)) {
                suffix += 1;
                name = format!("{stem}_{suffix}");
            }
            fields.push(Field {
                table: table.clone(),
                name,
                col,
                needs_qualifier: false,
            });
        }
        Self {
            fields,
            ..Self::default()
        }
    }

    /// The fields that `*` or `qualifier.*` stands for.
    pub fn starred<'a>(&'a self, qualifier: &'a [String]) -> impl Iterator<Item = &'a Field> {
        self.fields
            .iter()
            .filter(|field| field.is_under(qualifier) && !is_reserved(&field.name))
    }

    pub fn position(&self, qualifier: &[String], name: &str) -> Option<usize> {
        self.fields
            .iter()
            .position(|field| same_name(&field.name, name) && field.is_under(qualifier))
    }

    /// Resolves a dotted name among this query's own tables, to a column and the struct fields
    /// that follow it.
    pub fn own<'p>(&self, parts: &'p [String]) -> Option<(Col, &'p [String])> {
        (0..parts.len().min(4)).rev().find_map(|at| {
            let field = self.position(&parts[..at], &parts[at])?;
            Some((self.fields[field].col, &parts[at + 1..]))
        })
    }

    /// This scope, as the one around another.
    pub fn enclosing(&self) -> Outer {
        Some(Rc::new(self.clone()))
    }

    /// This scope and those around it, innermost first.
    pub fn levels(&self) -> impl Iterator<Item = &Scope> {
        std::iter::successors(Some(self), |scope| scope.outer.as_deref())
    }

    /// Whether a dotted name starts with a column of any level.
    pub fn knows(&self, parts: &[String]) -> bool {
        self.levels().any(|scope| scope.own(parts).is_some())
    }

    /// Whether there are columns, and all belong to the queries around this one.
    pub fn are_all_outer(&self, columns: &[Col]) -> bool {
        let is_outer = |col: &Col| self.outer.as_ref().is_some_and(|outer| outer.reaches(*col));
        !columns.is_empty() && columns.iter().all(is_outer)
    }

    pub fn reaches(&self, col: Col) -> bool {
        self.levels()
            .flat_map(|scope| &scope.fields)
            .any(|field| field.col == col)
    }
}

/// The fields of a table whose own name is `name`, under any aliases that the reference gives.
pub fn aliased(table: &Value, name: Vec<String>, mut outputs: Vec<(String, Col)>) -> Vec<Field> {
    rename(&mut outputs, ast::strings(table, "column_name_alias"));
    let name = match ast::text(table, "alias") {
        "" if name.is_empty() => vec!["unnamed_subquery".into()],
        "" => name,
        alias => vec![alias.into()],
    };
    Scope::of(name, outputs).fields
}

pub(super) fn rename(outputs: &mut [(String, Col)], names: Vec<String>) {
    outputs
        .iter_mut()
        .zip(names)
        .for_each(|(output, name)| output.0 = name);
}
