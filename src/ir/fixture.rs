//! Small plans for unit tests.

use super::*;
use crate::sql::Column;

/// Reads a source `name(id INTEGER, k INTEGER)` whose key is `id`.
pub fn scan(symbols: &mut Symbols, name: &str) -> (Rel, [Col; 2]) {
    let source = symbols.source(Source {
        placement: Default::default(),
        parts: vec![],
        relation: name.into(),
        label: name.into(),
        table: None,
        columns: ["id", "k"].map(|name| Column::new(name, "INTEGER")).into(),
        key: vec!["id".into()],
        collations: String::new(),
        origin: Default::default(),
    });
    let rel = symbols.scan(source);
    let columns = [rel.columns[0], rel.columns[1]];
    (rel, columns)
}

pub fn equal(a: Col, b: Col) -> Expr {
    Expr::compare(a.into(), Comparison::Equal, b.into())
}

/// `function(of)` with a result of type `ty`.
pub fn aggregate(symbols: &mut Symbols, function: &str, of: Col, ty: &str) -> AggregateCall {
    let whole = Expr::call(function, vec![of.into()]);
    AggregateCall {
        output: symbols.column_like(&whole, ty),
        whole,
        parts: Some(CallParts {
            function: function.into(),
            arguments: vec![(of.into(), "INTEGER".into())],
            ..CallParts::default()
        }),
        of_nothing: None,
    }
}

pub fn ascending(col: Col) -> Vec<Ordering> {
    vec![Ordering {
        col,
        descending: None,
        nulls_first: None,
    }]
}

/// The operators of a graph, as `Join(Filter(t), u)`.
pub fn shape(symbols: &Symbols, rel: &Rel) -> String {
    let name = match &rel.op {
        Op::Scan { source, .. } => return symbols.sources[source.0].label.clone(),
        Op::Match(kind, _) => format!("{kind:?}"),
        op => format!("{op:?}"),
    };
    let name: String = name.chars().take_while(|c| c.is_alphabetic()).collect();
    let inputs = rel.inputs.iter().map(|input| shape(symbols, input));
    format!("{name}({})", crate::sql::list(inputs))
}
