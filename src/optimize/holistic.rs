//! Takes apart an aggregate that has calls which accumulators cannot stand in for.
//!
//! A `DISTINCT` call becomes a plain one over a stage that counts each value. A call that needs
//! its whole group is left in an aggregate of its own, so that its neighbours need not be read again.

use super::accumulators::accumulated;
use super::parts::is_by_folder;
use super::sizes::{GroupSize, Sizes};
use crate::ir::{AggregateCall, Col, Comparison, Expr, Op, Rel, Symbols, formula, unique};

/// Reading a smaller group again costs less than keeping more stages.
const WORTH_COUNTING: u64 = 16;
const WORTH_SPLITTING: u64 = 100;

pub fn run(root: &Rel, symbols: &mut Symbols, sizes: &mut Sizes) -> Rel {
    root.rewrite(|rel| {
        let Op::Aggregate { keys, calls } = &rel.op else {
            return None;
        };
        let input = rel.input();
        // Reading a changed folder again costs less than keeping each of its values.
        if symbols.collated || input.obstacle().is_some() || is_by_folder(input, keys, symbols) {
            return None;
        }
        let (merged, whole): (Vec<_>, Vec<_>) = calls
            .iter()
            .cloned()
            .partition(|call| can_merge(input, call, symbols));
        if whole.is_empty() {
            merged
                .iter()
                .find_map(|call| distinct_value(input, call, symbols))?;
            let is_small = sizes.has_groups(input, keys, GroupSize::Under(WORTH_COUNTING));
            return (!is_small).then(|| counted(input, keys, merged, symbols))?;
        }
        let is_plain = |key: &Col| !symbols.has_spellings(*key) && symbols.is_plainly_ordered(*key);
        if merged.is_empty()
            || !keys.iter().all(is_plain)
            || !sizes.has_groups(input, keys, GroupSize::AtLeast(WORTH_SPLITTING))
        {
            return None;
        }
        let merged = counted(input, keys, merged, symbols)?;
        let (whole, theirs) = apart(input, keys, whole, symbols)?;
        let same =
            |(a, b): (&Col, &Col)| Expr::compare(a.into(), Comparison::NotDistinct, b.into());
        Some(merged.join(&whole, keys.iter().zip(&theirs).map(same).collect()))
    })
}

fn can_merge(input: &Rel, call: &AggregateCall, symbols: &mut Symbols) -> bool {
    let mut call = call.clone();
    if distinct_value(input, &call, symbols).is_some()
        && let Some(parts) = &mut call.parts
    {
        parts.is_distinct = false;
    }
    accumulated(input, &[], &[call], symbols).is_some()
}

/// The column whose distinct values a call takes, unless repeats make no difference to it.
fn distinct_value(input: &Rel, call: &AggregateCall, symbols: &mut Symbols) -> Option<Col> {
    let parts = call.parts.as_ref().filter(|parts| parts.is_distinct)?;
    let [(value, _)] = &parts.arguments[..] else {
        return None;
    };
    let value = value.as_column()?;
    let is_countable = symbols.is_plainly_ordered(value) && !symbols.has_spellings(value);
    (is_countable && accumulated(input, &[], std::slice::from_ref(call), symbols).is_none())
        .then_some(value)
}

/// The aggregate of `calls` over only what they read, and the new numbers of its keys.
fn apart(
    input: &Rel,
    keys: &[Col],
    calls: Vec<AggregateCall>,
    symbols: &mut Symbols,
) -> Option<(Rel, Vec<Col>)> {
    let results = Vec::from_iter(calls.iter().map(|call| (call.output, call.output.into())));
    let op = Op::Aggregate {
        keys: keys.into(),
        calls,
    };
    let read = Some(unique(op.reads())).filter(|read| !read.is_empty())?;
    let groups = Rel::giving(Op::Map(vec![]), vec![input.clone()], read).under(op);
    let theirs = Vec::from_iter(keys.iter().map(|key| symbols.copy_column(*key)));
    let copies = theirs.iter().zip(keys).map(|(new, key)| (*new, key.into()));
    Some((groups.project(copies.chain(results).collect()), theirs))
}

