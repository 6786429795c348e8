//! How far a window call looks from its row, where a constant bounds that.

use serde_json::Value;

use super::Lowering;
use super::placement::ignores_order;
use crate::error::Result;
use crate::frontend::ast;
use crate::ir::{Expr, Reach, WindowCall};
use crate::sql::Axis;

/// A frame of more rows spans most partitions whole.
const MAX_ROWS: u64 = 100_000;
/// These look at the whole partition, whatever their frame.
const UNFRAMED: [&str; 8] = [
    "row_number",
    "rank",
    "dense_rank",
    "rank_dense",
    "percent_rank",
    "cume_dist",
    "ntile",
    "fill",
];

impl Lowering<'_> {
    /// See [`WindowCall::reach`]. `node` is the call as it was parsed.
    pub(super) fn reach(&self, node: &Value, call: &WindowCall) -> Result<Option<[Reach; 2]>> {
        let Some(first) = call.order.first().filter(|_| !call.modifiers.is_irregular) else {
            return Ok(None);
        };
        let Some(axis) = Axis::of(&self.symbols.column(first.col)) else {
            return Ok(None);
        };
        let reach = match &*call.function {
            name if UNFRAMED.contains(&name) => None,
            "lag" | "lead" => shift(call),
            _ => self.frame_reach(node, call, axis)?,
        };
        let by_default = || {
            self.catalog
                .setting("default_order")
                .is_some_and(|it| it.to_uppercase().starts_with("DESC"))
        };
        let is_descending = first.descending.unwrap_or_else(by_default);
        let reach = reach.filter(|sides| sides.iter().all(|it| it.rows <= MAX_ROWS));
        Ok(reach.map(|[before, after]| {
            if is_descending {
                [after, before]
            } else {
                [before, after]
            }
        }))
    }

    /// Before its row and after it.
    fn frame_reach(
        &self,
        node: &Value,
        call: &WindowCall,
        axis: Axis,
    ) -> Result<Option<[Reach; 2]>> {
        let (mut sides, mut offsets) = ([Reach::default(); 2], call.frame.clause.operands().iter());
        for bound in ["start", "end"].map(|it| ast::text(node, it)) {
            // Which of several peers comes first must not show, since they cannot be put in order.
            let is_range = bound.ends_with("_RANGE") && ignores_order(&call.function);
            let offset = bound.starts_with("EXPR").then(|| offsets.next()).flatten();
            let own = match (offset, bound.ends_with("_ROWS")) {
                (None, is_rows) if bound.starts_with("CURRENT") && (is_rows || is_range) => {
                    continue;
                }
                (Some(offset), true) => offset
                    .as_integer()
                    .and_then(|it| it.try_into().ok())
                    .map(Reach::of_rows),
                (Some(offset), false) if is_range && offset.is_constant() => {
                    self.distance(axis, offset)?
                }
                _ => None,
            };
            let Some(own) = own else {
                return Ok(None);
            };
            let side = &mut sides[usize::from(bound.contains("FOLLOWING"))];
            *side = side.with(own);
        }
        Ok(Some(sides))
    }

    fn distance(&self, axis: Axis, offset: &Expr) -> Result<Option<Reach>> {
        let is_whole_number = matches!(axis, Axis::Integer | Axis::Date);
        if let Some(distance) = offset.as_integer().filter(|_| is_whole_number) {
            return Ok((0..Axis::FARTHEST)
                .contains(&distance)
                .then_some(Reach { rows: 0, distance }));
        } else if axis == Axis::Integer || self.types_of(&[offset])? != ["INTERVAL"] {
            return Ok(None);
        }
        let distance = format!("SELECT CAST({} AS VARCHAR)", axis.distance(offset));
        let text = self.catalog.evaluate(&distance)?.pop().flatten();
        let distance = text
            .and_then(|it| it.parse::<f64>().ok())
            .map(|it| (it * (1.0 + 1e-12)).ceil());
        Ok(distance
            .filter(|it| *it < Axis::FARTHEST as f64)
            .map(|it| Reach {
                rows: 0,
                distance: it as i64,
            }))
    }
}

/// That of `lag` or `lead`, before its row and after it.
fn shift(call: &WindowCall) -> Option<[Reach; 2]> {
    let rows = call.arguments.get(1).map_or(Some(1), Expr::as_integer)?;
    let mut sides = [Reach::default(); 2];
    sides[usize::from((call.function == "lead") == (rows > 0))] =
        Reach::of_rows(rows.unsigned_abs());
    (!call.modifiers.ignores_nulls).then_some(sides)
}
