//! The parts of a recursive CTE.

use super::{Col, Op, Rel};

/// An [`Op::Recursion`] with its input taken apart.
#[derive(Clone, Copy)]
pub struct Recursion<'a> {
    pub columns: &'a [Col],
    pub anchor: &'a Rel,
    /// The recursive term.
    pub term: &'a Rel,
    /// The names that `columns` have in the working table.
    pub working: &'a [Col],
    pub is_distinct: bool,
}

impl Rel {
    pub fn as_recursion(&self) -> Option<Recursion<'_>> {
        let Op::Recursion {
            working,
            is_distinct,
        } = &self.op
        else {
            return None;
        };
        Some(Recursion {
            columns: &self.columns,
            anchor: &self.input().inputs[0],
            term: &self.input().inputs[1],
            working,
            is_distinct: *is_distinct,
        })
    }
}

impl<'a> Recursion<'a> {
    /// Whether `rel` depends on the working table.
    pub fn recurs_in(&self, rel: &Rel) -> bool {
        let is_it = |it: &&Rel| matches!(&it.op, Op::WorkingTable(own) if own == self.working);
        rel.graph().iter().any(is_it)
    }

    /// The operators from the recursive term down to the working table, if each reads that once.
    pub fn path(&self) -> Option<Vec<&'a Rel>> {
        let mut path = vec![self.term];
        while !matches!(path.last()?.op, Op::WorkingTable(_)) {
            let mut below = path.last()?.inputs.iter().filter(|it| self.recurs_in(it));
            path.push(below.next().filter(|_| below.next().is_none())?);
        }
        Some(path)
    }

    /// What the recursive term joins the working table to.
    pub fn joined(&self) -> Vec<&'a Rel> {
        let inputs = self.path().into_iter().flatten().flat_map(|it| &it.inputs);
        inputs.filter(|it| !self.recurs_in(it)).collect()
    }

    /// The columns that each iteration passes on as they are, such as the start of a path.
    pub fn invariant(&self) -> Vec<Col> {
        let path = self.path().unwrap_or_default();
        let origin = |col: Col| {
            path.iter().try_fold(col, |col, rel| match &rel.op {
                Op::Map(computed) => match computed.iter().find(|it| it.0 == col) {
                    Some((_, expr)) => expr.as_column(),
                    None => Some(col),
                },
                _ => Some(col),
            })
        };
        let pairs = self.columns.iter().zip(self.working);
        let same = pairs.filter(|(col, read)| origin(**col) == Some(**read));
        same.map(|it| *it.0).collect()
    }
}
