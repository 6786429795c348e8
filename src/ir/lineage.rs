//! Follows a source's columns up through the operators that make each row from one row of it.

use super::{Col, MatchKind, Op, Rel, SourceId};
use crate::sql::PART;

impl Rel {
    /// Whether [`Self::tree`] reads `source` itself.
    pub fn scans(&self, source: SourceId) -> bool {
        let tree = self.tree();
        tree.iter().any(|it| it.op.sources().contains(&source))
    }

    /// The only input that reads `source`, if each row comes from one row of that input.
    fn input_from(&self, source: SourceId) -> Option<usize> {
        let inputs = self.streamed_inputs();
        let mut reading = (0..inputs.len()).filter(|at| inputs[*at].scans(source));
        let at = reading.next().filter(|_| reading.next().is_none())?;
        match &self.op {
            Op::Map(_) | Op::Filter(_) | Op::Expand { .. } | Op::Join(_) => Some(at),
            Op::Match(kind, _) => (at == 0 && *kind != MatchKind::Full).then_some(at),
            _ => None,
        }
    }

    /// Its columns that hold the column `name` of the row of `source` that each row comes from.
    pub fn copies_of(&self, source: SourceId, name: &str) -> Vec<Col> {
        let mut copies = match (&self.op, self.input_from(source)) {
            (Op::Scan { source: own, names }, _) if *own == source => {
                Vec::from_iter(names.iter().filter(|it| it.1 == name).map(|it| it.0))
            }
            (_, Some(at)) => self.inputs[at].copies_of(source, name),
            _ => vec![],
        };
        if let Op::Map(computed) = &self.op {
            let below = copies.clone();
            copies.retain(|col| computed.iter().all(|(defined, _)| defined != col));
            let is_copy = |col: Option<Col>| col.is_some_and(|it| below.contains(&it));
            let new = computed.iter().filter(|it| is_copy(it.1.as_column()));
            copies.extend(new.map(|(col, _)| *col));
        }
        copies.retain(|col| self.columns.contains(col));
        copies
    }

    /// The same rows, with the part of `source` that each comes from in the column `part`.
    pub fn with_part(&self, source: SourceId, part: Col) -> Option<Self> {
        let (mut op, mut inputs) = (self.op.clone(), self.inputs.clone());
        match &mut op {
            Op::Scan { source: own, names } if *own == source => names.push((part, PART.into())),
            _ => {
                let at = self.input_from(source)?;
                inputs[at] = inputs[at].with_part(source, part)?;
            }
        }
        Some(Self::giving(
            op,
            inputs,
            [&self.columns[..], &[part]].concat(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Symbols;
    use crate::ir::fixture::{equal, scan};

    #[test]
    fn a_column_is_followed_only_where_each_row_has_one_row_of_its_source() {
        let symbols = &mut Symbols::default();
        let ((t, [id, k]), (u, [other, _])) = (scan(symbols, "t"), scan(symbols, "u"));
        let on = || vec![equal(id, other)];
        let twin = symbols.renamed(&t, &[id]);
        for (rel, is_followed) in [
            (u.join(&t, on()), true),
            (t.matched(MatchKind::Left, &u, on()), true),
            (u.matched(MatchKind::Left, &t, on()), false),
            (t.matched(MatchKind::Full, &u, on()), false),
            (t.join(&twin, vec![]), false),
        ] {
            assert_eq!(rel.copies_of(SourceId(0), "k") == [k], is_followed);
            assert_eq!(rel.with_part(SourceId(0), Col(99)).is_some(), is_followed);
        }
    }
}
