//! Algebraic aggregates: `state'[k] = state[k] ⊕ fold(δA | k)` for each key `k` of `δA`.
//!
//! Sums are exact, so a retraction leaves no trace. Where `⊕` cannot tell the answer, as when a
//! group's minimum goes, that group alone is read again.

use super::operators::{fit_to_sum, grouped};
use super::refresh::{Delta, Refresh};
use crate::ir::{Accumulator, Col, Comparison, Op};
use crate::physical::Stage;
use crate::sql::{Column, Join, Query, WEIGHT, all, any, large, list};

/// Each division adds about 1e-16 of relative error to a product.
const MAX_DIVISIONS: u64 = 10_000;
/// Fewer are scanned in less time than another statement takes.
const MANY_GROUPS: u64 = 200_000;

/// How one accumulator takes in a change.
struct Merge {
    /// The aggregates over the change, known afterwards as [`part`]s 0 and 1.
    parts: Vec<String>,
    merged: String,
    /// When `merged` cannot be trusted.
    doubt: Option<String>,
}

fn old(col: Col) -> String {
    format!("old_{}", col.0)
}

fn part(col: Col, at: usize) -> String {
    format!("part_{}_{at}", col.0)
}

/// Whether an extreme takes the value from the added rows, and whether it may have been retracted.
fn contest(extreme: Col, greatest: bool) -> (String, String) {
    let (kept, added, removed) = (old(extreme), part(extreme, 0), part(extreme, 1));
    let beats = if greatest { ">" } else { "<" };
    let threatened = format!("coalesce({removed} {beats}= {kept}, false)");
    let replaced = format!(
        "coalesce({added} {beats} {kept} OR ({threatened} AND {added} = {kept}), {added} IS NOT NULL)"
    );
    (replaced, threatened)
}

/// The groups of a change to the input of `stage`, with `results`.
pub(super) fn folded(
    stage: &Stage,
    change: &Delta,
    results: impl Iterator<Item = String>,
) -> Query {
    let rows = fit_to_sum(stage.rel.input(), &change.rows);
    grouped(&stage.rel.op, results, &rows).having(sql!("count(*) > 0"))
}

/// The columns that tell the groups of `stage` apart.
fn identity(stage: &Stage) -> Vec<Col> {
    let op = &stage.rel.op;
    op.keys().iter().copied().chain(op.mask()).collect()
}

