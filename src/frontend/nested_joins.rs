//! Works round DuckDB 1.5, which prints nested joins without parentheses, and a `CROSS JOIN` that it
//! has stored as a comma. A join with no `ON` or `USING` may then be read back in another place.

use serde_json::Value;

use super::ast;
use crate::error::Result;

/// A later version marks which joins were commas, and prints every tree as it is.
fn is_printed_flat(node: &Value) -> bool {
    ast::kind(node) == "JOIN" && node.get("is_implicit").is_none()
}

fn is_cross(join: &Value) -> bool {
    join["ref_type"] == "CROSS"
}

fn is_natural_or_positional(join: &Value) -> bool {
    join["ref_type"] == "NATURAL" || join["ref_type"] == "POSITIONAL"
}

/// Gives `ON true` to each cross join below `node` that a comma would not stand for. `truth` is
/// the tree of that condition.
pub fn make_printable(node: &mut Value, truth: &dyn Fn() -> Result<Value>) -> Result<()> {
    if is_printed_flat(node) {
        if is_natural_or_positional(node) && is_printed_flat(&node["right"]) {
            bail_no_rule!("DuckDB cannot print this query back");
        }
        let sides = if is_cross(node) {
            &["right"][..]
        } else {
            &["left", "right"]
        };
        for side in sides {
            let operand = &mut node[side];
            if is_printed_flat(operand) && is_cross(operand) {
                operand["ref_type"] = "REGULAR".into();
                operand["condition"] = truth()?;
            }
        }
    }
    ast::members_mut(node)
        .into_iter()
        .try_for_each(|member| make_printable(member, truth))
}

/// Whether the text that gave `query` is also that of a query with other rows.
pub fn may_be_misread(query: &Value) -> bool {
    ast::objects(query).into_iter().any(|node| {
        let joins = in_text_order(node);
        joins.iter().enumerate().any(|(at, join)| {
            let later = &joins[at + 1..];
            let pads_left = |it: &Value| it["join_type"] == "RIGHT" || it["join_type"] == "FULL";
            match is_cross(join) {
                true => (later.iter()).any(|it| pads_left(it) || is_natural_or_positional(it)),
                false => is_natural_or_positional(join) && !later.is_empty(),
            }
        })
    })
}

fn in_text_order(node: &Value) -> Vec<&Value> {
    match is_printed_flat(node) {
        true => [
            in_text_order(&node["left"]),
            vec![node],
            in_text_order(&node["right"]),
        ]
        .concat(),
        false => vec![],
    }
}
