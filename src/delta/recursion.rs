//! A recursion `R = B + T(R)`. Each of its rows derives from a row of the anchor `B`, by a chain
//! of the rows that the term `T` joins. Those are split into the removed, the kept and the added.
//!
//! - A chain that is lost has a last removed link, and only kept ones after it.
//! - A chain that is gained has only kept links up to its first added one.
//!
//! So every row that is computed belongs to the old result or to the new one, and a refresh ends
//! if the query does. Under `UNION` a row may have other chains than the lost ones, so the lost
//! rows are derived again from those that stay: delete and rederive.

use super::key_filter::KeyFilter;
use super::operators::{iterated, row_by_row};
use super::refresh::{Delta, Refresh, with_weight};
use crate::ir::{Col, Op, Recursion, Rel, RelId};
use crate::physical::Stage;
use crate::sql::{Join, Query, WEIGHT, all, large, list, zset};

/// Fewer rows are followed in about the time that a recompute takes to plan.
const MANY_ROWS: u64 = 1_000;

/// The change to an input, as plain rows.
#[derive(Default)]
struct Split {
    removed: Option<Query>,
    added: Option<Query>,
}

/// An input of the recursive term that has changed.
struct Changed {
    id: RelId,
    split: Split,
    kept: Query,
}

struct Iteration<'a> {
    of: Recursion<'a>,
    anchor: Split,
    changed: Vec<Changed>,
    /// The old result.
    stored: Query,
}