impl Refresh<'_> {
    /// What one row of a change adds to a count or an exact sum; NULL for nothing.
    pub fn term_of(&self, col: Col, accumulator: Accumulator) -> String {
        let symbols = &self.rows.plan.symbols;
        match accumulator {
            Accumulator::Rows => WEIGHT.into(),
            Accumulator::Count(x) => format!("CASE WHEN {x} IS NOT NULL THEN {WEIGHT} END"),
            Accumulator::Sum(x) if symbols.ty(x) == symbols.ty(col) => format!("{x} * {WEIGHT}"),
            Accumulator::Sum(x) => format!("{} * {WEIGHT}", symbols.cast(&x.to_string(), col)),
            other => unreachable!("{other:?} is no plain sum"),
        }
    }

    pub fn groups(&mut self, stage: &Stage) -> Option<Delta> {
        let Op::Accumulate { accumulators, .. } = &stage.rel.op else {
            unreachable!("only accumulators are merged");
        };
        let keys = &identity(stage);
        let (table, change) = (self.collection(stage), self.delta(stage.rel.input())?);
        let merge = |(col, it): &(Col, Accumulator)| (*col, self.merge(*col, *it, accumulators));
        let merges = Vec::from_iter(accumulators.iter().map(merge));
        // A group without keys has its row even when it is empty.
        let has_rows = format!("{} > 0", accumulators[0].0);
        let survives = match stage.rel.op.mask() {
            Some(mask) => {
                let of_total = (1_u64 << stage.rel.op.keys().len()) - 1;
                format!("({has_rows} OR {mask} = {of_total})")
            }
            None if keys.is_empty() => "true".into(),
            None => has_rows,
        };
        let is_doubtful = |(col, merge): &&(Col, Merge)| {
            merge.doubt.is_some()
                && (!change.inserts_only
                    || accumulators
                        .iter()
                        .any(|(own, a)| own == col && matches!(a, Accumulator::Product(_))))
        };
        let doubts: Vec<&String> = merges
            .iter()
            .filter(is_doubtful)
            .filter_map(|(_, merge)| merge.doubt.as_ref())
            .collect();
        self.pin_rowids(stage);
        let groups = self.touched_groups(stage, &change, &merges, &doubts)?;
        // The weight is the number of rows that a group adds to the table.
        let gained =
            format!("*, CAST({survives} AS BIGINT) - CAST(slot IS NOT NULL AS BIGINT) AS {WEIGHT}");
        let groups = groups
            .filter(format!("{survives} OR slot IS NOT NULL"))
            .select(gained);
        let groups = self.summed(
            "merge the change into its groups",
            &[Column::new("slot", "")],
            &groups,
        );
        let had = groups.size - groups.summary.added;
        let has = groups.size - groups.summary.removed;
        let groups = (groups.size > 0).then_some(groups.rows)?;

        let (columns, staying) = (list(&stage.rel.columns), groups.filter(&survives));
        let mut new = vec![staying.clone()];
        if !doubts.is_empty()
            && self.has_rows("look for groups in doubt", &staying.filter("doubtful"))
        {
            let typed = self.typed(&stage.rel.columns[..=keys.len()]);
            let doubtful = self.summed(
                "list them",
                &typed,
                &staying.filter("doubtful").weighted(&typed, 1),
            );
            let doubtful = self.groups_in(&Delta::stored(doubtful, true)?, keys);
            let (reread, _) = self.temp(
                "read them again",
                &self.refolded(stage, &doubtful).select(&columns),
            );
            new = vec![staying.filter("NOT doubtful"), reread];
        }
        let new = |items: &str| Query::union_all(new.iter().map(|rows| rows.select(items)));
        self.write("delete the old groups", table.delete_slots(&groups, had));
        self.write("insert the new groups", table.insert(&new(&columns), has));

        let before = stage.rel.columns.iter().map(|col| {
            let value = if keys.contains(col) {
                col.to_string()
            } else {
                old(*col)
            };
            format!("{value} AS {}", stage.state.rows.column(*col).quoted())
        });
        let before = format!("{}, CAST(-1 AS BIGINT) AS {WEIGHT}", list(before));
        let both = [
            groups.filter("slot IS NOT NULL").select(before),
            new(&format!("{columns}, 1")),
        ];
        Some(Delta::new(Query::union_all(both), false))
    }

    /// One row for each touched group: its keys, its old and new accumulators, and its place.
    fn touched_groups(
        &mut self,
        stage: &Stage,
        change: &Delta,
        merges: &[(Col, Merge)],
        doubts: &[&String],
    ) -> Option<Query> {
        let symbols = &self.rows.plan.symbols;
        let keys = &identity(stage);
        let parts = merges.iter().flat_map(|(col, merge)| {
            merge
                .parts
                .iter()
                .enumerate()
                .map(|(at, sql)| format!("{sql} AS {}", part(*col, at)))
        });
        let mut folded = folded(stage, change, parts);
        let parts = merges
            .iter()
            .flat_map(|(col, merge)| (0..merge.parts.len()).map(|at| part(*col, at)));
        let parts = Vec::from_iter(parts);

        let stored = |col: &Col| stage.state.rows.column(*col).quoted();
        let mut state = self.rows.table(stage).rows().select("*, rowid AS slot");
        let mut equals = vec![Comparison::NotDistinct; keys.len()];
        // Only once the keys are known can the scan of the groups skip any.
        if !keys.is_empty() && self.hints.rows_of(stage) > large(MANY_GROUPS) {
            let mut columns = self.typed(keys);
            columns.extend(parts.iter().map(|name| Column::new(name, "")));
            let stored = self.summed(
                "fold the change",
                &self.typed(keys),
                &folded.weighted(&columns, 1),
            );
            let stored = Delta::stored(stored, false)?;
            let touched = self.groups_in(&stored, keys).onto(&stage.state.rows);
            folded = stored.rows;
            state = touched.around(&state);
            // Text is slow to hash, so the other keys narrow the groups down first.
            let is_text = |key: &Col| symbols.ty(*key).contains("VARCHAR");
            if keys.iter().any(is_text) {
                let mut quick = touched.clone();
                (quick.keys).retain(|it| it.far.as_column().is_some_and(|key| !is_text(&key)));
                state = quick.inside(&state);
            }
            equals = touched.keys.iter().map(|key| key.how).collect();
        }
        let on = keys.iter().zip(equals);
        let on = all(on.map(|(key, equals)| format!("{} {equals} {key}", stored(key))));
        // A group keeps the spelling of its key that it has.
        let spelled = keys.iter().map(|key| match symbols.has_spellings(*key) {
            true => format!(
                "CASE WHEN slot IS NULL THEN {key} ELSE {} END AS {key}",
                stored(key)
            ),
            false => key.to_string(),
        });
        let olds = merges
            .iter()
            .map(|(col, _)| format!("{} AS {}", stored(col), old(*col)));
        let paired = state
            .join(Join::Right, &folded, on)
            .select(format!("{}, slot", list(spelled.chain(olds).chain(parts))));
        let results = merges.iter().map(|(col, merge)| {
            format!(
                "{}, {} AS {col}",
                old(*col),
                symbols.cast(&merge.merged, *col)
            )
        });
        let doubtful =
            (!doubts.is_empty()).then(|| format!("coalesce({}, true) AS doubtful", any(doubts)));
        let columns = keys.iter().map(Col::to_string).chain(results);
        let columns = list(columns.chain(["slot".into()]).chain(doubtful));
        Some(paired.select(columns))
    }

    fn merge(&self, col: Col, accumulator: Accumulator, siblings: &[(Col, Accumulator)]) -> Merge {
        let (kept, first, second) = (old(col), part(col, 0), part(col, 1));
        let sure = |part: String, merged: String| Merge {
            parts: vec![part],
            merged,
            doubt: None,
        };
        let summed =
            |part: String| sure(part, format!("coalesce({kept}, 0) + coalesce({first}, 0)"));
        let exact = |part: String| sure(part, format!("_duckstring_exact_add({kept}, {first})"));
        let added_and_removed = |call: String| {
            vec![
                format!("{call} FILTER ({WEIGHT} > 0)"),
                format!("{call} FILTER ({WEIGHT} < 0)"),
            ]
        };
        let sibling = |wanted: Accumulator| {
            let found = siblings.iter().find(|(_, known)| *known == wanted);
            found
                .expect("an accumulator is kept with those that it relies on")
                .0
        };
        match accumulator {
            Accumulator::Rows | Accumulator::Count(_) => summed(sql!(
                "CAST(sum({}) AS BIGINT)",
                self.term_of(col, accumulator)
            )),
            Accumulator::Sum(_) => summed(sql!("sum({})", self.term_of(col, accumulator))),
            Accumulator::ExactSum(x) => exact(format!("_duckstring_exact_sum({x}, {WEIGHT})")),
            Accumulator::ExactDot(x, y) => {
                exact(format!("_duckstring_exact_dot({x}, {y}, {WEIGHT})"))
            }
            Accumulator::Weighed { x, y, n } => exact(match y {
                None => format!("_duckstring_exact_sum({x}, {n} * {WEIGHT})"),
                Some(y) => format!("_duckstring_exact_dot({x}, {y}, {n} * {WEIGHT})"),
            }),
            Accumulator::ExactTotal(x) => exact(format!("_duckstring_exact_total({x}, {WEIGHT})")),
            Accumulator::Xor(x) => sure(
                sql!("bit_xor({x}) FILTER ({WEIGHT} % 2 <> 0)"),
                sql!("coalesce(xor({kept}, {first}), {kept}, {first}, 0)"),
            ),
            Accumulator::Bits { all, .. } => {
                let combined =
                    |a: &str, b: &str| format!("({a} {} {b})", if all { "&" } else { "|" });
                Merge {
                    parts: added_and_removed(accumulator.over_rows().to_string()),
                    merged: format!("coalesce({}, {kept}, {first})", combined(&kept, &first)),
                    doubt: Some(format!(
                        "{second} IS NOT NULL AND ({first} IS NULL OR {} <> {first})",
                        combined(&first, &second)
                    )),
                }
            }
            Accumulator::Extreme { greatest, .. } => {
                let (replaced, threatened) = contest(col, greatest);
                Merge {
                    parts: added_and_removed(accumulator.over_rows().to_string()),
                    merged: format!("CASE WHEN {replaced} THEN {first} ELSE {kept} END"),
                    doubt: Some(format!("{threatened} AND NOT {replaced}")),
                }
            }
            Accumulator::AtExtreme { greatest, by, .. } => {
                let (replaced, _) =
                    contest(sibling(Accumulator::Extreme { greatest, of: by }), greatest);
                sure(
                    format!("{} FILTER ({WEIGHT} > 0)", accumulator.over_rows()),
                    format!("CASE WHEN {replaced} THEN {first} ELSE {kept} END"),
                )
            }
            Accumulator::Product(x) => {
                let grown = format!("coalesce({kept}, 1) * coalesce({first}, 1)");
                let merged = format!(
                    "CASE WHEN {first} = {second} THEN {kept} ELSE {grown} / coalesce({second}, 1) END"
                );
                let factors = [&kept, &first, &second, &grown, &merged];
                let is_normal =
                    all(factors
                        .map(|value| sql!("abs(coalesce({value}, 1)) BETWEEN 1e-290 AND 1e290")));
                let underflowed = sql!("coalesce({kept} <> 0 AND abs({kept}) < 1e-290, false)");
                let doubt =
                    format!("({second} IS NOT NULL OR {underflowed}) AND NOT ({is_normal})");
                Merge {
                    parts: added_and_removed(sql!("product(pow({x}, abs({WEIGHT})))")),
                    merged,
                    doubt: Some(doubt),
                }
            }
            Accumulator::Divisions(x) => {
                let merge = summed(sql!("count({x}) FILTER ({WEIGHT} < 0)"));
                Merge {
                    doubt: Some(format!("{} > {MAX_DIVISIONS}", merge.merged)),
                    ..merge
                }
            }
            Accumulator::Spellings(key) => {
                let hash = Accumulator::spelling_hash(key);
                let mut merge = summed(sql!("sum({hash} * {WEIGHT})"));
                merge.parts.push(sql!("min({WEIGHT}) < 0"));
                let rows = sibling(Accumulator::Rows);
                let uniform = format!("{hash} * (coalesce({}, 0) + {})", old(rows), part(rows, 0));
                Merge {
                    doubt: Some(format!("{second} AND {} <> {uniform}", merge.merged)),
                    ..merge
                }
            }
        }
    }
}
