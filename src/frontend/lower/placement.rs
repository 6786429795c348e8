//! What a query takes from where its sources' rows are stored: virtual columns, and their order.

use serde_json::Value;

use super::scope::{Scope, same_name};
use super::{Lowering, Reads};
use crate::error::{Error, Result, no_rule};
use crate::frontend::ast;
use crate::ir::{MatchKind, Op, Origin, Rel, RowOrder, SourceId};
use crate::sql::find;

/// The columns that tables, file readers and DuckLake offer by name, and leave out of `*`.
const VIRTUAL_COLUMNS: [&str; 5] = [
    "file_index",
    "file_row_number",
    "filename",
    "rowid",
    "snapshot_id",
];

/// The aggregates that are asked for the order of their rows. `any_value` and `mode` promise none.
const IN_ORDER: [&str; 7] = [
    "array_agg",
    "first",
    "group_concat",
    "last",
    "list",
    "listagg",
    "string_agg",
];

/// Those that `node` itself may name.
pub fn virtual_columns_in(node: &Value) -> Vec<&'static str> {
    let names = ["column_names", "using_columns"].map(|key| ast::strings(node, key));
    let is_named = |column: &&str| names.iter().flatten().any(|name| same_name(name, column));
    VIRTUAL_COLUMNS.into_iter().filter(is_named).collect()
}

/// How far the result of `node` itself follows the order of its input.
pub fn order_taken_by(node: &Value) -> RowOrder {
    let has_none = |key| ast::items(node, key).is_empty();
    let function = ast::function_name(node);
    match ast::class(node) {
        "FUNCTION"
            if IN_ORDER.contains(&function.as_str())
                && node["distinct"] != true
                && ast::items(&node["order_bys"], "orders").is_empty() =>
        {
            RowOrder::Usual
        }
        "WINDOW" if has_none("orders") => {
            let counts_rows = ["start", "end"].map(|end| ast::text(node, end).ends_with("_ROWS"));
            let is_indifferent = ignores_order(&function)
                || !has_none("arg_orders")
                || ["any_value", "arbitrary", "mode", "rank", "dense_rank"].contains(&&*function);
            if is_indifferent && !counts_rows.contains(&true) {
                RowOrder::Ignored
            } else if has_none("partitions") {
                RowOrder::Promised
            } else {
                RowOrder::Usual
            }
        }
        _ if node["ref_type"] == "POSITIONAL" => RowOrder::Promised,
        _ if ast::is_ordered(node) => RowOrder::Ignored,
        _ => {
            let of = |modifier: &Value| match ast::kind(modifier) {
                "LIMIT_MODIFIER" | "LIMIT_PERCENT_MODIFIER" => RowOrder::Promised,
                _ if ast::items(modifier, "distinct_on_targets").is_empty() => RowOrder::Ignored,
                _ => RowOrder::Usual,
            };
            let orders = ast::items(node, "modifiers").iter().map(of);
            orders.max().unwrap_or_default()
        }
    }
}

impl Lowering<'_> {
    /// Notes it of the sources whose order reaches `rel`. A join or a grouping hands on none.
    pub(super) fn rely_on_order(&mut self, rel: &Rel, order: RowOrder) {
        let (mut pending, mut seen) = (vec![rel], vec![]);
        while let Some(rel) = pending.pop().filter(|_| order != RowOrder::Ignored) {
            if seen.contains(&rel.id()) {
                continue;
            }
            seen.push(rel.id());
            for source in rel.op.sources() {
                let known = &mut self.symbols.sources[source.0].placement.maintained;
                *known = order.max(*known);
            }
            match &rel.op {
                Op::Union => pending.extend(&rel.inputs),
                Op::Match(MatchKind::Full | MatchKind::Asof { .. }, _) => {}
                Op::Map(_)
                | Op::Filter(_)
                | Op::Expand { .. }
                | Op::Window { .. }
                | Op::Subquery { .. }
                | Op::Match(..)
                | Op::Lateral(..) => pending.push(&rel.inputs[0]),
                _ => {}
            }
        }
    }

    /// Notes what a query that is recomputed may take from each of its sources.
    pub(super) fn note_placement(&mut self, reads: &Reads) -> Result<()> {
        for source in &reads.sources {
            for name in &reads.virtual_columns {
                if self.offers(*source, name)? {
                    let placement = &mut self.symbols.sources[source.0].placement;
                    placement.virtual_columns.insert(name);
                }
            }
            let known = &mut self.symbols.sources[source.0].placement.recomputed;
            *known = reads.row_order.max(*known);
        }
        Ok(())
    }

    /// Whether a name that no column of `scope` has means a virtual column of one of its tables.
    pub(super) fn names_virtual_column(&self, scope: &Scope, parts: &[String]) -> Result<bool> {
        let is_named = |name: &&str| matches!(parts, [.., last] if same_name(last, name));
        let name = VIRTUAL_COLUMNS.into_iter().find(is_named);
        let is_in_reach = match parts {
            [.., table, _] => scope.starred(std::slice::from_ref(table)).next().is_some(),
            _ => true,
        };
        if let Some(name) = name.filter(|_| is_in_reach) {
            for source in &scope.sources {
                if self.offers(*source, name)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn offers(&self, source: SourceId, name: &str) -> Result<bool> {
        let source = &self.symbols.sources[source.0];
        if matches!(source.origin, Origin::Clock | Origin::Constant)
            || find(&source.columns, name).is_some()
        {
            return Ok(false);
        }
        let select = format!("SELECT {name} FROM {}", source.reference());
        Ok(self.catalog.probe(&select)?.is_some())
    }
}

/// Whether an aggregate's result is the same, or as valid, for any order of its rows.
pub fn ignores_order(function: &str) -> bool {
    const STEMS: &str = "approx_ arg_m argm avg bit bool_ corr count covar_ entropy favg fsum \
        histogram kahan_sum kurtosis mad max mean median min product quantile regr_ sem skewness \
        stddev sum var";
    STEMS.split(' ').any(|stem| function.starts_with(stem))
}

/// Stored rows have no order, so none can be handed on from a subquery.
pub fn inherited_order(taker: &str) -> Error {
    no_rule(format!(
        "{taker} takes its order from a subquery; give it an ORDER BY of its own"
    ))
}
