//! The relational form of a view: sources, stages in dependency order, and a root.

mod expr;
mod keys;
mod prune;
mod rel;
mod stage;

pub use expr::{Col, Comparison, Condition, Equality, Expr, NULL_SAFE_EQUAL, Ordering, equalities};
pub use rel::{MatchKind, Obstacle, Op, Rel};
pub use stage::{Accumulator, Operator, Resume, Stage, WindowCall, over};

use crate::sql::{Column, TableName};

/// The type of a bare `NULL`. It is stored as an INTEGER.
pub const NULL_TYPE: &str = "\"NULL\"";

const MAX_LABEL_CHARS: usize = 60;

/// An index into [`Graph::sources`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceId(pub usize);

/// An index into [`Graph::stages`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StageId(pub usize);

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
}

/// What is known about a [`Col`].
#[derive(Clone, Debug)]
pub struct ColumnInfo {
    pub ty: String,
    /// How `trickle_explain` shows it.
    pub label: String,
}

/// Everything that trees of operators refer to by number.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub sources: Vec<Source>,
    /// Each reads only stages before it.
    pub stages: Vec<Stage>,
    pub columns: Vec<ColumnInfo>,
    /// Whether any text might compare under a collation.
    pub collated: bool,
}

impl Graph {
    pub fn new_column(&mut self, label: impl Into<String>, ty: impl Into<String>) -> Col {
        let mut label: String = label.into();
        if let Some((cut, _)) = label.char_indices().nth(MAX_LABEL_CHARS) {
            label.replace_range(cut.., "…");
        }
        self.columns.push(ColumnInfo {
            ty: ty.into(),
            label,
        });
        Col(self.columns.len() - 1)
    }

    /// A new column of the same type and label.
    pub fn copy_column(&mut self, col: Col) -> Col {
        self.columns.push(self.columns[col.0].clone());
        Col(self.columns.len() - 1)
    }

    pub fn ty(&self, col: Col) -> &str {
        &self.columns[col.0].ty
    }

    /// `sql` as a value of the type of `col`. A cast would drop the collation of text.
    pub fn cast(&self, sql: &str, col: Col) -> String {
        match self.may_collate(col) {
            true => format!("({sql})"),
            false => format!(
                "CAST({sql} AS {})",
                self.ty(col).replace(NULL_TYPE, "INTEGER")
            ),
        }
    }

    /// `col` under the name it has in generated SQL.
    pub fn column(&self, col: Col) -> Column {
        Column::new(col.name(), self.ty(col))
    }

    pub fn typed(&self, cols: &[Col]) -> Vec<Column> {
        cols.iter().map(|col| self.column(*col)).collect()
    }

    /// Whether two different values of this column may be equal in SQL.
    pub fn has_spellings(&self, col: Col) -> bool {
        let mentions = |name| self.ty(col).contains(name);
        ["FLOAT", "DOUBLE", "INTERVAL", "TIME WITH", "VARIANT"]
            .into_iter()
            .any(mentions)
            || self.may_collate(col)
    }

    pub fn may_collate(&self, col: Col) -> bool {
        self.collated && self.ty(col).contains("VARCHAR")
    }

    /// Generated SQL with its columns' labels in place of their numbers, for display.
    pub fn readable(&self, sql: &str) -> String {
        let mut pieces = sql.split("\"#");
        let start = pieces.next().unwrap_or_default().to_string();
        pieces.fold(start, |text, piece| {
            let column = piece
                .split_once('"')
                .and_then(|(id, rest)| Some((self.columns.get(id.parse::<usize>().ok()?)?, rest)));
            match column {
                Some((column, rest)) => text + &column.label + rest,
                None => text + "\"#" + piece,
            }
        })
    }

    /// Adds a stage and returns the relation that reads it.
    pub fn add_stage(&mut self, input: Rel, operator: Operator) -> Rel {
        fn outputs<T>(calls: &[(Col, T)]) -> impl Iterator<Item = Col> {
            calls.iter().map(|(col, _)| *col)
        }
        let columns: Vec<Col> = match &operator {
            Operator::Keep | Operator::Top { .. } => input.columns.clone(),
            Operator::Accumulate { keys, accumulators } => {
                keys.iter().copied().chain(outputs(accumulators)).collect()
            }
            Operator::Regroup { keys, calls } => {
                keys.iter().copied().chain(outputs(calls)).collect()
            }
            Operator::Window { calls, .. } => input
                .columns
                .iter()
                .copied()
                .chain(outputs(calls))
                .collect(),
        };
        self.stages.push(Stage {
            input,
            operator,
            columns,
        });
        self.reader(StageId(self.stages.len() - 1))
    }

    /// The relation that reads all of a stage.
    pub fn reader(&self, stage: StageId) -> Rel {
        let columns = self.stages[stage.0].columns.clone();
        let origins = columns.iter().map(|col| (*col, *col)).collect();
        Rel {
            op: Op::Stored { stage, origins },
            columns,
        }
    }

    /// A result that only maps and filters a recomputed stage needs no copy of that stage.
    pub fn inline_recomputed(&self, root: &mut Rel) {
        match &mut root.op {
            Op::Map { input, .. } | Op::Filter { input, .. } => self.inline_recomputed(input),
            Op::Stored { stage, .. } => {
                let Stage {
                    input, operator, ..
                } = &self.stages[stage.0];
                if matches!(operator, Operator::Keep)
                    && matches!(input.core().op, Op::Opaque { .. })
                {
                    *root = input.clone();
                }
            }
            _ => {}
        }
    }
}
