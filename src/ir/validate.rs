//! Checks that a plan is well formed, so that a broken pass is named and not met as DuckDB's error.

use std::sync::LazyLock;

use super::{Col, Op, Plan, Rel};

/// Debug builds validate, and so does any build under `DUCKSTRING_VALIDATE`.
static IS_ON: LazyLock<bool> =
    LazyLock::new(|| cfg!(debug_assertions) || std::env::var_os("DUCKSTRING_VALIDATE").is_some());

impl Plan {
    /// What is wrong with it, if anything is and plans are validated.
    pub fn flaw(&self) -> Option<String> {
        if !*IS_ON {
            return None;
        }
        let root = &self.root;
        let (what, col) = (root.graph().into_iter().find_map(flaw))
            .or_else(|| Some(("nothing gives", *root.outer.first()?)))
            .or_else(|| Some(("the result lacks", lacking(&self.outputs, &root.columns)?)))?;
        Some(format!("{what} the column {}", self.symbols.label(col)))
    }
}

/// The first of `wanted` that is not among `given`.
fn lacking(wanted: &[Col], given: &[Col]) -> Option<Col> {
    wanted.iter().copied().find(|col| !given.contains(col))
}

fn flaw(rel: &Rel) -> Option<(&'static str, Col)> {
    let offered = Rel::new(rel.op.clone(), rel.inputs.clone());
    if let Some(col) = lacking(&rel.columns, &offered.columns) {
        return Some(("an operator gives, but neither makes nor reads,", col));
    }
    match rel.op {
        Op::Union | Op::SetOperation { .. } => {
            let mut inputs = rel.inputs.iter();
            let col = inputs.find_map(|input| lacking(&rel.columns, &input.columns))?;
            Some(("an input of a set operation lacks", col))
        }
        _ => {
            let mut given = Vec::from_iter(rel.inputs.iter().flat_map(|input| &input.columns));
            given.sort();
            let twice = given.windows(2).find(|pair| pair[0] == pair[1])?;
            Some(("the inputs of an operator repeat", *twice[0]))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::{equal, scan};
    use super::*;
    use crate::ir::Symbols;

    #[test]
    fn each_kind_of_flaw_is_found() {
        let symbols = &mut Symbols::default();
        let ((t, [id, k]), (u, [_, j])) = (scan(symbols, "t"), scan(symbols, "u"));
        let found = |rel: Rel| flaw(&rel).map(|(_, col)| col);
        assert_eq!(found(t.join(&u, vec![equal(k, j)])), None);
        assert_eq!(found(t.join(&t, vec![])), Some(id));
        assert_eq!(found(Rel::new(Op::Union, vec![t.clone(), u])), Some(id));
        let invented = Rel::giving(Op::Filter(vec![]), vec![t], vec![j]);
        assert_eq!(found(invented), Some(j));
    }
}
