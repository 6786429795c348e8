//! An event that ends every row with a lower sequence. Only the highest one matters.

use super::sequence::{self, KNOWN};
use crate::collection::Executor;
use crate::error::Result;
use crate::inlet::input::TRUNCATES;
use crate::session::Session;
use crate::sql::{Column, Query, names};
use crate::store::{FeedTable, Trickle};

pub struct Truncation {
    /// One row with its sequence.
    pub event: Query,
    /// Whether no earlier run knew it.
    pub is_new: bool,
    all: Query,
    sequence: Vec<Column>,
}

impl Truncation {
    /// Among those that `trickle` remembers, and those of a judged `batch`.
    pub fn highest(
        session: &Session,
        trickle: &Trickle,
        sequence: &[Column],
        batch: Option<&Query>,
    ) -> Result<Option<Self>> {
        let known = trickle.remembered(session, FeedTable::Truncations, sequence)?;
        let given = batch.filter(|_| trickle.feed.truncate_when.is_some());
        let all = [
            (known.map(|it| it.rows()), true),
            (given.map(|it| it.filter(TRUNCATES)), false),
        ];
        let all = Vec::from_iter(all.into_iter().filter_map(|(rows, is_known)| {
            Some(rows?.select(format!("{}, {is_known} AS {KNOWN}", names(sequence))))
        }));
        if all.is_empty() {
            return Ok(None);
        }
        let all = Query::union_all(all);
        let event = session.scratch(&sequence::latest(&all, &[], sequence))?;
        Ok((event.rows > 0).then_some(Self {
            is_new: batch.is_some() && session.has_rows(event.filter(format!("NOT {KNOWN}")))?,
            event: event.query(),
            all,
            sequence: sequence.into(),
        }))
    }

    /// Whether a row's sequence is lower, or `otherwise` if it is the same. A row with none is lower.
    pub fn is_after_row(&self, otherwise: &str) -> String {
        let ranks = sequence::ranks(&self.sequence);
        ranks.iter().rev().fold(otherwise.into(), |rest, rank| {
            let own = self.event.select(rank);
            format!("coalesce({rank} < {own} OR ({rank} = {own} AND {rest}), true)")
        })
    }

    pub fn before(&self, rows: &Query) -> Query {
        rows.filter(self.is_after_row("false"))
    }

    pub fn not_before(&self, rows: &Query) -> Query {
        rows.filter(format!("NOT {}", self.is_after_row("false")))
    }

    /// Fails unless a text sequence orders it against all `others`, whatever their keys.
    pub fn refuse_unordered(&self, session: &Session, others: Vec<Query>) -> Result<()> {
        let all = others.iter().chain([&self.all]);
        let all = Query::union_all(all.map(|it| it.select(names(&self.sequence))));
        sequence::refuse_unordered_text(session, &all, &[], &self.sequence)
    }
}