/// Accumulators over the union of the input's rows and each set of distinct values. Each call
/// sees only its own part of that.
fn counted(
    input: &Rel,
    keys: &[Col],
    mut calls: Vec<AggregateCall>,
    symbols: &mut Symbols,
) -> Option<Rel> {
    let is_own = symbols.new_column("is a row", "BOOLEAN");
    let (mut sets, mut has_plain) = (Vec::<(Expr, Col)>::new(), false);
    for call in &mut calls {
        let (value, parts) = (distinct_value(input, call, symbols), call.parts.as_mut()?);
        let filter = parts.filter.take();
        let Some(value) = value else {
            let both = |filter| formula!("{is_own} AND {filter}", is_own, filter);
            (parts.filter, has_plain) = (Some(filter.map_or(is_own.into(), both)), true);
            continue;
        };
        let passing = |filter| formula!("CASE WHEN {filter} THEN {value} END", filter, value);
        let taken = filter.map_or(value.into(), passing);
        let known = sets.iter().find(|(known, _)| *known == taken);
        let col = known.map(|(_, col)| *col).unwrap_or_else(|| {
            let label = format!("distinct {}", symbols.label(value));
            let col = symbols.new_column(&label, &parts.arguments[0].1);
            sets.push((taken, col));
            col
        });
        (parts.arguments[0].0, parts.is_distinct) = (col.into(), false);
    }

    let own = input.map(vec![(is_own, Expr::constant("true"))]);
    let own = has_plain.then_some(own);
    let distinct = |(value, col): (Expr, Col)| {
        let values = input.map(vec![(col, value)]);
        accumulated(&values, &[keys, &[col]].concat(), &[], symbols)
            .map(|counts| counts.narrowed(&[keys, &[col]].concat()))
    };
    let distinct = sets.into_iter().map(distinct).collect::<Option<Vec<_>>>()?;
    let mut parts = Vec::from_iter(own.into_iter().chain(distinct));
    let columns = unique(parts.iter().flat_map(|part| part.columns.clone()));
    let padded = |part: &Rel| {
        let absent = columns.iter().filter(|col| !part.columns.contains(col));
        let nulls = absent.map(|col| (*col, Expr::null(symbols.ty(*col))));
        part.map(nulls.collect()).narrowed(&columns)
    };
    let rows = match parts.len() {
        1 => parts.remove(0),
        _ => Rel::new(Op::Union, parts.iter().map(padded).collect()),
    };
    accumulated(&rows, keys, &calls, symbols)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::fixture::{aggregate, scan};

    /// The stages for `calls(id) GROUP BY k`, in which `*` marks a `DISTINCT` call.
    fn stages(calls: &[&str], answers: &[bool]) -> Vec<&'static str> {
        let symbols = &mut Symbols::default();
        let (t, [id, k]) = scan(symbols, "t");
        let call = |name: &&str| {
            let mut call = aggregate(symbols, name.trim_end_matches('*'), id, "BIGINT");
            call.parts.as_mut().unwrap().is_distinct = name.ends_with('*');
            call
        };
        let (keys, calls) = (vec![k], calls.iter().map(call).collect());
        let groups = t.under(Op::Aggregate { keys, calls });
        let rel = run(&groups, symbols, &mut Sizes::new(answers));
        assert_eq!(rel.columns, groups.columns);
        let kind = |rel: &Rel| match rel.op {
            Op::Aggregate { .. } => Some("reread"),
            Op::Accumulate { .. } => Some("merged"),
            _ => None,
        };
        rel.graph().into_iter().filter_map(kind).collect()
    }

    #[test]
    fn distinct_values_are_counted_once_unless_groups_are_small() {
        let calls = ["count*", "sum*", "sum"];
        assert_eq!(stages(&calls, &[]), ["merged", "merged"]);
        assert_eq!(stages(&calls, &[true]), ["reread"]);
    }

    #[test]
    fn a_median_leaves_its_neighbours_alone_in_large_groups() {
        assert_eq!(stages(&["median", "sum"], &[]), ["reread"]);
        assert_eq!(stages(&["median", "sum"], &[true]), ["merged", "reread"]);
    }
}
