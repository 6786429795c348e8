//! What the numbers in a plan stand for: its sources and its columns.

use std::collections::BTreeSet;

use super::{Col, Expr, NULL_TYPE, Op, Rel, SourceId, stored_type};
use crate::sql::{Column, TableName};

const MAX_LABEL_CHARS: usize = 60;

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// What may follow `FROM` to read it.
    pub relation: String,
    /// How messages name it.
    pub label: String,
    /// Set for a table, whether plain or a Trickle; not for a file or table function.
    pub table: Option<TableName>,
    pub columns: Vec<Column>,
    /// The names of the columns that are known to be unique together.
    pub key: Vec<String>,
    /// Empty when no column has one.
    pub collations: String,
    pub origin: Origin,
    pub placement: Placement,
    /// If it is read in place, the columns that tell its parts apart: those of its hive folders, and
    /// [`crate::sql::PART`] where partial results are to be kept.
    pub parts: Vec<String>,
}

impl Source {
    /// Whether only DuckDB's binder knows which tables it reads.
    pub fn may_hide_tables(&self) -> bool {
        self.table.is_none() && self.origin == Origin::Other
    }

    /// Like `relation`, but it also offers the source's virtual columns.
    pub fn reference(&self) -> &str {
        let inner = self.relation.strip_prefix("(SELECT * FROM ");
        let inner = inner.and_then(|rest| rest.strip_suffix(')'));
        inner.unwrap_or(&self.relation)
    }
}

/// What a query takes from where a source's rows are stored, which no change to the rows shows.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// Those that it reads, such as `rowid` and `filename`.
    pub virtual_columns: BTreeSet<&'static str>,
    /// How far a part that is recomputed relies on the order of the rows.
    pub recomputed: RowOrder,
    /// The same for the parts that have a rule. No rule keeps an order.
    pub maintained: RowOrder,
}

impl Placement {
    pub fn needs_order(&self, is_trickle: bool) -> bool {
        self.recomputed.max(self.maintained).counts(is_trickle)
    }

    pub fn matters(&self, is_trickle: bool) -> bool {
        self.needs_order(is_trickle) || !self.virtual_columns.is_empty()
    }
}

/// Why the order of its input shows in a result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowOrder {
    #[default]
    Ignored,
    /// DuckDB tends to keep it, as in `list(x)`. That counts only where the user chose the order,
    /// and so not for a Trickle.
    Usual,
    /// DuckDB promises to keep it, as under `LIMIT` and `OVER ()`.
    Promised,
}

impl RowOrder {
    pub fn counts(self, is_trickle: bool) -> bool {
        self == Self::Promised || self == Self::Usual && !is_trickle
    }
}

/// What is known of where a source's rows come from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Origin {
    /// The query's own text, as with `VALUES` and `range`.
    Constant,
    Files(Files),
    Clock,
    /// A reader that skips a row when a column that it is asked for is bad.
    Lenient,
    #[default]
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Files {
    /// SQL for a path, a glob or a list of them.
    pub paths: String,
    /// What may follow `FROM` to read them with a column `filename`.
    pub reader: String,
    pub shared: Shared,
    pub is_csv: bool,
    /// False if its options may keep DuckDB from taking columns from the names of folders.
    pub may_be_hive: bool,
    /// A digest of the macros that the reader's arguments call; empty if there are none.
    pub macros: String,
}

/// What the reading of one file takes from the others, besides the columns' types.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shared {
    Nothing,
    /// What `sniff_csv` finds in the first.
    Dialect,
    /// Anything about this many of the first.
    FirstFiles(u32),
}

#[derive(Clone, Debug, Default)]
pub struct Symbols {
    pub sources: Vec<Source>,
    /// Each [`Col`]'s type, under the label that `trickle_explain` gives it.
    columns: Vec<Column>,
    /// Whether any text might compare under a collation.
    pub collated: bool,
    /// The types of the expressions that a pass may make columns of.
    pub typed_terms: Vec<(Expr, String)>,
}

impl Symbols {
    pub fn source(&mut self, source: Source) -> SourceId {
        let is_it = |it: &Source| it.relation == source.relation && it.label == source.label;
        let known = self.sources.iter().position(is_it);
        SourceId(known.unwrap_or_else(|| {
            self.sources.push(source);
            self.sources.len() - 1
        }))
    }

