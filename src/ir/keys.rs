//! Which columns the sources' keys make unique.

use std::collections::HashMap;

use super::{
    Col, Columns, Comparison, Expr, GroupForm, Kind, MatchKind, Op, Rel, RelId, Symbols, WindowCall,
};

impl Symbols {
    /// A minimal set of `candidates` that is unique in `rel`, preferring early ones.
    pub fn infer_key(&self, rel: &Rel, candidates: &[Col]) -> Option<Vec<Col>> {
        Proof::new(self).least_key(rel, candidates)
    }

    /// [`Self::infer_key`], which here also knows that each partition has one first row. The key
    /// that users see is promised not to change, so this one only finds stored rows. Its values
    /// have one spelling.
    pub fn inner_key(&self, rel: &Rel, candidates: &[Col]) -> Option<Vec<Col>> {
        let mut proof = Proof::new(self);
        proof.counts_rows = true;
        let key = proof.least_key(rel, candidates);
        key.filter(|key| !key.iter().any(|col| self.has_spellings(*col)))
    }

    /// Whether `rel` only maps and filters a stage that has at most one row.
    pub fn is_stored_row(&self, rel: &Rel) -> bool {
        rel.core().op.keeps_state() && self.is_unique(rel, &Columns::new())
    }

    /// Whether no two rows of `rel` can agree on `known`.
    pub fn is_unique(&self, rel: &Rel, known: &Columns) -> bool {
        Proof::new(self).is_unique(rel, known)
    }

    /// Whether `known` leads through `conditions` to a single row of each input.
    pub fn is_unique_join(&self, inputs: &[Rel], conditions: &[Expr], known: &Columns) -> bool {
        Proof::new(self).is_unique_join(inputs, conditions, known)
    }

    /// The pairs of columns that `conditions` make equal, and that are alike.
    pub fn equal_columns(&self, conditions: &[Expr]) -> Vec<(Col, Col)> {
        let pairs = conditions.iter().filter_map(|condition| {
            let (left, _, right) = condition.comparison()?;
            let (a, b) = (left.as_column()?, right.as_column()?);
            condition.equality(&[a], &[b]).map(|_| (a, b))
        });
        pairs.filter(|(a, b)| self.is_alike(*a, *b)).collect()
    }

    /// Whether a value of one equals at most one value of the other. A cast or a collation would
    /// break that.
    pub fn is_alike(&self, a: Col, b: Col) -> bool {
        let is_small_integer =
            |col| self.column(col).is_integer() && !self.ty(col).contains("HUGE");
        (self.ty(a) == self.ty(b) && !self.may_collate(a))
            || (is_small_integer(a) && is_small_integer(b))
    }

    pub fn add_equal_columns(&self, conditions: &[Expr], known: &mut Columns) {
        let pairs = self.equal_columns(conditions);
        while let Some((a, b)) = pairs
            .iter()
            .find(|(a, b)| known.contains(a) != known.contains(b))
        {
            known.extend([a, b]);
        }
    }
}

/// One search for a key. It remembers its answers, or relations that each read the one before
/// them twice would take exponential time.
struct Proof<'a> {
    symbols: &'a Symbols,
    answers: HashMap<(RelId, Columns), bool>,
    /// Whether a filter on `row_number()` counts.
    counts_rows: bool,
}

impl<'a> Proof<'a> {
    fn new(symbols: &'a Symbols) -> Self {
        Self {
            symbols,
            answers: HashMap::new(),
            counts_rows: false,
        }
    }

    fn least_key(&mut self, rel: &Rel, candidates: &[Col]) -> Option<Vec<Col>> {
        let mut key: Columns = candidates.iter().copied().collect();
        if !self.is_unique(rel, &key) {
            return None;
        }
        for col in candidates.iter().rev() {
            key.remove(col);
            if !self.is_unique(rel, &key) {
                key.insert(*col);
            }
        }
        let kept = candidates.iter().copied();
        Some(kept.filter(|col| key.contains(col)).collect())
    }

    fn is_unique(&mut self, rel: &Rel, known: &Columns) -> bool {
        let question = (rel.id(), known.clone());
        if let Some(answer) = self.answers.get(&question) {
            return *answer;
        }
        let answer = self.derive(rel, known);
        self.answers.insert(question, answer);
        answer
    }