impl Refresh<'_> {
    /// Fails with the reason why it had better be recomputed.
    pub fn recursion(&mut self, stage: &Stage) -> Result<Option<Delta>, String> {
        let it = self.iteration(stage);
        let lost = self.lost_rows(&it)?;
        let gained = match it.of.is_distinct {
            true => self.gained_values(&it, &stage.rel, lost.as_ref()),
            false => self.gained_rows(&it, lost.as_ref()),
        };
        let columns = &stage.state.rows.columns;
        let stored =
            |rows: &Query, weight| self.rows.as_stored(stage, rows).weighted(columns, weight);
        let gained = gained.map(|rows| stored(&rows, 1));
        Ok(match lost {
            Some(lost) => {
                let terms = gained.into_iter().chain([stored(&lost.rows, -1)]);
                Some(Delta::new(Query::sum(columns, terms), false))
            }
            None => gained.map(|rows| Delta::new(rows, true)),
        })
    }

    fn iteration<'a>(&mut self, stage: &'a Stage) -> Iteration<'a> {
        let of = stage.rel.as_recursion().expect("its rule says so");
        let anchor = self.split(of.anchor);
        let mut splits = Vec::from_iter(of.joined().into_iter().map(|it| (it, self.split(it))));
        splits.retain(|(_, it)| it.removed.is_some() || it.added.is_some());
        let reads_kept = splits.len() > 1
            || anchor.removed.is_some()
            || splits.iter().any(|it| it.1.removed.is_some());
        let changed = splits.into_iter().map(|(rel, split)| Changed {
            id: rel.id(),
            kept: self.without(rel, split.added.as_ref().filter(|_| reads_kept)),
            split,
        });
        let changed = changed.collect();
        let stored = self.rows.all(&stage.rel);
        Iteration {
            of,
            anchor,
            changed,
            stored,
        }
    }

    fn split(&mut self, rel: &Rel) -> Split {
        let Some(delta) = self.delta(rel) else {
            return Split::default();
        };
        let columns = self.typed(&rel.columns);
        let change = self.summed(
            "store an input's change",
            &columns,
            &delta.net(&columns).rows,
        );
        let plain = |rows: Query| match change.summary.repeats {
            true => rows.expanded(&columns),
            false => rows.added().select(list(&rel.columns)),
        };
        let removed = change.rows.negated(&columns).expanded(&columns);
        Split {
            removed: (change.summary.removed > 0).then_some(removed),
            added: (change.summary.added > 0).then(|| plain(change.rows.clone())),
        }
    }

    /// The rows of `rel` but for those `added`.
    fn without(&mut self, rel: &Rel, added: Option<&Query>) -> Query {
        let rows = self.rows.all(rel).select(list(&rel.columns));
        let columns = self.typed(&rel.columns);
        let Some(added) = added else {
            return rows;
        };
        let those = |how, on: &str| rows.against(how, added, on).select(list(&rel.columns));
        if let Some(key) = self.rows.plan.symbols.infer_key(rel, &rel.columns) {
            return those(Join::Anti, &zset::same_key(&self.typed(&key), "t", "d"));
        }
        let alike = zset::same_row(&columns, "t", "d");
        let older = those(Join::Semi, &alike).minus(added, &columns);
        let (older, has_any) = self.temp(
            "find older copies of the new rows",
            &older.expanded(&columns),
        );
        let older = has_any.then_some(older);
        Query::union_all([those(Join::Anti, &alike)].into_iter().chain(older))
    }

    /// The recursive term over `working`, with `input` for the rows of each changed input.
    fn term_over(
        &self,
        it: &Iteration,
        rel: &Rel,
        working: &Working,
        input: &dyn Fn(usize) -> Option<Query>,
    ) -> Query {
        if !it.of.recurs_in(rel) {
            let at = it.changed.iter().position(|it| it.id == rel.id());
            return at.and_then(input).unwrap_or_else(|| self.rows.all(rel));
        }
        let mut inputs = rel
            .inputs
            .iter()
            .map(|below| self.term_over(it, below, working, input));
        match (&rel.op, working) {
            (Op::WorkingTable(_), Working::Previous) => self.rows.all(rel),
            (Op::WorkingTable(_), Working::Weighted(rows, _)) => {
                rows.select(format!("{}, {WEIGHT}", as_working(&it.of)))
            }
            (Op::Join(conditions), _) => {
                let pairs = Query::product(inputs).filter(all(conditions));
                match working {
                    Working::Previous => pairs.select(list(&rel.columns)),
                    Working::Weighted(_, false) => pairs.select(with_weight(&rel.columns)),
                    // What follows must not see the pairs that never coexisted.
                    Working::Weighted(_, true) => {
                        let pairs = pairs.select(with_weight(&rel.columns));
                        pairs.consolidated(&self.typed(&rel.columns))
                    }
                }
            }
            _ => {
                let carried = matches!(working, Working::Weighted(..)).then_some(WEIGHT);
                row_by_row(rel, &inputs.next().expect("it has an input"), carried)
            }
        }
    }

    /// What follows from `working` by one of the rows that `part` picks of each change. Each such
    /// row is counted for the first input that has one, and `whole` gives the inputs after that.
    fn first_steps(
        &self,
        it: &Iteration,
        working: &Working,
        part: fn(&Split) -> &Option<Query>,
        whole: fn(&Changed) -> Option<Query>,
    ) -> Vec<Query> {
        let step = |driver: usize| {
            let own = part(&it.changed[driver].split).as_ref()?;
            let input = |at: usize| match at.cmp(&driver) {
                std::cmp::Ordering::Less => Some(it.changed[at].kept.clone()),
                std::cmp::Ordering::Equal => Some(own.clone()),
                std::cmp::Ordering::Greater => whole(&it.changed[at]),
            };
            let rows = self.term_over(it, it.of.term, working, &input);
            let columns = self.typed(it.of.columns);
            Some(match working {
                Working::Weighted(_, true) => rows.consolidated(&columns).expanded(&columns),
                _ => rows.select(list(it.of.columns)),
            })
        };
        let anchor = part(&it.anchor)
            .iter()
            .map(|rows| rows.select(list(it.of.columns)));
        anchor
            .chain((0..it.changed.len()).filter_map(step))
            .collect()
    }

    /// Stores plain rows, each with the weight 1.
    fn collected(&mut self, what: &str, of: &Recursion, rows: &Query) -> Option<Delta> {
        let columns = self.typed(of.columns);
        Delta::stored(
            self.summed(what, &columns, &rows.weighted(&columns, 1)),
            true,
        )
    }

    fn starts(&mut self, what: &str, of: &Recursion, parts: Vec<Query>) -> Option<Delta> {
        parts.first()?;
        self.collected(what, of, &Query::union_all(parts))
    }

    /// The stored rows that derive from a removed one.
    fn lost_rows(&mut self, it: &Iteration) -> Result<Option<Delta>, String> {
        let (of, columns) = (&it.of, self.typed(it.of.columns));
        let old = |it: &Changed| {
            let parts = [&it.kept].into_iter().chain(&it.split.removed);
            Some(Query::union_all(parts.cloned()))
        };
        let stored = Working::Weighted(it.stored.weighted(&columns, 1), false);
        let starts = self.first_steps(it, &stored, |it| &it.removed, old);
        let Some(starts) = self.starts("find what the removed rows gave", of, starts) else {
            return Ok(None);
        };
        let kept = |at: usize| Some(it.changed[at].kept.clone());
        let next = self.term_over(it, of.term, &Working::Previous, &kept);
        // Of values that SQL calls equal only one is stored, and what derives from it depends on which.
        let symbols = &self.rows.plan.symbols;
        let loose = of
            .columns
            .iter()
            .filter(|col| of.is_distinct && symbols.has_spellings(**col));
        let spellings =
            Vec::from_iter(loose.filter_map(|col| symbols.column(*col).spelling(&col.to_string())));
        let mut lost = iterated(of, &starts.rows, &next, &spellings);
        if !spellings.is_empty() {
            let alike = zset::same_row(&columns, "t", "d");
            lost = it.stored.against(Join::Semi, &lost, alike).select("*");
        }
        let mut most = None;
        if self.hints.may_recompute {
            let count = self.look("count its rows", &it.stored.count());
            most = count.map(|it| (it.count(0) / 2).max(large(MANY_ROWS)));
        }
        let lost = most.map_or(lost.clone(), |most| lost.limit(most + 1));
        let lost = self.collected("follow them through the iterations", of, &lost);
        match lost.as_ref().and_then(|it| it.size).zip(most) {
            Some((size, most)) if size > most => Err("the change reaches most of its rows".into()),
            _ => Ok(lost),
        }
    }

    /// Under `UNION ALL`, the rows that derive from an added one.
    fn gained_rows(&mut self, it: &Iteration, lost: Option<&Delta>) -> Option<Query> {
        let (of, columns) = (&it.of, self.typed(it.of.columns));
        let staying = [it.stored.weighted(&columns, 1)].into_iter();
        let staying = Query::union_all(staying.chain(lost.map(|it| it.rows.negated(&columns))));
        let staying = Working::Weighted(staying, lost.is_some());
        let starts = self.first_steps(it, &staying, |it| &it.added, |_| None);
        let starts = self.starts("find what the added rows give", of, starts)?;
        Some(iterated(of, &starts.rows, &self.rows.all(of.term), &[]))
    }

    /// Under `UNION`, the rows of the new result that are lost or were not stored.
    fn gained_values(&mut self, it: &Iteration, rel: &Rel, lost: Option<&Delta>) -> Option<Query> {
        let (of, columns) = (&it.of, self.typed(it.of.columns));
        let lost = lost.map(|rows| self.groups_in(rows, of.columns));
        let staying = lost
            .as_ref()
            .map_or(it.stored.clone(), |lost| lost.outside(&it.stored));
        let working = Working::Weighted(staying.weighted(&columns, 1), false);
        let mut starts = self.first_steps(it, &working, |it| &it.added, |_| None);
        starts.extend(lost.map(|lost| {
            let mut stand_in = |leaf: &Rel, _: &KeyFilter, _| {
                (!leaf.op.keeps_state() && of.recurs_in(leaf))
                    .then(|| staying.select(as_working(of)))
            };
            let rows = self
                .rows
                .restricted_with(rel.input(), &lost, false, &mut stand_in);
            rows.select(list(of.columns))
        }));
        let starts = self.starts("find what the added and the other rows give", of, starts)?;
        // Each iteration looks among the stored rows, so it pays to set the few aside that can occur.
        let mut known = staying;
        if let invariant @ [_, ..] = &of.invariant()[..] {
            let near = self.groups_in(&starts, invariant).of_table(&known);
            (known, _) = self.temp("find the stored rows that they may lead to", &near);
        }
        let unknown = |rows: &Query| {
            let pairs = rows.against(Join::Anti, &known, zset::same_key(&columns, "t", "d"));
            pairs.select(list(of.columns))
        };
        Some(iterated(
            of,
            &unknown(&starts.rows),
            &unknown(&self.rows.all(of.term)),
            &[],
        ))
    }
}

/// What the recursive term reads as its working table.
enum Working {
    /// The rows of the iteration before.
    Previous,
    /// A Z-set, and whether any of its rows cancel.
    Weighted(Query, bool),
}

/// The select list that gives the result's columns their names in the working table.
fn as_working(of: &Recursion) -> String {
    let pairs = of.columns.iter().zip(of.working);
    list(pairs.map(|(col, name): (&Col, &Col)| format!("{col} AS {name}")))
}
