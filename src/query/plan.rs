//! A compiled view.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::ir::{Col, Graph, Obstacle, Op, Rel, SourceId, Stage, StageId};
use super::lookup::Assumptions;
use crate::sql::{Column, TableName};

#[derive(Clone, Debug)]
pub struct Plan {
    pub graph: Graph,
    pub root: Rel,
    /// The columns of `root` that make the result, and their names and types there.
    pub outputs: Vec<Col>,
    pub columns: Vec<Column>,
    /// The names of the result's columns that the query makes unique; empty if it makes none.
    pub key: Vec<String>,
    /// The stage that needs no table, because the result shows its rows and keys.
    pub shown_stage: Option<StageId>,
    /// The query as plain DuckDB runs it.
    pub whole: String,
    pub assumptions: Assumptions,
}

impl Plan {
    pub fn source_tables(&self) -> impl Iterator<Item = &TableName> {
        self.graph
            .sources
            .iter()
            .filter_map(|source| source.table.as_ref())
    }

    fn trees(&self) -> impl Iterator<Item = &Rel> {
        self.graph
            .stages
            .iter()
            .map(|stage| &stage.input)
            .chain([&self.root])
    }

    /// Why parts of the plan can only be recomputed.
    pub fn obstacles(&self) -> Vec<Obstacle> {
        self.trees().filter_map(Rel::obstacle).collect()
    }

    pub fn is_volatile(&self) -> bool {
        self.obstacles().iter().any(|obstacle| obstacle.volatile)
    }

    /// Whether nothing that reads a source has a delta rule, and nothing but the last step follows.
    pub fn is_recomputed_whole(&self) -> bool {
        let is_last_step = self.root.core().inputs().is_empty() && !self.graph.stages.is_empty();
        self.graph
            .stages
            .iter()
            .all(|stage| stage.input.obstacle().is_some())
            && (is_last_step || self.root.obstacle().is_some())
    }

    fn outputs_named(&self, names: &[String]) -> BTreeSet<Col> {
        let is_named = |column: &Column| {
            names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(&column.name))
        };
        self.outputs
            .iter()
            .zip(&self.columns)
            .filter(|(_, column)| is_named(column))
            .map(|(col, _)| *col)
            .collect()
    }

    /// Whether the sources' keys make these columns of the result unique.
    pub fn is_unique(&self, names: &[String]) -> bool {
        !names.is_empty()
            && (names == self.key || self.graph.is_unique(&self.root, &self.outputs_named(names)))
    }

    /// The columns of `source` that decide which values of `key` the result has; none if that
    /// cannot be told.
    pub fn columns_deciding(&self, key: &[String], source: SourceId) -> Option<Vec<Column>> {
        if key.is_empty() || !self.graph.stages.is_empty() || self.root.obstacle().is_some() {
            return None;
        }
        let mut keys = self
            .root
            .clone()
            .narrowed(&Vec::from_iter(self.outputs_named(key)));
        Graph::default().prune(&mut keys);
        let is_read = |column: &&Column| {
            keys.nodes().iter().any(|node| matches!(&node.op, Op::Scan { source: own, names } if *own == source && names.iter().any(|(_, name)| *name == column.name)))
        };
        let columns: Vec<Column> = self.graph.sources[source.0]
            .columns
            .iter()
            .filter(is_read)
            .cloned()
            .collect();
        (!columns.is_empty()).then_some(columns)
    }

    /// What the stages' tables look like. They are reused only by a plan with the same layout.
    pub fn layout(&self) -> Value {
        let stage = |stage: &Stage| {
            let types: Vec<&str> = stage
                .columns
                .iter()
                .map(|col| self.graph.ty(*col))
                .collect();
            json!([stage.operator.outline(), types])
        };
        json!([
            self.graph.stages.iter().map(stage).collect::<Vec<_>>(),
            self.shown_stage.map(|id| id.0)
        ])
    }
}