    fn derive(&mut self, rel: &Rel, known: &Columns) -> bool {
        match &rel.op {
            Op::Unit(_) | Op::Top { count: 0 | 1, .. } => true,
            Op::Scan { source, names } => {
                let key = &self.symbols.sources[source.0].key;
                let is_known = |part| {
                    names
                        .iter()
                        .any(|(c, name)| name == part && known.contains(c))
                };
                !key.is_empty() && key.iter().all(is_known)
            }
            Op::Accumulate { form, .. } if *form != GroupForm::Whole => false,
            Op::Aggregate { keys, .. } | Op::Accumulate { keys, .. } => {
                keys.iter().all(|key| known.contains(key))
            }
            Op::Window { keys, calls }
                if self.counts_rows
                    && keys.iter().all(|key| known.contains(key))
                    && calls
                        .iter()
                        .any(|(col, call)| call.numbers_rows() && known.contains(col)) =>
            {
                true
            }
            Op::Recursion {
                is_distinct: true, ..
            } if self.counts_rows => rel.columns.iter().all(|col| known.contains(col)),
            Op::Filter(conditions) if self.counts_rows => {
                let numbers = conditions
                    .iter()
                    .filter_map(|it| first_row(rel.input(), it));
                self.is_unique(rel.input(), &known.iter().copied().chain(numbers).collect())
            }
            Op::Window { .. } | Op::Top { .. } | Op::Materialize => {
                let own = rel.columns.iter().filter(|col| known.contains(col));
                self.is_unique(rel.input(), &own.copied().collect())
            }
            Op::Filter(_) => self.is_unique(rel.input(), known),
            Op::Map(computed) => {
                let shown = computed.iter().filter(|(col, _)| known.contains(col));
                let copied = shown.filter_map(|(_, expr)| expr.as_column());
                let passed = rel.input().columns.iter().filter(|col| known.contains(col));
                !computed.iter().any(|(_, expr)| expr.expands())
                    && self.is_unique(rel.input(), &copied.chain(passed.copied()).collect())
            }
            Op::Join(conditions) => self.is_unique_join(&rel.inputs, conditions, known),
            Op::Match(MatchKind::Left, conditions) => {
                let mut joined = known.iter().chain(&rel.input().columns).copied().collect();
                self.symbols.add_equal_columns(conditions, &mut joined);
                self.is_unique(rel.input(), known) && self.is_unique(&rel.inputs[1], &joined)
            }
            Op::Match(kind, _) => *kind != MatchKind::Full && self.is_unique(rel.input(), known),
            _ => false,
        }
    }

    fn is_unique_join(&mut self, inputs: &[Rel], conditions: &[Expr], known: &Columns) -> bool {
        let (mut known, mut open): (Columns, Vec<&Rel>) = (known.clone(), inputs.iter().collect());
        loop {
            self.symbols.add_equal_columns(conditions, &mut known);
            let Some(at) = open.iter().position(|input| self.is_unique(input, &known)) else {
                return open.is_empty();
            };
            known.extend(&open.remove(at).columns);
        }
    }
}

/// The `row_number()` in `rel` that `condition` holds to one value.
fn first_row(rel: &Rel, condition: &Expr) -> Option<Col> {
    let (Kind::Compare(how), [number, bound]) = (condition.kind()?, condition.operands()) else {
        return None;
    };
    let (number, origin) = (number.as_column()?, rel.origin(number.as_column()?)?);
    let Op::Window { calls, .. } = &rel.core().op else {
        return None;
    };
    let is_number = |(col, call): &(Col, WindowCall)| *col == origin && call.numbers_rows();
    let is_one = matches!(
        (how, bound.as_integer()?),
        (Comparison::Equal, _) | (Comparison::LessOrEqual, 1) | (Comparison::Less, 2)
    );
    (is_one && calls.iter().any(is_number)).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::super::fixture::{equal, scan};
    use super::*;

    #[test]
    fn a_join_to_a_key_keeps_the_other_sides_key() {
        let symbols = &mut Symbols::default();
        let ((t, [t_id, t_k]), (u, [u_id, u_k])) = (scan(symbols, "t"), scan(symbols, "u"));
        let key = |rel: Rel| symbols.infer_key(&rel, &[t_id, t_k, u_id, u_k]);
        assert_eq!(key(t.join(&u, vec![equal(t_k, u_id)])), Some(vec![t_id]));
        assert_eq!(
            key(t.join(&u, vec![equal(t_k, u_k)])),
            Some(vec![t_id, u_id])
        );
        assert_eq!(
            key(t.matched(MatchKind::Full, &u, vec![equal(t_id, u_id)])),
            None
        );
    }
}
