//! What a pass asks about the data, where a rewrite pays only for some.
//!
//! Passes reach no database. They are given the answers so far, take any other for no, and leave
//! the first open question for the caller to measure.

use crate::ir::{Col, Rel};

/// Whether a large relation's rows fall into groups of this average size.
#[derive(Clone, Debug)]
pub struct Question {
    /// It reads only sources.
    pub rel: Rel,
    pub keys: Vec<Col>,
    pub size: GroupSize,
}

#[derive(Clone, Copy, Debug)]
pub enum GroupSize {
    AtLeast(u64),
    Under(u64),
}

pub struct Sizes<'a> {
    answers: std::slice::Iter<'a, bool>,
    pub open: Option<Question>,
}

impl<'a> Sizes<'a> {
    pub fn new(answers: &'a [bool]) -> Self {
        Self {
            answers: answers.iter(),
            open: None,
        }
    }

    /// No, for what cannot be measured before the stages are built.
    pub(super) fn has_groups(&mut self, rel: &Rel, keys: &[Col], size: GroupSize) -> bool {
        if rel.obstacle().is_some() || rel.tree().iter().any(|rel| rel.op.keeps_state()) {
            return false;
        }
        self.answers.next().copied().unwrap_or_else(|| {
            self.open.get_or_insert_with(|| Question {
                rel: rel.clone(),
                keys: keys.into(),
                size,
            });
            false
        })
    }
}