    /// Reads all of a source, under new columns.
    pub fn scan(&mut self, source: SourceId) -> Rel {
        let columns = self.sources[source.0].columns.clone().into_iter();
        let names = columns
            .map(|c| (self.new_column(&c.name, &c.ty), c.name))
            .collect();
        Rel::new(Op::Scan { source, names }, vec![])
    }

    pub fn new_column(&mut self, label: &str, ty: &str) -> Col {
        self.columns.push(Column::new("", ty));
        let col = Col(self.columns.len() - 1);
        self.relabel(col, label);
        col
    }

    /// A new column, labelled with the expression that it will hold.
    pub fn column_like(&mut self, expr: &Expr, ty: &str) -> Col {
        self.new_column(&self.readable(expr), ty)
    }

    pub fn copy_column(&mut self, col: Col) -> Col {
        self.columns.push(self.columns[col.0].clone());
        Col(self.columns.len() - 1)
    }

    /// A column of `rel` that holds `expr`, added with the type `ty` if there is none yet.
    pub fn define(&mut self, rel: &mut Rel, expr: Expr, ty: &str) -> Col {
        rel.column_for(&expr).unwrap_or_else(|| {
            let (col, expr) = self.definition(expr, ty);
            *rel = rel.map(vec![(col, expr)]);
            col
        })
    }

    /// A new column for `expr`, and what computes it. A table stores a bare NULL as an INTEGER.
    pub fn definition(&mut self, expr: Expr, ty: &str) -> (Col, Expr) {
        let col = self.column_like(&expr, ty);
        match ty {
            NULL_TYPE => (col, Expr::null("INTEGER")),
            _ => (col, expr),
        }
    }

    /// `columns` of `rel` under new numbers, so that they can meet their own kind in a join.
    pub fn renamed(&mut self, rel: &Rel, columns: &[Col]) -> Rel {
        let copy = |col: &Col| (self.copy_column(*col), col.into());
        rel.project(columns.iter().map(copy).collect())
    }

    pub fn label(&self, col: Col) -> &str {
        &self.columns[col.0].name
    }

    pub fn relabel(&mut self, col: Col, label: &str) {
        self.columns[col.0].name = match label.char_indices().nth(MAX_LABEL_CHARS) {
            Some((cut, _)) => format!("{}…", &label[..cut]),
            None => label.into(),
        };
    }

    /// An expression with its columns' labels, for display.
    pub fn readable(&self, expr: &Expr) -> String {
        expr.worded(&|col| self.label(col).into())
    }

    pub fn ty(&self, col: Col) -> &str {
        &self.columns[col.0].ty
    }

    pub fn type_of(&self, expr: &Expr) -> Option<&str> {
        let found = self.typed_terms.iter().find(|(known, _)| known == expr);
        found.map(|(_, ty)| ty.as_str())
    }

    /// `col` under the name it has in generated SQL.
    pub fn column(&self, col: Col) -> Column {
        Column::new(col.name(), self.ty(col))
    }

    pub fn typed(&self, cols: &[Col]) -> Vec<Column> {
        cols.iter().map(|col| self.column(*col)).collect()
    }

    /// `sql` as a value of the type of `col`. A cast would drop the collation of text.
    pub fn cast(&self, sql: &str, col: Col) -> String {
        match self.may_collate(col) {
            true => format!("({sql})"),
            false => format!("CAST({sql} AS {})", stored_type(self.ty(col))),
        }
    }

    /// The type of `sum(col)`, for integers and decimals, which DuckDB sums exactly.
    pub fn exact_sum_type(&self, col: Col) -> Option<String> {
        let column = self.column(col);
        match column.decimal_scale() {
            Some(scale) => Some(format!("DECIMAL(38,{scale})")),
            None => (column.is_integer() && column.ty != "UHUGEINT").then(|| "HUGEINT".into()),
        }
    }

    /// Whether two different values of this column may be equal in SQL.
    pub fn has_spellings(&self, col: Col) -> bool {
        let mentions = |name| self.ty(col).contains(name);
        let loose = ["FLOAT", "DOUBLE", "INTERVAL", "TIME WITH", "VARIANT"];
        loose.into_iter().any(mentions) || self.may_collate(col)
    }

    pub fn may_collate(&self, col: Col) -> bool {
        self.collated && self.ty(col).contains("VARCHAR")
    }

    /// Whether `<` orders the column as `min` does, and `CASE` can choose between its values.
    pub fn is_plainly_ordered(&self, col: Col) -> bool {
        !self.column(col).is_nested() && !self.may_collate(col) && self.ty(col) != NULL_TYPE
    }
}
